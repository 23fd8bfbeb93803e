"""Applies the result of an attempt to its step run: outputs, retries and failures."""

from tidegate.scheduler.engine import cleanup
from tidegate.scheduler.engine.conditional_steps import ConditionalStepTracker
from tidegate.scheduler.engine.entities import StepRun
from tidegate.scheduler.engine.state import EngineState
from tidegate.scheduler.engine.step_dispatch import advance_step_run, release_stopped_run
from tidegate.scheduler.engine.timers import RetryTimer
from tidegate.scheduler.model.attempts import AttemptResult
from tidegate.scheduler.model.definitions import StepDefinition
from tidegate.scheduler.model.outputs import FAILURE_OUTPUT, collect_member_failures, encode_outputs, validate_outputs
from tidegate.scheduler.model.records import Attempt
from tidegate.scheduler.model.step_progress import StepReason
from tidegate.signals.errors import InputError

_MAX_RETRY_DELAY_SECONDS = 366 * 86400.0


def handle_attempt_result(state: EngineState, result: AttemptResult) -> None:
    """Record `result`, release the attempt's slot, and advance its step run."""
    start, run = state.attempts.pop(result.key), state.step_runs.pop(result.key)
    attempt = start.attempt
    if result.outputs:
        _record_outputs(run, attempt, result)
    attempt.state, attempt.ended_at = result.ending, result.ended_at
    attempt.exit_code, attempt.message = result.exit_code, result.message
    state.changes.attempts[id(attempt)] = attempt
    if attempt.started_as:
        state.changes.moved_logs.append((attempt.started_as, start.instance.id, attempt))
        attempt.started_as = None
    run.attempt_keys = tuple(key for key in run.attempt_keys if key != result.key) if len(run.attempt_keys) > 1 else ()
    run_seconds = max(0.0, result.ended_at - attempt.started_at)
    keeps_slot = state.dispatcher.release_slot(run.queue_entry, start.step.pool, run_seconds)

    if not run.is_active:
        if run in state.cleanup_runs:
            _handle_result_after_stop(state, run, start.index, attempt)
            return
        run.steps.transition_step(start.index, "stopped")
        if not run.attempt_keys:
            release_stopped_run(state, run)
        return
    if result.ending == "ok":
        run.steps.transition_step(start.index, "succeeded")
    else:
        handle_attempt_failure(state, run, start.index, attempt)
    advance_step_run(state, run, keeps_slot)


def handle_attempt_failure(state: EngineState, run: StepRun, index: int, attempt: Attempt) -> None:
    """Retry the step at `index`, or fail it if `attempt` was its last."""
    steps, step = run.steps, run.steps.graph.steps[index]
    if isinstance(steps, ConditionalStepTracker) and attempt.attempt > step.retries:
        steps.fail_step(index, StepReason("attempt_failed", detail=attempt.message or attempt.state))
        if steps.failed == index:
            run.is_lost = attempt.state == "lost"
    elif isinstance(steps, ConditionalStepTracker) and (halt_reason := steps.get_halt_reason(index)):
        steps.end_step(index, "stopped", halt_reason)
    elif attempt.attempt > step.retries:
        steps.transition_step(index, "failed")
        if steps.failed == index:
            run.is_lost = attempt.state == "lost"
        for active in run.executions if steps.failed == index else ():
            active.record.reason = f"step {step.name}: {attempt.message or attempt.state}"
    elif step.retry_delay:
        steps.transition_step(index, "retrying")
        ended_at = min(attempt.ended_at or state.now, state.now)
        state.timers.schedule_after(ended_at, _compute_retry_delay(step, attempt.attempt), RetryTimer(run, index))
    else:
        steps.transition_step(index, "ready")


def retry_step(state: EngineState, run: StepRun, index: int) -> None:
    """Make the step at `index` ready again, after its retry delay."""
    if (run.is_active or run in state.cleanup_runs) and run.steps.states[index] == "retrying":
        run.steps.transition_step(index, "ready")
        if isinstance(run.steps, ConditionalStepTracker):
            cleanup.count_cleanup_time(run.steps, state.now)  # a retry delay counts
        advance_step_run(state, run)


def _handle_result_after_stop(state: EngineState, run: StepRun, index: int, attempt: Attempt) -> None:
    steps = run.steps
    assert isinstance(steps, ConditionalStepTracker)
    if steps.graph.steps[index].when == "success":
        steps.end_step(index, "stopped", StepReason("stopped"))
    else:
        cleanup.count_cleanup_time(steps, min(attempt.ended_at or state.now, state.now))
        if run.is_cleanup_overdue and attempt.state == "stopped":
            cleanup.expire_cleanup(steps)
            steps.fail_step(index, StepReason("cleanup_timeout"))
        elif attempt.state == "ok":
            steps.transition_step(index, "succeeded")
        else:
            handle_attempt_failure(state, run, index, attempt)
    advance_step_run(state, run, keeps_slot=True)


def _record_outputs(run: StepRun, attempt: Attempt, result: AttemptResult) -> None:
    """Keep the outputs of `result`, or make it a failure if they are invalid for the run's instances.

    It is also a failure if it reports a failed member of a batch, and that cannot be left to fail that member alone.
    """
    outputs = run.steps.outputs | {attempt.step: result.outputs}
    try:
        validate_outputs(outputs.values(), {active.instance.id for active in run.executions})
    except InputError as error:
        result.ending, result.message = "failed", str(error)
        return
    if run.batch and (failures := collect_member_failures({attempt.step: result.outputs})):
        step = run.steps.graph.steps[run.steps.graph.index[attempt.step]]
        # A clean-up step sees only the failure of a whole run, which a split then narrows to its members.
        has_failure_step = any(other.when == "failure" for other in run.steps.graph.steps)
        if attempt.attempt <= step.retries or run.batch.size == 1 or step.allow_failure or has_failure_step:
            instance_id = min(failures)
            result.ending = "failed"
            result.message = f"{instance_id} failed: {result.outputs[f'{instance_id}:{FAILURE_OUTPUT}']}"
            return
    run.steps.outputs, attempt.outputs = outputs, encode_outputs(result.outputs)


def _compute_retry_delay(step: StepDefinition, attempt_number: int) -> float:
    limit = _MAX_RETRY_DELAY_SECONDS
    if step.max_retry_delay is not None:
        limit = min(limit, step.max_retry_delay)
    try:
        return float(min(step.retry_delay * step.retry_backoff ** (attempt_number - 1), limit))
    except OverflowError:
        return limit
