"""Chooses the form of the output of `status`: a grid, a list of signals, or their counts by group."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Unpack

import click

from tidegate.scheduler.cli.options import is_json_output
from tidegate.scheduler.cli.output import format_table, print_result
from tidegate.scheduler.cli.status_rows import StatusRows, select_status_rows
from tidegate.scheduler.model.counters import sum_counts
from tidegate.scheduler.model.formatting import format_count, format_counts
from tidegate.scheduler.model.job_rollup import format_label
from tidegate.scheduler.model.operation_options import StatusOptions
from tidegate.scheduler.project.project import Project
from tidegate.scheduler.project.selection import Selection
from tidegate.scheduler.queries.status import InstanceStatus
from tidegate.scheduler.queries.status_grid import STATES_BY_URGENCY, get_most_urgent_state
from tidegate.scheduler.query_api import Queries, build_job_selection
lazy from tidegate.scheduler.cli.status_grid import render_status_grid


def print_status(
    queries: Queries,
    jobs: tuple[str, ...],
    grid: bool | None,
    start: str | None,
    end: str | None,
    data: bool,
    **options: Unpack[StatusOptions],
) -> None:
    """Print the result of `status`. `grid` is None if neither `--grid` nor `--list` was given."""
    if (sys.stdout.isatty() if grid is None else grid) and not is_json_output() and not options["state"]:
        selection = Selection(None, start, end, data)
        click.echo("\n".join(render_status_grid(queries.project, build_job_selection(jobs, options), selection)))
        return
    rows = queries.status(jobs, start, end, data=data, **options)
    print_result(
        rows, lambda: _format_signals(rows) if grid is False else _format_signals_or_counts(queries.project, rows)
    )


def _format_signals_or_counts(project: Project, rows: list[InstanceStatus]) -> Iterable[str]:
    counts_by_job: dict[str, Counter[str]] = defaultdict(Counter)
    for row in rows:
        counts_by_job[row.job]["stale" if row.stale else row.state] += 1
    states_by_job = {job: get_most_urgent_state(counts) for job, counts in counts_by_job.items()}
    if (status_rows := select_status_rows(states_by_job, project.get_definitions().jobs)) is None:
        return _format_signals(rows)
    latest_failures = {row.job: row.instance for row in rows if row.state == "failed"}
    tolerated_rows = [row for row in rows if row.tolerated]
    return _format_counts(project, status_rows, counts_by_job, latest_failures, tolerated_rows)


def _format_counts(
    project: Project,
    status_rows: StatusRows,
    counts_by_job: dict[str, Counter[str]],
    latest_failures: dict[str, str],
    tolerated_rows: list[InstanceStatus],
) -> Iterator[str]:
    states, lines = STATES_BY_URGENCY[::-1], []
    for label, jobs in status_rows.shown.items():
        counts = sum_counts(counts_by_job[job] for job in jobs)
        failure = max((job for job in jobs if job in latest_failures), key=latest_failures.__getitem__, default=None)
        cells = [f"{counts[state]:,}" if counts[state] else "" for state in states]
        lines.append([format_label(label, jobs), *cells, f"{failure} {latest_failures[failure]}" if failure else ""])
    if lines:
        yield from format_table(("jobs", *states, "latest failure"), lines, omit_empty=True)
    if status_rows.omitted_note:
        yield status_rows.omitted_note
    totals = sum_counts(counts_by_job.values())
    summary = format_counts((state, totals[state]) for state in states)
    yield f"{format_count(totals.total(), 'instance')} of {format_count(len(counts_by_job), 'job')}: {summary}"
    if latest_failures:
        job = max(latest_failures, key=latest_failures.__getitem__)
        yield f"for the latest failure: {project.format_command('why', job, latest_failures[job])}"
    if tolerated_rows:
        latest = max(tolerated_rows, key=lambda row: row.instance)
        command = project.format_command("show", latest.job, latest.instance)
        yield f"{format_count(len(tolerated_rows), 'instance')} with a tolerated failure; for the latest: {command}"
    yield "for more detail, select a group, or add --state or --list"


def _format_signals(rows: list[InstanceStatus]) -> list[str]:
    lines = [
        (
            row.job,
            row.instance,
            row.state + " (stale)" * row.stale + " (tolerated failure)" * row.tolerated,
            row.kind,
            row.window_start,
            row.window_end,
            row.resume_step or "",
        )
        for row in rows
    ]
    return (
        format_table(("job", "instance", "state", "kind", "from", "to", "resume at"), lines)
        if rows
        else ["no signals match"]
    )
