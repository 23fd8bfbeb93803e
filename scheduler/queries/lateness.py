"""Selects the execution whose chain of waits explains why an instance is late or slow."""

from collections.abc import Sequence
from operator import itemgetter

from tidegate.scheduler.model.records import Execution
from tidegate.scheduler.model.wait_chain import WaitChain
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.scheduler.queries.history import (
    get_due_time,
)
from tidegate.scheduler.queries.wait_chain import build_wait_chain, compute_late_seconds
from tidegate.signals.schedule.instance import Instance

_MIN_EXPLAINED_SECONDS = 2.0  # for an OK instance that has missed no deadline


def explain_lateness(snapshot: ProjectSnapshot, job: str, instance: Instance) -> WaitChain | None:
    """Return the chain of an instance that is or was past its deadline, or is OK and was not quick, or else None."""
    execution = _find_deciding_execution(snapshot, job, instance)
    if not (execution and compute_late_seconds(snapshot, execution)):
        execution = snapshot.get_signal_execution(job, instance.boundary)
        if not (execution and execution.state == "ok" and execution.ended_at):
            return None
        if execution.ended_at - get_due_time(snapshot, execution) < _MIN_EXPLAINED_SECONDS:
            return None
    return build_wait_chain(snapshot, execution)


def explain_worst_lateness(snapshot: ProjectSnapshot, instances: Sequence[tuple[str, Instance]]) -> WaitChain | None:
    """Return the chain of the instance that is furthest past its deadline, or None if none is late."""
    late_executions = [
        (seconds, execution)
        for job, instance in instances
        if snapshot.get_job(job).deadline is not None
        and (execution := _find_deciding_execution(snapshot, job, instance))
        and (seconds := compute_late_seconds(snapshot, execution))
    ]
    return build_wait_chain(snapshot, max(late_executions, key=itemgetter(0))[1]) if late_executions else None


def _find_deciding_execution(snapshot: ProjectSnapshot, job: str, instance: Instance) -> Execution | None:
    """Return the first success of `instance`, since a later re-run does not make it late, or else its current one."""
    executions = snapshot.reader.read_executions(job, instance.boundary, instance.boundary)
    execution = next((item for item in executions if item.state == "ok"), None)
    execution = execution or snapshot.get_signal_execution(job, instance.boundary)
    return None if execution is None or execution.state == "skipped" else execution
