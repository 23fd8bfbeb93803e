"""The rows of the overview's grid: a job, or a group or matrix with the most urgent state of its jobs."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

from tidegate.scheduler.model.batches import decode_batch
from tidegate.scheduler.model.job_tree import JobTreeNode
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.scheduler.queries.diagnosis import diagnose_staleness
from tidegate.scheduler.queries.job_filters import StateSummary, split_by_urgency, summarize_states
from tidegate.scheduler.queries.status_grid import Cell, build_merged_rows, get_most_urgent_state
from tidegate.scheduler.queries.tolerated_failures import list_tolerated_boundaries
from tidegate.scheduler.queries.unresolved_instances import UnresolvedInstances
from tidegate.signals.schedule.instance import InstanceRange
from tidegate.signals.schedule.timeline import Timeline

MAX_CHILD_ROWS = 100
_MAX_STALE_DIAGNOSES = 40
_MAX_BATCH_LOOKUP_INSTANCES = 3000  # for one page; beyond it, only unfinished batches are shown


class RowEntry(NamedTuple):
    """A row's position in the tree, before its cells are read."""

    node: JobTreeNode
    ancestors: tuple[JobTreeNode, ...]
    is_open: bool = False  # its children follow, and it has no cells
    omitted_jobs: list[str] | None = None  # if set, the row represents the children of `node` that are not listed

    @property
    def jobs(self) -> list[str]:
        """The jobs that the row represents."""
        return self.omitted_jobs or self.node.jobs


class GridCell(NamedTuple):
    width: int  # in columns
    state: str | None
    exists: bool  # False if it is wholly before the `start` or after the `end` of each job
    first_id: str = ""  # empty if its jobs have different schedules
    last_id: str = ""
    detail: str = ""  # its batch, and why it is stale
    batch: int | None = None  # the first boundary of its batch
    has_tolerated_failure: bool = False


class GridRow(NamedTuple):
    entry: RowEntry
    summary: StateSummary
    cells: list[GridCell]


def list_row_entries(
    unresolved: UnresolvedInstances,
    nodes: list[JobTreeNode],
    is_open: Callable[[JobTreeNode], bool],
    selector: str,
    ancestors: tuple[JobTreeNode, ...] = (),
) -> Iterator[RowEntry]:
    """Yield the visible rows. An open node lists `MAX_CHILD_ROWS` children, or all if `selector` is its name."""
    for node in nodes:
        if not (node.children and is_open(node)):
            yield RowEntry(node, ancestors)
            continue
        yield RowEntry(node, ancestors, is_open=True)
        limit = len(node.children) if node.name == selector else MAX_CHILD_ROWS
        children, omitted_jobs = split_by_urgency(unresolved, node.children, limit)
        yield from list_row_entries(unresolved, children, is_open, selector, (*ancestors, node))
        if omitted_jobs:
            yield RowEntry(node, (*ancestors, node), omitted_jobs=omitted_jobs)


def build_grid_rows(unresolved: UnresolvedInstances, entries: list[RowEntry], edges: list[int]) -> list[GridRow]:
    """Return the row of each of `entries`, for the columns between `edges`."""
    snapshot = unresolved.snapshot
    job_sets: dict[tuple[int, Timeline], list[str]] = defaultdict(list)
    for index, entry in enumerate(entries):
        for job in () if entry.is_open else entry.jobs:
            job_sets[index, snapshot.get_timeline(job)].append(job)
    layers_by_index = defaultdict(list)
    annotator = _CellAnnotator(unresolved)
    merged_rows = build_merged_rows(unresolved, list(job_sets.values()), edges)
    for ((index, _), jobs), cells in zip(job_sets.items(), merged_rows, strict=True):
        layer = _clip_to_active_ranges(snapshot, jobs, cells)
        if entries[index].node.kind == "job":
            annotator.annotate_cells(jobs[0], cells, layer)
            _mark_tolerated_failures(snapshot, jobs[0], cells, layer)
        layers_by_index[index].append(layer)
    return [
        GridRow(entry, summarize_states(unresolved, entry.jobs), _overlay_layers(layers_by_index[index]))
        for index, entry in enumerate(entries)
    ]


