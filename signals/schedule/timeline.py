"""A job's instances across all versions of its schedule."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import lru_cache
from math import floor

from msgspec import Struct

from tidegate.signals.schedule.calendar import Calendar, get_calendar
from tidegate.signals.schedule.instance import Instance, Schedule
from tidegate.signals.time.wall_time import DAY, HOUR
from tidegate.signals.time.zone_offsets import ZoneOffsets

FOREVER = 2**62


class ScheduleVersion(Struct, frozen=True, omit_defaults=True):
    """Consecutive instances of one schedule. A job's first version has no lower bound, and sets only `schedule`."""

    schedule: Schedule
    first: int | None = None  # the boundary of its first instance
    previous: int | None = None  # the last boundary of the previous version, where its first window starts
    edited_at: int | None = None  # none of its instances fires before this


class _BoundedScheduleVersion(Struct, frozen=True):
    """A schedule version with the bounds that the next version imposes."""

    calendar: Calendar
    first: int
    last: int
    previous: int
    earliest_fire: int
    latest_fire: int

    def clip_instance(self, instance: Instance) -> Instance:
        if instance.boundary != self.first and self.earliest_fire <= instance.fires_at <= self.latest_fire:
            return instance
        return instance._replace(
            window_start=self.previous if instance.boundary == self.first else instance.window_start,
            fires_at=min(max(instance.fires_at, self.earliest_fire), self.latest_fire),
        )

    def clip_instances(self, instances: list[Instance]) -> list[Instance]:
        return (
            instances if self.first == -FOREVER and self.last == FOREVER else list(map(self.clip_instance, instances))
        )


