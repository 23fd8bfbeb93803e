import json
import re

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.polling import wait_until
from tests.project_fixture import BLOCKING_STEP, CONDITIONAL_FAILURE_STEP

pytestmark = pytest.mark.both_stores

JOBS = {
    "hourly": {"period": "hour", "parallel": True, "run": CONDITIONAL_FAILURE_STEP},
    "daily": {"period": "day", "depends_on": ["hourly"], "run": "true"},
    "blocking": {"period": "day", "run": BLOCKING_STEP},
}


def read_metric_samples(server):
    families = text_string_to_metric_families(server.send_request("GET", "/metrics").text)
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


def fetch_all_pages(server, path):
    pages = []
    while path:
        response = server.send_request("GET", path)
        pages.append(response.json)
        path = (link := response.headers["link"]) and re.match(rf"<{server.url}(.*)>", link)[1]
    return pages


def test_rerun_resume_and_repair_of_a_failure_over_http(project, serve):
    project.write(JOBS).create_file("fail-hourly-2026030105")
    server = serve()
    rerun_body = {"jobs": ["daily"], "from": "2026-03-02", "to": "2026-03-02", "upstream": True}
    assert server.post_json("/api/reruns", rerun_body | {"dry_run": True})["plan"]["total"] == 25
    assert server.get("/api/signals") == []

    report = server.post_json("/api/reruns", rerun_body)
    wait_until(lambda: server.get(f"/api/requests/{report['request']}")["ok"] == 23)
    assert server.wait_for_request(report)["failed"] == 1
    assert server.get("/api/signals?job=&from=&to=") == project.run_json("status")
    assert server.get("/api/signals?job=hourly&from=2026030104&to=2026030105") == project.run_json(
        "status", "hourly", "--from", "2026030104", "--to", "2026030105"
    )
    for command, path in (("show", ""), ("deps", "/deps")):
        assert server.get(f"/api/jobs/daily/instances/20260302{path}") == project.run_json(command, "daily", "20260302")
    assert server.get("/api/jobs/daily/instances/20260302/why")["causes"][0]["first"] == "2026030105"
    [first_issue] = server.get("/api/attention")["concerns"]
    assert (first_issue["words"], first_issue["holds_up"]) == (["resume", "hourly", "2026030105"], {"daily": 1})
    samples = read_metric_samples(server)
    assert samples["tidegate_job_instances", "hourly", "failed"] == samples["tidegate_instances", "waiting"] == 1
    assert samples["tidegate_oldest_wait_seconds", "daily", "waiting"] > 0
    assert samples["tidegate_lateness_seconds", "hourly"] > 0
    for page in ("/", "/?zoom=year&until=2026-03-05", "/graph", "/activity", f"/requests/{report['request']}"):
        assert "hourly" in server.send_request("GET", page).text
    assert (
        "2026030105"
        in server.send_request("GET", f"/requests/{report['request']}").text.partition("What is left, and why")[2]
    )

    (project.directory / "fail-hourly-2026030105").unlink()
    server.post_json("/api/resumes", {"job": "hourly"})
    wait_until(lambda: project.get_states("daily") == {"20260302": "ok"})
    server.wait_for_request(server.post_json("/api/runs", {"job": "hourly", "instance": 2026030106}))
    assert [issue["cause"] for issue in server.get("/api/attention")["concerns"]] == ["stale"]
    assert server.wait_for_request(server.post_json("/api/repairs", {}))["ok"] == 1
    assert server.get("/api/attention")["concerns"] == []
    assert {line["actor"] for line in server.get("/api/audit") if line["action"] in ("rerun", "resume")} == {"web"}

    server.wait_for_request(server.post_json("/api/runs", {"job": "hourly"}))
    assert read_metric_samples(server)["tidegate_recent_outcomes", "hourly", "ok"] == 1


