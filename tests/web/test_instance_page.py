"""The instance page."""

import re

from playwright.sync_api import expect

from tests.executors.celery.cluster import Cluster
from tests.project_fixture import BLOCKING_STEP
from tests.web.browser_helpers import assert_fits_width, open_page

DAY = "20260301"


def test_the_failed_steps_log_opens_and_every_step_can_be_reached(project, serve, page):
    parallel_steps = [
        {"name": "first", "run": "true"},
        {"name": "fails", "run": "echo broken; exit 1", "after": ["first"]},
        {"name": "other", "run": "echo fine", "after": ["first"]},
        {"name": "optional", "run": "true", "after": ["first"], "if": "false"},
    ]
    many_steps = [{"name": f"step{index}", "run": "exit 1"} for index in range(150)]
    jobs = {"parallel": {"steps": parallel_steps, "on_failure": "continue"}, "many": {"steps": many_steps}}
    project.write(jobs, defaults={"period": "day", "timezone": "Asia/Tokyo"})
    project.run("rerun", "--all", DAY, code=1)
    project.run("pause", "parallel", "--reason", "vendor outage")
    server = serve()
    page.set_viewport_size({"width": 390, "height": 700})
    open_page(page, server, f"/jobs/parallel/instances/{DAY}")
    expect(page.locator("#log pre")).to_have_text("broken")
    expect(page.locator("#steps-not-run tbody")).to_contain_text(re.compile(r"optional\s+skipped"))
    expect(page.locator("h1")).to_contain_text("paused")
    expect(page.locator("#summary .notice")).to_contain_text("vendor outage")
    expect(page.locator("#attempts time").first).to_contain_text("UTC+09:00")
    page.locator("#identity > *").first.evaluate("name => name.append('.with.a.long.name@example.com')")
    assert (
        page.get_by_role("button", name="Sign out").bounding_box()["y"]
        < page.locator(".brand").bounding_box()["height"]
    )
    link = page.locator("#attempts tr", has_text="other").get_by_role("link", name="Log")
    assert_fits_width(page, link)
    page.route("**/log?*", lambda route: route.abort())
    link.click()
    expect(page.locator("#log .notice")).to_be_visible()
    assert "Loading" in page.locator("#log pre").evaluate("pre => getComputedStyle(pre, '::before').content")
    page.unroute("**/log?*")
    expect(page.locator("#log pre")).to_have_text("fine")

    page.goto(f"{server.url}/jobs/many/instances/{DAY}")
    expect(page.locator("#steps tbody tr").first).to_contain_text("failed")
    page.locator("#steps").get_by_role("link", name="Next").click()
    expect(page.locator("#steps tbody tr").first).to_contain_text("step25")
    page.get_by_label("Find a step").fill("149")
    page.keyboard.press("Enter")
    expect(page.locator("#steps tbody tr")).to_have_text([re.compile(r"step149\s+not run")])


def test_executions_name_and_link_their_requests(project, serve, page):
    jobs = {"job": {"run": BLOCKING_STEP}, "report": {"run": "true", "depends_on": ["job"], "batch": 5}}
    project.write(jobs, defaults={"period": "day"})
    server = serve()
    server.post_json("/api/reruns", {"job": "job", "instance": DAY})
    project.wait_for_blocking_step()
    server.post_json("/api/reruns", {"job": "job", "instance": DAY})
    open_page(page, server, f"/jobs/job/instances/{DAY}")
    superseded_row = page.locator("#competition tr", has_text="superseded")
    expect(superseded_row).to_contain_text(re.compile(r"request 1 re-run by web.*lost to request 2", re.S))
    expect(superseded_row.get_by_role("link", name="request 2")).to_have_attribute("href", "/requests/2")

    with project.open_api() as api:
        api.actor = "ada"
        api.mark("ok", "job", start=DAY, end="20260302")
        expect(page.locator("#signal")).to_have_text("OK · marked OK by ada, request 3")
        api.rerun("report", start=DAY, end="20260302")
        api.mark("ok", "job", DAY)
        page.goto(f"{server.url}/jobs/report/instances/{DAY}")
        expect(page.locator("#summary")).to_contain_text("Batch of 2 instances")
        expect(page.locator("#summary")).to_contain_text(f"job {DAY} became OK after it")
        api.repair()
    expect(page.locator("#signal")).to_have_text("OK · repair by ada, request 6")


def test_a_workers_live_log_shows_the_last_progress_update(project, serve, page, postgres_url, redis_url, monkeypatch):
    monkeypatch.setenv("TIDEGATE_DATABASE", postgres_url)
    monkeypatch.setenv("TIDEGATE_BROKER", redis_url)
    step = (
        r"printf 'loading\r\n'; for n in $(seq 50); do printf '\r%s of 100' $n; done; "
        r"until [ -e go ]; do sleep 0.02; done; printf '\r\033[K100 of 100\r\ndone\n'"
    )
    project.write({"job": {"period": "day", "run": step}})
    server = serve()
    Cluster(project, redis_url).start_worker()
    open_page(page, server, f"/jobs/job/instances/{DAY}")
    server.post_json("/api/reruns", {"job": "job", "instance": DAY})
    output = page.locator("#log pre")
    expect(output).to_have_text("loading 50 of 100")
    output.evaluate("pre => getSelection().setBaseAndExtent(pre.firstChild, 0, pre.firstChild, 7)")
    project.create_file("go")
    expect(output).to_have_text("loading 100 of 100 done")
    expect(page.locator("#signal")).to_contain_text("OK")
    assert page.evaluate("getSelection().toString()") == "loading"
