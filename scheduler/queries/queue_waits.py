"""Infers which limit or pause delayed the start of an execution whose upstreams were done.

The engine records no reason for a wait that has ended. So the limit is inferred from the attempts that were running
during the wait, and from today's pools and slots.
"""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from tidegate.scheduler.model.records import Attempt, Execution
from tidegate.scheduler.model.wait_chain import RecordedDelay
from tidegate.scheduler.project.snapshot import ProjectSnapshot

_SAMPLE_POSITIONS = (0.9, 0.5)  # the fractions of a wait at which the running attempts are examined
_AUDIT_ENTRY_LIMIT = 200


class QueueWait(NamedTuple):
    """The time from when the upstreams of `execution` were done until its start."""

    execution: Execution
    first_step: str | None
    start: float
    delay: RecordedDelay

    @property
    def sample_times(self) -> list[float]:
        return [self.start + self.delay.seconds * position for position in _SAMPLE_POSITIONS]


def explain_queue_waits(snapshot: ProjectSnapshot, waits: Sequence[QueueWait]) -> None:
    """Set the kind of each wait between readiness and start, with one scan of the attempts."""
    if not waits:
        return
    times = [*wait.sample_times for wait in waits]
    attempts = snapshot.session.history.read_attempts_running_at(times)
    for wait in waits:
        job = snapshot.get_job(wait.execution.job_id)
        if _is_job_paused(snapshot, wait):
            wait.delay.kind = "paused"
        elif not any(_record_exhausted_limit(snapshot, wait, attempts, time) for time in wait.sample_times):
            wait.delay.kind = "condition" if job.waits else "batch" if job.batch else "unexplained"


def _is_job_paused(snapshot: ProjectSnapshot, wait: QueueWait) -> bool:
    entries = snapshot.reader.read_audit_entries([wait.execution.job_id], _AUDIT_ENTRY_LIMIT)
    actions = (entry.action for entry in entries if entry.at <= wait.sample_times[0])
    return next((action for action in actions if action in ("pause", "unpause")), None) == "pause"


def _record_exhausted_limit(
    snapshot: ProjectSnapshot, wait: QueueWait, attempts: Sequence[Attempt], time: float
) -> bool:
    """Return whether a limit was exhausted at `time`, and if so describe it in the delay of `wait`."""
    execution, delay = wait.execution, wait.delay
    job, settings = snapshot.get_job(execution.job_id), snapshot.definitions.settings
    running = [attempt for attempt in attempts if attempt.started_at <= time < (attempt.ended_at or inf)]
    own = {attempt.boundary: attempt for attempt in running if attempt.job_id == job.name}
    pool = _get_pool(snapshot, job.name, wait.first_step or (job.steps[0].name if job.steps else ""))
    in_pool = [attempt for attempt in running if pool and _get_pool(snapshot, attempt.job_id, attempt.step) == pool]
    # Re-runs leave the last unit of a limit to scheduled work.
    reserved = int(execution.request is not None)
    if job.parallel and len(own) >= max(1, job.parallel - reserved):
        delay.kind, delay.count, holders = "parallel", job.parallel, list(own.values())
    elif settings and pool and len(in_pool) >= settings.pools.get(pool, inf):
        delay.kind, delay.name, delay.count, holders = "pool", pool, len(in_pool), in_pool
    elif settings and len(running) >= max(1, settings.slots - reserved):
        delay.kind, delay.count, holders = "slots", len(running), running
    else:
        return False
    holder = min(holders, key=lambda attempt: attempt.started_at)
    if holder.job_id in snapshot.jobs:
        delay.holder = f"{holder.job_id} {snapshot.get_timeline(holder.job_id).find_at_or_before(holder.boundary).id}"
    return True


def _get_pool(snapshot: ProjectSnapshot, job: str, step_name: str) -> str | None:
    steps = snapshot.get_job(job).steps if job in snapshot.jobs else ()
    return next((step.pool for step in steps if step.name == step_name), None)
