"""Traces a late or blocked instance to the cause that it shares with others."""

from collections.abc import Iterable
from typing import NamedTuple

from tidegate.scheduler.engine.entities import ActiveExecution, JobState
from tidegate.scheduler.engine.liveness import iter_awaited_executions
from tidegate.scheduler.engine.state import EngineState
from tidegate.scheduler.model.incidents import CauseKind
lazy from tidegate.scheduler.model.job_tree import get_root_name

_FAILED_STATES = ("failed", "cancelled", "skipped")


class Cause(NamedTuple):
    kind: CauseKind
    subject: str
    boundary: int = 0  # the instance of `subject` that has failed, or its oldest unfinished one
    step: str = ""  # of a warning


def find_failure(state: EngineState, instances: Iterable[tuple[JobState, int]]) -> Cause | None:
    """Return the failed instance among `instances` or among those that they wait for, at any depth."""
    instances = list(instances)
    executions = (job.executions[boundary] for job, boundary in instances if boundary in job.executions)
    awaited = (item for active in iter_awaited_executions(executions) for item in active.watching)
    for candidates in (instances, awaited):
        for job, boundary in candidates:
            if boundary not in job.executions and job.signals.get_state(boundary) in _FAILED_STATES:
                upstream = state.incidents.expired_waits.get((job.name, boundary))
                if upstream and upstream[0].signals.get_state(upstream[1]) in _FAILED_STATES:
                    return Cause("failure", upstream[0].name, upstream[1])
                return Cause("failure", job.name, boundary)
    return None


def find_cause(state: EngineState, job: JobState, boundary: int) -> Cause:
    """Return why the instance at `boundary` is not OK: a failure, a full limit, or the job that it last waits for."""
    if failure := find_failure(state, [(job, boundary)]):
        return failure
    late_job, active = job, job.executions.get(boundary)
    for awaited in iter_awaited_executions([active] if active else []):
        job, boundary = awaited.watching[-1] if awaited.watching else (awaited.job, awaited.instance.boundary)
        active = job.executions.get(boundary)
        if active is None or not active.watching:
            break
    if active and (limit := _get_shared_limit(state, active)):
        return Cause("limit", limit)
    if active is None and job is not late_job:  # it has not fired, as the other jobs of its group probably have not
        return Cause("delay", get_root_name(job.record.definition))
    return Cause("delay", job.name, next(iter(job.executions), 0))


def _get_shared_limit(state: EngineState, active: ActiveExecution) -> str | None:
    """Return the name of the full limit that `active` waits for, unless that is its job's own `parallel`."""
    if active.step_run is None or not active.step_run.is_waiting_for_slot:
        return None
    entry = active.step_run.queue_entry
    if not entry.has_permit and not entry.job_state.open:
        return None
    if entry.pool is not None and entry.pool.is_full():
        return f"pool {entry.pool.name}"
    tenant = entry.job_state.tenant
    return f"tenant {tenant.name}" if tenant is not None and tenant.is_full() else "slots"
