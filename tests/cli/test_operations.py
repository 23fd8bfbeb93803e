"""mark, pause, forget, prune, retention and the audit trail."""

import getpass

import pytest
from freezegun import freeze_time

from tests.cli.job_factories import build_daily_job
from tests.project_fixture import BLOCKING_STEP, CONDITIONAL_FAILURE_STEP, RECORDING_STEP

DAY = "20260303"
LARGE_LOG_STEP = "seq 2000"  # its log is too large to move into the store
HOURLY = {"cron": "5 * * * *", "run": RECORDING_STEP}


def list_log_directories(project):
    return sorted(path.parent.name for path in project.directory.glob(".tidegate/logs/**/*.log"))


@pytest.mark.both_transports
def test_one_mark_accepts_a_whole_history(project):
    project.write(
        {"hourly": HOURLY, "a": build_daily_job("hourly"), "b": build_daily_job({"job": "a", "over": "-1d..0d"})}
    )
    project.run("mark", "ok", "b", "--from", "2026-03-02", "--to", "2026-03-03", "--upstream")
    rows = project.run_json("status")
    assert len(rows) == 2 + 3 + 72
    assert {(row["status"], row["kind"], row["stale"]) for row in rows} == {("OK", "rerun", False)}
    assert project.read_start_log() == []


def test_mark_failed_blocks_dependants(project):
    project.write({"a": build_daily_job(), "b": build_daily_job("a")})
    project.run("run", "a", DAY)
    project.run("mark", "failed", "a", DAY)
    assert "marked by" in project.run("run", "b", DAY, code=3).stdout


def test_only_an_external_job_is_marked_before_it_is_due(project):
    project.write({"feed": {"period": "day", "external": True}, "a": build_daily_job()})
    with freeze_time("2026-03-03 01:00", tick=True):
        assert "not due" in project.run("mark", "ok", "a", DAY, code=2).stderr
        project.run("mark", "ok", "feed", "20260305")
    assert [(row["job"], row["instance"]) for row in project.run_json("status")] == [("feed", "20260305")]


def test_mark_stops_a_running_instance(project):
    project.write({"a": build_daily_job(run=BLOCKING_STEP)})
    command = project.spawn_command("run", "a", DAY)
    step = project.wait_for_blocking_step()
    project.run("mark", "ok", "a", DAY)
    assert not step.is_running()
    assert command.wait() == 3
    assert [execution["state"] for execution in project.get_executions("a", DAY)] == ["superseded", "ok"]


@pytest.mark.parametrize(
    ("catchup", "states"),
    [("all", ["ok", "ok", "ok"]), ("latest", ["skipped", "skipped", "ok"]), ("none", ["skipped"] * 3)],
)
def test_a_pause_ends_by_catchup(project, catchup, states):
    project.write({"a": HOURLY | {"catchup": catchup}})
    project.serve_once("2026-03-03 00:30")
    project.run("pause", "a")
    project.serve_once("2026-03-03 02:05")
    assert project.get_states("a") == {}
    with freeze_time("2026-03-03 03:30", tick=True):
        project.run("unpause", "a")
    project.serve_once("2026-03-03 03:30")
    assert list(project.get_states("a").values()) == states


@pytest.mark.both_transports
def test_a_pause_blocks_a_waiting_scheduled_run_but_no_request(project):
    project.write({"a": {"period": "day", "run": RECORDING_STEP}, "b": build_daily_job("a")})
    project.serve_once("2026-03-03 00:30")
    project.serve_once("2026-03-03 02:00", code=3)
    project.run("pause", "b")
    project.run("rerun", "a", "--from", "20260302", "--to", DAY)
    project.run("run", "b", "20260302")
    assert project.get_states("b") == {"20260302": "ok", DAY: "waiting"}
    project.run("unpause", "b")
    project.serve_once("2026-03-03 03:00")
    assert project.get_states("b")[DAY] == "ok"


@pytest.mark.both_transports
def test_forget_erases_a_removed_job_but_not_its_trail(project):
    project.write({"a": build_daily_job(run=LARGE_LOG_STEP), "b": build_daily_job()})
    project.run("rerun", "a", "b", DAY)
    assert "--force" in project.run("forget", "a", code=2).stderr
    project.write({"b": build_daily_job()})
    assert project.run("logs", "a", DAY).stdout.endswith("2000\n")
    project.run("forget", "a")
    assert [row["job"] for row in project.run_json("status")] == ["b"]
    assert not (project.directory / ".tidegate/logs/a").exists()
    assert project.run_json("audit", "a")[-1]["action"] == "forget"
    project.run("status", "a", code=2)


