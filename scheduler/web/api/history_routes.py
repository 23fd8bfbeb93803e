"""The API's routes about what has run."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from tidegate.scheduler.model.history_options import DEFAULT_MATCH_LIMIT, MAX_MATCH_LIMIT
from tidegate.scheduler.model.job_selectors import JobSelection
from tidegate.scheduler.queries.history import HistoryRow
from tidegate.scheduler.queries.history_summary import HistorySummary
from tidegate.scheduler.queries.log_search import LogSearchResult
from tidegate.scheduler.web.api.responses import (
    Data,
    From,
    JobSelectionQuery,
    To,
    build_json_response,
    describe_responses,
)
from tidegate.scheduler.web.app_context import AppContextDependency
from tidegate.scheduler.web.route_roles import require_role

router = APIRouter(prefix="/api", tags=["Look"])

_Executions = Annotated[bool, Query(description="A row for every execution, not only each instance's current one.")]


@router.get("/history", name="history", responses=describe_responses(list[HistoryRow]))
@require_role("viewer")
def list_history(
    context: AppContextDependency,
    jobs: JobSelectionQuery,
    start: From = None,
    end: To = None,
    data: Data = False,
    executions: _Executions = False,
) -> Response:
    """Return what really ran, as `history --json` prints it."""
    keywords = _build_keywords(jobs, start, end, data)
    return build_json_response(context.tidegate.history(jobs.selectors, executions=executions, **keywords))


@router.get("/history/summary", name="history_summary", responses=describe_responses(HistorySummary))
@require_role("viewer")
def summarize_history(
    context: AppContextDependency,
    jobs: JobSelectionQuery,
    start: From = None,
    end: To = None,
    data: Data = False,
    executions: _Executions = False,
) -> Response:
    """Return the totals by group, the runs that were slower than usual, and the critical path."""
    keywords = _build_keywords(jobs, start, end, data)
    return build_json_response(context.tidegate.summarize_history(jobs.selectors, executions=executions, **keywords))


@router.get("/logs", name="search_logs", responses=describe_responses(LogSearchResult))
@require_role("viewer")
def search_logs(
    context: AppContextDependency,
    jobs: JobSelectionQuery,
    grep: Annotated[str, Query(description="The literal text to find.")],
    instance: str | None = None,
    start: From = None,
    end: To = None,
    data: Data = False,
    step: str | None = None,
    limit: Annotated[int, Query(ge=1, le=MAX_MATCH_LIMIT)] = DEFAULT_MATCH_LIMIT,
) -> Response:
    """Return the log lines that contain a text, in every execution of the selected instances."""
    keywords: dict[str, Any] = _build_keywords(jobs, start, end, data) | {"step": step or None, "limit": limit}
    return build_json_response(context.tidegate.search_logs(jobs.selectors, grep, instance or None, **keywords))


def _build_keywords(jobs: JobSelection, start: str | None, end: str | None, data: bool) -> dict[str, Any]:
    return {"start": start or None, "end": end or None, "data": data, "all": jobs.all_jobs, "exclude": jobs.exclude}
