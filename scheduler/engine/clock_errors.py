"""Detects stored times that are in the future, and corrects those that need no operator."""

from msgspec import Struct

from tidegate.scheduler.engine import alerts, definition_reload
from tidegate.scheduler.engine.entities import JobState
from tidegate.scheduler.engine.execution_transitions import dequeue_execution
from tidegate.scheduler.engine.rewind import rewind_schedule
from tidegate.scheduler.engine.state import EngineState
from tidegate.scheduler.engine.timers import ClockCheckTimer
from tidegate.scheduler.model.formatting import format_count, format_id_range
from tidegate.scheduler.model.records import CLOCK_TOLERANCE
from tidegate.signals.priority import get_priority_kind
from tidegate.signals.schedule.instance import Instance
from tidegate.signals.time.durations import format_duration

_MAX_JOBS_LISTED = 5


class _FutureWindow(Struct):
    """The last window that a job has fired or recorded, and the earliest time at which it could have done so."""

    job: JobState
    instance: Instance
    due_at: int


def check_clock(state: EngineState) -> None:
    """Set `state.clock_error`. Call after a load, and whenever the clock has stepped back."""
    state.pending.needs_clock_check = False
    _clamp_waits(state)
    if not state.serving:
        return
    _restart_unfired_schedules(state)
    windows = [window for job in state.jobs.values() if (window := _find_future_window(state, job))]
    if not windows:
        state.clock_error = None
        return
    latest = max(windows, key=lambda window: window.due_at)
    state.timers.schedule_at(latest.due_at - CLOCK_TOLERANCE, ClockCheckTimer())
    if state.clock_error is None:
        _raise_clock_error(state, windows, latest)


def _clamp_waits(state: EngineState) -> None:
    """Make no retry, poll, `max_wait` or `blocked` alert wait for longer than its own duration from now."""
    now = state.now
    state.timers.clamp_delays(now)
    for job in state.jobs.values():
        for active in job.executions.values():
            if active.record.requested_at > now:
                # In memory only: `rewind` reads the stored time to find what the wrong clock fired.
                is_scheduled = active.kind == "schedule"
                active.record.requested_at = max(now, active.instance.fires_at) if is_scheduled else now
                active.has_blocked_timer = False
                state.pending.evaluations.append(active)
            run = active.step_run if active.record.state == "queued" else None
            if run and run.enqueued_step is not None and run.queue_entry.enqueued_at > now:
                dequeue_execution(state, active, "the clock has stepped back")  # its priority ages from `enqueued_at`
                state.pending.evaluations.append(active)


def _restart_unfired_schedules(state: EngineState) -> None:
    """Start from now each schedule that was loaded or edited in the future, if it has no window to rewind."""
    horizon = state.now + CLOCK_TOLERANCE
    boundaries: dict[JobState, int] = {}  # the new cursors
    for job in state.jobs.values():
        record = job.record
        fired_at = 0 if record.cursor is None else job.timeline.get_instance(record.cursor).fires_at
        if max(fired_at, record.schedule_versions[-1].edited_at or 0) <= horizon:
            continue
        if record.definition.external or record.cursor == record.initial_cursor or not _find_future_window(state, job):
            boundaries[job] = job.timeline.find_last_fired(state.now).boundary
            if record.cursor is not None and record.cursor != record.initial_cursor and fired_at <= horizon:
                boundaries[job] = max(boundaries[job], record.cursor)  # a fire within the tolerance is not repeated
        elif record.initial_cursor is not None and record.initial_cursor > horizon:
            # A job's whole history is in the future, so the clock is probably behind now. A cursor that followed it
            # would catch up on all the time in between, once it is corrected.
            return
    restarted = [job for job, boundary in boundaries.items() if rewind_schedule(state, job, boundary)]
    for job in restarted:
        state.add_audit_entry(
            "scheduler", "rewind", job.name, "its schedule began in the future, and now begins from this time"
        )
    if restarted:
        definition_reload.apply_definitions(state, state.definitions, {})


def _find_future_window(state: EngineState, job: JobState) -> _FutureWindow | None:
    record, candidates = job.record, []
    if record.removed:
        return None
    if record.cursor is not None:
        instance = job.timeline.get_instance(record.cursor)
        candidates.append(_FutureWindow(job, instance, instance.fires_at))
    # Only an external job can be marked before it is due. A single run needs only its window to have ended.
    recorded = None if record.definition.external else job.signals.get_recorded_extent()
    if recorded and (record.cursor is None or recorded[1] > record.cursor):
        instance = job.timeline.find_at_or_before(recorded[1])
        if instance.fires_at > state.now and job.signals.get_state(instance.boundary):
            signal = job.signals.get(instance.boundary)
            is_single = signal and get_priority_kind(signal.compete_priority) == "single"
            candidates.append(_FutureWindow(job, instance, instance.boundary if is_single else instance.fires_at))
    latest = max(candidates, key=lambda window: window.due_at, default=None)
    return latest if latest and latest.due_at > state.now + CLOCK_TOLERANCE else None


def _raise_clock_error(state: EngineState, windows: list[_FutureWindow], latest: _FutureWindow) -> None:
    ranges = []
    for window in windows[:_MAX_JOBS_LISTED]:
        timeline = window.job.timeline
        first = timeline.find_after(timeline.find_last_fired(state.now).boundary)
        ranges.append(f"{window.job.name} {format_id_range(first.id, window.instance.id)}")
    if len(windows) > _MAX_JOBS_LISTED:
        ranges.append(format_count(len(windows) - _MAX_JOBS_LISTED, "more job"))
    ahead_seconds = round(latest.due_at - state.now)
    command = "tidegate rewind"
    state.clock_error = message = (
        f"windows up to {format_duration(ahead_seconds // 60 * 60)} in the future are already recorded, and will not "
        f"fire when they are due: {', '.join(ranges)}. If this machine's clock is behind, correct it. "
        f"If it is right now and was ahead, run `{command}` to take those windows back"
    )
    signal = latest.job.signals.get(latest.instance.boundary)
    jobs = [window.job for window in windows]
    alerts.raise_alert(
        state,
        signal.execute_id if signal else f"{latest.job.name} {latest.instance.id}",
        jobs,
        "clock_error",
        message,
        jobs=[job.name for job in jobs],
        ahead_seconds=ahead_seconds,
        command=command,
    )
