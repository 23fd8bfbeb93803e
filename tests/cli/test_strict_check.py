"""`check --strict`."""

import pytest

MODULE = "open('imported', 'w')\nfrom json import dumps\ndef load(): ...\n"


@pytest.fixture
def project(project):
    (project.directory / "package" / "namespace").mkdir(parents=True)
    for name in ("tasks.py", "package/__init__.py", "package/namespace/tasks.py", "json.py"):
        (project.directory / name).write_text(MODULE)
    (project.directory / "broken.py").write_text("def load(:\n")
    (project.directory / "package" / "tool").touch(0o755)
    (project.directory / "not-executable").touch()
    return project


def write_jobs(project, jobs, **settings):
    project.write({f"job{index}": {"cron": "@daily", **keys} for index, keys in enumerate(jobs)}, **settings)


def test_each_missing_target_is_an_error_only_with_strict(project):
    cases = [
        ({"call": "absent:load"}, "no module named absent"),
        ({"call": "package.absent:load"}, "no module named package.absent"),
        ({"call": "tasks:absent"}, "does not define absent"),
        ({"call": "broken:load"}, "not valid Python"),
        ({"call": "absent:load", "cwd": "package"}, "no module named absent"),
        ({"call": "tasks:load", "python": ".venv/bin/python"}, "python '.venv/bin/python'"),
        ({"call": "tasks:load", "python": "true"}, "did not run as Python"),
        ({"run": "true", "cwd": "absent"}, "cwd 'absent'"),
        ({"run": ["absent", "argument"]}, "program 'absent'"),
        ({"run": "# comment\nMODE=1 ./absent.sh --full"}, "program './absent.sh'"),
        ({"run": "./not-executable"}, "program './not-executable'"),
        ({"run": "absent | cat", "shell": ["/bin/sh", "-c"]}, "program 'absent'"),
        ({"run": "true", "shell": "absent"}, "program 'absent'"),
        ({"run": "#!/usr/bin/env absent\n"}, "program 'absent'"),
        ({"depends_on": [{"command": "./absent.sh"}]}, "depends_on: the program"),
    ]
    write_jobs(project, [keys for keys, _ in cases])
    project.run("check")
    errors = project.run_json("check", "--strict", code=2)["errors"]
    assert [error["job"] for error in errors] == [f"job{index}" for index in range(len(cases))]
    assert [cause for (_, cause), error in zip(cases, errors, strict=True) if cause not in error["message"]] == []
    with project.open_api() as api:
        assert len(api.check(strict=True)) == len(cases)


def test_existing_targets_pass_and_no_user_code_runs(project):
    calls = ["tasks:load", "tasks:dumps", "package:load", "package.namespace.tasks:load", "os.path:exists", "time:time"]
    commands = [
        "cd package && ./tool",
        "if true; then :; fi",
        '"$TOOL" x',
        "f () { :; }; f",
        "PATH=package tool",
        "A=1",
    ]
    write_jobs(
        project,
        [
            *({"call": call} for call in calls),
            *({"run": command} for command in commands),
            {"call": "namespace.tasks:load", "env": {"PYTHONPATH": "package"}},
            {"run": "./tool", "cwd": "package"},
            {"call": "tasks:load", "cwd": "package"},
            {"run": ["tool"], "env": {"PATH": "package:${PATH}"}},
        ],
    )
    assert project.run_json("check", "--strict")["ok"]
    assert not (project.directory / "imported").exists()


def test_a_warning_fails_only_with_strict(project):
    write_jobs(project, [{"run": "true"}], include=["absent/*.yaml"])
    assert project.run_json("check")["ok"]
    assert not project.run_json("check", "--strict", code=2)["ok"]
