"""Cycles among instances. Jobs may form a cycle freely, as long as no instance comes to wait for itself."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from tidegate.dependency.graph import DependencyEdge, DependencyGraph, JobNode
from tidegate.dependency.intervals import get_interval_between, intersect_intervals
from tidegate.dependency.strongly_connected_components import find_strongly_connected_components
from tidegate.dependency.window_mapping import map_to_upstream_interval
from tidegate.signals.schedule.instance import Instance
from tidegate.signals.time.wall_time import DAY

# Long enough for any day of any month to fall on any weekday, and so for the rarest cron to fire.
HORIZON = 40 * 366 * DAY

# Schedules repeat only after decades, so the search starts from a sample of instances, and its work is capped.
_SAMPLES_PER_JOB = 400
_SAMPLES_PER_COMPONENT = 2000
_VISITS_PER_COMPONENT = 100_000
_VISITS_PER_JOB = 20
# A path that returns to the same job at this depth, at a later time, is assumed to be infinite.
_ENDLESS_WAITS = 2000
_ENDLESS_TIME = 4 * 366 * DAY


class CycleEdge(NamedTuple):
    edge: DependencyEdge
    instance: Instance  # Of the job that waits.


class DependencyCycle(NamedTuple):
    """A cycle in which each edge waits for the next.
    The last waits for the first or, if `endless`, for a later instance of its job.
    """

    edges: Sequence[CycleEdge]
    endless: bool


Component = Mapping[str, Sequence[DependencyEdge]]


def find_cyclic_components(edges: Iterable[DependencyEdge]) -> Iterator[Component]:
    """Yield the groups of jobs that all reach one another by these edges, each job with its edges within the group."""
    by_job: dict[str, list[DependencyEdge]] = {}
    for edge in edges:
        by_job.setdefault(edge.job, []).append(edge)
    for jobs in find_strongly_connected_components(
        {job: [edge.upstream for edge in own] for job, own in by_job.items()}
    ):
        members = set(jobs)
        component = {job: [edge for edge in by_job[job] if edge.upstream in members] for job in jobs}
        if component[jobs[0]]:
            yield component


def get_component_edges(component: Component) -> list[DependencyEdge]:
    """Return all edges within `component`."""
    return [*edges for edges in component.values()]


def find_cycles(graph: DependencyGraph, component: Component, now: int) -> list[DependencyCycle]:
    """Return cycles among the jobs of `component`, no two of which share a job."""
    edges = get_component_edges(component)
    level = [edge for edge in edges if not edge.mapping.only_looks_back]
    # Where no edge looks ahead, nothing can come back from an earlier window.
    parts = find_cyclic_components(level) if all(map(_is_never_forward, level)) else [component]
    return [*_CycleSearch(part).run(_sample_instances(graph, part, now)) for part in parts]


def _find_nearest_active_time(node: JobNode, now: int) -> int:
    """Return the time nearest to now at which the job has instances."""
    now = now if node.end is None else min(now, node.end)
    return now if node.start is None else max(now, node.start)


def _is_never_forward(edge: DependencyEdge) -> bool:
    downstream_timeline, upstream_timeline, over, _ = edge.mapping
    return downstream_timeline is upstream_timeline and over in (None, "latest")


def _sample_instances(graph: DependencyGraph, component: Component, now: int) -> dict[int, dict[str, Instance]]:
    """Instances that may be the earliest of a cycle, by boundary and job."""
    size = max(1, min(_SAMPLES_PER_JOB, _SAMPLES_PER_COMPONENT // len(component)))
    samples: dict[int, dict[str, Instance]] = {}

    def add(job: str, instance: Instance) -> None:
        if graph.nodes[job].is_active_at(instance.boundary):
            samples.setdefault(instance.boundary, {})[job] = instance

    for job, edges in component.items():
        node = graph.nodes[job]
        origin = _find_nearest_active_time(node, now)
        instances = node.timeline.list_limited(origin, origin + HORIZON, size)
        if node.end is not None:
            instances = instances + node.timeline.list_limited(origin - HORIZON, origin, size, reverse=True)
        for instance in instances:
            add(job, instance)
            for edge in edges:
                if not edge.mapping.pairs_by_id:
                    add(
                        edge.upstream,
                        edge.mapping.upstream_timeline.find_at_or_before(
                            map_to_upstream_interval(edge.mapping, instance)[1]
                        ),
                    )
        for edge in edges:
            if edge.filter is not None:
                parts = edge.filter.split_interval(
                    get_interval_between(edge.mapping.upstream_timeline, origin, origin + HORIZON)
                )
                for (start, _), matches in islice(parts, 10 * size):
                    if matches:
                        add(edge.upstream, edge.mapping.upstream_timeline.find_after(start))
    return samples


class _CycleSearch:
    """A depth-first search from each sample, which visits no window before the sample's own."""

    def __init__(self, component: Component) -> None:
        self._component = component
        self._jobs_in_cycles: set[str] = set()
        self._visits_left = _VISITS_PER_COMPONENT + _VISITS_PER_JOB * len(component)

    def run(self, samples: Mapping[int, Mapping[str, Instance]]) -> Iterator[DependencyCycle]:
        for boundary in sorted(samples):
            cleared: set[tuple[str, int]] = set()
            for job, instance in samples[boundary].items():
                if job in self._jobs_in_cycles or (job, boundary) in cleared:
                    continue
                if cycle := self._search_from(job, instance, cleared):
                    self._jobs_in_cycles.update(wait.edge.job for wait in cycle.edges)
                    yield cycle

    def _search_from(self, job: str, root: Instance, cleared: set[tuple[str, int]]) -> DependencyCycle | None:
        path = [(job, root, self._iter_upstream_instances(job, root, root.boundary))]
        waits: list[CycleEdge] = []
        depths = {(job, root.boundary): 0}
        first_depths = {job: 0}
        while path and self._visits_left:
            self._visits_left -= 1
            job, instance, remaining = path[-1]
            edge, upstream = next(remaining, (None, instance))
            if edge is None:
                path.pop()
                del waits[-1:]
                if depths.pop((job, instance.boundary)) == first_depths[job]:
                    del first_depths[job]
                cleared.add((job, instance.boundary))
                continue
            key = (edge.upstream, upstream.boundary)
            if key in cleared or edge.upstream in self._jobs_in_cycles:
                continue
            waits.append(CycleEdge(edge, instance))
            if key in depths:
                return DependencyCycle(waits[depths[key] :], endless=False)
            first = first_depths.setdefault(edge.upstream, len(path))
            if first < len(path) and _is_far_ahead(len(path) - first, upstream.boundary - path[first][1].boundary):
                last_cycle = _extract_last_cycle(waits)
                if all(wait.edge.node.end is None for wait in last_cycle):
                    return DependencyCycle(last_cycle, endless=True)
            depths[key] = len(path)
            path.append(
                (edge.upstream, upstream, self._iter_upstream_instances(edge.upstream, upstream, root.boundary))
            )
        return None

    def _iter_upstream_instances(
        self, job: str, instance: Instance, floor: int
    ) -> Iterator[tuple[DependencyEdge, Instance]]:
        """Yield the upstream instances latest first, because the latest is the most likely to close a cycle."""
        for edge in self._component[job]:
            upstream_timeline = edge.mapping.upstream_timeline
            selected = map_to_upstream_interval(edge.mapping, instance)
            if selected[1] < floor:
                continue
            not_before_floor = (upstream_timeline.find_at_or_after(floor).window_start, selected[1])
            for start, end in reversed(list(edge.filter_interval(intersect_intervals(selected, not_before_floor)))):
                while end > start:
                    upstream = upstream_timeline.get_instance(end)
                    yield edge, upstream
                    end = upstream.window_start


def _is_far_ahead(waits: int, seconds: int) -> bool:
    return seconds >= _ENDLESS_TIME or (seconds > 0 and waits >= _ENDLESS_WAITS)


def _extract_last_cycle(waits: Sequence[CycleEdge]) -> Sequence[CycleEdge]:
    job = waits[-1].edge.upstream
    start = next(depth for depth in reversed(range(len(waits))) if waits[depth].edge.job == job)
    return waits[start:]
