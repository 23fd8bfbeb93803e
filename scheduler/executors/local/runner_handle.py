"""The scheduler's end of one runner: its files, its pipes and its processes. `runner.wire` describes the formats."""

import ctypes
import errno
import os
import subprocess
import threading
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple, Self

from tidegate.scheduler.executors.local.runner import wire
from tidegate.scheduler.executors.local.runner.lease import Lease
from tidegate.scheduler.executors.local.runner.processes import list_session_groups, read_process_stat, signal_group

RECORD, CONTROL, ERRORS, SCRIPT = SUFFIXES = (".record", ".control", ".errors", ".script")
DESCRIPTORS_PER_RUNNER = 4
_MFD_CLOEXEC = 1
# Tidegate need not be installed in the job's Python, so the runner's directory is imported as a package of its own.
# The first entry of the path is the project's directory, whose modules must not replace those that the runner imports.
_BOOTSTRAP = """import sys
if sys.version_info < (3, 8): sys.exit("Python 3.8 or later is needed")
if not sys.path[0]: del sys.path[0]
startup_modules = set(sys.modules)
package = sys.modules["_tidegate_runner"] = type(sys)("_tidegate_runner")
package.__path__ = [sys.argv.pop(1)]
raise SystemExit(__import__("_tidegate_runner.main").main.run_runner(startup_modules))"""


class RunnerSettings(NamedTuple):
    """The settings that all runners of one executor share."""

    project_directory: Path
    runners_directory: Path
    logs_directory: Path
    bytecode_directory: Path
    reports_fd: int
    lease: Lease | None


class UnknownFormatError(Exception):
    """A record was written by a release that this one cannot read."""


@cache
def read_boot_identity() -> bytes:
    """Return a value that is constant for as long as process IDs and unsynced files remain valid."""
    parts = [Path("/proc/sys/kernel/random/boot_id").read_bytes().strip(), os.readlink(b"/proc/self/ns/pid")]
    with suppress(OSError):  # hidden on some systems
        parts.append(read_process_stat(1)[1][19])  # its start time, which identifies a restarted container
    return b"/".join(parts)


