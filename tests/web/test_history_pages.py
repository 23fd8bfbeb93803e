import re

from playwright.sync_api import expect

from tests.recorded_history import DAY_ID, NIGHT, record_slow_night

FORECAST_JOBS = {
    "hourly": {"cron": "@hourly", "run": "true", "duration": "20m", "deadline": "10m"},
    "extract": {"cron": "@daily", "run": "true", "duration": "2h"},
    "daily": {"cron": "@daily", "run": "true", "duration": "1m", "deadline": "1h", "depends_on": ["extract"]},
}


def open_page(page, server, path):
    page.goto(server.link)
    page.goto(server.url + path)


def test_timeline_job_page_and_api_show_a_slow_night(project, serve, page):
    record_slow_night(project)
    project.run("pause", "--all")  # or the service would run every day since then
    server = serve()
    open_page(page, server, f"/timeline?from={NIGHT}&to={NIGHT}")
    expect(page.locator("#summary")).to_contain_text("(UTC): 4 executions of 4 jobs")
    expect(page.locator("#critical-path .chain .name")).to_have_text(["sales.report", "sales.load"])
    expect(page.locator("#critical-path .at-fault")).to_contain_text("step main ran for 1h (usually 5m)")
    expect(page.locator("#runs .gantt-critical")).to_have_text(["sales.load (paused)", "sales.report (paused)"])
    expect(page.locator("#runs rect.gantt-late")).to_have_count(1)

    page.get_by_label("Find a job").fill("owner:growth")
    page.get_by_role("button", name="Show").click()
    expect(page).to_have_url(re.compile("q=owner%3Agrowth"))
    expect(page.locator("#runs .gantt-job")).to_have_count(3)
    page.get_by_role("link", name="Earlier").click()
    expect(page.locator("#summary")).to_contain_text("1 Mar 2026 00:00 to 2 Mar 2026 00:00")
    page.get_by_label("From").fill("soon")
    page.get_by_role("button", name="Show").click()
    expect(page.locator("#range-problem")).to_contain_text("'soon' is not a time")
    expect(page.get_by_label("From")).to_have_value("soon")

    page.goto(server.url + f"/jobs/sales.report/instances/{DAY_ID}")
    expect(page.locator("#wait-chain .name")).to_have_text(["sales.report", "sales.load"])

    page.goto(server.url + "/jobs/sales.load")
    captions = ["Run time 6m to 1h10m", "Wait time 0s to 20m", "rows of main: 7"]
    expect(page.locator(".plot figcaption")).to_have_text(captions)
    expect(page.locator(".plot circle")).to_have_count(9)
    expect(page.locator("#facts")).to_contain_text(re.compile(r"Owner\s*growth\s*Group\s*sales\s*Tags\s*tier1"))
    expect(page.locator("#steps tbody tr")).to_have_text(re.compile(r"main\s+5m\s+retries: 1, pool: db"))

    assert server.get(f"/api/history?job=sales&from={NIGHT}") == project.run_json("history", "sales", "--from", NIGHT)
    assert server.get(f"/api/history/summary?from={NIGHT}")["critical_path"]["late_seconds"] == 2400
    matches = server.get(f"/api/logs?job=sales&grep=attempt+2&instance={DAY_ID}")["matches"]
    assert [(match["job"], match["attempt"]) for match in matches] == [("sales.load", 2)]


def test_timeline_folds_groups_and_opens_one(project, serve, page):
    jobs = {f"job{index}": {} for index in range(30)}
    project.write({}, groups={name: {"period": "day", "steps": [], "jobs": jobs} for name in ("east", "west")})
    project.run("rerun", "--all", DAY_ID)
    open_page(page, serve(), "/")
    page.get_by_role("link", name="Timeline").click()
    expect(page.locator("#runs .gantt-job")).to_have_count(2)
    page.get_by_role("link", name="west (30 jobs)").click()
    expect(page.locator("#runs .gantt-job")).to_have_count(30)
    page.locator("#runs rect").first.click()
    expect(page).to_have_url(re.compile(rf"/jobs/west\.job\d+/instances/{DAY_ID}"))


def test_a_slow_double_click_leaves_a_job_paused(project, serve, page):
    job = {"cron": "@yearly", "timezone": "Asia/Tokyo", "run": "true", "version": 3, "params": {"mode": "quick"}}
    project.write(
        {
            "job": job,
            "report": {
                "period": "month",
                "run": "true",
                "depends_on": [{"job": "job", "over": "latest"}, {"file": "ready"}],
            },
        }
    )
    server = serve()
    open_page(page, server, "/jobs/job")
    facts = page.locator("#facts")
    expect(facts).to_contain_text(re.compile(r"Next fire.* 00:00 UTC\+09:00\s*Version\s*3\s*Parameters\s*mode=quick"))
    box = page.get_by_role("button", name="Pause").bounding_box()
    position = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.click(*position)
    expect(page.get_by_role("button", name="Unpause")).to_be_enabled()
    assert not page.evaluate("([x, y]) => document.elementFromPoint(x, y).closest('button, a')", position)
    page.mouse.click(*position)
    expect(facts).to_contain_text("Paused, so nothing fires")
    expect(facts).not_to_contain_text("Next fire")
    assert server.get("/api/jobs/job")["paused"]
    page.goto(server.url + "/jobs/report")
    expect(facts).to_contain_text("job paused and 1 outside condition")
    page.goto(server.url + "/jobs/job")
    page.get_by_role("button", name="Unpause").click()
    expect(facts).to_contain_text("Next fire")


def test_forecast_is_grouped_explained_and_refreshed(project, serve, page):
    extra_jobs = {f"extra{index}": FORECAST_JOBS["daily"] | {"deadline": "90m"} for index in range(9)}
    project.write(FORECAST_JOBS | extra_jobs, slots=20)
    server = serve()
    open_page(page, server, "/forecast")
    rows = page.locator("#problems li[data-job]")
    expect(rows).to_have_count(10)
    expect(page.locator("#problems li[data-job=hourly]")).to_contain_text("misses 24 deadlines")
    page.get_by_role("link", name="Next jobs").click()
    expect(rows).to_have_count(1)

    assert "No job matches" in server.send_request("GET", "/forecast?q=unknown").text
    page.goto(server.url + "/forecast?q=dail")
    expect(rows).to_have_text([re.compile(r"daily\s+misses 1 deadline, at .* UTC,\s+by 1h1m")])
    page.get_by_role("link", name="See why").click()
    expect(page.locator(".chain .name")).to_have_text(["daily", "extract"])
    expect(page.locator(".at-fault")).to_contain_text("runs from 00:00 UTC for 2h")

    path = page.url.removeprefix(server.url)
    page.locator(".chain .id").first.click()  # the overview's "See why" also leads to the instance's page
    expect(page.locator("h1")).not_to_contain_text("Forecast")
    expect(page.locator(".miss .at-fault")).to_contain_text("runs from 00:00 UTC for 2h")
    page.goto(server.url + path)

    # The cache would otherwise keep a forecast for 30 times as long as it took, so the first response must differ.
    project.write(FORECAST_JOBS | {"daily": FORECAST_JOBS["daily"] | {"deadline": "5h"}}, slots=20)
    assert "after its deadline" not in server.send_request("GET", path).text
    expect(page.locator("#forecast")).to_contain_text("This job is not forecast to miss a deadline")
    project.run("pause", "extract")
    assert re.search("Simulating again|is paused", server.send_request("GET", path).text)
    expect(page.locator("#forecast")).to_contain_text("which is paused")
