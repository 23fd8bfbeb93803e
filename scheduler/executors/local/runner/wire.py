"""The files, pipes and byte formats that a scheduler and a runner share.

    record   a file with the identity and result of the current attempt, from which any scheduler can adopt it
    launch   an in-memory file with the attempt's command and environment, whose values must never reach a disk
    control  a named pipe to the supervisor, with the lines `run`, `stop ID` and `dismiss`. It has a reader exactly
             as long as the supervisor lives, which is how any scheduler detects the runner's exit
    calls    a pipe to the call host, with one byte for each call. The scheduler closes it to release the runner
    reports  a pipe to the scheduler, shared by its runners, with one line for each result

A result is in the record before it is reported, and stays there until the next launch replaces it.
"""

from __future__ import annotations

import os
import time

from .masking import describe_leaked_output, mask_text

TYPE_CHECKING = False
if TYPE_CHECKING:
    Result = tuple[bytes, int | None, str]  # status, exit code, message

# Runners outlive upgrades, so any change to the record or to the control lines needs a new RECORD_VERSION.
#   header    the line `RECORD_VERSION SESSION BOOT`
#   status    the line `ID running STARTED GROUP`, and later `ID STATUS ENDED_AT EXIT_CODE MESSAGE`
#   identity  a frame whose first two fields are the launch ID and the attempt's key
# A frame is its length, then its fields with NUL between them. Launch IDs are sequential and have a fixed width, so
# they compare as text.
RECORD_VERSION = b"tidegate-runner-1"
# Covers the runner's arguments and the launch, which only the scheduler that spawned the runner uses.
LAUNCH_VERSION = "3"
STATUS_OFFSET = 256
IDENTITY_OFFSET = 1536
RECORD_SIZE = 4096
LENGTH_DIGITS = 10
MESSAGE_BYTES = 1000
PIPE_BYTES = 65536
MAX_OUTPUT_FILE_BYTES = 100_000_000
# Appended to a log's path. The file exists while an attempt waits for background processes, and names them.
BACKGROUND_SUFFIX = ".background"

NEVER = float("inf")
SUCCESS: Result = (b"ok", 0, "")
_EXIT_CODE_LIMIT = 2**31  # of the column that stores it


class Launch:
    """An attempt as the runner receives it. It has either a `call`, or a `program` with `arguments`."""

    def __init__(self, launch_fd: int) -> None:
        fields = read_frame(launch_fd, 0)
        self.launch_id, self.log_path, self.sharing_key, patterns, self.call, self.cwd, self.timeout = fields[:7]
        self.kill_after, self.log_limit, self.background, self.program, argument_count = fields[7:12]
        names_start = 12 + int(argument_count)
        values_start = (names_start + len(fields)) // 2
        self.arguments = fields[12:names_start]
        self.env = dict(zip(fields[names_start:values_start], fields[values_start:]))
        self.mask_patterns = _parse_mask_patterns(patterns) if patterns else {}

    def remove_secrets(self, result: Result) -> Result:
        """Return `result` with its message masked. Outputs that contain a secret are deleted, and fail a success."""
        if not self.mask_patterns:
            return result
        path, leak = self.env[b"TG_OUTPUT"], ""
        try:
            if os.path.isfile(path) and os.path.getsize(path) <= MAX_OUTPUT_FILE_BYTES:
                with open(path, "rb") as file:
                    leak = describe_leaked_output(self.mask_patterns, file.read())
            if leak:
                os.unlink(path)
        except OSError:  # the scheduler reports a file that it cannot read
            pass
        if leak and result[0] == b"ok":
            return b"failed", None, leak
        return result[0], result[1], mask_text(self.mask_patterns, result[2])

    def sync_output_file(self) -> None:
        """Flush `$TG_OUTPUT` to the disk, if the step wrote it, so that no stored result outlasts its outputs."""
        path = self.env[b"TG_OUTPUT"]
        for synced_path in (path, os.path.dirname(path)) if os.access(path, os.F_OK) else ():
            try:
                fd = os.open(synced_path, os.O_RDONLY | os.O_NONBLOCK)
                try:
                    os.fsync(fd)
                finally:
                    os.close(fd)
            except OSError:  # it is not a readable regular file, which the scheduler reports
                pass


