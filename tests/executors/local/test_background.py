"""Processes that outlive a step's main process."""

import pytest

from tests.executors.local.project import WAIT_FOR_GO_FILE, is_running
from tests.polling import wait_until

STEPS = [
    {"run": "echo $$ > main; nohup sh load.sh &"},
    {"run": "echo $$ > main; set -m; sh load.sh &"},  # in a process group of its own
    {"call": "job:main"},
    {"call": "job:main", "reuse_process": True},
]
parametrize_steps = pytest.mark.parametrize("step", STEPS, ids=["run", "other group", "call", "reused call"])


@pytest.fixture(autouse=True)
def write_programs(project):
    project.write_file("load.sh", f"echo $$ > pid; {WAIT_FOR_GO_FILE}; echo loaded")
    project.write_file("job.py", "import os\ndef main(): os.system(f'echo {os.getpid()} > main; sh load.sh &')")


def start_and_wait_for_main_exit(project, step):
    spec = project.start_attempt(**step)
    main_pid = project.wait_for_pid("main")
    project.wait_for_pid()
    wait_until(lambda: not is_running(main_pid))
    return spec


@parametrize_steps
def test_a_step_ends_with_its_last_process(project, step):
    spec = start_and_wait_for_main_exit(project, step)
    assert project.executor.poll(0.1) == []
    project.write_file("go", "")
    assert (project.wait_for_result().ending, project.read_log(spec)) == ("ok", "loaded\n")


@parametrize_steps
def test_a_stop_terminates_background_processes_and_is_reported_as_stopped(project, step):
    project.executor.stop(start_and_wait_for_main_exit(project, step).key)
    assert project.wait_for_result().ending == "stopped"
    assert not is_running(project.wait_for_pid())


def test_the_timeout_covers_background_processes_and_names_them(project):
    result, _ = project.run_attempt(run="sleep 600 & echo $! > pid", timeout=1)
    assert result.ending == "timeout"
    assert result.message == f"timed out after 1 s, waiting for background process {project.wait_for_pid()} (sleep)"
    assert not is_running(project.wait_for_pid())


@pytest.mark.parametrize(
    ("step", "expected_status"),
    [
        ({"run": "sleep 600 & echo $! > pid", "background": "kill"}, "ok"),
        ({"run": "sleep 600 & echo $! > pid; false"}, "failed"),
    ],
)
def test_background_processes_are_terminated_on_request_or_after_a_failure(project, step, expected_status):
    result, log = project.run_attempt(**step)
    assert result.ending == expected_status
    assert "terminating background process" in log
    assert not is_running(project.wait_for_pid())
