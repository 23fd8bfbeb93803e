"""The page of one request: its progress, and what is left of it."""

from itertools import groupby
from operator import attrgetter

from fastapi import APIRouter, Request, Response

from tidegate.scheduler.queries.request_outcomes import (
    add_unrecorded_outcomes,
    build_recorded_job_plan,
    count_job_outcomes,
    count_outcomes,
    find_remaining_ranges,
    get_current_spec,
    list_unsuccessful_executions,
    read_recorded_params,
)
from tidegate.scheduler.queries.request_status import get_request_status
from tidegate.scheduler.queries.root_causes import find_root_causes
from tidegate.scheduler.web.app_context import AppContextDependency
from tidegate.scheduler.web.plan_table import build_plan_table
from tidegate.scheduler.web.route_roles import require_role
from tidegate.scheduler.web.templating import PageNumber, render_page

router = APIRouter(include_in_schema=False)

_MAX_TRACED_EXECUTIONS = 100


@router.get("/requests/{number}")
@require_role("viewer")
def show_request(
    request: Request, context: AppContextDependency, number: int, within: str = "", page_number: PageNumber = 1
) -> Response:
    """Return the page of the request with the ID `number`."""
    with context.project.open_snapshot() as snapshot:
        stored_request = snapshot.get_request(number)
        spec = get_current_spec(snapshot, stored_request)
        ranges_by_job = {job: list(ranges) for job, ranges in groupby(spec.spans, attrgetter("job"))}
        instance_counts = {job: snapshot.count_instances(ranges) for job, ranges in ranges_by_job.items()}
        job_outcomes = count_job_outcomes(snapshot, stored_request)
        outcomes = count_outcomes(stored_request, job_outcomes)
        add_unrecorded_outcomes(job_outcomes, outcomes, instance_counts)
        params = read_recorded_params(snapshot, stored_request)
        executions = list_unsuccessful_executions(snapshot, stored_request, _MAX_TRACED_EXECUTIONS)
        unresolved = [
            (execution.job_id, snapshot.get_timeline(execution.job_id).find_at_or_before(execution.boundary))
            for execution in executions
            if spec.action != "mark failed"
            and (signal := snapshot.get_signals(execution.job_id).get(execution.boundary))
            and signal.compete_priority == stored_request.priority
        ]
        remaining_ranges = find_remaining_ranges(snapshot, stored_request) if stored_request.state == "done" else []
        return render_page(
            request,
            "request.html",
            progress=get_request_status(snapshot, stored_request),
            spec=spec,
            outcomes=outcomes,
            causes=find_root_causes(context.project, snapshot, unresolved, include_active=False),
            is_truncated=len(executions) == _MAX_TRACED_EXECUTIONS,
            superseded=[execution for execution in executions if execution.beaten_by],
            remaining_count=snapshot.count_instances(remaining_ranges),
            table=build_plan_table(
                instance_counts,
                lambda job: build_recorded_job_plan(snapshot, stored_request, job, ranges_by_job[job], params[job]),
                snapshot.definitions.jobs,
                within,
                page_number,
                job_outcomes,
            ),
        )
