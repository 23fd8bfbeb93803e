"""The dependency editor and the activity page, in a browser."""

import pytest
from playwright.sync_api import expect

TEXT = """\
defaults: {run: "true"}
jobs:
  hourly: {period: hour}
  rates: {period: day}
  report: {period: day, depends_on: daily}
  daily:
    period: day
    depends_on:
      - job: hourly
        hours:
          - 6  # early
          - 7
        # late data is fine
        max_wait: 6h
"""


@pytest.fixture
def server(project, serve, page):
    project.write(TEXT)
    server = serve()
    page.set_viewport_size({"width": 390, "height": 700})
    page.goto(server.link)
    return server


def save_edit(page):
    page.get_by_role("button", name="Save to the file").click()
    expect(page.get_by_role("status")).to_contain_text("Saved to tidegate.yaml")


def add_upstream(page, job):
    page.get_by_label("Job to wait for").fill(job)
    page.get_by_role("button", name="Add upstream").click()


def is_wider_than_viewport(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


def test_editor_keeps_comments_and_changes_and_explains_each_error(project, server, page):
    page.goto(f"{server.url}/jobs/daily/dependencies")
    preview, hours = page.locator("#preview"), page.get_by_role("group", name="Hours")
    hours.get_by_label("09").check()
    save_edit(page)
    assert project.path.read_text() == TEXT.replace("- 7\n", "- 7\n          - 9\n")

    # A conflict: the reload keeps both the other edit and the unsaved changes.
    for hour in ("06", "07", "09"):
        hours.get_by_label(hour).uncheck()
    page.get_by_label("Need", exact=True).fill("any")
    expect(preview).to_contain_text("needs any 1 of 24 of hourly")
    project.write(project.path.read_text() + "      - rates  # by hand\n")
    page.get_by_role("button", name="Save to the file").click()
    page.get_by_role("button", name="Reload, and keep my changes").click()
    expect(page.locator("#restored")).to_be_visible()
    expect(page.locator("#saved")).to_be_hidden()
    save_edit(page)
    assert project.path.read_text().endswith(
        "- job: hourly\n        # late data is fine\n        max_wait: 6h\n"
        "        need: any\n      - rates  # by hand\n"
    )

    hourly = page.get_by_role("form", name="hourly")
    hourly.get_by_label("Need", exact=True).fill("0")
    expect(hourly.locator("[data-field=need] .field-error")).to_be_visible()
    expect(hourly.get_by_label("Need", exact=True)).to_have_value("0")
    hourly.get_by_label("Need", exact=True).fill("")
    hourly.get_by_label("Range", exact=True).select_option("range")
    hourly.get_by_label("From", exact=True).fill("-6")
    hourly.get_by_label("To", exact=True).fill("0")
    expect(preview.get_by_text("waits 23h for hourly")).to_be_in_viewport()
    hourly.get_by_role("button", name="Last 7 days").click()
    expect(page.locator(".diff")).to_contain_text("over: last 7d")
    expect(preview).not_to_contain_text("Warning")

    add_upstream(page, "rates")
    expect(page.locator("#add-upstream")).to_contain_text("already waits for rates")
    add_upstream(page, "report")
    expect(preview.get_by_text("a loop").first).to_be_in_viewport()
    assert not is_wider_than_viewport(page)
    path = "/api/jobs/report/dependencies"
    edit = {"version": server.get(path)["version"], "upstreams": [{"job": "daily"}, {"job": "/daily"}]}
    assert "listed twice" in server.send_request("PUT", path, edit).json["error"]

    page.goto(f"{server.url}/activity?action=edit")
    expect(page.locator("#activity")).to_contain_text("changed the dependency on hourly (hours 6,7 → 6,7,9)")

    project.write(
        TEXT.replace("depends_on: daily", "depends_on: [gone, daily]") + "  new: {period: day, depends_on: gone}\n"
    )
    for job in ("report", "new"):
        page.goto(f"{server.url}/jobs/{job}/dependencies")
        expect(page.locator("main")).to_contain_text("unknown job")
        page.get_by_role("form", name="gone").get_by_role("button", name="Remove").click()
        save_edit(page)
    project.run("check")


def test_activity_has_links_ranges_and_filters_in_the_address(project, server, page):
    rerun = {"job": "rates", "from": "2026-03-01", "to": "2026-03-03", "reason": "bad <rates>"}
    server.wait_for_request(server.post_json("/api/reruns", rerun))
    server.post_json("/api/pauses", {"all": True, "reason": "maintenance"})
    page.goto(f"{server.url}/activity")
    rows = page.locator("#activity tbody tr")
    for row in (page.locator("#request-1"), rows.filter(has_text="request 1")):
        expect(row).to_contain_text("bad <rates>")
        expect(row.get_by_role("link", name="web")).to_be_visible()
        expect(row.get_by_role("link", name="rates")).to_have_attribute("href", "/jobs/rates")
        link = row.get_by_role("link", name="20260301 \N{EN DASH} 20260303")
        expect(link).to_have_attribute("href", "/jobs/rates?from=20260301&to=20260303")
        expect(row.locator("time")).to_contain_text("UTC")
    expect(rows.filter(has_text="request 2")).to_contain_text("4 entries")
    assert page.locator("#request-1").bounding_box()["height"] < 150
    assert not is_wider_than_viewport(page)

    page.get_by_label("Job", exact=True).fill("hour")
    page.get_by_label("From", exact=True).fill("the 7th")
    page.get_by_role("button", name="Filter").click()
    expect(page.locator("#error-from")).to_contain_text("is not a time")
    expect(page.get_by_label("Job", exact=True)).to_have_value("hour")
    page.get_by_label("From", exact=True).fill("yesterday")
    page.get_by_label("Action").select_option("pause")
    page.get_by_role("button", name="Filter").click()
    expect(rows).to_have_count(2)
    assert "job=hour" in page.url

    for query, expected_count in [("q=BAD", 2), ("user=nobody", 0), ("to=2020-01-01", 0), ("user=web&job=rates", 4)]:
        page.goto(f"{server.url}/activity?{query}")
        expect(rows).to_have_count(expected_count)
    page.goto(f"{server.url}/activity?user=web&before_request=2")
    expect(page.locator("#request-2")).to_have_count(0)
    expect(page.get_by_role("link", name="Newest requests")).to_have_attribute("href", "/activity?user=web#requests")
