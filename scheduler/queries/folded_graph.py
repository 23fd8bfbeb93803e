"""The dependency graph between groups, matrices and jobs, of which some are unfolded."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tidegate.dependency.graph import DependencyGraph
from tidegate.dependency.reachability import find_reachable
from tidegate.scheduler.model.job_tree import JobTreeNode, build_job_tree
from tidegate.scheduler.queries.job_filters import StateSummary, split_by_urgency, summarize_states
from tidegate.scheduler.queries.unresolved_instances import UnresolvedInstances

MAX_CHILD_NODES = 500


class GraphNode(NamedTuple):
    """A node among its siblings. An edge that leaves an open node is an edge of that node, not of its children."""

    tree_node: JobTreeNode
    label: str
    summary: StateSummary
    is_match: bool  # False if it is shown only as an upstream or downstream
    is_remainder: bool  # it represents the children of `tree_node` that are not drawn
    upstreams: list[int]  # indexes of siblings
    children: list[GraphNode]  # empty unless it is open


def find_related_jobs(graph: DependencyGraph, jobs: list[str]) -> set[str]:
    """Return `jobs` with their upstream and downstream jobs: transitively for one job, and else the adjacent ones."""
    depth = None if len(jobs) == 1 else 1
    upstreams = find_reachable(lambda job: (edge.upstream for edge in graph.get_upstream_edges(job)), jobs, depth)
    downstreams = find_reachable(lambda job: (edge.job for edge in graph.get_downstream_edges(job)), jobs, depth)
    return {*jobs, *upstreams, *downstreams}


def build_folded_graph(
    unresolved: UnresolvedInstances,
    jobs: Iterable[str],
    matches: set[str],
    is_open: Callable[[JobTreeNode], bool],
    is_focused: Callable[[JobTreeNode], bool],
) -> list[GraphNode]:
    """Return the top-level nodes of `jobs`. A focused group or matrix is replaced by its children."""
    snapshot = unresolved.snapshot

    def list_children(node: JobTreeNode) -> list[tuple[JobTreeNode, list[str]]]:
        children, omitted_jobs = split_by_urgency(unresolved, node.children, MAX_CHILD_NODES)
        siblings = [*expand_focused(child) for child in children]
        return [*siblings, (node, omitted_jobs)] if omitted_jobs else siblings

    def expand_focused(node: JobTreeNode) -> list[tuple[JobTreeNode, list[str]]]:
        return list_children(node) if node.children and is_focused(node) else [(node, node.jobs)]

    def build_nodes(siblings: list[tuple[JobTreeNode, list[str]]]) -> list[GraphNode]:
        indexes = {job: index for index, (_, members) in enumerate(siblings) for job in members}
        upstreams = defaultdict(set)
        for job, index in indexes.items():
            for edge in snapshot.graph.get_upstream_edges(job):
                if edge.upstream in indexes:
                    upstreams[index].add(indexes[edge.upstream])
        nodes, names = [], {node.name for node, _ in siblings}
        for index, (node, members) in enumerate(siblings):
            is_remainder = members is not node.jobs
            label = node.name if node.short_name in names else node.short_name
            has_children = node.children and not is_remainder and is_open(node)
            nodes.append(
                GraphNode(
                    node,
                    f"the rest of {node.name}" if is_remainder else label,
                    summarize_states(unresolved, members),
                    not matches.isdisjoint(members),
                    is_remainder,
                    sorted(upstreams[index]),
                    build_nodes(list_children(node)) if has_children else [],
                )
            )
        return nodes

    return build_nodes([*expand_focused(root) for root in build_job_tree(map(snapshot.get_job, jobs))])
