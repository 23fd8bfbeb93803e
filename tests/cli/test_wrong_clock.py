"""A clock that was ahead, and has been corrected."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from freezegun import freeze_time

from tests.polling import wait_until
from tests.project_fixture import CONDITIONAL_FAILURE_STEP, RECORDING_STEP
from tests.web.web_server import WebServer

NOTIFY = [{"command": "test ! -e down && cat >> alerts"}]
DAILY = {"cron": "0 2 * * *", "run": CONDITIONAL_FAILURE_STEP}


@pytest.fixture(autouse=True)
def freeze_all_threads(monkeypatch):
    monkeypatch.setattr("freezegun.api.call_stack_inspection_limit", 0)


def read_alerts(project, event):
    file = project.directory / "alerts"
    alerts = map(json.loads, file.read_text().splitlines() if file.exists() else [])
    return [alert for alert in alerts if alert["event"] == event]


def rewind_at(project, time, *options):
    with freeze_time(time, tick=True):
        return project.run_json("rewind", *options)


@pytest.mark.both_stores
def test_future_windows_raise_one_alert_and_fire_again_after_rewind(project):
    project.write({"daily": DAILY}, notify=NOTIFY)
    for time in ("2026-03-01 12:00", "2026-03-02 12:00", "2026-04-01 12:00"):
        project.serve_once(time)
    assert "`tidegate rewind`" in project.serve_once("2026-03-02 12:10").output
    project.serve_once("2026-03-02 12:20")
    (alert,) = read_alerts(project, "clock_error")
    assert "daily 20260303 to 20260401" in alert["message"] and alert["command"] == "tidegate rewind"

    # By then 20260303 is due, but it ran a day early.
    expected = [{"job": "daily", "first": "20260303", "last": "20260401", "signals": 30}]
    assert rewind_at(project, "2026-03-03 12:00", "--dry-run") == expected
    assert len(project.get_states("daily")) == 31
    assert rewind_at(project, "2026-03-03 12:00") == expected
    assert project.get_states("daily") == {"20260302": "ok"}
    assert rewind_at(project, "2026-03-03 12:01") == []

    assert "rewind" not in project.serve_once("2026-03-04 12:00").output
    assert project.read_start_log()[31:] == ["daily 20260303 main", "daily 20260304 main"]
    assert [execution["state"] for execution in project.get_executions("daily", "20260304")] == ["cancelled", "ok"]
    with freeze_time("2026-03-05", tick=True):
        assert project.run_json("prune", "--before", "2026-03-04") == {"pruned": 31}


def test_a_running_service_is_unhealthy_until_rewind_over_http(project):
    project.write({"daily": {"cron": "0 2 * * *", "run": RECORDING_STEP}})
    project.serve_once(datetime.now(UTC))
    project.serve_once(datetime.now(UTC) + timedelta(days=3))
    web_server = WebServer(project)
    wait_until(lambda: "tidegate rewind" in web_server.send_request("GET", "/healthz").text)
    assert web_server.send_request("GET", "/healthz").status == 503
    assert web_server.post_json("/api/rewinds", {"dry_run": True}) == web_server.post_json("/api/rewinds", {}) != []
    wait_until(lambda: web_server.send_request("GET", "/healthz").status == 200)
    assert project.open_api().rewind() == []


def test_a_job_first_loaded_a_year_ahead_fires_after_the_correction(project):
    project.write({"daily": DAILY}, notify=NOTIFY)
    for time in ("2027-03-01 12:00", "2026-03-01 12:00", "2026-03-02 12:00"):
        project.serve_once(time)
    assert project.get_states("daily") == {"20260302": "ok"}
    assert read_alerts(project, "clock_error") == []


def test_a_clock_that_is_behind_moves_no_cursor(project):
    project.write({"daily": DAILY, "weekly": {"cron": "0 2 * * 0", "run": RECORDING_STEP}}, notify=NOTIFY)
    for time in ("2026-03-01 12:00", "2026-03-02 12:00", "2026-01-01 12:00", "2026-03-03 12:00"):
        project.serve_once(time)
    assert project.read_start_log() == ["daily 20260302 main", "daily 20260303 main"]
    assert len(read_alerts(project, "clock_error")) == 1


def test_rewind_removes_reruns_keeps_external_marks_and_brings_an_edit_forward(project):
    jobs = {
        "daily": DAILY,
        "manual": {"period": "day", "run": RECORDING_STEP},
        "feed": {"period": "day", "external": True},
    }
    project.write(jobs)
    project.serve_once("2026-03-01 12:00")
    project.write(jobs | {"daily": DAILY | {"cron": "0 5 * * *"}})
    project.serve_once("2026-03-05 12:00")
    with freeze_time("2026-03-05 12:00", tick=True):
        project.run("rerun", "manual", "--from", "20260301")
        project.run("mark", "ok", "feed", "20260304")
    rewind_at(project, "2026-03-01 12:10")
    assert (list(project.get_states("manual")), list(project.get_states("feed"))) == (["20260301"], ["20260304"])
    project.serve_once("2026-03-02 03:00")
    assert project.get_states("daily") == {}
    project.serve_once("2026-03-02 05:00")
    assert project.get_states("daily") == {"20260302": "ok"}


def test_a_premature_fire_does_not_start_until_it_is_due(project):
    project.write({"daily": DAILY | {"depends_on": [{"file": "ready"}]}}, notify=NOTIFY)
    project.serve_once("2026-03-01 12:00")
    project.serve_once("2026-03-04 12:00", code=None)
    project.create_file("ready")
    project.serve_once("2026-03-02 12:00", code=None)
    assert project.get_states("daily") == {"20260302": "ok", "20260303": "waiting", "20260304": "waiting"}


def test_an_alert_that_failed_under_the_wrong_clock_is_sent_again(project):
    project.write({"daily": {"period": "day", "run": "exit 1"}}, notify=NOTIFY)
    project.create_file("down")
    with freeze_time("2026-04-01", tick=True):
        project.run("run", "daily", "20260301", code=1)
    (project.directory / "down").unlink()
    project.serve_once("2026-03-01 12:00")
    assert len(read_alerts(project, "failed")) == 1
