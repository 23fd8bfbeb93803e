"""Which instances `run` and `rerun` take, and in what order."""

import pytest
from freezegun import freeze_time

from tests.project_fixture import CONDITIONAL_FAILURE_STEP, RECORDING_STEP

WEEK = ("--from", "2026-03-01", "--to", "2026-03-07")


@pytest.fixture
def rollup(project):
    return project.write(
        {
            "hourly": {"cron": "5 * * * *", "parallel": True, "run": CONDITIONAL_FAILURE_STEP},
            "daily": {"cron": "0 2 * * *", "depends_on": ["hourly"], "run": CONDITIONAL_FAILURE_STEP},
            "report": {"cron": "0 6 * * *", "depends_on": ["daily"], "run": RECORDING_STEP},
        }
    )


def list_started_instances(project, start_index=0):
    return [line.removesuffix(" main") for line in project.read_start_log()[start_index:]]


def test_run_takes_the_latest_ended_window_even_before_it_is_due(rollup):
    with freeze_time("2026-03-03 01:00", tick=True):
        rollup.run("run", "daily", "--ignore-deps")
        assert "not due" in rollup.run("rerun", "daily", "20260303", code=2).stderr
        assert "does not end until" in rollup.run("run", "daily", "20260304", code=2).stderr
    assert list_started_instances(rollup) == ["daily 20260303"]


@pytest.mark.both_transports
def test_a_blocked_run_says_what_would_release_it(rollup):
    suggested_command = "rerun hourly --from 2026030201 --to 2026030300"
    assert f"tidegate {suggested_command}" in rollup.run("run", "daily", "20260303", code=3).stdout
    assert rollup.get_states("daily") == {"20260303": "waiting"}
    rollup.run(*suggested_command.split())
    assert rollup.get_states("daily") == {"20260303": "ok"}
    assert list_started_instances(rollup)[24:] == ["daily 20260303"]


def test_an_old_upstream_that_ran_today_releases_only_its_own_day(project):
    job = {"cron": "0 2 * * *", "run": RECORDING_STEP}
    project.write({"a": job, "b": {**job, "depends_on": ["a"]}})
    project.run("rerun", "a", "20220801")
    project.run("run", "b", "20220801")
    project.run("run", "b", code=3)
    assert list(project.get_states("b").values()) == ["ok", "waiting"]


@pytest.mark.both_transports
def test_a_range_is_clipped_to_what_is_due_and_its_data_is_named(rollup):
    with freeze_time("2026-03-03 01:00", tick=True):
        stdout = rollup.run("rerun", "daily", *WEEK, "--ignore-deps").stdout
    assert list_started_instances(rollup) == ["daily 20260301", "daily 20260302"]
    assert "2026-02-28T00:00:00+00:00 to 2026-03-02T00:00:00+00:00" in stdout


def test_data_selects_each_jobs_own_windows(rollup):
    rollup.run("rerun", "daily", "hourly", "--data", "--from", "2026-03-02", "--to", "2026-03-02")
    hours = sorted(list_started_instances(rollup)[:-1])
    assert (len(hours), hours[0], hours[-1]) == (24, "hourly 2026030201", "hourly 2026030300")
    assert list_started_instances(rollup)[-1] == "daily 20260303"
    assert len(rollup.run_json("status", "--data", "--from", "2026-03-02", "--to", "2026-03-02")) == 25
    assert len(rollup.run_json("status", "--from", "2026-03-02", "--to", "2026-03-02")) == 23


def test_upstream_adds_only_what_is_not_ok(rollup):
    rollup.create_file("fail-hourly-2026030210")
    rollup.run("rerun", "hourly", "--from", "2026030201", "--to", "2026030223", code=1)
    (rollup.directory / "fail-hourly-2026030210").unlink()
    rollup.run("rerun", "report", "20260303", "--upstream")
    assert sorted(list_started_instances(rollup, 23)[:2]) == ["hourly 2026030210", "hourly 2026030300"]
    assert list_started_instances(rollup, 25) == ["daily 20260303", "report 20260303"]


