"""The instances that a request covers, worked out on whole ranges wherever the rules allow."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from heapq import heappop, heappush
from itertools import groupby

from tidegate.dependency.graph import DependencyEdge, DependencyGraph
from tidegate.dependency.instance_ranges import to_intervals, to_ranges
from tidegate.dependency.intervals import Interval, IntervalSet, get_zone_intervals
from tidegate.dependency.resolution import InstanceStateSource, find_previous_not_skipped, is_bounded_by_history
from tidegate.dependency.window_mapping import (
    map_to_downstream_intervals,
    map_to_upstream_interval,
    map_to_upstream_intervals,
)
from tidegate.signals.errors import InputError
from tidegate.signals.schedule.instance import InstanceRange

_BATCH = 4096


def expand_downstream(graph: DependencyGraph, ranges: Iterable[InstanceRange], now: int) -> list[InstanceRange]:
    """Return `ranges` with every dependant that is due, transitively."""
    plan = _ClosureBuilder(graph, ranges, direction=1)
    for job, interval in plan.iter_unexpanded():
        for edge in graph.get_downstream_edges(job):
            for part in edge.filter_interval(interval):
                for start, end in map_to_downstream_intervals(edge.mapping, part):
                    if start >= end:
                        continue
                    last_due = edge.node.timeline.find_last_fired(now).boundary
                    # By induction: if the next instance needs one of these, every later one needs one of
                    # these or one in between.
                    if _is_backward_self_edge(edge) and start <= part[1] < end and _is_monotonic(edge):
                        end = last_due
                    plan.add(edge.job, edge.node.clip_interval((start, min(end, last_due))))
    return to_ranges(graph, plan.included)


def expand_upstream(
    graph: DependencyGraph, ranges: Iterable[InstanceRange], history: InstanceStateSource, limit: int
) -> list[InstanceRange]:
    """Return `ranges` with their required instances that are not OK, transitively but never past an OK one."""
    return _UpstreamSearch(graph, ranges, history, limit).run()


class _ClosureBuilder:
    """The instances included so far, and those among them whose edges are still to be followed."""

    def __init__(self, graph: DependencyGraph, ranges: Iterable[InstanceRange], direction: int) -> None:
        self.included: defaultdict[str, IntervalSet] = defaultdict(IntervalSet)
        self._ranks = graph.ranks
        self._direction = direction
        self._pending: dict[str, IntervalSet] = {}
        self._queue: list[tuple[int, str]] = []
        for job, intervals in to_intervals(graph, ranges).items():
            for interval in intervals:
                self.add(job, interval)

    def add(self, job: str, interval: Interval) -> list[Interval]:
        """Return the parts that are new."""
        parts = self.included[job].add(interval)
        for part in parts:
            if job not in self._pending:
                self._pending[job] = IntervalSet()
                heappush(self._queue, (self._direction * self._ranks[job], job))
            self._pending[job].add(part)
        return parts

    def iter_unexpanded(self) -> Iterator[tuple[str, Interval]]:
        """Yield the unexpanded intervals in rank order, so that all paths to a job are merged before it is expanded."""
        while self._queue:
            _, job = heappop(self._queue)
            for interval in self._pending.pop(job):
                yield job, interval


class _UpstreamSearch:
    def __init__(
        self, graph: DependencyGraph, ranges: Iterable[InstanceRange], history: InstanceStateSource, limit: int
    ) -> None:
        self._graph = graph
        self._history = history
        self._limit = limit
        self._plan = _ClosureBuilder(graph, ranges, direction=-1)
        self._size = 0
        # The instances whose state has been read, apart for edges that ignore skipped ones.
        self._examined: defaultdict[tuple[str, bool], IntervalSet] = defaultdict(IntervalSet)
        self._earliest: dict[str, int | None] = {}
        # The job's own instances that it would require if its history began earlier, which the plan may still cause.
        self._before_history: defaultdict[DependencyEdge, IntervalSet] = defaultdict(IntervalSet)
        for job, intervals in self._plan.included.items():
            self._count_instances(job, intervals)

    def run(self) -> list[InstanceRange]:
        for job, interval in self._plan.iter_unexpanded():
            for edge in self._graph.get_upstream_edges(job):
                for part in self._iter_upstream_intervals(edge, interval):
                    self._follow_edge(edge, part)
        return to_ranges(self._graph, self._plan.included)

    def _iter_upstream_intervals(self, edge: DependencyEdge, interval: Interval) -> Iterator[Interval]:
        """Yield what `interval` selects, and what `previous` reaches by ignoring skipped instances in that."""
        selected: Iterable[Interval] = IntervalSet(map_to_upstream_intervals(edge.mapping, interval))
        if edge.rule.over == "previous":
            selected = [self._extend_past_skipped(edge, part) for part in selected]
        if is_bounded_by_history(edge):
            floor = self._get_earliest_planned_time(edge.job)
            selected = [*selected, *self._before_history.pop(edge, ())]
            self._before_history[edge] = IntervalSet((start, min(end, floor)) for start, end in selected)
            selected = [(max(start, floor), end) for start, end in selected]
        for part in selected:
            yield from edge.filter_interval(part)

    def _extend_past_skipped(self, edge: DependencyEdge, interval: Interval) -> Interval:
        first = edge.mapping.upstream_timeline.find_after(interval[0])
        return find_previous_not_skipped(edge, first.boundary + 1, self._history).window_start, interval[1]

    def _follow_edge(self, edge: DependencyEdge, interval: Interval) -> None:
        ignores_skipped = edge.rule.over == "previous"
        for part in self._examined[edge.upstream, ignores_skipped].add(interval):
            for unmet in self._iter_unmet_intervals(edge.upstream, part, ignores_skipped):
                self._include_interval(edge.upstream, unmet)
                if _is_backward_self_edge(edge) and unmet[0] == part[0]:
                    self._include_interval(edge.job, (self._find_chain_start(edge, unmet[0]), unmet[0]))

    def _iter_unmet_intervals(self, job: str, interval: Interval, ignores_skipped: bool) -> Iterator[Interval]:
        """Yield the unmet parts of `interval` in batches, so that an oversized request is rejected early."""
        start, end = interval
        recorded = min(end, self._get_history_start(job, otherwise=end))
        if start < recorded:
            yield start, recorded
            start = recorded
        settled = ("ok", "skipped") if ignores_skipped else ("ok",)
        while batch := self._graph.nodes[job].timeline.list_limited(start + 1, end, _BATCH):
            for is_settled, group in groupby(
                batch, lambda instance: self._history.get_state(job, instance.boundary) in settled
            ):
                if not is_settled:
                    instances = list(group)
                    yield instances[0].window_start, instances[-1].boundary
            start = batch[-1].boundary

    def _find_chain_start(self, edge: DependencyEdge, start: int) -> int:
        """Return the start of the chain in which each instance of a job requires its unmet predecessor.

        This is only an optimization: the search finds any instances beyond the returned point.
        """
        job, node, is_previous = edge.job, edge.node, edge.rule.over == "previous"
        floor = (
            self._get_earliest_planned_time(job)
            if node.start is None
            else node.timeline.find_at_or_after(node.start).window_start
        )
        recorded = self._get_history_start(job, otherwise=start)
        instance = node.timeline.find_after(start)
        for _ in range(_BATCH):
            start = instance.window_start
            if start <= floor or (is_previous and start <= recorded):
                return min(start, floor)
            if not is_previous and map_to_upstream_interval(edge.mapping, instance)[1] != start:
                break
            if start > recorded and self._history.get_state(job, start) in ("ok", "skipped"):
                break
            instance = node.timeline.get_instance(start)
        return instance.window_start

    def _get_earliest_planned_time(self, job: str) -> int:
        """Return the time at which the job's history will begin once the plan is recorded."""
        planned = next(iter(self._plan.included[job]))[0]
        return min(planned, self._get_history_start(job, otherwise=planned))

    def _get_history_start(self, job: str, otherwise: int) -> int:
        if job not in self._earliest:
            self._earliest[job] = self._history.get_earliest_boundary(job)
        earliest = self._earliest[job]
        return (
            otherwise if earliest is None else self._graph.nodes[job].timeline.find_at_or_after(earliest).window_start
        )

    def _include_interval(self, job: str, interval: Interval) -> None:
        self._count_instances(job, self._plan.add(job, interval))

    def _count_instances(self, job: str, intervals: Iterable[Interval]) -> None:
        timeline = self._graph.nodes[job].timeline
        self._size += sum(timeline.count_between(start + 1, end) for start, end in intervals)
        if self._size > self._limit:
            raise InputError(
                f"with its upstream instances the request covers more than {self._limit:,}, reaching back through "
                f"{job!r}; ask for a shorter range, or give {job!r} a later `start`"
            )


def _is_backward_self_edge(edge: DependencyEdge) -> bool:
    return edge.job == edge.upstream and edge.filter is None and edge.mapping.only_looks_back


def _is_monotonic(edge: DependencyEdge) -> bool:
    return edge.rule.over == "previous" or len(get_zone_intervals(edge.node.timeline)) == 1
