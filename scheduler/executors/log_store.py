"""Reads an attempt's log: a local file, or chunks in the database if a worker ran it."""

from collections.abc import Iterable
from pathlib import Path

from tidegate.scheduler.executors.local.runner.wire import BACKGROUND_SUFFIX
from tidegate.scheduler.store import Store
from tidegate.signals.escaping import escape_unprintable

POD_STATUS_SUFFIX = ".pod"  # of the file beside a log that says what a Kubernetes attempt waits for


class LogStore:
    """Each `path` comes from `build_log_path`. An attempt that has printed nothing has an empty log."""

    def __init__(self, logs_directory: Path, store: Store) -> None:
        self._directory, self._store = logs_directory, store

    def read_bytes(self, path: str, offset: int, limit: int) -> bytes:
        """Return at most `limit` bytes from `offset`, and none only at the current end of the log."""
        try:
            with open(self._directory / path, "rb") as file:
                file.seek(offset)
                return file.read(limit)
        except FileNotFoundError:
            with self._store.open_read_transaction() as session:
                return session.log_chunks.read_stored_log(path, offset, limit)

    def get_size(self, path: str) -> int:
        """Return the current size of the log in bytes."""
        try:
            return (self._directory / path).stat().st_size
        except FileNotFoundError:
            with self._store.open_read_transaction() as session:
                return session.log_chunks.get_stored_size(path)

    def find_empty_logs(self, paths: Iterable[str]) -> set[str]:
        """Return the `paths` that have no output, with at most one query for each instance."""
        if empty_paths := {path for path in paths if not (self._directory / path).exists()}:
            with self._store.open_read_transaction() as session:
                for job, instance_id in {tuple(path.split("/")[:2]) for path in empty_paths}:
                    empty_paths -= session.log_chunks.list_stored_paths(job, instance_id)
        return empty_paths


def read_background_processes(log_file: Path) -> str | None:
    """Return a description of the processes that the attempt with `log_file` has long been waiting for, if any."""
    return _read_description(f"{log_file}{BACKGROUND_SUFFIX}")


def read_pod_status(log_file: Path) -> str | None:
    """Return what the Kubernetes attempt with `log_file` is waiting for, if anything."""
    return _read_description(f"{log_file}{POD_STATUS_SUFFIX}")


def _read_description(path: str) -> str | None:
    try:
        return escape_unprintable(Path(path).read_text(errors="replace")) or None
    except OSError:
        return None
