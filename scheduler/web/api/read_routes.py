"""The API's read routes."""

from collections.abc import Iterator
from typing import Annotated

import msgspec
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import PlainTextResponse, StreamingResponse

from tidegate.scheduler.model.definitions import Problem
from tidegate.scheduler.model.operation_options import STATUS_STATES, parse_choices
from tidegate.scheduler.operations import dependency_editor
from tidegate.scheduler.project.job_selection import resolve_jobs
from tidegate.scheduler.project.selection import Selection, resolve_instance
from tidegate.scheduler.queries import definition_diff, issues, job_summary, missed_deadlines, request_status
from tidegate.scheduler.queries.listings import AuditLine, Neighbours, ScheduledInstance
from tidegate.scheduler.queries.logs import get_log_instance_id, get_log_size, read_log, select_attempts
from tidegate.scheduler.queries.pagination import get_signal_page
from tidegate.scheduler.queries.root_causes import Explanation
from tidegate.scheduler.queries.status import InstanceDetail, InstanceStatus
from tidegate.scheduler.queries.unresolved_instances import UnresolvedInstances
from tidegate.scheduler.simulation.results import Simulation
from tidegate.scheduler.web.api.responses import (
    Data,
    From,
    JobSelectionQuery,
    Limit,
    Offset,
    State,
    To,
    build_json_response,
    build_page_response,
    describe_responses,
    paginate_by_offset,
)
from tidegate.scheduler.web.app_context import AppContextDependency
from tidegate.scheduler.web.route_roles import require_role
from tidegate.signals.errors import InputError
from tidegate.signals.signal import format_execute_id

router = APIRouter(prefix="/api", tags=["Look"])

_MAX_SIGNALS_PER_PAGE = 10_000
_MAX_LOG_BYTES = 1 << 18


@router.get("/signals", name="signals", responses=describe_responses(list[InstanceStatus]))
@require_role("viewer")
def list_signals(
    request: Request,
    context: AppContextDependency,
    jobs: JobSelectionQuery,
    state: State,
    start: From = None,
    end: To = None,
    data: Data = False,
    limit: Annotated[int | None, Query(ge=1, le=_MAX_SIGNALS_PER_PAGE, description="Without it, all are sent.")] = None,
    after: Annotated[str | None, Query(description="JOB:ID, as in the Link header of the page before.")] = None,
) -> Response:
    """Return the signals, as `status --json` prints them."""

    def read_page(after: str | None) -> tuple[list[InstanceStatus], str | None]:
        with context.project.open_snapshot() as snapshot:
            selection = Selection(None, start or None, end or None, data)
            states = parse_choices("--state", list(filter(None, state)), STATUS_STATES)
            return get_signal_page(snapshot, jobs, selection, states, after, limit or _MAX_SIGNALS_PER_PAGE)

    def stream_pages(rows: list[InstanceStatus], next_cursor: str | None) -> Iterator[bytes]:
        yield msgspec.json.encode(rows)[:-1]
        while next_cursor:
            rows, next_cursor = read_page(next_cursor)
            yield b"," * bool(rows) + msgspec.json.encode(rows)[1:-1]
        yield b"]"

    rows, next_cursor = read_page(after)
    if next_cursor and not limit:
        return StreamingResponse(stream_pages(rows, next_cursor), media_type="application/json")
    return build_page_response(request, rows, **({"after": next_cursor} if next_cursor else {}))


@router.get("/attention", name="concerns", responses=describe_responses(issues.Attention))
@require_role("viewer")
def list_issues(context: AppContextDependency, limit: Annotated[int, Query(ge=1, le=1000)] = 100) -> Response:
    """Return the failed, blocked and stale instances, grouped by root cause."""
    with context.project.open_snapshot() as snapshot:
        return build_json_response(issues.find_issues(context.project, UnresolvedInstances(snapshot), limit))


@router.get("/diff", name="diff", responses=describe_responses(definition_diff.DefinitionDiff))
@require_role("viewer")
def get_definition_diff(context: AppContextDependency) -> Response:
    """Return how the jobs files differ from the store, and what loading them would make stale."""
    return build_json_response(definition_diff.compare_definitions(context.project).summary)


