"""Roles on every route, and the end of sessions."""

import asyncio
import re
from urllib.parse import urlencode

import pytest
from fastapi.responses import StreamingResponse
from fastapi.routing import iter_route_contexts
from playwright.sync_api import expect

from tests.project_fixture import ProjectFixture
from tests.web.web_server import READ_TOKEN, TOKEN, WebServer, create_test_app
from tidegate.scheduler.model.users import ROLES
from tidegate.scheduler.web.route_roles import RouteTable, get_declared_role, require_role
from tidegate.scheduler.web.security_middleware import SecurityMiddleware

JOBS = {"daily": {"period": "day", "run": "true"}}

# Every other GET and HEAD route is for viewers.
ROUTES_BY_ROLE = {
    "anyone": ["GET /healthz", "HEAD /healthz", "GET /sign-in", "POST /sign-in", "POST /sign-out"],
    "viewer": ["POST /api/commands", "POST /api/commands/{command_id}/input"],  # see tests/remote/test_permissions.py
    "operator": [
        "POST /api/runs",
        "POST /api/reruns",
        "POST /api/resumes",
        "POST /api/repairs",
        "POST /api/marks",
        "POST /api/cancellations",
        "POST /api/requests/{number}/cancel",
        "POST /api/abandonments",
        "POST /api/jobs/{job}/pause",
        "POST /api/jobs/{job}/unpause",
        "POST /api/pauses",
        "POST /api/unpauses",
        "POST /api/rewinds",
    ],
    "admin": [
        "DELETE /api/jobs/{job}",
        "DELETE /api/jobs",
        "POST /api/prunes",
        "PUT /api/jobs/{job}/dependencies",
        "POST /jobs/{job}/dependencies/preview",
        "GET /api/users",
        "POST /api/users",
        "DELETE /api/users/{name}",
    ],
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    project = ProjectFixture(tmp_path_factory.mktemp("roles").resolve()).write(JOBS)
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("TIDEGATE_DATABASE", raising=False)
        web_server = WebServer(project)
        web_server.tokens = {role: add_user(web_server, f"the-{role}", role) for role in ROLES}
        yield web_server
    project.close()


def add_user(server, name, role):
    return server.post_json("/api/users", {"user": name, "role": role})["token"]


def create_session(server, token):
    response = server.send_request("POST", "/sign-in", urlencode({"token": token}), token=None, origin=server.url)
    return response.headers["set-cookie"].partition(";")[0]


def get_session_status(server, cookie):
    return server.send_request("GET", "/api/me", token=None, cookie=cookie).status


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Sign in").click()
    expect(page.locator("#identity")).to_be_visible()


def test_every_route_admits_exactly_its_roles(server):
    expected_roles = {route: role for role, routes in ROUTES_BY_ROLE.items() for route in routes}
    credentials = [(None, None), (TOKEN, "admin"), (READ_TOKEN, "viewer"), *((server.tokens[r], r) for r in ROLES)]
    for route in iter_route_contexts(create_test_app(server.project).routes):
        for method in route.methods:
            name, path = f"{method} {route.path}", re.sub(r"{.*?}", "missing", route.path)
            expected_role = expected_roles.pop(name, "viewer" if method in ("GET", "HEAD") else None)
            assert expected_role, f"add {name} to ROUTES_BY_ROLE"
            assert get_declared_role(route) == expected_role, f"{name} needs @require_role({expected_role!r})"
            if expected_role != "anyone":
                for token, role in credentials:
                    status = server.send_request(method, path, token=token).status
                    if role and ROLES.index(role) >= ROLES.index(expected_role):
                        assert status in (200, 400, 404), (name, role)
                    else:
                        assert status == (403 if role else 401), (name, role)
    assert expected_roles == {}


def test_a_route_without_a_role_is_only_for_admins(project):
    app = create_test_app(project.write(JOBS))
    app.get("/new")(lambda: None)
    assert RouteTable(app).get_required_role("GET", "/new") == "admin"


def test_pages_hide_what_the_role_cannot_do(server):
    controls = [
        ("/", 'href="/plan"', "operator"),
        ("/", "data-action", "operator"),
        ("/jobs/daily", "data-post", "operator"),
        ("/plan?jobs=daily", 'name="reason"', "operator"),
        ("/jobs/daily/dependencies", "Add upstream", "admin"),
    ]
    for path, control, first_role in controls:
        roles = [role for role in ROLES if control in server.send_request("GET", path, token=server.tokens[role]).text]
        assert tuple(roles) == ROLES[ROLES.index(first_role) :], (path, control)


def test_http_operations_record_the_user_and_the_reason(server):
    token = add_user(server, "carol@example.com", "admin")
    operations = {
        "pause": ("POST", "/api/jobs/daily/pause", {}),
        "unpause": ("POST", "/api/jobs/daily/unpause", {}),
        "mark ok": ("POST", "/api/marks", {"result": "ok", "jobs": "daily"}),
        "prune": ("POST", "/api/prunes", {"before": "2020-01-01"}),
        "user add": ("POST", "/api/users", {"user": "dave"}),
        "user remove": ("DELETE", "/api/users/dave", {}),
        "forget": ("DELETE", "/api/jobs/daily?force=1", {}),
    }
    for action, (method, path, body) in operations.items():
        assert server.send_request(method, path, body | {"reason": f"<{action}>"}, token).status == 200
    entries = [entry for entry in server.get("/api/audit")[::-1] if entry["actor"] == "carol@example.com"]
    assert [(entry["action"], entry["reason"]) for entry in entries] == [(name, f"<{name}>") for name in operations]
    assert server.get("/api/requests")[0]["reason"] == "<forget>"
    assert "&lt;prune&gt;" in server.send_request("GET", "/activity").text


@pytest.mark.both_stores
def test_sign_out_removal_and_a_new_token_end_sessions_on_every_service(project, serve):
    token = project.write(JOBS).run_json("user", "add", "alice")["token"]
    server, standby = serve(), serve(TIDEGATE_READ_TOKEN="changed")

    def get_statuses(cookie):
        standby_cookie = cookie.replace(str(server.port), str(standby.port), 1)
        return get_session_status(server, cookie), get_session_status(standby, standby_cookie)

    for session_token in (token, TOKEN):
        ended, kept = create_session(server, session_token), create_session(server, session_token)
        server.send_request("POST", "/sign-out", token=None, cookie=ended, origin=server.url)
        assert (get_statuses(ended), get_statuses(kept)) == ((401, 401), (200, 200))
    assert get_statuses(create_session(server, READ_TOKEN)) == (200, 401)

    cookie = create_session(server, token)
    project.run("user", "remove", "alice")
    project.run("user", "add", "alice")
    assert get_statuses(cookie) == (401, 401)
    assert server.send_request("GET", "/api/me", token=token).status == 401


def test_a_stream_is_cut_off_when_its_user_is_removed(project):
    token = project.write(JOBS).run_json("user", "add", "alice")["token"]
    app, messages = create_test_app(project), []

    def generate_chunks():
        yield from (b"first", b"second")
        with project.open_api() as api:
            api.remove_user("alice")
        yield b"third"

    async def receive():
        return {"type": "http.request"}

    async def send(message):
        messages.append(message)

    app.get("/stream")(require_role("viewer")(lambda: StreamingResponse(generate_chunks())))
    app.user_middleware.clear()
    headers = [(b"host", b"localhost"), (b"authorization", f"Bearer {token}".encode())]
    scope = {"type": "http", "method": "GET", "path": "/stream", "query_string": b"", "headers": headers}
    middleware = SecurityMiddleware(app, app.state.context, RouteTable(app))
    asyncio.run(middleware(scope | {"asgi": {"spec_version": "2.4"}}, receive, send))
    assert [(message["body"], message["more_body"]) for message in messages[1:]] == [
        (b"first", True),
        (b"second", True),
    ]


def test_sign_out_in_two_tabs_and_the_back_button(server, browser):
    with browser.new_context() as context:
        first_tab, second_tab = context.new_page(), context.new_page()
        first_tab.goto(f"{server.url}/jobs/daily")
        sign_in(first_tab, server.tokens["viewer"])
        second_tab.goto(f"{server.url}/plan")  # it has no live element, so it keeps its Sign out button
        for tab in (first_tab, second_tab):
            tab.get_by_role("button", name="Sign out").click()
            expect(tab).to_have_url(f"{server.url}/sign-in")
        first_tab.go_back()
        expect(first_tab).to_have_url(f"{server.url}/jobs/daily")
        expect(first_tab.locator("h1")).to_have_text("Sign in to Tidegate")
        sign_in(second_tab, server.tokens["viewer"])
        expect(second_tab).to_have_url(f"{server.url}/")


def test_a_live_page_with_selected_text_closes_when_its_user_is_removed(server, page):
    page.goto(f"{server.url}/activity")
    sign_in(page, add_user(server, "erin", "viewer"))
    page.locator("h1").select_text()
    assert server.send_request("DELETE", "/api/users/erin").status == 200
    expect(page.locator("h1")).to_have_text("Sign in to Tidegate")
