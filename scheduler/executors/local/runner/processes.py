"""Finding and terminating the processes of a session."""

from __future__ import annotations

import os
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from collections.abc import Collection
else:
    import _signal as signal  # `signal` would import `enum`

RECHECK_SECONDS = 0.02
_MAX_PROBED_PIDS = 256
_PID_WRAP_SECONDS = 0.5  # process IDs cannot complete a cycle in less


def signal_group(process_group: int, signal_number: int) -> None:
    """Send a signal to a process group. One that has exited, or now belongs to another user, is ignored."""
    try:
        os.killpg(process_group, signal_number)
    except (ProcessLookupError, PermissionError):
        pass


def read_process_stat(pid: int) -> tuple[bytes, list[bytes]]:
    """Return the command name, and the fields of /proc/PID/stat from the state on."""
    with open(f"/proc/{pid}/stat", "rb") as file:
        head, _, tail = file.read().rpartition(b")")
    return head.partition(b"(")[2], tail.split()


def read_last_pid() -> int:
    """Return the most recently allocated process ID, or 0 if the kernel does not expose it."""
    try:
        fd = os.open(b"/proc/sys/kernel/ns_last_pid", os.O_RDONLY)
        try:
            return int(os.read(fd, 16))
        finally:
            os.close(fd)
    except OSError:
        return 0


class PidWatermark:
    """Rules out new processes in a session by probing only the IDs allocated since `pid`, without listing /proc."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._taken_at = time.monotonic()

    def rules_out_new_processes(self, session: int) -> bool:
        """Return True if no process or thread created since the watermark is in `session`, and advance it."""
        now = time.monotonic()
        is_recent, self._taken_at = now - self._taken_at < _PID_WRAP_SECONDS, now
        for _ in range(4):  # a process may fork and exit while the previous range is probed
            first_pid, self._pid = self._pid + 1, read_last_pid()
            if not (is_recent and self._pid and -1 <= self._pid - first_pid < _MAX_PROBED_PIDS):
                return False
            if self._pid < first_pid:
                return True
            for pid in range(first_pid, self._pid + 1):
                if _get_session(pid) == session:
                    return False
        return False


def list_session_processes(session: int, excluded_groups: Collection[int] = ()) -> dict[int, tuple[int, bytes]]:
    """Return the process group and command name of each process in `session`, by process ID.

    Zombies are omitted, because in a container nothing may ever reap them.
    """
    processes = {}
    for _ in range(3):  # a scan misses a process whose parent forks it and exits after /proc was listed
        watermark = PidWatermark(read_last_pid())
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            if _get_session(pid) != session:
                continue
            try:
                name, stat = read_process_stat(pid)
            except OSError:  # it has just exited
                continue
            is_alive = stat and (stat[0] != b"Z" or int(stat[17]) > 1)  # other threads can outlive the main thread
            if is_alive and int(stat[2]) not in excluded_groups:
                processes[pid] = int(stat[2]), name
        if processes or watermark.rules_out_new_processes(session):
            break
    return processes


def list_session_groups(session: int, excluded_groups: Collection[int] = ()) -> set[int]:
    """Return the process groups of `session` that have a live process."""
    return {group for group, _ in list_session_processes(session, excluded_groups).values()}


def _get_session(pid: int) -> int | None:
    try:
        return os.getsid(pid)
    except OSError:
        return None


class Termination:
    """Sends TERM, then KILL, to each process group of a session. Commands such as `timeout` create their own."""

    def __init__(self, session: int, kill_after: float, excluded_groups: Collection[int] = ()) -> None:
        self.kill_at = time.monotonic() + kill_after
        self._session = session
        self._excluded_groups = excluded_groups
        self._signalled_groups: set[int] = set()

    def send_due_signals(self) -> bool:
        """Send the signals that are due, and return whether every process has exited."""
        groups = list_session_groups(self._session, self._excluded_groups)
        for group in groups:
            if group not in self._signalled_groups:
                self._signalled_groups.add(group)
                signal_group(group, signal.SIGTERM)
                signal_group(group, signal.SIGCONT)
            elif time.monotonic() >= self.kill_at:
                signal_group(group, signal.SIGKILL)
        return not groups
