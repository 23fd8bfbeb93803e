"""`serve --once` on a frozen clock: fires, downtime and clock changes."""

import pytest
from freezegun import freeze_time

from tests.project_fixture import CONDITIONAL_FAILURE_STEP, RECORDING_STEP


def list_started_instances(project, job="hourly"):
    return [line.split()[1] for line in project.read_start_log() if line.split()[0] == job]


def start_hourly_job(project, **keys):
    project.write({"hourly": {"cron": "0 * * * *", "run": CONDITIONAL_FAILURE_STEP, **keys}})
    project.serve_once("2026-03-03 00:30")


def test_a_schedule_begins_at_its_first_load_and_each_window_fires_once(project):
    start_hourly_job(project, start="2026-01-01")
    assert project.get_states("hourly") == {}
    for now in ("00:59", "01:00", "01:01", "00:45", "01:02"):
        project.serve_once(f"2026-03-03 {now}")
    assert list_started_instances(project) == ["2026030301"]
    (signal,) = project.run_json("status")
    assert (signal["status"], signal["kind"], signal["compete_priority"][0]) == ("OK", "schedule", "C")


def test_other_commands_fire_nothing(project):
    start_hourly_job(project)
    with freeze_time("2026-03-03 05:30", tick=True):
        project.run("run", "hourly")
    assert project.get_states("hourly") == {"2026030305": "ok"}


def test_a_job_with_no_cron_never_fires(project):
    project.write({"manual": {"period": "hour", "run": RECORDING_STEP}})
    project.serve_once("2026-03-03 00:30")
    project.serve_once("2026-03-04 00:30")
    assert project.run_json("status") == []


def test_nothing_fires_outside_start_and_end(project):
    project.write({"daily": {"cron": "0 2 * * *", "start": "2026-03-03", "end": "2026-03-04", "run": RECORDING_STEP}})
    project.serve_once("2026-03-01 00:00")
    project.serve_once("2026-03-07 00:00")
    assert list_started_instances(project, "daily") == ["20260303", "20260304"]


@pytest.mark.parametrize(
    ("keys", "restart_time", "expected"),
    [
        ({}, "03:30", "ok ok ok"),
        ({"catchup": "latest"}, "03:30", "skipped skipped ok"),
        ({"catchup": "none"}, "03:10", "skipped skipped skipped"),
        ({"catchup": "none"}, "03:09", "skipped skipped ok"),
        ({"catchup": "none", "grace": "2h"}, "03:30", "skipped ok ok"),
    ],
)
def test_downtime_follows_catchup_and_grace(project, keys, restart_time, expected):
    start_hourly_job(project, **keys)
    project.serve_once(f"2026-03-03 {restart_time}")
    states = dict(zip(("2026030301", "2026030302", "2026030303"), expected.split(), strict=True))
    assert project.get_states("hourly") == states
    assert list_started_instances(project) == [instance for instance, state in states.items() if state == "ok"]


def test_skipped_windows_are_failed_with_a_reason_and_count_as_missing(project):
    start_hourly_job(project, catchup="latest")
    project.serve_once("2026-03-03 03:30")
    detail = project.run_json("show", "hourly", "2026030301")
    assert detail["status"] == "FAILED"
    assert "catchup" in detail["reason"]
    project.run("rerun", "hourly", "--from", "2026030301", "--to", "2026030303", "--only", "missing")
    assert list_started_instances(project) == ["2026030303", "2026030301", "2026030302"]


def test_a_job_that_depends_on_itself_ignores_skipped_windows(project):
    start_hourly_job(project, catchup="latest", depends_on=[{"job": "hourly", "over": "previous"}])
    project.serve_once("2026-03-03 01:00")
    project.serve_once("2026-03-03 04:30")
    assert list(project.get_states("hourly").values()) == ["ok", "skipped", "skipped", "ok"]


def test_a_failed_upstream_leaves_its_dependant_waiting_until_it_is_resumed(project):
    daily = {"cron": "0 2 * * *", "depends_on": ["hourly"], "run": RECORDING_STEP}
    project.write({"hourly": {"cron": "5 * * * *", "run": CONDITIONAL_FAILURE_STEP}, "daily": daily})
    project.serve_once("2026-03-02 00:10")
    project.run("mark", "ok", "daily", "20260302")
    project.create_file("fail-hourly-2026030212")
    project.serve_once("2026-03-03 02:00", code=1)
    assert project.get_states("daily")["20260303"] == "waiting"
    (project.directory / "fail-hourly-2026030212").unlink()
    project.run("resume", "hourly", "2026030212")
    assert project.read_start_log()[-2:] == ["hourly 2026030212 main", "daily 20260303 main"]


@pytest.mark.parametrize(
    ("cron", "night", "expected"),
    [
        ("30 * * * *", "2026-11-01", ["2026110100", "2026110101", "2026110101b", "2026110102"]),
        ("30 1 * * *", "2026-11-01", ["20261101"]),
        ("30 * * * *", "2026-03-08", ["2026030723", "2026030800", "2026030801", "2026030803"]),
        ("30 2 * * *", "2026-03-08", ["20260308"]),
    ],
)
def test_dst_transitions(project, cron, night, expected):
    project.write({"job": {"cron": cron, "run": RECORDING_STEP}}, timezone="America/New_York")
    for hour in ("04:00", "05:45", "06:45", "07:45"):
        project.serve_once(f"{night} {hour}")
    assert list_started_instances(project, "job") == expected


def test_the_first_load_names_what_waits_for_history_and_suggests_both_commands(project):
    daily = {"cron": "0 2 * * *", "depends_on": ["hourly"], "run": RECORDING_STEP}
    project.write({"hourly": {"cron": "5 * * * *", "run": RECORDING_STEP}, "daily": daily})
    output = project.serve_once("2026-03-02 12:30").output
    assert "daily 20260303" in output
    assert "tidegate rerun hourly --from 2026030201 --to 2026030212" in output
    assert "tidegate mark ok hourly --from 2026030201 --to 2026030212" in output


def test_a_valid_job_fires_beside_an_invalid_one(project):
    project.write(
        "jobs:\n"
        f"  hourly: {{cron: '0 * * * *', run: '{RECORDING_STEP}'}}\n"
        "  broken:\n    cron: '0 * * * *'\n    steps:\n      - {name: a, run: 'true', after: [nope]}\n"
    )
    assert "tidegate.yaml:6" in project.run("check", code=2).stdout
    project.serve_once("2026-03-03 00:30", code=None)
    project.serve_once("2026-03-03 01:00", code=None)
    assert list_started_instances(project) == ["2026030301"]
