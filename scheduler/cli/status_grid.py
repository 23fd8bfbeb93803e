"""`status` on a terminal: a row for each job, and a column for each time interval of its data."""

import shutil
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from itertools import groupby

import click
from rich.cells import cell_len

from tidegate.scheduler.cli.output import STATE_COLORS, format_state
from tidegate.scheduler.cli.status_rows import MAX_STATUS_ROWS, StatusRows, select_status_rows
from tidegate.scheduler.model.formatting import format_count
from tidegate.scheduler.model.job_rollup import format_label, roll_up_jobs
from tidegate.scheduler.model.job_selectors import JobSelection
from tidegate.scheduler.project.job_selection import resolve_jobs
from tidegate.scheduler.project.project import Project
from tidegate.scheduler.project.selection import Selection
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.scheduler.queries.job_history import list_failed_instances
from tidegate.scheduler.queries.status import list_statuses
from tidegate.scheduler.queries.status_grid import Grid, build_grid, get_most_urgent_state
from tidegate.scheduler.queries.tolerated_failures import list_tolerated_boundaries
from tidegate.scheduler.queries.unresolved_instances import UnresolvedInstances
from tidegate.signals.schedule.instance import InstanceRange

_TOLERATED = "tolerated failure"
_SYMBOLS = {
    "ok": "■",
    _TOLERATED: "!",
    "stale": "s",
    "running": ">",
    "queued": "q",
    "waiting": "w",
    "failed": "X",
    "cancelled": "c",
    "skipped": "-",
    None: "·",
}
# The axis has a label wherever the formatted time changes.
_LABEL_FORMATS = {"m": "%H:00", "h": "%b %d", "d": "%b %Y", "w": "%b %Y", "mo": "%Y"}
_UNIT_NAMES = {"m": "a minute", "h": "an hour", "d": "a day", "w": "a week", "mo": "a month"}


def render_status_grid(project: Project, job_selection: JobSelection, selection: Selection) -> Iterator[str]:
    """Yield the lines of the grid for the selected jobs, by default all, in the range of `selection`."""
    with project.open_snapshot() as snapshot:
        jobs = resolve_jobs(snapshot, job_selection, default_all=True)
        definitions = {job: snapshot.get_job(job) for job in jobs}
        labels = roll_up_jobs(jobs, definitions, MAX_STATUS_ROWS)
        titles = jobs if len(labels) == 1 else [format_label(*label) for label in labels.items()]
        margin = max(map(cell_len, titles), default=0) + 2
        widest_note = " removed" if len(labels) == len(jobs) else " earlier: cancelled"
        columns = max(10, shutil.get_terminal_size().columns - margin - len(widest_note))
        grid = build_grid(snapshot, jobs, selection, columns)
        if grid is None:
            yield "no signals" + (
                ""
                if selection.is_range
                else f"; `{project.format_command('run', *job_selection.selectors or ['JOB'])}` runs one instance now"
            )
            return
        states_by_job = {job: get_most_urgent_state(set(filter(None, row))) for job, row in grid.rows.items()}
        unresolved = UnresolvedInstances(snapshot)
        visible_states = dict(states_by_job)
        if not selection.is_range:  # an instance from before the first column may still need attention
            for job, states in unresolved.states.items():
                if job in states_by_job and not snapshot.jobs[job].removed:
                    states_by_job[job] = get_most_urgent_state({*states.values(), states_by_job[job] or "ok"})
        rows = select_status_rows(states_by_job, definitions) or StatusRows({job: [job] for job in jobs}, None)
        if rows.shown:
            yield " " * margin + _render_axis(grid)
        for label, members in rows.shown.items():
            title = format_label(label, members)
            if len(members) == 1:
                _mark_tolerated_failures(snapshot, grid, members[0])
            row = _render_row(snapshot, grid, members, selection.is_range)
            visible, state = (
                get_most_urgent_state(filter(None, map(source.get, members)))
                for source in (visible_states, states_by_job)
            )
            if len(labels) < len(jobs) and visible and state != visible:
                row += f" earlier: {state}"
            yield title + " " * (margin - cell_len(title)) + row
        if rows.omitted_note:
            yield rows.omitted_note
        shown_states = {*states for states in grid.rows.values()}
        legend = "  ".join(
            f"{_render_cells([state])} {state or 'no signal'}" for state in _SYMBOLS if state in shown_states
        )
        if rows.shown:
            yield f"\n{legend}   (a cell is {_UNIT_NAMES[grid.unit]} of data, in {grid.zone.key})"
        yield from _suggest_commands(project, unresolved, jobs, list(job_selection.selectors))


