"""Sets of instances, represented by the time intervals that their windows cover."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import pairwise
from zoneinfo import ZoneInfo

from tidegate.signals.schedule.instance import Instance
from tidegate.signals.schedule.timeline import FOREVER, Timeline
from tidegate.signals.time.zone_names import load_zone

# Consecutive instances, as the first one's window start and the last one's boundary. Windows tile time, so
# joining and subtracting these needs no timeline. A interval is empty unless start < end.
Interval = tuple[int, int]


def get_window_interval(instance: Instance) -> Interval:
    """Return the interval that contains only `instance`."""
    return instance.window_start, instance.boundary


def get_interval_between(timeline: Timeline, first: int, last: int) -> Interval:
    """Return the instances whose boundary lies from `first` to `last`, both included."""
    return timeline.find_at_or_after(first).window_start, timeline.find_at_or_before(last).boundary


def list_instances_in_interval(timeline: Timeline, interval: Interval) -> list[Instance]:
    """Return the instances of `interval` in time order."""
    start, end = interval
    return timeline.list_between(start + 1, end) if start < end else []


def intersect_intervals(one: Interval, other: Interval) -> Interval:
    """Return the intersection, which may be empty."""
    return max(one[0], other[0]), min(one[1], other[1])


@lru_cache(maxsize=16_384)
def get_zone_intervals(timeline: Timeline) -> list[tuple[ZoneInfo, Interval]]:
    """Return each zone of `timeline` with the interval in which it applies.
    An edit does not change earlier intervals.
    """
    zones = [timeline.get_offsets_at(-FOREVER).zone]
    cuts = [-FOREVER]
    for version in timeline.versions:
        if version.previous is not None and version.schedule.timezone != zones[-1].key:
            zones.append(load_zone(version.schedule.timezone, version.schedule.pinned_offsets))
            cuts.append(version.previous)
    return list(zip(zones, pairwise([*cuts, FOREVER]), strict=True))


def get_zone_at(timeline: Timeline, boundary: int) -> ZoneInfo:
    """Return the time zone of the instance at `boundary`."""
    for zone, (_, end) in get_zone_intervals(timeline):
        if boundary <= end:
            return zone
    return timeline.zone


class IntervalSet:
    """Disjoint intervals in time order, with adjacent ones joined."""

    def __init__(self, intervals: Iterable[Interval] = ()) -> None:
        self._starts: list[int] = []
        self._ends: list[int] = []
        for interval in sorted(intervals):
            self.add(interval)

    def __iter__(self) -> Iterator[Interval]:
        return zip(self._starts, self._ends, strict=True)

    def add(self, interval: Interval) -> list[Interval]:
        """Return the parts that were not in the set before."""
        start, end = interval
        if start >= end:
            return []
        touched = slice(bisect_left(self._ends, start), bisect_right(self._starts, end))
        starts, ends = self._starts[touched], self._ends[touched]
        self._starts[touched] = [min(start, starts[0]) if starts else start]
        self._ends[touched] = [max(end, ends[-1]) if ends else end]
        return [gap for gap in zip([start, *ends], [*starts, end], strict=True) if gap[0] < gap[1]]
