"""Parameters in the HTTP API, the plan form and the instance page."""

import pytest
from playwright.sync_api import expect

from tests.polling import wait_until

JOBS = {"job": {"period": "day", "params": {"a": "1", "b": "2"}, "run": 'echo "$TG_PARAM_A $TG_PARAM_B" >> ledger'}}


def test_http_takes_text_and_refuses_what_json_would_respell(project, serve):
    project.write(JOBS)
    server = serve()
    for params in ({"a": 1.10}, {"a": True}, {"c": "x"}):
        assert server.send_request("POST", "/api/runs", {"job": "job", "params": params}).status in (400, 422)
    server.post_json("/api/runs", {"job": "job", "params": {"a": "1.10", "b": 3}})
    assert wait_until(project.read_start_log) == ["1.10 3"]


def test_the_plan_form_sets_several_parameters(project, serve, page):
    project.write(JOBS)
    server = serve()
    page.goto(server.link)
    page.goto(server.url + "/plan?jobs=job&from=20260303&to=20260303")
    page.get_by_placeholder("NAME=VALUE").fill("a")
    expect(page.locator("#error-params")).to_contain_text("a parameter is NAME=VALUE")
    page.get_by_placeholder("NAME=VALUE").first.fill("a=<x>")
    page.get_by_placeholder("NAME=VALUE").last.fill("b=y&z")
    expect(page.locator("#plan")).to_contain_text("with a=<x>, b=y&z")
    page.get_by_role("button", name="Re-run: 1 instance").click()
    expect(page.locator("h1")).to_contain_text("done")
    assert project.read_start_log() == ["<x> y&z"]
    page.get_by_role("link", name="20260303").click()
    expect(page.locator(".facts")).to_contain_text("a=<x>, b=y&z")


@pytest.mark.both_stores
def test_a_request_page_shows_the_defaults_of_its_time(project, serve):
    project.write(JOBS)
    request = project.run_json("rerun", "job", "20260303")["request"]
    project.write({"job": JOBS["job"] | {"params": {"a": "edited", "c": "added"}}})
    assert "with a=1, b=2<" in serve().send_request("GET", f"/requests/{request}").text
