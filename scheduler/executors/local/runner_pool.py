"""The runner processes of one state directory: spawning, reuse, expiry, and the detection of their exit."""

import errno
import os
import resource
import select
import signal
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from operator import attrgetter

from tidegate.scheduler.executors.local.prepared_step import OWN_INTERPRETER, Interpreter, ResolvedAttempt
from tidegate.scheduler.executors.local.runner.processes import Termination
from tidegate.scheduler.executors.local.runner.wire import NEVER
from tidegate.scheduler.executors.local.runner_handle import (
    DESCRIPTORS_PER_RUNNER,
    RunnerHandle,
    RunnerSettings,
    open_private_file,
)
from tidegate.scheduler.model.attempts import AttemptSpec
from tidegate.scheduler.model.variables import omit_variables
from tidegate.scheduler.store import LeadershipLost

IDLE_SECONDS = 60.0
UNRESPONSIVE_SECONDS = 30.0  # beyond `kill_after`, before a runner that ignores a timeout or a stop is killed
_RESERVED_DESCRIPTORS = 256  # for the database, condition checks and alerts; at most half of the limit


class Runner:
    """A runner, and the attempt that it holds from the launch until the result is acknowledged."""

    def __init__(self, handle: RunnerHandle, interpreter: Interpreter = OWN_INTERPRETER) -> None:
        self.handle = handle
        self.interpreter = interpreter
        self.hidden_variables = ""  # the names that were removed from its environment, separated by spaces
        self.spec: AttemptSpec | None = None
        self.launch_id = b""
        self.sharing_key = ""  # of its last call
        self.retried_launch_id = b""  # of a launch that it was spawned for, after another runner exited with it
        self.deadline = NEVER  # when its attempt should have ended, or its idle timeout expires
        self.is_continued = False  # it was sent SIGCONT after its deadline
        self.is_stopping = False
        self.termination: Termination | None = None


