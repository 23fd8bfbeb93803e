"""Starts attempts in the pool's runners, in order of arrival."""

import errno
import logging
import time
from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path

from tidegate.scheduler.executors.local.instance_files import INSTANCES_VARIABLE, InstanceFiles
from tidegate.scheduler.executors.local.pending_launches import PendingLaunches
from tidegate.scheduler.executors.local.prepared_step import PreparedStep
from tidegate.scheduler.executors.local.runner.wire import NEVER, describe_start_error
from tidegate.scheduler.executors.local.runner_pool import RunnerPool
from tidegate.scheduler.model.attempts import AttemptResult, AttemptSpec
from tidegate.scheduler.model.secrets import HIDDEN_VARIABLES
from tidegate.signals.errors import InputError

log = logging.getLogger("tidegate")

_CAPACITY_RETRY_SECONDS = 0.1
_CAPACITY_ERRORS = (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM)
_MAX_PREPARED_STEPS = 100_000  # each reload creates new step objects


class AttemptLauncher:
    """Calls `report_result` for an attempt that cannot start, and queues one that the machine has no capacity for."""

    def __init__(
        self, pool: RunnerPool, project_directory: Path, report_result: Callable[[AttemptResult], None]
    ) -> None:
        self.pending = PendingLaunches(pool.directory)
        self.instance_files = InstanceFiles(pool.directory.parent / "instances")
        self.queued: dict[str, AttemptSpec] = {}  # by key, in order of arrival
        self._pool, self._project_directory, self._report_result = pool, project_directory, report_result
        self._launch_numbers = count(1)
        self._prepared_steps: dict[int, PreparedStep] = {}
        self._retried_keys: set[str] = set()
        self._has_reported_capacity = False

    def start_attempts(self, specs: Sequence[AttemptSpec]) -> None:
        """Start `specs`, or queue them behind the attempts that wait for capacity."""
        for spec in specs:
            if self.queued or not self._try_start(spec):
                self.queued[spec.key] = spec
        self.pending.discard(spec.key for spec in specs if spec.key not in self.queued)

    def retry_launch(self, spec: AttemptSpec) -> None:
        """Start an attempt whose runner exited before it read the launch. Its key must be in `pending`."""
        self._retried_keys.add(spec.key)
        self.start_attempts([spec])

    def start_queued_attempts(self) -> None:
        """Start the queued attempts in order, until one has to wait for capacity."""
        while self.queued:
            spec = next(iter(self.queued.values()))
            if not self._try_start(spec):
                self._pool.next_check_at = min(self._pool.next_check_at, time.monotonic() + _CAPACITY_RETRY_SECONDS)
                return
            del self.queued[spec.key]
            self.pending.discard([spec.key])

    def _try_start(self, spec: AttemptSpec) -> bool:
        """Return False if the machine lacks the descriptors, processes or memory for another runner."""
        pool = self._pool
        try:
            self._send_launch(spec)
        except (OSError, ValueError, InputError) as error:
            if isinstance(error, OSError) and error.errno in _CAPACITY_ERRORS and (pool.alive or pool.dead):
                if not self._has_reported_capacity:
                    self._has_reported_capacity = True
                    log.warning("only %d steps can run at once, so others wait: %s", len(pool.alive), error.strerror)
                pool.release_idle_runners()  # none of them has the required interpreter
                return False
            self._report_result(AttemptResult(spec.key, "failed", time.time(), message=describe_start_error(error)[2]))
        self._retried_keys.discard(spec.key)
        return True

    def _send_launch(self, spec: AttemptSpec) -> None:
        step, pool = spec.step, self._pool
        prepared = self._prepared_steps.get(id(step)) or self._prepare_step(spec)
        attempt = prepared.resolve_attempt(
            self.instance_files.write_file(spec) if INSTANCES_VARIABLE in spec.env else spec
        )
        pool.hide_variables(spec.env.get(HIDDEN_VARIABLES, ""))
        launch_id = f"{next(self._launch_numbers):015}"
        runner = pool.take_idle_runner(attempt)
        if runner is None:
            runner = pool.spawn_runner(attempt.interpreter)
            runner.retried_launch_id = launch_id.encode() if spec.key in self._retried_keys else b""
        handle = runner.handle
        try:
            frame = prepared.encode_launch(
                launch_id, spec.log, attempt, handle.script_path, handle.get_output_path(launch_id.encode())
            )
            handle.record_launch(launch_id.encode(), spec.key, frame, prepared.script)
            pool.confirm_ownership()
            handle.start(step.call is not None)
        except OSError, ValueError:
            pool.mark_idle(runner, time.monotonic())
            raise
        runner.spec, runner.launch_id = spec, launch_id.encode()
        if step.call:
            runner.sharing_key = attempt.sharing_key
        runner.deadline = NEVER if step.timeout is None else time.monotonic() + step.timeout
        pool.busy[spec.key] = pool.unreported[runner.launch_id] = runner

    def _prepare_step(self, spec: AttemptSpec) -> PreparedStep:
        if len(self._prepared_steps) >= _MAX_PREPARED_STEPS:
            self._prepared_steps.clear()
        prepared = self._prepared_steps[id(spec.step)] = PreparedStep(spec.step, self._project_directory)
        return prepared
