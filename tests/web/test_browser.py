import re
from urllib.parse import quote

from playwright.sync_api import expect

from tests.polling import wait_until
from tests.project_fixture import BLOCKING_STEP, CONDITIONAL_FAILURE_STEP
from tests.web.web_server import READ_TOKEN

JOBS = {
    "hourly": {"period": "hour", "parallel": True, "run": "echo reading the hour; " + CONDITIONAL_FAILURE_STEP},
    "daily": {
        "period": "day",
        "depends_on": ["hourly"],
        "steps": [
            {"name": "sum", "run": CONDITIONAL_FAILURE_STEP},
            {"name": "publish", "run": CONDITIONAL_FAILURE_STEP, "after": ["sum"]},
        ],
    },
}


def open_grid(page, server):
    page.goto(server.link)
    page.goto(server.url + "/?until=2026-03-02")


def locate_cell(page, job, instance):
    return page.locator(f"tr[data-job={job}] a[title^='{instance}:']")


def test_failures_are_resumed_and_stale_instances_repaired(project, serve, page):
    project.write(JOBS).create_file("fail-hourly-2026030105")
    project.create_file("fail-publish")
    project.run("rerun", "daily", "20260302", "--upstream", code=1)
    server = serve()
    open_grid(page, server)
    expect(page.locator("#attention li")).to_have_text(re.compile(r"failed\s+hourly 2026030105\s+holds up\s+daily"))

    locate_cell(page, "hourly", "2026030105").click()
    expect(page.locator("#log pre")).to_have_text("reading the hour")
    (project.directory / "fail-hourly-2026030105").unlink()
    page.get_by_role("link", name="Resume…").click()
    page.get_by_role("button", name="Resume: 1 instance").click()
    expect(page.locator("h1")).to_contain_text("done")

    open_grid(page, server)
    page.get_by_role("link", name="20260302: failed").click()
    expect(page.locator(".diagram g", has_text="resume step")).to_contain_text("publish")
    (project.directory / "fail-publish").unlink()
    page.get_by_role("link", name="Resume…").click()
    page.get_by_role("button", name="Resume: 1 instance").click()
    expect(page.locator("h1")).to_contain_text("done")
    assert [line.split()[2] for line in project.read_start_log() if line.startswith("daily")] == [
        "sum",
        "publish",
        "publish",
    ]
    page.get_by_role("link", name="20260302").click()
    expect(page.locator(".diagram .note")).to_have_text(["ok, before the resume", "ok"])

    open_grid(page, server)
    expect(page.locator("h1")).to_have_text("Nothing needs attention")
    project.run("rerun", "hourly", "2026030107")
    page.get_by_role("link", name="Repair…").click()  # it appears with no reload
    page.get_by_role("button", name="Repair: 1 instance").click()
    expect(page.locator("h1")).to_contain_text("done")
    assert [(row["state"], row["stale"]) for row in project.run_json("status", "daily")] == [("ok", False)]


def test_drag_plan_confirm_watch_and_cancel(project, serve, page):
    project.write(JOBS | {"hourly": {"period": "hour", "run": "echo first; " + BLOCKING_STEP + "; echo second"}})
    server = serve()
    open_grid(page, server)
    locate_cell(page, "hourly", "2026030105").hover()
    page.mouse.down()
    locate_cell(page, "hourly", "2026030107").hover()
    page.mouse.up()
    page.locator("#selection").get_by_role("link", name="Re-run…").click()
    expect(page.locator("#plan button")).to_have_text("Re-run: 3 instances")
    page.get_by_label("Everything downstream").check()
    assert project.run_json("status") == []
    page.get_by_role("button", name="Re-run: 4 instances").click()
    page.wait_for_url("**/requests/*")
    request_url = page.url

    page.goto(server.url + "/jobs/hourly/instances/2026030105")
    expect(page.locator("#log pre")).to_have_text("first")
    project.create_file("go-" + project.run_json("show", "hourly", "2026030105")["execute_id"])
    expect(page.locator("#log pre")).to_have_text("first second")

    wait_until(lambda: len(project.read_start_log()) == 2)
    page.goto(request_url)
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Cancel the rest").click()
    expect(page.locator("h1")).to_contain_text("cancelled")
    assert list(project.get_states("hourly").values()) == ["ok", "cancelled", "cancelled"]


