"""The forecast from the live state, and the deadline warnings that `serve` derives from it."""

import json
import time
from contextlib import suppress
from datetime import UTC, datetime

import psutil
import pytest
from freezegun import freeze_time

from tests.polling import wait_until
from tests.project_fixture import BLOCKING_STEP, RECORDING_STEP
from tidegate.scheduler.queries import forecast as forecasting
from tidegate.scheduler.queries.forecast import compute_forecast
from tidegate.scheduler.rendering.timeline_bars import parse_timestamp
from tidegate.scheduler.runtime.forecast_process import Forecaster

NOTIFY = [{"command": "cat >> alerts"}]


@pytest.fixture
def next_fire():
    """Return a daily cron that fires in about an hour, and the ID of that fire."""
    fire_time = datetime.fromtimestamp(time.time() + 3600, UTC)
    return f"{fire_time.minute} {fire_time.hour} * * *", f"{fire_time:%Y%m%d}"


def build_job_pair(cron, upstream, **report):
    return {
        "raw": {"cron": cron, "run": RECORDING_STEP, **upstream},
        "report": {"cron": cron, "run": RECORDING_STEP, "depends_on": ["raw"], "deadline": "10m", **report},
    }


def list_predicted_misses(project):
    with project.open_api() as api:
        return [upcoming.miss for upcoming in Forecaster(api.project).compute_forecast().misses]


def read_warnings(project):
    file = project.directory / "alerts"
    events = map(json.loads, file.read_text().split("\n")[:-1] if file.exists() else [])
    return [event for event in events if event["event"] == "deadline_at_risk"]


def find_forecast_processes(service):
    processes = []
    for child in psutil.Process(service.pid).children():
        with suppress(psutil.NoSuchProcess):
            processes += [child] if "forecast_process" in " ".join(child.cmdline()) else []
    return processes


@pytest.mark.both_stores
def test_a_forecast_continues_from_running_and_queued_executions(project, next_fire):
    project.write({"a": {"cron": next_fire[0], "run": BLOCKING_STEP, "duration": "10m"}}).start_service()
    project.run("rerun", "a", "--from", "2026-01-01", "--to", "2026-01-02", "--no-wait")
    wait_until(project.read_start_log)
    with project.open_api() as api:
        running, queued, upcoming = compute_forecast(api.project, 2 * 3600).instances
        assert len(compute_forecast(api.project, 60).instances) == 2
    assert (running.instance, queued.instance, upcoming.instance) == ("20260101", "20260102", next_fire[1])
    assert parse_timestamp(queued.finished_at) - parse_timestamp(running.started_at) == pytest.approx(1200, abs=0.01)
    assert upcoming.started_at == upcoming.due_at
    assert project.get_states("a") == {"20260101": "running", "20260102": "queued"}


def test_a_truncated_forecast_reports_nothing_as_late_or_blocked(project, next_fire, monkeypatch):
    monkeypatch.setattr(forecasting, "MAX_ATTEMPTS", 50)
    project.write(build_job_pair(next_fire[0], {"duration": "1s"}))
    project.run("rerun", "raw", "report", "--from", "2010-01-01", "--to", "2025-12-31", "--no-wait")
    with project.open_api() as api:
        result = compute_forecast(api.project, 2 * 3600)
    assert not result.complete
    assert result.misses == result.blocked == []


def test_a_miss_is_predicted_once_from_known_durations(project, next_fire):
    project.write(build_job_pair(next_fire[0], {"duration": "15m"}, duration="1m"), notify=NOTIFY)
    with project.open_api() as api:
        forecaster = Forecaster(api.project)
        (upcoming,) = forecaster.compute_forecast().misses
        assert forecaster.compute_forecast().misses == []
    assert (upcoming.miss.instance, upcoming.miss.late_seconds, upcoming.miss.at_fault.job) == (
        next_fire[1],
        360,
        "raw",
    )


