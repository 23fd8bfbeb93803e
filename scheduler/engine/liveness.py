"""Whether waiting executions can still advance without an operator."""

from collections.abc import Iterable, Iterator
from math import inf

from tidegate.scheduler.engine.entities import ActiveExecution
from tidegate.scheduler.engine.state import EngineState
from tidegate.signals.time.durations import format_duration

MAX_FOREGROUND_WAIT_SECONDS = 60.0  # a foreground command does not wait for a `max_wait` that expires later


def can_advance(
    state: EngineState, executions: Iterable[ActiveExecution], request_number: int, timeout_seconds: float = inf
) -> bool:
    """Return whether any of `executions`, or anything that they wait for, is in progress or has a pending timer.

    Claims of the request `request_number` do not count, since they advance only if its executions do. Nor does a
    `max_wait` that expires more than `timeout_seconds` from now.
    """
    return any(
        _is_in_progress(state, active, request_number) or _has_pending_timer(state, active, timeout_seconds)
        for active in iter_awaited_executions(executions)
    )


def describe_polling(executions: Iterable[ActiveExecution]) -> str | None:
    """Return a description of the first external condition that `executions` wait for, at any depth."""
    for active in iter_awaited_executions(executions):
        if (
            active.condition_states
            and not active.watching
            and active.record.state == "waiting"
            and active.record.reason
        ):
            max_wait = active.wait_timeout_at and format_duration(active.wait_timeout_at - active.record.requested_at)
            suffix = f", for up to {max_wait}" if max_wait else ""
            return f"{active.job.name} {active.instance.id} {active.record.reason}{suffix}"
    return None


def is_waiting_for_active_work(state: EngineState, executions: Iterable[ActiveExecution], request_number: int) -> bool:
    """Return whether `executions` wait for work in progress, and not for a timer or an operator."""
    return any(_is_in_progress(state, active, request_number) for active in iter_awaited_executions(executions))


def is_waiting_for_timer(state: EngineState, executions: Iterable[ActiveExecution]) -> bool:
    """Return whether `executions` wait, at any depth, for a timer that keeps a foreground command running."""
    return any(
        active.record.state == "waiting" and _has_pending_timer(state, active, MAX_FOREGROUND_WAIT_SECONDS)
        for active in iter_awaited_executions(executions)
    )


def iter_awaited_executions(executions: Iterable[ActiveExecution]) -> Iterator[ActiveExecution]:
    """Yield `executions` and the executions that they watch, at any depth, once each."""
    visited: set[ActiveExecution] = set()
    for root in executions:
        stack = [root]
        while stack:
            active = stack.pop()
            if active not in visited:
                visited.add(active)
                yield active
                stack += (job.executions[boundary] for job, boundary in active.watching if boundary in job.executions)


def _is_in_progress(state: EngineState, active: ActiveExecution, request_number: int) -> bool:
    # An execution without a reason has not been evaluated yet.
    if (
        active.record.state != "waiting"
        or active.record.reason is None
        or active.forming_batch is not None
        or active.instance.boundary in active.job.stopping
    ):
        return True
    for job, boundary in active.watching:
        if active not in job.watchers.get(boundary, ()):
            return True  # it has been notified, and will be evaluated again
        if (claim := job.signals.claims.find_covering(boundary)) and claim.number != request_number:
            owner = state.requests[claim.request]
            if owner.record.state != "blocked" or owner.expanders[job.name].search_from is not None:
                return True
    return False


def _has_pending_timer(state: EngineState, active: ActiveExecution, timeout_seconds: float) -> bool:
    remaining_seconds = 0.0 if active.wait_timeout_at is None else active.wait_timeout_at - state.now
    if 0 < remaining_seconds <= timeout_seconds:
        return True
    # A service polls indefinitely, but a foreground command only until `max_wait`.
    keeps_polling = state.serving or remaining_seconds > 0
    check_states = (active.condition_states or {}).values()
    return not active.watching and any(
        check_state == "checking" or (check_state != "ready" and keeps_polling) for check_state in check_states
    )