class Timeline:
    """Windows tile, IDs are unique, and fire times never decrease. Ranges compare boundaries and include both ends."""

    def __init__(self, versions: tuple[ScheduleVersion, ...]) -> None:
        self.versions = versions
        self.schedule = versions[-1].schedule
        self.period = self.schedule.period
        self._bounded = _compute_version_bounds(versions)
        self._first_boundaries = [version.first for version in self._bounded[1:]]
        self._last_boundaries = [version.last for version in self._bounded[:-1]]
        self._first_fires = [version.latest_fire for version in self._bounded[:-1]]
        offsets = self._bounded[-1].calendar.offsets
        self.zone = offsets.zone
        self.format_iso = offsets.format_iso

    @staticmethod
    @lru_cache(maxsize=16384)
    def from_schedule(schedule: Schedule) -> Timeline:
        """Return the timeline of a schedule that has never been edited."""
        return Timeline((ScheduleVersion(schedule),))

    def get_offsets_at(self, boundary: int) -> ZoneOffsets:
        """Return the offsets of the zone that applied at `boundary`, so that an edit does not change past dates."""
        return self._bounded[bisect_right(self._first_boundaries, boundary)].calendar.offsets

    def get_schedule_at(self, time: int) -> Schedule:
        """Return the schedule of the instance whose window contains `time`."""
        return self.versions[bisect_right(self._last_boundaries, time)].schedule

    def format_window(self, window_start: int, boundary: int) -> tuple[str, str]:
        """Return `window_start` and `boundary` in ISO 8601."""
        format_iso = self.get_offsets_at(boundary).format_iso
        return format_iso(window_start), format_iso(boundary)

    def get_instance(self, boundary: int) -> Instance:
        """Return the instance with exactly this `boundary`. Raise KeyError if there is none."""
        instance = self.find_at_or_before(boundary)
        if instance.boundary != boundary:
            raise KeyError(f"no instance has the boundary {self.format_iso(boundary)}")
        return instance

    def find_at_or_before(self, time: int) -> Instance:
        """Return the last instance whose boundary is at most `time`."""
        version = self._bounded[bisect_right(self._first_boundaries, time)]
        return version.clip_instance(version.calendar.find_at_or_before(time if time < version.last else version.last))

    def find_at_or_after(self, time: int) -> Instance:
        """Return the first instance whose boundary is at least `time`."""
        version = self._bounded[bisect_left(self._last_boundaries, time)]
        return version.clip_instance(version.calendar.find_at_or_after(time if time > version.first else version.first))

    def find_before(self, time: int) -> Instance:
        """Return the last instance whose boundary is before `time`."""
        return self.find_at_or_before(time - 1)

    def find_after(self, time: int) -> Instance:
        """Return the first instance whose boundary is after `time`."""
        return self.find_at_or_after(time + 1)

    def find_last_fired(self, now: float) -> Instance:
        """Return the last instance whose fire time is at most `now`."""
        version = self._bounded[bisect_right(self._first_fires, now)]
        instance = version.calendar.find_last_fired(floor(now))
        return version.clip_instance(instance) if instance.boundary <= version.last else self.get_instance(version.last)

    def list_between(self, first: int, last: int) -> list[Instance]:
        """Return the instances whose boundaries are in [first, last]."""
        instances = []
        for version, low, high in self._split_by_version(first, last):
            instances += version.clip_instances(version.calendar.list_between(low, high))
        return instances

    def count_between(self, first: int, last: int) -> int:
        """Return the number of instances whose boundaries are in [first, last]."""
        if first == last:  # a request for one day has such a range for each daily job
            return int(self.find_at_or_before(last).boundary == last)
        return sum(item.calendar.count_between(low, high) for item, low, high in self._split_by_version(first, last))

    def list_limited(self, first: int, last: int, limit: int, reverse: bool = False) -> list[Instance]:
        """Return the first `limit` instances in [first, last], in descending order if `reverse` is set."""
        instances: list[Instance] = []
        for item, low, high in self._split_by_version(first, last)[:: -1 if reverse else 1]:
            instances += item.clip_instances(item.calendar.list_limited(low, high, limit - len(instances), reverse))
        return instances

    def list_overlapping(self, start: int, end: int) -> list[Instance]:
        """Return the instances whose windows overlap [start, end)."""
        return self.list_between(start + 1, self.find_at_or_after(end).boundary) if start < end else []

    def find_by_id(self, text: str) -> Instance | None:
        """Return the instance with the ID `text`, or None."""
        for version in reversed(self._bounded):
            instance = version.calendar.find_by_id(text)
            if instance and version.first <= instance.boundary <= version.last:
                return version.clip_instance(instance)
        return None

    def with_schedule(self, schedule: Schedule, last_kept: Instance, now: float | None) -> Timeline:
        """Return this timeline up to `last_kept`, followed by `schedule`. `now` is None if the job was never served.

        An instance of `schedule` is omitted if its ID is used or its fire time has passed. However, a past instance
        whose ID was still pending is kept, and fires at `now`.
        """
        if schedule == self.schedule:
            return self
        edited_at = None if now is None else floor(now)
        versions = list(self.versions[: bisect_right(self._first_boundaries, last_kept.boundary) + 1])
        previous = last_kept.boundary
        for instance in self._iter_instances_after_edit(schedule, last_kept, edited_at):
            is_on_time = edited_at is None or instance.fires_at >= edited_at or versions[-1].edited_at == edited_at
            if not (versions[-1].schedule == schedule and instance.window_start == previous and is_on_time):
                versions.append(ScheduleVersion(schedule, instance.boundary, previous, edited_at))
            previous = instance.boundary
        return Timeline.from_schedule(schedule) if len(versions) == 1 else Timeline(tuple(versions))

    def _iter_instances_after_edit(
        self, schedule: Schedule, last_kept: Instance, now: int | None
    ) -> Iterator[Instance]:
        """Yield the instances that follow an edit, up to the first after which none can be omitted."""
        calendar = get_calendar(schedule)
        kept_until = last_kept.boundary
        passed_until = kept_until if now is None else max(kept_until, calendar.find_last_fired(now).boundary)
        # The maximum distance between two boundaries with the same ID.
        margin = 2 * HOUR if all(item.schedule.timezone == schedule.timezone for item in self.versions) else 2 * DAY
        if any(item.schedule.period == schedule.period for item in self.versions):
            for instance in calendar.list_between(kept_until + 1, passed_until):
                same_id_instance = self.find_by_id(instance.id)
                if same_id_instance and same_id_instance.boundary > kept_until:
                    yield instance
        used = {instance.id for instance in self.list_between(kept_until - margin, kept_until)}
        last = calendar.find_at_or_after(max(passed_until, kept_until + margin) + 1).boundary
        yield from (instance for instance in calendar.list_between(passed_until + 1, last) if instance.id not in used)

    def _split_by_version(self, first: int, last: int) -> list[tuple[_BoundedScheduleVersion, int, int]]:
        if first > last:
            return []
        versions = self._bounded[
            bisect_left(self._last_boundaries, first) : bisect_right(self._first_boundaries, last) + 1
        ]
        return [(version, max(first, version.first), min(last, version.last)) for version in versions]


def _compute_version_bounds(versions: tuple[ScheduleVersion, ...]) -> list[_BoundedScheduleVersion]:
    bounded = []
    last = latest_fire = FOREVER
    for version in reversed(versions):
        first, previous, earliest_fire = (
            -FOREVER if time is None else time for time in (version.first, version.previous, version.edited_at)
        )
        current = _BoundedScheduleVersion(
            get_calendar(version.schedule), first, last, previous, earliest_fire, latest_fire
        )
        bounded.append(current)
        if version.first is not None:
            # An instance that was kept before it was due must not delay the new schedule's fires.
            last, latest_fire = previous, current.clip_instance(current.calendar.find_at_or_after(first)).fires_at
    return bounded[::-1]
