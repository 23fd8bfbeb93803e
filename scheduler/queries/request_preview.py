"""The plan of a request: its instances, the executions that it supersedes, and its estimated duration."""

import hashlib
from bisect import bisect_left, bisect_right
from datetime import datetime
from itertools import groupby
from operator import attrgetter

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tidegate.scheduler.model.batches import count_runs
from tidegate.scheduler.model.formatting import format_count
from tidegate.scheduler.model.params import Params, resolve_params, select_common_params, select_params
from tidegate.scheduler.model.records import MARK_ACTIONS, OPEN_STATES, RequestSpec
from tidegate.scheduler.project.selection import validate_instance_count
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.scheduler.queries.diagnosis import diagnose_staleness
from tidegate.scheduler.queries.mark_effects import StaleDependants, find_stale_dependants
from tidegate.scheduler.queries.plan_waits import PlanWait, find_plan_waits
from tidegate.scheduler.queries.range_signals import find_ok_boundaries
from tidegate.signals.errors import InputError
from tidegate.signals.priority import get_priority_kind
from tidegate.signals.schedule.instance import InstanceRange

_MAX_SUPERSEDED_LISTED = 1000


class PlanChangedError(InputError):
    """The plan of a request differs from the one that its sender expects."""


class JobPlan(Struct):
    """The instances of one job in a plan, and the data interval that they cover."""

    job: str
    instances: int
    first: str
    last: str
    data_start: str
    data_end: str
    runs: int  # fewer than `instances` with `batch`; if every instance is ready and none fails
    conditional: int = 0  # instances that a repair runs only if the result of an upstream changes
    stale_reason: str | None = None  # for a repair, why one instance is stale
    params: dict[str, str] = {}  # for a resume, those that are equal for all of its instances
    paused: bool = False


class Superseded(Struct):
    """An unfinished execution that the request would supersede."""

    job: str
    instance: str
    kind: str
    state: str


class Plan(Struct):
    """What a request would do."""

    action: str
    total: int
    jobs: list[JobPlan]
    supersedes: list[Superseded]  # the first 1,000
    estimated_seconds: float | None  # None if no job has history or a `duration`
    unestimated_jobs: list[str] = []  # the jobs that `estimated_seconds` leaves out, because they have neither
    runs: int = 0  # of all jobs
    waits_for: list[PlanWait] = []  # only in a dry run
    unchecked_instances: int = 0  # those that `waits_for` does not cover, because the plan is too large
    jobs_without_instances: list[str] = []  # selected, but with no instance that is due in the range
    already_ok: int = 0  # for a `mark ok`, its instances that are OK and not stale
    skipped_ok: int = 0  # those that `skip_ok` has left out
    becomes_stale: list[StaleDependants] = []  # for a `mark ok`
    digest: str = ""  # of the instances, the options, the parameters and the requests that it supersedes


def build_plan(snapshot: ProjectSnapshot, spec: RequestSpec, dry_run: bool = False) -> Plan:
    """Return the plan of `spec`, with its waits if `dry_run` is set. Raise InputError if it has too many instances."""
    total = validate_instance_count(snapshot, list(spec.spans))
    ranges_by_job = {job: list(ranges) for job, ranges in groupby(spec.spans, attrgetter("job"))}
    jobs = build_job_plans(snapshot, spec)
    if spec.repair:
        for job_plan in jobs:
            _explain_repair(snapshot, job_plan, ranges_by_job[job_plan.job])
    superseded_executions = [
        execution
        for execution in snapshot.reader.read_unfinished_executions()
        if execution.state in OPEN_STATES
        and (spec.action != "run" or get_priority_kind(execution.priority) == "single")
        and any(first <= execution.boundary <= last for _, first, last in ranges_by_job.get(execution.job_id, ()))
    ]
    supersedes = [
        Superseded(execution.job_id, execution.instance_id, get_priority_kind(execution.priority), execution.state)
        for execution in superseded_executions[:_MAX_SUPERSEDED_LISTED]
    ]
    plan = Plan(spec.action, total, jobs, supersedes, *estimate_duration(snapshot, jobs, spec))
    plan.runs = sum(job.runs for job in jobs)
    if dry_run and not spec.ignore_deps and spec.action not in MARK_ACTIONS:
        plan.waits_for, plan.unchecked_instances = find_plan_waits(snapshot, ranges_by_job)
    if spec.action == "mark ok":
        plan.already_ok = sum(map(len, find_ok_boundaries(snapshot, spec.spans).values()))
        plan.becomes_stale = find_stale_dependants(snapshot, spec.spans, total)
    # The superseded executions themselves are left out: on a busy service they change every second.
    superseded_requests = sorted({execution.request or 0 for execution in superseded_executions})
    effects = [job.params for job in jobs], superseded_requests, plan.already_ok, plan.becomes_stale
    encoded = msgspec.json.encode((replace(spec, actor="", reason=None), effects), order="sorted")
    plan.digest = hashlib.sha256(encoded).hexdigest()[:16]
    return plan


def validate_expected_plan(plan: Plan, expected_digest: str | None) -> None:
    """Raise `PlanChangedError` if `expected_digest` is given and is not the digest of `plan`."""
    if expected_digest is not None and expected_digest != plan.digest:
        raise PlanChangedError(
            f"the plan has changed since the dry run, so nothing was done; it now has "
            f"{format_count(plan.total, 'instance')}. Review it with a new dry run"
        )


