"""The scheduler's executor for the attempts that run on workers."""

import logging
import shlex
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast

from tidegate.scheduler.executors.celery.lease_monitor import LeaseMonitor
from tidegate.scheduler.executors.celery.restore_detector import RestoreDetector
from tidegate.scheduler.executors.protocol import Adoption
from tidegate.scheduler.executors.store_backed import POLL_SECONDS, StoreBackedExecutor
from tidegate.scheduler.model.attempts import AttemptResult, AttemptSpec
from tidegate.scheduler.store import Leadership, Store, get_queue_name
from tidegate.signals.time.durations import format_duration

if TYPE_CHECKING:
    from tidegate.scheduler.executors.celery.publisher import Publisher

log = logging.getLogger("tidegate")

WORKERS_LOCATION = "workers"

_UNSERVED_WARNING_DELAY_SECONDS = 2.0  # for workers that start together with the scheduler


class CeleryExecutor(StoreBackedExecutor):
    """Stores each attempt for one worker to claim. With no `broker_url`, it only waits for those already claimed."""

    def __init__(self, store: Store, leadership: Leadership, broker_url: str | None, state_directory: Path) -> None:
        super().__init__(store, leadership)
        self.accepts_all_attempts = bool(broker_url)
        self._broker = None
        if broker_url:
            from tidegate.scheduler.executors.celery.celery_app import Broker  # it needs an extra

            self._broker = Broker(broker_url)
        self._publisher: Publisher | None = None
        self._leases = LeaseMonitor()
        self._restore_detector = RestoreDetector(state_directory / "runners")
        self._next_check_at = 0.0
        self._unserved_since: dict[str, float | None] = {}  # by queue; None once it has been reported

    def select_location(self, spec: AttemptSpec) -> str | None:
        """Return the workers' location, or None if there is no broker."""
        return WORKERS_LOCATION if self._broker else None

    def adopt_attempts(self, specs: Sequence[AttemptSpec], is_restored: bool) -> Adoption:
        """Adopt the `specs` that have a queued row, and return the classification of the others."""
        with self._store.open_read_transaction() as session:
            stored_keys = {key for key, queue in session.remote_attempts.get_queues_by_key().items() if queue}
        self._running_keys = stored_keys & {spec.key for spec in specs}
        if stored_keys or self._broker:
            with self._store.open_fenced_transaction(self._leadership) as session:
                session.remote_attempts.remove_attempts(stored_keys - self._running_keys)
                is_restored = self._restore_detector.check_store(session, is_restored)
                if not self._broker:
                    self._running_keys -= session.remote_attempts.withdraw_unclaimed()
        if self._broker:
            from tidegate.scheduler.executors.celery.publisher import Publisher  # it needs an extra

            self._publisher = Publisher(self._broker, self._store.ensure_id())
        other_specs = [spec for spec in specs if spec.key not in self._running_keys]
        if is_restored:
            return Adoption(other_specs)
        # A row outlives its attempt unless it is withdrawn, so an attempt with no row has never started.
        return Adoption(
            [spec for spec in other_specs if spec.location != WORKERS_LOCATION],
            [spec for spec in other_specs if spec.location == WORKERS_LOCATION],
        )

    def collect_results(self) -> list[AttemptResult]:
        """Check the workers' leases if that is due, and return the new results."""
        if self.is_required and time.monotonic() >= self._next_check_at:
            self._next_check_at = time.monotonic() + POLL_SECONDS
            with self._report_errors("worker leases", "the leases of workers cannot be checked in the database"):
                self._check_workers()
        return super().collect_results()

    def close(self) -> None:
        """Write the pending changes, and stop the publisher."""
        super().close()
        if self._publisher:
            self._publisher.close()

    def _publish_attempts(self, specs: Sequence[AttemptSpec]) -> None:
        if self._publisher and specs:
            self._publisher.enqueue_messages({spec.key: get_queue_name(spec) for spec in specs})

    def _check_workers(self) -> None:
        with self._store.open_autocommit_session() as session:
            self._restore_detector.check_store(session)
            workers = session.remote_attempts.list_workers()
            expired_workers = self._leases.find_expired_workers(workers, time.monotonic())
            has_orphans = session.remote_attempts.has_orphaned_attempts()
            unclaimed = session.remote_attempts.get_queues_by_key(only_unclaimed=True)
            unserved = session.remote_attempts.find_unserved_queues() if unclaimed else {}
        if expired_workers or has_orphans:
            with self._store.open_fenced_transaction(self._leadership) as session:
                removed_workers = [worker for worker in expired_workers if session.remote_attempts.end_lease(worker)]
                session.remote_attempts.mark_orphaned_lost()
            for worker in removed_workers:
                lease = format_duration(worker.lease)
                log.warning("worker %s has been silent for %s; any attempts that it held are lost", worker.name, lease)
        if self._publisher:
            self._publisher.worker_counts = Counter(queue for worker in workers for queue in worker.queues)
            self._publisher.requeue_lost_messages(cast("dict[str, str]", unclaimed))
        self._report_unserved(set(unserved.values()))

    def _report_unserved(self, queues: set[str]) -> None:
        now = time.monotonic()
        self._unserved_since = {queue: self._unserved_since.get(queue, now) for queue in queues}
        for queue, since in self._unserved_since.items():
            if since is not None and now - since >= _UNSERVED_WARNING_DELAY_SECONDS:
                self._unserved_since[queue] = None
                log.warning(
                    "no worker serves the queue %s, so its steps wait; start one: %s",
                    queue,
                    shlex.join(["tidegate", "worker", "--queue", queue]),
                )
