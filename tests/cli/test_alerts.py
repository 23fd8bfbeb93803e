"""The events that `notify` targets receive, and their delivery through crashes and failing targets."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from freezegun import freeze_time

from tests.cli.job_factories import build_daily_job
from tests.polling import wait_until
from tests.servers import find_free_port

DAY = "20260303"
FEED = {"period": "day", "external": True}
NOTIFY_TO_FILE = [{"command": "test ! -e down && cat >> alerts"}]


def read_alerts(project, name="alerts"):
    file = project.directory / name
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


def read_event_names(project):
    return [alert["event"] for alert in read_alerts(project)]


@pytest.fixture(autouse=True)
def freeze_all_threads(monkeypatch):
    """By default freezegun gives the real time to calls near the top of a thread."""
    monkeypatch.setattr("freezegun.api.call_stack_inspection_limit", 0)


@pytest.fixture
def receiver():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.posts.append((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            self.send_response(server.status)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.status = [], 200
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.shutdown()


def test_only_a_final_failure_alerts_and_only_once(project):
    project.write(
        {"a": build_daily_job(retries=2), "b": build_daily_job(run='test "$TG_ATTEMPT" = 2', retries=1)},
        notify=NOTIFY_TO_FILE,
    )
    project.create_file("fail-main")
    project.serve_once("2026-03-03 01:00")
    project.serve_once("2026-03-03 02:00", code=1)
    project.serve_once("2026-03-03 02:05")
    (event,) = read_alerts(project)
    assert event.pop("at").startswith("2026-03-03T02:0")
    assert event.pop("id")
    assert event.pop("message").startswith(f"a {DAY} failed: step main")
    assert event == {
        "event": "failed",
        "job": "a",
        "instance": DAY,
        "window_start": "2026-03-02T00:00:00+00:00",
        "window_end": "2026-03-03T00:00:00+00:00",
        "execute_id": project.run_json("show", "a", DAY)["execute_id"],
        "resume_step": "main",
    }


def test_a_jobs_own_targets_receive_only_its_events(project):
    project.write(
        {"a": build_daily_job(notify=[{"command": "cat >> own"}, *NOTIFY_TO_FILE]), "b": build_daily_job()},
        notify=NOTIFY_TO_FILE,
    )
    project.create_file("fail-main")
    for job in "ab":
        project.run("run", job, DAY, code=1)
    assert [alert["job"] for alert in read_alerts(project)] == ["a", "b"]
    assert [alert["job"] for alert in read_alerts(project, "own")] == ["a"]


def test_a_rerun_sends_one_summary(project):
    project.write({"a": build_daily_job(), "b": build_daily_job("a")}, notify=NOTIFY_TO_FILE)
    project.create_file("fail-a-20260302")
    project.create_file(f"fail-a-{DAY}")
    project.run("rerun", "a", "b", "--from", "2026-03-01", "--to", "2026-03-05", code=1)
    project.run("mark", "ok", "a", "--only", "failed")
    project.run("serve", "--once")
    (event,) = read_alerts(project)
    counts = [event[key] for key in ("total", "ok", "failed", "blocked", "superseded")]
    assert (event["event"], event["jobs"], counts) == ("rerun_summary", ["a", "b"], [10, 6, 2, 2, 0])


def test_a_missed_deadline_and_a_long_block_each_alert_once(project):
    project.write(
        {"feed": FEED, "a": build_daily_job("feed", deadline="4h", end=DAY), "b": build_daily_job(deadline="4h")},
        notify=NOTIFY_TO_FILE,
    )
    project.serve_once("2026-03-03 01:00")
    expected = {
        "03-03 02:00": [],
        "03-03 05:55": [],
        "03-03 06:01": ["deadline_missed"],
        "03-03 07:00": ["deadline_missed"],
        "03-04 02:01": ["deadline_missed", "blocked"],
        "03-04 03:00": ["deadline_missed", "blocked"],
    }
    for now, expected_events in expected.items():
        project.serve_once(f"2026-{now}", code=3)
        assert read_event_names(project) == expected_events
    assert {alert["job"] for alert in read_alerts(project)} == {"a"}


def test_an_external_job_that_nobody_marks_misses_its_deadline(project):
    project.write({"feed": FEED | {"deadline": "4h"}}, notify=NOTIFY_TO_FILE)
    project.serve_once("2026-03-01 12:00")
    project.run("mark", "ok", "feed", "20260302")
    for now in ("2026-03-02 04:01", "2026-03-03 03:00", "2026-03-03 04:01", "2026-03-03 05:00"):
        project.serve_once(now)
    assert [(alert["event"], alert["instance"]) for alert in read_alerts(project)] == [("deadline_missed", DAY)]


def test_a_failed_reload_alerts_even_though_the_broken_file_names_no_target(project):
    project.write({"a": build_daily_job()}, notify=NOTIFY_TO_FILE).start_service()
    project.write("jobs: [")
    (event,) = wait_until(lambda: read_alerts(project))
    assert event["event"] == "reload_failed"
    assert "tidegate.yaml:" in event["errors"][0]


def test_an_alert_that_cannot_be_sent_is_left_to_the_next_scheduler(project):
    project.write({job: build_daily_job(run="false") for job in "ab"}, notify=NOTIFY_TO_FILE)
    project.create_file("down")
    for job in "ab":
        project.run("run", job, DAY, code=1)
    (project.directory / "down").unlink()
    for _ in range(2):
        project.run("serve", "--once")
        assert sorted(alert["job"] for alert in read_alerts(project)) == ["a", "b"]


def test_the_backlog_of_a_hanging_target_does_not_starve_other_targets(project, monkeypatch):
    monkeypatch.setattr("tidegate.scheduler.runtime.alert_sender.MAX_ALERTS_PER_READ", 2)
    hanging_target = {"command": "until [ -s alerts ]; do sleep 0.02; done"}
    project.write(
        {
            "a": build_daily_job(run="false", notify=[hanging_target]),
            "b": build_daily_job(run="false", notify=NOTIFY_TO_FILE, priority=-1),
        },
        slots=1,
    )
    for job, day in (("a", "20260301"), ("a", "20260302"), ("a", DAY), ("b", DAY)):
        project.run("run", job, day, "--no-wait")
    project.run("serve", "--once", code=1)
    assert [alert["job"] for alert in read_alerts(project)] == ["b"]


def test_an_alert_is_dropped_after_days_with_an_audit_entry(project):
    project.write({"a": {"period": "day", "run": "false"}}, notify=[{"command": "echo no pager; false"}])
    with freeze_time("2026-03-03 12:00", tick=True):
        project.run("run", "a", DAY, code=1)
    project.serve_once("2026-03-07 12:00")
    last = project.run_json("audit")[-1]
    assert last["action"] == "alert given up"
    assert "no pager" in last["detail"]


def test_a_hanging_target_blocks_nothing_and_its_alert_survives_a_crash(project):
    hanging_target = {"command": "test -e recovered || { echo $$ > pid-pager; exec sleep 600; }; cat >> late"}
    project.write({"a": build_daily_job(run="false"), "b": build_daily_job()}, notify=[hanging_target, *NOTIFY_TO_FILE])
    service = project.start_service()
    project.run("run", "a", DAY, code=1)
    project.wait_for_blocking_step()
    project.run("run", "b", DAY)
    wait_until(lambda: read_alerts(project))
    service.kill()
    service.wait()
    project.create_file("recovered")
    project.run("serve", "--once")
    assert [alert["event"] for alert in read_alerts(project, "late")] == ["failed"]


def test_a_url_is_retried_and_its_secret_is_not_stored(project, receiver):
    url = f"json://127.0.0.1:{receiver.server_port}/${{HOOK}}"
    project.write({"a": build_daily_job(run="false")}, notify=[url])
    receiver.status = 500
    service = project.start_service(env={"HOOK": "s3cret"})
    project.run("run", "a", DAY, code=1)
    wait_until(lambda: "will be tried again" in service.log.read_text())
    assert "error=500" in service.log.read_text()
    refused_count, receiver.status = len(receiver.posts), 200
    path, post = wait_until(lambda: receiver.posts[refused_count:])[0]
    assert (path, post["type"]) == ("/s3cret", "failure")
    assert post["message"].startswith(f"a {DAY} failed")
    stored_files = [service.log, *project.directory.glob(".tidegate/tidegate.db*")]
    assert not any(b"s3cret" in file.read_bytes() for file in stored_files)


def test_connection_error_is_named_without_the_host(project):
    project.write({"a": build_daily_job(run="false")}, notify=[f"json://127.0.0.1:{find_free_port()}/path"])
    project.run("run", "a", DAY, "--no-wait")
    assert "Connection error occurred sending JSON notification to ***" in project.run("serve", "--once", code=1).stderr


@pytest.mark.parametrize(("url", "message"), [("json://127.0.0.1/${UNSET}", "${UNSET}"), ("nosuch://x", "nosuch://")])
def test_a_url_that_cannot_work_is_explained(project, url, message):
    project.write({"a": build_daily_job(run="false")}, notify=[url])
    project.run("run", "a", DAY, "--no-wait")
    assert message in project.run("serve", "--once", code=1).stderr


def test_check_warns_when_a_url_has_no_apprise_to_send_it(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)
    project.write({"job": {"period": "day", "run": "true"}}, notify=["json://127.0.0.1"])
    assert "Apprise is not installed" in project.run("check").stdout


def test_entries_get_only_their_events_and_jobs(project):
    project.write(
        {"a": build_daily_job(owner="growth"), "b": build_daily_job(tags=["core"]), "c": build_daily_job()},
        notify=[
            {"command": "cat >> alerts", "select": ["owner:growth", "tag:core"]},
            {"command": "cat >> alerts", "select": "a"},
            {"command": "cat >> relief", "events": ["recovered"]},
        ],
    )
    project.create_file("fail-main")
    for job in "abc":
        project.run("run", job, DAY, code=1)
    project.run("mark", "ok", "a", DAY)
    assert [(alert["event"], alert["job"], alert.get("owner")) for alert in read_alerts(project)] == [
        ("failed", "a", "growth"),
        ("failed", "b", None),
        ("recovered", "a", "growth"),
    ]
    assert [alert["job"] for alert in read_alerts(project, "relief")] == ["a"]


def test_recovered_does_not_overtake_an_unsent_failure(project):
    project.write({"a": build_daily_job()}, notify=NOTIFY_TO_FILE)
    project.create_file("fail-main")
    project.create_file("down")
    project.run("run", "a", DAY, code=1)
    (project.directory / "down").unlink()
    project.run("mark", "ok", "a", DAY)
    assert read_event_names(project) == ["failed", "recovered"]


def test_link_starts_with_the_public_url(project):
    project.write({"a": build_daily_job()}, notify=NOTIFY_TO_FILE)
    project.create_file("fail-main")
    project.create_file("down")
    project.run("run", "a", DAY, code=1)
    (project.directory / "down").unlink()
    project.run("serve", "--once", "--public-url", "https://jobs.example.com/tidegate")
    assert read_alerts(project)[0]["link"] == f"https://jobs.example.com/tidegate/jobs/a/instances/{DAY}"


@pytest.mark.parametrize(
    ("keys", "code", "expected_message"),
    [
        ({"events": ["faild"]}, 2, "did you mean failed?"),
        ({"events": []}, 2, "`events` is empty"),
        ({"select": "owner:grwoth"}, 0, "did you mean owner:growth?"),
    ],
)
def test_check_reports_a_filter_that_matches_nothing(project, keys, code, expected_message):
    entries = [{"command": "true", **keys}]
    for job_keys, file_keys in [({"notify": entries}, {}), ({}, {"notify": entries})]:
        project.write({"a": build_daily_job(owner="growth", **job_keys)}, **file_keys)
        assert expected_message in project.run("check", code=code).output
