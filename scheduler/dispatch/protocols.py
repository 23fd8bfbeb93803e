"""What the queues require of their contents. The contents refer back to the queues, which cannot import them."""

from typing import Protocol

type Rank = tuple[int, int]  # priority, feedback level
# Enqueue time, enqueue sequence, a serial number that keeps comparison from reaching the job queue, rank, job queue.
type HeapItem[E: Queueable] = tuple[float, int, int, Rank, RankedQueue[E]]


class Queueable(Protocol):
    """The fields of a `QueueEntry` that the queues use."""

    kind: str
    order: int
    priority: int
    inherited: bool
    requested: bool
    has_permit: bool
    enqueued_at: float
    sequence: int
    reason: str
    heap_item: object


class RankedQueue[E: Queueable](Protocol):
    """The fields of a `JobQueue` that a `ResourceQueue` uses."""

    first: E
    priority: int
    heap_item: HeapItem[E] | None
