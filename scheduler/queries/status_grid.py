"""The status grid of the terminal and the overview page: jobs of any period on one time axis.

Each instance is in one cell, which ends in the column where its window ends. Only the signals that are not OK are
read row by row, so a year costs no more than a day.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import lru_cache
from itertools import groupby, pairwise
from typing import NamedTuple
from zoneinfo import ZoneInfo

from tidegate.scheduler.project.selection import Selection, resolve_recorded_range
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.scheduler.queries.unresolved_instances import UnresolvedInstances
from tidegate.signals.schedule.instance import Instance
from tidegate.signals.schedule.timeline import FOREVER, Timeline
from tidegate.signals.time.calendar_units import Unit, compute_unit_range

STATES_BY_URGENCY = ("ok", "skipped", "waiting", "queued", "stale", "running", "cancelled", "failed")
_UNIT_SECONDS: dict[Unit, int] = {"m": 60, "h": 3600, "d": 86400, "w": 7 * 86400, "mo": 31 * 86400}
_UNIT_BY_PERIOD: dict[str, Unit] = {"minute": "m", "hour": "h", "day": "d", "month": "mo"}


class Cell(NamedTuple):
    width: int  # in columns
    first: Instance
    last: Instance
    state: str | None  # the most urgent state of its signals


class Grid(NamedTuple):
    unit: Unit
    zone: ZoneInfo
    edges: list[int]  # one more than there are columns
    rows: dict[str, list[str | None]]  # the state in each column, by job


def get_most_urgent_state(states: Iterable[str]) -> str | None:
    """Return the state that most needs attention, or None if `states` is empty."""
    return max(states, key=STATES_BY_URGENCY.index, default=None)


def compute_column_edges(zone: ZoneInfo, unit: Unit, step: int, column_count: int, until: int) -> list[int]:
    """Return the edges of `column_count` columns of `step` units each. The last column contains `until`."""

    def is_aligned(edge: int) -> bool:
        local = datetime.fromtimestamp(edge, zone)
        return (local.minute if unit == "m" else local.hour) % step == 0

    margin = _UNIT_SECONDS[unit] * step * 2 if step > 1 else 0
    edges = _compute_unit_edges(zone, unit, -FOREVER, until + 1 + margin, (column_count + 4) * step)
    edges = list(filter(is_aligned, edges))
    return edges[: bisect_left(edges, until + 1) + 1][-column_count - 1 :]


def build_grid(snapshot: ProjectSnapshot, jobs: list[str], selection: Selection, max_columns: int) -> Grid | None:
    """Return a range in the finest unit that fits, or without a range the latest signals. None means no signal."""
    ranges = {job: recorded for job in jobs if (recorded := resolve_recorded_range(snapshot, job, selection))}
    if not ranges:
        return None
    get_timeline = snapshot.get_timeline
    start = min(get_timeline(job).find_at_or_after(first).window_start for job, first, _ in ranges.values())
    end = max(get_timeline(job).find_at_or_before(last).boundary for job, _, last in ranges.values())
    min_seconds = min(_UNIT_SECONDS[_UNIT_BY_PERIOD[get_timeline(job).period]] for job in ranges)
    if not selection.is_range:
        start = max(start, end - (max_columns - 2) * max(min_seconds, 3600 if len(jobs) > 1 else 0))
    fitting_units = (
        unit
        for unit, seconds in _UNIT_SECONDS.items()
        if seconds >= min_seconds and (end - start) / seconds < max_columns - 1
    )
    unit, zone = next(fitting_units, None) or "mo", get_timeline(next(iter(ranges))).zone
    edges = _compute_unit_edges(zone, unit, start, end, max_columns)
    jobs_by_bounds = defaultdict(list)
    for job, first, last in ranges.values():
        jobs_by_bounds[(first, last) if selection.is_range else (-FOREVER, FOREVER)].append(job)
    unresolved = UnresolvedInstances(snapshot)
    rows = {**build_rows(unresolved, group, edges, *bounds) for bounds, group in jobs_by_bounds.items()}
    return Grid(unit, zone, edges, {job: _list_column_states(rows.get(job, []), edges) for job in jobs})


def build_rows(
    unresolved: UnresolvedInstances, jobs: Sequence[str], edges: list[int], first: int = -FOREVER, last: int = FOREVER
) -> dict[str, list[Cell]]:
    """Return each job's cells for the columns between `edges`. Only the boundaries from `first` to `last` count."""
    return dict(zip(jobs, build_merged_rows(unresolved, [[job] for job in jobs], edges, first, last), strict=True))


