"""A cache of signals by job and boundary. It reads storage by page, and overlays the claims."""

import weakref
from collections.abc import Iterable
from typing import Protocol

from tidegate.signals.claims import ClaimSet
from tidegate.signals.schedule.instance import Period
from tidegate.signals.schedule.instance_ids import PERIOD_SECONDS
from tidegate.signals.signal import Signal, Stamps

_PAGE_INSTANCES = 128


class SignalSource(Protocol):
    """Read access to stored signals."""

    def read_signals(self, job: str, first: int, last: int) -> Iterable[Signal]:
        """Return the signals of `job` whose boundaries are in [first, last]."""

    def get_extent(self, job: str) -> tuple[int, int] | None:
        """Return the lowest and highest boundary that has a signal, or None."""

    def read_stamps(self, job: str) -> Iterable[Stamps]:
        """Return the stamps of all signals of `job`, in any order."""


class JobSignalCache:
    def __init__(self, cache: SignalCache, job: str, period: Period, extent: tuple[int, int] | None) -> None:
        self.claims = ClaimSet()
        self.extent = extent
        self._cache: SignalCache = weakref.proxy(cache)  # avoids a cycle, so refcounting frees the cache
        self._job = job
        self._page_seconds = _PAGE_INSTANCES * PERIOD_SECONDS[period]
        self._signals: dict[int, Signal | None] = {}
        self._loaded_pages: set[int] = set()

    def get(self, boundary: int) -> Signal | None:
        """Return the signal at `boundary`, ignoring any claim that supersedes it, or None."""
        signal = self._signals.get(boundary)
        if signal is None and self.extent and self.extent[0] <= boundary <= self.extent[1]:
            page = boundary // self._page_seconds
            if page not in self._loaded_pages:
                if not self._cache.prefetch_boundary(boundary):
                    self._read_page(page)
                return self._signals.get(boundary)
        return signal

    def get_state(self, boundary: int) -> str | None:
        """Return the instance's result, "open" while it is unfinished or claimed, or None if it has no signal."""
        if self.claims.all and self.claims.find_active(boundary):
            return "open"
        signal = self._signals.get(boundary) or self.get(boundary)
        return signal.state if signal else None

    def put_signal(self, boundary: int, signal: Signal | None) -> None:
        """Cache `signal` at `boundary`, and extend `extent` to include it. None records that there is no signal."""
        self._signals[boundary] = signal
        self._cache.cached_count += 1
        if self.extent is None:
            self.extent = (boundary, boundary)
        elif boundary > self.extent[1]:
            self.extent = (self.extent[0], boundary)
        elif boundary < self.extent[0]:
            self.extent = (boundary, self.extent[1])

    def get_recorded_extent(self) -> tuple[int, int] | None:
        """Return the lowest and highest boundary that has a signal or a claim, or None."""
        if not self.claims.all:
            return self.extent
        first, last = self.claims.all[0].first, self.claims.all[-1].last
        return (min(first, self.extent[0]), max(last, self.extent[1])) if self.extent else (first, last)

    def drop_cache(self) -> None:
        """Discard the cached signals, so that they are read from the source again."""
        self._signals = {}
        self._loaded_pages = set()

    def _read_page(self, page: int) -> None:
        first = page * self._page_seconds
        previous_count = len(self._signals)
        for signal in self._cache.source.read_signals(self._job, first, first + self._page_seconds - 1):
            self._signals.setdefault(signal.boundary, signal)  # the cached signal may be newer
        self._loaded_pages.add(page)
        self._cache.cached_count += len(self._signals) - previous_count + 1


class SignalCache:
    """The signals of all jobs. It implements `InstanceStateSource` for the dependency rules."""

    def __init__(self, signal_source: SignalSource) -> None:
        self.source = signal_source
        self.jobs: dict[str, JobSignalCache] = {}
        self.cached_count = 0

    def open_job(self, job: str, period: Period) -> JobSignalCache:
        """Return the cache of `job`, creating it on first use."""
        if job not in self.jobs:
            self.jobs[job] = JobSignalCache(self, job, period, self.source.get_extent(job))
        return self.jobs[job]

    def get_state(self, job: str, boundary: int) -> str | None:
        """Return the state of the instance of `job` at `boundary`, or None if it has no signal or claim."""
        return self.jobs[job].get_state(boundary)

    def prefetch_boundary(self, boundary: int) -> bool:
        """Handle a cache miss, and return whether every job's signal at `boundary` is now cached. This caches none."""
        return False

    def get_earliest_boundary(self, job: str) -> int | None:
        """Return the lowest boundary of `job` that has a signal or a claim, or None."""
        extent = self.jobs[job].get_recorded_extent()
        return extent[0] if extent else None

    def get_latest_boundary(self, job: str) -> int | None:
        """Return the highest boundary of `job` that has a signal or a claim, or None."""
        extent = self.jobs[job].get_recorded_extent()
        return extent[1] if extent else None

    def drop_cache(self) -> None:
        """Evict all signals. Call this only after every change has been committed."""
        for signals in self.jobs.values():
            signals.drop_cache()
        self.cached_count = 0
