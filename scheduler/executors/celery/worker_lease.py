"""A worker's lease: its row in the store, and the file through which the runners enforce its expiry."""

import logging
from collections.abc import Sequence
from pathlib import Path

from tidegate.scheduler.executors.local.runner.lease import Lease
from tidegate.scheduler.store import Session

log = logging.getLogger("tidegate")

# Fractions of the lease: unless it is renewed, steps get SIGTERM at two thirds and SIGKILL at five sixths.
_TERM_FRACTION = 2 / 3
_GRACE_FRACTION = 1 / 6
_RENEWAL_FRACTION = 1 / 15


class WorkerLease:
    """Each `worker_id` has its own file, so that a renewal never reaches an earlier lease's runners."""

    def __init__(self, directory: Path, worker_id: str, seconds: float) -> None:
        self.renewal_seconds = seconds * _RENEWAL_FRACTION
        self.is_lost = False
        self._worker_id, self._seconds = worker_id, seconds
        self._renew_at = 0.0
        path = directory / f"{worker_id}.lease"
        for previous_path in set(directory.glob("*.lease")) - {path}:
            previous_path.unlink()
        self.file = Lease(str(path), seconds * _GRACE_FRACTION)
        if not path.exists():
            path.touch(0o600)
            self.file.set_expiry(0)

    def renew_if_due(self, session: Session, queues: Sequence[str]) -> None:
        """Renew the lease for a worker that accepts `queues`, or set `is_lost` if the scheduler has ended it."""
        requested_at = Lease.read_clock()  # before the scheduler can have seen the renewal
        if self.is_lost or requested_at < self._renew_at:
            return
        if session.worker_claims.renew_lease(self._worker_id, queues):
            self.file.set_expiry(requested_at + self._seconds * _TERM_FRACTION)
            self._renew_at = requested_at + self.renewal_seconds
        else:
            log.warning("the scheduler has ended this worker's lease and marked its attempts lost; registering again")
            self.is_lost = True
            self.file.set_expiry(0)
