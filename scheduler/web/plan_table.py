"""The table of the jobs in a plan or a request, which has a row for each group if the jobs are many."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple

from tidegate.scheduler.model.counters import sum_counts
from tidegate.scheduler.model.definitions import JobDefinition
from tidegate.scheduler.model.job_rollup import roll_up_jobs
from tidegate.scheduler.queries.request_preview import JobPlan, merge_job_plans
from tidegate.scheduler.web.table_pages import TablePage, select_page

_ROWS_PER_PAGE = 30
_URGENT_OUTCOMES = ("failed", "stopped", "running")


class PlanRow(NamedTuple):
    plan: JobPlan  # of one job, or merged under the name of a group or a matrix
    job_count: int
    paused_count: int
    outcomes: Counter[str]


class PlanTable(NamedTuple):
    page: TablePage[PlanRow]
    within: str | None  # the group or matrix whose jobs the rows are
    is_rolled_up: bool


def build_plan_table(
    instance_counts: Mapping[str, int],
    get_job_plan: Callable[[str], JobPlan],
    definitions: Mapping[str, JobDefinition],
    within: str,
    number: int,
    outcomes: Mapping[str, Counter[str]] | None = None,
) -> PlanTable:
    """Return page `number` of the jobs in `instance_counts`, or of those under the label `within`.

    Rolled-up rows are sorted by urgency, and then by size. `get_job_plan` is called only for the jobs on the page.
    """
    members_by_label = roll_up_jobs(instance_counts, definitions, _ROWS_PER_PAGE)
    members = members_by_label.get(within)
    if members or len(members_by_label) == 1:
        members_by_label = {job: [job] for job in members or instance_counts}
    outcomes = outcomes or {}
    outcomes_by_label = {
        label: sum_counts(outcomes[job] for job in jobs if job in outcomes) for label, jobs in members_by_label.items()
    }
    labels = list(members_by_label)
    if len(labels) > _ROWS_PER_PAGE:
        labels.sort(
            key=lambda label: (
                [not outcomes_by_label[label][outcome] for outcome in _URGENT_OUTCOMES],
                -sum(instance_counts[job] for job in members_by_label[label]),
            )
        )
    page, rows = select_page(labels, number, _ROWS_PER_PAGE), []
    for label in page.rows:
        plans = [get_job_plan(job) for job in members_by_label[label]]
        paused_count = sum(plan.paused for plan in plans)
        rows.append(PlanRow(merge_job_plans(label, plans), len(plans), paused_count, outcomes_by_label[label]))
    is_rolled_up = any(len(jobs) > 1 for jobs in members_by_label.values())
    return PlanTable(TablePage(rows, *page[1:]), within if members else None, is_rolled_up)
