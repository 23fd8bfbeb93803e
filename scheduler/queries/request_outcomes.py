"""What has become of each instance of a stored request, and which instances are left to run."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from msgspec.structs import replace

from tidegate.scheduler.model.counters import sum_counts
from tidegate.scheduler.model.params import decode_params, select_common_params
from tidegate.scheduler.model.records import OPEN_STATES, Execution, Request, RequestSpec
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.scheduler.queries.range_signals import (
    find_ok_boundaries,
    get_boundary_extent,
    map_stored_names,
    subtract_boundaries,
)
from tidegate.scheduler.queries.request_preview import JobPlan, build_job_plan
from tidegate.signals.priority import parse_stamp
from tidegate.signals.schedule.instance import InstanceRange

RUNNING_ACTIONS = ("run", "rerun", "resume")
_OUTCOMES_BY_STATE = {"discarded": "superseded", "queued": "waiting", "skipped": "not started"}


def get_current_spec(snapshot: ProjectSnapshot, request: Request) -> RequestSpec:
    """Return the spec of `request`, without the jobs that have since been forgotten."""
    return replace(request.spec, spans=tuple(span for span in request.spec.spans if span.job in snapshot.jobs))


def read_recorded_params(snapshot: ProjectSnapshot, request: Request) -> dict[str, set[str | None]]:
    """Return, by job, the distinct encoded parameters that the executions of `request` started with."""
    spans = get_current_spec(snapshot, request).spans
    jobs_by_name = map_stored_names(snapshot, spans)
    rows = snapshot.session.summaries.list_request_params(request.id, list(jobs_by_name), *get_boundary_extent(spans))
    recorded: dict[str, set[str | None]] = defaultdict(set)
    for name, encoded in rows:
        recorded[jobs_by_name[name]].add(encoded)
    return recorded


def build_recorded_job_plan(
    snapshot: ProjectSnapshot, request: Request, job: str, ranges: list[InstanceRange], recorded: set[str | None]
) -> JobPlan:
    """Return the plan of `job` in `request`, with its `recorded` parameters, not the current defaults."""
    plan = build_job_plan(snapshot, job, ranges, request.spec)
    if recorded:
        plan.params = select_common_params([decode_params(encoded) for encoded in recorded])
    elif request.state == "done":  # nothing started, or it was pruned, so the defaults of that time are unknown
        plan.params = {name: value for name, value in request.spec.params.items() if name in plan.params}
    return plan


def count_job_outcomes(snapshot: ProjectSnapshot, request: Request) -> dict[str, Counter[str]]:
    """Return, by job, the number of executions of `request` with each outcome.

    An instance has no execution while it is claimed, if its claim was cancelled or superseded, or after a prune.
    """
    spans = get_current_spec(snapshot, request).spans
    jobs_by_name = map_stored_names(snapshot, spans)
    rows = snapshot.session.summaries.count_request_executions(
        request.id, list(jobs_by_name), *get_boundary_extent(spans)
    )
    outcomes: dict[str, Counter[str]] = defaultdict(Counter)
    for name, state, has_started, count in rows:
        outcome = ("stopped" if has_started else "not started") if state == "cancelled" else state
        outcomes[jobs_by_name[name]][_OUTCOMES_BY_STATE.get(outcome, outcome)] += count
    return outcomes


def count_outcomes(request: Request, job_outcomes: dict[str, Counter[str]]) -> dict[str, int]:
    """Return the number of instances of `request` with each outcome. They add up to its total."""
    recorded = sum_counts(job_outcomes.values())
    # `request.failed` includes every cancelled instance. One without an execution never started, or was pruned.
    is_pruned = recorded["ok"] < request.ok or (request.failed and not recorded and request.state == "done")
    unrecorded_count = request.failed - recorded["failed"] - recorded["stopped"] - recorded["not started"]
    return {
        "ok": request.ok,
        "unchanged": request.unchanged,
        "failed": recorded["failed"],
        "stopped": recorded["stopped"],
        "failed or cancelled": unrecorded_count if is_pruned else 0,
        "not started": recorded["not started"] + (0 if is_pruned else unrecorded_count),
        "superseded": request.lost,
        "running": recorded["running"],
        "waiting": request.total - request.finished_count - recorded["running"],
    }


def add_unrecorded_outcomes(
    job_outcomes: dict[str, Counter[str]], totals: Mapping[str, int], instance_counts: Mapping[str, int]
) -> None:
    """Add the instances without an execution to `job_outcomes`, under every outcome of `totals` that they may have."""
    recorded = sum_counts(job_outcomes.values())
    outcome = " or ".join(name for name, count in totals.items() if count > recorded[name])
    for job, instance_count in instance_counts.items():
        counts = job_outcomes.setdefault(job, Counter())
        if outcome and instance_count > counts.total():
            counts[outcome] += instance_count - counts.total()


def list_unsuccessful_executions(snapshot: ProjectSnapshot, request: Request, limit: int) -> list[Execution]:
    """Return at most `limit` executions of `request` that failed, were stopped or superseded, or are blocked."""
    spans = get_current_spec(snapshot, request).spans
    jobs_by_name = map_stored_names(snapshot, spans)
    states = ["failed", "superseded", "discarded", *(["waiting"] if request.state == "blocked" else [])]
    executions = snapshot.session.summaries.list_request_executions(
        request.id, list(jobs_by_name), *get_boundary_extent(spans), states, limit
    )
    return [replace(execution, job_id=jobs_by_name[execution.job_id]) for execution in executions]


def find_remaining_ranges(snapshot: ProjectSnapshot, request: Request) -> list[InstanceRange]:
    """Return the instances of `request` that neither it nor a later execution has finished, or is going to run."""
    spec = request.spec
    if spec.action not in RUNNING_ACTIONS or not request.priority or request.ok + request.unchanged == request.total:
        return []
    ranges = [
        span
        for span in get_current_spec(snapshot, request).spans
        if not (snapshot.jobs[span.job].removed or snapshot.get_job(span.job).external)
    ]
    # A resume keeps its start stamp, and so does an instance that a repair finds unchanged.
    min_stamp = None if spec.repair or spec.action == "resume" else parse_stamp(request.priority)
    excluded = defaultdict(list, find_ok_boundaries(snapshot, ranges, min_stamp, exclude_stale=spec.repair))
    for execution in snapshot.reader.read_unfinished_executions():
        if execution.state in OPEN_STATES:
            excluded[execution.job_id].append(execution.boundary)
    for job, first, last in ranges:
        for claim in snapshot.get_signals(job).claims.list_active(first, last):
            instances = snapshot.get_timeline(job).list_between(claim.first, claim.last)
            excluded[job] += (instance.boundary for instance in instances)
    return subtract_boundaries(snapshot, ranges, {job: sorted(boundaries) for job, boundaries in excluded.items()})
