"""Jobs and the edges between them: which instances each instance waits for, and which wait for it."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from msgspec import Struct

from tidegate.dependency.active_range import ActiveRangeMixin
from tidegate.dependency.calendar_filters import CalendarFilter
from tidegate.dependency.intervals import Interval, IntervalSet, list_instances_in_interval
from tidegate.dependency.rule import DependencyRule, Lookback
from tidegate.dependency.strongly_connected_components import find_strongly_connected_components
from tidegate.dependency.window_mapping import WindowMapping, map_to_downstream_instances, map_to_upstream_interval
from tidegate.signals.schedule.instance import Instance
from tidegate.signals.schedule.timeline import Timeline


class JobNode(Struct, ActiveRangeMixin, frozen=True):
    """The properties of a job that dependency resolution uses."""

    timeline: Timeline
    rules: tuple[DependencyRule, ...] = ()
    start: int | None = None
    end: int | None = None

    def clip_interval(self, interval: Interval) -> Interval:
        """Return the part of a interval that exists, which may be empty."""
        start, end = interval
        if self.start is not None and start < self.start:
            start = self.timeline.find_at_or_after(self.start).window_start
        if self.end is not None and end > self.end:
            end = self.timeline.find_at_or_before(self.end).boundary
        return start, end


class DependencyEdge:
    """One rule of `job`, bound to that job's node and to the node of `upstream`."""

    __slots__ = (
        "_pairs_by_id",
        "filter",
        "job",
        "mapping",
        "never_looks_ahead",
        "node",
        "rule",
        "rule_index",
        "upstream",
        "upstream_node",
    )

    def __init__(self, job: str, rule_index: int, node: JobNode, upstream_node: JobNode) -> None:
        self.job = job
        self.rule_index = rule_index
        self.rule = rule = node.rules[rule_index]
        self.upstream = rule.job
        self.node = node
        self.upstream_node = upstream_node
        self.mapping = WindowMapping(node.timeline, upstream_node.timeline, rule.over)
        filters = (rule.hours, rule.days, rule.weekdays)
        self.filter = None if filters == (None, None, None) else CalendarFilter(upstream_node.timeline, *filters)
        self._pairs_by_id = self.mapping.pairs_by_id
        # Whether every selected window is certain to start before the dependant's boundary.
        self.never_looks_ahead = rule.over is None or isinstance(rule.over, Lookback) or self.mapping.only_looks_back

    def get_upstream_instances(self, instance: Instance) -> Sequence[Instance]:
        """Return the upstream instances that this one waits for, in time order."""
        if self._pairs_by_id:
            return [instance] if self.matches_boundary(instance.boundary) else []
        instances = list_instances_in_interval(
            self.mapping.upstream_timeline,
            self.upstream_node.clip_interval(map_to_upstream_interval(self.mapping, instance)),
        )
        if self.filter is None:
            return instances
        return [upstream for upstream in instances if self.filter.matches_boundary(upstream.boundary)]

    def get_downstream_instances(self, upstream_instance: Instance) -> Sequence[Instance]:
        """Return the exact reverse of `get_upstream_instances`, in time order."""
        if not self.matches_boundary(upstream_instance.boundary):
            return []
        if self._pairs_by_id:
            return [upstream_instance] if self.node.is_active_at(upstream_instance.boundary) else []
        return [
            downstream
            for downstream in map_to_downstream_instances(self.mapping, upstream_instance)
            if self.node.is_active_at(downstream.boundary)
        ]

    def matches_boundary(self, boundary: int) -> bool:
        """Return whether an upstream instance passes the filters and its job's start and end."""
        return self.upstream_node.is_active_at(boundary) and (
            self.filter is None or self.filter.matches_boundary(boundary)
        )

    def filter_interval(self, interval: Interval) -> Iterable[Interval]:
        """Return the parts of an upstream interval that `matches_boundary` accepts."""
        start, end = self.upstream_node.clip_interval(interval)
        if self.filter is None:
            return [(start, end)] if start < end else []
        return IntervalSet(part for part, matches in self.filter.split_interval((start, end)) if matches)


class DependencyGraph:
    def __init__(self, nodes: Mapping[str, JobNode]) -> None:
        self.nodes = nodes
        self.unknown_upstreams: dict[str, list[str]] = {}
        self._upstream_edges: dict[str, list[DependencyEdge]] = {}
        self._downstream_edges: dict[str, list[DependencyEdge]] = {}
        for job, node in nodes.items():
            for index, rule in enumerate(node.rules):
                if rule.job not in nodes:
                    self.unknown_upstreams.setdefault(job, []).append(rule.job)
                    continue
                edge = DependencyEdge(job, index, node, nodes[rule.job])
                self._upstream_edges.setdefault(job, []).append(edge)
                self._downstream_edges.setdefault(rule.job, []).append(edge)

    def get_upstream_edges(self, job: str) -> Sequence[DependencyEdge]:
        """Return the edges from `job` to the jobs that it depends on."""
        return self._upstream_edges.get(job, ())

    def get_downstream_edges(self, job: str) -> Sequence[DependencyEdge]:
        """Return the edges to `job` from the jobs that depend on it."""
        return self._downstream_edges.get(job, ())

    def get_upstream_instances(self, job: str, instance: Instance) -> dict[str, list[Instance]]:
        """Return, by job, the instances that the rules of `job` select for `instance`."""
        return _merge_instances_by_job(
            (edge.upstream, edge.get_upstream_instances(instance)) for edge in self.get_upstream_edges(job)
        )

    def get_downstream_instances(self, job: str, instance: Instance) -> dict[str, list[Instance]]:
        """Return, by job, the instances whose rules select `instance` of `job`."""
        return _merge_instances_by_job(
            (edge.job, edge.get_downstream_instances(instance)) for edge in self.get_downstream_edges(job)
        )

    @cached_property
    def ranks(self) -> dict[str, int]:
        """A job ranks above the jobs that it waits for, unless they share a cycle, and so a rank."""
        components = find_strongly_connected_components(
            {job: [edge.upstream for edge in self.get_upstream_edges(job)] for job in self.nodes}
        )
        return {job: rank for rank, component in enumerate(components) for job in component}


def _merge_instances_by_job(choices: Iterable[tuple[str, Sequence[Instance]]]) -> dict[str, list[Instance]]:
    merged: dict[str, set[Instance]] = {}
    for job, instances in choices:
        merged.setdefault(job, set()).update(instances)
    return {job: sorted(instances) for job, instances in merged.items()}
