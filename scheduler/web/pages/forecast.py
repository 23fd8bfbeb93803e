"""The forecast's pages: the next 24 hours of all jobs, and the chains of delays of one job."""

from collections import defaultdict
from math import inf
from typing import Annotated, NamedTuple

from fastapi import APIRouter, Query, Request, Response
from msgspec.structs import replace

from tidegate.scheduler.model.job_rollup import format_label
from tidegate.scheduler.rendering import gantt
from tidegate.scheduler.rendering.timeline_bars import PHASE_DESCRIPTIONS, Axis, build_bars_by_job
from tidegate.scheduler.simulation import formatting
from tidegate.scheduler.simulation.results import Blocked, Miss, SimulatedInstance, Simulation
from tidegate.scheduler.web.app_context import AppContext, AppContextDependency
from tidegate.scheduler.web.chart_rows import ROWS_PER_PAGE, fold_jobs, search_jobs
from tidegate.scheduler.web.route_roles import require_role
from tidegate.scheduler.web.table_pages import slice_page
from tidegate.scheduler.web.templating import PageNumber, render_page
from tidegate.scheduler.web.urls import with_query

router = APIRouter(prefix="/forecast", include_in_schema=False)

_PROBLEM_JOBS_PER_PAGE, _MISSES_PER_PAGE = 10, 30


class _JobProblems(NamedTuple):
    job: str
    misses: list[Miss]
    blocked: list[Blocked]

    @property
    def worst_miss(self) -> Miss:
        return max(self.misses, key=lambda miss: inf if miss.late_seconds is None else miss.late_seconds)


@router.get("")
@require_role("viewer")
def show_forecast(
    request: Request,
    context: AppContextDependency,
    q: str = "",
    number: PageNumber = 1,
    problem_page: Annotated[int, Query(ge=1, le=1_000_000)] = 1,
) -> Response:
    """Return the cached forecast of the jobs that match `q`: their problems, by job, and a Gantt chart."""
    simulation, values = _read_forecast(context)
    if simulation:
        definitions = context.project.get_definitions().jobs
        selected = set(search_jobs(definitions, q))
        # A removed job has no definition, but its unfinished instances are in the forecast.
        summaries = {
            summary.job: summary
            for summary in simulation.jobs
            if summary.job in selected or (summary.job not in definitions and q.casefold() in summary.job.casefold())
        }
        folded = fold_jobs(summaries, definitions).items()
        labels, has_more = slice_page(
            sorted(folded, key=lambda row: not any(summaries[job].has_problems for job in row[1])),
            number,
            ROWS_PER_PAGE,
        )
        page_summaries = [summaries[job] for _, members in labels for job in members]
        bars = build_bars_by_job(replace(simulation, jobs=page_summaries), len(page_summaries))
        rows: list[gantt.ChartRow[SimulatedInstance]] = [
            gantt.ChartRow(
                format_label(label, members),
                [*bars[job] for job in members],
                with_query("/forecast", q=label),
                len(members) > 1,
            )
            for label, members in labels
        ]
        problems = [item for item in _group_problems(simulation) if item.job in summaries]
        page_problems, has_more_problems = slice_page(problems, problem_page, _PROBLEM_JOBS_PER_PAGE)
        values |= {
            "chart": gantt.render_rows(Axis(simulation), rows, gantt.describe_simulated_bar, PHASE_DESCRIPTIONS),
            "has_jobs": bool(selected or summaries),
            "has_more": has_more,
            "problems": page_problems,
            "problem_count": len(problems),
            "problem_offset": (problem_page - 1) * _PROBLEM_JOBS_PER_PAGE,
            "has_more_problems": has_more_problems,
        }
    return render_page(request, "forecast.html", q=q, number=number, problem_page=problem_page, **values)


@router.get("/jobs/{job}")
@require_role("viewer")
def show_job_forecast(
    request: Request, context: AppContextDependency, job: str, instance: str = "", number: PageNumber = 1
) -> Response:
    """Return every forecast miss of `job`, or that of `instance`, with its chain of delays."""
    with context.project.open_snapshot() as snapshot:
        job = snapshot.resolve_job_name(job)
    simulation, values = _read_forecast(context)
    if simulation:
        misses = [miss for miss in simulation.misses if miss.job == job and instance in ("", miss.instance)]
        values["misses"], values["has_more"] = slice_page(misses, number, _MISSES_PER_PAGE)
        values["blocked"] = [group for group in simulation.blocked if group.job == job]
    return render_page(request, "forecast_job.html", job=job, instance=instance, number=number, **values)


def _read_forecast(context: AppContext) -> tuple[Simulation | None, dict[str, object]]:
    """Return the cached forecast, and the template values that both pages need."""
    simulation = context.forecasts.get_latest()
    return simulation, {
        "simulation": simulation,
        "formatting": formatting,
        "problem": context.forecasts.problem,
        "is_outdated": context.forecasts.is_outdated,
    }


def _group_problems(simulation: Simulation) -> list[_JobProblems]:
    """Return the problems by job: first the jobs that miss a deadline, soonest first, and then the blocked ones."""
    misses, blocked = defaultdict(list), defaultdict(list)
    for miss in simulation.misses:
        misses[miss.job].append(miss)
    for group in simulation.blocked:
        blocked[group.job].append(group)
    return [_JobProblems(job, misses[job], blocked[job]) for job in dict.fromkeys([*misses, *blocked])]
