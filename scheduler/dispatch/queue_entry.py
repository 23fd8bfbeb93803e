"""The dispatcher's record of one execution."""

from typing import Any

from tidegate.scheduler.dispatch.job_queue import JobQueue
from tidegate.scheduler.dispatch.job_state import JobDispatchState
from tidegate.scheduler.dispatch.limits import ConcurrencyLimit
from tidegate.scheduler.dispatch.scheduling_class import RerunSchedulingClass


class QueueEntry:
    """One execution's dispatch state. Callers read `owner`, `priority` and `reason`; other fields are internal."""

    __slots__ = (
        "enqueued_at",
        "has_permit",
        "heap_item",
        "inherited",
        "job",
        "job_queue",
        "job_state",
        "kind",
        "order",
        "owner",
        "pool",
        "pools_held",
        "priority",
        "reason",
        "request",
        "request_state",
        "requested",
        "sequence",
        "slots_held",
    )

    job_state: JobDispatchState[QueueEntry]
    # Set on enqueue. `sequence` orders the entries that have the same `enqueued_at`.
    pool: ConcurrencyLimit | None
    enqueued_at: float
    sequence: int

    def __init__(self, owner: Any, job: str, kind: str, request: int, order: int, priority: int) -> None:
        self.owner = owner
        self.job = job
        self.kind = kind  # "rerun", "schedule" or "single"; priority inheritance may change it
        self.request = request
        self.requested = kind == "rerun"  # its request's limit applies even after `kind` changes
        self.order = order
        self.priority = priority
        self.reason = ""
        self.inherited = False
        self.has_permit = False
        self.slots_held = 0
        self.pools_held: tuple[ConcurrencyLimit, ...] = ()
        self.request_state: RerunSchedulingClass[QueueEntry] | None = None
        self.job_queue: JobQueue[QueueEntry] | None = None
        self.heap_item: object = None  # its live item in the heap of `job_queue`
