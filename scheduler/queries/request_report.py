"""The result of a request, with the root causes of the instances that are not OK."""

from contextlib import nullcontext
from typing import Literal

from msgspec import field

from tidegate.scheduler.model.outcome_counts import Tally
from tidegate.scheduler.model.records import Request
from tidegate.scheduler.project.project import Project
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.scheduler.queries.range_prefetch import iter_prefetched_ranges
from tidegate.scheduler.queries.request_preview import Plan
from tidegate.scheduler.queries.root_causes import Cause, find_root_causes
from tidegate.scheduler.queries.tolerated_failures import (
    ToleratedFailures,
    can_tolerate_failure,
    list_tolerated_failures,
)
from tidegate.signals.schedule.instance import Instance

_MAX_INSTANCES_EXPLAINED = 20_000
_MAX_SUPERSEDED_LISTED = 5


class Report(Tally, kw_only=True):
    """The plan and the outcome of one request."""

    plan: Plan
    state: Literal["planned", "recorded", "done", "blocked"]
    request: int | None = None
    unchanged: int = 0  # instances that a repair cleared without running them; `ok` does not include them
    seconds: float = 0.0
    causes: list[Cause] = []  # noqa: RUF012  (msgspec copies empty defaults)
    unexplained: int = 0  # instances that are not OK, beyond those that the causes were traced from
    losses: list[str] = []  # noqa: RUF012
    others: Tally = field(default_factory=Tally)  # other ready work that the command ran; not in the exit code
    tolerated: int = 0  # those of `ok` in which a step with `allow_failure` failed
    tolerated_failures: list[ToleratedFailures] = []  # noqa: RUF012


def build_report(
    project: Project,
    plan: Plan,
    request: Request,
    seconds: float,
    others: Tally | None = None,
    snapshot: ProjectSnapshot | None = None,
) -> Report:
    """Return the report of `request`. Opening a snapshot is costly, so that is done only to explain a failure."""
    report = Report(plan=plan, state="recorded", request=request.id, seconds=round(seconds, 3))
    report.others = others or report.others
    report.ok, report.failed, report.superseded = request.ok, request.failed, request.lost
    report.unchanged = request.unchanged
    if request.state == "done" or request.state == "blocked":
        report.state, report.blocked = request.state, request.total - request.finished_count
    if request.spec.action == "mark failed":
        report.ok, report.failed = report.failed, 0  # failure is the requested result
    definitions = project.get_definitions().jobs
    may_have_warnings = report.ok and can_tolerate_failure(definitions.get(job.job) for job in plan.jobs)
    if not (report.exit_code or may_have_warnings):
        return report
    with nullcontext(snapshot) if snapshot else project.open_snapshot() as snapshot:
        report.tolerated_failures = list_tolerated_failures(snapshot, request)
        report.tolerated = sum(failures.instances for failures in report.tolerated_failures)
        if report.exit_code:
            traced = _find_unsuccessful_instances(snapshot, request)
            report.causes = find_root_causes(project, snapshot, traced)
            report.unexplained = max(0, report.blocked - len(traced))
            report.losses = _describe_superseded(snapshot, request)
    return report


def _find_unsuccessful_instances(snapshot: ProjectSnapshot, request: Request) -> list[tuple[str, Instance]]:
    """Return the instances whose signal `request` owns and is not OK."""
    instances = []
    ranges = snapshot.get_request(request.id).spec.spans  # a job may have been renamed meanwhile
    for job, first, last in iter_prefetched_ranges(snapshot, ranges):
        for signal in snapshot.reader.read_signals(job, first, last):
            if signal.status != "OK" and signal.compete_priority == request.priority:
                instances.append((job, snapshot.get_timeline(job).get_instance(signal.boundary)))
                if len(instances) == _MAX_INSTANCES_EXPLAINED:
                    return instances
    return instances


def _describe_superseded(snapshot: ProjectSnapshot, request: Request) -> list[str]:
    return [
        f"{execution.job_id} {execution.instance_id} was {execution.reason}"
        for instance_range in iter_prefetched_ranges(snapshot, request.spec.spans if request.lost else ())
        for execution in snapshot.reader.read_executions(*instance_range)
        if execution.request == request.id and execution.beaten_by
    ][:_MAX_SUPERSEDED_LISTED]
