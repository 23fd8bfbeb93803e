import os
import signal
import subprocess
import sys

import msgspec
import pytest

from tests.executors.local.project import WAITING_STEPS, is_running
from tests.polling import wait_until
from tidegate.scheduler.executors.local import runner_handle
from tidegate.scheduler.executors.local.runner import wire

SCHEDULER_SOURCE = """
import sys, msgspec
from pathlib import Path
from tidegate.scheduler.executors.local.executor import LocalExecutor
from tidegate.scheduler.model.attempts import AttemptSpec

executor = LocalExecutor(Path(sys.argv[1]), Path(sys.argv[2]), 4)
executor.adopt_attempts([])
executor.prepare_runners(2)
executor.start([msgspec.json.decode(sys.argv[3], type=AttemptSpec)])
while True:
    executor.poll(600)
"""
PID_RECORDING_STEPS = [{"run": "echo $$ >> pid"}, {"call": "calls:record_pid"}]


def start_attempt_and_kill_scheduler(project, spec, signal_number=signal.SIGKILL):
    """Return the step's process ID."""
    arguments = [
        sys.executable,
        "-c",
        SCHEDULER_SOURCE,
        project.directory,
        project.state_directory,
        msgspec.json.encode(spec),
    ]
    with subprocess.Popen(arguments, start_new_session=True, stderr=subprocess.DEVNULL) as scheduler:
        try:
            return project.wait_for_pid()
        finally:
            os.killpg(scheduler.pid, signal_number)


def wait_for_runners_to_exit(project):
    wait_until(lambda: not any(map(is_running, project.list_supervisor_pids())))


def start_orphaned_step(project, spec):
    """Leave a step running with neither a scheduler nor a supervisor, and return its process ID."""
    pid = start_attempt_and_kill_scheduler(project, spec)
    os.kill(os.getsid(pid), signal.SIGKILL)
    wait_for_runners_to_exit(project)
    return pid


def simulate_reboot(monkeypatch):
    monkeypatch.setattr(runner_handle, "read_boot_identity", lambda: b"another")


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.parametrize("step", WAITING_STEPS)
def test_a_running_step_is_adopted(project, step, signal_number):
    spec = project.build_spec(**step)
    pid = start_attempt_and_kill_scheduler(project, spec, signal_number)
    project.open_executor([spec])
    assert project.executor.poll(0) == []
    project.write_file("go", "")
    result = project.wait_for_result()
    assert (result.key, result.ending, project.read_log(spec), project.wait_for_pid()) == (
        spec.key,
        "ok",
        "resumed\n",
        pid,
    )
    assert project.list_runner_files() == []


@pytest.mark.parametrize("step", WAITING_STEPS)
def test_a_result_is_kept_until_it_is_acknowledged(project, step, monkeypatch):
    spec = project.build_spec(**step)
    start_attempt_and_kill_scheduler(project, spec)
    project.write_file("go", "")
    wait_for_runners_to_exit(project)
    assert project.read_log(spec) == "resumed\n"
    project.open_executor([spec])
    [first] = project.wait_for_results(1, acknowledge=False)
    simulate_reboot(monkeypatch)
    project.open_executor([spec])
    assert project.wait_for_result() == first
    assert first.ending == "ok"


def test_an_unacknowledged_result_survives_later_attempts(project):
    spec = project.start_attempt(run="exit 7")
    project.wait_for_results(1, acknowledge=False)
    project.run_successfully(run="true")
    project.open_executor([spec])
    assert project.wait_for_result().exit_code == 7


@pytest.mark.parametrize("step", WAITING_STEPS)
def test_a_timeout_is_enforced_with_no_scheduler(project, step):
    spec = project.start_attempt(**step, timeout=0.3)
    project.executor.close()
    wait_for_runners_to_exit(project)
    project.open_executor([spec])
    assert project.wait_for_result().ending == "timeout"


