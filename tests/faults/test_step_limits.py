"""No value that a step produces, and no shortage of descriptors, affects other work."""

import resource

import pytest

FAILING_STATEMENTS = [
    "sys.exit(3_000_000_000)",
    "sys.exit(-(2**63) - 1)",
    "sys.exit('\\0\\udc80\\n' * 10**5)",
    "os.write(1, bytes(range(256))); raise ValueError('\\0\\udcff\\x1b\\u2028')",
]


@pytest.mark.both_stores
def test_no_exit_code_or_message_blocks_a_commit(project):
    functions = [f"def fail{index}(): {statement}" for index, statement in enumerate(FAILING_STATEMENTS)]
    (project.directory / "work.py").write_text("\n".join(["import os, sys", *functions]))
    jobs = {
        f"job{index}{reuse}": {"period": "day", "call": f"work:fail{index}", "reuse_process": reuse}
        for index in range(len(functions))
        for reuse in (False, True)
    }
    project.write(jobs | {"good": {"period": "day", "run": "true"}}, notify=[{"command": "cat >> alerts"}])
    project.run("rerun", *jobs, "good", "20260303", code=1)
    assert {job: project.get_states(job)["20260303"] for job in [*jobs, "good"]} == dict.fromkeys(jobs, "failed") | {
        "good": "ok"
    }
    assert "exited with code 3000000000" in project.run("show", "job0False", "20260303").output


def test_attempts_wait_for_file_descriptors(project):
    project.write({"job": {"period": "day", "parallel": True, "run": "true"}}, slots=40)
    process = project.spawn_command(
        *["rerun", "job", "--from", "20260101", "--to", "20260209"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)),
    )
    assert process.wait() == 0, process.log.read_text()
    assert list(project.get_states("job").values()) == ["ok"] * 40
