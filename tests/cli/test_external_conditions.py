"""External jobs, file and command waits, `need` and `max_wait`."""

import psutil
import pytest
from freezegun import freeze_time

from tests.cli.job_factories import build_daily_job
from tests.polling import wait_until
from tests.project_fixture import BLOCKING_STEP, CONDITIONAL_FAILURE_STEP, RECORDING_STEP

DAY = "20260303"
FEED = {"period": "hour", "external": True}


def get_reason(project, job):
    return project.run_json("show", job, DAY)["reason"]


def test_an_external_job_cannot_be_run_even_as_an_upstream(project):
    project.write({"feed": FEED, "a": build_daily_job("feed")})
    for command_name in ("run", "rerun", "resume"):
        assert "mark ok feed" in project.run(command_name, "feed", "2026030300", code=2).stderr
        if command_name != "resume":
            project.run(command_name, "a", DAY, "--upstream", code=3)
    assert project.get_states("feed") == {}


def test_an_external_job_with_a_cron_is_not_made_ok_by_it(project):
    project.write({"feed": {"cron": "0 1 * * *", "external": True}, "a": build_daily_job("feed")})
    project.serve_once("2026-03-03 00:30")
    project.serve_once("2026-03-03 02:00", code=3)
    assert project.read_start_log() == []
    project.run("mark", "ok", "feed", DAY)
    project.serve_once("2026-03-03 02:01")
    assert project.get_states("a") == {DAY: "ok"}


def test_waits_hold_no_slot_and_end_when_the_condition_is_met(project):
    by_file = build_daily_job({"file": "in-{{ instance }}", "poll": "0.05s"})
    by_command = build_daily_job({"command": 'test -e "in-$TG_WINDOW_DATE"', "poll": "0.05s"})
    project.write({"by_file": by_file, "by_command": by_command, "other": build_daily_job()}, slots=1).start_service()
    project.run("rerun", "by_file", "by_command", DAY, "--no-wait")
    project.run("run", "other", DAY)
    assert project.get_states("by_file")[DAY] == project.get_states("by_command")[DAY] == "waiting"
    project.create_file(f"in-{DAY}")
    project.create_file("in-2026-03-02")
    wait_until(lambda: project.get_states("by_file")[DAY] == project.get_states("by_command")[DAY] == "ok")


def test_a_missing_file_fails_the_execution_after_max_wait(project):
    project.write({"a": build_daily_job({"file": "never", "max_wait": "3s"})})
    with freeze_time("2026-03-03 12:00", tick=True) as clock:
        project.run("run", "a", DAY, "--no-wait")
        clock.tick(2.7)
        assert "never" in project.run("serve", "--once", code=1).output
    (execution,) = project.get_executions("a", DAY)
    assert (execution["state"], execution["steps"]) == ("failed", [])
    assert execution["ended_at"] >= "2026-03-03T12:00:03"
    assert "max_wait of 3s" in execution["reason"]


def test_a_file_created_between_two_polls_is_seen_at_the_timeout(project):
    late = {"command": "test -e asked || { touch asked; false; }", "poll": "1h", "max_wait": "0.5s"}
    project.write({"a": build_daily_job(late)})
    project.run("run", "a", DAY)


def test_then_run_starts_the_execution_and_records_the_reason(project):
    project.write({"a": build_daily_job({"file": "never", "max_wait": "0.1s", "then": "run"})})
    project.run("run", "a", DAY)
    assert get_reason(project, "a") == "went ahead without the file never"


def test_a_hanging_command_is_killed_at_max_wait(project):
    project.write({"a": build_daily_job({"command": "echo $$ > pid-probe; exec sleep 600", "max_wait": "0.1s"})})
    project.run("run", "a", DAY, code=1)
    assert not psutil.pid_exists(int((project.directory / "pid-probe").read_text()))