class RunnerPool:
    """Owns the runners directory, and registers each live runner's control pipe in `epoll`."""

    def __init__(self, settings: RunnerSettings, env: Mapping[str, str], slots: int, epoll: select.epoll) -> None:
        self.directory = settings.runners_directory
        self.alive: dict[int, Runner] = {}  # by control pipe
        self.dead: list[Runner] = []  # their attempts' processes are being terminated
        self.busy: dict[str, Runner] = {}  # by attempt key
        self.unreported: dict[bytes, Runner] = {}  # by launch ID
        self.next_check_at = NEVER
        self._idle: defaultdict[Interpreter, list[Runner]] = defaultdict(list)
        self._hidden_variables = ""
        self._settings, self._env, self._slots, self._epoll = settings, env, slots, epoll
        (self.directory / "owner").unlink(missing_ok=True)
        self._owner_fd = open_private_file(str(self.directory / "owner"), os.O_RDONLY | os.O_CREAT)

    def confirm_ownership(self) -> None:
        """Raise LeadershipLost if another scheduler took over the directory while this one was frozen.

        That one replaces the `owner` file before it reads the records, and this one checks the file after it has
        recorded a launch. So either the launch is adopted, or it is never started from here.
        """
        if not os.fstat(self._owner_fd).st_nlink:
            raise LeadershipLost(f"another scheduler has taken over the runners in {self.directory}")

    def hide_variables(self, names: str) -> None:
        """From now on, use only runners whose environment lacks exactly the space-separated `names`."""
        if names != self._hidden_variables:
            self._hidden_variables = names
            self.release_idle_runners()

    def prepare_runners(self, count: int) -> None:
        """Spawn idle runners until there are `count` runners, at most one for each slot."""
        with suppress(OSError):  # the attempt that needs the runner will report it
            for _ in range(min(count, self._slots) - len(self.alive)):
                self.mark_idle(self.spawn_runner(OWN_INTERPRETER), time.monotonic())

    def spawn_runner(self, interpreter: Interpreter) -> Runner:
        """Return a new runner, which is neither idle nor busy."""
        self.confirm_ownership()
        _reserve_descriptors((len(self.alive) + len(self.dead) + 1) * DESCRIPTORS_PER_RUNNER)
        # Startup variables that differ for each instance would otherwise leave an idle runner for each.
        self.release_idle_runners(keep_count=2 * self._slots)
        env = omit_variables(self._env, self._hidden_variables.split()) | dict(interpreter.startup_variables)
        runner = self.add_runner(RunnerHandle.spawn_runner(self._settings, interpreter.python, env), interpreter)
        runner.hidden_variables = self._hidden_variables
        return runner

    def add_runner(self, handle: RunnerHandle, interpreter: Interpreter = OWN_INTERPRETER) -> Runner:
        """Monitor the process behind `handle`, and return its runner."""
        runner = Runner(handle, interpreter)
        if handle.control is None:
            self.dead.append(runner)
        else:
            self.alive[handle.control] = runner
            self._epoll.register(handle.control, 0)  # reports an error when the supervisor exits
        self.next_check_at = 0.0
        return runner

    def take_idle_runner(self, attempt: ResolvedAttempt) -> Runner | None:
        """Return one whose call host need not be replaced, or else the most recently used, so that others expire."""
        idle_runners = self._idle[attempt.interpreter]
        for sharing_key in (attempt.sharing_key, ""):
            for index in range(len(idle_runners) - 1, -1, -1):
                if idle_runners[index].sharing_key == sharing_key:
                    return idle_runners.pop(index)
        return idle_runners.pop() if idle_runners else None

    def mark_idle(self, runner: Runner, now: float) -> None:
        """Make `runner` available for another attempt, and start its idle timeout."""
        runner.deadline = now + IDLE_SECONDS
        runner.is_stopping = runner.is_continued = False
        self._idle[runner.interpreter].append(runner)
        if runner.hidden_variables != self._hidden_variables:
            self._release_runner(runner, now)

    def release_idle_runners(self, keep_count: int = 0) -> None:
        """Let the idle runners exit, except the `keep_count` most recently used."""
        idle_runners = sorted([*runners for runners in self._idle.values()], key=attrgetter("deadline"))
        for runner in idle_runners[: -keep_count or None]:
            self._release_runner(runner, time.monotonic())

    def handle_exit(self, control_fd: int) -> None:
        """Move the runner whose control pipe has lost its reader to `dead`."""
        runner = self.alive.pop(control_fd)
        self._epoll.unregister(control_fd)
        runner.handle.close_pipes()
        if runner.spec is None:
            with suppress(ValueError):
                self._idle[runner.interpreter].remove(runner)
        elif runner.handle.process and not self.unreported.pop(runner.launch_id, None):
            return  # its result was returned already, and `acknowledge_results` removes its files
        self.dead.append(runner)
        self.next_check_at = 0.0

    def enforce_deadlines(self, now: float) -> None:
        """Expire idle runners, and signal those that are too frozen or stuck to enforce their own timeouts."""
        for runner in self.alive.values():
            if now < runner.deadline:
                continue
            if runner.is_continued:
                runner.handle.send_signal_to_session(signal.SIGKILL)
            elif runner.spec is None:
                self._release_runner(runner, now)
            else:
                _continue_runner(runner, now + runner.spec.step.kill_after)

    def enforce_lease(self, now: float) -> None:
        """Enforce an expired lease on the runners that are frozen or dead. The others enforce it themselves."""
        if not ((lease := self._settings.lease) and self.busy):
            return
        if (seconds_left := lease.get_seconds_left()) > 0:
            self.next_check_at = min(self.next_check_at, now + seconds_left)
            return
        for runner in self.busy.values():
            if runner.termination:
                lease.limit_kill_time(runner.termination)
            elif runner.handle.control is not None:
                runner.handle.send_signal_to_session(signal.SIGCONT)

    def close(self, unreadable_runners: set[Runner]) -> None:
        """Remove the files of the runners that hold no attempt, except `unreadable_runners`, which may hold one."""
        for runner in {*self.alive.values(), *self.busy.values(), *self.dead}:
            if runner.spec or runner in unreadable_runners:
                runner.handle.close()
            else:
                runner.handle.remove_files()
        os.close(self._owner_fd)

    def _release_runner(self, runner: Runner, now: float) -> None:
        self._idle[runner.interpreter].remove(runner)
        if not self._idle[runner.interpreter]:
            del self._idle[runner.interpreter]
        runner.handle.release()
        _continue_runner(runner, now)


def _continue_runner(runner: Runner, expected_end: float) -> None:
    runner.handle.send_signal_to_session(signal.SIGCONT)
    runner.is_continued = True
    runner.deadline = expected_end + UNRESPONSIVE_SECONDS


def _reserve_descriptors(runner_descriptors: int) -> None:
    """Raise the soft limit of open files as needed, or raise OSError if the hard limit is too low."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    required_count = runner_descriptors + min(_RESERVED_DESCRIPTORS, hard_limit // 2)
    if required_count > hard_limit:
        raise OSError(errno.EMFILE, f"the limit of open files is {hard_limit}; raise `ulimit -n` or LimitNOFILE")
    if required_count > soft_limit:
        resource.setrlimit(resource.RLIMIT_NOFILE, (required_count, hard_limit))
