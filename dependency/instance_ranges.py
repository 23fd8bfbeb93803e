"""Ranges, which requests are made of, to and from the intervals that the rules work on."""

from collections import defaultdict
from collections.abc import Iterable

from tidegate.dependency.graph import DependencyGraph
from tidegate.dependency.intervals import IntervalSet, get_interval_between, get_window_interval
from tidegate.signals.schedule.instance import InstanceRange


def merge_ranges(graph: DependencyGraph, ranges: Iterable[InstanceRange]) -> list[InstanceRange]:
    """Return the same instances as disjoint ranges, with adjacent ones joined, ordered by job and then time."""
    return to_ranges(graph, to_intervals(graph, ranges))


def build_ranges(graph: DependencyGraph, job: str, boundaries: Iterable[int]) -> list[InstanceRange]:
    """Return `boundaries` as ranges of consecutive instances, omitting those that are no longer on the timeline."""
    timeline = graph.nodes[job].timeline
    windows = (
        get_window_interval(instance)
        for time in boundaries
        if (instance := timeline.find_at_or_before(time)).boundary == time
    )
    return to_ranges(graph, {job: IntervalSet(windows)})


def to_intervals(graph: DependencyGraph, ranges: Iterable[InstanceRange]) -> dict[str, IntervalSet]:
    """Return the intervals that `ranges` cover, by job."""
    intervals = defaultdict(list)
    for job, first, last in ranges:
        intervals[job].append(get_interval_between(graph.nodes[job].timeline, first, last))
    return {job: IntervalSet(parts) for job, parts in intervals.items()}


def to_ranges(graph: DependencyGraph, intervals: dict[str, IntervalSet]) -> list[InstanceRange]:
    """Return `intervals` as ranges, ordered by job and then by time."""
    return [
        InstanceRange(job, graph.nodes[job].timeline.find_after(start).boundary, end)
        for job in sorted(intervals)
        for start, end in intervals[job]
    ]
