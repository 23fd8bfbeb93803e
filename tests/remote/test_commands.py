"""`--url` against a real service. The marker `both_transports` runs tests of tests/cli through one too."""

import os
import pty
import signal
import socket
import subprocess
import sys
import termios
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.polling import wait_until
from tests.web.nginx_proxy import TOKEN_COMMAND, NginxProxy
from tests.web.web_server import TOKEN, WebServer, find_command_server
from tidegate.scheduler.remote import http_client

HIDE_CURSOR, SHOW_CURSOR = "\x1b[?25l", "\x1b[?25h"


def run_on_terminal(directory, *arguments, typed=b""):
    """Return the exit code and the output of a command whose three streams are a terminal of 60 columns."""
    controller, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 60))
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    process = directory.spawn_command(*arguments, env={"TERM": "xterm"}, **streams)
    os.close(terminal)
    os.write(controller, typed)
    output = b""
    with open(controller, "rb", buffering=0) as file, suppress(OSError):
        while chunk := file.read(4096):
            output += chunk
    return process.wait(), output.decode()


def test_it_needs_no_files_and_imports_no_database_library(client):
    command = [sys.executable, "-X", "importtime", "-P", "-m", "tidegate", "logs", "hourly", "2026030107"]
    result = subprocess.run(command, cwd=client.directory, capture_output=True, check=True)
    assert result.stdout == b"caf\xc3\xa9 \xff\n"
    assert b"urllib" in result.stderr
    assert [name for name in (b"sqlalchemy", b"project_loader", b"sqlite") if name in result.stderr] == []
    assert list(client.directory.iterdir()) == []


def test_suggested_commands_select_the_same_project(client, service):
    assert "  tidegate resume broken" in client.run("why", "broken", "20260301").stdout
    output = client.run("why", "broken", "20260301", "--url", service.url + "/").stdout
    assert f"  tidegate --url {service.url} resume broken" in output
    output = service.project.run("why", "broken", "20260301", "-c", ".").stdout
    assert f"  tidegate -c {service.project.path} resume broken" in output


def test_the_audit_trail_names_the_user(client, service, monkeypatch):
    monkeypatch.setenv("TIDEGATE_TOKEN", service.tokens["operator"])
    client.run("mark", "ok", "daily", "20250101", "--reason", "loaded by hand")
    entry = next(entry for entry in client.run_json("audit", "daily") if entry["reason"] == "loaded by hand")
    assert entry["actor"] == "the-operator"


def test_a_terminal_gets_the_same_grid_and_a_confirmation(client, service):
    arguments = ("status", "hourly", "--from", "2026-02-01", "--to", "2026-03-01")
    exit_code, grid = run_on_terminal(client, *arguments)
    assert (exit_code, grid) == run_on_terminal(client, "-c", service.project.path, *arguments)
    assert "\x1b[32m" in grid
    client.run("mark", "ok", "daily", "20250102")
    exit_code, output = run_on_terminal(client, "forget", "dail*", "--force", typed=b"n\n")
    assert (exit_code, "permanently? [y/N]" in output, bool(client.get_states("daily"))) == (1, True, True)
    assert run_on_terminal(client, "forget", "dail*", "--force", typed=b"y\n")[0] == 0
    assert client.get_states("daily") == {}


def test_interrupt_and_follow(client, service):
    waiter = client.spawn_command("run", "blocking", "20260301")
    service.project.wait_for_blocking_step()
    follower = client.spawn_command("logs", "blocking", "20260301", "--follow")
    wait_until(lambda: "first" in follower.log.read_text())
    waiter.send_signal(signal.SIGINT)
    assert waiter.wait(30) == 130
    assert "stopped waiting; request" in waiter.log.read_text()
    service.project.create_file("go")
    assert follower.wait(30) == 0
    assert follower.log.read_text().endswith("first\nlast\n")


def test_a_progress_bar_is_drawn_and_removed(client):
    exit_code, output = run_on_terminal(client, "run", "slow", "20260301")
    assert (exit_code, "0 of 1" in output) == (0, True)
    assert output.index(HIDE_CURSOR) < output.index(SHOW_CURSOR)


def test_an_output_file_is_written_on_the_client(client, service):
    client.run("simulate", "--html", "chart.html")
    assert "<html" in (client.directory / "chart.html").read_text()
    assert not (service.project.directory / "chart.html").exists()


