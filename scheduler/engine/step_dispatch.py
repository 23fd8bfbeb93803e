"""Step runs, from queued to complete: slots, and the starts of attempts."""

from tidegate.scheduler.engine import batch_splitting, cleanup, digests, step_conditions
from tidegate.scheduler.engine.conditional_steps import ConditionalStepTracker
from tidegate.scheduler.engine.dispatch_scope import can_dispatch
from tidegate.scheduler.engine.entities import ActiveExecution, StepRun
from tidegate.scheduler.engine.execution_params import discard_foreign_checkpoint, record_params
from tidegate.scheduler.engine.execution_transitions import (
    complete_execution,
    get_owned_signal,
    release_execution,
    requeue_members,
    set_execution_state,
)
from tidegate.scheduler.engine.state import EngineState
from tidegate.scheduler.engine.step_resume import create_tracker
from tidegate.scheduler.engine.step_state import StepTracker
from tidegate.scheduler.model.changes import StartAttempt
from tidegate.scheduler.model.records import Attempt
from tidegate.signals.signal import Result


def create_step_run(state: EngineState, executions: list[ActiveExecution], steps: StepTracker) -> StepRun:
    """Return a new step run that serves `executions`, with the highest priority that any of them has inherited."""
    run = StepRun(executions, steps)
    for active in executions:
        active.step_run = run
        state.dispatcher.inherit_priority(run.queue_entry, active.priority, active.is_urgent)
    return run


def enqueue_executions(
    state: EngineState, executions: list[ActiveExecution], note: str | None, order_offset: int = 0
) -> StepRun:
    """Queue and return one step run for the ready `executions`, `order_offset` later than its window's order.

    `note` becomes their reason.
    """
    first = executions[0]
    signal = get_owned_signal(first)
    discard_foreign_checkpoint(first, signal)
    is_resume = signal.checkpoint and not signal.outdated and signal.version == first.job.steps.job.version
    steps = create_tracker(first.job.steps, first, signal.checkpoint if is_resume else None)
    run = create_step_run(state, executions, steps)
    if isinstance(steps, ConditionalStepTracker):
        steps.resolve_roots()
        step_conditions.apply_conditions(state, run, steps)
    run.queue_entry.order += order_offset
    for active in executions:
        set_execution_state(state, active, "queued", note)
    if steps.ready:
        _enqueue_next_step(state, run)
    else:
        can_dispatch(state, run)  # it starts no process, so it always completes; this only tracks what it releases
        state.pending.empty_runs.append(run)
    return run


def complete_empty_run(state: EngineState, run: StepRun) -> None:
    """Complete a job without steps, or a run with no step left to start. Neither needs a slot."""
    if run.is_active:
        _begin_step_run(state, run)
        advance_step_run(state, run)


def dispatch_attempts(state: EngineState) -> None:
    """Start attempts until the dispatcher has no slot or no eligible entry left."""
    dispatcher = state.dispatcher
    for run in state.pending.continuing_runs:
        steps = run.steps
        if (run.is_active or run in state.cleanup_runs) and steps.can_start_step and run.enqueued_step is None:
            if dispatcher.retain_slot(run.queue_entry, steps.graph.steps[steps.ready[0]].pool):
                _start_attempt(state, run)
            else:
                _enqueue_next_step(state, run)
    state.pending.continuing_runs.clear()
    while entry := dispatcher.dequeue_next_entry(state.now):
        run = entry.owner
        if run.executions[0].record.started_at is None:
            _begin_step_run(state, run)
        _start_attempt(state, run)


def dispatch_cleanup_attempts(state: EngineState) -> None:
    """Start the clean-up steps of stopped runs, within the limits, for a scheduler that starts nothing else."""
    dispatcher = state.dispatcher
    for run in state.cleanup_runs:
        while run.steps.can_start_step:
            _enqueue_next_step(state, run)
            if dispatcher.find_blocking_limit(run.queue_entry):
                break
            dispatcher.withdraw_entry(run.queue_entry)
            dispatcher.reserve_slot(run.queue_entry, run.steps.graph.steps[run.steps.ready[0]].pool)
            run.queue_entry.reason = "Clean-up of a stopped execution"
            _start_attempt(state, run)


def advance_step_run(state: EngineState, run: StepRun, keeps_slot: bool = False) -> None:
    """Complete `run` or queue its next step, after one of its steps has changed state."""
    steps = run.steps
    if isinstance(steps, ConditionalStepTracker):
        _advance_conditional_run(state, run, steps, keeps_slot)
        return
    if run.enqueued_step is not None and (steps.failed is not None or steps.ready[0] != run.enqueued_step):
        state.dispatcher.withdraw_entry(run.queue_entry)
        run.enqueued_step = None
    if steps.failed is not None:
        if not run.attempt_keys:
            _complete_step_run(state, run, "failed")
    elif not steps.ready and not steps.in_progress_count:
        _complete_step_run(state, run, "ok")
    elif run.enqueued_step is None and steps.can_start_step:
        _request_slot(state, run, keeps_slot)


