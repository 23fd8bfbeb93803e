"""An execution inherits the dispatch priority and the urgency of the dependants that wait for it."""

from tidegate.dependency.resolution import get_dependent_instances, get_required_instances
from tidegate.scheduler.engine.claim_expansion import MAX_EXPANDED_PER_ITERATION, expand_instance
from tidegate.scheduler.engine.entities import ActiveExecution
from tidegate.scheduler.engine.state import EngineState


def inherit_priority(state: EngineState, active: ActiveExecution) -> None:
    """Raise the priority of the new execution `active` to that of the executions that already wait for its instance."""
    if state.waits.priorities_differ or (state.waits.has_urgent_waiters and not active.is_urgent):
        for edge, job in active.job.downstream:
            for instance in (
                get_dependent_instances(edge, active.instance, state.signal_cache) if job.executions else ()
            ):
                dependant = job.executions.get(instance.boundary)
                if dependant and dependant.has_waited and dependant.record.state == "waiting":
                    _raise_priority(state, active, dependant)


def propagate_priority(state: EngineState, active: ActiveExecution) -> None:
    """Raise the priority of every execution that `active` waits for, at any depth, to that of `active`."""
    if active.is_urgent and state.requests:
        state.waits.has_urgent_waiters = True
    elif not state.waits.priorities_differ:
        return
    # The part of a long re-run that a scheduled execution needs is expanded before the rest.
    expansion_budget = MAX_EXPANDED_PER_ITERATION if active.kind == "schedule" else 0
    waiters = [active]
    while waiters:
        waiter = waiters.pop()
        for edge, job in waiter.job.upstream:
            for instance in get_required_instances(edge, waiter.instance, state.signal_cache):
                if expansion_budget and job.signals.claims.find_covering(instance.boundary):
                    expand_instance(state, job, instance)
                    expansion_budget -= 1
                upstream = job.executions.get(instance.boundary)
                if upstream and _raise_priority(state, upstream, waiter) and upstream.record.state == "waiting":
                    waiters.append(upstream)


def _raise_priority(state: EngineState, upstream: ActiveExecution, dependant: ActiveExecution) -> bool:
    """Return whether `upstream` inherited anything from `dependant`."""
    if dependant.priority <= upstream.priority and (upstream.is_urgent or not dependant.is_urgent):
        return False
    upstream.priority = max(upstream.priority, dependant.priority)
    upstream.is_urgent |= dependant.is_urgent
    if upstream.step_run:
        state.dispatcher.inherit_priority(upstream.step_run.queue_entry, upstream.priority, upstream.is_urgent)
    return True
