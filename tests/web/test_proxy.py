"""The page behind a proxy: TLS, a sub-path, basic authentication, `Host` without its port, and single sign-on."""

import html
import re
from pathlib import Path
from urllib.parse import urlencode

import pytest
from fastapi.routing import iter_route_contexts
from playwright.sync_api import expect

from tests.web.nginx_proxy import PASSWORD, SIGN_ON_COMMAND, TOKEN_COMMAND, NginxProxy
from tests.web.web_server import TOKEN, create_test_app
from tidegate.scheduler import web
from tidegate.scheduler.model.public_url import parse_public_url

JOBS = {
    "source": {"cron": "0 0 1 1 *", "period": "day", "run": "echo printed"},
    "daily": {"period": "day", "run": "echo printed"},
    "report": {"period": "day", "depends_on": ["daily"], "run": "true"},
}


@pytest.fixture
def open_page(browser):
    """Yield a function that returns a page which answers the proxy's password prompt as the given user."""
    contexts = []

    def create_page(user_name):
        credentials = {"username": user_name, "password": PASSWORD}
        contexts.append(browser.new_context(ignore_https_errors=True, http_credentials=credentials))
        return contexts[-1].new_page()

    yield create_page
    for context in contexts:
        context.close()


def test_a_user_signs_in_operates_and_signs_out_behind_nginx(project, open_page):
    token = project.write(JOBS).run_json("user", "add", "alice", "--role", "admin")["token"]
    with NginxProxy(project, TOKEN_COMMAND, ["team"]) as proxy:
        page, requested_urls = open_page("team"), []
        page.on("request", lambda request: requested_urls.append(request.url))
        # A 401 would make the browser ask for the proxy's password again.
        assert page.goto(f"{proxy.url}/plan?jobs=daily&from=20260301&to=20260301").status == 403
        page.get_by_label("Token").fill(token)
        page.get_by_role("button", name="Sign in").click()
        expect(page.locator("#identity")).to_have_text("alice admin")
        (cookie,) = page.context.cookies()
        assert (cookie["path"], cookie["secure"], cookie["httpOnly"]) == ("/tidegate", True, True)

        page.get_by_label("Reason").fill("late data")
        page.get_by_label("To, included").fill("20260302")
        page.get_by_role("button", name="Re-run: 2 instances").click()
        expect(page.locator("#request")).to_contain_text("2 OK")
        expect(page.locator("#request")).to_contain_text("late data")
        page.goto(f"{proxy.url}/jobs/daily/instances/20260301")
        expect(page.locator("#log pre")).to_have_text("printed")

        page.goto(f"{proxy.url}/jobs/report/dependencies")
        page.locator("[data-remove]").click()
        page.get_by_label("Reason").fill("not needed")
        page.get_by_role("button", name="Save to the file").click()
        expect(page.get_by_role("status")).to_contain_text("Saved")

        page.goto(proxy.url)
        page.locator("tbody td a").last.focus()
        page.keyboard.press("Shift+ArrowUp")
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_have_text("Plan a request")

        page.get_by_role("button", name="Sign out").click()
        expect(page).to_have_url(f"{proxy.url}/sign-in")
        assert page.context.cookies() == []
        assert [url for url in requested_urls if not url.startswith(proxy.url)] == []
    entries = [(entry["action"], entry["reason"]) for entry in project.run_json("audit") if entry["actor"] == "alice"]
    assert entries == [("rerun", "late data"), ("edit", "not needed")]


def test_single_sign_on_behind_nginx(project, open_page, browser):
    project.write(JOBS).run("user", "add", "alice", "--role", "operator")
    with NginxProxy(project, SIGN_ON_COMMAND, ["alice", "bob"]) as proxy:
        page = open_page("alice")
        page.goto(f"{proxy.url}/jobs/daily")
        expect(page.locator("#identity")).to_have_text("alice operator")
        expect(page.get_by_role("button", name="Sign out")).to_have_count(0)
        page.get_by_label("Reason").fill("vendor outage")
        page.get_by_role("button", name="Pause").click()
        expect(page.locator("#pause p")).to_have_text("daily is paused by alice: vendor outage")
        project.run("user", "remove", "alice")
        expect(page.get_by_role("alert")).to_contain_text("alice, who is not a user")

        with browser.new_context(ignore_https_errors=True) as context:
            response = context.request.get(
                f"{proxy.url}/api/jobs?limit=1", headers={"authorization": f"Bearer {TOKEN}"}
            )
            assert response.headers["link"] == f'<{proxy.url}/api/jobs?limit=1&offset=1>; rel="next"'
            project.run("user", "add", "bob")
            for headers in ({}, {"authorization": "Bearer wrong"}):
                assert (
                    context.request.get(f"{proxy.url}/api/me", headers=headers | {"x-remote-user": "bob"}).status == 401
                )


