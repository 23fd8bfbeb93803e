from urllib.parse import urlencode

import pytest

from tests.project_fixture import ProjectFixture
from tests.web.web_server import READ_TOKEN, TOKEN, WebServer
from tidegate.scheduler.web.tokens import Tokens

RERUN = {"jobs": ["daily"], "from": "2026-03-01", "to": "2026-03-01", "dry_run": True}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    project = ProjectFixture(tmp_path_factory.mktemp("security").resolve())
    project.write({"daily": {"period": "day", "run": "echo printed"}})
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("TIDEGATE_DATABASE", raising=False)
        project.run("run", "daily", "20260301")
        yield WebServer(project, "--allow-host", "jobs.example.test")
    project.close()


def create_session_cookie(server, token=TOKEN):
    response = server.send_request("POST", "/sign-in", urlencode({"token": token}), token=None, origin=server.url)
    return response.headers["set-cookie"].partition(";")[0]


def test_every_route_but_healthz_needs_a_token(server):
    paths = server.get("/api/openapi.json")["paths"]
    routes = [(method.upper(), path) for path, methods in paths.items() for method in methods]
    routes += [("GET", path) for path in ("/", "/graph", "/static/page.js", "/api/openapi.json", "/sign-in", "/none")]
    for token in (None, "wrong", "naïve"):
        assert [route for route in routes if server.send_request(*route, token=token).status != 401] == [
            ("GET", "/healthz")
        ]


def test_the_read_only_token_can_read_but_not_write(server):
    for path, methods in server.get("/api/openapi.json")["paths"].items():
        for method in set(methods) - {"get"}:
            assert server.send_request(method.upper(), path, {}, token=READ_TOKEN).status == 403
    plan = "/plan?jobs=daily&from=2026-03-01&to=2026-03-01"
    assert "data-post" in server.send_request("GET", plan).text
    assert "cannot confirm" in server.send_request("GET", plan, token=READ_TOKEN).text
    cookie = create_session_cookie(server, READ_TOKEN)
    assert server.send_request("GET", "/metrics", token=None, cookie=cookie).status == 200
    assert server.send_request("POST", "/api/reruns", RERUN, token=None, cookie=cookie, origin=server.url).status == 403


def test_the_link_signs_in_with_a_cookie_that_scripts_cannot_read(server):
    response = server.send_request("GET", server.link.removeprefix(server.url), token=None)
    cookie = response.headers["set-cookie"]
    assert (response.status, response.headers["location"]) == (303, "/")
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and TOKEN not in cookie
    assert server.send_request("GET", "/", token=None, cookie=cookie.partition(";")[0]).status == 200


def test_an_expired_or_altered_link_is_rejected(server):
    tokens = Tokens(TOKEN, READ_TOKEN)
    invalid_tokens = [
        tokens.create_signed_token("admin", "link", -1),
        "9" + tokens.create_signed_token("admin", "link", 60),
        Tokens("previous-token", READ_TOKEN).create_signed_token("admin", "link", 60),
        "%C3%A9.x",
        "9" * 5000,
    ]
    for text in [*invalid_tokens, tokens.create_signed_token("admin", "session", 60)]:
        response = server.send_request("GET", f"/sign-in?pass={text}", token=None)
        assert (response.status, response.headers["set-cookie"]) == (401, None)


@pytest.mark.parametrize(("then", "target"), [("/graph?job=a", "/graph?job=a"), ("//a.test", "/"), ("/\\a.test", "/")])
def test_sign_in_redirects_only_to_local_paths(server, then, target):
    response = server.send_request(
        "POST", "/sign-in", urlencode({"token": TOKEN, "then": then}), token=None, origin=server.url
    )
    assert response.headers["location"] == target


def test_a_cookie_authorizes_only_same_origin_writes(server):
    def get_status(**headers):
        return server.send_request(
            "POST", "/api/reruns", RERUN, token=None, cookie=create_session_cookie(server), **headers
        ).status

    assert get_status(origin=server.url) == 200
    assert [get_status(), get_status(origin="null"), get_status(origin="http://127.0.0.1")] == [403, 403, 403]
    assert server.send_request("POST", "/api/reruns", RERUN, origin="http://other.test").status == 403


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:1", 200),
        ("[::1]:80", 200),
        ("JOBS.example.test", 200),
        ("other.test", 400),
        ("localhost:x", 400),
        ("[", 400),
    ],
)
def test_only_allowed_host_names_are_accepted(server, host, status):
    assert server.send_request("GET", "/api/jobs", host=host).status == status


def test_a_large_body_is_rejected_with_or_without_a_length(server):
    body = b" " * (2**20 + 1)
    assert server.send_request("POST", "/api/reruns", body).status == 413
    assert server.send_request("POST", "/api/reruns", iter([body])).status == 413


def test_every_response_has_a_strict_content_security_policy(server):
    for token in (TOKEN, None):
        policy = server.send_request("GET", "/", token=token).headers["content-security-policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy


def test_no_path_reaches_outside_the_logs(server):
    log = "/api/jobs/daily/instances/20260301/log"
    assert server.send_request("GET", log).text == "printed\n"
    for path in (
        f"{log}?step=../../../../tidegate.yaml",
        f"{log}?execution=../../tidegate.yaml",
        "/api/jobs/../instances/../log",
        "/api/jobs/daily/instances/..%2F..%2Ftidegate.db/log",
        "/static/../tokens.py",
        "/static/%2e%2e/tokens.py",
    ):
        assert server.send_request("GET", path).status in (400, 404), path


@pytest.mark.parametrize(
    ("method", "path", "body", "expected_message"),
    [
        ("GET", "/api/signals?job=dialy", None, "did you mean daily?"),
        ("GET", "/api/signals?job=%00", None, "no job named"),
        ("GET", "/api/signals?job=daily&from=soon", None, "is not a time"),
        ("GET", "/api/signals?limit=0", None, "limit: "),
        ("GET", "/api/signals?after=daily:x", None, "cannot go on after"),
        ("GET", f"/api/requests/{2**70}", None, "there is no request"),
        ("GET", f"/api/audit?offset={2**70}", None, "offset: "),
        ("POST", "/api/reruns", "{", "must be a JSON object"),
        ("POST", "/api/reruns", {}, "name at least one job"),
        ("POST", "/api/reruns", {"jobs": []}, "at least one job"),
        ("POST", "/api/reruns", {"jobs": ["\ud800"]}, "job"),
        ("POST", "/api/reruns", {"jobs": ["daily"], "dryrun": True}, "dryrun: "),
        ("POST", "/api/reruns", {"jobs": ["daily"], "from": "2026-03-02", "to": "2026-03-01"}, "swap them"),
        ("POST", "/api/marks", {"jobs": "daily", "result": "fine"}, "'ok' or 'failed'"),
    ],
)
def test_bad_input_is_explained(server, method, path, body, expected_message):
    response = server.send_request(method, path, body)
    assert response.status == 400
    assert expected_message in response.json["error"]