@router.get("/late", name="late", responses=describe_responses(list[missed_deadlines.Late]))
@require_role("viewer")
def list_missed_deadlines(context: AppContextDependency) -> Response:
    """Return the scheduled runs that are past their deadline, then those that are forecast to miss it."""
    with context.project.open_snapshot() as snapshot:
        return build_json_response(
            missed_deadlines.find_missed_deadlines(UnresolvedInstances(snapshot))
            + context.forecasts.list_predicted_misses(snapshot)
        )


@router.get("/forecast", name="next_day", responses=describe_responses(Simulation))
@require_role("viewer")
def get_forecast(context: AppContextDependency) -> Response:
    """Return a new simulation of the next 24 hours, from the unfinished instances and the upcoming fires."""
    return Response(context.forecasts.compute_forecast(), media_type="application/json")


@router.get("/simulation", name="simulate", responses=describe_responses(Simulation))
@require_role("viewer")
def run_simulation(
    context: AppContextDependency,
    start: From = None,
    end: To = None,
    data: Data = False,
    assume_history: bool = False,
    slots: Annotated[int | None, Query(ge=1, le=1_000_000_000)] = None,
) -> Response:
    """Return a simulation, as `simulate --json` prints it. The default range is today."""
    return build_json_response(
        context.tidegate.simulate(start or None, end or None, data=data, assume_history=assume_history, slots=slots)
    )


@router.get("/check", name="check", responses=describe_responses(list[Problem]))
@require_role("viewer")
def check_definitions(context: AppContextDependency) -> Response:
    """Return the errors and warnings in the jobs files."""
    return build_json_response(context.tidegate.check())


@router.get("/jobs", name="jobs", responses=describe_responses(list[job_summary.JobFacts]))
@require_role("viewer")
def list_jobs(
    request: Request, context: AppContextDependency, jobs: JobSelectionQuery, limit: Limit = 1000, offset: Offset = 0
) -> Response:
    """Return a page of summaries of the selected jobs, by default all in order of declaration."""
    with context.project.open_snapshot() as snapshot:
        summaries = [
            job_summary.build_job_summary(snapshot, job)
            for job in resolve_jobs(snapshot, jobs, default_all=True)[offset : offset + limit + 1]
        ]
    return paginate_by_offset(request, summaries, limit, offset)


@router.get("/jobs/{job}", name="job", responses=describe_responses(job_summary.JobFacts))
@require_role("viewer")
def get_job(context: AppContextDependency, job: str) -> Response:
    """Return a job's summary."""
    with context.project.open_snapshot() as snapshot:
        return build_json_response(job_summary.build_job_summary(snapshot, snapshot.resolve_job_name(job)))


@router.get("/jobs/{job}/schedule", name="schedule", responses=describe_responses(list[ScheduledInstance]))
@require_role("viewer")
def get_schedule(
    context: AppContextDependency, job: str, start: From = None, end: To = None, data: Data = False
) -> Response:
    """Return a job's instances in the range, or without a range the next ten."""
    return build_json_response(context.tidegate.schedule(job, start or None, end or None, data=data))


@router.get(
    "/jobs/{job}/dependencies", name="dependencies", responses=describe_responses(dependency_editor.Dependencies)
)
@require_role("viewer")
def get_dependencies(context: AppContextDependency, job: str) -> Response:
    """Return a job's upstream jobs, and the instances of them that its next instances need."""
    with context.project.open_snapshot() as snapshot:
        return build_json_response(dependency_editor.read_dependencies(context.project, snapshot, job))


@router.get("/jobs/{job}/instances/{instance}", name="show", responses=describe_responses(InstanceDetail))
@require_role("viewer")
def show_instance(context: AppContextDependency, job: str, instance: str) -> Response:
    """Return an instance's signal, executions and attempts."""
    return build_json_response(context.tidegate.show(job, instance))


@router.get("/jobs/{job}/instances/{instance}/why", name="why", responses=describe_responses(Explanation))
@require_role("viewer")
def explain_instance_state(context: AppContextDependency, job: str, instance: str) -> Response:
    """Return an instance's state, and the root causes that block it."""
    return build_json_response(context.tidegate.why(job, instance))


