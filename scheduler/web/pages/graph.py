"""The page that draws the dependency graph."""

from typing import NamedTuple

from fastapi import APIRouter, Request, Response

from tidegate.scheduler.model.job_tree import JobTreeNode
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.scheduler.queries.folded_graph import GraphNode, build_folded_graph, find_related_jobs
from tidegate.scheduler.queries.job_filters import filter_jobs
from tidegate.scheduler.queries.unresolved_instances import UnresolvedInstances
from tidegate.scheduler.rendering import graph_layout
from tidegate.scheduler.web.app_context import AppContextDependency
from tidegate.scheduler.web.pages.job_view import JobViewDependency
from tidegate.scheduler.web.route_roles import require_role
from tidegate.scheduler.web.templating import render_page

router = APIRouter(include_in_schema=False)

_TOGGLE_WIDTH = 30


class _Drawing(NamedTuple):
    """Sibling nodes with their layout."""

    nodes: list[GraphNode]
    labels: list[str]
    sizes: list[graph_layout.Size]
    contents: list[_Drawing | None]  # of each open node
    layout: graph_layout.Layout


@router.get("/graph")
@require_role("viewer")
def show_graph(request: Request, context: AppContextDependency, view: JobViewDependency) -> Response:
    """Return the graph of the jobs that match the filters, with their upstream and downstream jobs."""
    with context.project.open_snapshot() as snapshot:
        unresolved, selector = UnresolvedInstances(snapshot), view.job_filter.selector
        matches = filter_jobs(unresolved, view.job_filter)
        matches = [job for job in matches if job == selector or not snapshot.jobs[job].removed]
        is_filtered, match_set = any(view.job_filter), set(matches)
        related = find_related_jobs(snapshot.graph, matches) if is_filtered else match_set
        jobs = [
            job for job, record in snapshot.jobs.items() if job in match_set or (job in related and not record.removed)
        ]
        is_open, is_open_among_matches = view.build_open_predicate(len(jobs)), view.build_open_predicate(len(matches))
        focused_names = _find_focused_names(snapshot, selector) if selector else set()

        def is_node_open(node: JobTreeNode) -> bool:
            return is_open(node) or (is_open_among_matches(node) and not match_set.isdisjoint(node.jobs))

        nodes = build_folded_graph(unresolved, jobs, match_set, is_node_open, lambda node: node.name in focused_names)
        return render_page(
            request,
            "graph.html",
            snapshot=snapshot,
            drawing=_build_drawing(nodes),
            query=view.query,
            is_filtered=is_filtered,
            match_count=len(matches),
            related_count=len(jobs) - len(matches),
            toggle_width=_TOGGLE_WIDTH,
            **view.build_form_values(snapshot),
        )


def _find_focused_names(snapshot: ProjectSnapshot, selector: str) -> set[str | None]:
    """Return `selector` with the matrix and the group that contain it, if it is the name of a job or a matrix."""
    for job in map(snapshot.get_job, filter(snapshot.jobs.__contains__, snapshot.selector_index.find_jobs(selector))):
        if selector in (job.name, job.base_name):
            return {job.base_name, job.group}
    return {selector}


def _build_drawing(nodes: list[GraphNode]) -> _Drawing:
    """Return the drawing of `nodes`. An open node is a box around the drawing of its children."""
    labels = graph_layout.shorten_labels([node.label for node in nodes])
    contents = [_build_drawing(node.children) if node.children else None for node in nodes]
    sizes = []
    for node, label, content in zip(nodes, labels, contents, strict=True):
        width, height = graph_layout.compute_label_width(label), graph_layout.BOX_HEIGHT
        if node.tree_node.children:
            width += _TOGGLE_WIDTH
        sizes.append((max(width, content.layout.width), height + content.layout.height) if content else (width, height))
    edges = tuple((upstream, index) for index, node in enumerate(nodes) for upstream in node.upstreams)
    return _Drawing(nodes, labels, sizes, contents, graph_layout.arrange_boxes(tuple(sizes), edges))
