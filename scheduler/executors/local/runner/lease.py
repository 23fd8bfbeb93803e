"""A worker's lease as its runners see it."""

from __future__ import annotations

import os
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .processes import Termination
    from .wire import Result

LEASE_EXPIRED: Result = (b"lost", None, "ended, because its worker died, froze or lost the database")


class Lease:
    """A worker's right to run attempts. Its runners enforce it, since they continue when it is killed or frozen.

    The file's modification time is when steps get TERM, on the clock of `read_clock`; KILL follows `grace_seconds`
    later. Setting a time is atomic, and works on a full disk.
    """

    def __init__(self, path: str, grace_seconds: float) -> None:
        self.path, self.grace_seconds = path, grace_seconds

    @staticmethod
    def read_clock() -> float:
        """Return seconds on a clock that includes system suspension and cannot be set."""
        return time.clock_gettime(time.CLOCK_BOOTTIME)

    def set_expiry(self, expires_at: float) -> None:
        """Make the lease expire at `expires_at`, on the clock of `read_clock`."""
        os.utime(self.path, (expires_at, expires_at))

    def get_seconds_left(self) -> float:
        """Return the time until expiry, which is negative afterwards and when the file has been removed."""
        try:
            return os.stat(self.path).st_mtime - self.read_clock()
        except OSError:
            return -self.grace_seconds

    def limit_kill_time(self, termination: Termination) -> None:
        """Make `termination` send KILL by the end of the grace period, even if `kill_after` is longer."""
        termination.kill_at = min(termination.kill_at, time.monotonic() + self.get_seconds_left() + self.grace_seconds)