def test_the_default_duration_alone_predicts_no_miss(project, next_fire):
    project.write(build_job_pair(next_fire[0], {}, deadline="5s"), notify=NOTIFY)
    assert list_predicted_misses(project) == []
    assert project.run_json("simulate")["misses"]


def test_only_the_next_fire_of_a_frequent_job_gets_a_warning(project, next_fire):
    frequent = {"cron": "* * * * *", "run": RECORDING_STEP, "duration": "50s", "deadline": "10s"}
    project.write({**build_job_pair(next_fire[0], {}), "frequent": frequent}, notify=NOTIFY)
    assert [miss.job for miss in list_predicted_misses(project)] == ["frequent"]


def test_a_paused_upstream_is_at_fault(project, next_fire):
    project.write(build_job_pair(next_fire[0], {}), notify=NOTIFY).run("pause", "raw")
    assert [str(miss.at_fault) for miss in list_predicted_misses(project)] == [f"raw {next_fire[1]} is paused"]


def build_jobs_needing_history(cron, upstream):
    """Return jobs in which the next `report` requires an instance of `raw` that is already due."""
    return build_job_pair(cron, upstream, depends_on=[{"job": "raw", "over": "-2d"}])


def get_required_instance(project, instance):
    return project.run_json("deps", "report", instance)["upstream"]["raw"][0]


@pytest.mark.both_stores
def test_serve_warns_once_of_a_failed_upstream_even_across_a_restart(project, next_fire):
    jobs = build_jobs_needing_history(next_fire[0], {"run": "false"})
    required_id = get_required_instance(project.write(jobs, notify=NOTIFY), next_fire[1])
    project.run("mark", "ok", "raw", required_id)
    service = project.start_service()
    project.run("rerun", "raw", required_id, code=1)
    (warning,) = wait_until(lambda: read_warnings(project))
    assert (warning["job"], warning["instance"]) == ("report", next_fire[1])
    assert warning["message"].endswith(f"raw {required_id} has failed")

    (forecaster,) = find_forecast_processes(service)
    assert forecaster.nice() >= 10
    # An alert whose sending is not yet recorded would be sent again.
    with project.open_api() as api, api.project.get_store().open_autocommit_session() as session:
        wait_until(lambda: not session.alerts.list_due_alerts(time.time(), 1))
    service.kill()
    wait_until(lambda: not forecaster.is_running() or forecaster.status() == psutil.STATUS_ZOMBIE)
    project.write({**jobs, "second": {**jobs["report"], "deadline": "20m"}}, notify=NOTIFY).start_service()
    wait_until(lambda: any(event["job"] == "second" for event in read_warnings(project)))
    assert [event["job"] for event in read_warnings(project)] == ["report", "second"]


def test_an_overrunning_upstream_is_at_fault_well_before_the_deadline(project, next_fire):
    jobs = build_jobs_needing_history(next_fire[0], {"run": BLOCKING_STEP, "duration": "1m"})
    jobs["report"]["duration"] = "5m"
    required_id = get_required_instance(project.write(jobs, notify=NOTIFY), next_fire[1])
    project.spawn_command("rerun", "raw", required_id)
    wait_until(project.read_start_log)
    assert list_predicted_misses(project) == []
    with freeze_time(datetime.fromtimestamp(time.time() + 40 * 60, UTC)):
        (miss,) = list_predicted_misses(project)
    assert (miss.at_fault.instance, miss.at_fault.overrunning) == (required_id, True)


def test_the_forecaster_runs_only_while_a_deadline_has_a_notification_target(project, next_fire):
    jobs = build_job_pair(next_fire[0], {})
    service = project.write(jobs, notify=NOTIFY).start_service()
    wait_until(lambda: find_forecast_processes(service))
    project.write(jobs)
    wait_until(lambda: not find_forecast_processes(service))
    assert service.poll() is None
    assert "forecast" not in service.log.read_text()
