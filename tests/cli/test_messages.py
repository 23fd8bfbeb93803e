"""Messages and exit codes that must not mislead."""

import json
from pathlib import Path

import pytest
from freezegun import freeze_time
from sqlalchemy import Engine, event

DAY = "20260303"
DAILY = {"cron": "0 2 * * *", "run": "true"}


@pytest.mark.parametrize("case", json.loads((Path(__file__).parents[1] / "cases/windows.json").read_text()))
def test_a_job_that_is_only_a_schedule_can_be_listed(project, case):
    project.write({"job": case["job"]})
    rows = project.run_json("schedule", "job", "--from", case["from"], "--to", case["to"])
    assert [row["instance"] for row in rows] == [row["instance"] for row in case["expect"]]


@pytest.mark.both_transports
def test_deps_refuses_to_leave_out_an_invalid_upstream(project):
    project.write({"up": DAILY | {"retrys": 1}, "down": DAILY | {"depends_on": ["up"]}, "other": DAILY})
    assert "unknown key 'retrys'" in project.run("deps", "down", DAY, code=2).stderr
    assert project.run_json("deps", "other", DAY) == {"upstream": {}, "downstream": {}}


def test_a_tenant_with_no_share_runs(project):
    project.write({"job": DAILY | {"tenant": "b"}}, tenants={"a": {"share": 0.5}})
    assert project.run_json("run", "job", DAY)["ok"] == 1


def test_serve_once_runs_the_valid_jobs_and_exits_with_2(project):
    project.write({"bad": DAILY | {"retrys": 1}, "good": DAILY})
    project.serve_once("2026-03-03 01:00", code=2)
    stderr = project.serve_once("2026-03-03 02:00", code=2).stderr
    assert project.get_states("good") == {DAY: "ok"}
    assert stderr.count("error: ") == 1


def test_the_log_says_discarded_once(project):
    project.write({"job": DAILY}).serve_once("2026-03-03 01:00")
    with freeze_time("2026-03-03 02:00:30", tick=True):
        project.run("rerun", "job", DAY)
    assert f"job {DAY} discarded by " in project.serve_once("2026-03-03 02:01", code=3).stderr


@pytest.mark.both_transports
def test_logs_are_suggested_only_where_a_step_ran(project):
    project.write({"up": DAILY | {"run": "false"}, "down": DAILY | {"depends_on": ["up"]}})
    assert f"tidegate logs up {DAY}" in project.run("run", "up", DAY, code=1).stdout
    project.run("mark", "failed", "up", DAY)
    assert "tidegate logs" not in project.run("run", "down", DAY, code=3).stdout


def test_show_names_a_cancel_that_left_no_signal(project):
    project.write({"up": DAILY, "down": DAILY | {"depends_on": ["up"]}})
    with freeze_time("2026-03-03 01:00", tick=True):
        project.run("run", "down", DAY, code=3)
        project.run("cancel", "down")
        assert "its last execution was cancelled by" in project.run("show", "down", DAY, code=2).stderr


def test_the_logs_of_silent_steps_cost_one_query(project):
    project.write({"job": {"period": "day", "steps": [{"name": f"s{n}", "run": "true"} for n in range(10)]}})
    project.run("run", "job", DAY)
    statements = []

    def record_statement(connection, cursor, statement, *rest):
        statements.append(statement)

    event.listen(Engine, "before_cursor_execute", record_statement)
    try:
        assert [attempt["text"] for attempt in project.run_json("logs", "job", DAY)] == [""] * 10
    finally:
        event.remove(Engine, "before_cursor_execute", record_statement)
    assert sum("log_chunks" in statement for statement in statements) == 1


@pytest.mark.parametrize("keys", [{"run": ["./nope"]}, {"cwd": "nope"}])
def test_logs_say_why_a_step_could_not_start(project, keys):
    project.write({"job": DAILY | keys}).run("run", "job", DAY, code=1)
    assert "nope" in project.run("logs", "job", DAY).stderr
