"""The page of one instance."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated, NamedTuple

from fastapi import APIRouter, Query, Request, Response

from tidegate.scheduler.model.definitions import StepDefinition
from tidegate.scheduler.project.selection import resolve_instance
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.scheduler.queries.job_history import get_instance_definition
from tidegate.scheduler.queries.job_summary import build_job_summary
from tidegate.scheduler.queries.lateness import explain_lateness
from tidegate.scheduler.queries.pauses import describe_pause
from tidegate.scheduler.queries.root_causes import explain_instance
from tidegate.scheduler.queries.status import (
    AttemptDetail,
    ExecutionDetail,
    InstanceDetail,
    build_instance_detail,
    iter_states,
)
from tidegate.scheduler.rendering.graph_layout import compute_layout
from tidegate.scheduler.web.app_context import AppContextDependency
from tidegate.scheduler.web.route_roles import require_role
from tidegate.scheduler.web.table_pages import select_page
from tidegate.scheduler.web.templating import PageNumber, render_page
from tidegate.signals.schedule.instance import Instance, InstanceRange

router = APIRouter(include_in_schema=False)

_MAX_DIAGRAM_STEPS = 40
_ROWS_PER_PAGE = 25
_MAX_RELATED_JOBS, _MAX_RELATED_INSTANCES = 40, 62
_STEP_RANKS = {"failed": 0, "running": 1, "tolerated": 2}  # these come first in a table of steps


class _RelatedJob(NamedTuple):
    job: str
    paused: bool
    first: str
    last: str
    counts: Counter[str]
    instance_states: list[tuple[str, str]]  # IDs and states; if there are many, only those that are not OK


class _StepRow(NamedTuple):
    name: str
    state: str | None
    reason: str | None
    latest_attempt: _AttemptRow | None


class _AttemptRow(NamedTuple):
    execution: ExecutionDetail
    step: str
    attempt: AttemptDetail


@router.get("/jobs/{job}/instances/{instance_id}")
@require_role("viewer")
def show_instance(
    request: Request,
    context: AppContextDependency,
    job: str,
    instance_id: str,
    step: str = "",
    number: PageNumber = 1,
    attempts_page: Annotated[int, Query(ge=1, le=1_000_000)] = 1,
) -> Response:
    """Return an instance's page: its state, root causes, dependencies, and the steps whose names contain `step`."""
    with context.project.open_snapshot() as snapshot:
        job = snapshot.resolve_job_name(job)
        instance, timeline = resolve_instance(snapshot, job, instance_id), snapshot.get_timeline(job)
        detail = (
            build_instance_detail(snapshot, job, instance)
            if snapshot.signal_cache.get_state(job, instance.boundary)
            else None
        )
        executions = {execution.execute_id: execution for execution in (detail.executions if detail else ())}
        owner = executions.get(detail.execute_id) if detail else None
        steps = get_instance_definition(snapshot, job, instance.boundary).steps
        step_rows, search_text = _list_step_rows(steps, owner), step.strip().casefold()
        matching_steps = [row for row in step_rows.values() if search_text in row.name.casefold()]
        matching_steps.sort(key=lambda row: _STEP_RANKS.get(row.state or "", len(_STEP_RANKS)))
        attempts = [row for row in _list_attempts(detail) if search_text in row.step.casefold()]
        has_diagram = len(steps) <= _MAX_DIAGRAM_STEPS
        before, after = timeline.find_before(instance.boundary), timeline.find_after(instance.boundary)
        return render_page(
            request,
            "instance.html",
            job=build_job_summary(snapshot, job),
            pause_detail=describe_pause(snapshot, job) if snapshot.jobs[job].paused else None,
            instance=instance,
            iso=timeline.get_offsets_at(instance.boundary).format_iso,
            is_due=instance.fires_at <= snapshot.now,
            detail=detail,
            owner=owner,
            executions=executions,
            why=explain_instance(context.project, snapshot, job, instance),
            wait_chain=explain_lateness(snapshot, job, instance),
            predicted_miss=context.forecasts.find_predicted_miss(snapshot, job, instance),
            before=before if snapshot.get_job(job).is_active_at(before.boundary) else None,
            after=after if snapshot.get_job(job).is_active_at(after.boundary) else None,
            upstream=_summarize_related_jobs(snapshot, snapshot.graph.get_upstream_instances(job, instance)),
            downstream=_summarize_related_jobs(snapshot, snapshot.graph.get_downstream_instances(job, instance)),
            diagram=compute_layout({item.name: item.after for item in steps}) if has_diagram else None,
            step_search=step,
            step_rows=step_rows,
            step_counts=Counter(row.state for row in step_rows.values()),
            step_page=select_page(matching_steps, number, _ROWS_PER_PAGE),
            attempt_page=select_page(attempts, attempts_page, _ROWS_PER_PAGE),
            default_attempt=_select_default_attempt(attempts),
        )


