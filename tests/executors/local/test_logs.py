import os
import re
import stat

import pytest

from tests.executors.local.project import WAIT_FOR_GO_FILE
from tests.polling import wait_until


def test_output_is_in_order_at_every_level(project):
    project.write_file(
        "job.py",
        """
        import ctypes, os, sys

        def main():
            print("a", end="")
            print("b", end="", file=sys.stderr)
            os.write(1, b"c")
            ctypes.CDLL(None).printf(b"d")
            os.system("printf e >&2")
        """,
    )
    assert project.run_successfully(call="job:main") == "abcde"
    assert project.run_successfully(run="printf a; printf b >&2; printf c") == "abc"


def test_no_output_creates_no_log_file(project):
    project.run_successfully(run="true")
    project.run_successfully(call="calls:do_nothing")
    assert list((project.state_directory / "logs").iterdir()) == []


@pytest.mark.parametrize("step", [{"run": f"printf early; {WAIT_FOR_GO_FILE}"}, {"call": "job:main"}])
def test_output_is_readable_while_the_step_runs(project, step):
    project.write_file("job.py", "import calls\ndef main(): print('early', end=''); calls.wait_for_go_file()")
    spec = project.start_attempt(**step)
    wait_until(lambda: project.read_log(spec) == "early")
    assert project.executor.poll(0) == []
    project.write_file("go", "")
    assert project.wait_for_result().ending == "ok"


@pytest.mark.parametrize("limit", [1000, 3_000_000])
def test_an_oversized_log_keeps_its_head_and_tail(project, limit):
    log = project.run_successfully(run="printf head; head -c 20000000 /dev/zero; printf tail", log_limit=limit)
    head, omitted_bytes, tail = re.split(r"\n\[tidegate\] (\d+) bytes left out here: over the log limit\n", log)
    assert head.startswith("head") and tail.endswith("tail")
    assert len(head) + int(omitted_bytes) + len(tail) == 20_000_008
    assert limit - 10 <= len(log) <= limit


def test_output_up_to_the_limit_is_not_truncated(project):
    assert project.run_successfully(run=("printf", "x" * 1000), log_limit=1000) == "x" * 1000


@pytest.mark.parametrize("step", [{"run": "echo text"}, {"call": "calls:print_instance"}])
def test_a_full_disk_does_not_lose_the_result(project, step):
    spec = project.build_spec(**step)
    path = project.state_directory / "logs" / spec.log
    path.parent.mkdir()
    path.symlink_to("/dev/full")
    project.executor.start([spec])
    result = project.wait_for_result()
    assert (result.ending, result.message) == ("ok", "the log may be incomplete: No space left on device")


@pytest.mark.parametrize("reuse_process", [False, True])
def test_each_of_many_quick_attempts_has_its_own_log(project, reuse_process):
    steps = [
        {"call": "calls:print_instance"},
        {"call": "calls:do_nothing", "timeout": 60},
        {"run": "echo $TG_INSTANCE"},
    ]
    steps = [step | {"reuse_process": reuse_process} for step in steps]
    for iteration in range(100):
        specs = [project.build_spec(**steps[(iteration + index) % 3]) for index in range(4)]
        project.executor.start(specs)
        assert {result.ending for result in project.wait_for_results(4)} == {"ok"}
        for spec in specs:
            assert project.read_log(spec) == (None if spec.step.timeout else f"{spec.key}\n")


def test_state_is_private_and_a_steps_files_are_not(project):
    project.write_file("job.py", "def main(): print(file=open('by-call', 'w')); print()")
    previous_umask = os.umask(0o002)
    try:
        project.run_successfully(run="echo; touch by-run")
        project.run_successfully(call="job:main")
    finally:
        os.umask(previous_umask)
    for path in (project.state_directory, *project.state_directory.rglob("*")):
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600), path
    assert [stat.S_IMODE((project.directory / name).stat().st_mode) for name in ("by-run", "by-call")] == [0o664] * 2