def build_job_plans(snapshot: ProjectSnapshot, spec: RequestSpec) -> list[JobPlan]:
    """Return the instances of each job in `spec`."""
    return [build_job_plan(snapshot, job, list(ranges), spec) for job, ranges in groupby(spec.spans, attrgetter("job"))]


def build_job_plan(snapshot: ProjectSnapshot, job: str, ranges: list[InstanceRange], spec: RequestSpec) -> JobPlan:
    """Return the plan of `ranges`, which are those of `job` in `spec`."""
    timeline = snapshot.get_timeline(job)
    first, last = timeline.find_at_or_after(ranges[0].first), timeline.find_at_or_before(ranges[-1].last)
    instance_count = snapshot.count_instances(ranges)
    definition, run_count = snapshot.get_job(job), instance_count
    if definition.batch and definition.steps and not spec.no_batch and spec.action not in MARK_ACTIONS:
        run_count = count_runs(definition.batch, timeline, ranges)
    data_interval = timeline.format_window(first.window_start, last.boundary)
    return JobPlan(
        job,
        instance_count,
        first.id,
        last.id,
        *data_interval,
        run_count,
        params=_plan_params(snapshot, job, ranges, spec),
        paused=snapshot.jobs[job].paused,
    )


def merge_job_plans(label: str, plans: list[JobPlan]) -> JobPlan:
    """Return the sum of `plans` under the name `label`, or the only one of them."""
    if len(plans) == 1:
        return plans[0]
    earliest = min(plans, key=lambda plan: datetime.fromisoformat(plan.data_start))
    latest = max(plans, key=lambda plan: datetime.fromisoformat(plan.data_end))
    return JobPlan(
        label,
        sum(plan.instances for plan in plans),
        min(plan.first for plan in plans),
        max(plan.last for plan in plans),
        earliest.data_start,
        latest.data_end,
        sum(plan.runs for plan in plans),
        sum(plan.conditional for plan in plans),
        next((f"{plan.job} {plan.stale_reason}" for plan in plans if plan.stale_reason), None),
        params=select_common_params([plan.params for plan in plans]),
        paused=all(plan.paused for plan in plans),
    )


def _plan_params(snapshot: ProjectSnapshot, job: str, ranges: list[InstanceRange], spec: RequestSpec) -> Params:
    defaults = snapshot.get_job(job).params
    if not defaults or spec.action in (*MARK_ACTIONS, "cancel"):
        return {}
    if spec.action != "resume":
        return select_params(defaults, spec.params)
    recorded = {signal.params for _, first, last in ranges for signal in snapshot.reader.read_signals(job, first, last)}
    return select_common_params([resolve_params(defaults, encoded) for encoded in recorded])


def _explain_repair(snapshot: ProjectSnapshot, plan: JobPlan, ranges: list[InstanceRange]) -> None:
    """Set `conditional` and `stale_reason` of `plan`. The reason is that of an instance that must run, if any must."""
    stale = sorted(snapshot.stale.get(plan.job, ()))
    selected = [
        boundary
        for _, first, last in ranges
        for boundary in stale[bisect_left(stale, first) : bisect_right(stale, last)]
    ]
    direct = [boundary for boundary in selected if (plan.job, boundary) in snapshot.directly_stale]
    plan.conditional = len(selected) - len(direct)
    if selected:
        instance = snapshot.get_timeline(plan.job).find_at_or_before((direct or selected)[0])
        if diagnosis := diagnose_staleness(snapshot, plan.job, instance):
            plan.stale_reason = f"{instance.id} is stale: {diagnosis.detail}"


def estimate_duration(
    snapshot: ProjectSnapshot, jobs: list[JobPlan], spec: RequestSpec
) -> tuple[float | None, list[str]]:
    """Return the estimated seconds, and the jobs that the estimate leaves out.

    The estimate is the longer of all the work divided by the slots, and the slowest job within its own limit.
    """
    if snapshot.definitions.settings is None or spec.action in MARK_ACTIONS:
        return None, []
    slots = snapshot.definitions.settings.slots
    concurrency = min(slots, spec.max_parallel or slots)
    total_seconds = slowest_job_seconds = 0.0
    unestimated_jobs = []
    median_durations = snapshot.reader.read_median_durations(plan.job for plan in jobs)
    for plan in jobs:
        definition = snapshot.get_job(plan.job)
        run_seconds = median_durations.get(plan.job)
        if run_seconds is None and (run_seconds := definition.duration) is None:
            unestimated_jobs.append(plan.job)
            continue
        is_sequential = not spec.ignore_deps and any(rule.job == plan.job for rule in definition.upstreams)
        job_concurrency = 1 if is_sequential else min(definition.parallel or concurrency, concurrency, plan.runs)
        total_seconds += run_seconds * plan.runs
        slowest_job_seconds = max(slowest_job_seconds, run_seconds * plan.runs / job_concurrency)
    if unestimated_jobs and len(unestimated_jobs) == len(jobs):
        return None, unestimated_jobs
    return max(total_seconds / concurrency, slowest_job_seconds), unestimated_jobs
