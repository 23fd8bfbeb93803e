"""Detects files that are open for writing. A partial jobs file is often valid YAML that lacks jobs or steps."""

import fcntl
import os
import signal
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path


def find_file_with_writer(files: Iterable[Path]) -> Path | None:
    """Return one of `files` that a process on this machine has open for writing."""
    undecided = {}
    for file in files:
        try:
            _probe_read_lease(file)
        except BlockingIOError:
            return file
        except FileNotFoundError:
            continue
        except OSError:  # a lease needs the file's owner, and a file system that supports it
            undecided[os.path.realpath(file)] = file
    if not undecided:
        return None
    return next((undecided[path] for path in _iterate_written_paths() if path in undecided), None)


def _probe_read_lease(file: Path) -> None:
    """Raise BlockingIOError if `file` has a writer: the kernel then grants no read lease."""
    if not file.is_file():
        return
    descriptor = os.open(file, os.O_RDONLY | os.O_NONBLOCK)
    try:
        # A writer that arrives during the lease sends a signal. SIGIO would end this process; SIGURG is ignored.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        try:
            fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except BlockingIOError:
            if _is_on_network_file_system(descriptor):  # these refuse a lease also when there is no writer
                raise OSError("read leases are not reliable on this file system") from None
            raise
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    finally:
        os.close(descriptor)


def _is_on_network_file_system(descriptor: int) -> bool:
    device = os.fstat(descriptor).st_dev
    device_number = f"{os.major(device)}:{os.minor(device)}"
    mounts = Path("/proc/self/mountinfo").read_text(errors="replace").splitlines()
    return any(
        mount.split()[2] == device_number and mount.partition(" - ")[2].startswith(("nfs", "cifs", "smb"))
        for mount in mounts
    )


def _iterate_written_paths() -> Iterator[str]:
    """Yield the path of each writable file descriptor in the processes that this user may inspect."""
    for process_id in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError), os.scandir(f"/proc/{process_id}/fd") as descriptors:
            for descriptor in descriptors:
                with suppress(OSError):
                    if descriptor.stat(follow_symlinks=False).st_mode & stat.S_IWUSR:
                        yield os.readlink(descriptor)
