"""Runners enforce a worker's lease themselves, and ignore a scheduler that has lost the leadership."""

import os
import signal
from contextlib import closing

import pytest

from tests.executors.local.project import WAITING_STEPS, ExecutorProject, is_running
from tests.polling import wait_until
from tidegate.scheduler.executors.local.executor import LocalExecutor
from tidegate.scheduler.executors.local.runner.lease import Lease
from tidegate.scheduler.executors.local.runner_handle import RunnerHandle
from tidegate.scheduler.store.database import LeadershipLost

parametrize_steps = pytest.mark.parametrize("step", WAITING_STEPS, ids=["run", "call", "reused call"])


@pytest.fixture
def executor_project(project):
    executor_project = ExecutorProject(project.directory)
    yield executor_project
    executor_project.executor.close()


@pytest.fixture
def lease(executor_project):
    lease = Lease(str(executor_project.write_file("lease", "")), grace_seconds=0.1)
    lease.set_expiry(Lease.read_clock() + 600)
    executor_project.executor = LocalExecutor(executor_project.directory, executor_project.state_directory, 4, lease)
    return lease


@parametrize_steps
def test_a_runner_terminates_its_step_and_starts_no_other_once_the_lease_expires(executor_project, lease, step):
    executor_project.start_attempt(**step)
    pid = executor_project.wait_for_pid()
    lease.set_expiry(0)
    wait_until(lambda: not is_running(pid))
    assert executor_project.wait_for_result().ending == "lost"
    assert executor_project.run_attempt(**step)[0].ending == "lost"
    assert executor_project.wait_for_pid() == pid


def test_a_frozen_runner_is_continued_when_the_lease_expires(executor_project, lease):
    executor_project.start_attempt(**WAITING_STEPS[0])
    pid = executor_project.wait_for_pid()
    os.kill(*executor_project.list_supervisor_pids(), signal.SIGSTOP)
    lease.set_expiry(0)
    assert executor_project.wait_for_result().ending == "lost"
    assert not is_running(pid)


@parametrize_steps
def test_results_held_for_a_frozen_scheduler_reach_its_successor(executor_project, step):
    executor_project.open_executor()
    spec = executor_project.start_attempt(**step)
    executor_project.wait_for_pid()
    with closing(executor_project.executor):
        executor_project.executor = None
        executor_project.open_executor([spec])
        executor_project.write_file("go", "")
        assert executor_project.wait_for_result().ending == "ok"
    assert executor_project.read_log(spec) == "resumed\n"


@parametrize_steps
@pytest.mark.parametrize("frozen_before", ["record_launch", "start"])
def test_a_scheduler_that_freezes_as_it_starts_an_attempt_does_not_repeat_it(
    executor_project, step, frozen_before, monkeypatch
):
    executor_project.write_file("go", "")
    executor_project.open_executor()
    executor_project.run_attempt(call="calls:do_nothing")
    spec, original_method = executor_project.build_spec(**step), getattr(RunnerHandle, frozen_before)

    def take_over_before_call(*arguments):
        monkeypatch.undo()
        executor_project.executor = None
        executor_project.open_executor([spec])
        assert executor_project.wait_for_result().ending == "ok"
        original_method(*arguments)

    monkeypatch.setattr(RunnerHandle, frozen_before, take_over_before_call)
    with closing(executor_project.executor) as previous_executor, pytest.raises(LeadershipLost):
        previous_executor.start([spec])
        previous_executor.poll(30)
    assert executor_project.read_log(spec) == "resumed\n"