def test_the_user_header_counts_only_from_the_trusted_peer(project, serve):
    project.write(JOBS).run("user", "add", "alice", "--role", "operator")
    server = serve("--user-header", "X-User", "--trusted-proxy", "127.0.0.2", "--default-role", "viewer")

    def send_as(name, method="GET", path="/api/me", source="127.0.0.2", **headers):
        return server.send_request(method, path, token=None, source_address=source, **{"x-user": name}, **headers)

    assert send_as("alice", **{"x-forwarded-for": "127.0.0.3"}).json == {"user": "alice", "role": "operator"}
    assert send_as("alice", source="127.0.0.1", **{"x-forwarded-for": "127.0.0.2"}).status == 401
    assert send_as("alice", **{"X-USER": "alice"}).status == 401
    assert send_as("zoë".encode()).json == {"user": "zoë", "role": "viewer"}
    assert [send_as(name).status for name in ("", "scheduler", "alice, bob")] == [401, 403, 403]
    assert send_as("alice", authorization=f"Bearer {TOKEN}").json["user"] == "web"

    pause = ("alice", "POST", "/api/jobs/daily/pause")
    for headers in (
        {"origin": "https://other.test"},
        {"origin": "https://other.test", "authorization": "Basic YTpi"},
        {"sec-fetch-site": "same-site"},
        {"content-type": "text/plain", "authorization": "Bearer of-the-proxy"},
    ):
        assert send_as(*pause, **headers).status == 403, headers
    assert send_as(*pause, origin=server.url).status == 200
    assert (
        send_as(*pause, host="localhost", origin="https://localhost:8443", **{"sec-fetch-site": "same-origin"}).status
        == 200
    )


def test_every_url_of_every_page_has_the_prefix(project, serve):
    """The prefix is also the start of some routes."""
    project.write(JOBS).run("rerun", "report", "20260301", "--upstream")
    server = serve("--public-url", "https://Jobs.example.test:8443/jobs/")
    routes = [route for route in iter_route_contexts(create_test_app(project).routes) if "GET" in route.methods]
    pending, visited_routes = ["/jobs/", "/jobs/jobs/report/instances/20260301", "/jobs/plan?jobs=daily"], set()
    pending += ["/jobs/paused", "/jobs/forecast/jobs/daily"]  # linked only if a job is paused, or will be late
    seen = set()
    while pending:
        url = pending.pop(0)
        path, _, query = url.removeprefix("/jobs").partition("?")
        route = next((route for route in routes if route.path_regex.match(path)), None)
        assert route, url
        if (key := (path if "static" in path else route.path, *re.findall(r"(\w+)=", query))) in seen:
            continue
        seen.add(key)
        visited_routes.add(route.path)
        response = server.send_request("GET", url, host="jobs.example.test")
        assert response.status == 200, url
        if "html" in response.headers["content-type"]:
            for attribute, target in re.findall(r"""([\w-]+)=["'](/[^"']*)""", response.text):
                assert target.startswith("/jobs/") or attribute == "data-prefix", (url, attribute, target)
                if attribute in ("href", "src"):
                    pending.append(html.unescape(target).partition("#")[0])
    page_routes = {route.path for route in routes if not route.include_in_schema}
    assert page_routes - visited_routes == {"/sign-in", "/api/openapi.json"}

    for path in ("/jobs/daily", "/jobs", "/graph", "/healthz", "/jobs/healthz"):  # a proxy may remove the prefix
        assert server.send_request("GET", path).status == 200, path
    assert server.send_request("GET", "/jobs/graph/").headers["location"] == "https://jobs.example.test:8443/jobs/graph"
    assert server.get("/api/openapi.json")["servers"] == [{"url": "/jobs"}]
    for origin, status in (("https://jobs.example.test:8443", 303), ("https://jobs.example.test", 403)):
        headers = {"host": "jobs.example.test", "origin": origin}
        assert (
            server.send_request("POST", "/jobs/sign-in", urlencode({"token": TOKEN}), None, **headers).status == status
        )


def test_scripts_and_style_sheets_have_no_path_without_the_prefix():
    for file in (Path(web.__file__).parent / "static").iterdir():
        if file.suffix in (".js", ".css"):
            assert re.findall(r"""(?<!buildUrl\()(?:["'`]|url\()/[a-z?].*""", file.read_text()) == [], file.name


@pytest.mark.parametrize(
    ("text", "expected"),
    [("HTTPS://Host:443/a/b/", "https://host/a/b/x"), ("http://[::1]:81", "http://[::1]:81/x")],
)
def test_a_public_url_is_normalized(text, expected):
    assert parse_public_url(text).build_absolute_url("/x") == expected


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        *((f"--public-url {url}", "must look like") for url in ("h/a", "https://h/a?b", "https://h/..", "https://h:x")),
        ("--user-header X-User", "together"),
        ("--trusted-proxy 127.0.0.1", "together"),
        ("--default-role viewer", "add --user-header"),
        ("--user-header X-User: --trusted-proxy 127.0.0.1", "a header name"),
        ("--user-header X-User --trusted-proxy localhost", "an IP address"),
        ("--user-header X-User --trusted-proxy 0.0.0.0/0", "the proxy's own address"),
    ],
)
def test_invalid_proxy_options_are_explained(project, arguments, expected_message):
    assert expected_message in project.write(JOBS).run("serve", "--once", *arguments.split(), code=2).stderr
