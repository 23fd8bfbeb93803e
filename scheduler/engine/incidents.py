"""Sends one alert for each cause: the first, then a count each hour at most, then `recovered`.

An `Incident` is committed with its cause and its alerts, so a restart neither loses nor repeats an alert.
"""

from bisect import insort
from collections.abc import Iterable, Sequence
from math import inf
from typing import Any

from tidegate.scheduler.engine.alert_causes import Cause
from tidegate.scheduler.engine.alert_targets import Recipient, build_instance_event, list_recipients
from tidegate.scheduler.engine.entities import JobState
from tidegate.scheduler.engine.state import EngineState
from tidegate.scheduler.engine.timers import IncidentTimer
from tidegate.scheduler.model.formatting import format_count, format_job_names
from tidegate.scheduler.model.incidents import AlertState, Incident, ReportedInstances
from tidegate.scheduler.model.job_catalog import compute_digest
from tidegate.scheduler.model.records import Alert

_COUNT_INTERVAL_SECONDS = 3600.0
_REMINDER_SECONDS = 20 * 3600.0  # under a day, so that each miss of a daily deadline is reported
_MAX_RECOVERIES_PER_INTERVAL = 2
_MAX_FAILED_BOUNDARIES = 1000
_MAX_REPORTED_BOUNDARIES = 64
_MAX_LISTED_JOBS = 100
_COUNT_NOUNS = {  # the most severe first
    "failed": "failure",
    "deadline_missed": "missed deadline",
    "deadline_at_risk": "predicted deadline miss",
    "blocked": "blocked run",
    "warning": "warning",
    "rerun_summary": "failed automatic request",
}
_SEVERITY_ORDER = list(_COUNT_NOUNS)


def record_occurrence(
    state: EngineState, cause: Cause, key: str, jobs: Sequence[JobState], body: dict[str, Any]
) -> None:
    """Add the event `body` to the incident of `cause` at each recipient. `send_due_alerts` decides when it is sent."""
    if state.is_simulation:
        return
    event = body["event"]
    is_own_failure = event == "failed" and body["job"] == cause.subject and "cause" not in body
    for recipient in list_recipients(state, jobs):
        is_subscribed, sends_recovered = event in recipient.events, "recovered" in recipient.events
        if not (is_subscribed or (is_own_failure and sends_recovered)):
            continue
        incident, alert_key = _get_incident(state, cause, recipient), f"{event} {key} {recipient.position}"
        incident.sends_recovered, incident.updated_at = sends_recovered, state.now
        if is_own_failure:
            _record_failure(incident, cause.boundary)
        elif cause.kind == "failure":
            _record_blocker(incident, cause.boundary)
        # A predicted miss may be obsolete an hour later, so the first one of each job is sent at once.
        is_new_risk = event == "deadline_at_risk" and f"{event} {body['job']}" not in incident.reported
        if not is_subscribed:
            incident.last_key = alert_key
        elif is_own_failure or _record_effect(state, incident, cause, body):
            _add_pending_event(incident, alert_key, body, is_new_risk)
        if cause.kind == "failure" and incident.boundaries:
            state.incidents.failing.setdefault(cause.subject, {})[incident] = None
        _save_incident(state, incident)


def record_success(state: EngineState, job: JobState, boundary: int) -> None:
    """End the incidents of `job` that the success of the instance at `boundary` resolves."""
    for incident in state.incidents.failing[job.name]:
        is_latest = boundary >= incident.boundaries[-1]
        if incident.failure_count:
            is_recovered = is_latest
        else:  # a later instance releases none of the runs that wait for the failed ones
            is_recovered = boundary in incident.boundaries and not _count_unresolved(job, incident)
        if not incident.is_recovered and (is_recovered or (is_latest and incident.ok_boundary is None)):
            incident.is_recovered, incident.ok_boundary = is_recovered, boundary
            _save_incident(state, incident)


def mark_reported(state: EngineState, job: JobState, boundary: int, event: str) -> bool:
    """Record that the instance at `boundary` has raised `event`. Return False if it had done so before."""
    record = ReportedInstances(job.name, event)
    record = state.incidents.reported.setdefault(record.key, record)
    boundaries = record.boundaries
    if boundary in boundaries or (len(boundaries) == _MAX_REPORTED_BOUNDARIES and boundary < boundaries[0]):
        return False
    insort(boundaries, boundary)
    del boundaries[:-_MAX_REPORTED_BOUNDARIES]
    state.changes.alert_states[record.key] = record
    return True


