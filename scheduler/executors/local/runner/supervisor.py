"""The runner's event loop: it starts processes, copies their output and reports their results."""

from __future__ import annotations

import os
import select
import sys
import time

from .attempt import SupervisedAttempt
from .call_host import CallHost, describe_exit_during_import
from .channels import IMPORTED, HostPipes
from .lease import LEASE_EXPIRED
from .processes import RECHECK_SECONDS, PidWatermark
from .wire import NEVER, PIPE_BYTES, SUCCESS, Launch, describe_start_error, format_result, parse_result, read_available

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from collections.abc import Callable

    from .channels import RunnerResources
    from .lease import Lease
    from .wire import Result
else:
    import _signal as signal  # `signal` would import `enum`

_LEASE_RECHECK_SECONDS = 0.5  # a wait does not count the time that a machine is suspended, and a lease does
_MAX_PIPE_READS = 16  # drains the largest pipe; a daemon might write indefinitely


class _HostProcess:
    def __init__(self, pid: int, pipes: HostPipes, status_at_fork: bytes) -> None:
        self.pid, self.pipes, self.status_at_fork = pid, pipes, status_at_fork
        self.watermark = PidWatermark(pid)


class Supervisor:
    """The runner's main process."""

    def __init__(self, resources: RunnerResources, logs_directory: str) -> None:
        self._resources, self._record = resources, resources.record
        self._logs_directory = os.fsencode(logs_directory)
        self._env = dict(os.environb)
        self._attempt: SupervisedAttempt | None = None
        self._program_watermark = PidWatermark(0)
        self._host: _HostProcess | None = None
        self._needs_host = False
        self._alarm_at = NEVER
        self._stop_launch_id = b""
        self._is_released = False  # by its scheduler
        self._is_dismissed = False  # by the next scheduler, since the last may be frozen with its pipes still open
        self._events = select.poll()
        self._handlers: dict[int, Callable[[int], object]] = {}
        self._exits_read, self._exits_write = os.pipe()
        for fd in (resources.control_fd, resources.calls_fd, self._exits_read, self._exits_write):
            os.set_blocking(fd, False)
        signal.signal(signal.SIGCHLD, lambda signal_number, frame: None)
        signal.set_wakeup_fd(self._exits_write, warn_on_full_buffer=False)
        self._register_handler(resources.control_fd, self._read_control_lines)
        self._register_handler(self._exits_read, self._reap_children)

    def serve_attempts(self) -> CallHost | None:
        """Return None when the runner is done. In the child of a fork, return the call host that it becomes."""
        timeout = NEVER
        while True:
            self._register_calls_pipe()
            was_done = self._is_done()
            for fd, event in self._events.poll(0 if was_done else min(max(timeout, 0), 3600) * 1000):
                if fd == self._resources.calls_fd:
                    self._is_released |= bool(event & select.POLLHUP)
                    self._needs_host |= bool(event & select.POLLIN)
                elif fd in self._handlers:
                    self._handlers[fd](fd)
            timeout = self._process_deadlines()
            if self._needs_host and not (self._attempt or self._host or self._is_dismissed):
                host = self._fork_host()
                if host:
                    return host
                timeout = 0 if self._resources.lease else timeout
            if was_done and self._is_done():
                os.fsync(self._record.fd)
                return None

    def _is_done(self) -> bool:
        return self._is_released and not self._attempt and not self._host

    def _register_handler(self, fd: int, handler: Callable[[int], object]) -> None:
        self._handlers[fd] = handler
        self._events.register(fd, select.POLLIN)

    def _unregister_handler(self, fd: int) -> None:
        if self._handlers.pop(fd, None):
            self._events.unregister(fd)

    def _register_calls_pipe(self) -> None:
        """Wake for a call only when there is no host to take it. A closed pipe wakes whatever the mask."""
        is_busy = self._attempt or self._host
        self._events.register(self._resources.calls_fd, 0 if is_busy else select.POLLIN)
        if self._is_dismissed or (self._is_released and is_busy):
            self._events.unregister(self._resources.calls_fd)

    def _read_control_lines(self, fd: int) -> None:
        for line in (read_available(fd) or b"").splitlines():
            if line.startswith(b"stop "):
                self._stop_launch_id = line.split()[1]
            elif self._is_dismissed:
                continue
            elif line == b"run":
                self._spawn_program(Launch(self._resources.launch_fd))
            else:
                self._is_dismissed = self._is_released = True
                self._dismiss_host()

    def _dismiss_host(self) -> None:
        if self._host:
            os.write(self._host.pipes.dismissal_write, b".")

    def _spawn_program(self, launch: Launch) -> None:
        started_at = time.monotonic()
        if self._resources.is_lease_expired():
            self._record.publish_result(format_result(launch.launch_id, LEASE_EXPIRED), self._resources.reports_fd)
            return
        self._record.mark_running(launch.launch_id, started_at, 0)
        own_groups = [self._resources.session, *([self._host.pid] if self._host else [])]
        attempt = self._attempt = SupervisedAttempt(launch, started_at, self._logs_directory, own_groups)
        attempt.output_fd, output_write = os.pipe()
        os.set_blocking(attempt.output_fd, False)
        self._register_handler(attempt.output_fd, self._copy_output)
        env = {**self._env, **launch.env}
        try:
            os.chdir(launch.cwd)
            attempt.pid = os.posix_spawn(
                _find_program(launch.program, env),
                launch.arguments,
                env,
                file_actions=[(os.POSIX_SPAWN_DUP2, output_write, 1), (os.POSIX_SPAWN_DUP2, output_write, 2)],
                setpgroup=0,
                setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
            )
        except (OSError, ValueError) as error:
            self._finish_attempt(attempt, describe_start_error(error))
        else:
            self._program_watermark = PidWatermark(attempt.pid)
            self._record.mark_running(launch.launch_id, started_at, attempt.pid)
        os.close(output_write)

    def _fork_host(self) -> CallHost | None:
        pipes, status = HostPipes(), self._record.read_status()
        self._needs_host = False
        pid = os.fork()
        if pid == 0:
            os.setpgid(0, 0)
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for fd in (self._resources.control_fd, self._exits_read, self._exits_write, pipes.messages_read):
                os.close(fd)
            return CallHost(self._resources, pipes)
        self._host = _HostProcess(pid, pipes, status)
        self._register_handler(pipes.output_read, self._copy_output)
        self._register_handler(pipes.messages_read, self._read_host_messages)
        try:
            os.setpgid(pid, pid)  # also here, so that the group exists before anything is signalled
        except OSError:
            pass
        return None

    def _claim_call(self) -> None:
        """Become the one that reports the running call, if there is one."""
        if self._host and not self._attempt and read_available(self._host.pipes.token_read):
            self._track_call(self._host)

    def _track_call(self, host: _HostProcess) -> None:
        running = self._record.read_running_attempt()
        if running:
            launch, own_groups = Launch(self._resources.launch_fd), [self._resources.session]
            self._attempt = SupervisedAttempt(launch, running[0], self._logs_directory, own_groups)
            self._attempt.pid, self._attempt.output_fd = host.pid, host.pipes.output_read

    def _copy_output(self, fd: int) -> bool:
        """Copy one read from the pipe to the log, and return whether the pipe may hold more."""
        self._claim_call()  # before reading: a host that finds the pipe empty goes on to the next call
        data = read_available(fd)
        if data:
            self._claim_call()
            if self._attempt and self._attempt.output_fd == fd:
                self._attempt.write_output(data)
        elif data is not None:
            self._unregister_handler(fd)
        return len(data or b"") == PIPE_BYTES

    def _read_host_messages(self, fd: int) -> None:
        for line in (read_available(fd) or b"").splitlines():
            if line.startswith(b"alarm "):
                self._alarm_at = float(line[6:])
            elif line == b"returned":
                self._claim_call()
                if self._attempt and self._attempt.termination:  # the function has handled TERM
                    self._dismiss_host()
                elif self._attempt:
                    self._finish_attempt(self._attempt, SUCCESS)

    def _reap_children(self, fd: int) -> None:
        read_available(fd)
        if self._host:
            pid, wait_status = os.waitpid(self._host.pid, os.WNOHANG)
            if pid:
                self._handle_host_exit(self._host, wait_status)
        attempt = self._attempt
        if attempt and attempt.pid and not attempt.launch.call:
            pid, wait_status = os.waitpid(attempt.pid, os.WNOHANG)
            if pid:
                attempt.record_exit(_describe_exit(wait_status), self._program_watermark)

    def _handle_host_exit(self, host: _HostProcess, wait_status: int) -> None:
        pipes = host.pipes
        self._read_host_messages(pipes.messages_read)
        if not self._attempt:
            self._track_call(host)
        self._host, self._alarm_at = None, NEVER
        self._unregister_handler(pipes.messages_read)
        pipes.close_all_but_output()
        if self._attempt and self._attempt.pid == host.pid:
            read_available(self._resources.calls_fd)  # in case it died before taking the byte
            self._attempt.record_exit(self._describe_host_exit(wait_status), host.watermark)
            self._needs_host = not self._is_released  # fork ahead, while the scheduler commits this result
            return
        self._unregister_handler(pipes.output_read)
        os.close(pipes.output_read)
        if self._attempt:
            return
        status = self._record.read_status()
        if status != host.status_at_fork:  # in case it died between storing and reporting a result
            self._record.publish_result(status + b"\n", self._resources.reports_fd)
        else:  # it ran nothing, so the next might not either. The scheduler moves a pending launch to a new runner.
            print("the call host exited before it started a call", file=sys.stderr)
            self._is_dismissed = self._is_released = True

    def _describe_host_exit(self, wait_status: int) -> Result:
        note, result = self._resources.read_exit_note(), _describe_exit(wait_status)
        if note == IMPORTED or (not note and os.WIFSIGNALED(wait_status)):
            return result
        if not note:
            return describe_exit_during_import(os.WEXITSTATUS(wait_status))
        _, status, _, exit_code, message = parse_result(note)
        return status.encode(), exit_code, message

    def _process_deadlines(self) -> float:
        """Do what is due, and return the seconds until more is due."""
        now, lease = time.monotonic(), self._resources.lease
        if now >= self._alarm_at:
            self._alarm_at = NEVER
            self._claim_call()
        timeout = self._enforce_lease(lease) if lease and (self._attempt or self._host) else NEVER
        if self._stop_launch_id:
            self._stop_attempt()
        if self._attempt:
            attempt_timeout = self._attempt.advance(now)
            if attempt_timeout is not None:
                timeout = min(timeout, attempt_timeout)
            else:
                assert self._attempt.result
                self._finish_attempt(self._attempt, self._attempt.result)
        return min(timeout, self._alarm_at - now, RECHECK_SECONDS if self._stop_launch_id else NEVER)

    def _enforce_lease(self, lease: Lease) -> float:
        seconds_left = lease.get_seconds_left()
        if seconds_left > 0:
            return min(seconds_left, _LEASE_RECHECK_SECONDS)
        self._claim_call()
        if self._attempt:
            self._attempt.interrupt(LEASE_EXPIRED)
            if self._attempt.termination:
                lease.limit_kill_time(self._attempt.termination)
        return _LEASE_RECHECK_SECONDS

    def _stop_attempt(self) -> None:
        self._claim_call()
        attempt = self._attempt
        if attempt and attempt.launch.launch_id == self._stop_launch_id:
            attempt.interrupt((b"stopped", None, "stopped on request"))
        launch_id, _, state = self._record.read_status().partition(b" ")
        # A call that is just starting has no token yet, so the stop stays pending.
        if (
            attempt
            or launch_id > self._stop_launch_id
            or (launch_id == self._stop_launch_id and state[:7] != b"running")
        ):
            self._stop_launch_id = b""

    def _finish_attempt(self, attempt: SupervisedAttempt, result: Result) -> None:
        for _ in range(_MAX_PIPE_READS):
            if attempt.output_fd not in self._handlers or not self._copy_output(attempt.output_fd):
                break
        if not (attempt.launch.call and self._host):
            self._unregister_handler(attempt.output_fd)
            os.close(attempt.output_fd)
        self._attempt = None
        line = format_result(attempt.launch.launch_id, attempt.close(result))
        self._record.publish_result(line, self._resources.reports_fd)


def _describe_exit(wait_status: int) -> Result:
    if os.WIFSIGNALED(wait_status):
        signal_number = os.WTERMSIG(wait_status)
        return b"failed", -signal_number, f"ended by signal {signal_number} ({signal.strsignal(signal_number)})"
    exit_code = os.WEXITSTATUS(wait_status)
    return (b"failed", exit_code, f"exited with code {exit_code}") if exit_code else SUCCESS


def _find_program(name: bytes, env: dict[bytes, bytes]) -> bytes:
    """Return the program's path. `posix_spawnp` would search the runner's PATH, not the step's."""
    if b"/" in name:
        return name
    for directory in env.get(b"PATH", os.defpath.encode()).split(b":"):
        path = os.path.join(directory, name)
        if os.access(path, os.X_OK) and not os.path.isdir(path):
            return path
    raise FileNotFoundError(2, "No such program on PATH", name)
