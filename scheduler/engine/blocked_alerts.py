"""The `blocked` alert: a scheduled execution has waited for longer than its window.

One hung step delays every later window and every job that shares a limit with it, so executions that wait for
the same limit share one alert key. Those that wait for a dependency share the incident of its cause.
"""

from collections.abc import Callable
from typing import NamedTuple

from tidegate.scheduler.dispatch.queue_entry import QueueEntry
from tidegate.scheduler.engine import alerts
from tidegate.scheduler.engine.alert_targets import build_instance_event, list_recipients
from tidegate.scheduler.engine.entities import ActiveExecution, JobState
from tidegate.scheduler.engine.state import EngineState
from tidegate.scheduler.engine.timers import BlockedTimer
from tidegate.scheduler.model.changes import StartAttempt
from tidegate.scheduler.model.job_catalog import compute_digest
from tidegate.scheduler.model.reasons import format_blocking_limit
from tidegate.scheduler.model.records import OPEN_STATES, Alert
from tidegate.signals.time.durations import format_duration

_MAX_RECHECK_SECONDS = 600


class _Cause(NamedTuple):
    name: str  # equal for all executions that wait for it
    description: str
    oldest_attempt: StartAttempt | None = None  # of those that occupy the limit


def watch_blocked(state: EngineState, active: ActiveExecution) -> None:
    """Set the timer of the `blocked` alert for a scheduled execution, once."""
    if active.kind == "schedule" and not active.has_blocked_timer and alerts.has_notification_target(state, active.job):
        active.has_blocked_timer = True
        state.timers.schedule_at(active.record.requested_at + _get_window_seconds(active), BlockedTimer(active))


def check_blocked(state: EngineState, active: ActiveExecution) -> None:
    """Raise `blocked` if `active` has waited for longer than its window, and otherwise set the timer again."""
    window_seconds = _get_window_seconds(active)
    if active.record.state not in OPEN_STATES:
        return
    cause = _find_cause(state, active)
    if cause is None or state.now < _get_wait_start(active, cause) + window_seconds:
        state.timers.schedule_after(state.now, min(window_seconds, _MAX_RECHECK_SECONDS), BlockedTimer(active))
        return

    key = cause.oldest_attempt.key if cause.oldest_attempt else active.execute_id
    message = f"has been blocked for longer than its window: {cause.description}"
    if not cause.name:
        body = build_instance_event(active.job, active.instance, "blocked", message)
        alerts.raise_late_alert(state, key, active.job, active.instance, body)
        return
    if previous := state.waits.blocked_alerts.get(cause.name):
        previous_key, previous_execution = previous
        if _is_backlogged(state, previous_execution, cause):
            key = previous_key
    state.waits.blocked_alerts[cause.name] = key, active
    body = build_instance_event(active.job, active.instance, "blocked", message + _describe_attempt(state, cause))
    # Jobs with different `notify` lists share the key, so a target is identified by its digest, not by its index.
    for target, _, _, events in list_recipients(state, [active.job]):
        if "blocked" in events:
            state.changes.alerts.append(Alert(f"blocked {key} {compute_digest(target)}", state.now, target, body))


def _get_wait_start(active: ActiveExecution, cause: _Cause) -> float:
    """Return when the wait began. A wait for a limit includes neither earlier steps nor downtime."""
    if active.step_run is None:
        return active.record.requested_at
    enqueued_at = active.step_run.queue_entry.enqueued_at
    if active.record.state == "queued" and cause.oldest_attempt:
        return min(enqueued_at, cause.oldest_attempt.attempt.started_at)  # a restart resets `enqueued_at`
    return enqueued_at


def _is_backlogged(state: EngineState, previous_execution: ActiveExecution, cause: _Cause) -> bool:
    """Return whether the last execution that was reported for `cause` is still running, or still waits for it."""
    if previous_execution.record.state not in OPEN_STATES:
        return False
    previous_cause = _find_cause(state, previous_execution)
    return previous_cause.name == cause.name if previous_cause else previous_execution.record.state == "running"


def _find_cause(state: EngineState, active: ActiveExecution) -> _Cause | None:
    """Return None if `active` is paused, makes progress or is about to start. Only a limit has a `name`."""
    execution = active.record
    if run := active.step_run:
        return _find_full_limit(state, active.job, run.queue_entry) if run.is_waiting_for_slot else None
    if active.job.record.paused or execution.reason is None:
        return None
    return _Cause("", execution.reason)


def _find_full_limit(state: EngineState, job: JobState, entry: QueueEntry) -> _Cause | None:
    def build_cause(name: str, occupies: Callable[[StartAttempt], bool]) -> _Cause:
        oldest = min(
            filter(occupies, state.attempts.values()), key=lambda start: start.attempt.started_at, default=None
        )
        return _Cause(name, format_blocking_limit(state.dispatcher.find_blocking_limit(entry)), oldest)

    pool, tenant = entry.pool, entry.job_state.tenant
    if not entry.has_permit and not entry.job_state.open:
        cause = build_cause(f"parallel of {job.name}", lambda start: start.attempt.job_id == job.name)
        if cause.oldest_attempt is None:  # the executions that hold its permits may wait for a wider limit themselves
            permit_owners = (
                other for other in job.executions.values() if other.step_run and other.step_run.queue_entry.has_permit
            )
            return next(filter(None, (_find_cause(state, other) for other in permit_owners)), cause)
        return cause
    if pool is not None and pool.is_full():
        return build_cause(f"pool {pool.name}", lambda start: start.step.pool == pool.name)
    if tenant is not None and tenant.is_full():
        return build_cause(
            f"tenant {tenant.name}",
            lambda start: state.jobs[start.attempt.job_id].record.definition.tenant == tenant.name,
        )
    if len(state.attempts) >= state.settings.slots:
        return build_cause("slots", lambda _: True)
    return None


def _describe_attempt(state: EngineState, cause: _Cause) -> str:
    if (start := cause.oldest_attempt) is None:
        return ""
    duration = format_duration(round(max(0.0, state.now - start.attempt.started_at)))
    return f"; step {start.attempt.step} of {start.attempt.job_id} {start.instance.id} has been running for {duration}"


def _get_window_seconds(active: ActiveExecution) -> int:
    return active.instance.boundary - active.instance.window_start