def test_a_jobs_file_is_never_confused_with_the_service(client, service, monkeypatch):
    assert "tidegate -c tidegate.yaml run daily" in client.run("init").stdout
    client.write({"mine": {"period": "day", "run": 'echo "url=$TIDEGATE_URL"'}})
    assert [job["job"] for job in client.run_json("jobs", "-c", "tidegate.yaml")] == ["mine"]
    assert "url=\n" in client.run("test", "mine").stdout
    assert "for this directory's, add -c ." in client.run("check").stderr
    assert "give only one" in client.run("--url", service.url, "jobs", "-c", ".", code=2).stderr
    assert "does not take --url" in client.run("--url", service.url, "serve", code=2).stderr
    assert "$TIDEGATE_URL is set" in client.run("backup", "copy.db", code=2).stderr
    monkeypatch.setenv("TIDEGATE_CONFIG", "tidegate.yaml")
    assert "are both set" in client.run("jobs", code=2).stderr
    monkeypatch.setenv("TIDEGATE_IN_TEST", "1")
    assert "may not use a service" in client.run("jobs", "--url", service.url, code=2).stderr


def test_connection_errors(client, service, monkeypatch):
    for url in ("", "localhost:8750", "ftp://localhost", "http://user:secret@localhost", "http://localhost:x"):
        assert "the URL must be like" in client.run("--url", url, "jobs", code=2).stderr
    for suffix in ("\u200b", "/é", "/a\nb"):
        assert "the URL must be like" in client.run("--url", service.url + suffix, "jobs", code=2).stderr
    assert "check the URL's path" in client.run("--url", f"{service.url}/other", "jobs", code=2).stderr
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        assert f"cannot reach {url}: Connection refused" in client.run("--url", url, "jobs", code=1).stderr
    with monkeypatch.context() as patch:
        patch.setattr(http_client, "version", lambda name: "0.0.1")
        assert "this client is 0.0.1; install version" in client.run("jobs", code=2).stderr
    for token, message in (("wrong", "rejected the token"), ("", "needs a token"), ("a\nb", "line break")):
        monkeypatch.setenv("TIDEGATE_TOKEN", token)
        assert message in client.run("jobs", code=2).stderr


@pytest.mark.parametrize("status", [302, 307])
def test_a_redirect_is_not_followed(client, status):
    paths = []

    class RedirectHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            paths.append(self.path)
            self.rfile.read(int(self.headers.get("content-length", 0)))
            self.send_response(status)
            self.send_header("location", f"http://localhost:{self.server.server_port}/elsewhere")
            self.end_headers()

        do_GET = do_POST

    with HTTPServer(("127.0.0.1", 0), RedirectHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        result = client.run("--url", f"http://127.0.0.1:{server.server_port}", "jobs", code=None)
        server.shutdown()
    assert (result.exit_code, paths) == (2, ["/api/commands"])
    assert "the token is not sent there" in result.stderr


def test_behind_a_proxy_with_tls_until_the_service_stops(project, monkeypatch):
    project.write({"job": {"period": "day", "run": "echo started; sleep 600"}})
    with NginxProxy(project, TOKEN_COMMAND, []) as proxy:
        monkeypatch.setenv("TIDEGATE_TOKEN", TOKEN)
        assert "set $SSL_CERT_FILE" in project.run("--url", proxy.url, "jobs", code=1).stderr
        monkeypatch.setenv("SSL_CERT_FILE", str(project.directory / "nginx" / "jobs.crt"))
        project.run("--url", proxy.url, "run", "job", "20260301", "--no-wait")
        follower = project.spawn_command("--url", proxy.url, "logs", "job", "20260301", "-f")
        wait_until(lambda: "started" in follower.log.read_text())
        proxy.server.process.kill()
        assert follower.wait(30) == 1
        assert "was lost" in follower.log.read_text()
        wait_until(lambda: "502 Bad Gateway" in project.run("--url", proxy.url, "jobs", code=None).stderr)


def test_a_command_server_that_dies_is_replaced(project, monkeypatch):
    server = WebServer(project.write({"job": {"period": "day", "run": "true"}}))
    find_command_server(server.process).kill()
    monkeypatch.setenv("TIDEGATE_TOKEN", TOKEN)
    project.run("--url", server.url, "run", "job")
    assert "the command server has exited" in server.process.log.read_text()
