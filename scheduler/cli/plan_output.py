"""The text of a request's plan. A plan with many jobs is rolled up by group."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from tidegate.scheduler.model.definitions import JobDefinition
from tidegate.scheduler.model.formatting import format_count, format_id_range, format_work
from tidegate.scheduler.model.job_rollup import format_label, format_rolled_up_jobs, roll_up_jobs
from tidegate.scheduler.model.params import format_params
from tidegate.scheduler.queries.plan_waits import PlanWait
from tidegate.scheduler.queries.request_preview import JobPlan, Plan, merge_job_plans

MAX_PLAN_LINES = 30
_MAX_SUPERSEDED = 5


def format_plan(plan: Plan, definitions: Mapping[str, JobDefinition]) -> Iterator[str]:
    """Yield the lines of `plan`. `definitions` has the groups of its jobs."""
    shown, omitted = roll_up_job_plans(plan.jobs, definitions)
    for job in shown:
        subject = f"{job.job} {format_id_range(job.first, job.last)}"
        data = f"data from {job.data_start} to {job.data_end}"
        yield f"{plan.action} {subject}: {format_work(job.instances, job.runs)}, {data}"
        if job.params:
            yield f"  with {format_params(job.params)}"
        if job.stale_reason:
            conditional = f"; {format_count(job.conditional, 'instance')} will run only if an upstream's result changes"
            yield f"  {job.stale_reason}{conditional if job.conditional else ''}"
    if omitted:
        yield f"and {omitted:,} more jobs: {format_count(plan.total, 'instance')} in all"
    if plan.jobs_without_instances:
        names = format_rolled_up_jobs(plan.jobs_without_instances, definitions)
        yield f"left out, with no instance that is due in the range: {names}"
    if plan.already_ok:
        yield f"OK already: {format_count(plan.already_ok, 'instance')}; --skip-ok leaves those out"
    if plan.skipped_ok:
        yield f"left out, as OK already: {format_count(plan.skipped_ok, 'instance')}"
    if plan.becomes_stale:
        stale_count = format_count(sum(dependants.instances for dependants in plan.becomes_stale), "instance")
        names = format_rolled_up_jobs((dependants.job for dependants in plan.becomes_stale), definitions)
        yield f"makes stale: {stale_count} of {names}"
    if plan.supersedes:
        executions = [
            f"{execution.job} {execution.instance} ({execution.kind}, {execution.state})"
            for execution in plan.supersedes[:_MAX_SUPERSEDED]
        ]
        yield f"supersedes {', '.join(executions)}{', and more' * (len(plan.supersedes) > _MAX_SUPERSEDED)}"
    yield from _format_waits(plan.waits_for, definitions)
    if plan.unchecked_instances:
        yield f"dependencies were not checked for {format_count(plan.unchecked_instances, 'instance')}"


def roll_up_job_plans(jobs: list[JobPlan], definitions: Mapping[str, JobDefinition]) -> tuple[list[JobPlan], int]:
    """Return at most `MAX_PLAN_LINES` plans of jobs or groups, the largest, and the number of the other jobs."""
    plans_by_job = {plan.job: plan for plan in jobs}
    labels = list(roll_up_jobs(plans_by_job, definitions, MAX_PLAN_LINES).items())
    if len(labels) > MAX_PLAN_LINES:
        labels.sort(key=lambda label: -sum(plans_by_job[name].instances for name in label[1]))
    shown = [
        merge_job_plans(format_label(label, members), [plans_by_job[name] for name in members])
        for label, members in labels[:MAX_PLAN_LINES]
    ]
    return shown, sum(len(members) for _, members in labels[MAX_PLAN_LINES:])


def _format_waits(waits: list[PlanWait], definitions: Mapping[str, JobDefinition]) -> Iterator[str]:
    if len(waits) <= MAX_PLAN_LINES:
        for wait in waits:
            upstream = f"{wait.upstream} {wait.upstream_instance}"
            yield f"{wait.job} {wait.instance} would wait for {upstream}, which is not OK and not in the plan"
        return
    waits_by_upstream = defaultdict(list)
    for wait in waits:
        waits_by_upstream[wait.upstream].append(wait)
    rows = []
    for label, members in roll_up_jobs(waits_by_upstream, definitions, MAX_PLAN_LINES).items():
        label_waits = [*waits_by_upstream[name] for name in members]
        ids = [wait.upstream_instance for wait in label_waits]
        upstream = f"{format_label(label, members)} {format_id_range(min(ids), max(ids))}"
        rows.append((upstream, list(dict.fromkeys(wait.job for wait in label_waits))))
    rows.sort(key=lambda row: -len(row[1]))
    waiting_count = len({wait.job for wait in waits})
    yield f"{format_count(waiting_count, 'job')} would wait for instances that are not OK and not in the plan:"
    for upstream, jobs in rows[:MAX_PLAN_LINES]:
        yield f"  {upstream}, needed by {format_rolled_up_jobs(jobs, definitions, 2)}"
    if len(rows) > MAX_PLAN_LINES:
        yield f"  and {len(rows) - MAX_PLAN_LINES:,} more; `--json` lists all"
