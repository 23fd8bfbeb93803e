"""Leadership of a SQLite store: locks on files beside it, and a named pipe that wakes the leader."""

import fcntl
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from sqlalchemy.engine.interfaces import DBAPICursor

from tidegate.scheduler.store.database import LEADER_LOCK_TIMEOUT_SECONDS, Batch
from tidegate.scheduler.store.sqlite.migration_marker import get_marker_path, reject_if_moved

RESULTS_BYTE = b"r"  # any other byte in the pipe announces a request


def open_private_file(path: Path) -> int:
    """Return a read-write descriptor of `path`, which is created with mode 0600 if it is missing."""
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o600)


class FileLeadership:
    def __init__(self, database_file: Path) -> None:
        database_file = database_file.resolve()
        self._leader_file = database_file.with_suffix(".leader")
        self._service_file = database_file.with_suffix(".service")
        self._pipe = database_file.with_suffix(".wake")
        self._marker = get_marker_path(database_file)
        self._leader_lock: int | None = None
        self._service_lock: int | None = None
        self._listener: threading.Thread | None = None
        self._cursor: DBAPICursor | None = None

    def acquire(self, on_wake: Callable[[], None], on_results: Callable[[], None] | None = None) -> bool:
        """Try to lock the leader file. Return whether this process is now the leader."""
        self._leader_lock = _try_lock(self._leader_file, fcntl.LOCK_EX)
        if self._leader_lock is None:
            return False
        if self._marker.exists():  # checked under the lock, which `migrate-store` holds
            self.release()
            reject_if_moved(self._marker)
            return False
        with suppress(FileExistsError):
            os.mkfifo(self._pipe, 0o600)
        pipe = os.open(self._pipe, os.O_RDWR)  # also for writing, so that it never reads as closed
        self._listener = threading.Thread(
            target=self._listen_for_wakeups, args=(pipe, on_wake, on_results or on_wake), name="wake", daemon=True
        )
        self._listener.start()
        return True

    def release(self) -> None:
        """Stop the listener thread and unlock the leader file, if this process holds it."""
        descriptor, self._leader_lock = self._leader_lock, None
        if descriptor is not None:
            self.wake_leader()
            if self._listener:
                self._listener.join(timeout=1)
            os.close(descriptor)

    def confirm_held(self) -> None:
        """Do nothing, because a file lock lasts as long as its process."""

    def begin_commit(self, cursor: DBAPICursor) -> None:
        """Begin a write transaction, with the leader's busy timeout."""
        if cursor is not self._cursor:
            cursor.execute(f"PRAGMA busy_timeout = {LEADER_LOCK_TIMEOUT_SECONDS * 1000}")
            self._cursor = cursor
        cursor.execute("BEGIN IMMEDIATE")

    def try_commit_at_once(self, cursor: DBAPICursor, batches: Sequence[Batch]) -> bool:
        """Return False, because SQLite cannot write several tables in one statement."""
        return False

    def has_leader(self) -> bool:
        """Return whether any process holds the leader lock."""
        return _is_locked(self._leader_file, fcntl.LOCK_SH)

    def wake_leader(self, byte: bytes = b"!") -> None:
        """Write `byte` to the leader's named pipe."""
        # With no reader there is no leader, and with a full pipe it is about to wake anyway.
        with suppress(OSError):
            pipe = os.open(self._pipe, os.O_WRONLY | os.O_NONBLOCK)
            try:
                os.write(pipe, byte)
            finally:
                os.close(pipe)

    def register_service(self) -> None:
        """Hold a shared lock on the service file until `close`."""
        self._service_lock = open_private_file(self._service_file)
        fcntl.flock(self._service_lock, fcntl.LOCK_SH)
        self.wake_leader()

    def is_service_running(self) -> bool:
        """Return whether any process holds the service lock."""
        return _is_locked(self._service_file, fcntl.LOCK_EX)

    def close(self) -> None:
        """Release the leader lock and the service lock."""
        self.release()
        if self._service_lock is not None:
            os.close(self._service_lock)
            self._service_lock = None

    def _listen_for_wakeups(self, pipe: int, on_wake: Callable[[], None], on_results: Callable[[], None]) -> None:
        with open(pipe, "rb", buffering=0) as pipe_file:
            while (data := pipe_file.read(4096)) and self._leader_lock is not None:
                (on_wake if data.strip(RESULTS_BYTE) else on_results)()


def _try_lock(path: Path, mode: int) -> int | None:
    descriptor = open_private_file(path)
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def _is_locked(path: Path, conflicting_mode: int) -> bool:
    if not path.exists():
        return False
    descriptor = _try_lock(path, conflicting_mode)
    if descriptor is not None:
        os.close(descriptor)
    return descriptor is None
