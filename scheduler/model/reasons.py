"""Why an execution does not start, as data, and the text that is stored and shown for it.

The stored text is the only record of an unmet `command` dependency, and `why` compares it with the output of
`format_wait_reason` and `format_expired_reason`. Rewording those for a condition requires a migration.
"""

from typing import Literal

from msgspec import Struct

from tidegate.dependency.readiness import WaitReason
from tidegate.scheduler.model.definitions import JobDefinition
from tidegate.signals.time.durations import format_duration

type LimitScope = Literal["job", "request", "pool", "tenant", "slots"]

_WAIT_MESSAGES = {
    "removed": "{} is no longer in the jobs file",
    "external": "{} is now external, so only `mark` finishes it",
    "undefined upstream": "waits for {}, which has no valid definition",
    "paused": "{} is paused",
    "premature": "it was fired by a clock that was ahead, and is not due yet",
    "stopping": "waits for the processes of the execution that it replaced to end",
    "upstream": "waits for {}",
    "condition": "waits for {}",
}

BATCH_GROWING_REASON = "is ready, and waits for more instances of its batch"
BATCH_SPLITTING_REASON = "its batch failed and was split; it runs only if another part succeeds"


class BlockingLimit(Struct, frozen=True):
    """The concurrency limit that keeps a ready execution queued."""

    scope: LimitScope
    # "rerun quota": re-runs have used their share. "reserved": the last unit is reserved for scheduled work.
    cause: Literal["full", "rerun quota", "reserved"]
    name: str  # of the job, pool or tenant
    capacity: int | None
    rerun_quota: int = 0


def format_wait_reason(reason: WaitReason, job: JobDefinition) -> str:
    """Return the `reason` text of an execution of `job` that is waiting."""
    subject = _describe_condition(reason, job) if reason.kind == "condition" else reason.job
    return _WAIT_MESSAGES[reason.kind].format(subject)


def format_waived_reason(reason: WaitReason, job: JobDefinition) -> str:
    """Return the `reason` text of an execution of `job` that starts although `reason` is unmet."""
    if reason.kind == "condition":
        return f"went ahead without {_describe_condition(reason, job)}"
    if not reason.required_count:
        return f"needs no instance of {reason.job}"
    ok_count = reason.required_count - len(reason.unmet)
    return f"went ahead with {ok_count} of {reason.required_count} instances of {reason.job}"


def format_expired_reason(reason: WaitReason, job: JobDefinition) -> str:
    """Return the `reason` text of an execution of `job` that fails because `reason.timeout` has expired."""
    assert reason.timeout is not None
    subject = _describe_condition(reason, job) if reason.kind == "condition" else f"{reason.job} {reason.unmet[0].id}"
    return f"gave up waiting for {subject} after max_wait of {format_duration(reason.timeout.max_wait)}"


def format_blocking_limit(limit: BlockingLimit | None) -> str:
    """Return why a ready execution has not started. `limit` is None if no limit blocks it."""
    if limit is None:
        return "it is in line for the next free slot"
    name, capacity = limit.name, limit.capacity
    if limit.cause == "rerun quota":
        subjects = {"job": f"the instances of {name}", "pool": f"pool {name}", "tenant": f"the share of tenant {name}"}
        subject = subjects.get(limit.scope, "the slots")
        if capacity == 1:
            return f"re-runs alternate with scheduled work in {subject}, and scheduled work is next"
        return f"re-runs hold their quarter of {subject} ({limit.rerun_quota}) while scheduled work is ready"
    if limit.cause == "reserved":
        if limit.scope == "job":
            return f"one instance of {name} ({capacity} at a time) is kept for scheduled work"
        return "the last slot is kept free for scheduled work"
    return {
        "job": f"{name} runs {'one instance' if capacity == 1 else f'{capacity} instances'} at a time",
        "request": f"its re-run is at --max-parallel {capacity}",
        "pool": f"pool {name} is full ({capacity})",
        "tenant": f"tenant {name} holds its share of the slots ({capacity})",
        "slots": "the only slot is busy" if capacity == 1 else f"all {capacity} slots are busy",
    }[limit.scope]


def _describe_condition(reason: WaitReason, job: JobDefinition) -> str:
    return job.waits[reason.condition_index].format_description(job.waits)