@router.get("/why", name="why_selection", responses=describe_responses(Explanation))
@require_role("viewer")
def explain_selected_instances(context: AppContextDependency, jobs: JobSelectionQuery, instance: str) -> Response:
    """Return the root causes that block `instance` of the selected jobs."""
    return build_json_response(context.tidegate.why(jobs.selectors, instance, all=jobs.all_jobs, exclude=jobs.exclude))


@router.get("/jobs/{job}/instances/{instance}/deps", name="deps", responses=describe_responses(Neighbours))
@require_role("viewer")
def get_instance_dependencies(context: AppContextDependency, job: str, instance: str) -> Response:
    """Return the instances that this instance needs, and those that need it."""
    return build_json_response(context.tidegate.deps(job, instance))


@router.get(
    "/jobs/{job}/instances/{instance}/log",
    name="log",
    response_class=PlainTextResponse,
    responses={"4XX": describe_responses(str)["4XX"]},
)
@require_role("viewer")
def read_attempt_log(
    context: AppContextDependency,
    job: str,
    instance: str,
    execution: Annotated[str | None, Query(description="An execute_id. Default: any.")] = None,
    step: str | None = None,
    attempt: int | None = None,
    position: Annotated[int | None, Query(description="Tells apart the attempts of a batch that was split.")] = None,
    offset: Annotated[int, Query(ge=-(2**40), le=2**40, description="In bytes; from the end if negative.")] = 0,
) -> Response:
    """Return up to 256 KB of the log of the latest attempt that matches.

    `Log-Offset` has the chunk's offset, `Log-Size` the log's current size, and `Log-State` the attempt's state.
    """
    with context.project.open_snapshot() as snapshot:
        job = snapshot.resolve_job_name(job)
        resolved, timeline = resolve_instance(snapshot, job, instance), snapshot.get_timeline(job)
        matching = [
            record
            for record in select_attempts(snapshot, job, resolved, step, everything=True)
            if attempt in (None, record.attempt)
            and position in (None, record.position)
            and execution in (None, format_execute_id(job, resolved.id, record.number))
        ]
    if not matching:
        raise InputError(f"{job} {resolved.id} has no such attempt; it may not have run, or may have been pruned")
    latest_attempt = matching[-1]
    log_id = get_log_instance_id(timeline, resolved, latest_attempt)
    size = get_log_size(context.project, log_id, latest_attempt)
    offset = max(0, size + offset) if offset < 0 else offset
    headers = {"log-offset": str(offset), "log-size": str(size), "log-state": latest_attempt.state}
    return PlainTextResponse(read_log(context.project, log_id, latest_attempt, offset, _MAX_LOG_BYTES), headers=headers)


@router.get("/requests", name="requests", responses=describe_responses(list[request_status.Progress]))
@require_role("viewer")
def list_requests(request: Request, context: AppContextDependency, limit: Limit = 100, offset: Offset = 0) -> Response:
    """Return a page of requests, newest first."""
    with context.project.open_snapshot() as snapshot:
        return paginate_by_offset(
            request, request_status.list_request_statuses(snapshot, limit + 1, offset), limit, offset
        )


@router.get("/requests/{number}", name="request_progress", responses=describe_responses(request_status.Progress))
@require_role("viewer")
def get_request(context: AppContextDependency, number: int) -> Response:
    """Return the progress of the request with the ID `number`."""
    with context.project.open_snapshot() as snapshot:
        return build_json_response(request_status.get_request_status(snapshot, snapshot.get_request(number)))


@router.get("/audit", name="audit", responses=describe_responses(list[AuditLine]))
@require_role("viewer")
def list_audit_entries(
    request: Request, context: AppContextDependency, jobs: JobSelectionQuery, limit: Limit = 100, offset: Offset = 0
) -> Response:
    """Return a page of the audit log, newest first."""
    return paginate_by_offset(
        request,
        context.tidegate.audit(jobs.selectors, limit=limit + 1, offset=offset, all=jobs.all_jobs, exclude=jobs.exclude),
        limit,
        offset,
    )
