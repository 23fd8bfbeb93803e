"""The API's write routes. They only store requests; the scheduler runs them."""

from fastapi import APIRouter, Response
from msgspec import Struct

from tidegate.scheduler.model.operation_options import clean_reason
from tidegate.scheduler.operations import dependency_editor
from tidegate.scheduler.operations.rewind_planner import RewoundJob
from tidegate.scheduler.queries.request_report import Report
from tidegate.scheduler.web.api import request_models
from tidegate.scheduler.web.api.responses import build_json_response, describe_responses
from tidegate.scheduler.web.app_context import AppContextDependency
from tidegate.scheduler.web.route_roles import require_role

router = APIRouter(prefix="/api", tags=["Act"])

_REPORT = describe_responses(Report)


class Cancelled(Struct):
    cancelled: int


class Abandoned(Struct):
    abandoned: int


class Paused(Struct):
    job: str
    paused: bool


class Forgotten(Struct):
    forgotten: str


class AffectedJobs(Struct):
    jobs: list[str]


class Pruned(Struct):
    executions: int


@router.post("/reruns", name="rerun", responses=_REPORT)
@require_role("operator")
def submit_rerun(context: AppContextDependency, body: request_models.Rerun) -> Response:
    """Submit a re-run and return its report. Poll /api/requests/{request} for its progress."""
    return build_json_response(context.tidegate.rerun(**body.to_arguments()))


@router.post("/runs", name="run", responses=_REPORT)
@require_role("operator")
def submit_run(context: AppContextDependency, body: request_models.Run) -> Response:
    """Submit a single run, by default of the latest instance whose window has ended, and return its report."""
    return build_json_response(context.tidegate.run(**body.to_arguments()))


@router.post("/resumes", name="resume", responses=_REPORT)
@require_role("operator")
def submit_resume(context: AppContextDependency, body: request_models.Resume) -> Response:
    """Resume failed instances, by default all of the job's, and return the report."""
    return build_json_response(context.tidegate.resume(**body.to_arguments()))


@router.post("/repairs", name="repair", responses=_REPORT)
@require_role("operator")
def submit_repair(context: AppContextDependency, body: request_models.Repair) -> Response:
    """Re-run the stale instances whose inputs turn out changed, and return the report."""
    return build_json_response(context.tidegate.repair(**body.to_arguments()))


@router.post("/marks", name="mark", responses=_REPORT)
@require_role("operator")
def submit_mark(context: AppContextDependency, body: request_models.Mark) -> Response:
    """Set signals without running anything, and return the report."""
    return build_json_response(context.tidegate.mark(**body.to_arguments()))


@router.post("/cancellations", name="cancel", responses=describe_responses(Cancelled))
@require_role("operator")
def cancel_instances(context: AppContextDependency, body: request_models.Cancel) -> Response:
    """Cancel unfinished instances, by default all of the job's, and return their count."""
    return build_json_response(Cancelled(context.tidegate.cancel(**body.to_arguments())))


@router.post("/requests/{number}/cancel", responses=describe_responses(Cancelled))
@require_role("operator")
def cancel_request(context: AppContextDependency, number: int, body: request_models.Reason | None = None) -> Response:
    """Cancel a request's unfinished instances, and return their count."""
    return build_json_response(
        Cancelled(context.tidegate.cancel_request(number, wait=False, reason=request_models.get_reason(body)))
    )


@router.post("/abandonments", name="abandon", responses=describe_responses(Abandoned))
@require_role("operator")
def abandon_instances(context: AppContextDependency, body: request_models.Abandon) -> Response:
    """Stop waiting for attempts that were started on a machine that is gone, and return their count."""
    return build_json_response(Abandoned(context.tidegate.abandon(**body.model_dump())))


@router.post("/jobs/{job}/pause", name="pause", responses=describe_responses(Paused))
@require_role("operator")
def pause_job(context: AppContextDependency, job: str, body: request_models.Reason | None = None) -> Response:
    """Pause a job, and return its new state."""
    context.tidegate.pause(job, reason=request_models.get_reason(body))
    return build_json_response(Paused(job, True))


@router.post("/jobs/{job}/unpause", name="unpause", responses=describe_responses(Paused))
@require_role("operator")
def unpause_job(context: AppContextDependency, job: str, body: request_models.Reason | None = None) -> Response:
    """Unpause a job, and return its new state."""
    context.tidegate.unpause(job, reason=request_models.get_reason(body))
    return build_json_response(Paused(job, False))


@router.delete("/jobs/{job}", name="forget", responses=describe_responses(Forgotten))
@require_role("admin")
def forget_job(
    context: AppContextDependency,
    job: str,
    force: bool = False,
    reason: str | None = None,
    body: request_models.Reason | None = None,
) -> Response:
    """Delete a job's signals, executions and logs, and return its name. A defined job requires `force`."""
    context.tidegate.forget(job, force=force, reason=reason or request_models.get_reason(body))
    return build_json_response(Forgotten(job))


@router.post("/pauses", name="pause_jobs", responses=describe_responses(AffectedJobs))
@require_role("operator")
def pause_jobs(context: AppContextDependency, body: request_models.Pause) -> Response:
    """Pause the selected jobs, and return their names."""
    return build_json_response(AffectedJobs(context.tidegate.pause(**body.model_dump())))


@router.post("/unpauses", name="unpause_jobs", responses=describe_responses(AffectedJobs))
@require_role("operator")
def unpause_jobs(context: AppContextDependency, body: request_models.Pause) -> Response:
    """Unpause the selected jobs, and return their names."""
    return build_json_response(AffectedJobs(context.tidegate.unpause(**body.model_dump())))


@router.delete("/jobs", name="forget_jobs", responses=describe_responses(AffectedJobs))
@require_role("admin")
def forget_jobs(context: AppContextDependency, body: request_models.Forget) -> Response:
    """Delete the selected jobs' signals, executions and logs, and return their names."""
    return build_json_response(AffectedJobs(context.tidegate.forget(**body.model_dump())))


@router.post("/rewinds", name="rewind", responses=describe_responses(list[RewoundJob]))
@require_role("operator")
def rewind_schedules(context: AppContextDependency, body: request_models.Rewind | None = None) -> Response:
    """Remove the windows that were fired while the clock was ahead, and return them by job."""
    return build_json_response(
        context.tidegate.rewind(dry_run=body is not None and body.dry_run, reason=request_models.get_reason(body))
    )


@router.post("/prunes", name="prune", responses=describe_responses(Pruned))
@require_role("admin")
def prune_history(context: AppContextDependency, body: request_models.Prune) -> Response:
    """Remove the executions that ended before `before`, with their logs, and return their count."""
    return build_json_response(Pruned(context.tidegate.prune(body.before, reason=body.reason)))


@router.put("/jobs/{job}/dependencies", responses=describe_responses(dependency_editor.Edit))
@require_role("admin")
def edit_dependencies(context: AppContextDependency, job: str, body: request_models.DependencyEdit) -> Response:
    """Replace a job's upstream jobs in its file, and return the edit."""
    if body.dry_run:
        return build_json_response(
            dependency_editor.preview_edit(context.project, job, body.to_entries(), body.version)
        )
    return build_json_response(
        dependency_editor.save_edit(
            context.project, job, body.to_entries(), body.version, context.tidegate.actor, clean_reason(body.reason)
        )
    )