def _list_step_rows(steps: Sequence[StepDefinition], execution: ExecutionDetail | None) -> dict[str, _StepRow]:
    """Return each step's row by name. The state is "tolerated" for a tolerated failure, and None if it is unknown."""
    rows = {step.name: _StepRow(step.name, None, None, None) for step in steps}
    if execution is None:
        return rows
    for step in execution.steps:
        attempt = _AttemptRow(execution, step.name, step.history[-1]) if step.history else None
        reason = step.reason.message if step.reason else attempt.attempt.message if attempt else None
        rows[step.name] = _StepRow(step.name, "tolerated" if step.tolerated else step.state, reason, attempt)
    for item in execution.steps_not_run:
        if rows[item.name].state != "tolerated":
            rows[item.name] = _StepRow(item.name, item.state, item.reason.message, None)
    return rows


def _list_attempts(detail: InstanceDetail | None) -> list[_AttemptRow]:
    """Return the attempts of all executions, the latest start first."""
    rows: list[_AttemptRow] = []
    for execution in reversed(detail.executions if detail else ()):
        attempts = [_AttemptRow(execution, step.name, attempt) for step in execution.steps for attempt in step.history]
        rows += sorted(attempts, key=lambda row: -row.attempt.position)
    return rows


def _select_default_attempt(attempts: list[_AttemptRow]) -> _AttemptRow | None:
    """Return the attempt whose log opens first: of the latest execution, the first that failed, else a running one."""
    if not attempts:
        return None
    execution = attempts[0].execution
    rows = {row.step: row for row in reversed(attempts) if row.execution is execution}  # each step's last attempt
    tolerated = {step.name for step in execution.steps if step.tolerated}
    failed = [row for row in rows.values() if row.attempt.state not in ("ok", "running", "stopped")]
    candidates = (
        [row for row in failed if row.step not in tolerated],
        [row for row in rows.values() if row.attempt.state == "running"],
        [row for row in rows.values() if row.attempt.state == "stopped" and execution.state != "ok"],
        attempts,
    )
    return next(group[0] for group in candidates if group)


def _summarize_related_jobs(
    snapshot: ProjectSnapshot, related: dict[str, list[Instance]]
) -> tuple[list[_RelatedJob], int]:
    """Return a summary of each related job, and the count of the jobs that are omitted."""
    summaries, related = [], {job: instances for job, instances in related.items() if instances}
    for job, instances in list(related.items())[:_MAX_RELATED_JOBS]:
        first, last = instances[0], instances[-1]
        states = {
            boundary: state
            for _, boundary, state in iter_states(snapshot, InstanceRange(job, first.boundary, last.boundary))
        }
        instance_states = [(instance.id, states.get(instance.boundary, "none")) for instance in instances]
        counts = Counter(state for _, state in instance_states)
        if len(instance_states) > _MAX_RELATED_INSTANCES:
            instance_states = [pair for pair in instance_states if pair[1] != "ok"][:_MAX_RELATED_INSTANCES]
        summaries.append(_RelatedJob(job, snapshot.jobs[job].paused, first.id, last.id, counts, instance_states))
    return summaries, len(related) - len(summaries)
