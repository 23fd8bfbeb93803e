"""Selects the instances that `recheck` and `auto_repair` run again. The engine checks them again on acceptance."""

from collections.abc import Iterable, Iterator
from typing import Literal

from tidegate.dependency.instance_ranges import build_ranges
from tidegate.dependency.readiness import Candidate, check_readiness
from tidegate.dependency.resolution import get_required_instances
from tidegate.scheduler.model.records import CLOCK_TOLERANCE, JobRecord, RequestSpec
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.signals.schedule.instance import Instance
from tidegate.signals.time.durations import format_duration

AUTO_REPAIR_INTERVAL_SECONDS = 3600.0
_CLOCK_ERROR_LOOKBACK_SECONDS = 86400.0


def plan_automatic_requests(snapshot: ProjectSnapshot) -> list[RequestSpec]:
    """Return one request for each job with due re-checks, or if there are none, for each job with due repairs."""
    if any(request.spec.trigger for request in snapshot.reader.read_pending_requests()):
        return []
    records = {name: record for name, record in snapshot.jobs.items() if record.accepts_automatic_requests}
    # A re-check may change an upstream of a stale instance, so repairs wait for the next call.
    return [*_plan_rechecks(snapshot, records)] or [*_plan_repairs(snapshot, records)]


def describe_auto_repair(snapshot: ProjectSnapshot, job: str, instance: Instance) -> str | None:
    """Return what `auto_repair` does with the stale `instance`, or None if its job does not have that key."""
    if snapshot.get_job(job).auto_repair is None or snapshot.jobs[job].removed:
        return None
    skip_reason = _find_repair_skip_reason(snapshot, job, instance, _read_recent_repairs(snapshot))
    return f"auto_repair {skip_reason or 'is due, and `serve` runs it'}"


def _plan_rechecks(snapshot: ProjectSnapshot, records: dict[str, JobRecord]) -> Iterator[RequestSpec]:
    now = snapshot.now
    for job, record in records.items():
        if (since := record.rechecked_until) is None:
            continue
        if since > now + CLOCK_TOLERANCE:  # it was recorded under a wrong clock
            since = now - _CLOCK_ERROR_LOOKBACK_SECONDS
        timeline, signals = snapshot.get_timeline(job), snapshot.get_signals(job)
        has_due_windows, boundaries = False, set()
        for delay in record.definition.recheck:
            previous, last = (timeline.find_last_fired(time - delay).boundary for time in (since, now))
            for signal in snapshot.reader.read_signals(job, previous + 1, last) if previous < last else ():
                has_due_windows = True
                instance = timeline.find_at_or_before(signal.boundary)
                if (
                    signals.get_state(signal.boundary) == "ok"
                    and record.definition.is_active_at(signal.boundary)
                    and signal.started_at is not None
                    and signal.started_at < instance.fires_at + delay
                    and _can_become_ready(snapshot, job, instance)
                ):
                    boundaries.add(signal.boundary)
        if has_due_windows:  # even a request without instances advances `rechecked_until`
            yield _build_spec(snapshot, "recheck", job, boundaries)


def _can_become_ready(snapshot: ProjectSnapshot, job: str, instance: Instance) -> bool:
    """Return whether no failed or missing upstream would leave a re-check blocked, in place of an OK signal."""
    if job in snapshot.graph.unknown_upstreams:
        return False
    readiness = check_readiness(snapshot.graph, snapshot.signal_cache, Candidate(job, instance), exhaustive=True)
    return all(
        sum(snapshot.signal_cache.get_state(wait.job, unmet.boundary) == "open" for unmet in wait.unmet)
        >= wait.shortfall
        for wait in readiness.waits
    )


def _plan_repairs(snapshot: ProjectSnapshot, records: dict[str, JobRecord]) -> Iterator[RequestSpec]:
    jobs = {
        job: age for job, record in records.items() if (age := record.definition.auto_repair) and job in snapshot.stale
    }
    recent_repairs = _read_recent_repairs(snapshot) if jobs else []
    for job, max_age in jobs.items():
        timeline = snapshot.get_timeline(job)
        first = timeline.find_last_fired(snapshot.now - max_age).boundary
        instances = (timeline.find_at_or_before(boundary) for boundary in snapshot.stale[job] if boundary >= first)
        if due := [
            item.boundary for item in instances if not _find_repair_skip_reason(snapshot, job, item, recent_repairs)
        ]:
            yield _build_spec(snapshot, "auto_repair", job, due)


def _read_recent_repairs(snapshot: ProjectSnapshot) -> list[RequestSpec]:
    first, last = snapshot.now - AUTO_REPAIR_INTERVAL_SECONDS, snapshot.now + CLOCK_TOLERANCE
    return snapshot.session.summaries.list_auto_repairs(first, last)


def _find_repair_skip_reason(
    snapshot: ProjectSnapshot, job: str, instance: Instance, recent_repairs: list[RequestSpec]
) -> str | None:
    """Return why `auto_repair` does not take the stale `instance` now, as a predicate of that key, or None."""
    record, signal = snapshot.jobs[job], snapshot.get_signals(job).get(instance.boundary)
    max_age = record.definition.auto_repair or 0.0
    if signal is None or signal.started_at is None:
        return "skips it, because it was marked"
    if snapshot.now - instance.fires_at > max_age:
        return f"skips it, because it is older than {format_duration(max_age)}"
    if not record.definition.is_active_at(instance.boundary):
        return "skips it, because it is outside the job's `start` and `end`"
    if record.paused:
        return f"waits until {job} is unpaused"
    if instance.fires_at > snapshot.now:
        return "waits for its fire time"
    if upstream := _find_unsettled_upstream(snapshot, job, instance):
        return f"waits for {upstream}"
    for spec in recent_repairs:
        if any(name == job and first <= instance.boundary <= last for name, first, last in spec.spans):
            next_time = int((spec.planned_at or 0) + AUTO_REPAIR_INTERVAL_SECONDS)
            return f"took it less than an hour ago, and waits until {snapshot.get_timeline(job).format_iso(next_time)}"
    return None


def _find_unsettled_upstream(snapshot: ProjectSnapshot, job: str, instance: Instance) -> str | None:
    """Return a description of an upstream that is stale or unfinished, or that would block a run."""
    if undefined := snapshot.graph.unknown_upstreams.get(job):
        return f"{undefined[0]}, which is not defined"
    cache = snapshot.signal_cache
    for edge in snapshot.graph.get_upstream_edges(job):
        for required in get_required_instances(edge, instance, cache):
            if required.boundary in snapshot.stale.get(edge.upstream, ()):
                return f"{edge.upstream} {required.id}, which is stale"
            if cache.get_state(edge.upstream, required.boundary) == "open":
                state = snapshot.get_unfinished_state(edge.upstream, required.boundary)
                return f"{edge.upstream} {required.id}, which is {state}"
    for wait in check_readiness(snapshot.graph, cache, Candidate(job, instance)).waits:
        return f"{wait.job} {wait.unmet[0].id}, which is not OK" if wait.unmet else wait.job
    return None


def _build_spec(
    snapshot: ProjectSnapshot, trigger: Literal["recheck", "auto_repair"], job: str, boundaries: Iterable[int]
) -> RequestSpec:
    spans = tuple(build_ranges(snapshot.graph, job, boundaries))
    return RequestSpec(
        "rerun", trigger, spans, job, repair=trigger == "auto_repair", trigger=trigger, planned_at=snapshot.now
    )
