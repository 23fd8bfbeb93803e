"""Applies `check_readiness` to an unstarted execution, and registers the events that evaluate it again."""

from collections.abc import Sequence

from tidegate.dependency.graph import DependencyEdge
from tidegate.dependency.readiness import Candidate, ConditionState, Readiness, WaitReason, check_readiness
from tidegate.scheduler.engine import priority_inheritance, step_dispatch, unchanged
from tidegate.scheduler.engine.blocked_alerts import watch_blocked
from tidegate.scheduler.engine.claim_expansion import expand_required_marks
from tidegate.scheduler.engine.entities import ActiveExecution, CheckState, JobState
from tidegate.scheduler.engine.execution_transitions import (
    complete_execution,
    dequeue_execution,
    remove_watches,
    set_execution_state,
    withdraw_from_batch,
)
from tidegate.scheduler.engine.liveness import can_advance
from tidegate.scheduler.engine.state import EngineState
from tidegate.scheduler.engine.timers import EvaluationTimer, PollTimer, WaitTimeoutTimer
from tidegate.scheduler.model.changes import CheckCondition
from tidegate.scheduler.model.definitions import ExternalCondition
from tidegate.scheduler.model.fire_rules import is_fire_missed
from tidegate.scheduler.model.params import resolve_params
from tidegate.scheduler.model.reasons import format_expired_reason, format_wait_reason, format_waived_reason
from tidegate.scheduler.model.records import CLOCK_TOLERANCE
from tidegate.signals.schedule.instance import Instance


class _ExecutionCandidate(Candidate, kw_only=True):
    state: EngineState
    active: ActiveExecution

    def get_condition_state(self, index: int) -> ConditionState:
        """Return the state of the condition, and start its first check if there has been none."""
        active, condition = self.active, self.active.job.record.definition.waits[index]
        if active.condition_states is None:
            active.condition_states = {}
        if condition not in active.condition_states:
            _check_condition(self.state, active, condition, "checking")
        condition_state = active.condition_states[condition]
        return "ready" if condition_state == "ready" else "absent" if condition_state == "absent" else "unknown"

    def can_request_advance(self, edge: DependencyEdge, unmet: Sequence[Instance]) -> bool:
        """Return the result of `_can_own_request_advance`, and defer the execution if it is true."""
        is_deferred = _can_own_request_advance(self.state, self.active, self.state.jobs[edge.upstream], unmet)
        if is_deferred:
            self.state.waits.deferred[self.active] = None
        return is_deferred


def evaluate_execution(state: EngineState, active: ActiveExecution, batch: tuple[int, int] | None = None) -> None:
    """Queue `active` if it is ready, fail it if a `max_wait` has expired, and otherwise record what it waits for.

    `batch` is the first and last boundary of a batch that it may join.
    """
    execution = active.record
    watch_blocked(state, active)
    if execution.state != "waiting" and execution.state != "queued":
        return
    if state.batches.ready or active.forming_batch:
        withdraw_from_batch(state, active)
    if (run := active.step_run) and len(run.executions) > 1:
        batch = run.executions[0].instance.boundary, run.executions[-1].instance.boundary
    if active.has_waited:
        remove_watches(state, active)
    elif execution.state == "waiting":
        priority_inheritance.inherit_priority(state, active)

    can_clear = execution.state == "waiting" and unchanged.can_clear(active)
    if can_clear and batch:
        # It joins the batch only if it must run. Otherwise the batch's digests decide, so it waits for them.
        can_clear = not unchanged.is_changed_by_batch(state, active, batch)
        batch = None if can_clear else batch
    readiness = _check_execution(state, active, can_clear, batch)
    definition = active.job.record.definition
    active.wait_timeout_at = readiness.timeout_at
    if state.mark_request_ids and (readiness.expired or not readiness.waits) and expand_required_marks(state, active):
        remove_watches(state, active)
        state.pending.evaluations.append(active)
        return
    if not readiness.waits:
        if can_clear:
            unchanged.clear_execution(state, active)
        elif execution.state == "waiting":
            waived = readiness.waived
            note = "; ".join([format_waived_reason(reason, definition) for reason in waived]) if waived else None
            if active.job.steps.is_batched:
                state.batches.ready[active] = note
            else:
                step_dispatch.enqueue_executions(state, [active], note)
        return
    if readiness.expired:
        remove_watches(state, active)
        complete_execution(
            state, active, "failed", format_expired_reason(readiness.expired, definition), readiness.expired
        )
        return

    _register_wakeups(state, active, readiness)
    state.pending.needs_liveness_check = True
    reason = format_wait_reason(readiness.waits[0], definition)
    if execution.state == "queued":
        dequeue_execution(state, active, reason)
    elif execution.reason != reason:
        set_execution_state(state, active, "waiting", reason)
    active.has_waited = True
    priority_inheritance.propagate_priority(state, active)


