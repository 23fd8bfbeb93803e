"""Lists a job's schedule, an instance's upstream and downstream instances, and the audit log."""

from msgspec import Struct

from tidegate.scheduler.model.job_selectors import JobSelection
from tidegate.scheduler.project.job_selection import resolve_jobs
from tidegate.scheduler.project.selection import Selection, clip_range, resolve_bounds, validate_instance_count
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.signals.schedule.instance import Instance, InstanceRange

_UNBOUNDED_COUNT = 10


class ScheduledInstance(Struct, gc=False):
    instance: str
    fires_at: str
    window_start: str
    window_end: str


class Neighbours(Struct):
    upstream: dict[str, list[str]]
    downstream: dict[str, list[str]]


class AuditLine(Struct):
    at: str
    actor: str
    action: str
    job: str | None
    detail: str
    reason: str | None


def list_audit_entries(snapshot: ProjectSnapshot, jobs: JobSelection, limit: int, offset: int) -> list[AuditLine]:
    """Return one page of the audit entries of `jobs`, or all entries if it has no selectors or exclusions."""
    names = None
    if jobs.selectors or jobs.exclude:
        # A forgotten job still has audit entries.
        names = [
            name
            for name in jobs.selectors
            if name not in snapshot.jobs and name.isprintable() and snapshot.reader.read_audit_entries([name], 1)
        ]
        selectors = tuple(
            name for name in jobs.selectors if name not in names or snapshot.selector_index.find_jobs(name)
        )
        if selectors or not names:
            names += resolve_jobs(snapshot, JobSelection(selectors, jobs.exclude, jobs.all_jobs), default_all=True)
    entries = snapshot.reader.read_audit_entries(names, limit, offset)
    return [
        AuditLine(snapshot.format_iso(entry.at), entry.actor, entry.action, entry.job_id, entry.detail, entry.reason)
        for entry in entries
    ]


def list_scheduled_instances(snapshot: ProjectSnapshot, job: str, selection: Selection) -> list[ScheduledInstance]:
    """Return the instances in `selection`.
    If it lacks a bound, return ten: from `--from`, up to `--to`, or from now.
    """
    definition, timeline = snapshot.get_job(job), snapshot.get_timeline(job)
    first, last = resolve_bounds(snapshot, job, selection)
    if first is None and last is None:
        first = timeline.find_last_fired(snapshot.now).boundary + 1
    if last is None:
        assert first is not None
        last = max(first, definition.start or first) - 1
        for _ in range(_UNBOUNDED_COUNT):
            last = timeline.find_after(last).boundary
    if first is None:
        first = min(last, definition.end or last) + 1
        for _ in range(_UNBOUNDED_COUNT):
            first = timeline.find_before(first).boundary
    instance_range = clip_range(InstanceRange(job, first, last), definition.start, definition.end)
    if instance_range is None:
        return []
    validate_instance_count(snapshot, [instance_range])
    return [
        ScheduledInstance(
            instance.id,
            timeline.get_offsets_at(instance.boundary).format_iso(instance.fires_at),
            *timeline.format_window(instance.window_start, instance.boundary),
        )
        for instance in timeline.list_between(instance_range.first, instance_range.last)
    ]


def get_instance_dependencies(snapshot: ProjectSnapshot, job: str, instance: Instance) -> Neighbours:
    """Return the IDs of the direct upstream and downstream instances, by job."""
    for upstream in snapshot.graph.unknown_upstreams.get(job, ()):
        snapshot.resolve_job_name(
            upstream, require_valid=True
        )  # raises its errors, since without it the answer would be wrong
    return Neighbours(
        _to_instance_ids(snapshot.graph.get_upstream_instances(job, instance)),
        _to_instance_ids(snapshot.graph.get_downstream_instances(job, instance)),
    )


def _to_instance_ids(instances: dict[str, list[Instance]]) -> dict[str, list[str]]:
    return {job: [instance.id for instance in selected] for job, selected in instances.items()}
