"""The process that runs `call` steps: one attempt, or with `reuse_process` a series of them."""

from __future__ import annotations

import _thread
import os
import select
import sys
import time

from .channels import IMPORTED
from .imports import ProjectLoader, has_modified_file
from .invocation import StepFunction, raise_step_terminated, report_exception
from .lease import LEASE_EXPIRED
from .processes import PidWatermark, list_session_processes
from .wire import SUCCESS, Launch, describe_start_error, format_result, read_available

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal

    from .channels import HostPipes, RunnerResources
    from .wire import Result
else:
    import _signal as signal  # `signal` would import `enum`

_MAX_CALLS = 10_000  # the C library never frees the value of an environment variable
_MAX_EXIT_SECONDS = 5  # well below the time after which the scheduler kills a runner as unresponsive
_CONTEXT_ONLY_VARIABLES = frozenset({b"TG_OUTPUTS", b"TG_PARAMS"})  # they may be too large for a child's environment
_forking_threads: set[int] = set()  # those in which `_block_term` has blocked TERM


class CallHost:
    """Created in the child of the supervisor's fork."""

    def __init__(self, resources: RunnerResources, pipes: HostPipes) -> None:
        self._resources = resources
        self._pipes = pipes
        self._pid = os.getpid()
        self._project_directory = os.fsencode(resources.project_directory)
        self._functions: dict[bytes, StepFunction] = {}
        self._alarm_at = 0.0
        self._events = select.poll()
        self._events.register(resources.calls_fd, select.POLLIN)
        self._events.register(pipes.messages_write, 0)  # reports an error when the supervisor dies
        self._events.register(pipes.dismissal_read, select.POLLIN)
        os.dup2(pipes.output_write, 1)
        os.dup2(pipes.output_write, 2)
        signal.signal(signal.SIGTERM, raise_step_terminated)
        os.register_at_fork(before=_block_term, after_in_parent=_unblock_term, after_in_child=_restore_term_handler)

    def serve_calls(self) -> int:
        """Run the calls that this process may take, and return its exit code.

        The caller then lets Python exit normally, and only after that does the supervisor report the last result.
        """
        launch = self._receive_launch()
        if launch is None or self._resources.is_interpreter_outdated():
            os._exit(0)
        sys.path.insert(0, os.getcwd())
        if launch.cwd != self._project_directory:
            sys.path.append(os.fsdecode(launch.cwd))  # last, so that a data directory shadows no other module
        if launch.sharing_key:
            return self._serve_shared_calls(launch)
        self._begin_attempt(launch)
        _close_runner_descriptors(self._resources, self._pipes)
        return self._record_result(launch, launch.remove_secrets(self._run_call(launch)))

    def _serve_shared_calls(self, launch: Launch) -> int:
        resources, pipes = self._resources, self._pipes
        loaded_versions = ProjectLoader.loaded_versions = {}
        unread_output = select.poll()
        unread_output.register(pipes.output_read, select.POLLIN)
        watermark = PidWatermark(self._pid)
        for _ in range(_MAX_CALLS):
            self._begin_attempt(launch)
            result = launch.remove_secrets(self._run_call(launch))
            if result != SUCCESS or os.getpid() != self._pid or self._has_background_processes(watermark):
                return self._record_result(launch, result)
            if unread_output.poll(0) or not read_available(pipes.token_read):
                os.write(pipes.messages_write, b"returned\n")
            else:
                launch.sync_output_file()
                resources.record.publish_result(format_result(launch.launch_id, result), resources.reports_fd)
            # A launch that is not begun stays in the `calls` pipe, for the next host.
            following = self._receive_launch()
            if not following or following.sharing_key != launch.sharing_key or has_modified_file(loaded_versions):
                break
            launch = following
        # No attempt's timeout covers this exit, and the next call waits for it.
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(min(int(float(launch.kill_after)) + 1, _MAX_EXIT_SECONDS))
        return 0

    def _receive_launch(self) -> Launch | None:
        """Wait for a call and return it, or return None if this process must exit instead."""
        resources = self._resources
        (fd, event), *other_events = self._events.poll()
        if other_events or fd != resources.calls_fd or not event & select.POLLIN:
            return None
        return Launch(resources.launch_fd) if resources.enter_project_directory() else None

    def _begin_attempt(self, launch: Launch) -> None:
        resources, started_at = self._resources, time.monotonic()
        resources.write_exit_note(b"\n")
        resources.record.mark_running(launch.launch_id, started_at, self._pid)
        os.read(resources.calls_fd, 1)
        os.write(self._pipes.token_write, b".")
        if launch.timeout:
            deadline = started_at + float(launch.timeout)
            # At an alarm the supervisor tracks whichever call is running, so one alarm covers many short calls.
            if not time.monotonic() < self._alarm_at <= deadline:
                self._alarm_at = deadline
                os.write(self._pipes.messages_write, b"alarm %f\n" % (deadline + 1e-6))

    def _run_call(self, launch: Launch) -> Result:
        if self._resources.is_lease_expired():
            return LEASE_EXPIRED
        try:
            if launch.cwd != self._project_directory:
                os.chdir(launch.cwd)
            for name, value in launch.env.items():
                if name not in _CONTEXT_ONLY_VARIABLES:
                    os.environb[name] = value
        except (OSError, ValueError) as error:
            return describe_start_error(error)
        function = self._functions.get(launch.call)
        try:
            if function is None:
                function = self._functions[launch.call] = StepFunction(os.fsdecode(launch.call))
            self._resources.write_exit_note(IMPORTED + b"\n")
            function.call(launch.env)
        except BaseException as error:
            result = report_exception(error)
            return describe_exit_during_import(0) if function is None and result == SUCCESS else result
        return SUCCESS

    def _has_background_processes(self, watermark: PidWatermark) -> bool:
        session = self._resources.session
        if watermark.rules_out_new_processes(session):
            return False
        return bool(list_session_processes(session, [session]).keys() - {self._pid})

    def _record_result(self, launch: Launch, result: Result) -> int:
        """Leave a failure for the supervisor to report, and return the exit code."""
        self._functions.clear()  # or the modules' globals would outlive Python's finalization
        if result == SUCCESS:
            return 0
        if os.getpid() == self._pid:  # a child that the function forked may return here too
            self._resources.write_exit_note(format_result(launch.launch_id, result))
        return (result[1] or 1) & 0xFF


def describe_exit_during_import(exit_code: int) -> Result:
    """Return the result of a call whose module exited with `exit_code` while it was imported."""
    return b"failed", exit_code, f"the module exited with code {exit_code} during its import; the function never ran"


def _close_runner_descriptors(resources: RunnerResources, pipes: HostPipes) -> None:
    for fd in (resources.record.fd, resources.launch_fd, resources.calls_fd, resources.reports_fd):
        os.close(fd)
    for name, fd in vars(pipes).items():
        if name != "messages_read":  # closed at the fork
            os.close(fd)


def _block_term() -> None:
    """Python would discard a TERM that reached the child of a fork while it still had the host's handler."""
    if signal.SIGTERM not in signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM]):
        _forking_threads.add(_thread.get_ident())


def _unblock_term() -> None:
    if _thread.get_ident() in _forking_threads:
        _forking_threads.remove(_thread.get_ident())
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])


def _restore_term_handler() -> None:
    """A forked child, such as a worker of `multiprocessing`, is expected to die on TERM."""
    if signal.getsignal(signal.SIGTERM) is raise_step_terminated:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _unblock_term()
