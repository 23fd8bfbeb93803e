"""Limits a foreground command to its own request and the executions that this releases.

Steps inherit the command's environment, so other executions stay queued and are never enqueued in the dispatcher.
"""

from collections.abc import Iterator

from tidegate.dependency.resolution import get_required_instances
from tidegate.scheduler.engine.entities import ActiveExecution, StepRun
from tidegate.scheduler.engine.liveness import is_waiting_for_timer, iter_awaited_executions
from tidegate.scheduler.engine.state import EngineState
from tidegate.scheduler.model.dispatch_scope import DispatchScope


def can_dispatch(state: EngineState, run: StepRun) -> bool:
    """Return whether `run` may start a step. If not, record that its request is deferred."""
    scope = state.scope
    if scope is None or run in state.cleanup_runs:  # the instance's next owner waits for the clean-up
        return True
    for active in run.executions:
        if _is_in_scope(scope, active):
            continue
        if not _is_released(state, scope, active):
            scope.has_deferred_request |= active.request is not None
            return False
        scope.released.setdefault(active.job.name, {})[active.instance.boundary] = active.record.number
    return True


def is_scope_idle(state: EngineState, scope: DispatchScope) -> bool:
    """Return whether no execution in `scope` can progress without a scheduler that dispatches other work."""
    if any(_is_in_scope(scope, active) for run in state.step_runs.values() for active in run.executions):
        return False
    if state.waits.checking_count or state.pending.expanders or state.schedules.may_be_due or state.pending.empty_runs:
        return False
    executions = list(_iter_unfinished_executions(state, scope))
    if any(active.step_run and active.step_run.steps.in_progress_count for active in executions):
        return False  # a retry is scheduled
    if state.cleanup_runs:
        return False
    if state.attempts and any(_is_waiting_for_attempt(active) for active in iter_awaited_executions(executions)):
        return False
    request = state.requests.get(scope.request_id)
    return not (request and request.record.state == "open" and is_waiting_for_timer(state, request.executions))


def find_blocking_steps(state: EngineState, scope: DispatchScope) -> frozenset[tuple[str, int, int, int]]:
    """Return the value of `blocking_steps` for an idle `scope`. It is empty unless one of its runs waits for a slot."""
    runs = (active.step_run for active in _iter_unfinished_executions(state, scope))
    if not any(run and run.is_waiting_for_slot for run in runs):
        return frozenset()
    return frozenset(
        (job.name, active.record.boundary, active.record.number, run.steps.ready[0])
        for job in state.jobs.values()
        for active in job.executions.values()
        if active.record.state == "running" and (run := active.step_run) and run.steps.ready
        if not _is_in_scope(scope, active)
    )


def _is_in_scope(scope: DispatchScope, active: ActiveExecution) -> bool:
    execution = active.record
    if execution.request == scope.request_id:
        return True
    return scope.released.get(active.job.name, {}).get(execution.boundary) == execution.number


def _is_released(state: EngineState, scope: DispatchScope, active: ActiveExecution) -> bool:
    """Return whether `active` needs an instance that an execution in `scope` has made OK, or makes OK in its batch."""
    if active.request and active.request.record.spec.ignore_deps:
        return False
    for edge, upstream in active.job.upstream:
        for instance in get_required_instances(edge, active.instance, state.signal_cache):
            signal = upstream.signals.get(instance.boundary)
            is_released = instance.boundary in scope.released.get(upstream.name, ())
            if signal and signal.status == "OK" and (is_released or signal.compete_priority == scope.priority):
                return True
            owner = upstream.executions.get(instance.boundary)
            if owner and owner.step_run is active.step_run and _is_in_scope(scope, owner):
                return True
    return False


def _iter_unfinished_executions(state: EngineState, scope: DispatchScope) -> Iterator[ActiveExecution]:
    if request := state.requests.get(scope.request_id):
        yield from request.executions
    for job in filter(None, map(state.jobs.get, scope.released)):
        yield from (active for active in job.executions.values() if _is_in_scope(scope, active))


def _is_waiting_for_attempt(active: ActiveExecution) -> bool:
    """Return whether the end of a running attempt may unblock `active`: its own, a superseded one, or any other."""
    run = active.step_run
    return (
        bool(run and (run.attempt_keys or run.enqueued_step is not None))
        or active.instance.boundary in active.job.stopping
    )
