"""Detects the expiry of workers' leases."""

from collections.abc import Iterable

from tidegate.scheduler.store import WorkerRecord

_MAX_COUNTED_GAP_SECONDS = 1.0


class LeaseMonitor:
    """Measures the time since the scheduler first observed each worker's last renewal, on the scheduler's clock.

    The worker's own timer starts earlier, so its steps are always killed before the lease expires here.
    """

    def __init__(self) -> None:
        self._seconds_since_renewal: dict[tuple[str, int], float] = {}
        self._checked_at = 0.0

    def find_expired_workers(self, workers: Iterable[WorkerRecord], now: float) -> list[WorkerRecord]:
        """Return the `workers` whose lease has expired at the monotonic time `now`."""
        # While the scheduler could not reach the database, the workers may not have reached it either.
        elapsed, self._checked_at = min(now - self._checked_at, _MAX_COUNTED_GAP_SECONDS), now
        renewals = {(worker.id, worker.beat): worker for worker in workers}
        self._seconds_since_renewal = {
            renewal: self._seconds_since_renewal.get(renewal, -elapsed) + elapsed for renewal in renewals
        }
        return [worker for renewal, worker in renewals.items() if self._seconds_since_renewal[renewal] >= worker.lease]