def _clip_to_active_ranges(snapshot: ProjectSnapshot, jobs: list[str], cells: list[Cell]) -> list[GridCell]:
    """Return `cells` without the instances that are outside the `start` and `end` of each of `jobs`."""
    timeline, clipped = snapshot.get_timeline(jobs[0]), []
    low, high = cells[0].first.boundary, cells[-1].last.boundary
    active_ranges = {(job.start, job.end) for job in map(snapshot.get_job, jobs)}
    bounds = [(low if start is None else start, high if end is None else end) for start, end in active_ranges]
    if any(start <= low and high <= end for start, end in bounds):
        return [GridCell(width, state, True, first.id, last.id) for width, first, last, state in cells]
    for width, first, last, state in cells:
        overlaps = [(max(start, first.boundary), min(end, last.boundary)) for start, end in bounds]
        if overlaps := [(start, end) for start, end in overlaps if start <= end and timeline.count_between(start, end)]:
            first = timeline.find_at_or_after(min(start for start, _ in overlaps))
            last = timeline.find_at_or_before(max(end for _, end in overlaps))
        clipped.append(GridCell(width, state, bool(overlaps or state), first.id, last.id))
    return clipped


def _mark_tolerated_failures(
    snapshot: ProjectSnapshot, job: str, cells: list[Cell], grid_cells: list[GridCell]
) -> None:
    """Set `has_tolerated_failure` in those of `grid_cells` that are OK and have an instance with one."""
    span = InstanceRange(job, cells[0].first.boundary, cells[-1].last.boundary)
    for boundary in list_tolerated_boundaries(snapshot, span):
        index = bisect_left(cells, boundary, key=lambda cell: cell.last.boundary)
        if cells[index].state == "ok":
            grid_cells[index] = grid_cells[index]._replace(has_tolerated_failure=True)


def _overlay_layers(layers: list[list[GridCell]]) -> list[GridCell]:
    """Return cells that end wherever a cell of any of `layers` ends, each with the most urgent state above it."""
    if len(layers) == 1:
        return layers[0]
    ends_by_layer = [list(accumulate(cell.width for cell in layer)) for layer in layers]
    merged = []
    for start, end in pairwise(sorted({0, *(*ends for ends in ends_by_layer)})):
        cells = [layer[bisect_left(ends, end)] for layer, ends in zip(layers, ends_by_layer, strict=True)]
        state = get_most_urgent_state(cell.state for cell in cells if cell.state)
        merged.append(GridCell(end - start, state, any(cell.exists for cell in cells)))
    return merged


class _CellAnnotator:
    """Adds batches and causes of staleness to cells, within a budget of queries for the whole page."""

    def __init__(self, unresolved: UnresolvedInstances) -> None:
        self._snapshot = unresolved.snapshot
        self._remaining_diagnoses = _MAX_STALE_DIAGNOSES
        self._remaining_instances = _MAX_BATCH_LOOKUP_INSTANCES

    def annotate_cells(self, job: str, cells: list[Cell], grid_cells: list[GridCell]) -> None:
        """Replace those of `grid_cells` that are one instance, and are stale or in a batch."""
        snapshot, batches = self._snapshot, self._read_batches(job, cells)
        if not batches and job not in snapshot.stale:
            return
        for index, cell in enumerate(cells):
            if cell.first != cell.last:
                continue
            details, batch = [], None
            if (batch_json := batches.get(cell.first.boundary)) and (record := decode_batch(batch_json)).size > 1:
                details.append(f"in a batch of {record.size:,}")
                batch = record.first
            if cell.state == "stale" and self._remaining_diagnoses:
                self._remaining_diagnoses -= 1
                if diagnosis := diagnose_staleness(snapshot, job, cell.first):
                    details.append(diagnosis.detail)
            if details:
                grid_cells[index] = grid_cells[index]._replace(detail="; ".join(details), batch=batch)

    def _read_batches(self, job: str, cells: list[Cell]) -> dict[int, str | None]:
        """Return the `batch` of the execution that set each signal, by boundary."""
        snapshot = self._snapshot
        if snapshot.get_job(job).batch is None or not any(cell.first == cell.last for cell in cells):
            return {}
        first, last = cells[0].first.boundary, cells[-1].last.boundary
        self._remaining_instances -= snapshot.get_timeline(job).count_between(first, last)
        if self._remaining_instances < 0:
            return {boundary: execution.batch for boundary, execution in snapshot.get_owners(job).items()}
        get_signal = snapshot.get_signals(job).get
        return {
            execution.boundary: execution.batch
            for execution in snapshot.reader.read_executions(job, first, last)
            if (signal := get_signal(execution.boundary)) and signal.compete_priority == execution.priority
        }
