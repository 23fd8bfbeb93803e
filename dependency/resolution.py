"""What an instance needs at run time, where recorded history refines a edge's selection."""

from collections.abc import Sequence
from typing import Protocol

from tidegate.dependency.graph import DependencyEdge
from tidegate.dependency.window_mapping import map_to_downstream_instances
from tidegate.signals.schedule.instance import Instance


class InstanceStateSource(Protocol):
    def get_state(self, job: str, boundary: int) -> str | None:
        """Return `ok`, `failed`, `cancelled`, `skipped`, `open` if unfinished, or None if there is no signal."""

    def get_earliest_boundary(self, job: str) -> int | None:
        """Return the job's earliest recorded boundary."""


def get_required_instances(
    edge: DependencyEdge, instance: Instance, history: InstanceStateSource
) -> Sequence[Instance]:
    """Return the edge's selection, except that `previous` ignores skipped instances, and that a job without
    `start` does not wait for its own instances from before its earliest recorded one."""
    if edge.rule.over == "previous":
        previous = find_previous_not_skipped(edge, instance.boundary, history)
        selected: Sequence[Instance] = [previous] if edge.matches_boundary(previous.boundary) else []
    else:
        selected = edge.get_upstream_instances(instance)
    if is_bounded_by_history(edge):
        first = _get_first_own_boundary(history.get_earliest_boundary(edge.job), instance)
        return [upstream for upstream in selected if upstream.boundary >= first]
    return selected


def get_dependent_instances(
    edge: DependencyEdge, upstream_instance: Instance, history: InstanceStateSource
) -> Sequence[Instance]:
    """Return the instances that require `upstream_instance`, which is the inverse of `get_required_instances`.
    If it is skipped, return those that would otherwise require it, because the skip may release them.
    """
    dependants = edge.get_downstream_instances(upstream_instance)
    if edge.rule.over == "previous" and edge.matches_boundary(upstream_instance.boundary):
        dependants = list(dependants)
        later = edge.mapping.upstream_timeline.find_after(upstream_instance.boundary)
        while history.get_state(edge.upstream, later.boundary) == "skipped":
            dependants += (
                dependant
                for dependant in map_to_downstream_instances(edge.mapping, later)
                if edge.node.is_active_at(dependant.boundary)
            )
            later = edge.mapping.upstream_timeline.find_after(later.boundary)
    if is_bounded_by_history(edge):
        earliest = history.get_earliest_boundary(edge.job)
        return [
            dependant
            for dependant in dependants
            if upstream_instance.boundary >= _get_first_own_boundary(earliest, dependant)
        ]
    return dependants


def find_previous_not_skipped(edge: DependencyEdge, boundary: int, history: InstanceStateSource) -> Instance:
    """Return the upstream's latest instance before a boundary that is not skipped."""
    previous = edge.mapping.upstream_timeline.find_before(boundary)
    while history.get_state(edge.upstream, previous.boundary) == "skipped":
        previous = edge.mapping.upstream_timeline.find_before(previous.boundary)
    return previous


def is_bounded_by_history(edge: DependencyEdge) -> bool:
    """Return whether `edge` is a self-dependency of a job that has no `start`."""
    return edge.job == edge.upstream and edge.node.start is None


def _get_first_own_boundary(earliest: int | None, instance: Instance) -> int:
    return instance.boundary if earliest is None else earliest
