"""Selection among runs of one kind, by priority, aging, feedback level and wait time."""

from collections.abc import Sequence

from tidegate.scheduler.dispatch.limits import ConcurrencyLimit
from tidegate.scheduler.dispatch.protocols import HeapItem, Queueable
from tidegate.scheduler.dispatch.resource_queue import (
    AGING_SECONDS,
    RequiredLimits,
    ResourceQueue,
    compute_effective_priority,
    compute_sort_key,
)

STARTS_PER_LONGEST_WAIT = 4


class SchedulingClass[E: Queueable]:
    """Runs that compete with each other, such as all scheduled runs, or the re-runs of one request."""

    __slots__ = ("_first_reason", "_starts_until_longest_wait", "resource_queues")

    def __init__(self, first_reason: str) -> None:
        self.resource_queues: dict[RequiredLimits, ResourceQueue[E]] = {}
        self._first_reason = first_reason
        self._starts_until_longest_wait = 0

    def acquire_resource_queue(self, limits: RequiredLimits) -> ResourceQueue[E]:
        """Return the resource queue for `limits`, and increment its reference count."""
        queue = self.resource_queues.get(limits) or self.resource_queues.setdefault(limits, ResourceQueue(limits))
        queue.job_queue_count += 1
        return queue

    def release_resource_queue(self, resource_queue: ResourceQueue[E]) -> None:
        """Decrement the reference count of `resource_queue`, and delete it at zero."""
        resource_queue.job_queue_count -= 1
        if not resource_queue.job_queue_count:
            del self.resource_queues[resource_queue.required_limits]

    def select_entry(self, now: float, closed_limits: Sequence[ConcurrencyLimit] = ()) -> E | None:
        """Return the entry to start, with its `reason` set. Entries that require any of `closed_limits` are skipped."""
        oldest = best = None
        for queue in self.resource_queues.values():
            if not queue.by_wait:
                continue
            for limit in queue.limits:
                if limit.held >= limit.capacity or limit in closed_limits:
                    break
            else:
                if oldest is None or best is None:
                    oldest, best = queue.by_wait[0], queue.find_best_item(now)
                else:
                    oldest = min(oldest, queue.by_wait[0])
                    best = min(compute_sort_key(best, now), compute_sort_key(queue.find_best_item(now), now))[2]
        if oldest is None or best is None:
            return None

        if self._starts_until_longest_wait:
            self._starts_until_longest_wait -= 1
        elif now - oldest[0] >= AGING_SECONDS:
            self._starts_until_longest_wait = STARTS_PER_LONGEST_WAIT - 1
            best = oldest
        entry = best[4].first
        entry.reason = self._describe_selection(best, oldest, now)
        return entry

    def _describe_selection(self, selected: HeapItem[E], oldest: HeapItem[E], now: float) -> str:
        entry = selected[4].first
        if now - selected[0] >= AGING_SECONDS:
            return f"Aging increased priority to {compute_effective_priority(selected, now)}"
        if entry.inherited or entry.priority < selected[3][0]:
            return f"Inherited priority {selected[3][0]} from work that waits for it"
        if entry.requested and entry.kind == "schedule":
            return "Scheduled work waits for this re-run"
        if selected is oldest:
            return self._first_reason
        if selected[3][0] > compute_effective_priority(oldest, now):
            return f"Highest priority ({selected[3][0]})"
        return "Shorter steps than others of its priority"


class RerunSchedulingClass[E: Queueable](SchedulingClass[E]):
    """The re-runs of one request."""

    __slots__ = ("entry_count", "limit")

    def __init__(self) -> None:
        super().__init__("First in line in its re-run")
        self.limit = ConcurrencyLimit("--max-parallel")
        self.entry_count = 0
