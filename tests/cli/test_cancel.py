"""The signals that `cancel` restores."""

import pytest
from freezegun import freeze_time

from tests.cli.job_factories import build_daily_job
from tests.project_fixture import BLOCKING_STEP, RECORDING_STEP

DAY = "20260303"
FEED = {"period": "day", "external": True}


@pytest.mark.parametrize("fails", [False, True])
def test_an_unstarted_instance_has_its_previous_signal_restored(project, fails):
    project.write({"a": build_daily_job(run="false" if fails else "true")})
    project.run("run", "a", DAY, code=int(fails))
    before = project.run_json("status")
    project.run("rerun", "a", DAY, "--no-wait")
    project.run("rerun", "a", DAY, "--no-wait")
    assert project.run_json("cancel", "a", DAY) == {"cancelled": 1}
    assert project.run_json("status") == before


def test_a_due_instance_with_no_previous_signal_is_failed(project):
    project.write({"a": build_daily_job()})
    project.run("rerun", "a", DAY, "--no-wait")
    project.run("cancel", "a")
    assert [(row["status"], row["state"]) for row in project.run_json("status")] == [("FAILED", "cancelled")]
    assert project.read_start_log() == []


def test_cancelling_an_early_single_run_does_not_affect_the_schedule(project):
    project.write({"a": build_daily_job()})
    project.serve_once("2026-03-03 00:30")
    with freeze_time("2026-03-03 01:00", tick=True):
        project.run("run", "a", DAY, "--no-wait")
        project.run("cancel", "a", DAY)
    assert project.get_states("a") == {}
    project.serve_once("2026-03-03 02:00")
    assert project.get_states("a") == {DAY: "ok"}


def test_a_displaced_scheduled_run_is_reinstated(project):
    project.write({"feed": FEED, "a": build_daily_job("feed")})
    project.serve_once("2026-03-03 00:30")
    project.serve_once("2026-03-03 02:00", code=3)
    with freeze_time("2026-03-03 03:00", tick=True):
        project.run("rerun", "a", DAY, code=3)
        project.run("cancel", "a", DAY)
        assert [(row["kind"], row["state"]) for row in project.run_json("status", "a")] == [("schedule", "waiting")]
        project.run("mark", "ok", "feed", DAY)
    project.serve_once("2026-03-03 04:00")
    assert [(execution["kind"], execution["state"]) for execution in project.get_executions("a", DAY)] == [
        ("schedule", "superseded"),
        ("rerun", "cancelled"),
        ("schedule", "ok"),
    ]


def test_a_started_instance_is_stopped_and_can_be_resumed(project):
    steps = [{"name": "first", "run": RECORDING_STEP}, {"name": "second", "run": BLOCKING_STEP, "after": ["first"]}]
    project.write({"a": {"cron": "0 2 * * *", "steps": steps}})
    command = project.spawn_command("run", "a", DAY)
    step = project.wait_for_blocking_step()
    project.run("cancel", "a", DAY)
    assert not step.is_running()
    assert command.wait() == 1
    detail = project.run_json("show", "a", DAY)
    assert (detail["status"], detail["state"], detail["resume_step"]) == ("FAILED", "cancelled", "second")
    project.create_file("go")
    project.run("resume", "a", DAY)
    assert [line.split()[2] for line in project.read_start_log()] == ["first", "second", "second"]


def test_a_dependant_is_released_by_a_restored_ok_signal(project):
    project.write({"feed": FEED, "a": build_daily_job("feed"), "b": build_daily_job("a")})
    project.run("run", "a", DAY, "--ignore-deps")
    project.run("rerun", "a", "b", DAY, code=3)
    project.run("cancel", "a")
    project.run("serve", "--once")
    assert project.get_states("b") == {DAY: "ok"}


def test_part_of_a_large_request_and_then_the_rest(project):
    project.write({"a": {"cron": "5 * * * *", "run": RECORDING_STEP}})
    project.run("mark", "ok", "a", "--from", "2025-01-01", "--to", "2025-06-30")
    before = project.run_json("status")
    request = project.run_json("rerun", "a", "--from", "2025-01-01", "--to", "2025-12-31", "--no-wait")["request"]

    assert project.run_json("cancel", "a", "--from", "2025-06-30", "--to", "2025-07-01") == {"cancelled": 48}
    states = project.get_states("a")
    assert [states[instance_id] for instance_id in ("2025062923", "2025063000", "2025070123", "2025070200")] == [
        "waiting",
        "ok",
        "cancelled",
        "waiting",
    ]

    assert project.run_json("cancel", "--request", request) == {"cancelled": 8760 - 48}
    after = project.run_json("status")
    assert after[: len(before)] == before
    assert [row["state"] for row in after[len(before) :]] == ["cancelled"] * (8760 - len(before))
    project.run("serve", "--once")
    assert project.read_start_log() == []


@pytest.mark.both_transports
def test_cancelling_a_request_does_not_affect_other_requests(project):
    project.write({"a": build_daily_job()})
    first = project.run_json("rerun", "a", "--from", "20260301", "--to", DAY, "--no-wait")["request"]
    project.run("rerun", "a", "20260302", "--no-wait")
    project.run("cancel", "--request", first)
    project.run("serve", "--once")
    assert project.get_states("a") == {"20260301": "cancelled", "20260302": "ok", DAY: "cancelled"}
    project.run("cancel", "--request", 999, code=2)


@pytest.mark.both_transports
def test_cancel_skips_finished_instances_and_works_with_an_invalid_jobs_file(project):
    project.write({"a": build_daily_job()})
    project.run("run", "a", DAY)
    project.run("rerun", "a", "20260304", "--no-wait")
    project.write("jobs: [")
    assert project.run_json("cancel", "a") == {"cancelled": 1}
    assert project.get_states("a") == {DAY: "ok", "20260304": "cancelled"}