def advance_stopped_run(state: EngineState, run: StepRun) -> None:
    """Queue the next clean-up step of the stopped `run`, or release its executions if none is left."""
    if run in state.cleanup_runs:
        advance_step_run(state, run)


def release_stopped_run(state: EngineState, run: StepRun) -> None:
    """Release the terminated executions of `run`, which has no attempt left, and queue its other members again."""
    terminated = [active for active in run.executions if active.record.state != "running"]
    for active in reversed(terminated):
        del active.job.stopping[active.instance.boundary]
        release_execution(state, active)
        if new_owner := active.job.executions.get(active.instance.boundary):
            state.pending.evaluations.append(new_owner)
    if run.executions:
        requeue_members(state, run, f"{terminated[0].instance.id} in its batch was {terminated[0].record.state}")


def track_attempt(state: EngineState, run: StepRun, index: int, attempt: Attempt) -> StartAttempt:
    """Index `attempt` of the step at `index` as running, and return the action that starts it."""
    first, steps = run.executions[0], run.steps
    key = f"{attempt.started_as or attempt.job_id}-{first.instance.id}-{attempt.number}.{attempt.position}"
    start = StartAttempt(
        first.record,
        first.instance,
        first.job.timeline,
        key,
        attempt,
        steps.graph,
        index,
        steps.get_origin(index),
        outputs=steps.outputs,
    )
    if run.batch:
        attempt.batch_last = run.batch.last
        start.members = [active.instance for active in run.executions]
    state.attempts[key], state.step_runs[key] = start, run
    run.attempt_keys += (key,)
    return start


def _advance_conditional_run(state: EngineState, run: StepRun, steps: ConditionalStepTracker, keeps_slot: bool) -> None:
    step_conditions.apply_conditions(state, run, steps)
    if steps.is_stopped:
        cleanup.update_cleanup_time(state, run, steps)
    step_conditions.report_progress(state, run, steps)
    if run.enqueued_step is not None and not (steps.can_start_step and steps.ready[0] == run.enqueued_step):
        state.dispatcher.withdraw_entry(run.queue_entry)
        run.enqueued_step = None
    if not steps.is_finished:
        if run.enqueued_step is None and steps.can_start_step:
            _request_slot(state, run, keeps_slot)
    elif steps.is_stopped:
        cleanup.finish_cleanup(state, run, steps)
        release_stopped_run(state, run)
    else:
        if failures := step_conditions.describe_failures(steps):
            for active in run.executions:
                note = active.record.reason if steps.failed is None else None
                active.record.reason = f"{note}; {failures}" if note else failures
        _complete_step_run(state, run, "ok" if steps.failed is None else "failed")


def _request_slot(state: EngineState, run: StepRun, keeps_slot: bool) -> None:
    if keeps_slot and can_dispatch(state, run):
        state.pending.continuing_runs.append(run)
    else:
        _enqueue_next_step(state, run)


def _enqueue_next_step(state: EngineState, run: StepRun) -> None:
    if can_dispatch(state, run):
        run.enqueued_step = index = run.steps.ready[0]
        state.dispatcher.enqueue_entry(run.queue_entry, run.steps.graph.steps[index].pool, state.now)


def _begin_step_run(state: EngineState, run: StepRun) -> None:
    if run.steps.graph.is_batched or run.executions[0].batch:
        batch_splitting.begin_run(state, run)
    for active in run.executions:
        record = active.record
        record.started_at = state.now
        record.definition = run.steps.graph.digest
        record.previous_signal = None
        if record.boundary > active.job.last_started_boundary:
            active.job.last_started_boundary = record.boundary
        set_execution_state(state, active, "running", record.reason)
        signal = get_owned_signal(active)
        if signal.outdated or signal.version != run.steps.graph.job.version:
            signal.outdated, signal.checkpoint = False, None
        if not run.steps.kept:  # a resume keeps the stamp of the steps that it skips
            signal.started_stamp = state.metadata.last_priority_timestamp
            signal.version, signal.started_at = run.steps.graph.job.version, state.now
        record_params(active, signal)
        digests.record_start(state, active, signal, is_resume=bool(run.steps.kept))
        state.save_signal(signal)
    if run.steps.kept:
        step_conditions.save_progress(state, run)


def _start_attempt(state: EngineState, run: StepRun) -> None:
    steps, record = run.steps, run.executions[0].record
    index = steps.start_next_step()
    run.enqueued_step = None
    attempt = Attempt(
        record.job_id,
        record.boundary,
        record.number,
        steps.started_count,
        steps.graph.steps[index].name,
        steps.attempt_counts[index],
        run.queue_entry.reason,
        state.now,
    )
    state.changes.attempts[id(attempt)] = attempt
    state.changes.starts.append(track_attempt(state, run, index, attempt))
    if isinstance(steps, ConditionalStepTracker):
        advance_step_run(state, run)
    elif steps.ready and steps.can_start_step:
        _enqueue_next_step(state, run)


def _complete_step_run(state: EngineState, run: StepRun, result: Result) -> None:
    if run.batch:
        batch_splitting.end_run(state, run, result)
        return
    for active in run.executions.copy():
        complete_execution(state, active, result, active.record.reason)
