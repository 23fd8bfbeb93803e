"""Finds why an instance ends late or never: the instance that it waited for last, transitively."""

from datetime import datetime
from math import inf
from typing import NamedTuple

from tidegate.dependency.resolution import get_required_instances
from tidegate.scheduler.engine.view import JobView
from tidegate.scheduler.model.reasons import format_blocking_limit
from tidegate.scheduler.model.records import Execution
from tidegate.scheduler.simulation.results import CHAIN_END, Delay
from tidegate.scheduler.simulation.simulator import Simulator
from tidegate.signals.priority import get_priority_kind
from tidegate.signals.time.durations import format_duration

SUPERSEDED_STATES = ("superseded", "discarded")


class CriticalPath(NamedTuple):
    delays: list[Delay]
    at_fault: Delay
    omitted: int = 0

    @property
    def is_final(self) -> bool:
        """Whether the path ends in an instance that will never be OK."""
        return self.delays[-1].seconds is None


class CriticalPathAnalyzer:
    def __init__(self, simulator: Simulator) -> None:
        self._simulator = simulator
        self._engine = simulator.engine
        self._owners = {
            (execution.job_id, execution.boundary): execution
            for execution in simulator.executions.values()
            if execution.state not in SUPERSEDED_STATES
        }
        self._cached_paths: dict[int, CriticalPath] = {}

    def find_critical_path(self, execution: Execution) -> CriticalPath:
        """Return the chain of delays that starts at `execution` and ends at its furthest upstream cause."""
        visited: dict[int, Execution] = {}
        current: Execution | None = execution
        path = None
        while current and id(current) not in visited and not (path := self._cached_paths.get(id(current))):
            visited[id(current)] = current
            awaited = self._find_awaited_instance(current)
            current = self._owners.get((awaited[0].name, awaited[1])) if awaited else None
            if awaited and not current:
                path = _extend_path(None, self._describe_unsimulated_instance(*awaited))
        for key, waiter in reversed(visited.items()):
            path = self._cached_paths[key] = _extend_path(path, self._compute_delay(waiter))
        assert path is not None
        return path

    def _find_awaited_instance(self, execution: Execution) -> tuple[JobView, int] | None:
        job = self._engine.jobs[execution.job_id]
        if execution.state == "waiting":
            return self._engine.find_awaited_instance(execution)
        queued = self._simulator.queued.get(id(execution))
        released_at = queued[0] if queued else execution.started_at or execution.ended_at
        if released_at is None or released_at <= max(execution.requested_at, self._simulator.scenario.begins_at):
            return None
        instance = job.timeline.get_instance(execution.boundary)
        upstreams = [
            (self._get_success_time(upstream, required.boundary), upstream, required.boundary)
            for edge, upstream in job.upstream
            for required in get_required_instances(edge, instance, self._engine.instance_states)
        ]
        # With `need` or `max_wait`, the one that released it is not the last to finish.
        latest = max(upstreams, key=lambda item: (item[0] == released_at, item[0]), default=None)
        return latest[1:] if latest and latest[0] > execution.requested_at else None

    def _get_success_time(self, job: JobView, boundary: int) -> float:
        if job.signals.get_state(boundary) != "ok":
            return inf
        owner = self._owners.get((job.name, boundary))
        return owner.ended_at if owner and owner.ended_at is not None else -inf

    def _compute_delay(self, execution: Execution) -> Delay:
        job, key = self._engine.jobs[execution.job_id], id(execution)
        name, instance = job.name, job.timeline.get_instance(execution.boundary)
        if execution.state == "waiting":
            if self._engine.find_awaited_instance(execution):
                return Delay(name, instance.id, execution.reason or "waits", 0.0)
            return Delay(name, instance.id, f"is held ({execution.reason})", None)
        if execution.state not in ("ok", "queued", "running"):
            outcome = "fails" if execution.state == "failed" else f"is {execution.state}"
            return Delay(name, instance.id, f"{outcome} ({execution.reason})", None)

        now = self._engine.now
        started_at = now if execution.started_at is None else execution.started_at
        ended_at = now if execution.ended_at is None else execution.ended_at
        if job.record.definition.external:
            late_seconds = max(0.0, ended_at - instance.fires_at)
            detail = (
                f"is {format_duration(late_seconds)} overdue"
                if late_seconds
                else f"is not due until {job.timeline.format_iso(int(ended_at))}"
            )
            return Delay(name, instance.id, detail, late_seconds)

        parts, seconds = [], ended_at - started_at
        if (
            get_priority_kind(execution.priority) == "schedule"
            and (late_seconds := execution.requested_at - instance.fires_at) >= 1
        ):
            parts.append(f"fires {format_duration(late_seconds)} late")
            seconds += late_seconds
        queued_at, limit = self._simulator.queued.get(key, (started_at, None))
        if started_at > queued_at:
            parts.append(f"queues for {format_duration(started_at - queued_at)} ({format_blocking_limit(limit)})")
            seconds += started_at - queued_at
        if overrun := self._simulator.overruns.get(key):
            elapsed, expected = map(format_duration, overrun)
            parts.append(f"is overrunning ({elapsed} so far, in a step that takes {expected})")
        elif execution.started_at is not None:
            start_time = datetime.fromisoformat(job.timeline.format_iso(int(started_at)))
            parts.append(f"runs from {start_time:%H:%M %Z} for {format_duration(ended_at - started_at)}")
        return Delay(name, instance.id, ", ".join(parts) or "is queued", round(seconds, 3), overrun is not None)

    def _describe_unsimulated_instance(self, job: JobView, boundary: int) -> Delay:
        state, record = job.signals.get_state(boundary), job.record
        instance_id = job.timeline.get_instance(boundary).id
        is_upcoming = record.cursor is not None and boundary > record.cursor and not (record.paused or record.removed)
        if job.signals.claims.find_covering(boundary) or (state is None and is_upcoming):
            return Delay(job.name, instance_id, "comes later than was simulated", 0.0)
        if state is not None:
            detail = {"open": "is unfinished", "failed": "has failed"}.get(state, f"was {state}")
        elif record.removed:
            detail = "is no longer in the jobs file"
        elif record.paused:
            detail = "is paused"
        elif record.definition.external:
            detail = "was never marked"
        elif not record.definition.schedule.has_fires:
            detail = "has no cron, so it never fires"
        else:
            detail = "has never run"
        return Delay(job.name, instance_id, detail, None)


def _extend_path(path: CriticalPath | None, delay: Delay) -> CriticalPath:
    if path is None:
        return CriticalPath([delay], delay)
    delays = [delay, *path.delays]
    is_too_long = len(delays) > 2 * CHAIN_END
    if is_too_long:
        del delays[CHAIN_END]
    return CriticalPath(delays, max(path.at_fault, delay, key=_compute_delay_rank), path.omitted + is_too_long)


def _compute_delay_rank(delay: Delay) -> tuple[bool, bool, float]:
    """Rank delays that never end first, then overruns, then by length. In a tie, `max` keeps the furthest upstream."""
    return delay.seconds is None, delay.overrunning, delay.seconds or 0.0
