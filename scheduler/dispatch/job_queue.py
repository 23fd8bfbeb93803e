"""The queued entries of one job that differ only in their window."""

from collections.abc import Hashable
from heapq import heapify, heappop, heappush

from tidegate.scheduler.dispatch.protocols import HeapItem, Queueable
from tidegate.scheduler.dispatch.resource_queue import RequiredLimits
from tidegate.scheduler.dispatch.scheduling_class import SchedulingClass


class JobQueue[E: Queueable]:
    """Entries in window order. Only the first competes, so one heap update blocks or re-ranks them all."""

    __slots__ = (
        "_heap",
        "_priorities",
        "base_class",
        "first",
        "heap_item",
        "key",
        "kind",
        "priority",
        "resource_queue",
        "scheduling_class",
        "size",
        "started",
    )

    def __init__(self, key: Hashable, entry: E, scheduling_class: SchedulingClass[E], limits: RequiredLimits) -> None:
        self.key = key
        self.kind = entry.kind
        self.started = entry.has_permit
        self.base_class = self.scheduling_class = scheduling_class  # `move_to` changes only the latter
        self.resource_queue = scheduling_class.acquire_resource_queue(limits)
        self.heap_item: HeapItem[E] | None = None  # None while the job has no free instance permit
        self.first = entry
        self.priority = entry.priority  # the maximum in the queue: earlier entries inherit from later ones
        self.size = 0
        self._heap: list[tuple[int, int, E]] = []
        self._priorities: dict[int, int] = {}

    def release_resource_queue(self) -> None:
        """Leave the resource queue, and release the reference to it."""
        self.resource_queue.remove_job_queue(self)
        self.scheduling_class.release_resource_queue(self.resource_queue)

    def move_to(self, scheduling_class: SchedulingClass[E]) -> None:
        """Compete in `scheduling_class` from now on."""
        if scheduling_class is not self.scheduling_class:
            self.release_resource_queue()
            self.scheduling_class = scheduling_class
            self.resource_queue = scheduling_class.acquire_resource_queue(self.resource_queue.required_limits)

    def list_entries(self) -> list[E]:
        """Return the queued entries, in no particular order."""
        return [item[2] for item in self._heap if item[2].heap_item is item]

    def add_entry(self, entry: E) -> bool:
        """Add `entry`, and return whether this queue must be repositioned in its resource queue."""
        entry.heap_item = item = (entry.order, entry.sequence, entry)
        heappush(self._heap, item)
        self.size += 1
        priority = entry.priority
        self._priorities[priority] = self._priorities.get(priority, 0) + 1
        if self._heap[0] is not item and priority <= self.priority:
            return False
        self.first = self._heap[0][2]
        self.priority = max(priority, self.priority)
        return True

    def remove_entry(self, entry: E) -> None:
        """Remove `entry`, which must be queued here."""
        entry.heap_item = None
        self.size -= 1
        heap = self._heap
        if not self.size:
            return
        self._priorities[entry.priority] -= 1
        if not self._priorities[entry.priority]:
            del self._priorities[entry.priority]
            self.priority = max(self._priorities)
        # Dead items are dropped when they reach the top, or all at once when they outnumber the live ones.
        if len(heap) > 2 * self.size + 8:
            heap[:] = [item for item in heap if item[2].heap_item is item]
            heapify(heap)
        while heap[0][2].heap_item is not heap[0]:
            heappop(heap)
        self.first = heap[0][2]
