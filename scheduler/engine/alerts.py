"""The alerts for `notify`. An alert is committed with the change that caused it, and the runtime sends it."""

from collections.abc import Sequence
from typing import Any

from tidegate.dependency.readiness import WaitReason
from tidegate.scheduler.engine import incidents
from tidegate.scheduler.engine.alert_causes import Cause, find_cause, find_failure
from tidegate.scheduler.engine.alert_targets import build_instance_event, build_owner_fields, list_recipients
from tidegate.scheduler.engine.entities import ActiveExecution, JobState
from tidegate.scheduler.engine.state import EngineState
from tidegate.scheduler.engine.timers import DeadlineTimer
from tidegate.scheduler.model.events import DeadlineAtRisk
from tidegate.scheduler.model.fire_rules import get_deadline_time, is_bound_by_deadline
from tidegate.scheduler.model.records import Alert, Request
from tidegate.signals.schedule.instance import Instance
from tidegate.signals.time.durations import format_duration

_MAX_EXPIRED_WAITS = 10_000


def raise_alert(
    state: EngineState, key: str, jobs: Sequence[JobState], event: str, message: str, /, **details: Any
) -> None:
    """Alert the recipients for `jobs` at once. Each receives one alert for the same `event` and `key`."""
    _add_alerts(
        state, key, jobs, {"event": event, "message": message, "link": "/"} | build_owner_fields(jobs) | details
    )


def raise_late_alert(
    state: EngineState,
    key: str,
    job: JobState,
    instance: Instance,
    body: dict[str, Any],
    at_fault: tuple[JobState, int] | None = None,
) -> None:
    """Raise `body`, about the late `instance`, once. Its cause is that of `at_fault`, by default `instance` itself."""
    if not state.is_simulation and incidents.mark_reported(state, job, instance.boundary, body["event"]):
        state.incidents.late_events.append((key, job, body, at_fault or (job, instance.boundary)))


def flush_alerts(state: EngineState) -> None:
    """Raise the iteration's alerts. Only at its end is it known what each fired or recovered execution waits for."""
    for key, job, body, (late_job, boundary) in state.incidents.late_events:
        if late_job.name in state.jobs:
            cause = find_cause(state, late_job, boundary)
            incidents.record_occurrence(state, cause, key, [job], _add_cause(state, body, cause))
    state.incidents.late_events.clear()
    incidents.send_due_alerts(state)


def _add_cause(state: EngineState, body: dict[str, Any], cause: Cause) -> dict[str, Any]:
    """Return `body` with the failed instance that is its cause, if that is another instance."""
    if cause.kind != "failure":
        return body
    job = state.jobs[cause.subject]
    instance_id = job.timeline.find_at_or_before(cause.boundary).id
    if (job.name, instance_id) == (body["job"], body["instance"]):
        return body
    owner = job.record.definition.owner
    note = f"; the cause is {job.name} {instance_id} ({job.signals.get_state(cause.boundary)}"
    note += f", owner {owner})" if owner and owner != body.get("owner") else ")"
    fields = {"job": job.name, "instance": instance_id, **build_owner_fields([job])}
    is_named = body["event"] == "deadline_at_risk" and f"{job.name} {instance_id}" in body["message"]
    return body | {"message": body["message"] + note * (not is_named), "cause": fields}


def _add_alerts(state: EngineState, key: str, jobs: Sequence[JobState], body: dict[str, Any]) -> None:
    for recipient in list_recipients(state, jobs):
        if body["event"] in recipient.events:
            alert_key = f"{body['event']} {key} {recipient.position}"
            state.changes.alerts.append(Alert(alert_key, state.now, recipient.target, body))


def watch_new_deadline(state: EngineState, job: JobState) -> None:
    """Watch the open executions of `job`, if a load has given it a deadline or a notification target."""
    deadline = job.record.definition.deadline if has_notification_target(state, job) else None
    if deadline != job.watched_deadline:
        job.watched_deadline = deadline
        for active in job.executions.values():
            watch_execution(state, active)


def watch_execution(state: EngineState, active: ActiveExecution) -> None:
    """Watch the deadline of `active`, if one applies to it."""
    if is_bound_by_deadline(active.record):
        watch_deadline(state, active.job, active.instance)


def has_notification_target(state: EngineState, job: JobState) -> bool:
    """Return whether the project or `job` has a `notify` entry."""
    return bool(state.settings.notify or job.record.definition.notify)


