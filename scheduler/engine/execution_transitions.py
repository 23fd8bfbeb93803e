"""How an execution changes state and ends, and how its end affects its signal, dependants and request."""

from collections.abc import Iterable

from msgspec.structs import replace

from tidegate.dependency.readiness import WaitReason
from tidegate.dependency.resolution import get_dependent_instances
from tidegate.scheduler.engine import alerts, cleanup, digests, incidents
from tidegate.scheduler.engine.entities import ActiveExecution, ActiveRequest, FormingBatch, JobState, StepRun
from tidegate.scheduler.engine.state import EngineState
from tidegate.scheduler.engine.transitions import transition_execution, transition_request
from tidegate.scheduler.model.batches import BatchRecord, encode_batch
from tidegate.scheduler.model.records import ExecutionState
from tidegate.signals.priority import parse_stamp
from tidegate.signals.signal import Result, Signal, set_signal_result

ACTIVE_STATES = ("queued", "running")


def set_execution_state(
    state: EngineState, active: ActiveExecution, new_state: ExecutionState, reason: str | None
) -> None:
    """Apply a transition, and update the counts of active executions. A change of those reopens a blocked request."""
    record = active.record
    count_change = (new_state in ACTIVE_STATES) - (record.state in ACTIVE_STATES)
    transition_execution(record, new_state)
    record.reason = reason
    state.changes.executions[id(record)] = record
    if count_change:
        state.active_count += count_change
        if request := active.request:
            request.active_count += count_change
            if request.record.state == "blocked":
                transition_request(request.record, "open")
                state.save_request(request.record)
            elif request.record.message:
                request.record.message = None
                state.save_request(request.record)


def get_owned_signal(active: ActiveExecution) -> Signal:
    """Return the signal that the open execution `active` owns."""
    signal = active.job.signals.get(active.instance.boundary)
    assert signal is not None, "an unfinished execution has a signal"
    return signal


def dequeue_execution(state: EngineState, active: ActiveExecution, reason: str) -> None:
    """Return a queued execution to the state "waiting", with the other members of its batch."""
    run = active.step_run
    _leave_step_run(state, active)
    set_execution_state(state, active, "waiting", reason)
    if run and run.executions:
        requeue_members(state, run, "its batch is formed again")


def requeue_members(state: EngineState, run: StepRun, reason: str) -> None:
    """Return the executions of `run`, which has no running attempt, to the state "waiting", and evaluate them."""
    members = run.executions.copy()
    if run.batch and members[0].batch:
        set_batch(state, members, replace(members[0].batch, prior_attempts=run.steps.started_count))
    for active in reversed(members):
        _leave_step_run(state, active)
        active.record.started_at = active.record.definition = active.record.step_progress = None
        set_execution_state(state, active, "waiting", reason)
    state.pending.evaluations.extend(members)


def set_batch(state: EngineState, members: Iterable[ActiveExecution], batch: BatchRecord) -> None:
    """Store `batch` in each of `members`."""
    batch_json = encode_batch(batch)
    for active in members:
        active.batch, active.record.batch = batch, batch_json
        state.save_execution(active.record)


def dissolve_batch(state: EngineState, batch: FormingBatch) -> None:
    """Remove `batch`, whose members then belong to none."""
    del state.batches.forming[batch]
    for active in batch.members:
        active.forming_batch = None


def withdraw_from_batch(state: EngineState, active: ActiveExecution) -> None:
    """Stop counting `active` as ready for a batch. The other members of its batch are evaluated again."""
    state.batches.ready.pop(active, None)
    if batch := active.forming_batch:
        dissolve_batch(state, batch)
        state.pending.evaluations.extend(member for member in batch.members if member is not active)


def remove_watches(state: EngineState, active: ActiveExecution) -> None:
    """Remove `active` from the indexes of waiting executions."""
    state.waits.deferred.pop(active, None)
    for job, boundary in active.watching:
        if watchers := job.watchers.get(boundary):
            watchers.pop(active, None)
            if not watchers:
                del job.watchers[boundary]
    active.watching = ()


def notify_waiters(state: EngineState, job: JobState, boundary: int) -> None:
    """Evaluate again the executions that wait for the instance at `boundary`."""
    job.revision += 1
    if watchers := job.watchers.pop(boundary, None):
        state.pending.evaluations.extend(watchers)


def complete_execution(
    state: EngineState,
    active: ActiveExecution,
    result: Result,
    reason: str | None = None,
    expired_wait: WaitReason | None = None,
) -> None:
    """End an execution, and write `result` to its signal. `expired_wait` is the wait whose `max_wait` fails it."""
    signal = get_owned_signal(active)
    if set_signal_result(signal, active.record.priority, result):
        is_unchanged = digests.record_result(active, signal)
        if result == "ok":
            signal.checkpoint = signal.resume_step = None
            if not is_unchanged:
                signal.changed_stamp = _allocate_change_stamp(state, active)
            _mark_dependents_stale(state, active, signal.changed_stamp)
        elif active.step_run and active.record.started_at is not None:
            if result == "cancelled":
                cleanup.begin_cleanup(state, active.step_run)  # the checkpoint depends on which clean-up steps run
            _record_resume_point(active.step_run, signal)
        state.save_signal(signal)
        notify_waiters(state, active.job, signal.boundary)
        if result == "failed" and active.kind != "rerun":
            alerts.raise_failure_alert(state, active, reason, signal.resume_step, expired_wait)
        elif result == "ok" and active.job.name in state.incidents.failing:
            incidents.record_success(state, active.job, signal.boundary)
    terminate_execution(state, active, result, reason)


