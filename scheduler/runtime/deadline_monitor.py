"""Raises alerts for predicted deadline misses.

The forecast runs in a process of its own, at low priority: in a thread it would hold the GIL and delay dispatch.
"""

import logging
import threading
import time
from contextlib import suppress

from tidegate.scheduler.model.changes import ChangeSet
from tidegate.scheduler.model.events import DeadlineAtRisk
from tidegate.scheduler.runtime.event_loop import EventLoop
from tidegate.scheduler.runtime.forecast_process import (
    MAX_INTERVAL_SECONDS,
    DeadlineForecast,
    ForecastProcess,
    PredictedMiss,
    is_watched,
)
from tidegate.scheduler.simulation.formatting import format_critical_path, format_short_time
from tidegate.signals.errors import TidegateError
from tidegate.signals.time.durations import format_duration

log = logging.getLogger("tidegate")

_NICENESS = 10
MIN_PAUSE_SECONDS = 0.5
_PAUSE_PER_CPU_SECOND = 10


class DeadlineMonitor:
    def __init__(self, event_loop: EventLoop) -> None:
        self._event_loop = event_loop
        self._is_enabled = self._has_changes = self._is_closed = False
        self._paused_until = self._valid_until = 0.0
        self._process: ForecastProcess | None = None
        self._lock = threading.Lock()

    def handle_changes(self, changes: ChangeSet) -> None:
        """Invalidate the forecast if an iteration's `changes` affect it."""
        if changes.loaded:
            engine = self._event_loop.engine
            records = (job.record for job in engine.jobs.values() if not job.record.removed)
            self._is_enabled = any(is_watched(record.definition, engine.settings) for record in records)
        if changes.loaded or (self._is_enabled and (changes.executions or changes.jobs)):
            self._has_changes = True

    def refresh_forecast(self) -> None:
        """Post the predicted misses, if the forecast is outdated. This blocks while it is computed."""
        now = time.monotonic()
        if not self._is_enabled:
            self._kill_process()
        elif now >= self._paused_until and (self._has_changes or now >= self._valid_until):
            self._has_changes = False
            try:
                self._run_forecast()
            except OSError, ValueError:  # the process died, or `close` closed its pipes
                self._kill_process()
                if not self._is_closed:
                    log.error("the forecast has stopped, so there is no early warning for a minute")
                self._paused_until = self._valid_until = time.monotonic() + MAX_INTERVAL_SECONDS

    def close(self) -> None:
        """Kill the forecast process, and start no other."""
        self._is_closed = True
        self._kill_process()

    def _run_forecast(self) -> None:
        with self._lock:
            if self._is_closed:
                return
            process = self._process = self._process or ForecastProcess(self._event_loop.project.path, _NICENESS)
        try:
            forecast = process.forecast_deadlines()
        except TidegateError:  # invalid files or an unreachable database, which the scheduler reports itself
            forecast = DeadlineForecast()
        if forecast.misses:  # together, so that those with one cause share an alert
            self._event_loop.post_event(*map(_build_risk_event, forecast.misses))
        now = time.monotonic()
        self._paused_until = now + forecast.cpu_seconds * _PAUSE_PER_CPU_SECOND
        self._valid_until = now + forecast.valid_seconds

    def _kill_process(self) -> None:
        with self._lock:
            process, self._process = self._process, None
        if process:
            with suppress(OSError), process:
                process.kill()


def _build_risk_event(prediction: PredictedMiss) -> DeadlineAtRisk:
    miss = prediction.miss
    lateness = "" if miss.late_seconds is None else f" by {format_duration(miss.late_seconds)}"
    cause = ", after ".join(map(str, miss.chain[:2] if miss.at_fault == miss.chain[0] else [miss.at_fault]))
    message = f"is going to miss its deadline ({format_short_time(miss.deadline_at)}){lateness}: {cause}"
    details = {
        "deadline_at": miss.deadline_at,
        "expected_at": miss.finished_at,
        "at_fault": {"job": miss.at_fault.job, "instance": miss.at_fault.instance},
        "chain": format_critical_path(miss),
    }
    return DeadlineAtRisk(miss.job, prediction.boundary, message, details)