def _mark_tolerated_failures(snapshot: ProjectSnapshot, grid: Grid, job: str) -> None:
    """Replace "ok" in the row of `job` in each column where the window of a tolerated failure ends."""
    states = grid.rows[job]
    for boundary in list_tolerated_boundaries(snapshot, InstanceRange(job, grid.edges[0] + 1, grid.edges[-1])):
        if states[column := bisect_left(grid.edges, boundary) - 1] == "ok":
            states[column] = _TOLERATED


def _render_row(snapshot: ProjectSnapshot, grid: Grid, jobs: list[str], is_range: bool) -> str:
    """Return the most urgent state of `jobs` in each column, and a note on those that are paused or removed."""
    if len(jobs) > 1:
        distinct_rows = {tuple(grid.rows[job]) for job in jobs}
        states = [get_most_urgent_state(filter(None, column)) for column in zip(*distinct_rows, strict=True)]
        paused_count = sum(snapshot.jobs[job].paused for job in jobs)
        return _render_cells(states) + (
            "" if not paused_count else " paused" if paused_count == len(jobs) else f" {paused_count:,} paused"
        )
    record, states = snapshot.jobs[jobs[0]], grid.rows[jobs[0]]
    summary = None if any(states) or is_range else _describe_latest_instance(snapshot, jobs[0])
    return (summary or _render_cells(states)) + (" removed" if record.removed else " paused" if record.paused else "")


def _suggest_commands(
    project: Project, unresolved: UnresolvedInstances, jobs: list[str], job_arguments: list[str]
) -> Iterator[str]:
    """Yield counts and commands for the jobs' whole history, since the grid shows only part of it."""
    snapshot = unresolved.snapshot
    open_counts = Counter(execution.job_id for execution in unresolved.open)
    if unfinished := sum(open_counts[job] + unresolved.claimed[job] for job in jobs):
        yield f"{format_count(unfinished, 'instance')} unfinished"
    if failed := list_failed_instances(snapshot, set(jobs)):
        job, boundary = max(failed, key=lambda key: key[1])
        why_command = project.format_command("why", job, snapshot.get_timeline(job).get_instance(boundary).id)
        yield f"{format_count(len(failed), 'instance')} failed{'; for the latest' * (len(failed) > 1)}: {why_command}"
    if stale := sum(len(snapshot.stale.get(job, ())) for job in jobs):
        yield f"{format_count(stale, 'instance')} stale: {project.format_command('repair', *job_arguments)}"


def _describe_latest_instance(snapshot: ProjectSnapshot, job: str) -> str | None:
    """Describe a job whose signals all precede the grid, which an empty row would hide."""
    if (boundary := snapshot.signal_cache.get_latest_boundary(job)) is None:
        return None
    (signal,) = list_statuses(snapshot, InstanceRange(job, boundary, boundary))
    return f"nothing since {signal.instance}, which is {format_state('stale' if signal.stale else signal.state)}"


def _render_cells(states: list[str | None]) -> str:
    return "".join(
        click.style(_SYMBOLS[state] * len(list(run)), fg=STATE_COLORS.get(state or ""), dim=state is None)
        for state, run in groupby(states)
    )


def _render_axis(grid: Grid) -> str:
    labels = [datetime.fromtimestamp(edge, grid.zone).strftime(_LABEL_FORMATS[grid.unit]) for edge in grid.edges[:-1]]
    label_columns = [column for column, label in enumerate(labels) if column == 0 or label != labels[column - 1]]
    if len(label_columns) > 1 and label_columns[1] <= len(labels[0]) + 1:
        del label_columns[0]  # the first interval is too narrow for its label
    axis = ""
    for column in label_columns:
        if not axis or len(axis) < column:
            axis = axis.ljust(column) + f"|{labels[column]}"
    return axis
