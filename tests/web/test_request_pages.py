"""The plan and request pages."""

import re

import pytest
from playwright.sync_api import expect

from tests.polling import wait_until
from tests.project_fixture import RECORDING_STEP
from tests.web.browser_helpers import assert_fits_width, open_page

HOURLY_AND_DAILY = {
    "hourly": {"period": "hour", "run": RECORDING_STEP},
    "daily": {"period": "day", "depends_on": ["hourly"], "run": RECORDING_STEP},
}


@pytest.mark.both_stores
def test_a_cancelled_request_tells_outcomes_apart_and_runs_the_rest(project, serve, page):
    step = 'echo "$TG_INSTANCE $TG_PARAM_MODE" >> ledger; '
    step += "until [ $TG_INSTANCE != 20260303 -o -e go ]; do sleep 0.02; done"
    project.write({"job": {"period": "day", "params": {"mode": "fast"}, "run": step}})
    project.run("mark", "ok", "job", "--from", "20260301", "--to", "20260306")
    server = serve()
    open_page(page, server, "/plan?jobs=job&from=20260301&to=20260307&params=mode%3Dfull")
    expect(page.locator("#declared-params")).to_contain_text("mode=fast")
    page.get_by_label("Reason").fill("bad input")
    page.get_by_role("button", name="Re-run: 7 instances").click()
    expect(page.locator("#outcomes")).to_have_text("2 OK 1 running 4 waiting")
    expect(page.locator(".facts")).to_contain_text(re.compile(r"bad input\s*Parameters\s*mode=full"))
    wait_until(lambda: len(project.read_start_log()) == 3)
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Cancel the rest").click()
    expect(page.locator("#outcomes")).to_have_text("2 OK 1 stopped 4 not started")
    expect(page.locator("h1")).to_contain_text("cancelled")
    request_url = page.url

    project.create_file("go")
    server.wait_for_request(server.post_json("/api/reruns", {"job": "job", "instance": "20260305"}))
    page.get_by_role("button", name="Run the rest: 4 instances").click()
    expect(page.locator("#outcomes")).to_have_text("4 OK")
    assert project.read_start_log()[3:] == ["20260305 fast", *(f"2026030{day} full" for day in (3, 4, 6, 7))]
    page.goto(request_url)
    expect(page.locator("#rest")).to_have_count(0)


def test_a_confirmation_runs_only_the_plan_that_was_shown(project, serve, page):
    project.write(HOURLY_AND_DAILY).run("mark", "ok", "daily", "--from", "20260302", "--to", "20260304", "--upstream")
    project.run("rerun", "hourly", "2026030105")
    open_page(page, serve(), "/plan?action=repair")
    expect(page.locator("#plan")).to_contain_text("hourly 2026030105 became OK after it")
    project.run("mark", "ok", "hourly", "2026030205")
    page.get_by_label("Reason").fill("late data")
    page.get_by_role("button", name="Repair: 1 instance").click()
    expect(page.locator("#error")).to_contain_text("The plan changed")
    expect(page.get_by_label("Reason")).to_have_value("late data")
    assert len(project.read_start_log()) == 1
    page.get_by_role("button", name="Repair: 2 instances").click()
    expect(page.locator("h1")).to_contain_text("repair daily done")

    page.goto(page.url.partition("/requests")[0] + "/plan?action=mark+ok&jobs=hourly&from=2026030323&to=2026030402")
    expect(page.locator("#plan")).to_contain_text("Left out, as OK already: 2 instances")
    expect(page.locator("#plan")).not_to_contain_text("It makes")
    page.get_by_label("Also instances that are OK already").check()
    expect(page.locator("#plan")).to_contain_text("It makes 1 OK instance stale: daily 20260304.")
    page.get_by_label("Also instances that are OK already").uncheck()
    page.get_by_role("button", name="Mark OK: 2 instances").click()
    expect(page.locator("#outcomes")).to_have_text("2 OK")
    assert project.run_json("status", "--state", "stale") == []


def test_the_plan_page_takes_selectors_rolls_up_and_marks_invalid_fields(project, serve, page):
    members = {f"job{index}": {} for index in range(20)}
    groups = {
        "sales": {"jobs": members, "tags": ["tier1"], "timezone": "Asia/Tokyo"},
        "mail": {"jobs": {**members, "job0": {"batch": 5}}},
    }
    project.write({}, groups=groups, defaults={"period": "day", "run": "true"}).run("pause", "sales.job3")
    page.set_viewport_size({"width": 390, "height": 700})
    open_page(page, serve(), "/plan")
    expect(page.get_by_text("drag over cells")).to_be_hidden()
    for label, invalid, message, valid in (
        ("Add a job", "tag:teir1", "tier1", "tag:tier1"),
        ("From", "7 Jan", "7 Jan", "20260301"),
        ("Maximum instances at once", "0", "a whole number from 1", "2"),
    ):
        field = page.get_by_label(label).first
        field.fill(invalid)
        expect(field).to_have_accessible_description(re.compile(message))
        page.reload()
        expect(field).to_have_value(invalid)
        expect(field).to_have_attribute("aria-invalid", "true")
        field.fill(valid)
        expect(field).to_have_accessible_description("")
    page.get_by_label("To, included").fill("20260302")
    page.get_by_label("All jobs").check()
    page.get_by_label("Exclude a job").fill("*.job19")
    button = page.get_by_role("button", name="Re-run: 76 instances")
    expect(button).to_be_enabled()
    page.goto(page.url)
    expect(button).to_be_in_viewport(ratio=1)
    assert_fits_width(page, button)
    expect(page.locator("#jobs tbody tr")).to_have_text(
        [re.compile(r"mail\s+19 jobs\s+38 in 37 runs.*UTC\s*$", re.S), re.compile(r"1 paused.*UTC\+09:00", re.S)]
    )
    page.locator("#jobs").get_by_role("link", name="sales").click()
    expect(page.locator("#jobs tbody tr")).to_have_count(19)
    expect(page.locator("#jobs tr", has_text="paused")).to_contain_text("sales.job3")

    page.get_by_label("Action").select_option("mark ok")
    page.get_by_role("button", name="Mark OK: 76 instances").click()
    expect(page.locator("#jobs .outcomes")).to_have_text(["38 OK", "38 OK"])


def test_instances_whose_claim_was_cancelled_are_counted_as_not_started(project, serve):
    days = ("--from", "2020-01-01", "--to", "2023-12-31")  # more than a request expands at once
    project.write({"job": {"period": "day", "run": "true"}}).run("mark", "ok", "job", *days)
    project.run("rerun", "job", *days, "--no-wait")
    project.run("cancel", "--request", 2)
    text = serve().send_request("GET", "/requests/2").text
    assert text.count("1,461 not started") == 2  # in the summary, and in the job's row
    assert "Run the rest: 1,461 instances" in text
