"""A job's page."""

from fastapi import APIRouter, Request, Response

from tidegate.scheduler.project.selection import Selection, resolve_recorded_range
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.scheduler.queries.history import HistoryRow, read_range_history
from tidegate.scheduler.queries.job_history import get_median_duration, get_median_step_seconds
from tidegate.scheduler.queries.job_summary import build_job_summary
from tidegate.scheduler.queries.output_series import list_output_series
from tidegate.scheduler.queries.pagination import list_limited_statuses
from tidegate.scheduler.queries.pauses import describe_pause
from tidegate.scheduler.queries.status import InstanceStatus
from tidegate.scheduler.web.api.responses import From, To
from tidegate.scheduler.web.app_context import AppContextDependency
from tidegate.scheduler.web.route_roles import require_role
from tidegate.scheduler.web.templating import render_page
from tidegate.signals.errors import InputError
from tidegate.signals.schedule.instance import InstanceRange

router = APIRouter(prefix="/jobs/{job}", include_in_schema=False)

_INSTANCES_PER_PAGE = 100
_DEFAULT_STEP_LIMIT = 15


@router.get("")
@require_role("viewer")
def show_job(
    request: Request,
    context: AppContextDependency,
    job: str,
    start: From = None,
    end: To = None,
    all_steps: bool = False,
) -> Response:
    """Return a job's page, with its latest instances in the range."""
    with context.project.open_snapshot() as snapshot:
        job = snapshot.resolve_job_name(job)
        try:
            recorded_range = resolve_recorded_range(snapshot, job, Selection(None, start or None, end or None))
            range_problem = None
        except InputError as error:
            recorded_range, range_problem = None, str(error)
        statuses = (
            list_limited_statuses(snapshot, recorded_range, _INSTANCES_PER_PAGE + 1, newest=True)
            if recorded_range
            else []
        )
        instances, definition = statuses[:_INSTANCES_PER_PAGE], snapshot.get_job(job)
        history = _read_history(snapshot, job, instances)
        return render_page(
            request,
            "job.html",
            job=build_job_summary(snapshot, job),
            definition=definition,
            pause_detail=describe_pause(snapshot, job) if snapshot.jobs[job].paused else None,
            paused_jobs={name for name, record in snapshot.jobs.items() if record.paused},
            median_seconds=get_median_duration(snapshot, job),
            step_seconds=get_median_step_seconds(snapshot, definition),
            step_limit=len(definition.steps) if all_steps else _DEFAULT_STEP_LIMIT,
            instances=instances,
            history=history,
            run_points=[(row.instance, row.run_seconds) for row in history.values() if row.run_seconds is not None],
            wait_points=[(row.instance, row.wait_seconds) for row in history.values() if row.started_at],
            output_series=list_output_series(snapshot, job, [status.instance for status in instances]),
            older=statuses[-1].instance if len(statuses) > _INSTANCES_PER_PAGE else None,
            start=start,
            end=end,
            range_problem=range_problem,
        )


def _read_history(snapshot: ProjectSnapshot, job: str, statuses: list[InstanceStatus]) -> dict[str, HistoryRow]:
    """Return the history of the consecutive `statuses` by instance ID, in time order."""
    instances = map(snapshot.get_timeline(job).find_by_id, (status.instance for status in statuses))
    if not (boundaries := [instance.boundary for instance in instances if instance]):
        return {}
    rows = read_range_history(snapshot, InstanceRange(job, min(boundaries), max(boundaries)))
    return {row.instance: row for row, _ in rows}
