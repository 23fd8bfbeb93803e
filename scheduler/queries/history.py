"""What really ran: the times and attempts of instances, from their recorded executions."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec import Struct

from tidegate.scheduler.model.batches import decode_batch
from tidegate.scheduler.model.formatting import format_id_range
from tidegate.scheduler.model.records import MARK_ACTIONS, Attempt, Execution
from tidegate.scheduler.project.selection import Selection, resolve_recorded_range
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.scheduler.queries.range_prefetch import iter_prefetched_ranges
from tidegate.scheduler.queries.status import list_statuses
from tidegate.signals.errors import InputError
from tidegate.signals.priority import get_priority_kind, parse_stamp
from tidegate.signals.schedule.instance import InstanceRange
from tidegate.signals.signal import format_execute_id

MAX_HISTORY_ROWS = 500_000


class HistoryRow(Struct, gc=False):
    """One execution of an instance. A time that has not come, or that `prune` has deleted, is None."""

    job: str
    instance: str
    state: str
    started_at: str | None
    ended_at: str | None
    wait_seconds: float | None  # from its fire time, or its request, to its start
    run_seconds: float | None  # from its start to its end, with retries
    attempts: int  # of all steps
    kind: str  # schedule, rerun, single or mark
    execute_id: str
    retries: int = 0  # among `attempts`; the runs after the split of a batch are not retries
    batch: str | None = None  # the ID range of its latest batch, whose members share their times and attempts
    pruned: bool = False


def list_history(
    snapshot: ProjectSnapshot, jobs: Sequence[str], selection: Selection, every_execution: bool
) -> list[HistoryRow]:
    """Return the rows of `jobs` in `selection`, by job and then in time order."""
    return [row for row, _ in iter_history(snapshot, jobs, selection, every_execution)]


def iter_history(
    snapshot: ProjectSnapshot, jobs: Sequence[str], selection: Selection, every_execution: bool
) -> Iterator[tuple[HistoryRow, Execution | None]]:
    """Yield each row with its execution. Raise `InputError` beyond `MAX_HISTORY_ROWS`."""
    row_count = 0
    ranges = (resolve_recorded_range(snapshot, job, selection) for job in jobs)
    for instance_range in iter_prefetched_ranges(snapshot, ranges):
        rows = read_range_history(snapshot, instance_range, every_execution)
        if (row_count := row_count + len(rows)) > MAX_HISTORY_ROWS:
            raise InputError(f"that is more than {MAX_HISTORY_ROWS:,} rows; select fewer jobs, or give --from and --to")
        yield from rows


def read_range_history(
    snapshot: ProjectSnapshot, instance_range: InstanceRange, every_execution: bool = False
) -> list[tuple[HistoryRow, Execution | None]]:
    """Return a row for the execution that set each signal in `instance_range`, or one for every execution."""
    executions = snapshot.reader.read_executions(*instance_range)
    attempts = group_attempts(snapshot, executions)
    executions_by_id = defaultdict(list)
    for execution in executions:
        executions_by_id[execution.instance_id].append(execution)
    rows: list[tuple[HistoryRow, Execution | None]] = []
    for status in list_statuses(snapshot, instance_range):
        candidates = executions_by_id[status.instance]
        # A duplicate fire has the priority of the signal too, and is discarded.
        owners = [item for item in candidates if item.priority == status.compete_priority and item.state != "discarded"]
        instance_rows: list[tuple[HistoryRow, Execution | None]] = [
            (_build_row(snapshot, execution, attempts[execution.boundary, execution.number]), execution)
            for execution in (candidates if every_execution else owners[-1:])
        ]
        if not owners:  # pruned, or claimed by a request that has not created its execution yet
            row = HistoryRow(
                status.job, status.instance, status.state, None, None, None, None, 0, status.kind, status.execute_id
            )
            row.pruned = status.status != "INITED"
            instance_rows.insert(0 if row.pruned else len(instance_rows), (row, None))
        rows += instance_rows
    return rows


def group_attempts(snapshot: ProjectSnapshot, executions: Sequence[Execution]) -> dict[tuple[int, int], list[Attempt]]:
    """Return the attempts that ran for each of `executions`, by boundary and number.

    `executions` belong to one job, and are in boundary order. The attempts of a batch count for each of its members.
    """
    attempts: dict[tuple[int, int], list[Attempt]] = {(item.boundary, item.number): [] for item in executions}
    if not executions:
        return attempts
    job, first, last = executions[0].job_id, executions[0].boundary, executions[-1].boundary
    earliest = min(decode_batch(item.batch).earliest if item.batch else item.boundary for item in executions)
    for attempt in snapshot.reader.read_attempts(job, earliest, last):
        boundaries = [attempt.boundary]
        if attempt.batch_last is not None:
            members = snapshot.get_timeline(job).list_between(
                max(first, attempt.boundary), min(last, attempt.batch_last)
            )
            boundaries = [member.boundary for member in members]
        for boundary in boundaries:
            if (key := (boundary, attempt.number)) in attempts:
                attempts[key].append(attempt)
    return attempts


def get_request_time(execution: Execution) -> float:
    """Return when `execution` fired, or when the scheduler accepted its request.

    A request creates the executions of a long range gradually, so their `requested_at` may be much later.
    """
    if execution.request is None:
        return execution.requested_at
    return min(execution.requested_at, parse_stamp(execution.priority) / 1_000_000)


def get_due_time(snapshot: ProjectSnapshot, execution: Execution) -> float:
    """Return the fire time of a scheduled `execution`, and the time of the request for any other."""
    if execution.request is not None:
        return get_request_time(execution)
    instance = snapshot.get_timeline(execution.job_id).find_at_or_before(execution.boundary)
    return min(instance.fires_at, execution.requested_at)


def get_start_time(execution: Execution, attempts: Sequence[Attempt]) -> float | None:
    """Return when `execution` first started. The split of a batch resets its `started_at`, but not its `attempts`."""
    return min((attempt.started_at for attempt in attempts), default=execution.started_at)


def find_marking_user(snapshot: ProjectSnapshot, execution: Execution) -> str | None:
    """Return who requested `execution` if it is a mark, or else None."""
    if execution.request is None or execution.started_at is not None or execution.state not in ("ok", "failed"):
        return None
    spec = snapshot.get_request_spec(execution.request)
    return spec.actor if spec and spec.action in MARK_ACTIONS else None


def compute_seconds(start: float | None, end: float | None) -> float | None:
    """Return the seconds from `start` to `end`, or None if either is None. A clock that stepped back gives 0."""
    return None if start is None or end is None else round(max(0.0, end - start), 3)


def format_timestamp(snapshot: ProjectSnapshot, job: str, timestamp: float | None) -> str | None:
    """Return `timestamp` in ISO 8601 with the offset of `job`, or None if it is None."""
    return None if timestamp is None else snapshot.get_timeline(job).format_iso(int(timestamp))


def _build_row(snapshot: ProjectSnapshot, execution: Execution, attempts: list[Attempt]) -> HistoryRow:
    job, started_at = execution.job_id, get_start_time(execution, attempts)
    is_mark = find_marking_user(snapshot, execution) is not None
    has_waited = not is_mark and execution.state not in ("skipped", "discarded")
    waited_until = execution.ended_at if started_at is None else started_at
    row = HistoryRow(
        job,
        execution.instance_id,
        execution.state,
        format_timestamp(snapshot, job, started_at),
        format_timestamp(snapshot, job, execution.ended_at),
        compute_seconds(get_due_time(snapshot, execution), waited_until) if has_waited else None,
        compute_seconds(started_at, execution.ended_at),
        len(attempts),
        "mark" if is_mark else get_priority_kind(execution.priority),
        format_execute_id(job, execution.instance_id, execution.number),
        sum(attempt.attempt > 1 for attempt in attempts),
    )
    if execution.batch and (batch := decode_batch(execution.batch)).size > 1:
        timeline = snapshot.get_timeline(job)
        row.batch = format_id_range(timeline.get_instance(batch.first).id, timeline.get_instance(batch.last).id)
    return row
