"""The directory of logs, runner records and the default store, and its record of what it belongs to."""

import fcntl
import os
import socket
import tempfile
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from tidegate.signals.errors import InputError, TidegateError
from tidegate.signals.escaping import escape_unprintable
lazy from tidegate.scheduler.store import open_private_file

DEFAULT_NAME = ".tidegate"
STATE_DIRECTORY_VARIABLE = "TIDEGATE_STATE_DIRECTORY"
SETTING_NAMES = f"`state_directory` or ${STATE_DIRECTORY_VARIABLE}"


class StateLostError(TidegateError):
    """The state directory or the SQLite file was deleted or replaced while this process used it."""


class DirectoryIdentity(Struct, frozen=True, omit_defaults=True):
    """Paths are percent-encoded, since a file name need not be valid UTF-8."""

    directory_id: str
    store_id: str
    store_address: str  # with no password; "" for the default store
    jobs_file: str
    relative_jobs_file: str | None = None  # from the state directory, if that moves with the project's directory


class StateDirectory:
    def __init__(self, configured_path: Path) -> None:
        self.configured_path = configured_path
        self.path = path = configured_path.resolve()
        self.location = escape_unprintable(f"{socket.gethostname()}:{path}")  # as the store records it
        self.identity_file = path / "identity.json"
        self._lock_file = path / "identity.lock"
        self._watched_files: dict[str, os.stat_result] = {}

    def read_identity(self) -> DirectoryIdentity | None:
        """Return the recorded identity, or None if the directory has not been paired."""
        try:
            return msgspec.json.decode(self.identity_file.read_bytes(), type=DirectoryIdentity)
        except FileNotFoundError, NotADirectoryError:
            return None
        except PermissionError:
            raise InputError(
                f"the state directory {self.path} is not readable; run this command as the user who owns it"
            ) from None
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise InputError(f"{self.identity_file} is corrupt ({error}); delete it, and it is written again") from None

    def write_identity(self, identity: DirectoryIdentity) -> None:
        """Replace the identity file atomically."""
        with tempfile.NamedTemporaryFile(dir=self.path, prefix=".identity.", delete_on_close=False) as file:
            file.write(msgspec.json.format(msgspec.json.encode(identity)) + b"\n")
            file.flush()
            os.fsync(file.fileno())
            os.replace(file.name, self.identity_file)

    def has_run_scheduler(self) -> bool:
        """Return whether a scheduler has ever used this directory."""
        return (self.path / "runners").is_dir()

    def has_run_worker(self) -> bool:
        """Return whether a worker has ever used this directory."""
        return any(self.path.glob("workers/*/lock"))

    @contextmanager
    def create_and_lock(self) -> Iterator[None]:
        """Create the directory if it is missing, and exclude other processes that pair it."""
        try:
            if not self.path.is_dir():
                self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
                (self.path / ".gitignore").write_text("*\n")
            descriptor = open_private_file(self._lock_file)
        except OSError as error:
            raise InputError(
                f"cannot write the state directory {self.path}: {error.strerror}. Set {SETTING_NAMES} to a writable "
                "directory"
            ) from None
        weakref.finalize(self, os.close, descriptor)  # while it is open, no other file can reuse its inode number
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)

    def archive_previous_store_files(self) -> None:
        """Move aside the files that are named by execution numbers, which a different store would reuse."""
        archive = Path(tempfile.mkdtemp(dir=self.path, prefix=time.strftime("previous-%Y%m%d-")))
        for name in ("logs", "runners", "workers", self.identity_file.name):
            with suppress(FileNotFoundError):
                (self.path / name).rename(archive / name)

    def watch_files(self, sqlite_file: Path | None) -> None:
        """Record the inodes of the lock file and `sqlite_file`, for `verify_files`."""
        self._watched_files = {str(file): file.stat() for file in (self._lock_file, sqlite_file) if file}

    def verify_files(self) -> None:
        """Raise StateLostError if a file is no longer the one that `watch_files` saw."""
        for file, expected in self._watched_files.items():
            try:
                if os.path.samestat(os.stat(file), expected):
                    continue
            except OSError:
                pass
            subject = f"the state directory {self.path}" if file == str(self._lock_file) else f"the database {file}"
            raise StateLostError(
                f"{subject} was deleted, moved or replaced while in use, so nothing starts. Move it back; or stop "
                "Tidegate, restore a backup, and start it again"
            )

    def record_link(self, jobs_file: Path) -> None:
        """Record this directory for `find_linked_directory`, in an extended attribute, which changes no checkout."""
        with suppress(OSError):  # the file system may be read-only, or lack extended attributes
            value = f"{jobs_file.parent.stat().st_ino} {self.path}"
            os.setxattr(jobs_file.parent, f"user.tidegate.{jobs_file.name}", os.fsencode(value))


def find_linked_directory(jobs_file: Path) -> Path | None:
    """Return the state directory that a `serve` of `jobs_file` took from its environment, if it still exists."""
    with suppress(OSError):
        inode, _, path = os.fsdecode(os.getxattr(jobs_file.parent, f"user.tidegate.{jobs_file.name}")).partition(" ")
        # `cp -a` copies the attribute to another inode.
        if inode == str(jobs_file.parent.stat().st_ino) and os.path.isdir(path):
            return Path(path)
    return None