@pytest.mark.parametrize("step", WAITING_STEPS)
def test_an_adopted_step_can_be_stopped(project, step):
    spec = project.start_attempt(**step)
    pid = project.wait_for_pid()
    os.kill(os.getsid(pid), signal.SIGSTOP)
    project.open_executor([spec])
    project.executor.stop(spec.key)
    assert project.wait_for_result().ending == "stopped"
    assert not is_running(pid)


@pytest.mark.parametrize("step", PID_RECORDING_STEPS)
def test_an_attempt_that_never_started_is_started_once(project, step):
    spec = project.build_spec(**step)
    for _ in range(2):
        project.open_executor([spec])
        project.executor.poll(0)
    project.open_executor([spec])
    assert project.wait_for_result().ending == "ok"
    assert project.wait_for_pid()


@pytest.mark.parametrize("step", PID_RECORDING_STEPS)
def test_an_attempt_that_its_runner_never_received_is_started(project, step, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(runner_handle.RunnerHandle, "start", lambda *_: None)
        spec = project.start_attempt(**step)
    project.open_executor([spec])
    assert project.wait_for_result().ending == "ok"
    assert project.wait_for_pid()


def test_an_attempt_that_never_started_can_be_stopped_first(project):
    spec = project.build_spec(run="touch started")
    project.open_executor([spec])
    project.executor.stop(spec.key)
    assert project.wait_for_result().ending == "stopped"
    assert project.list_runner_files() == []


def test_after_a_reboot_an_attempt_with_no_record_stays_lost(project, monkeypatch):
    spec = project.build_spec(run="true")
    simulate_reboot(monkeypatch)
    for _ in range(2):
        project.open_executor([spec])
        [result] = project.wait_for_results(1, acknowledge=False)
        assert result.ending == "lost"
        assert "the machine restarted" in result.message
    project.executor.acknowledge_results([result])
    project.open_executor([project.build_spec(run="true")])
    assert project.wait_for_result().ending == "ok"


def test_an_attempt_from_another_machine_is_lost(project):
    project.open_executor([project.build_spec(run="true")], started_here=False)
    assert project.wait_for_result().ending == "lost"


@pytest.mark.parametrize("step", WAITING_STEPS)
def test_a_step_whose_runner_died_is_terminated_before_it_is_lost(project, step):
    spec = project.build_spec(**step)
    pid = start_orphaned_step(project, spec)
    assert is_running(pid)
    project.open_executor([spec])
    assert project.wait_for_result().ending == "lost"
    assert not is_running(pid)


def test_process_ids_from_another_boot_are_not_signalled(project, monkeypatch):
    spec = project.build_spec(**WAITING_STEPS[0])
    pid = start_orphaned_step(project, spec)
    simulate_reboot(monkeypatch)
    project.open_executor([spec])
    assert project.wait_for_result().ending == "lost"
    assert is_running(pid)


def test_a_reused_process_id_is_not_signalled(project):
    spec = project.build_spec(**WAITING_STEPS[0])
    pid = start_orphaned_step(project, spec)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as unrelated_process:
        for path in (project.state_directory / "runners").glob("*.record"):
            with path.open("r+b") as file:
                record = wire.Record(file.fileno())
                if record.read_running_attempt():
                    file.write(
                        b"%s %d %s\n" % (wire.RECORD_VERSION, unrelated_process.pid, runner_handle.read_boot_identity())
                    )
                    record.mark_running(record.read_status().split()[0], 0, unrelated_process.pid)
        project.open_executor([spec])
        assert project.wait_for_result().ending == "lost"
        assert unrelated_process.poll() is None
    assert is_running(pid)


def test_a_runner_of_another_release_is_waited_for(project):
    spec = project.start_attempt(**WAITING_STEPS[0])
    pid = project.wait_for_pid()
    [record] = (project.state_directory / "runners").glob("*.record")
    with record.open("r+b") as file:
        file.write(b"X")
    project.open_executor([spec])
    assert project.executor.poll(0.1) == []
    project.write_file("go", "")
    result = project.wait_for_result()
    assert (result.ending, project.wait_for_pid()) == ("lost", pid)
    assert "another release" in result.message