def test_concatenated_signal_pages_equal_the_full_list(project, serve):
    project.write(JOBS)
    project.run("mark", "ok", "hourly", "--from", "2025-01-01", "--to", "2026-03-01")
    project.run("mark", "failed", "daily", "--from", "2026-02-01", "--to", "2026-03-01")
    server = serve()
    server.post_json("/api/reruns", {"jobs": "blocking", "from": "2010-01-01", "to": "2026-03-01"})
    wait_until(project.read_start_log)

    def list_keys(rows):
        return [(row["job"], row["instance"]) for row in rows]

    all_keys = list_keys(project.run_json("status"))
    pages = fetch_all_pages(server, "/api/signals?limit=3000")
    assert len(all_keys) > 10_000
    assert list_keys(server.get("/api/signals")) == all_keys == [key for page in pages for key in list_keys(page)]
    assert {len(page) for page in pages[:-1]} == {3000}
    assert [[job["job"] for job in page] for page in fetch_all_pages(server, "/api/jobs?limit=2")] == [
        ["hourly", "daily"],
        ["blocking"],
    ]
    assert "Older" in server.send_request("GET", "/jobs/blocking").text


@pytest.mark.sqlite_only
def test_cancel_mark_pause_prune_and_forget_routes(project, serve):
    project.write(JOBS)
    server = serve()
    report = server.post_json("/api/reruns", {"jobs": "blocking", "from": "20260301", "to": "20260303"})
    wait_until(project.read_start_log)
    assert server.post_json("/api/cancellations", {"job": "blocking", "instance": "20260303"}) == {"cancelled": 1}
    assert server.post_json(f"/api/requests/{report['request']}/cancel") == {"cancelled": 2}

    server.wait_for_request(server.post_json("/api/marks", {"result": "ok", "jobs": "daily", "instance": "20260301"}))
    assert project.get_states("daily") == {"20260301": "ok"}
    server.post_json("/api/jobs/daily/pause")
    assert server.get("/api/jobs/daily")["paused"]
    server.post_json("/api/jobs/daily/unpause")
    assert not server.get("/api/jobs/daily")["paused"]
    assert server.post_json("/api/prunes", {"before": "tomorrow"})["executions"] > 0
    assert server.send_request("DELETE", "/api/jobs/daily").status == 400
    assert server.send_request("DELETE", "/api/jobs/daily?force=true").status == 200
    assert project.get_states("daily") == {}
    assert [
        server.send_request("GET", f"/requests/{request['request']}").status for request in server.get("/api/requests")
    ] == [200] * 7

    openapi = server.get("/api/openapi.json")
    referenced_schemas = set(re.findall(r'#/components/schemas/([^"]+)', json.dumps(openapi)))
    assert "InstanceStatus" in referenced_schemas and referenced_schemas <= set(openapi["components"]["schemas"])


@pytest.mark.sqlite_only
def test_missed_and_predicted_deadlines_are_reported(project, serve):
    project.write(
        {
            "overdue": {"period": "day", "deadline": "1s", "run": BLOCKING_STEP},
            "slow": {"cron": "0 * * * *", "parallel": True, "deadline": "1h", "duration": "3h", "run": "true"},
        }
    )
    server = serve()
    server.post_json("/api/reruns", {"jobs": "overdue", "from": "yesterday", "reverse": True})
    assert any(miss["job"] == "slow" for miss in server.get("/api/forecast")["misses"])
    assert len(server.get("/api/simulation?from=2026-03-01&to=2026-03-01")["misses"]) == 24
    wait_until(lambda: any(miss["forecast"] for miss in server.get("/api/late")))
    late = server.get("/api/late")
    assert [miss["job"] for miss in late if not miss["forecast"]] == ["overdue"]
    assert {miss["job"] for miss in late if miss["forecast"]} == {"slow"}
    assert read_metric_samples(server)["tidegate_past_deadline_seconds", "overdue"] > 0
    assert "will be late" in server.send_request("GET", "/").text
    assert "When slow runs" in server.send_request("GET", "/forecast").text


@pytest.mark.parametrize("headers", [{}, {"content-type": "application/x-www-form-urlencoded"}])
def test_a_bearer_request_is_parsed_as_json_with_any_content_type(project, serve, headers):
    project.write({"a": {"period": "day", "run": "true"}})
    body = '{"jobs": ["a"], "from": "2026-03-01", "to": "2026-03-03", "dry_run": true}'
    assert serve().send_request("POST", "/api/reruns", body, **headers).json["plan"]["total"] == 3