def test_downstream_adds_due_dependants_and_changes_nothing_else(rollup):
    rollup.run("rerun", "report", "--from", "20260302", "--to", "20260303", "--upstream")
    before, count = rollup.run_json("status"), len(rollup.read_start_log())
    rollup.run("rerun", "hourly", "2026030110", "--downstream")
    expected = ["hourly 2026030110", "daily 20260302", "report 20260302"]
    assert list_started_instances(rollup, count) == expected
    changed = [f"{row['job']} {row['instance']}" for row in rollup.run_json("status") if row not in before]
    assert sorted(changed) == sorted(expected)
    with freeze_time("2026-03-03 03:00", tick=True):
        rollup.run("rerun", "hourly", "2026030210", "--downstream")
    assert list_started_instances(rollup, count + 3) == ["hourly 2026030210", "daily 20260303"]


def test_a_request_takes_effect_atomically_before_anything_runs(rollup):
    rollup.run("rerun", "report", "20260303", "--upstream")
    rollup.run("rerun", "hourly", "2026030210", "--downstream", "--no-wait")
    assert [row["job"] for row in rollup.run_json("status") if row["status"] == "INITED"] == [
        "hourly",
        "daily",
        "report",
    ]
    assert len(rollup.read_start_log()) == 26


@pytest.mark.parametrize(("only", "days"), [("failed", "2"), ("missing", "4"), ("missing,failed", "24")])
def test_only_selects_instances_by_state(project, only, days):
    project.write({"daily": {"cron": "0 2 * * *", "run": CONDITIONAL_FAILURE_STEP}})
    project.create_file("fail-daily-20260302")
    project.run("rerun", "daily", "--from", "20260301", "--to", "20260303", code=1)
    (project.directory / "fail-daily-20260302").unlink()
    project.run("rerun", "daily", "--from", "20260301", "--to", "20260304", "--only", only)
    assert list_started_instances(project, 3) == [f"daily 2026030{day}" for day in days]


@pytest.mark.parametrize(
    ("keys", "flags", "days"),
    [
        ({}, [], "1234567"),
        ({}, ["--reverse"], "7654321"),
        ({"parallel": True, "depends_on": [{"job": "daily", "over": "previous"}]}, ["--reverse"], "1234567"),
    ],
)
def test_instances_start_in_the_requested_order(project, keys, flags, days):
    project.write({"daily": {"cron": "0 2 * * *", "run": RECORDING_STEP, **keys}})
    project.run("rerun", "daily", *WEEK, *flags)
    assert list_started_instances(project) == [f"daily 2026030{day}" for day in days]


@pytest.mark.both_transports
def test_a_dry_run_changes_nothing(rollup):
    report = rollup.run_json("rerun", "report", *WEEK, "--upstream", "--dry-run")
    assert {job["job"]: job["instances"] for job in report["plan"]["jobs"]} == {"hourly": 168, "daily": 7, "report": 7}
    assert [path.name for path in rollup.directory.iterdir()] == ["tidegate.yaml"]


def test_no_wait_records_two_years_and_runs_nothing(rollup):
    rollup.run("rerun", "hourly", "--from", "2024-01-01", "--to", "2025-12-31", "--no-wait")
    rows = rollup.run_json("status", "hourly")
    assert len(rows) == (366 + 365) * 24
    assert {(row["status"], row["kind"]) for row in rows} == {("INITED", "rerun")}
    assert rollup.read_start_log() == []


@pytest.mark.both_transports
def test_a_failure_outranks_a_blocked_instance_in_the_exit_code(rollup):
    rollup.create_file("fail-hourly-2026030210")
    report = rollup.run_json("rerun", "daily", "20260303", "--upstream", code=1)
    assert (report["ok"], report["failed"], report["blocked"]) == (23, 1, 1)


def test_the_work_that_a_command_releases_is_reported_apart_from_its_own(rollup):
    rollup.create_file("fail-daily-20260303")
    rollup.run("run", "daily", "20260303", code=3)
    stdout = rollup.run("rerun", "hourly", "--from", "2026030201", "--to", "2026030300").stdout
    assert "24 ok" in stdout
    assert "also ran 1 other ready instance: 1 failed" in stdout
