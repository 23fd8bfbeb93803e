"""A dependency wait neither keeps an otherwise finished command running, nor stops being polled."""

import json

import pytest

from tests.polling import wait_until
from tests.project_fixture import BLOCKING_STEP

DAY = "20260301"
FEED = {"period": "day", "external": True}
NOTIFY_TO_FILE = [{"command": "cat >> alerts"}]


def read_alerts(project):
    file = project.directory / "alerts"
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


def test_polls_that_overlap_do_not_keep_a_command_running(project):
    wait = {"command": "sleep 0.1; false", "poll": "10ms"}
    project.write({"job": {"period": "hour", "depends_on": [wait], "run": "true"}})
    assert project.run_json("rerun", "job", "--from", DAY, "--to", DAY, code=3)["blocked"] == 24


def test_a_max_wait_that_was_met_does_not_keep_a_command_running(project):
    last = {"period": "day", "depends_on": [{"job": "good", "max_wait": "6h"}, "bad"], "run": "true"}
    project.write({"good": {"period": "day", "run": "true"}, "bad": {"period": "day", "run": "false"}, "last": last})
    report = project.run_json("rerun", "good", "bad", "last", DAY, code=1)
    assert (report["ok"], report["failed"], report["blocked"]) == (1, 1, 1)


@pytest.mark.parametrize("has_service", [False, True])
def test_a_distant_max_wait_does_not_keep_a_command_running(project, has_service):
    last = {"period": "day", "depends_on": [{"job": "bad", "max_wait": "6h"}], "run": "true"}
    project.write({"bad": {"period": "day", "run": "false"}, "last": last})
    if has_service:
        project.start_service()
    report = project.run_json("rerun", "last", DAY, "--upstream", code=1)
    assert (report["failed"], report["blocked"]) == (1, 1)
    assert project.get_states("last") == {DAY: "waiting"}


def test_a_command_polls_up_to_a_distant_max_wait_and_names_the_condition(project):
    wait = {"file": "in", "max_wait": "6h", "poll": "20ms"}
    project.write({"job": {"period": "day", "depends_on": [wait], "run": "true"}})
    messages = []

    def create_file_after_message(request):
        messages.append(request.message)
        if request.message:
            project.create_file("in")

    with project.open_api() as api:
        api.on_progress = create_file_after_message
        assert api.run("job", DAY).ok == 1
    assert f"job {DAY} waits for the file in, for up to 6h" in messages
    assert messages[-1] is None


def test_a_wait_that_an_edit_removes_and_restores_is_polled_again(project):
    def write_condition(name):
        wait = {"command": f"echo {name} >> ledger; test -e {name}", "poll": "20ms"}
        project.write({"job": {"period": "day", "depends_on": [wait], "run": "true"}})

    write_condition("ready")
    project.start_service()
    project.run("rerun", "job", DAY, "--no-wait")
    wait_until(project.read_start_log)
    write_condition("typo")
    wait_until(lambda: project.read_start_log().count("typo") > 3)
    write_condition("ready")
    project.create_file("ready")
    wait_until(lambda: project.get_states("job") == {DAY: "ok"})


def test_a_rerun_that_was_blocked_still_reports_a_later_failure(project):
    project.write(
        {"feed": FEED, "job": {"period": "day", "depends_on": ["feed"], "run": "false"}}, notify=NOTIFY_TO_FILE
    )
    project.run("rerun", "job", DAY, code=3)
    project.run("mark", "ok", "feed", DAY)
    project.run("serve", "--once", code=1)
    assert [(alert["blocked"], alert["failed"]) for alert in read_alerts(project)] == [(1, 0), (0, 1)]


def test_a_deadline_added_by_a_reload_covers_runs_that_have_fired(project):
    job = {"cron": "0 0 1 1 *", "run": BLOCKING_STEP}
    project.write({"job": job}, notify=NOTIFY_TO_FILE).serve_once("2025-12-31 12:00")
    project.start_service()
    wait_until(project.read_start_log)
    project.write({"job": job | {"deadline": "1s"}}, notify=NOTIFY_TO_FILE)
    wait_until(lambda: ("deadline_missed", "20260101") in [(a["event"], a["instance"]) for a in read_alerts(project)])


def test_a_resume_whose_wait_times_out_keeps_its_resume_step(project):
    job = {"period": "day", "depends_on": [{"job": "feed", "max_wait": "100ms"}], "run": "false"}
    project.write({"feed": FEED, "job": job}).run("rerun", "job", DAY, "--ignore-deps", code=1)
    project.run("resume", "job", DAY, code=1)
    assert project.run_json("show", "job", DAY)["resume_step"] == "main"


def test_forgetting_a_paused_job_leaves_it_paused(project):
    project.write({"job": {"cron": "0 * * * *", "run": "true"}}).serve_once("2026-03-01 00:30")
    project.run("pause", "job")
    project.run("forget", "job", "--force")
    project.serve_once("2026-03-01 01:30")
    project.serve_once("2026-03-01 03:30")
    assert project.get_states("job") == {}
