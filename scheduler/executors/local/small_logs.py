"""Moves the small logs of ended attempts into the store, since a file and its directory cost two inodes and 8 KB."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

MAX_SMALL_LOG_BYTES = 4096


class SmallLogs:
    """A file is deleted only after its content is committed, and readers look for the file first."""

    def __init__(self, logs_directory: Path) -> None:
        self._prefix = f"{logs_directory}/"
        self._read_paths: list[str] = []

    def read_logs(self, paths: Iterable[str]) -> list[tuple[str, bytes]]:
        """Return the content of those of `paths` that exist and are small, each with its path."""
        logs = []
        for path in paths:
            if os.access(file_path := self._prefix + path, os.F_OK):  # several times cheaper than an exception
                with suppress(OSError):
                    if 0 < os.stat(file_path).st_size <= MAX_SMALL_LOG_BYTES:
                        with open(file_path, "rb", buffering=0) as file:
                            logs.append((path, file.read()))
        self._read_paths = [path for path, _ in logs]
        return logs

    def remove_files(self) -> None:
        """Delete the files of the last `read_logs`, and each instance's directory if it is then empty."""
        while self._read_paths:
            path = self._prefix + self._read_paths.pop()
            with suppress(OSError):
                os.unlink(path)
                os.rmdir(path.rpartition("/")[0])
