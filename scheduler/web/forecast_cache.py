"""The cached forecast of the next 24 hours. It can take seconds to compute, so pages show the latest result."""

import threading
import time
from typing import NamedTuple

import msgspec

from tidegate.scheduler.model.definitions import Definitions
from tidegate.scheduler.model.fire_rules import get_deadline_time
from tidegate.scheduler.project.project import Project
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.scheduler.queries.missed_deadlines import Late
from tidegate.scheduler.queries.store_state import read_store_state
from tidegate.scheduler.rendering.timeline_bars import parse_timestamp
from tidegate.scheduler.runtime.forecast_process import ForecastProcess
from tidegate.scheduler.simulation.results import Miss, Simulation
from tidegate.signals.errors import TidegateError
from tidegate.signals.schedule.instance import Instance
from tidegate.signals.time.wall_time import HOUR

_TTL_PER_COMPUTE_SECOND = 30
_MAX_TTL_SECONDS = 300.0
_MAX_STALE_SECONDS = 60.0
_WARNING_HORIZON_SECONDS = 6 * HOUR


class _Entry(NamedTuple):
    simulation: Simulation | None
    problem: str | None
    definitions: Definitions  # this and `store_state` were read before the simulation started
    store_state: object
    throttled_until: float  # so that a store that changes constantly costs at most half a core
    expires_at: float


class ForecastCache:
    def __init__(self, project: Project) -> None:
        self.problem: str | None = None
        self._project = project
        self.is_outdated = False  # the store has changed since the forecast that `get_latest` returned last
        self._entry: _Entry | None = None
        self._refresh_lock = threading.Lock()

    def get_latest(self) -> Simulation | None:
        """Return the cached forecast, or None if it is old or from other jobs files. Start a refresh if one is due."""
        definitions, store_state, entry = self._project.get_definitions(), read_store_state(self._project), self._entry
        if entry and (entry.definitions is not definitions or time.monotonic() > entry.expires_at + _MAX_STALE_SECONDS):
            entry = None
        self.problem = entry.problem if entry else None
        self.is_outdated = entry is not None and entry.store_state != store_state
        is_due = entry is None or time.monotonic() >= (entry.throttled_until if self.is_outdated else entry.expires_at)
        if is_due and self._refresh_lock.acquire(blocking=False):
            arguments = definitions, store_state
            threading.Thread(target=self._refresh_forecast, args=arguments, name="forecast", daemon=True).start()
        return entry.simulation if entry else None

    def compute_forecast(self) -> bytes:
        """Return a new `Simulation`, as JSON."""
        try:
            with ForecastProcess(self._project.path) as process:
                return process.forecast_next_day()
        except (TidegateError, OSError) as error:
            raise TidegateError(f"there is no forecast: {error}") from error

    def list_predicted_misses(self, snapshot: ProjectSnapshot) -> list[Late]:
        """Return the deadline misses that the cached forecast predicts for the next hours, soonest first."""
        if all(job.deadline is None for job in snapshot.definitions.jobs.values()):
            return []
        simulation, misses = self.get_latest(), []
        for miss in simulation.misses if simulation else ():
            remaining = parse_timestamp(miss.deadline_at) - snapshot.now
            if 0 <= remaining <= _WARNING_HORIZON_SECONDS and miss.job in snapshot.jobs:
                instance = snapshot.get_timeline(miss.job).find_by_id(miss.instance)
                # The instance may have finished since the forecast was computed.
                if instance and snapshot.signal_cache.get_state(miss.job, instance.boundary) != "ok":
                    late = Late(miss.job, miss.instance, miss.deadline_at, miss.late_seconds, str(miss.at_fault), True)
                    misses.append((remaining, late))
        return [late for _, late in sorted(misses, key=lambda pair: pair[0])]

    def find_predicted_miss(self, snapshot: ProjectSnapshot, job: str, instance: Instance) -> Miss | None:
        """Return the miss that the cached forecast has for `instance`, unless it is OK or its deadline has passed."""
        deadline_at = get_deadline_time(snapshot.get_job(job), instance)
        is_ok = snapshot.signal_cache.get_state(job, instance.boundary) == "ok"
        if deadline_at is None or deadline_at < snapshot.now or is_ok or not (simulation := self.get_latest()):
            return None
        return next((miss for miss in simulation.misses if (miss.job, miss.instance) == (job, instance.id)), None)

    def _refresh_forecast(self, definitions: Definitions, store_state: object) -> None:
        started_at, simulation, problem = time.monotonic(), None, None
        try:
            simulation = msgspec.json.decode(self.compute_forecast(), type=Simulation)
        except TidegateError as error:
            problem = str(error)
        finally:
            now = time.monotonic()
            expires_at = now + min(_MAX_TTL_SECONDS, (now - started_at) * _TTL_PER_COMPUTE_SECOND)
            self._entry = _Entry(simulation, problem, definitions, store_state, now + (now - started_at), expires_at)
            self._refresh_lock.release()
