"""The status and progress of stored requests."""

from msgspec import Struct

from tidegate.scheduler.model.records import Request, RequestSpec
from tidegate.scheduler.project.snapshot import ProjectSnapshot


class Progress(Struct):
    request: int
    action: str
    actor: str
    requested_at: str
    jobs: list[str]
    state: str  # pending, open, blocked, done or refused
    total: int
    ok: int
    failed: int  # with the cancelled
    superseded: int  # with the discarded
    message: str | None
    unchanged: int  # cleared by a repair without running
    reason: str | None = None
    operation: str = ""  # `action`, or "repair", "recheck" or "auto_repair" for those re-runs


def get_operation_name(spec: RequestSpec) -> str:
    """Return the command or the job key that made the request `spec`."""
    return spec.trigger or ("repair" if spec.repair else spec.action)


def get_request_status(snapshot: ProjectSnapshot, request: Request) -> Progress:
    """Return the state and the counts of `request`."""
    spec = request.spec
    jobs = list(spec.target_jobs or dict.fromkeys(instance_range.job for instance_range in spec.spans))
    at = snapshot.format_iso(request.requested_at)
    counts = request.total, request.ok, request.failed, request.lost
    return Progress(
        request.id,
        spec.action,
        spec.actor,
        at,
        jobs,
        request.state,
        *counts,
        request.message,
        request.unchanged,
        spec.reason,
        get_operation_name(spec),
    )


def list_request_statuses(snapshot: ProjectSnapshot, limit: int, offset: int) -> list[Progress]:
    """Return one page of the latest requests."""
    numbers = snapshot.session.summaries.list_latest_request_ids(limit, offset)
    return [get_request_status(snapshot, snapshot.get_request(number)) for number in numbers]
