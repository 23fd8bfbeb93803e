"""Signal ownership: how an execution acquires an instance's signal, loses it, or restores the previous one."""

import msgspec

from tidegate.scheduler.engine.entities import ActiveExecution, ActiveRequest, JobState
from tidegate.scheduler.engine.execution_params import get_requested_params
from tidegate.scheduler.engine.execution_transitions import (
    complete_execution,
    get_owned_signal,
    notify_waiters,
    record_request_outcome,
    terminate_execution,
)
from tidegate.scheduler.engine.state import EngineState
from tidegate.scheduler.engine.transitions import transition_execution
from tidegate.scheduler.model.records import Execution, ExecutionState
from tidegate.signals.priority import format_fire_priority, get_priority_kind
from tidegate.signals.schedule.instance import Instance
from tidegate.signals.signal import Signal, can_acquire_signal, format_execute_id


def acquire_signal(
    state: EngineState,
    job: JobState,
    instance: Instance,
    priority: str,
    number: int,
    request: ActiveRequest | None = None,
) -> ActiveExecution | None:
    """Create an execution. Return it if it acquired the signal, or None if it was discarded for its `priority`."""
    boundary = instance.boundary
    old_signal = job.signals.get(boundary)
    request_id = request.record.id if request else None
    execution = Execution(job.name, boundary, number, instance.id, priority, request_id, state.now)
    state.save_execution(execution)
    if old_signal and not can_acquire_signal(old_signal, priority):
        discard_execution(state, execution, old_signal)
        owner = job.executions.get(boundary)
        if owner and owner.kind != "schedule" and get_priority_kind(priority) == "schedule":
            owner.record.displaced_schedule = True
            state.save_execution(owner.record)
        if request:
            record_request_outcome(state, request, "discarded")
        return None

    signal = Signal(
        job.name,
        instance.id,
        format_execute_id(job.name, instance.id, number),
        priority,
        "INITED",
        boundary,
        instance.window_start,
    )
    if request:
        execution.params = signal.params = get_requested_params(job, request, old_signal)
    if old_signal:
        _acquire_from_owner(state, job, execution, old_signal, signal)
        if request and request.record.spec.action == "resume":
            signal.checkpoint, signal.resume_step = old_signal.checkpoint, old_signal.resume_step
    elif (extent := job.signals.extent) and boundary < extent[0] and get_priority_kind(priority) != "rerun":
        # The job's history now begins earlier, so its executions may need more of its own instances.
        state.pending.invalidated_jobs[job] = None
    job.signals.put_signal(boundary, signal)
    state.save_signal(signal)
    active = register_execution(job, instance, execution, request)
    job.executions[boundary] = active
    state.pending.evaluations.append(active)
    return active


def register_execution(
    job: JobState, instance: Instance, execution: Execution, request: ActiveRequest | None
) -> ActiveExecution:
    """Return the in-memory object for `execution`, after adding it to `request`."""
    active = ActiveExecution(job, instance, execution, request)
    if request:
        request.executions[active] = None
        if expander := request.expanders.get(job.name):
            expander.open_count += 1
    return active


def discard_execution(state: EngineState, execution: Execution, owner_signal: Signal) -> None:
    """End a new execution that could not acquire the signal from `owner_signal`."""
    transition_execution(execution, "discarded")
    execution.ended_at = state.now
    execution.reason = _record_superseded(state, execution, "discarded", owner_signal)
    state.save_execution(execution)


def supersede_execution(state: EngineState, active: ActiveExecution, new_signal: Signal) -> None:
    """End an open execution whose signal has been replaced by `new_signal`."""
    terminate_execution(state, active, "superseded", _record_superseded(state, active.record, "superseded", new_signal))


def cancel_execution(state: EngineState, active: ActiveExecution, attribution: str) -> None:
    """Cancel `active`. If it has not started, restore the signal and the scheduled execution that it replaced."""
    execution = active.record
    reason = f"cancelled {attribution}"
    has_nothing_to_restore = execution.previous_signal is None and not execution.displaced_schedule
    has_started = execution.started_at is not None or execution.batch is not None
    if has_started or (has_nothing_to_restore and not _is_fire_pending(state, active)):
        complete_execution(state, active, "cancelled", reason)
    else:
        restore_previous_signal(state, active, "cancelled", reason)


def restore_previous_signal(state: EngineState, active: ActiveExecution, outcome: ExecutionState, reason: str) -> None:
    """End the unstarted `active` with `outcome`, and restore the signal and scheduled execution that it replaced."""
    job, instance, execution = active.job, active.instance, active.record
    previous = msgspec.json.decode(execution.previous_signal, type=Signal) if execution.previous_signal else None
    if previous:
        previous.copy_staleness_from(get_owned_signal(active))
    terminate_execution(state, active, outcome, reason)
    job.signals.put_signal(instance.boundary, previous)
    state.changes.signals[job.name, instance.boundary] = previous
    notify_waiters(state, job, instance.boundary)
    if execution.displaced_schedule:
        acquire_signal(state, job, instance, format_fire_priority(instance.fires_at), state.allocate_sequence_number())


def _is_fire_pending(state: EngineState, active: ActiveExecution) -> bool:
    """Return whether the instance of a single run is yet to fire. The clock may have stepped back since the fire."""
    cursor = active.job.record.cursor
    has_fired = cursor is not None and active.instance.boundary <= cursor
    return active.kind == "single" and active.instance.fires_at > state.now and not has_fired


def _acquire_from_owner(
    state: EngineState, job: JobState, execution: Execution, old_signal: Signal, new_signal: Signal
) -> None:
    new_signal.copy_staleness_from(old_signal)
    if owner := job.executions.get(old_signal.boundary):
        execution.previous_signal = owner.record.previous_signal
        execution.displaced_schedule = owner.kind == "schedule" or owner.record.displaced_schedule
        supersede_execution(state, owner, new_signal)
    else:
        execution.previous_signal = msgspec.json.encode(old_signal).decode()
        # For a re-run, its claim has already invalidated the dependants.
        if get_priority_kind(new_signal.compete_priority) != "rerun":
            state.pending.invalidated_jobs[job] = None


def _record_superseded(state: EngineState, superseded: Execution, outcome: str, new_signal: Signal) -> str:
    superseded.beaten_by = new_signal.execute_id
    reason = f"{outcome} by {new_signal.execute_id} ({get_priority_kind(new_signal.compete_priority)})"
    name = format_execute_id(superseded.job_id, superseded.instance_id, superseded.number)
    state.add_audit_entry(
        "scheduler", outcome, superseded.job_id, f"{name} ({get_priority_kind(superseded.priority)}) was {reason}"
    )
    return reason
