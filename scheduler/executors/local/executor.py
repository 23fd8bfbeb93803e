"""Runs attempts on this machine, and collects their results."""

import os
import select
import time
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tidegate.scheduler.executors.local.launcher import AttemptLauncher
from tidegate.scheduler.executors.local.output_file import attach_outputs
from tidegate.scheduler.executors.local.recovery import (
    adopt_runners,
    build_result,
    recover_result,
    terminate_orphans,
)
from tidegate.scheduler.executors.local.runner.lease import Lease
from tidegate.scheduler.executors.local.runner.processes import RECHECK_SECONDS
from tidegate.scheduler.executors.local.runner.wire import NEVER, parse_result, read_available
from tidegate.scheduler.executors.local.runner_handle import RunnerSettings
from tidegate.scheduler.executors.local.runner_pool import Runner, RunnerPool
from tidegate.scheduler.executors.local.small_logs import SmallLogs
from tidegate.scheduler.model.attempts import AttemptResult, AttemptSpec
from tidegate.scheduler.model.batches import UNAVAILABLE_VALUE

# $TIDEGATE_URL is no secret, but a step that inherited it could operate another project.
SECRETS = frozenset({"TIDEGATE_DATABASE", "TIDEGATE_BROKER", "TIDEGATE_TOKEN", "TIDEGATE_READ_TOKEN", "TIDEGATE_URL"})
CHECK_INTERVAL_SECONDS = 1.0


