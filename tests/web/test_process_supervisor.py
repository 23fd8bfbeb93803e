import signal
import socket
import stat
import subprocess
import sys
import time
from http import HTTPStatus

import psutil
import pytest

from tests.polling import wait_until
from tests.web.web_server import TOKEN
from tidegate.scheduler.web.health import check_health


@pytest.fixture(autouse=True)
def jobs(project):
    project.write({"daily": {"period": "day", "run": "true"}})


def test_the_web_process_starts_when_needed_at_low_priority_and_again_after_a_crash(serve):
    server = serve()
    assert server.send_request("GET", "/healthz", token=None).text == "ok\n"
    assert server.find_web_process() is None

    assert server.get("/api/signals") == []
    first_process = server.find_web_process()
    assert first_process.nice() > psutil.Process(server.process.pid).nice() or first_process.nice() == 19
    assert server.send_request("GET", "/healthz", token=None).text == "ok\n"

    first_process.kill()
    wait_until(lambda: "its process ended unexpectedly" in server.process.log.read_text())
    assert server.get("/api/signals") == []


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM])
def test_the_web_process_exits_with_serve_and_a_standby_binds_the_port(serve, signal_number):
    leader = serve()
    leader.get("/api/jobs")
    web_process = leader.find_web_process()
    standby = serve("--port", leader.port)
    assert "the web page cannot listen" in standby.process.log.read_text()

    leader.process.send_signal(signal_number)
    wait_until(lambda: not web_process.is_running() or web_process.status() == psutil.STATUS_ZOMBIE)
    assert standby.port == leader.port
    assert standby.send_request("GET", "/healthz").status == 200


def test_a_standby_is_healthy(serve):
    serve("--no-web")
    standby = serve()
    assert "standing by" in standby.process.log.read_text()
    assert standby.send_request("GET", "/healthz").status == 200


def test_health_fails_while_the_scheduler_is_suspended(serve):
    server = serve()
    server.get("/api/jobs")
    server.process.send_signal(signal.SIGSTOP)
    wait_until(lambda: time.sleep(0.2) or server.send_request("GET", "/healthz").status == 503)
    assert "Nothing is being started" in server.send_request("GET", "/").text
    server.process.send_signal(signal.SIGCONT)
    wait_until(lambda: server.send_request("GET", "/healthz").status == 200)


def test_health_depends_on_the_heartbeat_age():
    assert check_health(time.monotonic())[0] == HTTPStatus.OK
    assert check_health(time.monotonic() - 60)[0] == HTTPStatus.SERVICE_UNAVAILABLE


def test_a_port_in_use_does_not_stop_scheduling(project, serve):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = serve("--port", listener.getsockname()[1])
        project.run("run", "daily", "20260301")
    assert "Address already in use; jobs run all the same" in server.process.log.read_text()
    assert server.process.poll() is None


def test_generated_tokens_are_private_persistent_and_never_logged(project, serve):
    server = serve(TIDEGATE_TOKEN="", TIDEGATE_READ_TOKEN="")
    files = [project.directory / ".tidegate" / name for name in ("token", "read-token")]
    assert [stat.S_IMODE(file.stat().st_mode) for file in files] == [0o600, 0o600]
    token, read_token = (file.read_text().strip() for file in files)
    assert token not in server.process.log.read_text()
    assert "for the next 10 minutes" in server.process.log.read_text()

    second_server = serve(TIDEGATE_TOKEN="", TIDEGATE_READ_TOKEN="")
    statuses = [
        second_server.send_request("POST", "/api/repairs", {}, token=sent_token).status
        for sent_token in (token, read_token, TOKEN, " ")
    ]
    assert statuses == [200, 403, 401, 401]


def test_once_serves_no_page(project):
    assert "web page" not in project.run("serve", "--once").output
    assert not (project.directory / ".tidegate" / "token").exists()


def test_the_scheduler_does_not_import_the_web_framework():
    script = (
        "import sys, tidegate.scheduler.web.process_supervisor; "
        "print({'fastapi', 'uvicorn', 'jinja2'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
