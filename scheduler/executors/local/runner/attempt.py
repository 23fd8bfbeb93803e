"""The life of one attempt under its supervisor: deadline, background processes, termination and result."""

from __future__ import annotations

import os
import time

from .log_writer import LogWriter, create_private_file
from .masking import SecretMasker, mask_text
from .processes import RECHECK_SECONDS, Termination, list_session_processes
from .wire import BACKGROUND_SUFFIX, NEVER, SUCCESS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .processes import PidWatermark
    from .wire import Launch, Result

BACKGROUND_NOTICE_SECONDS = 10.0
_BACKGROUND_GRACE_SECONDS = 0.5  # before unawaited processes get TERM, for them to finish or to leave the session
_MAX_BACKGROUND_POLL_SECONDS = 0.25
_MAX_NAMED_PROCESSES = 5


class SupervisedAttempt:
    """An attempt whose result the supervisor reports. `excluded_groups` are the runner's own process groups."""

    def __init__(self, launch: Launch, started_at: float, logs_directory: bytes, excluded_groups: list[int]) -> None:
        self.launch = launch
        log_path = logs_directory + b"/" + launch.log_path
        self.log = LogWriter(log_path, int(launch.log_limit), os.path.dirname(logs_directory))
        self.pid: int | None = None  # of the main process, until it is reaped
        self.output_fd = -1
        self.result: Result | None = None  # final only once `advance` returns None
        self.termination: Termination | None = None
        self._masker = SecretMasker(launch.mask_patterns) if launch.mask_patterns else None
        self._session = os.getsid(0)
        self._excluded_groups = excluded_groups
        self._deadline = started_at + float(launch.timeout or NEVER)
        self._exited_at = NEVER
        self._may_have_background = True
        self._background_names = ""  # as last published

    def write_output(self, data: bytes) -> None:
        """Append the step's output `data` to the log, with its secrets masked."""
        self.log.write(self._masker.mask_chunk(data) if self._masker else data)

    def record_exit(self, result: Result, watermark: PidWatermark) -> None:
        """Note that the main process exited with `result`. `watermark` was taken when it was created."""
        self.pid = None
        if not self.termination:
            self.result, self._exited_at = result, time.monotonic()
            self._may_have_background = not watermark.rules_out_new_processes(self._session)

    def interrupt(self, result: Result) -> None:
        """Terminate the attempt's processes and end it with `result`, unless its result is already decided."""
        if not self.termination and (self.result is None or self._awaits_background()):
            self._terminate_processes(result)

    def advance(self, now: float) -> float | None:
        """Do what is due. Return the seconds until more is due, or None once all the processes have exited."""
        if self.termination:
            if self.termination.send_due_signals() and not self.pid:
                return None
            # The exit of the main process wakes the supervisor.
            return max(self.termination.kill_at - now, RECHECK_SECONDS) if self.pid else RECHECK_SECONDS
        if not self.pid:
            return self._advance_background(now) if self._may_have_background else None
        if now < self._deadline:
            return self._deadline - now
        self._terminate_processes((b"timeout", None, self._describe_timeout()))
        return 0

    def close(self, result: Result) -> Result:
        """Close the log, and return `result` without secrets, and with any error from writing the log."""
        if self._masker:
            self.log.write(self._masker.flush())
            result = self.launch.remove_secrets(result)
        self.launch.sync_output_file()
        if self._background_names:
            try:
                os.unlink(self._get_background_path())
            except OSError:
                pass
        log_error = self.log.close()
        return (result[0], result[1], "; ".join(filter(None, (result[2], log_error)))) if log_error else result

    def _awaits_background(self) -> bool:
        return self.result == SUCCESS and self.launch.background == b"wait"

    def _advance_background(self, now: float) -> float | None:
        assert self.result
        processes = list_session_processes(self._session, self._excluded_groups)
        if not processes:
            return None
        names = mask_text(self.launch.mask_patterns, _describe_processes(processes))
        waited_seconds = now - self._exited_at
        if not self._awaits_background():
            if waited_seconds >= _BACKGROUND_GRACE_SECONDS:
                self.log.write(f"\n[tidegate] the step has exited; terminating {names}\n".encode())
                self._terminate_processes(self.result)
        elif now >= self._deadline:
            self._terminate_processes((b"timeout", None, f"{self._describe_timeout()}, waiting for {names}"))
        elif waited_seconds >= BACKGROUND_NOTICE_SECONDS and names != self._background_names:
            self._publish_background(names)
        return min(max(waited_seconds / 10, 0.002), _MAX_BACKGROUND_POLL_SECONDS)

    def _publish_background(self, names: str) -> None:
        if not self._background_names:
            notice = f"the step has exited; waiting for {names}. To terminate these instead, set `background: kill`"
            self.log.write(f"\n[tidegate] {notice}\n".encode())
        self._background_names = names
        try:
            fd = create_private_file(self._get_background_path(), os.O_TRUNC, self.log.state_directory)
            with open(fd, "wb") as file:
                file.write(names.encode())
        except OSError:
            pass

    def _get_background_path(self) -> bytes:
        return self.log.path + BACKGROUND_SUFFIX.encode()

    def _describe_timeout(self) -> str:
        return f"timed out after {float(self.launch.timeout):g} s"

    def _terminate_processes(self, result: Result) -> None:
        self.result = result
        self.termination = Termination(self._session, float(self.launch.kill_after), self._excluded_groups)


def _describe_processes(processes: dict[int, tuple[int, bytes]]) -> str:
    """Arguments are omitted, because they may hold a password."""
    pids = sorted(processes)
    names = [f"{pid} ({processes[pid][1].decode(errors='replace')})" for pid in pids[:_MAX_NAMED_PROCESSES]]
    others = f" and {len(pids) - len(names)} more" if len(pids) > len(names) else ""
    return f"background process{'es' if len(pids) > 1 else ''} {', '.join(names)}{others}"
