"""Executions as time intervals, for the terminal's timeline and the Gantt chart."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import groupby
from math import ceil
from typing import NamedTuple, Protocol

from tidegate.scheduler.simulation.results import SimulatedInstance, Simulation
from tidegate.signals.time.wall_time import DAY, HOUR, MINUTE
from tidegate.signals.time.zone_names import load_zone
from tidegate.signals.time.zone_offsets import get_zone_offsets

# In order of severity. A column that has several phases shows the most severe.
PHASE_DESCRIPTIONS = {
    "waiting": "is due but not ready",
    "queued": "waits for a slot",
    "rerun": "is re-run",
    "ok": "runs",
    "skipped": "is skipped",
    "blocked": "never starts",
    "late": "misses its deadline",
    "failed": "fails",
}
_SEVERITY = {phase: severity for severity, phase in enumerate(PHASE_DESCRIPTIONS)}
_SEVERITY["running"] = _SEVERITY["skipped"]  # only a recorded execution has this phase
_TICK_STEPS = (
    *(1, 5, 15),
    *(count * MINUTE for count in (1, 5, 15, 30)),
    *(count * HOUR for count in (1, 3, 6, 12)),
    *(count * DAY for count in (1, 2, 7, 14)),
)


class ChartedExecution(Protocol):
    """A simulated or a recorded execution."""

    @property
    def started_at(self) -> str | float | None: ...


class TimeSpan(NamedTuple):
    start: str  # ISO 8601
    end: str
    timezone: str


class Bar[T: ChartedExecution = SimulatedInstance](NamedTuple):
    phase: str
    start: float
    end: float
    instance: T

    @property
    def severity(self) -> int:
        return _SEVERITY[self.phase]

    @property
    def is_run(self) -> bool:
        return self.instance.started_at is not None and self.phase not in ("waiting", "queued")


class Axis:
    def __init__(self, span: Simulation | TimeSpan) -> None:
        self.timezone = span.timezone
        self._zone = load_zone(span.timezone)
        self._start = parse_timestamp(span.start)
        self._length = max(parse_timestamp(span.end) - self._start, 1.0)

    def to_fraction(self, timestamp: float) -> float:
        """Return the position of `timestamp` on the axis, from 0 to 1."""
        return min(max((timestamp - self._start) / self._length, 0.0), 1.0)

    def compute_ticks(self, limit: int) -> list[tuple[float, str]]:
        """Return the positions and labels of about `limit` ticks, at round wall-clock times."""
        offsets, start = get_zone_offsets(self._zone), ceil(self._start)
        end = int(self._start + self._length)
        if step := next((step for step in _TICK_STEPS if self._length / step <= limit), None):
            first = -((start + offsets.get_offset(start)) // -step) * step
            timestamps = [
                offsets.find_first_instant(wall_time)
                for wall_time in range(first, end + offsets.get_offset(end) + 1, step)
            ]
            label_format = "%H:%M:%S" if step < MINUTE else "%H:%M"
            times = (datetime.fromtimestamp(timestamp, self._zone) for timestamp in timestamps)
            labels = [
                time.strftime(label_format if time.hour or time.minute or time.second else "%b %d") for time in times
            ]
        else:
            start_time, months = datetime.fromtimestamp(start, self._zone), ceil(self._length / (30.5 * DAY * limit))
            origin = start_time.year * 12 + start_time.month - 1
            indices = range(origin, origin + months * (limit + 1), months)
            month_starts = [datetime(min(index // 12, 9999), index % 12 + 1, 1, tzinfo=self._zone) for index in indices]
            timestamps, labels = (
                [int(month_start.timestamp()) for month_start in month_starts],
                [f"{month_start:%b %Y}" for month_start in month_starts],
            )
        return [
            (self.to_fraction(timestamp), label)
            for timestamp, label in zip(timestamps, labels, strict=True)
            if start <= timestamp <= end
        ]


def parse_timestamp(iso: str) -> float:
    """Return the Unix time of the ISO 8601 date-time `iso`."""
    return datetime.fromisoformat(iso).timestamp()


def build_bars_by_job(simulation: Simulation, max_jobs: int) -> dict[str, list[Bar]]:
    """Return the bars of at most `max_jobs` jobs, preferring the jobs with problems."""
    jobs = simulation.jobs
    if len(jobs) > max_jobs:
        jobs = sorted(jobs, key=lambda job: not job.has_problems)[:max_jobs]
    rows: dict[str, list[Bar]] = {job.job: [] for job in jobs}
    blocked_jobs = {group.job for group in simulation.blocked}
    end = parse_timestamp(simulation.end)
    for instance in simulation.instances:
        if instance.job in rows:
            rows[instance.job] += _build_instance_bars(instance, end, instance.job in blocked_jobs)
    return rows


def compute_cells[T: ChartedExecution](
    axis: Axis, bars: Sequence[Bar[T]], column_count: int
) -> Iterator[tuple[str | None, int, int]]:
    """Yield the most severe phase of each column, as runs of phase, first column and width."""
    row: list[str | None] = [None] * column_count
    for bar in sorted(bars, key=lambda bar: bar.severity):
        first = min(int(axis.to_fraction(bar.start) * column_count + 1e-9), column_count - 1)
        width = max(ceil(axis.to_fraction(bar.end) * column_count - 1e-9) - first, 1)
        row[first : first + width] = [bar.phase] * width
    column = 0
    for phase, run in groupby(row):
        width = len(list(run))
        yield phase, column, width
        column += width


def _build_instance_bars(instance: SimulatedInstance, end: float, is_blocked: bool) -> Iterator[Bar]:
    due = parse_timestamp(instance.due_at)
    if instance.ready_at is None and (instance.state != "waiting" or is_blocked):
        yield Bar({"waiting": "blocked", "failed": "failed"}.get(instance.state, "skipped"), due, due, instance)
        return
    ready, started, finished = (
        end if iso is None else parse_timestamp(iso)
        for iso in (instance.ready_at, instance.started_at, instance.finished_at)
    )
    if ready > due:
        yield Bar("waiting", due, ready, instance)
    if started > ready:
        yield Bar("queued", ready, started, instance)
    if instance.started_at is not None:
        phase = (
            "failed"
            if instance.state == "failed"
            else "late"
            if instance.missed
            else "rerun"
            if instance.kind == "rerun"
            else "ok"
        )
        yield Bar(phase, started, finished, instance)