def build_merged_rows(
    unresolved: UnresolvedInstances,
    job_sets: Sequence[Sequence[str]],
    edges: list[int],
    first: int = -FOREVER,
    last: int = FOREVER,
) -> list[list[Cell]]:
    """Return one row of cells for each of `job_sets`, whose jobs must share a timeline. See `build_rows`."""
    snapshot = unresolved.snapshot
    clipped_edges = [min(max(edge, first - 1), last) for edge in edges]
    indexes_by_timeline = defaultdict(list)
    for index, jobs in enumerate(job_sets):
        indexes_by_timeline[snapshot.get_timeline(jobs[0])].append(index)
    rows: list[list[Cell]] = [[] for _ in job_sets]
    for timeline, indexes in indexes_by_timeline.items():
        cells = _build_empty_cells(timeline, tuple(edges))
        # The last cell's window may end after the last column.
        bounds = [clipped_edges[0], *(min(max(cell.last.boundary, first - 1), last) for cell in cells)]
        states_by_row = [_list_unresolved_states(unresolved, job_sets[index], bounds) for index in indexes]
        _fill_ok_states(snapshot, [job_sets[index] for index in indexes], bounds, states_by_row)
        for index, states in zip(indexes, states_by_row, strict=True):
            rows[index] = [Cell(*cell[:3], state) for cell, state in zip(cells, states, strict=True)]
    return rows


def _list_unresolved_states(
    unresolved: UnresolvedInstances, jobs: Sequence[str], bounds: list[int]
) -> list[str | None]:
    """Return the most urgent state other than OK in each interval (`bounds[index]`, `bounds[index + 1]`], or None."""
    states_by_index = defaultdict(set)
    for job in filter(unresolved.states.__contains__, jobs):
        for boundary, state in unresolved.states[job].items():
            if bounds[0] < boundary <= bounds[-1]:
                states_by_index[bisect_left(bounds, boundary) - 1].add(state)
        if (claims := unresolved.snapshot.get_signals(job).claims).all:
            for index, (low, high) in enumerate(pairwise(bounds)):
                if low < high and claims.list_active(low + 1, high):
                    states_by_index[index].add("waiting")
    states: list[str | None] = [None] * (len(bounds) - 1)
    for index, cell_states in states_by_index.items():
        states[index] = get_most_urgent_state(cell_states)
    return states


def _fill_ok_states(
    snapshot: ProjectSnapshot, job_sets: list[Sequence[str]], bounds: list[int], states_by_row: list[list[str | None]]
) -> None:
    """Replace None with "ok" in each interval of `bounds` where one of the row's jobs has a signal.

    The jobs of a row mostly have signals in the same intervals, so one job of each row is queried first.
    """
    for job_slice in (slice(1), slice(1, None)):
        rows_by_name: dict[str, list[str | None]] = {}
        unknown_indexes: set[int] = set()
        for jobs, states in zip(job_sets, states_by_row, strict=True):
            empty_indexes = [index for index, state in enumerate(states) if state is None]
            for job in jobs[job_slice] if empty_indexes else ():
                if not (extent := snapshot.get_signals(job).extent):
                    continue
                first_index, last_index = (bisect_left(bounds, boundary) - 1 for boundary in extent)
                start, end = bisect_left(empty_indexes, first_index), bisect_left(empty_indexes, last_index + 1)
                if start < end:
                    unknown_indexes.update((empty_indexes[start], empty_indexes[end - 1]))
                    rows_by_name |= dict.fromkeys(snapshot.reader.get_stored_names(job), states)
        if rows_by_name:
            offset = min(unknown_indexes)
            queried_bounds = bounds[offset : max(unknown_indexes) + 2]
            for name, index in snapshot.session.summaries.find_recorded_columns(list(rows_by_name), queried_bounds):
                rows_by_name[name][offset + index] = rows_by_name[name][offset + index] or "ok"


def _list_column_states(cells: list[Cell], edges: list[int]) -> list[str | None]:
    """Return each column's state. A cell of one instance also counts in the column where its window starts."""
    states: list[str | None] = []
    for cell in cells:
        if states and cell.first == cell.last and cell.first.window_start < edges[len(states)]:
            states[-1] = get_most_urgent_state(filter(None, (states[-1], cell.state)))
        states += [cell.state] * cell.width
    return states or [None] * (len(edges) - 1)


def _compute_unit_edges(zone: ZoneInfo, unit: Unit, start: int, end: int, limit: int) -> list[int]:
    """Return the edges of the last `limit` units that overlap the interval from `start` up to `end`."""
    edges = list(compute_unit_range(zone, end - 1, 0, unit))[::-1]
    while edges[-1] > start and len(edges) <= limit:
        edges.append(compute_unit_range(zone, edges[-1] - 1, 0, unit)[0])
    return edges[::-1]


@lru_cache(maxsize=512)
def _build_empty_cells(timeline: Timeline, edges: tuple[int, ...]) -> list[Cell]:
    cells = []
    for first, group in groupby(pairwise(edges), lambda column: timeline.find_after(column[0])):
        columns = list(group)
        end = columns[-1][1]
        last = first if first.boundary >= end else timeline.find_at_or_before(end)
        cells.append(Cell(len(columns), first, last, None))
    return cells
