"""`check` reads the store for its rename warning, but neither changes it nor depends on it."""

import socket
from contextlib import closing

import pytest

from tests.cli.job_factories import build_daily_job
from tidegate.scheduler.queries import rename_check
from tidegate.scheduler.store import schema_version


def rename_loaded_job(project):
    project.write({"old": build_daily_job()})
    project.run("run", "old", "20260301")
    project.write({"new": build_daily_job()})


@pytest.mark.both_stores
def test_older_store_is_not_upgraded(project, monkeypatch):
    monkeypatch.setattr(rename_check, "STORE_TIMEOUT_SECONDS", 60)
    rename_loaded_job(project)
    assert "renamed_from: old" in project.run("check").output
    upgraded_databases = []
    monkeypatch.setattr(schema_version, "REVISIONS", (*schema_version.REVISIONS, "next"))
    monkeypatch.setattr(schema_version, "upgrade_schema", upgraded_databases.append)
    assert project.run_json("check", "--strict")["ok"]
    assert upgraded_databases == []


@pytest.mark.local_only  # it inspects a connection that outlives the command
def test_unresponsive_server_is_not_awaited(project, monkeypatch):
    monkeypatch.setattr(rename_check, "STORE_TIMEOUT_SECONDS", 0.1)
    rename_loaded_job(project)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"postgresql://user@127.0.0.1:{listener.getsockname()[1]}/name?connect_timeout=30"
        monkeypatch.setenv("TIDEGATE_DATABASE", url)
        assert project.run_json("check", "--strict")["ok"]
        listener.settimeout(30)
        with closing(listener.accept()[0]) as connection:
            connection.recv(1024)
            with pytest.raises(BlockingIOError):  # the client is still connected, so its own timeout has not expired
                connection.recv(1, socket.MSG_DONTWAIT)
