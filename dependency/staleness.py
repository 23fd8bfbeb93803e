"""Finds the OK instances whose upstream data has changed since they started."""

from collections.abc import Iterable

from tidegate.dependency.graph import DependencyGraph
from tidegate.dependency.resolution import InstanceStateSource, get_dependent_instances


def find_stale_instances(
    graph: DependencyGraph, outdated: Iterable[tuple[str, int]], history: InstanceStateSource
) -> dict[str, set[int]]:
    """Return, by job, the boundaries in `outdated` and of every OK instance that transitively requires one of them."""
    stale: dict[str, set[int]] = {}
    unvisited = []
    for job, boundary in set(outdated):
        stale.setdefault(job, set()).add(boundary)
        # History outlives definitions, so the job or the instance may no longer exist.
        if (
            graph.get_downstream_edges(job)
            and (instance := graph.nodes[job].timeline.find_at_or_before(boundary)).boundary == boundary
        ):
            unvisited.append((job, instance))
    while unvisited:
        job, instance = unvisited.pop()
        for edge in graph.get_downstream_edges(job):
            for dependant in get_dependent_instances(edge, instance, history):
                boundary = dependant.boundary
                if boundary not in stale.get(edge.job, ()) and history.get_state(edge.job, boundary) == "ok":
                    stale.setdefault(edge.job, set()).add(boundary)
                    unvisited.append((edge.job, dependant))
    return stale
