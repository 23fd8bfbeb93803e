"""The clean-up steps of a run whose execution is cancelled or superseded, and their `cleanup_timeout`.

Only the time during which a clean-up step is in progress counts, so a wait for a slot or a scheduler loses none.
"""

import msgspec

from tidegate.scheduler.engine.conditional_steps import ConditionalStepTracker
from tidegate.scheduler.engine.entities import StepRun
from tidegate.scheduler.engine.state import EngineState
from tidegate.scheduler.engine.step_conditions import report_progress
from tidegate.scheduler.engine.timers import CleanupTimer
from tidegate.scheduler.model.step_graph import Checkpoint


def needs_cleanup(run: StepRun) -> bool:
    """Return whether `run` has clean-up steps and has started, so that a stop does not end it at once."""
    return bool(run.steps.graph.cleanup_steps) and run.executions[0].record.started_at is not None


def begin_cleanup(state: EngineState, run: StepRun) -> None:
    """Stop the `success` steps of `run`, if it is active and `needs_cleanup`. Its clean-up steps continue."""
    steps = run.steps
    if not (run.is_active and needs_cleanup(run) and isinstance(steps, ConditionalStepTracker)):
        return
    state.dispatcher.withdraw_entry(run.queue_entry)
    run.is_active, run.enqueued_step = False, None
    steps.stop_steps()
    update_cleanup_time(state, run, steps)
    report_progress(state, run, steps)
    register_cleanup(state, run)


def register_cleanup(state: EngineState, run: StepRun) -> None:
    """Add the stopped `run` to `cleanup_runs`, stop its attempts of `success` steps, and have it advanced."""
    state.cleanup_runs[run] = None
    state.pending.stopped_runs.append(run)
    state.changes.stops.extend(key for key in run.attempt_keys if state.attempts[key].step.when == "success")


def count_cleanup_time(steps: ConditionalStepTracker, until: float) -> None:
    """Add the time from `cleanup_since` to `until`, and end the steps that may not start if the timeout is reached."""
    if steps.cleanup_since is not None:
        steps.cleanup_seconds += max(0.0, until - steps.cleanup_since)
        steps.cleanup_since = max(until, steps.cleanup_since)
        steps.stop_steps()


def update_cleanup_time(state: EngineState, run: StepRun, steps: ConditionalStepTracker) -> None:
    """Start or stop counting the time, according to whether a clean-up step is in progress, and set the timer."""
    steps.has_unsaved_progress = True
    if not steps.has_cleanup_in_progress():
        steps.cleanup_since = None
    elif steps.cleanup_since is None:
        steps.cleanup_since = state.now
    if (since := steps.cleanup_since) is not None:
        remaining_seconds = max(0.0, steps.graph.job.cleanup_timeout - steps.cleanup_seconds)
        state.timers.schedule_after(min(since, state.now), remaining_seconds, CleanupTimer(run, since))


def expire_cleanup(steps: ConditionalStepTracker) -> None:
    """Count `cleanup_timeout` as used up, so that no further attempt starts."""
    steps.cleanup_seconds = steps.graph.job.cleanup_timeout
    steps.has_unsaved_progress = True
    steps.stop_steps()


def handle_cleanup_timeout(state: EngineState, run: StepRun, since: float) -> None:
    """Stop the clean-up of `run`, unless the timer that was set at `since` is obsolete."""
    steps = run.steps
    if run not in state.cleanup_runs or not isinstance(steps, ConditionalStepTracker) or steps.cleanup_since != since:
        return
    if keys := [key for key in run.attempt_keys if state.attempts[key].step.when != "success"]:
        # Their results decide: after an outage of the scheduler, they may have ended in time.
        run.is_cleanup_overdue = True
        state.changes.stops.extend(keys)
    else:
        expire_cleanup(steps)
        state.pending.stopped_runs.append(run)


def finish_cleanup(state: EngineState, run: StepRun, steps: ConditionalStepTracker) -> None:
    """Remove `run` from `cleanup_runs`, and correct its checkpoint, which assumed that every clean-up step runs."""
    del state.cleanup_runs[run]
    active = run.executions[0]
    signal = active.job.signals.get(active.instance.boundary)  # a resume that waits for `run` has its checkpoint
    if active.record.state == "cancelled" and not run.checkpoint and signal and signal.checkpoint:
        checkpoint = msgspec.json.decode(signal.checkpoint, type=Checkpoint)
        checkpoint.undone = steps.list_undone_steps()
        signal.checkpoint = msgspec.json.encode(checkpoint).decode()
        state.save_signal(signal)
