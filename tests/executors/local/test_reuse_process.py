"""Which attempts share a process."""

import pytest

from tests.polling import wait_until

REUSED = {"call": "calls:print_pid", "reuse_process": True}


def test_steps_with_the_same_settings_share_a_process(project):
    first = project.run_successfully(**REUSED)
    project.run_successfully(run="true")
    project.run_successfully(call="calls:print_instance", reuse_process=True, timeout=60)
    assert project.run_successfully(**REUSED) == first


@pytest.mark.parametrize(
    "difference", [{"reuse_process": False}, {"env": {"DB": "staging"}}, {"cwd": "sub"}, {"env_file": "sub/.env"}]
)
def test_a_step_with_other_settings_has_another_process(project, difference):
    project.write_file("sub/.env", "DB=staging")
    first = project.run_successfully(**REUSED)
    assert project.run_successfully(**REUSED | difference) != first


def test_an_edited_env_file_ends_the_process(project):
    project.write_file("job.py", "import os\nDB = os.environ['DB']\ndef main(): print(DB)")
    for name in ("production", "staging"):
        project.write_file(".env", f"DB={name}")
        assert project.run_successfully(call="job:main", reuse_process=True, env_file=".env") == f"{name}\n"


def test_a_failure_ends_the_process_through_its_normal_exit(project):
    project.write_file("job.py", "rows = open('rows', 'w')\ndef write(): rows.write('x')\ndef fail(): raise KeyError")
    first = project.run_successfully(**REUSED)
    project.run_successfully(call="job:write", reuse_process=True)
    assert project.run_attempt(call="job:fail", reuse_process=True)[0].ending == "failed"
    assert (project.directory / "rows").read_text() == "x"
    assert project.run_successfully(**REUSED) != first


def test_a_finished_subprocess_does_not_end_the_process(project):
    project.write_file("job.py", "import os\ndef main(): os.system('true'); print(os.getpid())")
    assert len({project.run_successfully(call="job:main", reuse_process=True) for _ in range(3)}) == 1


def test_a_released_process_flushes_its_files(project):
    project.write_file("job.py", "rows = open('rows', 'w')\ndef write(): rows.write('x')")
    project.run_successfully(call="job:write", reuse_process=True)
    project.executor.close()
    wait_until(lambda: (project.directory / "rows").read_text() == "x")


def test_a_thread_in_a_replaced_process_does_not_block_the_next_call_for_kill_after(project):
    project.write_file("job.py", "import threading\ndef main(): threading.Timer(600, int).start()")
    project.run_successfully(call="job:main", reuse_process=True, kill_after=600)
    assert project.run_attempt(call="calls:do_nothing")[0].ending == "ok"
