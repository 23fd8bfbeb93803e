"""Recovers attempts from runners' records, after the exit of a scheduler or of a runner."""

import time
from contextlib import closing, suppress
from pathlib import Path
from typing import cast

from tidegate.scheduler.executors.local.runner.processes import Termination
from tidegate.scheduler.executors.local.runner.wire import parse_result
from tidegate.scheduler.executors.local.runner_handle import RECORD, RunnerHandle, UnknownFormatError
from tidegate.scheduler.executors.local.runner_pool import Runner, RunnerPool
from tidegate.scheduler.model.attempts import AttemptResult, AttemptSpec, ResultStatus


def adopt_runners(pool: RunnerPool, specs_by_key: dict[str, AttemptSpec]) -> set[Runner]:
    """Add to `pool` the runners whose record names one of the attempts, and remove the other runners' files.

    Return the runners whose record is unreadable, which may hold any attempt.
    """
    unreadable_runners = set()
    kept_stems = {runner.handle.stem for runner in pool.alive.values()}
    paths = list(pool.directory.glob("*.*"))
    pool.confirm_ownership()  # so none of the paths is a later scheduler's
    for stem in {path.with_suffix("") for path in paths if path.suffix == RECORD} - kept_stems:
        try:
            handle = RunnerHandle.open_existing(stem)
        except FileNotFoundError:  # the previous scheduler has resumed, and removed an idle runner
            continue
        try:
            launch_id, key = handle.read_recorded_launch() or (b"", "")
        except UnknownFormatError:
            unreadable_runners.add(pool.add_runner(handle))
            kept_stems.add(stem)
            continue
        handle.request_exit()
        if key not in specs_by_key or key in pool.busy:
            handle.remove_files()
            continue
        handle.recover_session()
        runner = pool.busy[key] = pool.add_runner(handle)
        runner.spec, runner.launch_id = specs_by_key[key], launch_id
        if runner.spec.step.timeout is not None:
            running = handle.record.read_running_attempt()
            runner.deadline = (running[0] if running else time.monotonic()) + runner.spec.step.timeout
        kept_stems.add(stem)
    for path in paths:
        if path.with_suffix("") not in kept_stems:
            path.unlink(missing_ok=True)
    return unreadable_runners


def terminate_orphans(runner: Runner, spec: AttemptSpec) -> bool:
    """Signal the processes that a dead runner's attempt has left, and return whether all of them have exited."""
    if not runner.handle.session or (not runner.termination and _has_result(runner)):
        return True
    runner.termination = runner.termination or Termination(runner.handle.session, spec.step.kill_after)
    return runner.termination.send_due_signals()


def recover_result(runner: Runner, key: str) -> AttemptResult | None:
    """Return the result of a dead runner's attempt, or None if it never started and may be launched again."""
    handle = runner.handle
    status: ResultStatus
    if _has_result(runner) and not runner.termination:
        return build_result(key, parse_result(handle.record.read_status()))
    if runner.is_stopping:
        status, message = "stopped", "stopped on request"
    elif runner.is_continued:
        status, message = "timeout", "timed out, and its runner did not respond"
    elif not handle.is_from_this_boot():
        status, message = "lost", "result unknown: the machine restarted while it ran"
    elif handle.record.read_status().startswith(runner.launch_id):
        status, message = "lost", ": ".join(filter(None, ("result unknown: its runner died", handle.read_last_error())))
    elif runner.launch_id == runner.retried_launch_id:
        cause = handle.read_last_error() or "it exited at once"
        status, message = "failed", f"cannot start {runner.interpreter.python}: {cause}"
    else:
        return None
    return AttemptResult(key, status, time.time(), message=message)


def build_result(key: str, fields: tuple[bytes, str, float, int | None, str]) -> AttemptResult:
    """Return the result whose `fields` come from `parse_result`."""
    _, status, ended_at, exit_code, message = fields
    return AttemptResult(key, cast("ResultStatus", status), ended_at, exit_code, message or None)


def read_recorded_keys(state_directory: Path) -> set[str]:
    """Return the key of the last launch of each runner in `state_directory`, and change nothing."""
    keys = set()
    for path in (state_directory / "runners").glob(f"*{RECORD}"):
        with (
            suppress(FileNotFoundError, UnknownFormatError),
            closing(RunnerHandle.open_existing(path.with_suffix(""))) as handle,
        ):
            if launch := handle.read_recorded_launch():
                keys.add(launch[1])
    return keys


def _has_result(runner: Runner) -> bool:
    record = runner.handle.record
    return record.read_status().startswith(runner.launch_id) and not record.read_running_attempt()
