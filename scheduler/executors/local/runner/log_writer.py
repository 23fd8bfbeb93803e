"""Writing an attempt's output to its log, within the log limit."""

from __future__ import annotations

import os

_MAX_TAIL_BYTES = 1_000_000
_MAX_CREATE_RETRIES = 10


class LogWriter:
    """Writes the head of the output as it arrives and the tail on `close`, so the file only grows."""

    def __init__(self, path: bytes, limit_bytes: int, state_directory: bytes) -> None:
        self.path = path
        self.state_directory = state_directory
        self._fd: int | None = None
        self._tail_limit = min(limit_bytes // 2, _MAX_TAIL_BYTES)
        self._head_capacity = limit_bytes - self._tail_limit
        self._tail = bytearray()
        self._bytes_after_head = 0
        self._error: OSError | None = None

    def write(self, data: bytes) -> None:
        """Append `data`. The file and its directory are created with the first byte."""
        written = 0 if self._error else self._append_bytes(data[: self._head_capacity])
        self._head_capacity -= written
        self._bytes_after_head += len(data) - written
        self._tail += data[written:]
        del self._tail[: max(0, len(self._tail) - self._tail_limit)]

    def close(self) -> str:
        """Write the tail, and return a description of any write error, or an empty string."""
        if self._bytes_after_head > len(self._tail):
            cause = self._error.strerror if self._error else "over the log limit"
            marker = f"\n[tidegate] %d bytes left out here: {cause}\n".encode()
            del self._tail[: len(marker % self._bytes_after_head)]
            self._tail[:0] = marker % (self._bytes_after_head - len(self._tail))
        if self._tail:
            self._append_bytes(bytes(self._tail))
        if self._fd is not None:
            os.close(self._fd)
        return f"the log may be incomplete: {self._error.strerror}" if self._error else ""

    def _append_bytes(self, data: bytes) -> int:
        written = 0
        try:
            while written < len(data):
                if self._fd is None:
                    self._fd = create_private_file(self.path, os.O_APPEND, self.state_directory)
                written += os.write(self._fd, data[written:])
        except OSError as error:
            self._error = error
        return written


def create_private_file(path: bytes, flags: int, state_directory: bytes) -> int:
    """Return a descriptor for writing `path`. It and any missing directories are accessible only to their owner.

    Only directories inside `state_directory` are created, so one that was deleted or moved stays absent.
    """
    for _ in range(_MAX_CREATE_RETRIES):
        try:
            return _create_with_parents(path, flags, state_directory)
        except FileNotFoundError:  # the scheduler has just removed an empty parent
            pass
    return _create_with_parents(path, flags, state_directory)


def _create_with_parents(path: bytes, flags: int, directory: bytes) -> int:
    """A call's umask may remove the owner's access. It is not changed here, since all threads share it."""
    for name in path[len(directory) + 1 :].split(b"/")[:-1]:
        directory += b"/" + name
        try:
            os.mkdir(directory, 0o700)
            os.chmod(directory, 0o700)
        except FileExistsError:
            pass
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | flags, 0o600)
    if os.fstat(descriptor).st_mode & 0o600 != 0o600:
        os.fchmod(descriptor, 0o600)
    return descriptor
