"""The list of paused jobs."""

from collections import defaultdict

from fastapi import APIRouter, Request, Response

from tidegate.scheduler.model.job_tree import get_root_name
from tidegate.scheduler.queries.job_filters import JobFilter, filter_jobs
from tidegate.scheduler.queries.pauses import read_last_pause
from tidegate.scheduler.queries.unresolved_instances import UnresolvedInstances
from tidegate.scheduler.web.app_context import AppContextDependency
from tidegate.scheduler.web.route_roles import require_role
from tidegate.scheduler.web.table_pages import slice_page
from tidegate.scheduler.web.templating import PageNumber, render_page

router = APIRouter(include_in_schema=False)

_JOBS_PER_PAGE = 400


@router.get("/paused")
@require_role("viewer")
def show_paused_jobs(
    request: Request, context: AppContextDependency, owner: str = "", tag: str = "", number: PageNumber = 1
) -> Response:
    """Return the paused jobs. Those of one group or matrix that were paused together share a row."""
    with context.project.open_snapshot() as snapshot:
        jobs = filter_jobs(UnresolvedInstances(snapshot), JobFilter(owner=owner, tag=tag, state="paused"))
        jobs_by_pause: dict[tuple[str, str, str, str | None], list[str]] = defaultdict(list)
        page_jobs, has_more = slice_page(jobs, number, _JOBS_PER_PAGE)
        for job in page_jobs:
            entry = read_last_pause(snapshot, job)
            pause = (snapshot.format_iso(entry.at), entry.actor, entry.reason) if entry else ("", "", None)
            jobs_by_pause[get_root_name(snapshot.get_job(job)), *pause].append(job)
        return render_page(
            request,
            "paused.html",
            jobs_by_pause=jobs_by_pause,
            paused_count=len(jobs),
            query={"owner": owner, "tag": tag},
            number=number,
            has_more=has_more,
        )
