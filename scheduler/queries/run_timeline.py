"""The executions that ran in a range of wall-clock time, whichever windows they were for."""

from collections.abc import Sequence

from msgspec import Struct

from tidegate.scheduler.model.records import Execution
from tidegate.scheduler.model.wait_chain import WaitChain
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.scheduler.queries.history import get_due_time
from tidegate.scheduler.queries.history_summary import find_critical_path
from tidegate.scheduler.queries.wait_chain import find_deadline
from tidegate.signals.errors import InputError

MAX_EXECUTIONS = 50_000


class RecordedRun(Struct, gc=False):
    """An execution that has started. Times are Unix times."""

    job: str
    instance: str
    state: str
    is_requested: bool
    due_at: float
    started_at: float
    ended_at: float | None
    missed_deadline: float | None


class RunTimeline(Struct):
    runs: list[RecordedRun]
    critical_path: WaitChain | None


def build_run_timeline(snapshot: ProjectSnapshot, jobs: Sequence[str], start: float, end: float) -> RunTimeline:
    """Return what `jobs` ran from `start` to `end`. Raise `InputError` beyond `MAX_EXECUTIONS`."""
    jobs_by_stored_name = snapshot.reader.map_stored_names(jobs)
    names = None if len(jobs) == len(snapshot.jobs) else jobs_by_stored_name
    executions = snapshot.session.history.read_executions_during(start, end, names, MAX_EXECUTIONS + 1)
    if len(executions) > MAX_EXECUTIONS:
        raise InputError(f"more than {MAX_EXECUTIONS:,} executions ran in that range; shorten it, or select fewer jobs")
    executions = [execution for execution in executions if execution.job_id in jobs_by_stored_name]
    for execution in executions:
        execution.job_id = jobs_by_stored_name[execution.job_id]
    runs = [_build_run(snapshot, execution) for execution in executions]
    return RunTimeline(runs, find_critical_path(snapshot, executions))


def _build_run(snapshot: ProjectSnapshot, execution: Execution) -> RecordedRun:
    assert execution.started_at is not None
    deadline_at = find_deadline(snapshot, execution) if execution.request is None else None
    return RecordedRun(
        execution.job_id,
        execution.instance_id,
        execution.state,
        execution.request is not None,
        get_due_time(snapshot, execution),
        execution.started_at,
        execution.ended_at,
        deadline_at if deadline_at is not None and (execution.ended_at or snapshot.now) > deadline_at else None,
    )
