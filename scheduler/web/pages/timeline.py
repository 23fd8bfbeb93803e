"""The timeline page: what really ran in a range of time, and its critical path."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial

from fastapi import APIRouter, Request, Response
from markupsafe import Markup

from tidegate.scheduler.model.job_rollup import format_label
from tidegate.scheduler.model.wait_chain import WaitChain
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.scheduler.queries.run_timeline import RecordedRun, RunTimeline, build_run_timeline
from tidegate.scheduler.rendering import gantt
from tidegate.scheduler.rendering.timeline_bars import Axis, Bar, TimeSpan, parse_timestamp
from tidegate.scheduler.web.api.responses import From, To
from tidegate.scheduler.web.app_context import AppContextDependency
from tidegate.scheduler.web.chart_rows import ROWS_PER_PAGE, fold_jobs, search_jobs
from tidegate.scheduler.web.route_roles import require_role
from tidegate.scheduler.web.table_pages import slice_page
from tidegate.scheduler.web.templating import PageNumber, render_page
from tidegate.scheduler.web.urls import build_instances_url, with_query
from tidegate.signals.errors import InputError
from tidegate.signals.schedule.time_parsing import parse_range
from tidegate.signals.time.durations import format_duration
from tidegate.signals.time.wall_time import DAY

router = APIRouter(include_in_schema=False)

_PHASE_DESCRIPTIONS = {
    "waiting": "waited",
    "ok": "ran",
    "rerun": "ran on request",
    "running": "is running",
    "skipped": "was stopped",
    "late": "missed its deadline",
    "failed": "failed",
}
_MAX_SHIFTED_SECONDS = 366 * DAY


@router.get("/timeline")
@require_role("viewer")
def show_timeline(
    request: Request,
    context: AppContextDependency,
    q: str = "",
    start: From = None,
    end: To = None,
    number: PageNumber = 1,
) -> Response:
    """Return a Gantt chart of what the jobs that match `q` ran from `start` to `end`, by default in the last day."""
    query = {"q": q, "from": start or "", "to": end or ""}
    with context.project.open_snapshot() as snapshot:
        render = partial(render_page, request, "timeline.html", query=query, zone=snapshot.zone.key)
        definitions = {name: record.definition for name, record in snapshot.jobs.items()}
        try:
            first, last = _parse_time_range(snapshot, query["from"].strip(), query["to"].strip())
            timeline = build_run_timeline(snapshot, jobs := search_jobs(definitions, q), first, last)
        except InputError as error:
            return render(problem=str(error))
        runs_by_job = defaultdict(list)
        for run in timeline.runs:
            runs_by_job[run.job].append(run)
        critical_jobs = {link.job for link in timeline.critical_path.links} if timeline.critical_path else set()

        def compute_rank(row: tuple[str, list[str]]) -> tuple[bool, bool, float]:
            runs = [*runs_by_job[job] for job in row[1]]
            has_problems = any(run.state == "failed" or run.missed_deadline is not None for run in runs)
            is_off_path = critical_jobs.isdisjoint(row[1])
            return is_off_path, is_off_path and not has_problems, min(run.started_at for run in runs)

        labels, has_more = slice_page(
            sorted(fold_jobs(runs_by_job, definitions).items(), key=compute_rank), number, ROWS_PER_PAGE
        )
        rows = [
            gantt.ChartRow(
                format_label(label, members) + " (paused)" * all(snapshot.jobs[job].paused for job in members),
                _build_bars([*runs_by_job[job] for job in members], snapshot.now),
                with_query("/timeline", **query | {"q": label}),
                len(members) > 1,
                not critical_jobs.isdisjoint(members),
            )
            for label, members in labels
        ]
        length = last - first
        span = TimeSpan(snapshot.format_iso(first), snapshot.format_iso(last), snapshot.zone.key)

        def build_shifted_url(seconds: int) -> str | None:
            if length > _MAX_SHIFTED_SECONDS or not 0 <= first + seconds < snapshot.now:
                return None
            return with_query(
                "/timeline",
                q=q,
                **{"from": snapshot.format_iso(first + seconds), "to": snapshot.format_iso(last + seconds)},
            )

        return render(
            problem=None,
            span=span,
            has_jobs=bool(jobs),
            job_count=len(runs_by_job),
            state_counts=Counter(run.state for run in timeline.runs),
            chart=gantt.render_rows(Axis(span), rows, partial(_describe_bar, snapshot), _PHASE_DESCRIPTIONS),
            chain=timeline.critical_path,
            chain_chart=_render_chain_chart(snapshot, timeline),
            earlier_url=build_shifted_url(-length),
            later_url=build_shifted_url(length + 1) if last < int(snapshot.now) else None,
            number=number,
            has_more=has_more,
        )


@router.get("/gantt.css")
@require_role("viewer")
def serve_chart_stylesheet() -> Response:
    """Return the Gantt chart's CSS."""
    return Response(gantt.read_stylesheet(), media_type="text/css")


