"""Resolves the instance IDs and times that users type to instance ranges."""

from functools import lru_cache

from msgspec import Struct

from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.signals.errors import InputError
from tidegate.signals.schedule.instance import Instance, InstanceRange
from tidegate.signals.schedule.time_parsing import find_instance, parse_range

MAX_INSTANCES = 1_000_000

_parse_range_cached = lru_cache(maxsize=256)(parse_range)  # every selected job parses the same --from and --to


class Selection(Struct, frozen=True):
    """One instance, or a range in which either end may be omitted."""

    instance: str | None = None
    start: str | None = None
    end: str | None = None
    data: bool = False  # the range is in data time, so it selects the windows that overlap it

    def __post_init__(self) -> None:
        if self.instance is not None and self.is_range:
            raise InputError("give an instance ID or --from and --to, not both")

    @property
    def is_range(self) -> bool:
        return self.start is not None or self.end is not None


def resolve_instance(snapshot: ProjectSnapshot, job: str, text: str) -> Instance:
    """Return the instance of `job` that `text` identifies, or raise `InputError`."""
    instance = find_instance(snapshot.get_timeline(job), text, snapshot.now)
    if (
        not snapshot.get_job(job).is_active_at(instance.boundary)
        and snapshot.get_signals(job).get_state(instance.boundary) is None
    ):
        raise InputError(f"{job} has no instance {instance.id}: it lies outside the job's `start` and `end`")
    return instance


def widen_selection(snapshot: ProjectSnapshot, job: str, selection: Selection) -> Selection:
    """Return `selection`, with its ID as a range if that is not exactly one instance of `job`.

    This lets one ID select from jobs with different periods: a day has one daily instance, and 24 hourly ones.
    """
    if selection.instance is not None and not selection.data:
        try:
            resolve_instance(snapshot, job, selection.instance)
        except InputError:
            return Selection(None, selection.instance, selection.instance)
    return selection


def resolve_bounds(snapshot: ProjectSnapshot, job: str, selection: Selection) -> tuple[int | None, int | None]:
    """Return the lowest and highest selected boundary, with None for an omitted end."""
    start, end = selection.start, selection.end
    if selection.instance is not None:
        if not selection.data:
            boundary = resolve_instance(snapshot, job, selection.instance).boundary
            return boundary, boundary
        start = end = selection.instance
    first = None if start is None else _parse_covered_range(snapshot, job, start)[0]
    last = None if end is None else _parse_covered_range(snapshot, job, end)[1]
    if first is not None and last is not None and first > last and start != end:
        raise InputError(f"--from {start} is after --to {end}; swap them")
    if selection.data:
        timeline = snapshot.get_timeline(job)
        first = None if first is None else first + 1
        last = None if last is None else timeline.find_after(last).boundary
    return first, last


def resolve_id_range(snapshot: ProjectSnapshot, job: str, instance_id: str, is_exact: bool = False) -> InstanceRange:
    """Return the range that `instance_id` selects. With `is_exact`, it must be the ID of one instance of `job`."""
    selection = Selection(instance_id)
    first, last = resolve_bounds(snapshot, job, selection if is_exact else widen_selection(snapshot, job, selection))
    assert first is not None and last is not None, "an ID has both ends"
    return InstanceRange(job, first, last)


def resolve_recorded_range(snapshot: ProjectSnapshot, job: str, selection: Selection) -> InstanceRange | None:
    """Return the selection clipped to the recorded history of `job`, or None if that is empty."""
    first, last = resolve_bounds(snapshot, job, selection)
    recorded = snapshot.get_signals(job).get_recorded_extent()
    return clip_range(InstanceRange(job, *recorded), first, last) if recorded else None


def clip_range(instance_range: InstanceRange, first: int | None, last: int | None) -> InstanceRange | None:
    """Return the part of `instance_range` between `first` and `last`, or None if that is empty."""
    first = instance_range.first if first is None else max(first, instance_range.first)
    last = instance_range.last if last is None else min(last, instance_range.last)
    return InstanceRange(instance_range.job, first, last) if first <= last else None


def validate_instance_count(snapshot: ProjectSnapshot, ranges: list[InstanceRange]) -> int:
    """Return the number of instances in `ranges`, or raise `InputError` if it exceeds `MAX_INSTANCES`."""
    instance_count = 0
    for job, first, last in ranges:
        instance_count += snapshot.get_timeline(job).count_between(first, last)
        if instance_count > MAX_INSTANCES:
            raise InputError(f"that is more than {MAX_INSTANCES:,} instances, the most in one request; split the range")
    return instance_count


def _parse_covered_range(snapshot: ProjectSnapshot, job: str, text: str) -> tuple[int, int]:
    timeline = snapshot.get_timeline(job)
    first, last = _parse_range_cached(text, timeline.zone, snapshot.now)
    # An ID from before a change of zone means that instance, whatever boundary the same digits would have today.
    if instance := timeline.find_by_id(text.strip().lower()):
        return min(first, instance.boundary), max(last, instance.boundary)
    return first, last
