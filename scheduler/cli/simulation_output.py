"""`simulate` on a terminal: a timeline, a table of jobs, missed deadlines and blocked instances."""

import shutil
from collections.abc import Iterator, Mapping

import click
from rich.cells import cell_len

from tidegate.scheduler.cli.output import format_table
from tidegate.scheduler.model.definitions import JobDefinition
from tidegate.scheduler.rendering.timeline_bars import PHASE_DESCRIPTIONS, Axis, build_bars_by_job, compute_cells
from tidegate.scheduler.simulation import formatting
from tidegate.scheduler.simulation.results import Simulation
from tidegate.scheduler.simulation.rollup import roll_up_simulation
from tidegate.signals.escaping import escape_unprintable

_SYMBOLS = {
    "waiting": ("-", "blue"),
    "queued": ("q", "blue"),
    "rerun": ("r", "cyan"),
    "ok": ("■", "green"),
    "skipped": ("s", "magenta"),
    "blocked": ("?", "magenta"),
    "late": ("!", "yellow"),
    "failed": ("X", "red"),
}
_MAX_JOBS = 40
_MAX_MISSES = 5
_MAX_BLOCKED_GROUPS = 10
_COLUMNS_PER_LABEL = 10


def format_summary(
    simulation: Simulation, definitions: Mapping[str, JobDefinition], assume_history: bool, fewest_slots: bool
) -> Iterator[str]:
    """Yield the lines of the summary. `assume_history` and `fewest_slots` are the command's options."""
    if not simulation.instances:
        yield "no job fires in that range; `tidegate schedule JOB` lists a job's instances"
        return
    yield formatting.format_headline(simulation) + "\n"
    yield from _format_timeline_and_table(roll_up_simulation(simulation, definitions, _MAX_JOBS))
    yield from _format_missed_deadlines(simulation)
    if fewest_slots:
        slots_text = simulation.fewest_slots or "no number is enough; see what is still late with --slots 1000"
        yield _format_heading(f"Fewest slots that meet every deadline: {slots_text}")
    if simulation.blocked:
        yield _format_heading(f"Can never start: {sum(group.instances for group in simulation.blocked):,}")
        yield from (
            f"  {escape_unprintable(formatting.format_blocked(group))}"
            for group in simulation.blocked[:_MAX_BLOCKED_GROUPS]
        )
        yield from _format_omitted_count(len(simulation.blocked) - _MAX_BLOCKED_GROUPS)
        if not assume_history:
            yield "  --assume-history takes every instance before --from as OK"
    yield _format_heading("Assumed")
    yield from (f"  {assumption}" for assumption in simulation.assumptions)


def _format_timeline_and_table(simulation: Simulation) -> Iterator[str]:
    axis, rows = Axis(simulation), build_bars_by_job(simulation, _MAX_JOBS)
    margin = max(map(cell_len, rows)) + 2
    columns = max(20, shutil.get_terminal_size().columns - margin)
    labels = ""
    for fraction, label in axis.compute_ticks(columns // _COLUMNS_PER_LABEL):
        column = int(fraction * columns)
        if len(labels) <= column < columns - len(label):
            labels = f"{labels:{column}}|{label}"
    yield " " * margin + labels

    shown_phases = set()
    for job, bars in rows.items():
        runs = list(compute_cells(axis, bars, columns))
        shown_phases |= {phase for phase, _, _ in runs}
        yield job + " " * (margin - cell_len(job)) + "".join(_render_phase(phase, width) for phase, _, width in runs)
    yield "\n" + "  ".join(
        f"{_render_phase(phase, 1)} {description}"
        for phase, description in PHASE_DESCRIPTIONS.items()
        if phase in shown_phases
    )
    yield ""
    yield from format_table(
        formatting.TABLE_HEADERS, [row for row in formatting.build_table_rows(simulation) if row[0] in rows]
    )
    yield from _format_omitted_count(len(simulation.jobs) - len(rows))


def _format_missed_deadlines(simulation: Simulation) -> Iterator[str]:
    yield _format_heading(formatting.format_deadline_summary(simulation))
    for miss in simulation.misses[:_MAX_MISSES]:
        yield f"  {formatting.format_miss(miss)}"
        yield from (f"    {escape_unprintable(line)}" for line in formatting.format_critical_path(miss))
    yield from _format_omitted_count(len(simulation.misses) - _MAX_MISSES)


def _render_phase(phase: str | None, width: int) -> str:
    symbol, color = _SYMBOLS[phase] if phase else ("·", None)
    return click.style(symbol * width, fg=color, dim=phase is None)


def _format_heading(text: str) -> str:
    return "\n" + click.style(text, bold=True)


def _format_omitted_count(count: int) -> Iterator[str]:
    if count > 0:
        yield f"  and {count:,} more; --json lists them all"
