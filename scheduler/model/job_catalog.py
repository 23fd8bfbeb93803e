"""Reconciles the stored jobs with the files. Only the scheduler stores the result; readers use it in memory."""

from collections.abc import Callable, Mapping
from hashlib import blake2b

import msgspec
from msgspec.structs import replace

from tidegate.dependency.graph import DependencyGraph, JobNode
from tidegate.scheduler.model.definitions import Definitions, JobDefinition
from tidegate.scheduler.model.holiday_data import keep_stored_holidays
from tidegate.scheduler.model.records import JobRecord
from tidegate.scheduler.model.zone_rules import adopt_installed_rules, get_pinned_offsets, pin_job
from tidegate.signals.schedule.timeline import Timeline
from tidegate.signals.signal_cache import SignalCache

LatestRecorded = Callable[[str], int | None]

_KEYS_BY_FIELD = {
    "name": "renamed_from",
    "rename_fallbacks": "renamed_from",
    "upstreams": "depends_on",
    "waits": "depends_on",
}


def compute_digest(value: object) -> str:
    """Return a hash of the deterministic JSON encoding of `value`."""
    return blake2b(msgspec.json.encode(value, order="deterministic"), digest_size=12).hexdigest()


def list_changed_keys(old: JobDefinition, new: JobDefinition) -> list[str]:
    """Return what differs between `old` and `new`: keys of the jobs file, `schedule`, `steps` or `group`."""
    fields = (name for name in new.__struct_fields__ if getattr(old, name) != getattr(new, name))
    return list(dict.fromkeys(_KEYS_BY_FIELD.get(name, name) for name in fields))


def reconcile_jobs(
    stored: Mapping[str, JobRecord], definitions: Definitions, latest: LatestRecorded, now: float, serving: bool
) -> dict[str, JobRecord]:
    """Return every job's record in declaration order. An unchanged record is the same object as in `stored`."""
    records = {}
    pins_by_zone = get_pinned_offsets(stored)
    for name, job in definitions.jobs.items():
        job = keep_stored_holidays(pin_job(job, pins_by_zone), stored.get(name))
        record, file = stored.get(name), definitions.locations[name].file
        if record is None:
            record = JobRecord(job, compute_digest(job), Timeline.from_schedule(job.schedule).versions, file)
        elif record.definition != job or record.removed or record.file != file:
            record = _apply_edit(record, job, file, latest(name), now)
        if bool(job.recheck) != (record.rechecked_until is not None):
            record = replace(record, rechecked_until=now if job.recheck else None)
        records[name] = record
    for name, record in stored.items():
        if name not in records:
            is_invalid = definitions.may_define(name, record.definition, record.file)
            records[name] = record if is_invalid or record.removed else replace(record, removed=True)
    if serving:
        for name, record in records.items():
            if record.cursor is None and _needs_cursor(record.definition) and not record.removed:
                cursor = build_timeline(record).find_last_fired(now).boundary
                records[name] = replace(record, cursor=cursor, initial_cursor=cursor)
    return records


def migrate_zone_rules(
    stored: Mapping[str, JobRecord], stored_rules: Mapping[str, bytes], cache: SignalCache
) -> dict[str, JobRecord]:
    """Return the records that change if the installed rules are not `stored_rules`. Call before `reconcile_jobs`."""
    changed = adopt_installed_rules(stored, stored_rules, cache)
    return {name: replace(record, digest=compute_digest(record.definition)) for name, record in changed.items()}


def build_timeline(record: JobRecord) -> Timeline:
    """Return the timeline of all the schedule versions in `record`."""
    versions = record.schedule_versions
    return Timeline.from_schedule(record.definition.schedule) if len(versions) == 1 else Timeline(versions)


def build_graph(records: Mapping[str, JobRecord]) -> DependencyGraph:
    """Return the dependency graph of the jobs in `records`."""
    return DependencyGraph(
        {
            name: JobNode(
                build_timeline(record), record.definition.upstreams, record.definition.start, record.definition.end
            )
            for name, record in records.items()
        }
    )


def _needs_cursor(job: JobDefinition) -> bool:
    """Return whether `job` fires, or is external: that never fires, but has deadlines."""
    return job.schedule.has_fires or job.external


def _apply_edit(record: JobRecord, job: JobDefinition, file: str, latest_boundary: int | None, now: float) -> JobRecord:
    cursor = record.cursor if _needs_cursor(job) else None
    edited = replace(record, definition=job, digest=compute_digest(job), file=file, removed=False, cursor=cursor)
    if job.schedule == record.definition.schedule:
        return edited
    old_timeline = build_timeline(record)
    if record.cursor is not None:
        last_kept = max(record.cursor, old_timeline.find_last_fired(now).boundary, latest_boundary or record.cursor)
        new_timeline = old_timeline.with_schedule(job.schedule, old_timeline.find_at_or_before(last_kept), now)
    elif latest_boundary is not None:
        new_timeline = old_timeline.with_schedule(job.schedule, old_timeline.find_at_or_before(latest_boundary), None)
    else:
        new_timeline = Timeline.from_schedule(job.schedule)
    return replace(edited, schedule_versions=new_timeline.versions)
