"""The overview, the graph and the list of paused jobs, in a browser."""

import re
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

from tests.project_fixture import CONDITIONAL_FAILURE_STEP

DATE = "until=2026-03-02"
LONG_NAME = "a_very_long_name_that_is_shared_by_two_jobs_which_differ_only_at_the_end_"
GROUPS = {
    "sales": {
        "owner": "growth",
        "tags": ["tier1"],
        "jobs": {
            "extract": {"matrix": {"region": ["us", "eu"]}},
            "load": {"depends_on": ["extract"]},
            "report": {"depends_on": ["load"]},
        },
    },
    "finance": {
        "owner": "money",
        "jobs": {"ledger": {"depends_on": ["sales.load"]}, "rates": {"period": "hour", "tags": ["tier1"]}},
    },
}
MATRIX = {"matrix": {"number": [f"{number:03}" for number in range(130)]}}


def write_project(project, jobs, groups=GROUPS):
    project.write(jobs, groups=groups, defaults={"period": "day", "run": CONDITIONAL_FAILURE_STEP})


def open_page(page, server, path):
    page.goto(server.link)
    page.goto(server.url + path)


def get_query(page):
    return parse_qs(urlsplit(page.url).query)


def expect_rows(page, *keys):
    expect(page.locator("#board tbody tr")).to_have_count(len(keys))
    for index, key in enumerate(keys):
        expect(page.locator("#board tbody tr").nth(index)).to_have_attribute("data-key", key)


def list_box_keys(page):
    return sorted(page.locator(".box").evaluate_all("boxes => boxes.map(box => box.dataset.key)"))


@pytest.fixture
def failing_server(project, serve):
    """Return a server on which both `sales.extract` jobs have failed, and one value of a large matrix."""
    write_project(project, {"shard": MATRIX})
    project.run("mark", "ok", "--all", "--from", "2026-03-01", "--to", "2026-03-01")
    project.run("mark", "failed", "shard.125", "20260301")
    for region in ("us", "eu"):
        project.create_file(f"fail-sales.extract.{region}-20260302")
    project.run("rerun", "sales", "finance.ledger", "20260302", code=1)
    return serve()


def test_the_grid_folds_and_filters_and_keeps_both_in_the_address(project, failing_server, page):
    open_page(page, failing_server, f"/?{DATE}")
    expect_rows(page, "group sales", "group finance", "matrix shard")
    expect(page.locator("[data-branch=sales] td a")).to_have_class(["mark failed", "mark none"])
    expect(page.locator("[data-branch=finance] td a").first).to_have_class("mark waiting")  # above an OK hour

    page.get_by_title("sales: a group").click()
    page.get_by_title("sales.extract: a matrix").click()
    sales = ["group sales", "matrix sales.extract", "job sales.extract.us", "job sales.extract.eu"]
    expect_rows(page, *sales, "job sales.load", "job sales.report", "group finance", "matrix shard")
    page.get_by_label("Owner").select_option("growth")
    page.get_by_label("State").select_option("failed")
    expect_rows(page, *sales)
    page.reload()
    expect_rows(page, *sales)
    expect(page.get_by_label("Owner")).to_have_value("growth")
    page.go_back()
    expect_rows(page, *sales, "job sales.load", "job sales.report")
    expect(page.get_by_label("State")).to_have_value("")

    page.get_by_role("link", name="Clear filters").click()
    page.get_by_label("Tag").select_option("tier1")
    page.get_by_label("Find a job").fill("RA")
    expect_rows(page, *sales, "group finance", "job finance.rates")
    assert get_query(page).keys() == {"until", "open", "tag", "q"}

    # A folded row stands for the jobs that match, and not for its whole group.
    page.get_by_role("link", name="Fold all", exact=True).click()
    expect_rows(page, "group sales", "group finance")
    page.locator("[data-branch=sales] td a").first.press("Shift+ArrowRight")
    expect(page.locator("#selection span")).to_contain_text("2026-03-02 23:59 UTC")
    plan_url = page.locator("#selection").get_by_role("link", name="Re-run…").get_attribute("href")
    assert parse_qs(urlsplit(plan_url).query)["jobs"] == ["sales.extract.us", "sales.extract.eu"]

    page.goto(f"{failing_server.url}/?until=2026-03-01&open=shard")
    expect(page.locator("[data-job^=shard]")).to_have_count(100)
    expect(page.locator("[data-job='shard.125']")).to_be_attached()
    page.get_by_role("link", name="and 30 more jobs").click()
    page.get_by_role("link", name="Next page").click()
    expect_rows(page, "matrix shard", *(f"job shard.{number}" for number in range(119, 130)))

    page.goto(f"{failing_server.url}/?until=2026-03-01")
    page.locator("[data-branch=shard] td .failed").click()
    expect_rows(page, "matrix shard", "job shard.125")

    page.goto(failing_server.url)
    expect(page.locator("#attention li")).to_have_text(
        [
            re.compile(r"failed\s+sales\s+2 instances of 2 jobs\s+holds up\s+sales \(2 jobs\),\s+finance.ledger"),
            re.compile(r"failed\s+shard.125 20260301"),
        ]
    )
    page.get_by_label("Owner").select_option("money")  # the failures of `sales` block one of its jobs
    expect(page.locator("#attention li")).to_have_count(1)
    for region in ("us", "eu"):
        (project.directory / f"fail-sales.extract.{region}-20260302").unlink()
    page.get_by_role("link", name="Resume…").click()
    page.get_by_role("button", name="Resume: 2 instances").click()
    expect(page.locator("h1")).to_contain_text("done")


