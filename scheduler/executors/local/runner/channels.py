"""What a supervisor shares with its call hosts."""

from __future__ import annotations

import mmap
import os
import sys
import time

from .imports import has_modified_file, is_site_directory, read_file_version
from .wire import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .lease import Lease

IMPORTED = b"imported"
_STARTUP_SECONDS = 1.0


class RunnerResources:
    """The descriptors and settings that last as long as the runner."""

    def __init__(self, project_directory: str, lease: Lease | None, descriptors: list[int]) -> None:
        self.project_directory = project_directory
        self.lease = lease
        record_fd, self.launch_fd, self.control_fd, self.calls_fd, self.reports_fd = descriptors
        self.record = Record(record_fd)
        self.session = os.getsid(0)
        # One line from the host, read after its exit: empty, then IMPORTED, then the result. It is memory rather than a
        # descriptor, so a step can neither close it nor get its number for a file of its own.
        self.exit_note = mmap.mmap(-1, mmap.PAGESIZE)
        self._started_at = time.monotonic()
        self._resolved_project_directory = os.getcwd()
        interpreter_paths = [sys.executable, *filter(is_site_directory, sys.path)]
        self._interpreter_versions = {path: read_file_version(path) for path in interpreter_paths}

    def write_exit_note(self, line: bytes) -> None:
        """Replace the exit note with `line`, which ends with a newline."""
        self.exit_note[: len(line)] = line

    def read_exit_note(self) -> bytes:
        """Return the exit note without its newline."""
        return self.exit_note[: self.exit_note.find(b"\n", 0)]

    def is_lease_expired(self) -> bool:
        """Return whether this runner belongs to a worker that may no longer run attempts."""
        return self.lease is not None and self.lease.get_seconds_left() <= 0

    def enter_project_directory(self) -> bool:
        """Change to the project directory. Return False if it is gone, or is a symlink that has been switched."""
        try:
            os.chdir(self.project_directory)
            return os.getcwd() == self._resolved_project_directory
        except OSError:
            return False

    def is_interpreter_outdated(self) -> bool:
        """Return whether packages were installed since this Python started, so that a new one would differ."""
        # A new runner is accepted as it is, or none could start an attempt while an installation is in progress.
        is_new = time.monotonic() - self._started_at < _STARTUP_SECONDS and not self.record.read_status()
        return not is_new and has_modified_file(self._interpreter_versions)


class HostPipes:
    """The pipes of one call host.

    While a call runs, the `token` pipe holds one byte, and whoever reads it reports the attempt's result. That is the
    supervisor, except for a successful call without output in a reused host, which the host reports itself. The
    supervisor therefore never signals a process, or writes a log, for an attempt that has already been reported.
    """

    def __init__(self) -> None:
        self.output_read, self.output_write = os.pipe()
        self.messages_read, self.messages_write = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self.token_read, self.token_write = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self.dismissal_read, self.dismissal_write = os.pipe()
        os.set_blocking(self.output_read, False)

    def close_all_but_output(self) -> None:
        """Close every descriptor except `output_read`, which background processes may still write to."""
        for name, fd in vars(self).items():
            if name != "output_read":
                os.close(fd)
