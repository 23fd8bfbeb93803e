"""`worker`: claim attempts and run them on this machine, under one lease after another."""

import fcntl
import itertools
import logging
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tidegate.scheduler.executors.celery.celery_app import Broker
from tidegate.scheduler.executors.celery.consumer import MessageConsumer
from tidegate.scheduler.executors.celery.worker_session import WorkerOptions, WorkerSession
from tidegate.scheduler.executors.local.runner_handle import read_boot_identity
from tidegate.scheduler.project.project import Project
from tidegate.scheduler.store import StoreError, open_private_file
from tidegate.signals.errors import InputError
from tidegate.signals.escaping import escape_unprintable

log = logging.getLogger("tidegate")

_RETRY_SECONDS = 0.5


class Worker:
    def __init__(self, project: Project, options: WorkerOptions) -> None:
        url = project.get_settings().broker
        if url is None:
            raise InputError("a worker needs a broker: set `broker: redis://...` in the jobs file, or $TIDEGATE_BROKER")
        self._project = project
        self._options = options
        self._broker = Broker(url)
        self._stop_request_count = 0

    def run(self) -> None:
        """Claim and run attempts until `stop`, and register again whenever the lease is lost."""
        self._broker.check_servers()
        store, options, consumer = self._project.get_store(create=True), self._options, MessageConsumer(self._broker)
        consumer.start(store.ensure_id(), options.queues)
        with _lock_worker_directory(self._project.state_dir / "workers") as directory:
            name = escape_unprintable(directory.name)
            log.info(
                "worker %s takes %d at once from %s, on %s",
                name,
                options.concurrency,
                ", ".join(options.queues),
                self._broker.name,
            )
            while worker_id := self._register_worker(
                escape_unprintable(f"{read_boot_identity().decode()}:{directory.resolve()}"), name
            ):
                session = WorkerSession(store, worker_id, options, self._project.path, directory, consumer)
                session.run(lambda: self._stop_request_count)

    def stop(self) -> None:
        """Drain at the first call, and terminate the running steps at the second. Safe from a signal handler."""
        self._stop_request_count += 1

    def _register_worker(self, worker_identity: str, name: str) -> str | None:
        """Return the new worker ID, retrying while the database is unavailable, or None after `stop`."""
        store, is_reported = self._project.get_store(), False
        while not self._stop_request_count:
            try:
                with store.open_autocommit_session() as session:
                    return session.worker_claims.register_worker(worker_identity, name, self._options.lease)
            except StoreError as error:
                if not is_reported:
                    log.error("%s", error)
                is_reported = True
                time.sleep(_RETRY_SECONDS)
        return None


@contextmanager
def _lock_worker_directory(parent: Path) -> Iterator[Path]:
    """Yield the first unlocked directory, so that a restarted worker finds its runners. Hosts may share `parent`."""
    parent.mkdir(mode=0o700, exist_ok=True)
    for number in itertools.count(1):
        directory = parent / f"{socket.gethostname()}-{number}"
        directory.mkdir(mode=0o700, exist_ok=True)
        lock_fd = open_private_file(directory / "lock")
        try:
            try:
                fcntl.flock(lock_fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            yield directory
            return
        finally:
            os.close(lock_fd)
