"""The file that proves that a committed attempt has never started.

A key is added before its attempt is committed or claimed, and removed once a runner's record holds the launch. A store
that shows an attempt as running, with neither a record nor a key here, is older than this directory: it was restored.
The file is not synced, so it is valid only within the boot that wrote it.
"""

import os
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tidegate.scheduler.executors.local import runner_handle


class PendingLaunches:
    """A thread-safe set of keys. A failed write can only make an unstarted attempt count as lost."""

    def __init__(self, runners_directory: Path) -> None:
        """Take over the keys in a new file, so that the writes of a deposed scheduler no longer reach it."""
        path = runners_directory / "pending"
        self._header = runner_handle.read_boot_identity().decode()
        self._lock = threading.Lock()
        self.keys: set[str] = set()
        with suppress(FileNotFoundError):
            header, *keys = path.read_text(errors="replace").partition("\n\n")[0].split("\n")
            if header == self._header:
                self.keys.update(keys)
        path.unlink(missing_ok=True)
        self._file = open(path, "wb", buffering=0, opener=runner_handle.open_private_file)  # noqa: SIM115
        self._write()

    def add(self, keys: Iterable[str]) -> None:
        """Record `keys` as never started."""
        with self._lock:
            if new_keys := set(keys) - self.keys:
                self.keys |= new_keys
                self._write()

    def discard(self, keys: Iterable[str]) -> None:
        """Remove those of `keys` that are present."""
        with self._lock:
            if self.keys and (known_keys := self.keys.intersection(keys)):
                self.keys -= known_keys
                self._write()

    def close(self) -> None:
        """Close the file, which remains for the next scheduler."""
        with self._lock:
            self._file.close()

    def _write(self) -> None:
        """Overwrite the file. An empty line ends the content, so it needs no truncation."""
        with suppress(OSError, ValueError):  # the disk is full, or another thread has closed the file
            os.pwrite(self._file.fileno(), "\n".join((self._header, *self.keys, "\n")).encode(), 0)
