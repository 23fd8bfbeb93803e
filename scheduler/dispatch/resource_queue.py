"""Job queues that require the same limits, indexed by wait time and by priority."""

from bisect import bisect_left, insort
from heapq import heappop, heappush

from tidegate.scheduler.dispatch.limits import ConcurrencyLimit
from tidegate.scheduler.dispatch.protocols import HeapItem, Queueable, Rank, RankedQueue

AGING_SECONDS = 600.0

# The limits of the pool, the tenant and the request.
type RequiredLimits = tuple[ConcurrencyLimit | None, ConcurrencyLimit | None, ConcurrencyLimit | None]


def compute_effective_priority[E: Queueable](item: HeapItem[E], now: float) -> int:
    """Return the priority of `item`, plus one for every `AGING_SECONDS` that it has waited."""
    wait_seconds = now - item[0]
    return item[3][0] + int(wait_seconds // AGING_SECONDS) if wait_seconds >= AGING_SECONDS else item[3][0]


def compute_sort_key[E: Queueable](item: HeapItem[E], now: float) -> tuple[int, int, HeapItem[E]]:
    """Return a key whose minimum starts first: by effective priority, feedback level, then longest wait."""
    return -compute_effective_priority(item, now), -item[3][1], item


class ResourceQueue[E: Queueable]:
    """A full limit blocks the whole queue, so selection never scans blocked entries.
    Job queues of one rank age equally, so only the oldest of them can be selected.
    """

    __slots__ = (
        "_by_rank",
        "_ranks",
        "_serial",
        "_size",
        "by_wait",
        "job_queue_count",
        "limits",
        "pool",
        "required_limits",
    )

    def __init__(self, required_limits: RequiredLimits) -> None:
        self.required_limits = required_limits
        self.pool = required_limits[0]
        self.limits = [limit for limit in required_limits if limit is not None]
        self.job_queue_count = 0  # includes those that are removed until their job has a free instance permit
        self.by_wait: list[HeapItem[E]] = []  # a heap, as are those of `_by_rank`; the top of each is always live
        self._by_rank: dict[Rank, list[HeapItem[E]]] = {}
        self._ranks: list[Rank] = []  # sorted
        self._size = 0
        self._serial = 0

    def upsert_job_queue(self, job_queue: RankedQueue[E], level: int) -> None:
        """Insert or reposition `job_queue`, whose job has the feedback level `level`."""
        old_item = job_queue.heap_item
        first = job_queue.first
        self._serial += 1
        job_queue.heap_item = item = (
            first.enqueued_at,
            first.sequence,
            self._serial,
            (job_queue.priority, level),
            job_queue,
        )
        self._index_item(item)
        if old_item is not None:
            self._drop_item(old_item)
            return
        self._size += 1
        if self.pool is not None:
            self.pool.waiting += 1

    def remove_job_queue(self, job_queue: RankedQueue[E]) -> None:
        """Remove `job_queue` if it is present."""
        old_item = job_queue.heap_item
        if old_item is not None:
            job_queue.heap_item = None
            self._size -= 1
            if self.pool is not None:
                self.pool.waiting -= 1
            self._drop_item(old_item)

    def find_best_item(self, now: float) -> HeapItem[E]:
        """Return the item with the lowest sort key. The queue must not be empty."""
        best = self.by_wait[0]
        if now - best[0] < AGING_SECONDS:  # nothing has aged
            return self._by_rank[self._ranks[-1]][0]
        best_key = compute_sort_key(best, now)
        max_aging = -best_key[0] - best[3][0]
        for rank in reversed(self._ranks):
            if rank[0] + max_aging < -best_key[0]:
                break
            best_key = min(best_key, compute_sort_key(self._by_rank[rank][0], now))
        return best_key[2]

    def _index_item(self, item: HeapItem[E]) -> None:
        heappush(self.by_wait, item)
        rank_heap = self._by_rank.get(item[3])
        if rank_heap is None:
            self._by_rank[item[3]] = [item]
            insort(self._ranks, item[3])
        else:
            heappush(rank_heap, item)

    def _drop_item(self, old_item: HeapItem[E]) -> None:
        rank_heap = self._by_rank[old_item[3]]
        while rank_heap and rank_heap[0][4].heap_item is not rank_heap[0]:
            heappop(rank_heap)
        if not rank_heap:
            del self._by_rank[old_item[3]]
            del self._ranks[bisect_left(self._ranks, old_item[3])]
        by_wait = self.by_wait
        while by_wait and by_wait[0][4].heap_item is not by_wait[0]:
            heappop(by_wait)
        if len(by_wait) > 2 * self._size + 8:
            self.by_wait, self._by_rank, self._ranks = [], {}, []
            for item in by_wait:
                if item[4].heap_item is item:
                    self._index_item(item)
