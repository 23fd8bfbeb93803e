"""A Gantt chart as HTML and SVG. It has no inline styles, so it works under a strict content security policy."""

from collections.abc import Callable, Mapping, Sequence
from math import inf
from pathlib import Path
from typing import NamedTuple

from markupsafe import Markup

from tidegate.scheduler.rendering.html_environment import get_environment
from tidegate.scheduler.rendering.timeline_bars import (
    PHASE_DESCRIPTIONS,
    Axis,
    Bar,
    ChartedExecution,
    build_bars_by_job,
    compute_cells,
    parse_timestamp,
)
from tidegate.scheduler.simulation.results import SimulatedInstance, Simulation

_MAX_JOBS = 200
_MAX_BARS_PER_ROW = 600  # more would be too narrow to distinguish, so the row is condensed into cells
_MAX_BARS = 20_000
_MAX_TRACKS = 8
_CELL_COUNT = 300


class BarDetail(NamedTuple):
    title: str
    url: str | None = None
    missed_deadline: float | None = None  # Unix time


class ChartRow[T: ChartedExecution](NamedTuple):
    label: str
    bars: Sequence[Bar[T]]
    url: str | None = None
    is_folded: bool = False  # it has the bars of several jobs, and so is condensed
    is_critical: bool = False


class _Rectangle(NamedTuple):
    phase: str
    left: float  # as a fraction of the time axis
    right: float
    track: int  # its vertical position within the job's row
    title: str
    url: str | None = None


class _Drawing(NamedTuple):
    track_count: int
    rectangles: list[_Rectangle]
    missed_deadlines: list[float]  # as fractions of the time axis


def read_stylesheet() -> str:
    """Return the CSS for the chart's classes."""
    return Path(__file__).with_name("gantt.css").read_text()


def render_chart(simulation: Simulation) -> Markup:
    """Return an HTML fragment with a row for each job. All text in it is escaped."""
    rows = [ChartRow(job, bars) for job, bars in build_bars_by_job(simulation, _MAX_JOBS).items()]
    omitted_count = len(simulation.jobs) - len(rows)
    return render_rows(Axis(simulation), rows, describe_simulated_bar, PHASE_DESCRIPTIONS, omitted_count)


def render_rows[T: ChartedExecution](
    axis: Axis,
    rows: Sequence[ChartRow[T]],
    describe_bar: Callable[[Bar[T]], BarDetail],
    descriptions: Mapping[str, str],
    omitted_count: int = 0,
) -> Markup:
    """Return an HTML fragment with `rows`, and a legend from the `descriptions` of their phases."""
    max_bars = min(_MAX_BARS_PER_ROW, _MAX_BARS // max(1, len(rows)))
    drawings = [
        _draw_condensed_row(axis, row.bars, descriptions)
        if row.is_folded or len(row.bars) > max_bars
        else _draw_row(axis, row.bars, describe_bar)
        for row in rows
    ]
    phases = {bar.phase for row in rows for bar in row.bars}
    template = get_environment(Path(__file__).parent).get_template("gantt.html")
    return Markup(
        template.render(
            timezone=axis.timezone,
            ticks=axis.compute_ticks(8),
            rows=list(zip(rows, drawings, strict=True)),
            legend={phase: description for phase, description in descriptions.items() if phase in phases},
            has_deadlines=any(drawing.missed_deadlines for drawing in drawings),
            omitted_count=omitted_count,
        )
    )


def describe_simulated_bar(bar: Bar[SimulatedInstance]) -> BarDetail:
    """Return the tooltip and the missed deadline of `bar`."""
    instance = bar.instance
    times = {
        "due": instance.due_at,
        "starts": instance.started_at,
        "ends": instance.finished_at,
        "deadline": instance.deadline_at,
    }
    lines = [f"{name} {iso[:19].replace('T', ' ')} {iso[-6:]}" for name, iso in times.items() if iso]
    heading = f"{instance.job} {instance.instance}: {PHASE_DESCRIPTIONS[bar.phase]}"
    deadline = parse_timestamp(instance.deadline_at) if instance.missed and instance.deadline_at else None
    return BarDetail("\n".join([heading, *lines, *filter(None, [instance.reason])]), None, deadline)


def _draw_row[T: ChartedExecution](
    axis: Axis, bars: Sequence[Bar[T]], describe_bar: Callable[[Bar[T]], BarDetail]
) -> _Drawing:
    """Give concurrent instances separate tracks. An instance's waits are drawn beneath the runs of its track."""
    free_at = [-inf]  # by track
    tracks: dict[int, int] = {}
    for bar in sorted((bar for bar in bars if bar.is_run), key=lambda bar: bar.start):
        if min(free_at) > bar.start and len(free_at) < _MAX_TRACKS:
            free_at.append(-inf)
        track = tracks[id(bar.instance)] = min(range(len(free_at)), key=lambda track: max(free_at[track], bar.start))
        free_at[track] = bar.end
    rectangles, deadlines = [], set()
    for bar in sorted(bars, key=lambda bar: bar.severity):
        detail, left, right = describe_bar(bar), axis.to_fraction(bar.start), axis.to_fraction(bar.end)
        rectangles.append(_Rectangle(bar.phase, left, right, tracks.get(id(bar.instance), 0), detail.title, detail.url))
        if detail.missed_deadline is not None:
            deadlines.add(axis.to_fraction(detail.missed_deadline))
    return _Drawing(len(free_at), rectangles, sorted(deadlines))


def _draw_condensed_row[T: ChartedExecution](
    axis: Axis, bars: Sequence[Bar[T]], descriptions: Mapping[str, str]
) -> _Drawing:
    rectangles = [
        _Rectangle(phase, first / _CELL_COUNT, (first + width) / _CELL_COUNT, 0, descriptions[phase])
        for phase, first, width in compute_cells(axis, bars, _CELL_COUNT)
        if phase
    ]
    return _Drawing(1, rectangles, [])
