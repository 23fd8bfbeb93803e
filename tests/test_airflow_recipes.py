"""The recipes in docs/move-from-airflow.md agree with a model of Airflow's timetables, which use croniter."""

import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from croniter import croniter

from tidegate.signals.time.durations import parse_duration

PAGE = (Path(__file__).parents[1] / "docs" / "move-from-airflow.md").read_text()
SENSOR_ROWS = re.findall(r"^\| `(.+)` \| `(.+)` \| (\d+[hm]) \| `(.+)` \| `(.+)` \|$", PAGE, re.MULTILINE)
START = datetime(2026, 2, 27, tzinfo=UTC)


def get_awaited_fire_time(cron, upstream_cron, fire_time, execution_delta, has_data_intervals):
    logical_date = croniter(cron, fire_time).get_prev(datetime) if has_data_intervals else fire_time
    awaited_date = logical_date - execution_delta
    assert croniter.match(upstream_cron, awaited_date)
    return croniter(upstream_cron, awaited_date).get_next(datetime) if has_data_intervals else awaited_date


@pytest.mark.parametrize("has_data_intervals", [True, False])
def test_over_selects_the_run_that_the_sensor_waits_for(project, has_data_intervals):
    assert len(SENSOR_ROWS) == 6
    for cron, upstream_cron, delta, interval_over, trigger_over in SENSOR_ROWS:
        rule = {"job": "upstream", "over": interval_over if has_data_intervals else trigger_over}
        project.write({"upstream": {"cron": upstream_cron}, "waiting": {"cron": cron, "depends_on": [rule]}})
        fire_times = croniter(cron, START)
        for fire_time in (fire_times.get_next(datetime) for _ in range(4)):
            execution_delta = timedelta(seconds=parse_duration(delta))
            expected = get_awaited_fire_time(cron, upstream_cron, fire_time, execution_delta, has_data_intervals)
            (instance_id,) = re.findall(r"\d{8,}", project.run("deps", "waiting", fire_time.isoformat()).stdout)
            (row,) = project.run_json("schedule", "upstream", "--from", instance_id, "--to", instance_id)
            assert row["fires_at"] == expected.isoformat()


def write_recipe(project, name):
    """Write the page's jobs file that defines `name`. Its steps fail if the file `fail-STEP` exists."""
    (text,) = (
        text for text in re.findall(r"^```yaml\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE) if f" {name}:" in text
    )
    script = project.write(text).directory / "task.sh"
    script.write_text('#!/bin/sh\necho "$TG_STEP" "$@" >> ledger; test ! -e "fail-$TG_STEP"\n')
    script.chmod(0o755)


@pytest.mark.parametrize(
    ("mode", "failing_step", "expected_steps"),
    [
        ("delta", None, ["delta", "join", "teardown"]),
        ("full", None, ["full", "join", "teardown"]),
        ("full", "full", ["full", "page", "teardown"]),
    ],
)
def test_the_trigger_rule_recipe(project, mode, failing_step, expected_steps):
    write_recipe(project, "branching")
    project.create_file(f"fail-{failing_step}")
    project.run("run", "branching", "20260303", "--param", f"mode={mode}", code=1 if failing_step else 0)
    assert project.read_start_log() == expected_steps


def test_max_wait_starts_a_job_whose_upstream_failed(project):
    rule = {"job": "upstream", "max_wait": "0s", "then": "run"}
    project.write({"upstream": {"cron": "@daily", "run": "false"}, "report": {"cron": "@daily", "depends_on": [rule]}})
    project.run("rerun", "upstream", "report", "20260303", code=1)
    assert project.get_states("report") == {"20260303": "ok"}


def test_the_xcom_recipe(project):
    write_recipe(project, "xcom")
    project.run("run", "xcom", "20260303")
    assert project.read_start_log() == ["pull 42"]


def test_the_manual_dag_recipe(project):
    write_recipe(project, "export")
    for time in ("2026-03-01 12:00", "2026-03-03 12:00"):
        project.serve_once(time)
    (command,) = re.findall(r"Trigger it with `tidegate (.+)`", PAGE)
    project.run(*command.split())
    assert project.read_start_log() == ["main acme", "main acme"]


def test_the_ds_templates_give_the_utc_date_of_the_logical_date(project):
    interval, trigger = re.findall(r"^\| a .* timetable \| `(.+)` \|$", PAGE, re.MULTILINE)
    job = {"cron": "0 2 * * *", "env": {"A": interval, "B": trigger}, "run": 'echo "$A $B" >> ledger'}
    project.write({"daily": job}, timezone="Asia/Tokyo").run("run", "daily", "20260303")
    assert project.read_start_log() == ["2026-03-01 2026-03-02"]  # it fires at 2026-03-02T17:00Z


def test_a_stepped_day_range_fires_when_airflows_star_step_does(project):
    project.write({"job": {"cron": "0 0 1-31/2 * mon"}})
    rows = project.run_json("schedule", "job", "--from", "2026-02-28", "--to", "2026-04-30")
    fire_times = croniter("0 0 */2 * mon", START)
    assert [row["fires_at"] for row in rows] == [fire_times.get_next(datetime).isoformat() for _ in rows]


@pytest.mark.parametrize(("day", "expected"), [("15W", ["20260316", "20260814"]), ("1W", ["20260302", "20260803"])])
def test_w_selects_the_nearest_weekday_within_the_month(project, day, expected):
    project.write({"job": {"cron": f"0 0 {day} 3,8 *"}})
    rows = project.run_json("schedule", "job", "--from", "2026-01", "--to", "2026-12")
    assert [row["instance"] for row in rows] == expected