def test_a_hanging_command_delays_nothing_and_ends_with_the_service(project):
    project.write(
        {"a": build_daily_job({"command": "echo $$ > pid-probe; exec sleep 600"}), "other": build_daily_job()}
    )
    service = project.start_service()
    project.run("run", "a", DAY, "--no-wait")
    probe = project.wait_for_blocking_step()
    project.run("run", "other", DAY)
    service.terminate()
    service.wait()
    wait_until(lambda: not probe.is_running() or probe.status() == psutil.STATUS_ZOMBIE)


def test_a_mistyped_command_shows_in_the_log(project):
    project.write({"a": build_daily_job({"command": "./redy.sh"})})
    project.run("run", "a", DAY, "--no-wait")
    assert "exit code 127" in project.run("serve", "--once", code=3).stderr


@pytest.mark.parametrize(("need", "last", "code"), [("any", 1, 0), (20, 19, 3), (20, 20, 0), (30, 23, 3)])
def test_need_sets_the_minimum_count_of_ok_upstreams(project, need, last, code):
    project.write({"feed": FEED, "a": build_daily_job({"job": "feed", "need": need})})
    project.run("mark", "ok", "feed", "--from", "2026030201", "--to", f"20260302{last:02}")
    project.run("run", "a", DAY, code=code)
    if code == 0:
        assert get_reason(project, "a") == f"went ahead with {last} of 24 instances of feed"


@pytest.mark.parametrize(("then", "state", "code"), [("fail", "failed", 1), ("run", "ok", 0)])
def test_max_wait_counts_through_a_restart(project, then, state, code):
    project.write({"feed": FEED, "a": build_daily_job({"job": "feed", "max_wait": "6h", "then": then})})
    project.serve_once("2026-03-03 01:00")
    project.serve_once("2026-03-03 03:00", code=3)
    project.serve_once("2026-03-03 08:50", code=3)
    project.serve_once("2026-03-03 09:01", code=code)
    assert project.get_states("a") == {DAY: state}


PARTIAL_DEPENDENCY_KEYS = [{"need": "any"}, {"max_wait": "0.01s", "then": "run"}, {"max_wait": "0.01s"}]


@pytest.mark.parametrize("keys", PARTIAL_DEPENDENCY_KEYS)
def test_a_rerun_waits_for_all_of_its_own_upstreams(project, keys):
    project.write(
        {"hourly": {"cron": "5 * * * *", "run": RECORDING_STEP}, "a": build_daily_job({"job": "hourly", **keys})}
    )
    project.run("rerun", "a", DAY, "--upstream")
    assert project.read_start_log().index(f"a {DAY} main") == 24


@pytest.mark.parametrize("keys", PARTIAL_DEPENDENCY_KEYS)
def test_a_catch_up_waits_for_all_of_its_own_upstreams(project, keys):
    project.write(
        {"hourly": {"cron": "5 * * * *", "run": RECORDING_STEP}, "a": build_daily_job({"job": "hourly", **keys})}
    )
    project.serve_once("2026-03-02 00:30")
    project.run("mark", "ok", "a", "20260302")
    project.serve_once("2026-03-03 04:00", code=None)
    assert project.read_start_log().index(f"a {DAY} main") > project.read_start_log().index("hourly 2026030300 main")


def test_a_deferred_execution_starts_when_its_other_upstreams_can_no_longer_run(project):
    project.write(
        {
            "hourly": {"cron": "5 * * * *", "run": CONDITIONAL_FAILURE_STEP},
            "a": build_daily_job({"job": "hourly", "need": 20}),
        }
    )
    project.create_file("fail-hourly-2026030210")
    project.run("rerun", "a", DAY, "--upstream", code=1)
    assert project.read_start_log()[24:] == [f"a {DAY} main"]


def test_another_requests_upstream_does_not_defer_the_execution(project):
    project.write(
        {
            "slow": build_daily_job(run=BLOCKING_STEP),
            "a": build_daily_job({"job": "slow", "max_wait": "0.1s", "then": "run"}),
        }
    )
    project.spawn_command("rerun", "slow", DAY)
    project.wait_for_blocking_step()
    project.run("rerun", "a", DAY)
    assert project.get_states("slow") == {DAY: "running"}
