"""Timeouts, stops, and runners that die or freeze."""

import os
import signal
import sys

import pytest

from tests.executors.local.project import WAITING_STEPS, is_running
from tests.polling import wait_until
from tidegate.scheduler.executors.local import executor, runner_pool


@pytest.mark.parametrize("step", WAITING_STEPS)
def test_a_timeout_terminates_the_step(project, step):
    project.run_successfully(call="calls:do_nothing", timeout=600)
    result, _ = project.run_attempt(**step, timeout=0.2, kill_after=600)
    assert (result.ending, result.message) == ("timeout", "timed out after 0.2 s")
    assert project.run_attempt(call="calls:do_nothing")[0].ending == "ok"


def test_a_call_that_holds_the_interpreter_lock_times_out(project):
    assert project.run_attempt(call="calls:hold_gil", timeout=0.5, kill_after=0.1)[0].ending == "timeout"


def test_an_earlier_calls_timeout_does_not_end_a_later_call(project):
    project.write_file("job.py", "import time\ndef slow(): time.sleep(1)")
    project.run_attempt(call="calls:do_nothing", timeout=0.5)
    assert project.run_attempt(call="job:slow")[0].ending == "ok"


def test_a_stop_sends_term_then_kill_to_every_process(project):
    project.write_file("ignore_term.sh", "trap 'echo term' TERM; echo $$ > $1; while :; do sleep 0.02; done")
    # `timeout` moves to a process group of its own.
    spec = project.start_attempt(run="sh ignore_term.sh one & timeout 600 sh ignore_term.sh two & wait", kill_after=1)
    pids = [project.wait_for_pid("one"), project.wait_for_pid("two")]
    project.executor.stop(spec.key)
    assert project.wait_for_result().ending == "stopped"
    assert not any(map(is_running, pids))
    assert project.read_log(spec).count("term\n") >= 2


def test_a_call_that_handles_term_is_still_stopped(project):
    project.write_file(
        "job.py",
        "import calls, signal, sys\ndef main(): signal.signal(15, lambda *_: sys.exit()); calls.wait_for_go_file()",
    )
    spec = project.start_attempt(call="job:main", kill_after=600)
    pid = project.wait_for_pid()
    project.executor.stop(spec.key)
    assert project.wait_for_result().ending == "stopped"
    assert not is_running(pid)


@pytest.mark.parametrize("step", WAITING_STEPS)
def test_a_stop_immediately_after_the_start_takes_effect(project, step):
    for _ in range(5):
        project.executor.stop(project.start_attempt(**step).key)
        assert project.wait_for_result().ending == "stopped"


def test_a_late_stop_never_reaches_the_next_attempt(project):
    project.executor.stop("unknown")
    for _ in range(100):
        project.executor.stop(project.start_attempt(call="calls:do_nothing").key)
        assert project.wait_for_result().ending in ("ok", "stopped")
        assert project.run_attempt(call="calls:do_nothing")[0].ending == "ok"


@pytest.mark.parametrize("step", [*WAITING_STEPS, {"call": "calls:hold_gil"}])
def test_a_dead_runners_step_is_terminated_before_it_is_lost(project, step):
    project.start_attempt(**step, kill_after=0.1)
    pid = project.wait_for_pid()
    os.kill(os.getsid(pid), signal.SIGKILL)
    result = project.wait_for_result()
    assert (result.ending, result.message) == ("lost", "result unknown: its runner died")
    assert not is_running(pid)
    assert project.list_runner_files() == []


@pytest.mark.parametrize("killed_process", ["supervisor", "call_host"])
@pytest.mark.parametrize("step", [{"run": "echo $$ >> pid"}, {"call": "calls:record_pid"}])
def test_killing_an_idle_runner_fails_no_attempt(project, killed_process, step):
    call_host_pid = int(project.run_successfully(call="calls:print_pid", reuse_process=True))
    pid = os.getsid(call_host_pid) if killed_process == "supervisor" else call_host_pid
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not is_running(pid))
    project.run_successfully(**step)
    assert project.wait_for_pid()


@pytest.mark.parametrize("step", WAITING_STEPS)
def test_a_frozen_runner_does_not_prevent_a_stop(project, step):
    spec = project.start_attempt(**step)
    pid = project.wait_for_pid()
    os.kill(os.getsid(pid), signal.SIGSTOP)
    project.executor.stop(spec.key)
    assert project.wait_for_result().ending == "stopped"
    assert not is_running(pid)


def test_a_frozen_runner_blocks_neither_a_large_launch_nor_its_timeout(project):
    call_host_pid = int(project.run_successfully(call="calls:print_pid", reuse_process=True))
    os.kill(os.getsid(call_host_pid), signal.SIGSTOP)
    os.kill(call_host_pid, signal.SIGSTOP)
    result, _ = project.run_attempt(call="calls:wait_for_go_file", timeout=0.1, env={"LARGE": "x" * 1_000_000})
    assert result.ending == "timeout"


def test_an_unresponsive_runner_is_killed(project, monkeypatch):
    monkeypatch.setattr(runner_pool, "UNRESPONSIVE_SECONDS", 0)
    monkeypatch.setattr(executor, "CHECK_INTERVAL_SECONDS", 0.05)
    spec = project.build_spec(run="echo text; echo $$ > pid; sleep 600", timeout=1, kill_after=0)
    spec.log = "pipe"
    os.mkfifo(project.state_directory / "logs" / "pipe")  # opening it blocks, as a hung disk would
    project.executor.start([spec])
    pid = project.wait_for_pid()
    assert project.wait_for_result().ending == "timeout"
    assert not is_running(pid)


def test_killing_a_runner_during_its_startup_fails_no_attempt(project):
    script = f'#!/bin/sh\n[ -e died ] || {{ touch died; kill -9 $$; }}\nexec "{sys.executable}" "$@"'
    project.write_file("python", script).chmod(0o755)
    project.run_successfully(call="calls:record_pid", python="./python")
    assert (project.directory / "died").exists()
    assert project.wait_for_pid()
