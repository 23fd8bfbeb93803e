"""Values that a step sets, and that later steps read."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from freezegun import freeze_time

from tests.polling import wait_until
from tests.web.web_server import WebServer

DAY = "20260303"
ROW_COUNT = "{{ steps.extract.outputs.row_count }}"
WRITE_ROW_COUNT = 'echo "row_count=42" >> "$TG_OUTPUT"'
REPORT = {"name": "report", "env": {"ROWS": ROW_COUNT}, "run": 'printf %s "$ROWS" > rows; test ! -e fail'}


def write_steps(project, extract_command, *later_steps, **job):
    project.write(
        {"job": {"period": "day", "steps": [{"name": "extract", "run": extract_command}, *later_steps], **job}}
    )


def get_outputs(project):
    return {step["name"]: step["outputs"] for step in project.run_json("show", "job", DAY)["executions"][-1]["steps"]}


@pytest.mark.both_stores
@pytest.mark.parametrize("mode", ["isolated", "reused", "worker"])
def test_later_steps_read_outputs_as_text(project, request, monkeypatch, mode):
    (project.directory / "work.py").write_text(
        "def double(ctx): ctx.set_output('items', 2 * int(ctx.outputs['extract']['row_count']))"
    )
    command = f'{WRITE_ROW_COUNT}; printf "\\nnote=é = \\${{HOME}} {{{{ x }}}}\\r\\n" >> "$TG_OUTPUT"'
    template = "${TG_STEP} {{ steps.double.outputs.items }} {{ steps['extract'].outputs.note }}"
    double = {"name": "double", "call": "work:double", "reuse_process": mode == "reused"}
    write_steps(project, command, double, REPORT | {"env": {"ROWS": template}})
    if mode == "worker":
        monkeypatch.setenv("TIDEGATE_BROKER", request.getfixturevalue("redis_url"))
        project.spawn_command("worker")
    project.run("rerun", "job", DAY)
    note = "é = ${HOME} {{ x }}"
    assert get_outputs(project) == {
        "extract": {"row_count": "42", "note": note},
        "double": {"items": "84"},
        "report": {},
    }
    assert (project.directory / "rows").read_text() == f"report 84 {note}"
    assert "output of extract: row_count=42" in project.run("show", "job", DAY).stdout


def test_only_the_successful_attempts_outputs_count(project):
    write_steps(project, 'echo "attempt$TG_ATTEMPT=x" >> "$TG_OUTPUT"; test "$TG_ATTEMPT" = 2', retries=1)
    project.run("rerun", "job", DAY)
    assert get_outputs(project) == {"extract": {"attempt2": "x"}}
    assert not list(project.directory.glob(".tidegate/runners/*.output*"))


def test_resume_keeps_outputs_even_after_prune(project):
    write_steps(project, WRITE_ROW_COUNT, REPORT)
    project.create_file("fail")
    project.run("rerun", "job", DAY, code=1)
    with freeze_time(datetime.now(UTC) + timedelta(days=3)):
        project.run("prune", "--before", "yesterday")
    assert project.get_executions("job", DAY) == []
    for name in ("fail", "rows"):
        (project.directory / name).unlink()
    project.run("resume", "job", DAY)
    assert (get_outputs(project), (project.directory / "rows").read_text()) == ({"report": {}}, "42")


def test_outputs_survive_a_killed_scheduler(project):
    blocked = {
        "name": "blocked",
        "run": 'echo unit=rows > "$TG_OUTPUT"; touch started; until [ -e go ]; do sleep 0.02; done',
    }
    write_steps(
        project, WRITE_ROW_COUNT, blocked, REPORT | {"env": {"ROWS": ROW_COUNT + "{{ steps.blocked.outputs.unit }}"}}
    )
    scheduler = project.spawn_command("rerun", "job", DAY)
    wait_until((project.directory / "started").exists)
    scheduler.kill()
    scheduler.wait()
    project.create_file("go")
    project.run("serve", "--once", "--no-web")
    assert (project.directory / "rows").read_text() == "42rows"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ('echo 42 > "$TG_OUTPUT"', "$TG_OUTPUT: line 1 is not name=value"),
        ("printf 'a=\\0' > \"$TG_OUTPUT\"", "line 1 is not name=value"),
        ("printf 'a=\\xff' > \"$TG_OUTPUT\"", "it is not UTF-8"),
        ('mkfifo "$TG_OUTPUT"', "it is not a regular file"),
        ('truncate -s 1G "$TG_OUTPUT"', "The limit is 64,000 bytes"),
        ('printf a=%070000d 0 > "$TG_OUTPUT"', "exceed the limit of 64,000 bytes"),
        ('echo 20200101:a=1 > "$TG_OUTPUT"', "names an instance that is not part of this run"),
        ("true", "the step 'extract' has set no output named 'row_count'"),
    ],
)
def test_invalid_or_missing_outputs_fail_with_the_cause(project, command, message):
    write_steps(project, command, REPORT)
    assert message in project.run("rerun", "job", DAY, code=1).output


def test_a_large_output_reaches_a_template_but_the_limit_covers_all_steps(project):
    command = 'printf row_count=%040000d 0 > "$TG_OUTPUT"'
    write_steps(project, command, REPORT, {"name": "second", "run": command})
    assert "step second: the outputs of one instance exceed" in project.run("rerun", "job", DAY, code=1).output
    assert (project.directory / "rows").stat().st_size == 40_000


def test_check_refuses_an_unknown_step_and_outputs_in_a_file_condition(project):
    write_steps(
        project, "true", REPORT | {"env": {"ROWS": "{{ steps.extrct.outputs.a }}"}}, depends_on=[{"file": ROW_COUNT}]
    )
    output = project.run("check", code=2).output
    assert "'extrct', which is not a step of this job" in output
    assert "cannot use `steps`" in output


def test_the_job_page_plots_numeric_outputs(project):
    write_steps(project, 'printf "rows=${TG_INSTANCE: -1}\\nlabel=text\\nratio=nan" > "$TG_OUTPUT"')
    project.run("rerun", "job", "--from", "20260301", "--to", DAY)
    page = WebServer(project).send_request("GET", "/jobs/job").text
    assert re.findall(r"<title>(\d+: \d)</title>", page) == ["20260301: 1", "20260302: 2", "20260303: 3"]
    assert re.findall(r"<figcaption><strong>(.*?)</strong>", page) == ["Run time", "Wait time", "rows"]
