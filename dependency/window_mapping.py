"""Which upstream instances the default rule or `over` selects, before filters, and the reverse of that.

`map_to_upstream_interval` alone defines the selection. Everything else here searches it.
"""

from collections.abc import Callable, Hashable, Iterator
from functools import lru_cache
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

from tidegate.dependency.intervals import (
    Interval,
    IntervalSet,
    get_interval_between,
    get_window_interval,
    get_zone_at,
    get_zone_intervals,
    intersect_intervals,
    list_instances_in_interval,
)
from tidegate.dependency.rule import Lookback, OffsetRange, Over
from tidegate.signals.schedule.instance import Instance
from tidegate.signals.schedule.timeline import Timeline
from tidegate.signals.time.calendar_units import compute_unit_range, subtract_units


class WindowMapping(NamedTuple):
    """A mapping between two timelines. It has no job names, so that jobs with equal schedules share cached results."""

    downstream_timeline: Timeline
    upstream_timeline: Timeline
    over: Over | None
    zone: ZoneInfo | None = None  # Set only while searching, to count every instance's units in one zone.

    @property
    def pairs_by_id(self) -> bool:
        return self.over is None and self.downstream_timeline is self.upstream_timeline

    @property
    def only_looks_back(self) -> bool:
        """Whether every selected boundary is certain to be before the dependant's."""
        return self.over == "previous" or (isinstance(self.over, OffsetRange) and self.over.last.count < 0)

    @property
    def pattern(self) -> Hashable:
        """A key that is equal for mappings that select the same windows, regardless of fire times within a period."""
        return (
            self
            if self.over == "latest"
            else (
                _compute_window_pattern(self.downstream_timeline),
                _compute_window_pattern(self.upstream_timeline),
                self.over,
            )
        )


@lru_cache(maxsize=16_384)
def map_to_upstream_interval(mapping: WindowMapping, instance: Instance) -> Interval:
    """Return the non-empty interval of upstream boundaries that `instance` selects.
    With `over`, and within one zone, both ends are monotonic in `instance`.
    """
    downstream_timeline, upstream_timeline, over, zone = mapping
    boundary = instance.boundary
    if over is None:
        last = upstream_timeline.find_at_or_after(boundary)
        is_too_long = last.boundary - last.window_start >= 2 * (boundary - instance.window_start)
        if last.boundary > boundary and is_too_long:
            last = upstream_timeline.find_before(boundary)
        start = upstream_timeline.find_after(instance.window_start).window_start
    elif isinstance(over, OffsetRange):
        zone = zone or get_zone_at(downstream_timeline, boundary)
        last = upstream_timeline.find_before(compute_unit_range(zone, boundary, over.last.count, over.last.unit)[1])
        start = upstream_timeline.find_at_or_after(
            compute_unit_range(zone, boundary, over.first.count, over.first.unit)[0]
        ).window_start
    elif isinstance(over, Lookback):
        zone = zone or get_zone_at(downstream_timeline, boundary)
        last = upstream_timeline.find_at_or_after(boundary)
        start = upstream_timeline.find_at_or_before(subtract_units(zone, boundary, over.length, over.unit)).boundary
    else:
        return get_window_interval(
            upstream_timeline.find_before(boundary)
            if over == "previous"
            else upstream_timeline.find_last_fired(instance.fires_at)
        )
    # Where nothing lies in range, `last` is the latest one before.
    return min(start, last.window_start), last.boundary


def map_to_downstream_instances(mapping: WindowMapping, upstream: Instance) -> list[Instance]:
    """Return the dependant's instances that select this one."""
    downstream_timeline, upstream_timeline, over, _ = mapping
    if over == "previous" and downstream_timeline is upstream_timeline:
        return [downstream_timeline.find_after(upstream.boundary)]
    if over is not None:
        return [
            *list_instances_in_interval(downstream_timeline, part)
            for part in _search_downstream_intervals(mapping, get_window_interval(upstream))
        ]
    # With uneven windows the default selection can move back, so it cannot be bisected. But it never reaches
    # further than an overlapping window or the one before.
    nearby = downstream_timeline.list_overlapping(
        upstream.window_start, upstream_timeline.find_after(upstream.boundary).boundary
    )
    return [
        downstream
        for downstream in nearby
        if (selected := map_to_upstream_interval(mapping, downstream))[0] < upstream.boundary <= selected[1]
    ]


def map_to_downstream_intervals(mapping: WindowMapping, upstream: Interval) -> list[Interval]:
    """Return the dependant's instances that select any of these. Some of the intervals may be empty."""
    downstream_timeline, upstream_timeline, over, _ = mapping
    if mapping.pairs_by_id:
        return [upstream]
    if over is not None:
        return _search_downstream_intervals(mapping, upstream)
    # An instance selects one of the two upstream boundaries around its own, so only the ends are in doubt.
    first, last = upstream_timeline.find_after(upstream[0]), upstream_timeline.find_at_or_before(upstream[1])
    end_intervals = [
        get_window_interval(downstream)
        for end in {first, last}
        for downstream in map_to_downstream_instances(mapping, end)
    ]
    return list(IntervalSet([get_interval_between(downstream_timeline, first.boundary, last.boundary), *end_intervals]))