def discard_job_state(state: EngineState, name: str, first_boundary: float = -inf) -> None:
    """Drop what is known of the job's instances from `first_boundary` on, after a `rewind` or a `forget`."""
    for record in state.incidents.reported.values():
        if record.subject == name:
            record.boundaries = [boundary for boundary in record.boundaries if boundary < first_boundary]
            state.changes.alert_states[record.key] = record if record.boundaries else None
    for incident in list(state.incidents.failing.get(name, ())):
        incident.boundaries = [boundary for boundary in incident.boundaries if boundary < first_boundary]
        if not incident.boundaries:
            _close_incident(state, incident)
        _save_incident(state, incident)


def restore_incidents(state: EngineState, records: Iterable[AlertState]) -> None:
    """Index the stored `records`, under the new name of a job that has been renamed."""
    new_names = {old: name for name, job in state.jobs.items() for old in job.record.definition.previous_names}
    for record in records:
        if record.subject not in state.jobs and record.subject in new_names:
            state.changes.alert_states[record.key] = None
            record.subject = new_names[record.subject]
            state.changes.alert_states[record.key] = record
        if isinstance(record, ReportedInstances):
            state.incidents.reported[record.key] = record
            continue
        state.incidents.by_key[record.key] = record
        state.incidents.changed[record] = None
        if record.boundaries:
            state.incidents.failing.setdefault(record.subject, {})[record] = None


def handle_incident_timer(state: EngineState, incident: Incident, due_at: float) -> None:
    """Have `send_due_alerts` examine `incident`, unless an earlier timer has replaced the one for `due_at`."""
    if state.incidents.timer_times.get(incident) == due_at:
        del state.incidents.timer_times[incident]
        state.incidents.changed[incident] = None


def send_due_alerts(state: EngineState) -> None:
    """Raise the due alerts of the changed incidents. At the end of an iteration, simultaneous events share one."""
    index, now = state.incidents, state.now
    for incident in list(index.changed):
        incident.sent_at = min(incident.sent_at, now)  # the clock may have stepped back
        incident.recovered_times = [
            min(at, now) for at in incident.recovered_times if now < at + _COUNT_INTERVAL_SECONDS
        ]
        if incident.pending_event and (incident.is_urgent or now >= incident.sent_at + _COUNT_INTERVAL_SECONDS):
            _send_pending_events(state, incident)
        if incident.is_recovered and len(incident.recovered_times) < _MAX_RECOVERIES_PER_INTERVAL:
            _send_recovered(state, incident)

        due_times = [incident.sent_at + _COUNT_INTERVAL_SECONDS] if incident.pending_event else []
        if incident.is_recovered:
            due_times.append(incident.recovered_times[0] + _COUNT_INTERVAL_SECONDS)
        if due_times or not incident.boundaries:
            due_at = min(due_times, default=max(incident.updated_at, incident.sent_at) + _REMINDER_SECONDS)
            if due_at <= now and not due_times:
                del index.by_key[incident.key]
                index.timer_times.pop(incident, None)
                state.changes.alert_states[incident.key] = None
            elif due_at < index.timer_times.get(incident, inf):
                index.timer_times[incident] = due_at
                state.timers.schedule_after(now, due_at - now, IncidentTimer(incident, due_at))
    index.changed.clear()


def _get_incident(state: EngineState, cause: Cause, recipient: Recipient) -> Incident:
    scope = compute_digest((recipient.target, recipient.select, cause.step))
    incident = Incident(cause.kind, cause.subject, scope, recipient.target)
    return state.incidents.by_key.setdefault(incident.key, incident)


def _save_incident(state: EngineState, incident: Incident) -> None:
    state.incidents.changed[incident] = None
    state.changes.alert_states[incident.key] = incident


def _record_failure(incident: Incident, boundary: int) -> None:
    if not incident.failure_count:
        incident.reported, incident.sent_events = {}, []
    incident.failure_count += 1
    incident.is_recovered, incident.ok_boundary = False, None
    _add_boundary(incident, boundary)


def _record_blocker(incident: Incident, boundary: int) -> None:
    """Record the failed instance that another one waits for."""
    if incident.failure_count:
        return
    if incident.ok_boundary is not None and boundary > incident.ok_boundary:  # a new series of failures
        incident.reported, incident.ok_boundary = {}, None
    incident.is_recovered = False
    _add_boundary(incident, boundary)


def _add_boundary(incident: Incident, boundary: int) -> None:
    if boundary not in incident.boundaries:
        insort(incident.boundaries, boundary)
        del incident.boundaries[:-_MAX_FAILED_BOUNDARIES]


def _record_effect(state: EngineState, incident: Incident, cause: Cause, body: dict[str, Any]) -> bool:
    """Return whether the event is new. It is not if it only repeats that the same cause blocks the same job."""
    key, boundary = f"{body['event']} {body.get('job')}", 0 if cause.kind == "failure" else cause.boundary
    previous_boundary, reported_at = incident.reported.get(key, (boundary, -inf))
    is_repeatable = cause.kind != "failure" and body["event"] != "blocked"
    if not is_repeatable and previous_boundary == boundary and 0 <= state.now - reported_at < _REMINDER_SECONDS:
        return False
    incident.reported[key] = boundary, state.now
    return True


