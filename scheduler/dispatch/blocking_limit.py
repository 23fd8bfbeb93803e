"""Finds the limit that keeps a ready execution queued."""

from collections.abc import Sequence

from tidegate.scheduler.dispatch.limits import ConcurrencyLimit
from tidegate.scheduler.dispatch.queue_entry import QueueEntry
from tidegate.scheduler.model.reasons import BlockingLimit, LimitScope


def find_blocking_limit(
    entry: QueueEntry, slots: ConcurrencyLimit, closed_to_reruns: Sequence[ConcurrencyLimit]
) -> BlockingLimit | None:
    """Return the narrowest limit that blocks `entry`, if any, since raising a wider one would not help."""
    if entry.job_queue is None:
        return None
    job, is_rerun = entry.job_state, entry.kind == "rerun"
    if not entry.has_permit:
        if not job.open:
            return BlockingLimit("job", "full", entry.job, job.parallel)
        if entry.request_state is not None and entry.request_state.limit.is_full():
            return BlockingLimit("request", "full", "", entry.request_state.limit.capacity)
        if is_rerun and not job.open_to_reruns:
            if job.scheduled_queue_count:
                permits = job.instance_permits
                return BlockingLimit("job", "rerun quota", entry.job, permits.capacity, permits.rerun_quota)
            return BlockingLimit("job", "reserved", entry.job, job.parallel)
    shared_limits: dict[LimitScope, ConcurrencyLimit | None] = {
        "pool": entry.pool,
        "tenant": job.tenant,
        "slots": slots,
    }
    for scope, limit in shared_limits.items():
        if limit is not None and limit.is_full():
            return BlockingLimit(scope, "full", limit.name, limit.capacity)
    if not is_rerun:
        return None
    for scope, limit in shared_limits.items():
        if limit is not None and limit in closed_to_reruns:
            return BlockingLimit(scope, "rerun quota", limit.name, limit.capacity, limit.rerun_quota)
    if slots.can_admit_rerun(scheduled_ready=False):
        return None
    return BlockingLimit("slots", "reserved", slots.name, slots.capacity)