def _parse_time_range(snapshot: ProjectSnapshot, start: str, end: str) -> tuple[int, int]:
    """Return the Unix times of the range, which ends now at the latest. By default it is one day long."""
    now = int(snapshot.now) + 1
    last = min(now, parse_range(end, snapshot.zone, snapshot.now)[1] + 1) if end else now
    first = parse_range(start, snapshot.zone, snapshot.now)[0] if start else last - DAY
    if first >= last:
        raise InputError("From is in the future; the forecast shows that" if first >= now else "From is after To")
    return first, last


def _build_bars(runs: list[RecordedRun], now: float) -> list[Bar[RecordedRun]]:
    """Return the bars of `runs`. The members of a batch, which have the same times, are drawn once."""
    distinct_runs = {(run.job, run.started_at, run.ended_at, run.state): run for run in reversed(runs)}
    return [*_build_run_bars(run, now) for run in distinct_runs.values()]


def _build_run_bars(run: RecordedRun, now: float) -> Iterator[Bar[RecordedRun]]:
    if run.started_at - run.due_at >= 1:
        yield Bar("waiting", run.due_at, run.started_at, run)
    if run.state == "failed" or run.missed_deadline is not None:
        phase = "failed" if run.state == "failed" else "late"
    else:
        phase = {"ok": "rerun" if run.is_requested else "ok", "running": "running"}.get(run.state, "skipped")
    yield Bar(phase, run.started_at, run.ended_at or now, run)


def _describe_bar(snapshot: ProjectSnapshot, bar: Bar[RecordedRun]) -> gantt.BarDetail:
    run = bar.instance
    start, duration = snapshot.get_timeline(run.job).format_iso(int(bar.start)), max(0.0, bar.end - bar.start)
    title = f"{run.job} {run.instance}: {_PHASE_DESCRIPTIONS[bar.phase]}\n{format_duration(duration)} from {start}"
    return gantt.BarDetail(title, build_instances_url(run.job, run.instance), run.missed_deadline)


def _render_chain_chart(snapshot: ProjectSnapshot, timeline: RunTimeline) -> Markup | None:
    """Return a chart of the critical path on an axis of its own, or None if the path has fewer than two runs."""
    chain = timeline.critical_path
    runs = _list_chain_runs(chain) if chain else []
    if len(runs) < 2:
        return None
    start, end = min(run.due_at for run in runs), max(run.ended_at or snapshot.now for run in runs)
    axis = Axis(TimeSpan(snapshot.format_iso(start), snapshot.format_iso(int(end) + 1), snapshot.zone.key))
    rows = [
        gantt.ChartRow(run.job, _build_bars([run], snapshot.now), build_instances_url(run.job, run.instance))
        for run in runs
    ]
    return gantt.render_rows(axis, rows, partial(_describe_bar, snapshot), _PHASE_DESCRIPTIONS)


def _list_chain_runs(chain: WaitChain) -> list[RecordedRun]:
    """Return the links of `chain` that have started, upstream first."""
    return [
        RecordedRun(
            link.job,
            link.instance,
            link.state,
            False,
            parse_timestamp(link.due_at),
            parse_timestamp(link.started_at),
            parse_timestamp(link.ended_at) if link.ended_at else None,
            parse_timestamp(chain.deadline_at)
            if link is chain.links[0] and chain.late_seconds and chain.deadline_at
            else None,
        )
        for link in reversed(chain.links)
        if link.started_at
    ]