def map_to_upstream_intervals(mapping: WindowMapping, dependants: Interval) -> Iterator[Interval]:
    """Yield everything that any of these instances selects, lazily and earliest instance first."""
    downstream_timeline, upstream_timeline, over, _ = mapping
    start, end = dependants
    if mapping.pairs_by_id:
        yield dependants
    elif over is None:
        # Each upstream boundary within these windows is selected, so only the one on either side is in doubt.
        before, beyond = upstream_timeline.find_at_or_before(start), upstream_timeline.find_after(end)
        has_before, has_beyond = (
            any(start < downstream.boundary <= end for downstream in map_to_downstream_instances(mapping, edge))
            for edge in (before, beyond)
        )
        yield (
            before.window_start if has_before else before.boundary,
            beyond.boundary if has_beyond else beyond.window_start,
        )
    elif over == "previous" and downstream_timeline is upstream_timeline:
        yield (
            map_to_upstream_interval(mapping, downstream_timeline.find_after(start))[0],
            map_to_upstream_interval(mapping, downstream_timeline.find_at_or_before(end))[1],
        )
    else:
        for in_zone, part in _split_by_zone(mapping):
            yield from _iter_upstream_intervals(in_zone, intersect_intervals(part, dependants))


@lru_cache(maxsize=16_384)
def _compute_window_pattern(timeline: Timeline) -> Hashable:
    cron, period = timeline.schedule.cron, timeline.period
    if len(timeline.versions) > 1 or cron is None or cron.startswith("@") or timeline.schedule.calendar:
        return timeline
    fields_within_period = {"minute": 0, "hour": 1}.get(period, 2)
    return period, timeline.zone, *cron.split()[fields_within_period:]


def _split_by_zone(mapping: WindowMapping) -> list[tuple[WindowMapping, Interval]]:
    """Parts of the dependant's timeline within which the selection never moves back."""
    zones = get_zone_intervals(mapping.downstream_timeline)
    if len(zones) == 1:
        return [(mapping, zones[0][1])]
    return [(mapping._replace(zone=zone), part) for zone, part in zones]


def _iter_upstream_intervals(mapping: WindowMapping, dependants: Interval) -> Iterator[Interval]:
    instance = mapping.downstream_timeline.find_after(dependants[0])
    covered = map_to_upstream_interval(mapping, instance)[0]
    while instance.boundary <= dependants[1]:
        start, end = map_to_upstream_interval(mapping, instance)
        if end > covered:
            yield max(start, covered), end
            covered = end
            instance = mapping.downstream_timeline.find_after(instance.boundary)
        else:
            instance = _find_first_instance_past(mapping, 1, covered + 1, instance.boundary)


@lru_cache(maxsize=4096)
def _search_downstream_intervals(mapping: WindowMapping, upstream: Interval) -> list[Interval]:
    start, end = upstream
    results = []
    for in_zone, part in _split_by_zone(mapping):
        first, beyond = (
            _find_first_instance_past(in_zone, 1, start + 1, start),
            _find_first_instance_past(in_zone, 0, end, end),
        )
        results.append(intersect_intervals(part, (first.window_start, beyond.window_start)))
    return results


def _find_first_instance_past(mapping: WindowMapping, side: Literal[0, 1], time: int, near: int) -> Instance:
    """Return the first instance whose selection starts (side 0) or ends (side 1) at or after `time`."""
    sample = mapping.downstream_timeline.find_at_or_after(near)
    guess = sample.boundary + time - map_to_upstream_interval(mapping, sample)[side]
    return _bisect_timeline(
        mapping.downstream_timeline, lambda instance: map_to_upstream_interval(mapping, instance)[side] >= time, guess
    )


def _bisect_timeline(timeline: Timeline, predicate: Callable[[Instance], bool], guess: int) -> Instance:
    """Return the first instance that satisfies `predicate`, by an exponential search from `guess` and bisection."""
    low = high = timeline.find_at_or_after(guess)
    step = high.boundary - high.window_start
    if predicate(high):
        while predicate(low := timeline.find_at_or_before(high.boundary - step)):
            high, step = low, step * 2
    else:
        while not predicate(high := timeline.find_at_or_after(low.boundary + step)):
            low, step = high, step * 2
    while low.boundary < high.window_start:
        middle = timeline.find_after((low.boundary + high.window_start) // 2)
        low, high = (low, middle) if predicate(middle) else (middle, high)
    return high