class RunnerHandle:
    """The files of one runner share the path `stem`, and differ in their suffix."""

    def __init__(self, stem: Path, record_fd: int) -> None:
        self.stem = stem
        self.script_path = str(stem.with_suffix(SCRIPT))
        self.record = wire.Record(record_fd)
        self.control: int | None = None  # None once the supervisor is known to have exited
        self.calls: int | None = None
        self.session: int | None = None  # None unless the session ID is known to be the runner's
        self.process: subprocess.Popen[bytes] | None = None
        self._launch_fd: int | None = None  # None for an adopted runner, which takes no further launch

    @classmethod
    def spawn_runner(cls, settings: RunnerSettings, python: str, env: Mapping[str, str]) -> Self:
        """Start a runner in the interpreter `python`, and return its handle."""
        stem = settings.runners_directory / os.urandom(8).hex()
        with ExitStack() as on_failure, ExitStack() as runner_descriptors:

            def create_file(suffix: str) -> int:
                return os.open(stem.with_suffix(suffix), os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)

            handle = cls(stem, create_file(RECORD))
            on_failure.callback(handle.remove_files)
            # Written in full now, so that a disk that fills up later still has space for results.
            empty_record = (wire.RECORD_VERSION + b"\n").ljust(wire.IDENTITY_OFFSET, b"\n") + wire.format_frame(b"")
            _write_all(handle.record.fd, empty_record.ljust(wire.RECORD_SIZE, b"\n"), 0)
            handle._launch_fd = _create_memory_file()
            runner_descriptors.callback(os.close, errors_fd := create_file(ERRORS))
            os.mkfifo(stem.with_suffix(CONTROL), 0o600)
            runner_descriptors.callback(os.close, control_fd := os.open(stem.with_suffix(CONTROL), os.O_RDWR))
            handle._open_pipes()
            calls_fd, handle.calls = os.pipe()
            runner_descriptors.callback(os.close, calls_fd)
            descriptors = (handle.record.fd, handle._launch_fd, control_fd, calls_fd, settings.reports_fd)
            arguments = (
                Path(wire.__file__).parent,
                wire.LAUNCH_VERSION,
                settings.project_directory,
                settings.logs_directory,
                settings.bytecode_directory,
                *((settings.lease.path, settings.lease.grace_seconds) if settings.lease else ("", "")),
                *descriptors,
            )
            handle.process = subprocess.Popen(
                [python, "-c", _BOOTSTRAP, *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                stdout=errors_fd,
                stderr=errors_fd,
                pass_fds=descriptors,
                cwd=settings.project_directory,
                env=env,
                start_new_session=True,
            )
            handle.session = handle.process.pid
            _write_all(handle.record.fd, b"%s %d %s\n" % (wire.RECORD_VERSION, handle.session, read_boot_identity()), 0)
            on_failure.pop_all()
        return handle

    @classmethod
    def open_existing(cls, stem: Path) -> Self:
        """Return a handle for the runner files at `stem`, which an earlier scheduler created."""
        handle = cls(stem, os.open(stem.with_suffix(RECORD), os.O_RDONLY))
        try:
            handle._open_pipes()
        except OSError as error:
            if error.errno not in (errno.ENXIO, errno.ENOENT):  # only these prove that the pipe has no reader
                raise
        return handle

    def read_recorded_launch(self) -> tuple[bytes, str] | None:
        """Return the launch ID and attempt key of the last launch, or None if there was none."""
        header = self.record.read_header()
        if not header:
            return None
        try:
            fields = wire.read_frame(self.record.fd, wire.IDENTITY_OFFSET)
        except ValueError:
            raise UnknownFormatError from None
        if header[0] != wire.RECORD_VERSION:
            raise UnknownFormatError
        return (fields[0], os.fsdecode(fields[1])) if len(fields) > 1 else None

    def is_from_this_boot(self) -> bool:
        """Return whether the record was written under the current boot identity."""
        return self.record.read_header()[2:] == [read_boot_identity()]

    def recover_session(self) -> None:
        """Read the session ID from the record, unless other processes may have reused it."""
        if not self.is_from_this_boot():
            return
        session = int(self.record.read_header()[1])
        if self.control is not None:
            self.session = session
        elif running := self.record.read_running_attempt():
            # The supervisor led the session and its first group, so if that group is alive the ID has been reused.
            groups, step_group = list_session_groups(session), running[1]
            if session not in groups and (step_group in groups or step_group == 0):
                self.session = session

    def get_output_path(self, launch_id: bytes) -> str:
        """Return the launch's `$TG_OUTPUT`. It is unique, so a daemon from an earlier attempt cannot write to it."""
        return f"{self.stem}.output{launch_id.decode()}"

    def record_launch(self, launch_id: bytes, key: str, frame: bytes, script: str | None) -> None:
        """Store the launch `frame` and its shebang `script` for the runner, and its identity for any scheduler."""
        assert self._launch_fd is not None
        if script is not None:
            with open(self.script_path, "wb", opener=open_private_file) as file:
                file.write(script.encode("utf-8", "surrogateescape"))
        _write_all(self._launch_fd, frame, 0)
        _write_all(self.record.fd, wire.format_frame(b"%s\0%s" % (launch_id, os.fsencode(key))), wire.IDENTITY_OFFSET)

    def start(self, is_call: bool) -> None:
        """Notify the runner of the recorded launch. This never blocks, since it writes only a few bytes."""
        if is_call:
            self._write_to_pipe(self.calls, b".")
        else:
            self._write_to_pipe(self.control, b"run\n")

    def stop(self, launch_id: bytes) -> None:
        """Request the termination of the attempt with `launch_id`."""
        self._write_to_pipe(self.control, b"stop %s\n" % launch_id)

    def request_exit(self) -> None:
        """Make the runner finish its current attempt and exit, ignoring later launches from its own scheduler."""
        self._write_to_pipe(self.control, b"dismiss\n")

    def send_signal_to_session(self, signal_number: int) -> None:
        """Signal every process group in the runner's session, if that is known."""
        for group in list_session_groups(self.session) if self.session else ():
            signal_group(group, signal_number)

    def read_last_error(self) -> str:
        """Return the last line of the runner's own error output, or an empty string."""
        with suppress(OSError, IndexError):
            return self.stem.with_suffix(ERRORS).read_text(errors="replace").strip().splitlines()[-1][:500]
        return ""

    def release(self) -> None:
        """Let the runner exit as soon as it is idle."""
        if self.calls is not None:
            os.close(self.calls)
            self.calls = None

    def close_pipes(self) -> None:
        """Close the call and control pipes."""
        self.release()
        if self.control is not None:
            os.close(self.control)
            self.control = None

    def close(self) -> None:
        """Close every descriptor, and keep the files."""
        self.close_pipes()
        os.close(self.record.fd)
        if self._launch_fd is not None:
            os.close(self._launch_fd)
        if self.process and self.process.poll() is None:  # it may outlive this handle, and must still be reaped
            threading.Thread(target=self.process.wait, name="reaper", daemon=True).start()

    def remove_files(self) -> None:
        """Close every descriptor, and remove the files."""
        self.close()
        for suffix in SUFFIXES:
            self.stem.with_suffix(suffix).unlink(missing_ok=True)

    def _open_pipes(self) -> None:
        self.control = os.open(self.stem.with_suffix(CONTROL), os.O_WRONLY | os.O_NONBLOCK)

    @staticmethod
    def _write_to_pipe(fd: int | None, data: bytes) -> None:
        if fd is not None:
            try:  # noqa: SIM105 (`suppress` costs as much as the write)
                os.write(fd, data)
            except BrokenPipeError:  # `poll` will find the runner dead
                pass


def open_private_file(path: str, flags: int) -> int:
    """Return a descriptor for `path`. A file that this creates is accessible only to its owner."""
    return os.open(path, flags, 0o600)


def _create_memory_file() -> int:
    """Return a memfd descriptor. Portable builds of Python, such as conda's, lack `os.memfd_create`."""
    fd: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"tidegate-launch", _MFD_CLOEXEC)
    if fd < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return fd


def _write_all(fd: int, data: bytes, offset: int) -> None:
    while (written := os.pwrite(fd, data, offset)) < len(data):
        data, offset = data[written:], offset + written