def test_the_grid_works_by_keyboard(project, serve, page):
    project.write(JOBS | {"other": {"period": "day", "run": "true"}})
    open_grid(page, serve())
    page.keyboard.press("/")
    page.keyboard.type("ly")
    expect(page.locator("tbody th")).to_have_text(["hourly", "daily"])
    for key in ("ArrowDown", "ArrowLeft", "Shift+ArrowLeft"):
        page.keyboard.press(key)
    expect(page.locator("#selection span")).to_have_text("hourly 2026030222 – 2026030223")  # noqa: RUF001
    for key in ("Shift+ArrowDown", "Enter"):
        page.keyboard.press(key)
    page.get_by_role("button", name="Re-run: 25 instances").press("Enter")
    expect(page.locator("#request")).to_be_visible()
    wait_until(lambda: project.get_states("daily") == {"20260303": "ok"})


def test_the_dependency_editor_previews_and_saves_an_edit(project, serve, page):
    text = """\
defaults: {run: "true"}
jobs:
  hourly: {period: hour}
  rates:  {period: day}
  daily:
    period: day   # every night
    depends_on:
      - hourly    # the clicks
"""
    project.write(text)
    server = serve()
    page.goto(server.link)
    page.get_by_role("link", name="daily", exact=True).click()
    page.get_by_role("link", name="Dependencies").click()
    expect(page.locator("#preview")).to_contain_text("needs 24 of hourly")

    page.get_by_label("Custom").check()
    page.get_by_label("Range", exact=True).select_option("lookback")
    page.get_by_label("The last", exact=True).fill("2")
    expect(page.locator("#preview")).to_contain_text("needs 48 of hourly")
    page.get_by_label("Range", exact=True).select_option("range")
    page.get_by_label("From", exact=True).fill("-7")
    for name in ("09", "10", "11"):
        page.get_by_role("group", name="Hours").get_by_label(name).check()
    page.get_by_label("mon", exact=True).check()
    expect(page.locator("#preview")).to_contain_text("needs 3 of hourly")

    for job in ("rates", "daily"):
        page.get_by_label("Job to wait for").fill(job)
        page.get_by_role("button", name="Add upstream").click()
    expect(page.locator("#preview")).to_contain_text("refuses this edit")
    expect(page.get_by_role("button", name="Save to the file")).to_be_disabled()
    page.get_by_role("form", name="daily").get_by_role("button", name="Remove").click()
    expect(page.locator(".diff .added")).to_have_count(2)
    assert project.path.read_text() == text

    page.get_by_role("button", name="Save to the file").click()
    expect(page.get_by_role("status")).to_contain_text("Saved to tidegate.yaml")
    entry = "- {job: hourly, over: -7d..-1d, hours: [9..11], weekdays: [mon]}"
    assert project.path.read_text() == text.replace("- hourly", entry) + "      - rates\n"
    expect(page.get_by_label("mon", exact=True).first).to_be_checked()

    page.get_by_label("Default").first.check()
    expect(page.locator(".diff .added")).to_have_count(1)
    project.write(text)
    page.get_by_role("button", name="Save to the file").click()
    expect(page.locator(".verdict")).to_contain_text("has changed since it was read")
    assert project.path.read_text() == text


def test_every_page_escapes_its_text_and_fits_a_narrow_viewport(project, serve, page):
    name = "<img src=x> \"a'?#%&"
    step = {"name": name, "run": ["sh", "-c", 'echo "$TG_JOB"; exit 1']}
    project.write(
        {
            name: {"period": "day", "description": name, "steps": [step]},
            "next": {"cron": "0 0 1 1 *", "depends_on": [{"job": name, "over": "0d"}], "run": "true"},
        }
    )
    project.run("rerun", name, "20260101", "--downstream", code=1)
    server, job = serve(), "/jobs/" + quote(name, safe="")
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{server.url}{job}/instances/20260101")
    page.get_by_label("Token").fill(READ_TOKEN)
    page.keyboard.press("Enter")
    expect(page.locator("#log pre")).to_have_text(name)

    query = quote(name, safe="")
    paths = ["/", job, f"{job}/dependencies", f"{job}/instances/20260101", "/jobs/next/dependencies", f"{job}x"]
    for path in [
        *paths,
        "/graph",
        f"/graph?job={query}",
        f"/plan?jobs={query}",
        "/requests/1",
        "/activity",
        "/forecast",
    ]:
        page.goto(server.url + path)
        expect(page.locator("main")).to_contain_text("<img src=x>")
        assert page.locator("main img, [data-post]").count() == 0, path
        assert page.locator("html").evaluate("html => html.scrollWidth") == 390, path

    page.get_by_role("button", name="Sign out").click()
    page.goto(server.url)
    expect(page.locator("h1")).to_have_text("Sign in to Tidegate")