def test_the_grid_shows_pauses_batches_stale_causes_zones_and_active_ranges(project, serve, page):
    jobs = {
        "clicks": {"period": "hour", "batch": 3, "run": "true", "start": "2026-03-02T05:00", "end": "2026-03-02T20:00"},
        "source": {},
        "summary": {"depends_on": ["source"]},
        "tokyo": {"timezone": "Asia/Tokyo"},
        LONG_NAME + "one": {},
    }
    write_project(project, jobs)
    project.run("rerun", "clicks", "--from", "2026030205", "--to", "2026030208")
    project.run("rerun", "source", "summary", "20260302")
    project.run("rerun", "source", "20260302")
    project.run("pause", "sales", LONG_NAME + "one", "--reason", "a migration")
    server = serve()
    page.set_viewport_size({"width": 390, "height": 800})
    open_page(page, server, "/")
    page.get_by_label("Until").fill("2026-03-02")

    clicks = page.locator("[data-job=clicks] td a")
    expect(clicks).to_have_count(16)
    expect(clicks.first).to_have_attribute("title", "2026030205: ok; in a batch of 3")
    expect(clicks.last).to_have_attribute("title", "2026030220: not run")
    expect(page.locator("#board .batched")).to_have_count(3)
    stale_cause = "source 20260302 became OK after it"
    expect(page.locator("[data-job=summary] td .stale")).to_have_attribute("title", re.compile(stale_cause))
    expect(page.locator("#attention li")).to_contain_text(stale_cause)
    expect(page.locator("#board thead")).to_contain_text("Times in UTC")
    expect(page.locator("[data-job=tokyo] th")).to_contain_text("Tokyo")
    header = page.locator(f"[data-job={LONG_NAME}one] th")
    for part in (header.locator(".paused-tag"), header.locator(".name-end")):
        part.scroll_into_view_if_needed()
        expect(part).to_be_in_viewport(ratio=0.99)
    assert page.locator("html").evaluate("html => html.scrollWidth") == 390

    page.get_by_role("link", name="Earlier").click()
    expect(page.get_by_label("Until")).to_have_value("2026-03-01")
    page.goto(f"{server.url}/?{DATE}&zoom=months")  # one cell has the instances before and after `start`
    expect(clicks).to_have_attribute("href", "/jobs/clicks?from=2026030205&to=2026030220")

    page.goto(f"{server.url}/graph?fold=all")
    expect(page.locator("[data-key=sales] .paused-label")).to_have_text("paused")
    page.goto(server.url)
    page.get_by_role("link", name="5 paused jobs").click()
    sales = page.locator("#paused li", has_text="4 jobs")
    expect(sales).to_contain_text(re.compile(r"since .* UTC, by \S+: a migration"))
    page.once("dialog", lambda dialog: dialog.accept())
    sales.get_by_role("button", name="Unpause").click()
    expect(page.locator("h1")).to_have_text("1 paused job")

    page.goto(f"{server.url}/?until=7+Janu&state=broken&zoom=decade&q=clicks")
    expect(page.locator("#filter-problems p")).to_contain_text(["'broken'", "'decade'", "'7 Janu'"])
    expect_rows(page, "job clicks")
    server.process.terminate()
    server.process.wait()
    page.get_by_label("Find a job").fill("source")
    expect(page.locator("#filter-failure")).to_contain_text("cannot be reached")
    expect(page.get_by_label("Find a job")).to_have_value("source")


