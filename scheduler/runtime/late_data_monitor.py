"""Submits the requests of `recheck` and `auto_repair` for a service."""

import logging
import time

from tidegate.scheduler.model.changes import ChangeSet
from tidegate.scheduler.runtime.event_loop import EventLoop
from tidegate.signals.errors import TidegateError
lazy from tidegate.scheduler.queries.late_data import plan_automatic_requests

log = logging.getLogger("tidegate")

LATE_DATA_POLL_SECONDS = 1.0
_PAUSE_PER_CPU_SECOND = 50  # planning holds the GIL, so it gets at most 2% of the time
_ERROR_PAUSE_SECONDS = 60.0


class LateDataMonitor:
    def __init__(self, event_loop: EventLoop) -> None:
        self._event_loop = event_loop
        self._is_enabled = False
        self._paused_until = 0.0

    def handle_changes(self, changes: ChangeSet) -> None:
        """Enable planning only while a loaded job has one of the two keys."""
        if changes.loaded:
            jobs = (job.record.definition for job in self._event_loop.engine.jobs.values() if not job.record.removed)
            self._is_enabled = any(job.recheck or job.auto_repair for job in jobs)

    def poll_due_requests(self) -> None:
        """Call `submit_due_requests` from a timer thread, unless the last call was too recent for its cost."""
        if time.monotonic() < self._paused_until:
            return
        cpu_before = time.thread_time()
        try:
            self.submit_due_requests()
            pause_seconds = (time.thread_time() - cpu_before) * _PAUSE_PER_CPU_SECOND
        except (TidegateError, OSError) as error:
            log.error("`recheck` and `auto_repair` are tried again in a minute: %s", error)
            pause_seconds = _ERROR_PAUSE_SECONDS
        self._paused_until = time.monotonic() + pause_seconds

    def submit_due_requests(self) -> bool:
        """Store the requests that are due, and return whether there were any."""
        event_loop = self._event_loop
        if not (self._is_enabled and event_loop.engine.dispatching):
            return False
        with event_loop.project.open_snapshot() as snapshot:
            specs = plan_automatic_requests(snapshot)
        if specs:
            # In one transaction, so that a job's re-check waits for that of its upstream.
            with event_loop.project.get_store().open_write_transaction() as session:
                for spec in specs:
                    session.requests.insert_request(spec, snapshot.now)
            event_loop.notify_pending_requests()
        return bool(specs)
