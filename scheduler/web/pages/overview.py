"""The overview: what needs attention, above the grid of jobs by time."""

from collections.abc import Sequence
from datetime import datetime
from itertools import groupby, pairwise
from typing import NamedTuple
from zoneinfo import ZoneInfo

from fastapi import APIRouter, Request, Response

from tidegate.scheduler.model.job_tree import build_job_tree
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.scheduler.queries.grid_rows import RowEntry, build_grid_rows, list_row_entries
from tidegate.scheduler.queries.issue_rollup import affects_jobs, roll_up_issues, roll_up_late_instances
from tidegate.scheduler.queries.issues import list_issues
from tidegate.scheduler.queries.job_filters import JobFilter, filter_jobs
from tidegate.scheduler.queries.missed_deadlines import find_missed_deadlines
from tidegate.scheduler.queries.status_grid import compute_column_edges
from tidegate.scheduler.queries.unresolved_instances import UnresolvedInstances
from tidegate.scheduler.web.app_context import AppContext, AppContextDependency
from tidegate.scheduler.web.pages import paused
from tidegate.scheduler.web.pages.job_view import JobViewDependency
from tidegate.scheduler.web.route_roles import require_role
from tidegate.scheduler.web.table_pages import select_page
from tidegate.scheduler.web.templating import PageNumber, render_page
from tidegate.signals.errors import InputError
from tidegate.signals.schedule.time_parsing import parse_range
from tidegate.signals.time.calendar_units import Unit

router = APIRouter(include_in_schema=False)
router.include_router(paused.router)

_ROWS_PER_PAGE = 120
_DEFAULT_ISSUE_LIMIT, _MAX_ISSUES = 4, 200
_MAX_JOBS_IN_LINK = 50


class Zoom(NamedTuple):
    label: str
    column_description: str
    unit: Unit
    step: int  # units per column
    column_count: int
    major_format: str  # of the axis's upper row of labels
    minor_format: str


ZOOMS = {
    "hours": Zoom("4 hours", "5 minutes", "m", 5, 48, "%-d %b %H:00", "%M"),
    "days": Zoom("2 days", "an hour", "h", 1, 48, "%a %-d %b", "%H"),
    "week": Zoom("Week", "3 hours", "h", 3, 56, "%a %-d %b", "%H"),
    "months": Zoom("2 months", "a day", "d", 1, 56, "%B %Y", "%-d"),
    "year": Zoom("Year", "a week", "w", 1, 53, "%b %Y", "%-d"),
}


@router.get("/")
@require_role("viewer")
def show_overview(
    request: Request,
    context: AppContextDependency,
    view: JobViewDependency,
    zoom: str = "days",
    until: str = "",
    everything: bool = False,
    number: PageNumber = 1,
) -> Response:
    """Return the issues and the grid, whose last column contains `until`. `everything` lists more issues."""
    if zoom not in ZOOMS:
        view.problems.append(f"{zoom!r} is not a zoom level; choose one of {', '.join(ZOOMS)}")
        zoom = "days"
    with context.project.open_snapshot() as snapshot:
        unresolved = UnresolvedInstances(snapshot)
        try:
            edges, date_problem = _compute_edges(snapshot, ZOOMS[zoom], until), None
        except InputError as error:
            edges, date_problem = _compute_edges(snapshot, ZOOMS[zoom], ""), str(error)
        jobs = filter_jobs(unresolved, view.job_filter)
        tree, is_open = build_job_tree(map(snapshot.get_job, jobs)), view.build_open_predicate(len(jobs))
        entries = list(list_row_entries(unresolved, tree, is_open, view.job_filter.selector))
        page_entries, number, page_count, _ = select_page(entries, number, _ROWS_PER_PAGE)
        return render_page(
            request,
            "overview.html",
            snapshot=snapshot,
            query=view.query | {"zoom": zoom if zoom != "days" else "", "until": until, "everything": everything},
            zoom=zoom,
            zooms=ZOOMS,
            date_problem=date_problem,
            rows=build_grid_rows(unresolved, _add_ancestor_rows(page_entries), edges),
            get_selectors=lambda entry: _get_selectors(snapshot, entry, any(view.job_filter)),
            match_count=len(jobs),
            number=number,
            has_more=number < page_count,
            **_build_axis_values(snapshot, ZOOMS[zoom], edges),
            **_build_attention_values(context, unresolved, view.job_filter, everything),
            **view.build_form_values(snapshot),
        )


