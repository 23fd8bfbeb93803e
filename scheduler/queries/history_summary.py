"""The summary of a range of history: totals by group, the runs that were slower than usual, and the critical path."""

import heapq
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import cache

from msgspec import Struct, field

from tidegate.scheduler.model.job_rollup import format_label, roll_up_jobs
from tidegate.scheduler.model.records import Execution
from tidegate.scheduler.model.wait_chain import WaitChain
from tidegate.scheduler.project.selection import Selection
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.scheduler.queries.history import HistoryRow, get_due_time, iter_history
from tidegate.scheduler.queries.wait_chain import build_wait_chain

MAX_LISTED_ROWS = 200  # of one job
_MAX_MIXED_ROWS = 50  # of several jobs
_MAX_LABELS = 20
_SLOW_RUN_COUNT = 5
_MIN_SLOW_SECONDS = 1.0
_SLOW_RATIO = 1.5


class HistoryTotals(Struct):
    """The totals of a job, a matrix or a group. The run of a batch counts once."""

    label: str
    states: dict[str, int] = field(default_factory=dict)
    retries: int = 0
    run_seconds: float = 0.0
    longest_run_seconds: float | None = None
    longest_wait_seconds: float | None = None
    last_ended_at: str | None = None

    def add_row(self, row: HistoryRow, is_new_run: bool) -> None:
        """Count `row`, and its run if `is_new_run`."""
        self.states[row.state] = self.states.get(row.state, 0) + 1
        if is_new_run:
            self.retries += row.retries
            self.run_seconds = round(self.run_seconds + (row.run_seconds or 0), 3)
        if row.run_seconds is not None:
            self.longest_run_seconds = max(self.longest_run_seconds or 0, row.run_seconds)
        if row.wait_seconds is not None:
            self.longest_wait_seconds = max(self.longest_wait_seconds or 0, row.wait_seconds)
        if row.ended_at:
            self.last_ended_at = max(row.ended_at, self.last_ended_at or row.ended_at, key=datetime.fromisoformat)


class SlowRun(Struct):
    row: HistoryRow
    usual_seconds: float


class HistorySummary(Struct):
    job_count: int
    totals: HistoryTotals
    rows: list[HistoryRow]  # empty if there are too many to list
    groups: list[HistoryTotals]  # those with failures first, and then those with the longest runs
    slow_runs: list[SlowRun]
    critical_path: WaitChain | None


def summarize_history(
    snapshot: ProjectSnapshot, jobs: Sequence[str], selection: Selection, every_execution: bool
) -> HistorySummary:
    """Return the summary of the rows that `list_history` has for the same arguments."""
    history = list(iter_history(snapshot, jobs, selection, every_execution))
    names = list(dict.fromkeys(row.job for row, _ in history))
    groups: dict[str, HistoryTotals] = {}
    for label, members in roll_up_jobs(names, snapshot.definitions.jobs, _MAX_LABELS).items():
        groups |= dict.fromkeys(members, HistoryTotals(format_label(label, members)))
    totals = HistoryTotals("all")
    runs: dict[tuple[str, str, int | None], HistoryRow] = {}
    for row, execution in history:
        run_key = (row.job, row.batch or row.instance, execution.number if execution else None)
        for target in (totals, groups[row.job]):
            target.add_row(row, run_key not in runs)
        runs.setdefault(run_key, row)
    row_limit = MAX_LISTED_ROWS if len(names) == 1 else _MAX_MIXED_ROWS
    return HistorySummary(
        len(names),
        totals,
        [row for row, _ in history] if len(history) <= row_limit else [],
        sorted(
            {id(group): group for group in groups.values()}.values(),
            key=lambda group: ("failed" not in group.states, -group.run_seconds),
        ),
        _find_slow_runs(snapshot, runs.values()),
        find_critical_path(snapshot, (execution for _, execution in history if execution)),
    )


def find_critical_path(snapshot: ProjectSnapshot, executions: Iterable[Execution]) -> WaitChain | None:
    """Return the chain of the started execution that took longest from due to end, or None if none has started."""
    slowest = max(
        (execution for execution in executions if execution.started_at is not None),
        key=lambda execution: (execution.ended_at or snapshot.now) - get_due_time(snapshot, execution),
        default=None,
    )
    return None if slowest is None else build_wait_chain(snapshot, slowest)


def _find_slow_runs(snapshot: ProjectSnapshot, rows: Iterable[HistoryRow]) -> list[SlowRun]:
    """Return the runs that exceeded the median of their job by the most seconds."""
    get_median = cache(snapshot.reader.get_median_duration)
    slow_runs = [
        SlowRun(row, round(usual, 3))
        for row in rows
        if (row.run_seconds or 0) >= _MIN_SLOW_SECONDS
        and (usual := get_median(row.job)) is not None
        and (row.run_seconds or 0) >= max(usual * _SLOW_RATIO, usual + _MIN_SLOW_SECONDS)
    ]
    return heapq.nlargest(_SLOW_RUN_COUNT, slow_runs, key=lambda run: (run.row.run_seconds or 0) - run.usual_seconds)