def handle_condition_result(state: EngineState, check: CheckCondition, is_ready: bool) -> None:
    """Record the result of `check`, schedule the next poll unless it is ready, and evaluate its execution again."""
    active = state.waits.condition_checks.pop(check, None)
    if active is None or active.condition_states is None:
        return  # the check began before `Engine.restart`
    state.waits.checking_count -= active.condition_states[check.condition] == "checking"
    active.condition_states[check.condition] = "ready" if is_ready else "absent"
    if not is_ready:
        state.timers.schedule_after(state.now, check.condition.poll, PollTimer(active, check.condition))
    state.pending.evaluations.append(active)


def _check_execution(
    state: EngineState, active: ActiveExecution, can_clear: bool, batch: tuple[int, int] | None
) -> Readiness:
    job, record = active.job, active.job.record
    candidate = _ExecutionCandidate(
        job.name,
        active.instance,
        now=state.now,
        requested_at=active.record.requested_at,
        ignore_deps=active.request is not None and active.request.record.spec.ignore_deps,
        blocked_reason=job.blocked_reason,
        is_scheduled=active.kind == "schedule",
        is_job_paused=record.paused,
        clock_tolerance=CLOCK_TOLERANCE,
        is_stopping=active.instance.boundary in job.stopping,
        conditions=() if can_clear else record.definition.waits,  # only a run needs them
        has_timed_waits=job.has_timed_waits,
        reverse=active.request is not None and active.request.record.spec.reverse,
        batch=batch,
        state=state,
        active=active,
    )
    return check_readiness(state.graph, state.signal_cache, candidate)


def _register_wakeups(state: EngineState, active: ActiveExecution, readiness: Readiness) -> None:
    if readiness.waits[0].kind == "premature":
        state.timers.schedule_at(active.instance.fires_at - CLOCK_TOLERANCE, EvaluationTimer(active))
    if readiness.timeout_at is not None and not state.now < active.timer_at <= readiness.timeout_at:
        active.timer_at = readiness.timeout_at
        state.timers.schedule_at(readiness.timeout_at, WaitTimeoutTimer(active))
    for reason in reversed(readiness.waits):
        if reason.kind == "upstream":
            _watch_upstream(active, state.jobs[reason.job], reason)


def _can_own_request_advance(
    state: EngineState, active: ActiveExecution, upstream: JobState, unmet: Sequence[Instance]
) -> bool:
    """A re-run or a catch-up requests all instances at once, so an unfinished upstream is not necessarily late."""
    execution = active.record
    if execution.number == state.schedules.catch_up_number:
        return True
    is_bulk = active.kind == "rerun" or is_fire_missed(
        active.job.record.definition, active.instance, execution.requested_at
    )
    may_expand = active.request is not None and active.request.record.state != "blocked" and not upstream.blocked_reason
    others = []
    for instance in unmet:
        claim = upstream.signals.claims.find_covering(instance.boundary)
        if claim and claim.number == execution.number and not claim.cancelled and may_expand:
            return True
        other = upstream.executions.get(instance.boundary)
        is_same_request = other and other.record.number == execution.number
        if (
            other
            and is_same_request
            and (is_bulk or is_fire_missed(upstream.record.definition, instance, execution.requested_at))
        ):
            if other in state.waits.deferred:
                return True  # reusing its result avoids traversing a chain once per edge
            others.append(other)
    return can_advance(state, others, request_number=execution.number)


def _check_condition(
    state: EngineState, active: ActiveExecution, condition: ExternalCondition, check_state: CheckState
) -> None:
    assert active.condition_states is not None
    active.condition_states[condition] = check_state
    state.waits.checking_count += check_state == "checking"
    job = active.job.record.definition
    params = resolve_params(job.params, active.record.params)
    check = CheckCondition(active.record, active.instance, active.job.timeline, condition, job.matrix, params)
    state.waits.condition_checks[check] = active
    state.changes.condition_checks.append(check)


def poll_condition(state: EngineState, active: ActiveExecution, condition: ExternalCondition) -> None:
    """Check `condition` again, if `active` still waits for it."""
    if (
        active.record.state != "waiting"
        or not active.condition_states
        or active.condition_states.get(condition) != "absent"
    ):
        return
    if condition in active.job.record.definition.waits:
        _check_condition(state, active, condition, "polling")
    else:
        del active.condition_states[condition]  # it is checked again if an edit restores it


def handle_wait_timeout(state: EngineState, active: ActiveExecution) -> None:
    """Check each condition a last time, since its result may be almost one `poll` old, and evaluate `active`."""
    condition_states = active.condition_states or {}
    for condition in list(condition_states):
        poll_condition(state, active, condition)
        if condition_states.get(condition) == "polling":
            condition_states[condition] = "checking"
            state.waits.checking_count += 1
    state.pending.evaluations.append(active)


def _watch_upstream(active: ActiveExecution, upstream: JobState, reason: WaitReason) -> None:
    # The requirement cannot be met without one of these instances, so the others need no watch.
    instances = reason.unmet[reason.shortfall - 1 :] if reason.shortfall else reason.unmet[-1:]
    for instance in instances:
        upstream.watchers.setdefault(instance.boundary, {})[active] = None
    active.watching = [*active.watching, *((upstream, instance.boundary) for instance in instances)]