def _compute_edges(snapshot: ProjectSnapshot, zoom: Zoom, until: str) -> list[int]:
    end = parse_range(until, snapshot.zone, snapshot.now)[1] if until else int(snapshot.now)
    return compute_column_edges(snapshot.zone, zoom.unit, zoom.step, zoom.column_count, end)


def _add_ancestor_rows(page: Sequence[RowEntry]) -> list[RowEntry]:
    """Return the rows of `page`, after the headers of the open nodes that it starts in."""
    ancestors = page[0].ancestors if page else ()
    return [*(RowEntry(node, ancestors[:depth], is_open=True) for depth, node in enumerate(ancestors)), *page]


def _get_selectors(snapshot: ProjectSnapshot, entry: RowEntry, is_filtered: bool) -> list[str]:
    """Return selectors that match exactly the jobs of a folded row, or none if they would be too many for a link."""
    is_partial = entry.omitted_jobs or (
        is_filtered and len(entry.jobs) < len(snapshot.selector_index.find_jobs(entry.node.name))
    )
    if not is_partial:
        return [entry.node.name]
    return entry.jobs if len(entry.jobs) <= _MAX_JOBS_IN_LINK else []


def _build_axis_values(snapshot: ProjectSnapshot, zoom: Zoom, edges: list[int]) -> dict[str, object]:
    shift = (edges[-1] - edges[0]) // 2
    return {
        "zone": snapshot.zone.key,
        "headings": _build_headings(zoom, snapshot.zone, edges),
        "columns": [(snapshot.format_iso(start), snapshot.format_iso(end - 1)) for start, end in pairwise(edges)],
        "last_date": snapshot.format_iso(edges[-2])[:10],
        "earlier": snapshot.format_iso(edges[-1] - 1 - shift),
        "later": snapshot.format_iso(edges[-1] - 1 + shift) if edges[-1] + shift < snapshot.now else "",
    }


def _build_headings(zoom: Zoom, zone: ZoneInfo, edges: list[int]) -> tuple[list[tuple[str, int]], list[str]]:
    """Return the major labels with their widths, and a minor label for each column."""
    starts = [datetime.fromtimestamp(edge, zone) for edge in edges[:-1]]
    major_labels = [
        (label, len(list(run))) for label, run in groupby(start.strftime(zoom.major_format) for start in starts)
    ]
    return major_labels, [start.strftime(zoom.minor_format) for start in starts]


def _build_attention_values(
    context: AppContext, unresolved: UnresolvedInstances, job_filter: JobFilter, everything: bool
) -> dict[str, object]:
    """Return the attention list. With an owner or a tag, it has the issues in those jobs and those that block them."""
    snapshot, limit = unresolved.snapshot, _MAX_ISSUES if everything else _DEFAULT_ISSUE_LIMIT
    issues, unexplained_count = list_issues(context.project, unresolved)
    late_instances = find_missed_deadlines(unresolved) + context.forecasts.list_predicted_misses(snapshot)
    jobs = filter_jobs(unresolved, JobFilter(owner=job_filter.owner, tag=job_filter.tag))
    if job_filter.owner or job_filter.tag:
        job_set = set(jobs)
        issues = [issue for issue in issues if affects_jobs(issue, job_set)]
        late_instances = [late for late in late_instances if late.job in job_set]
    issue_sets, omitted_count = roll_up_issues(snapshot, issues, limit)
    late_sets = roll_up_late_instances(snapshot, late_instances)
    late_limit = (limit + 1) // 2
    return {
        "totals": unresolved.count_all_states(jobs),
        "paused_count": sum(snapshot.jobs[job].paused for job in jobs),
        "issue_sets": issue_sets,
        "late_sets": late_sets[:late_limit],
        "omitted_count": omitted_count + len(late_sets[late_limit:]),
        "unexplained_count": unexplained_count,
    }