def _add_pending_event(incident: Incident, alert_key: str, body: dict[str, Any], is_urgent: bool) -> None:
    event, previous = body["event"], incident.pending_event
    incident.pending_counts[event] = incident.pending_counts.get(event, 0) + 1
    if "job" in body:
        incident.pending_jobs[body["job"]] = body.get("owner")
    # The first event of each kind is an escalation, except that a known cause is expected to block its dependants.
    is_urgent |= event not in incident.sent_events and (event != "blocked" or not incident.sent_events)
    if previous is None or (is_urgent and not incident.is_urgent):
        is_representative = True
    else:
        difference = _SEVERITY_ORDER.index(event) - _SEVERITY_ORDER.index(previous["event"])
        is_representative = (is_urgent and difference < 0) if incident.is_urgent else difference <= 0
    if is_representative:
        incident.pending_key, incident.pending_event = alert_key, body
    incident.is_urgent |= is_urgent


def _send_pending_events(state: EngineState, incident: Incident) -> None:
    body, counts, jobs = dict(incident.pending_event or {}), incident.pending_counts, incident.pending_jobs
    count = sum(counts.values())
    if count > 1 or (body["event"] == "failed" and incident.failure_count > 1):
        summary = _describe_pending_events(incident)
        if incident.sent_events:
            noun = "" if len(counts) == 1 and len(jobs) == 1 else " failures"
            total = (
                f" ({incident.failure_count:,}{noun} in all)"
                if "failed" in counts and incident.failure_count > 1
                else ""
            )
            body["message"] += f". Since the last alert: {summary}{total}"
        else:
            body["message"] += f". In all: {summary}"
        body |= {"count": count, "counts": counts}
        if len(jobs) > 1:
            body |= {"jobs": list(jobs)[:_MAX_LISTED_JOBS], "owners": sorted(filter(None, set(jobs.values())))}
    state.changes.alerts.append(Alert(incident.pending_key, state.now, incident.target, body))
    incident.last_key, incident.sent_at = incident.pending_key, state.now
    incident.sent_events = sorted({*incident.sent_events, *counts})
    _clear_pending_events(incident)
    _save_incident(state, incident)


def _describe_pending_events(incident: Incident) -> str:
    counts, jobs = incident.pending_counts, list(incident.pending_jobs)
    summary = ", ".join(format_count(counts[event], noun) for event, noun in _COUNT_NOUNS.items() if event in counts)
    return f"{summary}, of {format_job_names(jobs, 3)}" if len(jobs) > 1 else summary


def _clear_pending_events(incident: Incident) -> None:
    incident.pending_key, incident.pending_event, incident.is_urgent = "", None, False
    incident.pending_counts, incident.pending_jobs = {}, {}


def _send_recovered(state: EngineState, incident: Incident) -> None:
    job = state.jobs.get(incident.subject)
    if job and incident.sends_recovered and incident.ok_boundary is not None and incident.last_key:
        unresolved_count, failure_count = _count_unresolved(job, incident), incident.failure_count
        message = "is OK, so the job has recovered"
        message += f" after {format_count(failure_count, 'failure')}" if failure_count else " and blocks nothing"
        if unresolved_count:
            message += f". Not OK yet: {format_count(unresolved_count, 'earlier instance')}"
        body = build_instance_event(job, job.timeline.find_at_or_before(incident.ok_boundary), "recovered", message)
        body |= {"failures": failure_count, "unresolved": unresolved_count}
        if incident.pending_event:
            body["message"] += f". Since the last alert: {_describe_pending_events(incident)}"
            body["counts"] = incident.pending_counts
            _clear_pending_events(incident)
        # The sender holds this alert back until the one whose key it contains has been sent.
        state.changes.alerts.append(Alert(f"recovered {incident.last_key}", state.now, incident.target, body))
    incident.recovered_times.append(state.now)
    if not incident.failure_count:
        incident.reported = {}
    _close_incident(state, incident)
    _save_incident(state, incident)


def _close_incident(state: EngineState, incident: Incident) -> None:
    incident.boundaries, incident.sent_events, incident.last_key = [], [], ""
    incident.failure_count, incident.is_recovered, incident.updated_at = 0, False, state.now
    failing = state.incidents.failing[incident.subject]
    del failing[incident]
    if not failing:
        del state.incidents.failing[incident.subject]


def _count_unresolved(job: JobState, incident: Incident) -> int:
    return sum(job.signals.get_state(boundary) != "ok" for boundary in incident.boundaries)
