"""The current scheduler adopts the attempts that the first release left running. It is driven by its command line."""

import json
import signal
import subprocess
import sys

import pytest

from tests.fixtures.format_0001 import runner
from tests.fixtures.format_0001.released_runner import create_runners_directory, start_runner
from tests.fixtures.format_0001.stored_project import read_fixture, read_lines, restore_project
from tests.polling import wait_until

pytestmark = pytest.mark.both_stores

INSTANCE = "20250306"
ATTEMPT_SPECS = read_fixture("running/launches.json")
EXPECTED_START_LOG = read_fixture("running/ledger.json")


@pytest.fixture
def directory(store, tmp_path):
    directory = tmp_path.resolve()
    restore_project("running", directory)
    create_runners_directory(directory)
    yield directory
    (directory / "release").touch()  # ends any held step that the current scheduler has started


@pytest.fixture
def runners(directory):
    """The released runners' processes by job, each in the middle of its `held` step."""
    processes = {}
    try:
        for job, spec_fields in ATTEMPT_SPECS.items():
            processes[job] = start_runner(directory, spec_fields)
        wait_until(lambda: all(read_lines(directory / f"pid-{job}") for job in processes))
        yield processes
    finally:
        for process in processes.values():
            if process.returncode is None:  # not reaped, so the session ID is still this process's
                for group in runner.living_groups(process.pid):
                    runner.signal_group(group, signal.SIGKILL)
                process.wait()


def run_command(directory, *arguments, exit_code=0):
    command = [sys.executable, "-P", "-m", "tidegate", *arguments, "--json"]
    result = subprocess.run(command, cwd=directory, stdin=subprocess.DEVNULL, capture_output=True, timeout=90)
    assert result.returncode == exit_code, (result.stdout + result.stderr).decode()
    return json.loads(result.stdout)


def serve_and_release(directory, exit_code=0):
    """Run a scheduler whose `release` job lets the held steps end."""
    run_command(directory, "run", "release", INSTANCE, "--no-wait")
    run_command(directory, "serve", "--once", exit_code=exit_code)


def get_outcome(directory, job):
    """Return the instance's state, and the step, state and exit code of each attempt."""
    detail = run_command(directory, "show", job, INSTANCE)
    [execution] = detail["executions"]
    attempts = [(step["name"], attempt) for step in execution["steps"] for attempt in step["history"]]
    return detail["state"], [(name, attempt["state"], attempt["exit_code"]) for name, attempt in attempts]


def assert_finished_once(directory):
    assert sorted(read_lines(directory / "ledger")) == EXPECTED_START_LOG
    for job in ATTEMPT_SPECS:
        assert get_outcome(directory, job) == ("ok", [("held", "ok", 0), ("remaining", "ok", 0)])
        [log] = run_command(directory, "logs", job, INSTANCE, "--step", "held")
        assert log["text"] == "before the upgrade\nafter the upgrade\n"


def test_running_attempts_are_adopted(directory, runners):
    serve_and_release(directory)

    assert_finished_once(directory)
    for process in runners.values():
        assert process.wait(timeout=30) == 0


def test_results_from_before_the_upgrade_are_committed(directory, runners):
    (directory / "release").touch()
    for process in runners.values():
        process.wait(timeout=30)

    run_command(directory, "serve", "--once")

    assert_finished_once(directory)


def test_failures_of_adopted_attempts_are_committed(directory, runners):
    (directory / "fail").touch()

    serve_and_release(directory, exit_code=1)

    for job in ATTEMPT_SPECS:
        assert get_outcome(directory, job) == ("failed", [("held", "failed", 7)])
    assert sorted(read_lines(directory / "ledger")) == [line for line in EXPECTED_START_LOG if " held " in line]


@pytest.mark.parametrize(("job", "other_job"), [("run_step", "call_step"), ("call_step", "run_step")])
def test_cancel_stops_an_adopted_attempt(directory, runners, job, other_job):
    assert run_command(directory, "cancel", job)["cancelled"] == 1

    assert get_outcome(directory, job) == ("cancelled", [("held", "stopped", None)])
    wait_until(lambda: not runner.living_groups(runners[job].pid))

    serve_and_release(directory)

    assert get_outcome(directory, other_job) == ("ok", [("held", "ok", 0), ("remaining", "ok", 0)])
    expected_start_log = [line for line in EXPECTED_START_LOG if not line.startswith(f"{job} remaining ")]
    assert sorted(read_lines(directory / "ledger")) == expected_start_log


def test_attempts_that_reached_no_runner_are_lost(directory):
    """Format 0001 has no proof that they never started, so they cannot be told from those of a restored backup."""
    serve_and_release(directory, exit_code=1)

    for job in ATTEMPT_SPECS:
        assert get_outcome(directory, job) == ("failed", [("held", "lost", None)])
    assert read_lines(directory / "ledger") == []