class Record:
    """A runner's record file."""

    def __init__(self, fd: int) -> None:
        self.fd = fd

    def read_header(self) -> list[bytes]:
        """Return the version, session and boot identity, or fewer fields if the runner has not been spawned yet."""
        return self._read_line(0, STATUS_OFFSET).split()

    def read_status(self) -> bytes:
        """Return the status line, which is empty before the first attempt."""
        return self._read_line(STATUS_OFFSET, IDENTITY_OFFSET)

    def read_running_attempt(self) -> tuple[float, int] | None:
        """Return the monotonic start time and the process group of the attempt, if it has no result yet."""
        words = self.read_status().split()
        return (int(words[2]) / 1000, int(words[3])) if words[1:2] == [b"running"] else None

    def mark_running(self, launch_id: bytes, started_at: float, process_group: int) -> None:
        """Record that the attempt has started, at the monotonic time `started_at`."""
        os.pwrite(self.fd, b"%s running %d %d\n" % (launch_id, started_at * 1000, process_group), STATUS_OFFSET)

    def publish_result(self, line: bytes, reports_fd: int) -> None:
        """Store a result and report it. Either is enough, so neither a full disk nor a dead scheduler is an error."""
        try:
            os.pwrite(self.fd, line, STATUS_OFFSET)
        except OSError:
            pass
        try:
            os.write(reports_fd, line)
        except BrokenPipeError:
            pass

    def _read_line(self, start: int, end: int) -> bytes:
        return os.pread(self.fd, end - start, start).partition(b"\n")[0]


def format_mask_patterns(patterns: dict[bytes, str]) -> str:
    """Return the launch's field for `patterns`, which maps each byte string to mask to the name of its secret."""
    return " ".join(f"{pattern.hex()} {name}" for pattern, name in patterns.items())


def _parse_mask_patterns(field: bytes) -> dict[bytes, str]:
    words = field.decode().split()
    return dict(zip(map(bytes.fromhex, words[::2]), words[1::2]))


def format_frame(payload: bytes) -> bytes:
    """Return `payload`, whose fields are separated by NUL, prefixed with its length."""
    return b"%0*d%s" % (LENGTH_DIGITS, len(payload), payload)


def read_frame(fd: int, offset: int) -> list[bytes]:
    """Return the fields of the frame at `offset`. Raise ValueError if no frame starts there."""
    data = os.pread(fd, 2048, offset)
    end = LENGTH_DIGITS + int(data[:LENGTH_DIGITS])
    if end > len(data):
        data = os.pread(fd, end, offset)
    return data[LENGTH_DIGITS:end].split(b"\0")


def format_result(launch_id: bytes, result: Result) -> bytes:
    """Return the status line for `result`, with its message reduced to one line of at most MESSAGE_BYTES."""
    status, exit_code, message = result
    text = " ".join(message.replace("\0", " ").split()).encode(errors="replace")[:MESSAGE_BYTES] if message else b""
    code_field = b"%d" % exit_code if exit_code is not None and abs(exit_code) < _EXIT_CODE_LIMIT else b"-"
    return b"%s %s %d %s %s\n" % (launch_id, status, time.time_ns(), code_field, text)


def parse_result(line: bytes) -> tuple[bytes, str, float, int | None, str]:
    """Return the launch ID, status, end time, exit code and message. An exit code that no store can hold is None."""
    launch_id, status, ended_at, code_field, message = line.split(b" ", 4)
    exit_code = None if code_field == b"-" or abs(float(code_field)) >= _EXIT_CODE_LIMIT else int(code_field)
    return launch_id, status.decode(), int(ended_at) / 1e9, exit_code, message.decode(errors="ignore").rstrip("\n")


def describe_start_error(error: Exception) -> Result:
    """Return the result of an attempt that `error` prevented from starting."""
    if isinstance(error, OSError) and error.filename is not None:
        return b"failed", None, f"cannot start: {error.strerror}: {os.fsdecode(error.filename)}"
    return b"failed", None, f"cannot start: {error}"


def read_available(fd: int) -> bytes | None:
    """Return the content of a non-blocking pipe: None if it is empty, and no bytes at end of file."""
    try:
        return os.read(fd, PIPE_BYTES)
    except BlockingIOError:
        return None
