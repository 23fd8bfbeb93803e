"""The `diff` command."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from tidegate.scheduler.cli.options import declare_command, open_queries
from tidegate.scheduler.cli.output import print_result
from tidegate.scheduler.model.formatting import format_count, format_id_range
lazy from tidegate.scheduler.cli.plan_output import MAX_PLAN_LINES, roll_up_job_plans
lazy from tidegate.scheduler.model.definitions import JobDefinition
lazy from tidegate.scheduler.model.job_rollup import format_label, format_rolled_up_jobs, roll_up_jobs
lazy from tidegate.scheduler.queries.definition_diff import DiffDetail, compare_definitions
lazy from tidegate.signals.time.durations import format_duration


@declare_command("diff", "diff", "diff --json")
def diff() -> None:
    """Compare the jobs files with the store: what a deploy changes and makes stale."""
    detail = compare_definitions(open_queries().project)
    print_result(detail.summary, lambda: _format_diff(detail))


def _format_diff(detail: DiffDetail) -> Iterator[str]:
    summary = detail.summary
    if not (summary.added or summary.removed or summary.changed):
        yield "the jobs files match the store"
        return
    yield from _format_jobs("added", dict.fromkeys(summary.added, ""), detail.definitions)
    yield from _format_jobs("removed", dict.fromkeys(summary.removed, ""), detail.definitions)
    descriptions = {name: f": {', '.join(changes)}" for name, changes in detail.changes.items()}
    yield from _format_jobs("changed", descriptions, detail.definitions)
    if not summary.stale_count:
        yield "nothing would become stale"
        if any("steps" in changes for changes in detail.changes.values()):
            yield "if the new steps give other results for past windows, raise the job's `version`"
        return
    yield f"{format_count(summary.stale_count, 'instance')} would become stale:"
    plans, omitted_count = roll_up_job_plans(detail.stale_jobs, detail.definitions)
    for plan in plans:
        yield f"  {plan.job}: {format_count(plan.instances, 'instance')}, {format_id_range(plan.first, plan.last)}"
    if omitted_count:
        yield f"  and those of {format_count(omitted_count, 'more job')}"
    if summary.estimated_seconds is not None:
        yield f"their repair would take about {format_duration(summary.estimated_seconds)}"
    if detail.unestimated_jobs:
        names = format_rolled_up_jobs(detail.unestimated_jobs, detail.definitions)
        yield f"there is no estimate for {names}, without recorded runs or a `duration`"


def _format_jobs(verb: str, descriptions: dict[str, str], definitions: Mapping[str, JobDefinition]) -> Iterator[str]:
    """Yield a line for each job in `descriptions` or, if they are many, for each group's jobs with an equal one."""
    rows = []
    for label, members in roll_up_jobs(descriptions, definitions, MAX_PLAN_LINES).items():
        jobs_by_description = defaultdict(list)
        for job in members:
            jobs_by_description[descriptions[job]].append(job)
        rows += [(format_label(label, jobs) + text, len(jobs)) for text, jobs in jobs_by_description.items()]
    yield from (f"{verb:8} {text}" for text, _ in rows[:MAX_PLAN_LINES])
    if omitted_count := sum(job_count for _, job_count in rows[MAX_PLAN_LINES:]):
        yield f"{verb:8} {format_count(omitted_count, 'more job')}; --json lists them all"


COMMANDS = [diff]
