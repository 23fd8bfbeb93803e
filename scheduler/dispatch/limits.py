"""Concurrency limits, and the share of each that re-runs may hold."""

import sys

UNLIMITED = sys.maxsize


class ConcurrencyLimit:
    """The slots, a pool, a tenant's share, a job's `parallel` or a request's `--max-parallel`."""

    __slots__ = ("capacity", "held", "keeps_one_free", "last_was_rerun", "name", "rerun_quota", "reruns", "waiting")

    def __init__(self, name: str, capacity: int | None = None) -> None:
        self.name = name
        self.held = 0
        self.reruns = 0  # the part of `held` that re-runs hold
        self.last_was_rerun = False
        self.waiting = 0  # for a pool: the number of job queues that wait for it
        self.set_capacity(capacity)

    def set_capacity(self, capacity: int | None, keep_one_free: bool = False) -> None:
        """Set the capacity (None is unlimited) and the re-run quota, which is a quarter of it."""
        self.capacity = UNLIMITED if capacity is None else capacity
        self.rerun_quota = max(1, self.capacity // 4)
        self.keeps_one_free = keep_one_free

    def acquire(self, rerun: bool) -> None:
        """Take one unit, and count it against the re-run quota if `rerun` is set."""
        self.held += 1
        self.reruns += rerun
        self.last_was_rerun = rerun

    def release(self, rerun: bool) -> None:
        """Return one unit that was acquired with the same value of `rerun`."""
        self.held -= 1
        self.reruns -= rerun

    def is_full(self) -> bool:
        """Return whether all capacity is held."""
        return self.held >= self.capacity

    def can_admit_rerun(self, scheduled_ready: bool) -> bool:
        """Return whether a re-run may acquire capacity, given whether scheduled work is ready to use it."""
        free = self.capacity - self.held
        if self.reruns < self.rerun_quota:
            # Re-runs always get their quota, or continuous scheduled work would starve them.
            return free > 0 and not (scheduled_ready and self.last_was_rerun and self.capacity == 1)
        return not scheduled_ready and free > self.keeps_one_free

    def is_over_rerun_quota(self) -> bool:
        """Return whether re-runs hold capacity that they must yield to waiting scheduled work."""
        return self.reruns > self.rerun_quota or self.reruns >= self.capacity
