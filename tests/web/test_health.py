"""/healthz fails, and names the cause, whenever scheduling cannot continue."""

import sqlite3
from contextlib import closing

import pytest
import redis

from tests.polling import wait_until

pytestmark = pytest.mark.sqlite_only


@pytest.fixture(autouse=True)
def jobs(project):
    project.write({"daily": {"period": "day", "run": "true"}})


def wait_for_health(server, status, text):
    def get_matching_response():
        response = server.send_request("GET", "/healthz", token=None)
        return response.status == status and text in response.text and response

    return wait_until(get_matching_response)


def test_leader_and_standby_are_unhealthy_while_postgres_is_down(serve, postgres_server, postgres_url):
    servers = [serve(TIDEGATE_DATABASE=postgres_url) for _ in range(2)]
    postgres_server.stop()
    for server in servers:
        response = wait_for_health(server, 503, "the database cannot be used")
        assert "127.0.0.1" not in response.text
    postgres_server.start()
    for server in servers:
        wait_for_health(server, 200, "ok")


def test_web_process_reports_failing_commits(project, serve):
    server = serve()
    server.get("/api/jobs")
    with closing(sqlite3.connect(project.directory / ".tidegate/tidegate.db", isolation_level=None)) as database:
        database.execute("CREATE TRIGGER fault BEFORE INSERT ON attempts BEGIN SELECT RAISE(ABORT, 'disk full'); END")
        server.post_json("/api/runs", {"job": "daily", "instance": "20260301"})
        wait_for_health(server, 503, "commits to the database fail")
        assert "commits to the database fail" in server.send_request("GET", "/").text
        database.execute("DROP TRIGGER fault")
    wait_for_health(server, 200, "ok")


def test_idle_scheduler_is_unhealthy_while_the_broker_is_down(serve, redis_server, redis_url):
    server = serve(TIDEGATE_BROKER=redis_url)
    with redis.Redis.from_url(redis_url) as client:
        wait_until(lambda: len(client.client_list()) > 1)
    redis_server.stop()
    wait_for_health(server, 503, "the broker cannot be used")
    redis_server.start()
    wait_for_health(server, 200, "ok")
