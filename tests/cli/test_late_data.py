"""`recheck` and `auto_repair`, through `serve`."""

import json

import pytest
from freezegun import freeze_time

from tests.cli.job_factories import build_daily_job
from tests.cli.test_stale import list_stale_instances
from tests.polling import wait_until
from tests.project_fixture import RECORDING_STEP


def build_job(*dependencies, **keys):
    return build_daily_job(*dependencies, **{"start": "2026-03-01", "end": "2026-03-02"} | keys)


def serve_at(project, time, code=0):
    """Run `serve --once` at `time` in 2026, and return the started instances in order."""
    before = len(project.read_start_log())
    project.serve_once(f"2026-{time}", code)
    return [line.removesuffix(" main") for line in project.read_start_log()[before:]]


def run_at(project, time, *arguments, code=0):
    with freeze_time(f"2026-{time}", tick=True):
        return project.run(*arguments, code=code).output


def build_history(project, jobs, **settings):
    project.write(jobs, **settings)
    for time in ("03-01 01:00", "03-01 02:01", "03-02 01:00"):
        serve_at(project, time)


def test_each_delay_runs_once_and_downtime_merges_them(project):
    build_history(project, {"a": build_job(recheck=["1d", "3d", "4d"])})
    assert serve_at(project, "03-02 02:01") == ["a 20260302", "a 20260301"]
    assert serve_at(project, "03-02 12:00") == []
    run_at(project, "03-02 13:00", "prune", "--before", "2026-03-02T12:00")
    assert serve_at(project, "03-20 00:00") == ["a 20260301", "a 20260302"]
    assert serve_at(project, "03-21 00:00") == []
    assert project.get_executions("a", "20260301")[-1]["requested_by"] == "recheck"


def test_a_late_catch_up_and_old_history_are_not_rechecked(project):
    build_history(project, {"a": build_job(), "b": build_job(recheck="2d")})
    project.write({"a": build_job(recheck="2d"), "b": build_job(recheck="2d")})
    assert sorted(serve_at(project, "03-10 00:00")) == ["a 20260302", "b 20260301", "b 20260302"]


def test_a_mark_is_kept_and_a_pause_postpones(project):
    build_history(project, {name: build_job(recheck="1d", end="2026-03-01") for name in "ab"})
    run_at(project, "03-02 01:10", "mark", "ok", "a", "20260301")
    run_at(project, "03-02 01:10", "pause", "b")
    assert serve_at(project, "03-03 00:00") == []
    run_at(project, "03-04 00:00", "unpause", "b")
    assert serve_at(project, "03-04 00:01") == ["b 20260301"]


def test_only_a_failure_alerts_and_it_is_not_repeated(project):
    jobs = {
        "a": build_job(recheck=["1d", "2d", "3d"], end="2026-03-01"),
        "b": build_job("a", recheck="3d", end="2026-03-01"),
    }
    build_history(project, jobs, notify=[{"command": "cat >> alerts"}])
    assert serve_at(project, "03-02 03:00") == ["a 20260301"]
    project.create_file("fail-main")
    assert serve_at(project, "03-03 03:00", code=1) == ["a 20260301"]
    assert serve_at(project, "03-05 03:00") == []
    assert json.loads((project.directory / "alerts").read_text())["message"] == "recheck of a: 1 failed"
    assert project.get_states("b") == {"20260301": "ok"}


@pytest.mark.both_stores
def test_late_data_goes_downstream_only_when_it_has_changed(project):
    step = RECORDING_STEP + '; echo "digest=v$(cat source || true)" >> "$TG_OUTPUT"'
    jobs = {"a": build_job(recheck=["1d", "2d"], run=step, end="2026-03-01")}
    jobs |= {name: build_job(upstream, auto_repair="14d", end="2026-03-01") for upstream, name in ("ab", "bc")}
    build_history(project, jobs)
    assert serve_at(project, "03-02 03:00") == ["a 20260301"]
    (project.directory / "source").write_text("corrected")
    assert serve_at(project, "03-03 03:00") == ["a 20260301", "b 20260301", "c 20260301"]
    assert list_stale_instances(project) == []


def test_auto_repair_waits_for_upstreams_and_for_an_hour_within_the_age(project):
    build_history(project, {"a": build_job(), "b": build_job("a"), "c": build_job("b", auto_repair="3d")})
    run_at(project, "03-02 01:01", "rerun", "a", "20260301")
    assert serve_at(project, "03-02 01:02") == []
    assert "auto_repair waits for b 20260301, which is stale" in run_at(project, "03-02 01:02", "why", "c", "20260301")
    run_at(project, "03-02 01:03", "repair", "b")
    assert serve_at(project, "03-02 01:04") == ["c 20260301"]
    run_at(project, "03-02 01:05", "rerun", "b", "20260301")
    assert "c 20260301" not in serve_at(project, "03-02 02:03")
    assert "less than an hour ago" in run_at(project, "03-02 02:03", "why", "c", "20260301")
    assert serve_at(project, "03-02 02:05") == ["c 20260301"]
    run_at(project, "03-04 03:00", "rerun", "b", "--from", "2026-03-01", "--to", "2026-03-02")
    assert serve_at(project, "03-04 03:01") == ["c 20260302"]
    assert "older than 3d" in run_at(project, "03-04 03:02", "why", "c", "20260301")


def test_a_running_service_repairs_a_new_version(project):
    project.write({"a": build_job(auto_repair="3000d")}).run("rerun", "a", "20260301")
    project.start_service()
    project.write({"a": build_job(auto_repair="3000d", version=2)})
    wait_until(lambda: project.run_json("show", "a", "20260301")["version"] == 2)


@pytest.mark.parametrize(
    ("delays", "message"), [("367d", "limit of 366d"), (["1d"] * 25, "limit of 24"), ("0s", "zero")]
)
def test_invalid_delays_are_refused(project, delays, message):
    assert message in project.write({"a": build_job(recheck=delays)}).run("check", code=2).output


def test_a_simulated_recheck_takes_a_slot(project):
    jobs = {"a": build_job(duration="30m", recheck="1h"), "b": build_job(cron="10 3 * * *", duration="1m")}
    result = project.write(jobs, slots=1).run_json("simulate", "--from", "2026-03-01", "--to", "2026-03-01")
    assert [(row["job"], row["started_at"][11:16]) for row in result["instances"]] == [("a", "02:00"), ("b", "03:30")]