class LocalExecutor:
    """Driven by one thread. A runner is reusable once its result is acknowledged, so acknowledge before a start."""

    def __init__(
        self, project_dir: Path, state_dir: Path, slots: int, lease: Lease | None = None, jobs_file: Path | None = None
    ) -> None:
        project_dir, state_dir = project_dir.absolute(), state_dir.absolute()
        for directory in (state_dir, state_dir / "logs", state_dir / "runners"):
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        env = {name: value for name, value in os.environ.items() if name not in SECRETS and name[:3] != "TG_"}
        env["PYTHONUNBUFFERED"] = "1"  # or a timeout would lose the output that is still buffered
        if jobs_file:  # so that a step that runs `tidegate` reaches this project from any directory
            env["TIDEGATE_CONFIG"] = str(jobs_file)
        self._results: list[AttemptResult] = []
        self._output_paths: dict[str, str] = {}  # by key; the files that remain until their result is acknowledged
        self._unrecorded_keys: set[str] = set()  # adopted, with no record and no proof that they never started
        self._unreadable_runners: set[Runner] = set()  # of another release, so they may hold any of those

        self._reports_fd, self._reports_write_fd = os.pipe()
        os.set_blocking(self._reports_fd, False)
        self._partial_report = b""
        self._wake_fd = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        weakref.finalize(self, os.close, self._wake_fd).atexit = False  # not in `close`: a late `wake` must stay safe
        self._epoll = select.epoll()
        self._epoll.register(self._reports_fd, select.EPOLLIN)
        self._epoll.register(self._wake_fd, select.EPOLLIN)
        runners, logs, bytecode = (state_dir / name for name in ("runners", "logs", "bytecode"))
        settings = RunnerSettings(project_dir, runners, logs, bytecode, self._reports_write_fd, lease)
        self._pool = RunnerPool(settings, env, slots, self._epoll)
        self._launcher = AttemptLauncher(self._pool, project_dir, self._results.append)
        self._small_logs = SmallLogs(logs)
        self.pending = self._launcher.pending

    def prepare_runners(self, count: int, hidden_variables: str = "") -> None:
        """Spawn runners in advance, for `count` attempts whose `HIDDEN_VARIABLES` will be `hidden_variables`."""
        self._pool.hide_variables(hidden_variables)
        self._pool.prepare_runners(count)

    def expect_attempts(self, keys: Sequence[str]) -> None:
        """Call before these attempts are committed. After a crash, only an expected attempt counts as unstarted."""
        self.pending.add(keys)

    def start(self, specs: Sequence[AttemptSpec]) -> None:
        """Start committed attempts. One that cannot start gives a failed result."""
        self._launcher.start_attempts(specs)

    def start_at_next_poll(self, specs: Sequence[AttemptSpec]) -> None:
        """Queue attempts that are known never to have started, so that a `stop` may still come first."""
        self._launcher.queued.update((spec.key, spec) for spec in specs)

    def adopt_attempts(self, specs: Sequence[AttemptSpec], started_here: bool = True) -> None:
        """Take over running attempts, before any start. Unless `started_here`, one with no record is lost."""
        self._unreadable_runners = adopt_runners(self._pool, {spec.key: spec for spec in specs})
        self._launcher.instance_files.remove_other_files(spec.key for spec in specs)
        unrecorded_specs = [spec for spec in specs if spec.key not in self._pool.busy]
        # A launch is recorded before its runner is notified, so one that is pending and in no record never started.
        if started_here and not self._unreadable_runners:
            self.start_at_next_poll([spec for spec in unrecorded_specs if spec.key in self.pending.keys])
        self.pending.discard(self.pending.keys - self._launcher.queued.keys())
        self._unrecorded_keys = {spec.key for spec in unrecorded_specs} - self._launcher.queued.keys()
        if not self._unreadable_runners:
            self._report_unrecorded("the machine restarted, the store was restored, or it was started elsewhere")

    def stop(self, key: str) -> None:
        """Terminate an attempt's processes, without waiting for them. An unknown `key` is ignored."""
        if self._launcher.queued.pop(key, None):
            self._results.append(AttemptResult(key, "stopped", time.time(), message="stopped on request"))
        elif (runner := self._pool.busy.get(key)) and not runner.is_stopping:
            runner.is_stopping = True
            runner.handle.stop(runner.launch_id)
            if not runner.is_continued:
                runner.deadline = time.monotonic()

    def poll(self, timeout: float) -> list[AttemptResult]:
        """Wait for a result, a `wake` or `timeout` seconds, and return all results that have arrived."""
        now, pool = time.monotonic(), self._pool
        deadline = now + timeout
        while True:
            if self._launcher.queued:
                self._launcher.start_queued_attempts()
            wait_seconds = 0 if self._results else max(0, min(deadline, pool.next_check_at, now + 3600) - now)
            is_woken = False
            for fd, _ in self._epoll.poll(wait_seconds):
                if fd == self._reports_fd:
                    self._read_reports()
                elif fd == self._wake_fd:
                    is_woken = bool(os.eventfd_read(fd))
                else:
                    pool.handle_exit(fd)
            now = time.monotonic()
            if now >= pool.next_check_at:
                self._check_runners(now)
            if self._results or is_woken or now >= deadline:
                results = self._results.copy()
                self._results.clear()
                return results

    def read_small_logs(self, results: Sequence[AttemptResult]) -> list[tuple[str, bytes]]:
        """Return the small logs of `results`. They must be committed, since the next acknowledgement deletes them."""
        runners = (self._pool.busy.get(result.key) for result in results)
        return self._small_logs.read_logs(runner.spec.log for runner in runners if runner and runner.spec)

    def acknowledge_results(self, results: Sequence[AttemptResult]) -> None:
        """Free the runners of committed `results`, which need not be kept for another scheduler."""
        now = time.monotonic()
        for result in results:
            if output_path := self._output_paths.pop(result.key, None):
                with suppress(OSError):
                    os.unlink(output_path)
            if runner := self._pool.busy.pop(result.key, None):
                runner.spec = None
                if runner.handle.control is None:
                    runner.handle.remove_files()
                else:
                    self._pool.mark_idle(runner, now)
        self._small_logs.remove_files()
        self.pending.discard(result.key for result in results)
        self._launcher.instance_files.remove_files(result.key for result in results)

    def wake(self) -> None:
        """End the current or next `poll` at once. This is safe from any thread and from a signal handler."""
        os.eventfd_write(self._wake_fd, 1)

    def close(self) -> None:
        """Release the runners. Running attempts continue, and keep their results for the next scheduler."""
        if self._epoll.closed:
            return
        self._epoll.close()
        self.pending.close()
        self._pool.close(self._unreadable_runners)
        os.close(self._reports_fd)
        os.close(self._reports_write_fd)

    def _report_unrecorded(self, cause: str) -> None:
        for key in self._unrecorded_keys:
            self._results.append(AttemptResult(key, "lost", time.time(), message=f"result unknown: {cause}"))

    def _add_runner_result(self, runner: Runner, result: AttemptResult) -> None:
        output_path = runner.handle.get_output_path(runner.launch_id)
        if runner.spec and os.access(output_path, os.F_OK):
            self._output_paths[result.key] = output_path
            attach_outputs(result, output_path, is_batch=runner.spec.env.get("TG_INSTANCE") == UNAVAILABLE_VALUE)
        self._results.append(result)

    def _read_reports(self) -> None:
        *lines, self._partial_report = (self._partial_report + (read_available(self._reports_fd) or b"")).split(b"\n")
        for line in lines:
            try:
                fields = parse_result(line)
            except ValueError:  # a call in a reused process can write to any descriptor
                continue
            # A result may be reported twice.
            if (runner := self._pool.unreported.pop(fields[0], None)) and runner.spec:
                runner.deadline = NEVER
                self._add_runner_result(runner, build_result(runner.spec.key, fields))

    def _check_runners(self, now: float) -> None:
        pool = self._pool
        pool.enforce_deadlines(now)
        dead_runners, pool.dead = pool.dead, []
        pool.next_check_at = now + CHECK_INTERVAL_SECONDS if pool.alive else NEVER
        pool.enforce_lease(now)
        for runner in dead_runners:
            if not self._finalize_dead_runner(runner):
                pool.dead.append(runner)
                pool.next_check_at = min(pool.next_check_at, now + RECHECK_SECONDS)

    def _finalize_dead_runner(self, runner: Runner) -> bool:
        """Clean up after a runner whose supervisor has exited. Return False while it still has processes."""
        handle, spec = runner.handle, runner.spec
        if spec is None:
            if handle.process and handle.process.poll() is None:
                return False
            handle.remove_files()
            if self._unreadable_runners == {runner}:
                self._report_unrecorded("a runner's record is damaged, or from another release of Tidegate")
            self._unreadable_runners.discard(runner)
        elif not terminate_orphans(runner, spec):
            return False
        elif result := recover_result(runner, spec.key):
            self._add_runner_result(runner, result)
        else:
            del self._pool.busy[spec.key]
            self.pending.add([spec.key])
            handle.remove_files()
            self._launcher.retry_launch(spec)
        return True