def raise_failure_alert(
    state: EngineState, active: ActiveExecution, reason: str | None, step: str | None, expired_wait: WaitReason | None
) -> None:
    """Raise `failed` for `active`. A resume would begin at `step`. The cause of `expired_wait` may be a failure."""
    job, boundary = active.job, active.instance.boundary
    if not has_notification_target(state, job):
        return
    cause = Cause("failure", job.name, boundary)
    if expired_wait and expired_wait.kind == "upstream":
        upstream, expired_waits = state.jobs[expired_wait.job], state.incidents.expired_waits
        if failure := find_failure(state, ((upstream, instance.boundary) for instance in expired_wait.unmet)):
            cause, expired_waits[job.name, boundary] = failure, (state.jobs[failure.subject], failure.boundary)
            if len(expired_waits) > _MAX_EXPIRED_WAITS:
                del expired_waits[next(iter(expired_waits))]
    body = build_instance_event(job, active.instance, "failed", f"failed: {reason}")
    body |= {"execute_id": active.execute_id, "resume_step": step}
    incidents.record_occurrence(state, cause, active.execute_id, [job], _add_cause(state, body, cause))


def raise_warning_alert(state: EngineState, active: ActiveExecution, step: str, message: str) -> None:
    """Raise `warning` for `step` of `active`."""
    job = active.job
    body = build_instance_event(job, active.instance, "warning", message)
    body |= {"execute_id": active.execute_id, "step": step}
    if active.kind == "rerun":  # it may have a million instances, so it alerts once for each job and step
        _add_alerts(state, f"{job.name} request {active.record.request} {step}", [job], body)
    else:
        cause = Cause("warning", job.name, step=step)
        incidents.record_occurrence(state, cause, f"{active.execute_id} {step}", [job], body)


def raise_risk_alert(state: EngineState, risk: DeadlineAtRisk) -> None:
    """Raise `deadline_at_risk`, unless the instance has become OK since the forecast."""
    job = state.jobs.get(risk.job)
    if job and job.signals.get_state(risk.boundary) != "ok":
        instance = job.timeline.find_at_or_before(risk.boundary)
        at_fault = risk.details["at_fault"]
        upstream = state.jobs.get(at_fault["job"], job)
        upstream_instance = upstream.timeline.find_by_id(at_fault["instance"]) or instance
        body = build_instance_event(job, instance, "deadline_at_risk", risk.message) | risk.details
        raise_late_alert(
            state, f"{job.name} {instance.id}", job, instance, body, (upstream, upstream_instance.boundary)
        )


def raise_request_alert(state: EngineState, request: Request) -> None:
    """Summarize a re-run that is done or blocked. If it continues later, only new failures cause another alert."""
    if request.spec.action not in ("rerun", "resume") or (request.spec.trigger and not request.failed):
        return
    names = list(dict.fromkeys(span.job for span in request.spec.spans))
    counts = {
        "ok": request.ok,
        "unchanged": request.unchanged,
        "failed": request.failed,
        "superseded": request.lost,
        "blocked": request.total - request.finished_count,
    }
    summary = ", ".join(f"{count} {name}" for name, count in counts.items() if count)
    subject = ", ".join(names) if len(names) <= 5 else f"{len(names)} jobs"
    jobs = [state.jobs[name] for name in names if name in state.jobs]
    message = f"{request.spec.trigger or 're-run'} of {subject}: {summary}"
    body: dict[str, Any] = {
        "event": "rerun_summary",
        "message": message,
        "link": f"/requests/{request.id}",
        "jobs": names,
    }
    body |= {"total": request.total, **counts, **build_owner_fields(jobs)}
    key = f"{request.id} {request.failed}"
    if request.spec.trigger and request.state == "done":  # the next one probably fails in the same way
        incidents.record_occurrence(state, Cause("request", subject), key, jobs, body)
    else:
        _add_alerts(state, key, jobs, body)


def watch_deadline(state: EngineState, job: JobState, instance: Instance) -> None:
    """Set a timer for the deadline of `instance`, if `job` has a deadline and a notification target."""
    definition = job.record.definition
    due_at = get_deadline_time(definition, instance)
    if due_at is not None and has_notification_target(state, job) and definition.is_active_at(instance.boundary):
        state.timers.schedule_at(due_at, DeadlineTimer(job, instance, due_at))


def check_deadline(state: EngineState, job: JobState, instance: Instance, due_at: float) -> None:
    """Raise `deadline_missed` unless `instance` is OK. If an edit has moved `due_at`, watch the new time."""
    if get_deadline_time(job.record.definition, instance) != due_at:
        watch_deadline(state, job, instance)
    elif lateness := _describe_lateness(job, instance):
        message = f"missed its deadline of {format_duration(due_at - instance.fires_at)}: {lateness}"
        body = build_instance_event(job, instance, "deadline_missed", message)
        raise_late_alert(state, f"{job.name} {instance.id}", job, instance, body)


def _describe_lateness(job: JobState, instance: Instance) -> str | None:
    if active := job.executions.get(instance.boundary):
        return active.record.reason or active.record.state
    result = job.signals.get_state(instance.boundary)
    if result is None and job.record.definition.external:
        return "nothing has marked it"
    return None if result == "ok" else result
