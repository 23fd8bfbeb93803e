"""The signal cache of a snapshot, for queries that look up the same instance of many jobs."""

from collections import Counter
from typing import override

from tidegate.scheduler.store import Reader
from tidegate.signals.signal_cache import SignalCache

_JOBS_PER_PAGE_READ = 100  # reading one signal of this many jobs costs about as much as reading one job's page
_MIN_MISSES = 4
_MAX_PREFETCHED_BOUNDARIES = 8  # limits the extra cost for a query that goes on to read every page


class PrefetchingSignalCache(SignalCache):
    """It reads the signals of all jobs at a boundary in one query, after several jobs have had a cache miss there."""

    def __init__(self, reader: Reader) -> None:
        super().__init__(reader)
        self._reader = reader
        self._miss_counts: Counter[int] = Counter()
        self._prefetched_boundaries: set[int] = set()

    @override
    def prefetch_boundary(self, boundary: int) -> bool:
        if boundary in self._prefetched_boundaries:
            return True
        self._miss_counts[boundary] += 1
        has_enough_misses = self._miss_counts[boundary] >= max(_MIN_MISSES, len(self.jobs) // _JOBS_PER_PAGE_READ)
        if not has_enough_misses or len(self._prefetched_boundaries) == _MAX_PREFETCHED_BOUNDARIES:
            return False
        for signal in self._reader.read_signals_at(boundary):
            self.jobs[signal.job_id].put_signal(boundary, signal)
        self._prefetched_boundaries.add(boundary)
        return True

    @override
    def drop_cache(self) -> None:
        super().drop_cache()
        self._prefetched_boundaries.clear()
