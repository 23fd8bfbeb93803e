"""What distinguishes a repair from a re-run: it supersedes nothing, and skips instances whose inputs are unchanged."""

from bisect import bisect_left

import msgspec

from tidegate.dependency.resolution import get_required_instances
from tidegate.scheduler.engine.entities import ActiveExecution, JobState
from tidegate.scheduler.engine.execution_transitions import get_owned_signal
from tidegate.scheduler.engine.ownership import restore_previous_signal
from tidegate.scheduler.engine.state import EngineState
from tidegate.signals.signal import Signal


def can_clear(active: ActiveExecution) -> bool:
    """Return whether `active` is an unstarted repair of an OK instance whose version and upstreams are current."""
    if active.request is None or not active.request.record.spec.repair:
        return False
    execution = active.record
    if execution.previous_signal is None or execution.displaced_schedule or get_owned_signal(active).outdated:
        return False
    previous = msgspec.json.decode(execution.previous_signal, type=Signal)
    return previous.status == "OK" and not active.job.record.definition.is_version_stale(previous)


def is_changed_by_batch(state: EngineState, active: ActiveExecution, batch: tuple[int, int]) -> bool:
    """Return whether `active` needs an instance in the boundary range `batch` of its own job that has no digest."""
    job = active.job
    return any(
        batch[0] <= instance.boundary <= batch[1]
        and (signal := job.signals.get(instance.boundary))
        and not signal.digest
        for edge, upstream in job.upstream
        if upstream is job
        for instance in get_required_instances(edge, active.instance, state.signal_cache)
    )


def clear_execution(state: EngineState, active: ActiveExecution) -> None:
    """End `active` as "unchanged". Its signal again names the execution that produced the result."""
    job, execution, scope = active.job, active.record, state.scope
    if scope and scope.request_id == execution.request:
        # The restored signal has an older priority, which does not show that this request released its dependants.
        scope.released.setdefault(job.name, {})[execution.boundary] = execution.number
    restore_previous_signal(state, active, "unchanged", "no upstream has changed since it last started")


def exclude_unfinished(job: JobState, ranges: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Return the boundary `ranges` without the instances that another execution or request has taken since the plan."""
    timeline, boundaries = job.timeline, sorted(job.executions)
    remaining = []
    for first, last in ranges:
        owned = boundaries[bisect_left(boundaries, first) : bisect_left(boundaries, last + 1)]
        claims = job.signals.claims.list_within(first, last)
        taken = [(claim.first, claim.last) for claim in claims if not claim.cancelled]
        for taken_first, taken_last in sorted([*taken, *zip(owned, owned, strict=True)]):
            if first < taken_first:
                remaining.append((first, timeline.find_before(taken_first).boundary))
            first = timeline.find_after(taken_last).boundary
        if first <= last:
            remaining.append((first, last))
    return remaining
