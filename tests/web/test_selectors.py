"""Selectors in the HTTP API."""

import pytest

from tests.cli.test_selectors import JOBS_FILE, SALES
from tests.web.test_api import fetch_all_pages


@pytest.mark.both_stores
def test_routes_take_selectors_and_answer_as_the_commands_do(project, serve):
    project.write(JOBS_FILE.replace("defaults: {", "defaults: {catchup: none, "))
    project.run("pause", "--all")
    server = serve()
    server.wait_for_request(
        server.post_json("/api/marks", {"result": "failed", "jobs": "tag:tier1", "instance": 20260303})
    )
    server.wait_for_request(
        server.post_json("/api/marks", {"result": "ok", "all": True, "exclude": "sales", "instance": 20260303})
    )

    pages = fetch_all_pages(server, "/api/signals?job=sales&job=ingest&state=failed&limit=1")
    assert pages == [[row] for row in project.run_json("status", "sales")]
    assert server.get("/api/why?all=true&exclude=ingest&instance=20260303")["reason"] == "of 2 instances, 2 failed"
    assert [(row["job"], row["group"], row["tags"]) for row in server.get("/api/jobs?job=sales&exclude=*.extract")] == [
        ("sales.load", "sales", ["tier1"])
    ]
    assert {entry["job"] for entry in server.get("/api/audit?job=tag:tier1")} == set(SALES)
    for key in ("job", "jobs"):
        assert server.post_json("/api/resumes", {key: ["sales"], "dry_run": True})["plan"]["total"] == 2
    assert "sales.load" in server.send_request("GET", "/plan?action=resume&jobs=sales&jobs=ingest").text
    assert (
        "ingest.us"
        not in server.send_request("GET", "/graph?job=sales").text.partition("<svg")[2].partition("<datalist")[0]
    )

    assert server.post_json("/api/unpauses", {"jobs": "sales_*"}) == {"jobs": ["sales_report"]}
    assert server.post_json("/api/pauses", {"jobs": "owner:team:growth"}) == {"jobs": SALES}
    for path in ("/api/pauses", "/api/reruns", "/api/cancellations", "/api/abandonments"):
        assert "or give --all" in server.send_request("POST", path, {}).json["error"]
    assert server.send_request("DELETE", "/api/jobs", {"jobs": "sales", "force": True}).json == {"jobs": SALES}
    assert server.get("/api/signals?job=sales") == []