def terminate_execution(
    state: EngineState, active: ActiveExecution, outcome: ExecutionState, reason: str | None
) -> None:
    """End an execution without changing its signal. Its record is unfinished until its attempts and clean-up end."""
    set_execution_state(state, active, outcome, reason)
    del active.job.executions[active.instance.boundary]
    if active.has_waited:
        remove_watches(state, active)
    if state.batches.ready or active.forming_batch:
        withdraw_from_batch(state, active)
    run = active.step_run
    if run and outcome in ("cancelled", "superseded"):
        cleanup.begin_cleanup(state, run)
    if run and run in state.cleanup_runs:
        active.job.stopping[active.instance.boundary] = active
    elif run and run.attempt_keys:
        active.job.stopping[active.instance.boundary] = active
        state.dispatcher.withdraw_entry(run.queue_entry)
        if run.is_active:
            state.changes.stops.extend(run.attempt_keys)
        run.is_active, run.enqueued_step = False, None
    else:
        release_execution(state, active)
        if run and run.is_active:
            requeue_members(state, run, f"{active.instance.id} in its batch was {outcome}")


def release_execution(state: EngineState, active: ActiveExecution) -> None:
    """Remove a terminated execution that has no running attempt from memory, and count it for its request."""
    execution = active.record
    execution.ended_at = state.now
    execution.previous_signal = None
    state.save_execution(execution)
    _leave_step_run(state, active)
    state.pending.needs_liveness_check = True
    if request := active.request:
        del request.executions[active]
        if expander := request.expanders.get(active.job.name):
            expander.open_count -= 1
            if expander.open_count * 2 <= expander.limit:
                state.pending.expanders[expander] = None
        record_request_outcome(state, request, execution.state)


def record_request_outcome(
    state: EngineState, request: ActiveRequest, outcome: ExecutionState, instance_count: int = 1
) -> None:
    """Count `instance_count` instances as finished with `outcome`, and complete `request` if none is left."""
    record = request.record
    if outcome == "ok":
        record.ok += instance_count
    elif outcome == "unchanged":
        record.unchanged += instance_count
    elif outcome in ("superseded", "discarded"):
        record.lost += instance_count
    else:
        record.failed += instance_count
    state.save_request(record)
    if record.finished_count == record.total:
        transition_request(record, "done")
        del state.requests[record.id]
        state.mark_request_ids.discard(record.id)
        state.dispatcher.forget_request(record.number)
        alerts.raise_request_alert(state, record)


def set_outdated(state: EngineState, job: JobState, signal: Signal, outdated: bool) -> None:
    """Set the `outdated` flag of `signal`. A queued resume is evaluated again, since the flag voids its checkpoint."""
    signal.outdated = outdated
    state.save_signal(signal)
    owner = job.executions.get(signal.boundary)
    if owner and owner.record.started_at is None and owner.step_run and signal.checkpoint:
        dequeue_execution(state, owner, "an upstream has changed, so its checkpoint is checked again")
        state.pending.evaluations.append(owner)


def _record_resume_point(run: StepRun, signal: Signal) -> None:
    if run.checkpoint:  # of a batch, whose resume skips no step
        graph = run.steps.graph
        signal.checkpoint, signal.resume_step = run.checkpoint, graph.steps[(graph.success_steps or [0])[0]].name
    else:
        signal.checkpoint, signal.resume_step = run.steps.encode_checkpoint(), run.steps.get_resume_step()


def _leave_step_run(state: EngineState, active: ActiveExecution) -> None:
    if run := active.step_run:
        active.step_run = None
        if run.executions[-1] is active:
            run.executions.pop()
        else:
            run.executions.remove(active)
        if not run.executions:
            run.is_active = False
            state.dispatcher.finish_entry(run.queue_entry)
            del run.queue_entry  # it refers to `run`, and without that cycle both are freed immediately


def _allocate_change_stamp(state: EngineState, active: ActiveExecution) -> int:
    if active.request is not None and active.request.record.spec.action == "mark ok":
        # One stamp for the whole request, so that its marks do not make each other stale.
        return parse_stamp(active.record.priority)
    state.metadata.last_priority_timestamp += 1
    state.changes.metadata = state.metadata
    return state.metadata.last_priority_timestamp


def _mark_dependents_stale(state: EngineState, active: ActiveExecution, changed_stamp: int | None) -> None:
    for edge, job in active.job.downstream:
        if job.last_started_boundary <= active.instance.window_start and edge.never_looks_ahead:
            continue  # the usual case, as upstreams run ahead of their dependants
        for instance in get_dependent_instances(edge, active.instance, state.signal_cache):
            signal = job.signals.get(instance.boundary)
            if signal and not signal.outdated and signal.is_outdated_by(changed_stamp):
                set_outdated(state, job, signal, True)
