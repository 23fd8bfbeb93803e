"""Applies `renamed_from` to the stored jobs. Only the scheduler stores the result; readers use it in memory."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from tidegate.scheduler.model.definitions import Definitions, JobDefinition
from tidegate.scheduler.model.job_catalog import build_timeline, compute_digest
from tidegate.scheduler.model.records import JobRecord, Rename
from tidegate.signals.schedule.timeline import Timeline
from tidegate.signals.signal import Signal, format_execute_id
from tidegate.signals.signal_cache import SignalCache


def plan_renames(
    stored: Mapping[str, JobRecord], definitions: Definitions, cache: SignalCache
) -> tuple[list[Rename], list[str]]:
    """Return the renames that `stored` does not reflect yet, and an error message for each that is impossible.

    No old name is defined or used twice, so the renames are independent of each other.
    """
    renames, errors = [], []
    claimed_names = {job.renamed_from for job in definitions.jobs.values()}
    for name, job in definitions.jobs.items():
        if job.renamed_from is None or (old_name := _find_old_name(job, stored, definitions, claimed_names)) is None:
            continue
        claimed_names.add(old_name)
        old = stored[old_name]
        new = stored.get(name)
        if new is None:
            renames.append(Rename(old_name, name, old))
        elif record := _merge_records(
            old, cache.jobs[old_name].get_recorded_extent(), new, cache.jobs[name].get_recorded_extent()
        ):
            # The old name in the definition makes the next load treat all of its edges as edited.
            definition = replace(record.definition, name=old_name)
            renames.append(
                Rename(old_name, name, replace(record, definition=definition, digest=compute_digest(definition)))
            )
        else:
            errors.append(
                f"`renamed_from: {old_name}` of {name} is not applied: both names have history, and their windows "
                f"differ. To keep that of {old_name}, run `tidegate forget {name} --force`; to keep that of {name}, "
                "remove `renamed_from`"
            )
    return renames, errors


def _find_old_name(
    job: JobDefinition, stored: Mapping[str, JobRecord], definitions: Definitions, claimed_names: set[str | None]
) -> str | None:
    """Return the first previous name of `job` that is stored and no longer defined, if any."""
    # A fallback counts only when the key is first loaded. Later, `renamed_from` is absent because it was applied.
    loaded = stored[job.name].definition if job.name in stored else None
    is_first_load = loaded is None or (loaded.name == job.name and loaded.previous_names != job.previous_names)
    for old_name in job.previous_names:
        is_eligible = old_name == job.renamed_from or (is_first_load and old_name not in claimed_names)
        old = stored.get(old_name)
        if is_eligible and old and not definitions.may_define(old_name, old.definition, old.file):
            return old_name
    return None


def find_undeclared_renames(old: Mapping[str, JobRecord], new: Mapping[str, JobRecord]) -> Iterator[tuple[str, str]]:
    """Yield the name of each added job that has the steps of a removed one, with a warning."""

    def get_fingerprint(job: JobDefinition) -> str:
        return compute_digest([job.steps or (job.schedule, job.upstreams, job.waits, job.external), job.matrix])

    removed: dict[str, list[str]] = {}
    reported: set[tuple[str, str]] = set()
    for name, record in old.items():
        if new[name].removed and not record.removed:
            removed.setdefault(get_fingerprint(record.definition), []).append(name)
    for name, record in new.items() if removed else ():
        is_added = not record.removed and (name not in old or old[name].removed)
        old_names = removed.get(get_fingerprint(record.definition)) if is_added else None
        if old_names and set(record.definition.previous_names).isdisjoint(old_names):
            old_job, new_job = old[old_names.pop(0)].definition, record.definition
            if (names := (old_job.base_name, new_job.base_name)) not in reported:  # once for each matrix
                reported.add(names)
                reference = f"/{names[0]}" if new_job.group and not old_job.group else names[0]
                warning = (
                    f"{names[0]} was removed and {names[1]} was added with the same steps, but without its history. "
                    f"If this is a rename, add `renamed_from: {reference}` to {names[1]}; that also works afterwards"
                )
                yield name, warning


def is_old_signal_kept(old: Signal, new: Signal) -> bool:
    """Return whether `old` supersedes `new` in a merge. The later execution does, unless it ended without starting."""

    def get_rank(signal: Signal) -> tuple[bool, int]:
        return signal.state == "open" or signal.started_stamp is not None, _get_number(signal)

    return get_rank(old) > get_rank(new)


def merge_signals(old: Signal, new: Signal) -> Signal:
    """Return the one signal of an instance that both names have, under the name that it had."""
    stamps = [signal.changed_stamp for signal in (old, new) if signal.changed_stamp is not None]
    kept, changed_stamp = old if is_old_signal_kept(old, new) else new, max(stamps, default=None)
    if changed_stamp == kept.changed_stamp:
        return replace(kept)
    return replace(kept, changed_stamp=changed_stamp, digest=None, previous_digest=None)  # the other wrote last


def rename_signal(signal: Signal, name: str) -> Signal:
    """Return a copy of `signal` for the job `name`."""
    return replace(signal, job_id=name, execute_id=format_execute_id(name, signal.instance_id, _get_number(signal)))


def _get_number(signal: Signal) -> int:
    return int(signal.execute_id.rpartition("-")[2])


def _merge_records(
    old: JobRecord, old_range: tuple[int, int] | None, new: JobRecord, new_range: tuple[int, int] | None
) -> JobRecord | None:
    """Return the merged record, or None if no timeline has the instances in both recorded boundary ranges."""
    base = new if new_range else old
    timeline = build_timeline(base)
    if old_range and new_range:
        old_timeline, new_timeline = build_timeline(old), timeline
        continued = old_timeline.with_schedule(
            new.definition.schedule, old_timeline.find_at_or_before(old_range[1]), None
        )
        for timeline in (new_timeline, continued):
            histories = (old_timeline, old_range), (new_timeline, new_range)
            if all(_has_same_windows(timeline, *history) for history in histories):
                break
        else:
            return None

    # Without history of its own, the new name's cursor says only when it was loaded.
    records = (old, new) if new_range or old.cursor is None else (old,)
    cursors = [record.cursor for record in records if record.cursor is not None]
    starts = [record.initial_cursor for record in records if record.initial_cursor is not None]
    cursor, initial_cursor = None, min(starts, default=None)
    if cursors:
        # Windows that neither name has fired count as missed, and follow `catchup`.
        has_gap = any(min(cursors) < start for start in starts)
        cursor = timeline.find_at_or_before(min(cursors) if has_gap else max(cursors)).boundary
    return replace(
        base,
        schedule_versions=timeline.versions,
        cursor=cursor,
        initial_cursor=initial_cursor,
        paused=old.paused or new.paused,
    )


def _has_same_windows(timeline: Timeline, other: Timeline, boundaries: tuple[int, int]) -> bool:
    def list_windows(source: Timeline) -> list[tuple[str, int, int]]:
        return [(item.id, item.window_start, item.boundary) for item in source.list_between(*boundaries)]

    if timeline.versions == other.versions:
        return True
    has_same_count = timeline.count_between(*boundaries) == other.count_between(*boundaries)
    return has_same_count and list_windows(timeline) == list_windows(other)