def test_a_job_that_is_forgotten_by_force_restarts_its_schedule(project):
    project.write({"a": HOURLY})
    project.serve_once("2026-03-03 00:30")
    project.serve_once("2026-03-03 01:30")
    project.run("rerun", "a", "--from", "2025-01-01", "--to", "2025-12-31", "--no-wait")
    project.run("forget", "a", "--force")
    project.serve_once("2026-03-03 05:30")
    project.serve_once("2026-03-03 06:30")
    assert project.get_states("a") == {"2026030306": "ok"}


def test_a_running_job_cannot_be_forgotten(project):
    project.write({"a": build_daily_job(run=BLOCKING_STEP)})
    project.spawn_command("run", "a", DAY)
    project.wait_for_blocking_step()
    assert "still running" in project.run("forget", "a", "--force", code=2).stderr
    assert project.get_states("a") == {DAY: "running"}


@pytest.mark.both_transports
def test_prune_keeps_outcomes_unfinished_work_and_what_resume_needs(project):
    steps = [
        {"name": "one", "run": f"{RECORDING_STEP}; {LARGE_LOG_STEP}"},
        {"name": "two", "run": CONDITIONAL_FAILURE_STEP, "after": ["one"]},
    ]
    project.write({"a": {"cron": "0 2 * * *", "steps": steps}, "b": build_daily_job("a")})
    project.create_file("fail-a-20260302")
    with freeze_time("2026-03-02 12:00", tick=True):
        project.run("rerun", "a", "b", "20260302", code=1)
    with freeze_time("2026-03-03 12:00", tick=True):
        project.run("run", "a", DAY)
    before = project.run_json("status")
    assert project.run_json("prune", "--before", "2026-03-03") == {"pruned": 1}
    assert project.run_json("status") == before
    assert (project.get_executions("a", "20260302"), set(list_log_directories(project))) == ([], {DAY})
    assert project.run_json("why", "b", "20260302")["causes"][0]["cause"] == "failed"

    (project.directory / "fail-a-20260302").unlink()
    project.run("resume", "a")
    assert project.read_start_log()[-2:] == ["a 20260302 two", "b 20260302 main"]


def test_prune_before_anything_has_run_makes_no_store(project):
    project.write({"a": build_daily_job()})
    assert project.run_json("prune", "--before", "today") == {"pruned": 0}
    project.run("prune", "--before", "soon", code=2)
    assert not (project.directory / ".tidegate").exists()


def test_retention(project):
    project.write({"a": build_daily_job(run=LARGE_LOG_STEP)}, retention="36h")
    for day in range(1, 6):
        project.serve_once(f"2026-03-0{day} 02:01")
    assert list_log_directories(project) == ["20260304", "20260305"]
    assert list(project.get_states("a").values()) == ["ok"] * 4
    assert project.run_json("audit")[-1]["actor"] == "retention"


def test_the_audit_trail_records_actors_and_superseded_executions(project):
    project.write({"a": build_daily_job(), "b": build_daily_job("a")})
    project.run("run", "b", DAY, code=3)
    project.run("rerun", "b", DAY, code=3)
    for line in (f"cancel b {DAY}", "pause b", "unpause b", f"mark ok b {DAY}"):
        project.run(*line.split())
    superseded_id, owner_id, _ = (execution["execute_id"] for execution in project.get_executions("b", DAY))
    project.run("prune", "--before", "tomorrow")

    trail = project.run_json("audit")
    user_actions = [entry["action"] for entry in trail if entry["actor"] == getpass.getuser()]
    assert user_actions == ["run", "rerun", "cancel", "pause", "unpause", "mark ok", "prune"]
    (detail,) = [entry["detail"] for entry in trail if entry["action"] == "superseded"]
    assert detail == f"{superseded_id} (single) was superseded by {owner_id} (rerun)"
    assert [entry["action"] for entry in project.run_json("audit", "b", "--limit", 2)] == ["unpause", "mark ok"]
