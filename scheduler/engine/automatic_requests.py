"""Checks a request of `recheck` or `auto_repair` again, since the signals may have changed after it was planned."""

from tidegate.dependency.instance_ranges import build_ranges
from tidegate.scheduler.engine.entities import JobState
from tidegate.scheduler.engine.state import EngineState
from tidegate.scheduler.model.records import RequestSpec


def accept_automatic_ranges(
    state: EngineState, job: JobState, spec: RequestSpec, ranges: list[tuple[int, int]]
) -> list[tuple[int, int]]:
    """Return the parts of `ranges` that are OK, unmarked and not started since the plan. Advance `rechecked_until`."""
    record, planned_at = job.record, spec.planned_at or 0.0
    is_recheck = spec.trigger == "recheck"
    if not (
        record.accepts_automatic_requests
        and (record.definition.recheck if is_recheck else record.definition.auto_repair)
    ):
        return []
    if is_recheck:
        record.rechecked_until = planned_at
        state.changes.jobs[job.name] = record
    boundaries = [
        instance.boundary
        for first, last in ranges
        for instance in job.timeline.list_between(first, last)
        if job.signals.get_state(instance.boundary) == "ok"
        and (signal := job.signals.get(instance.boundary))
        and signal.started_at is not None
        and signal.started_at <= planned_at
    ]
    return [(first, last) for _, first, last in build_ranges(state.graph, job.name, boundaries)]