def test_the_graph_folds_searches_pans_and_zooms(project, serve, page):
    names = ["売上データの日次集計と地域別レポートの作成", "W" * 30, LONG_NAME + "one", LONG_NAME + "two"]
    fan_out = {f"copy{number}": {"depends_on": ["origin"]} for number in range(130)}
    write_project(project, {name: {} for name in [*names, "origin"]} | fan_out)
    project.run("mark", "failed", "sales.extract.eu", "20260302")
    server = serve()
    open_page(page, server, "/graph")
    assert list_box_keys(page) == sorted([*names, "origin", *fan_out, "sales", "finance"])
    expect(page.locator("[data-key=sales] .note")).to_have_text("4 jobs · 1 failed")
    labels = page.locator(".label").all_text_contents()
    assert len(set(labels)) == len(labels)
    overflowing = "texts => texts.filter(text => text.getBBox().x + text.getBBox().width > text.parentNode.querySelector('rect').getBBox().width).length"  # noqa: E501
    assert page.locator(".label, .note").evaluate_all(overflowing) == 0
    page.get_by_role("button", name="Fit").click()
    page.locator("[data-key=copy7] > a").focus()
    page.locator("[data-key=copy7] > a").dispatch_event("pointerover")
    expect(page.locator(".arrow.highlighted")).to_have_count(1)
    expect(page.locator(".box.highlighted")).to_have_attribute("data-key", "origin")

    page.reload()
    sales = page.locator("[data-key=sales] > a > .node")
    before = sales.bounding_box()
    page.mouse.move(before["x"] + 60, before["y"] + 10)
    page.mouse.down()
    page.mouse.move(before["x"] + 100, before["y"] - 40)
    page.mouse.up()
    assert sales.bounding_box() == pytest.approx(before | {"x": before["x"] + 40, "y": before["y"] - 50}, abs=1)
    assert get_query(page) == {}, "a drag is not a click"
    page.get_by_role("link", name="Unfold sales").click()
    expect(page.locator("[data-key=sales] .box")).to_have_count(3)
    assert get_query(page) == {"open": ["sales"]}
    page.get_by_role("button", name="Zoom in").click()
    assert sales.bounding_box()["height"] == pytest.approx(before["height"] * 1.5, abs=1)

    page.get_by_label("Find a job").fill("ledg")
    expect(page.locator("#match-count")).to_have_text("1 job, with 3 upstream or downstream")
    expect(page.locator(".is-focus")).to_have_attribute("data-key", "finance.ledger")
    page.get_by_label("Find a job").fill("nothing")
    expect(page.locator("#job-graph")).to_have_text("No job matches.")
    page.goto(f"{server.url}/graph?job=sales&fold=all")
    assert list_box_keys(page) == ["finance", "sales.extract", "sales.load", "sales.report"]
    expect(page.locator(".arrow")).to_have_count(3)
    page.goto(f"{server.url}/graph?job=ale&state=failed&owner=growth")
    expect(page.locator(".is-focus")).to_have_attribute("data-key", "sales.extract.eu")
