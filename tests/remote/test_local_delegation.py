"""`status`, `why` and `show` get from the project's service exactly the result that they would compute."""

import signal
import stat
import subprocess
import sys

import pytest
from freezegun import freeze_time

from tests.polling import wait_until
from tests.web.web_server import find_command_server
from tidegate import TidegateError
from tidegate.scheduler.cli.main import cli
from tidegate.scheduler.cli.remote import client, command_server, routing
from tidegate.scheduler.project.project import Project
from tidegate.scheduler.remote.frames import decode_frames, encode_frame
from tidegate.scheduler.remote.local_endpoint import ENDPOINT_FILE_NAME, read_endpoint

JOBS = {"up": {"period": "day", "run": "false"}, "down": {"period": "day", "depends_on": ["up"], "run": "true"}}
COMMANDS = ("status", "status --grid --to 20260302", "why down 20260301", "show up 20260301 --json", "show dwn 1")


@pytest.fixture
def compare_results(project, monkeypatch):
    """Return a function that asserts that a command's result is the local one, and returns whether a service ran it."""

    def compare_result(line):
        exit_codes = []

        def run_and_record(*arguments):
            exit_codes.append(client.run_on_local_service(*arguments))
            return exit_codes[-1]

        results = []
        for replacement in (run_and_record, lambda *arguments: None):
            monkeypatch.setattr(routing, "run_on_local_service", replacement)
            result = project.run(*line.split(), code=None)
            results.append((result.exit_code, result.stdout, result.stderr))
        assert results[0] == results[1]
        return exit_codes != [None]

    return compare_result


@pytest.mark.both_stores
def test_results_are_the_same_after_any_edit(project, compare_results):
    project.write(JOBS, state_directory="state").start_service()
    project.run("run", "up", "20260301", code=1)
    for line in COMMANDS:
        wait_until(lambda line=line: compare_results(line))
    invalid_job = {"new": {"period": "fortnight"}}
    for jobs in ({**JOBS, "down": {"period": "day", "run": "true"}}, JOBS | invalid_job):
        project.write(jobs, state_directory="state")
        compare_results("why down 20260301")
        wait_until(lambda: compare_results("why down 20260301"))
    project.write("state_directory: state\njobs: [")
    wait_until(lambda: compare_results("status"))


@pytest.mark.sqlite_only
def test_it_falls_back_whenever_the_result_could_differ(project, compare_results, monkeypatch):
    service = project.write(JOBS).start_service()
    project.run("run", "up", "20260301", code=1)
    wait_until(lambda: compare_results("status"))
    command = [sys.executable, "-X", "importtime", "-P", "-m", "tidegate", "status"]
    wait_until(lambda: b"sqlalchemy" not in subprocess.run(command, cwd=project.directory, capture_output=True).stderr)

    with monkeypatch.context() as patch:
        patch.setenv("TIDEGATE_DATABASE", f"sqlite:///{project.directory}/other.db")
        assert not compare_results("status")
    with monkeypatch.context() as patch:
        patch.setattr(client, "compute_code_signature", lambda: "upgraded")
        assert not compare_results("status")
    with freeze_time("2026-03-01"):
        assert not compare_results("why down 20260302")
    (project.directory / "other.yaml").write_text("jobs: {}")
    assert not compare_results("status -c other.yaml")

    server_process = find_command_server(service)
    server_process.send_signal(signal.SIGSTOP)
    assert not compare_results("status")
    server_process.send_signal(signal.SIGCONT)
    service.kill()
    wait_until(lambda: not server_process.is_running() or server_process.status() == "zombie")
    assert not compare_results("status")


@pytest.mark.sqlite_only
def test_the_key_is_private_and_admits_only_queries(project, compare_results, monkeypatch):
    project.write(JOBS).start_service()
    endpoint_file = project.directory / ".tidegate" / ENDPOINT_FILE_NAME
    assert stat.S_IMODE(endpoint_file.stat().st_mode) == 0o600
    monkeypatch.setattr(routing, "DELEGATED_COMMANDS", {"pause"})
    wait_until(lambda: "does not execute `pause`" in project.run("pause", "up", code=None).stderr)

    endpoint = read_endpoint(endpoint_file.parent)
    request = encode_frame({"method": "list_users", "arguments": {}})
    with endpoint.connect() as connection, connection.makefile("rb") as lines:
        connection.settimeout(None)
        connection.sendall(encode_frame({"key": "wrong", "actor": "x", "role": "admin"}) + request)
        assert list(decode_frames(lines)) == []


@pytest.mark.sqlite_only
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_command_beyond_the_limit_is_refused(project, monkeypatch):
    monkeypatch.setattr(command_server, "MAX_RUNNING_COMMANDS", 1)
    with (
        command_server.CommandServer(cli, Project(project.write(JOBS).path)) as server,
        server.web_endpoint.connect(),
        server.web_endpoint.connect() as connection,
        connection.makefile("rb") as lines,
    ):
        connection.settimeout(None)
        with pytest.raises(TidegateError, match="which is its limit"):
            next(decode_frames(lines))
