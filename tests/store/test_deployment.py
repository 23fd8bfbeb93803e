"""The database's version and role, and what `prune` leaves in it."""

import sqlite3
import subprocess

import pytest
from sqlalchemy import select

from tests.servers import PostgresServer
from tidegate.scheduler.store.tables import definitions

DAY = "20260301"


@pytest.mark.sqlite_only
def test_old_sqlite_is_refused(project, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.34.1")
    output = project.write({"job": {"period": "day", "run": "true"}}).run("run", "job", DAY, code=2).output
    assert "SQLite 3.34.1, and Tidegate needs 3.35 or newer" in output
    assert not (project.directory / ".tidegate/tidegate.db").exists()


@pytest.mark.sqlite_only
def test_url_with_several_hosts_finds_the_primary(project, postgres_server, postgres_url):
    replica = PostgresServer()
    replica.password = postgres_server.password
    replica.url = replica.build_url("postgres")
    options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--pgdata=data", f"--dbname={postgres_url}"]
    subprocess.run([replica.programs / "pg_basebackup", *options], check=True, **replica.process_options)
    with replica:
        url = postgres_url.replace("@", f"@127.0.0.1:{replica.port},")
        project.write({"job": {"period": "day", "run": "true"}}, database=url).run("run", "job", DAY)


@pytest.mark.both_stores
def test_prune_removes_only_unused_definitions(project, store):
    def run_with_password(password):
        project.write({"job": {"period": "day", "run": "true", "env": {"PASSWORD": password}}})
        project.run("rerun", "job", DAY)

    def read_definitions():
        with project.open_api() as api, api.project.get_store().driver.open_transaction() as connection:
            return "".join(connection.scalars(select(definitions.c.body)))

    run_with_password("old-s3cret")
    run_with_password("new-s3cret")
    project.run("prune", "--before", "2020-01-01")
    assert "old-s3cret" in read_definitions()

    project.start_service()  # keeps SQLite's write-ahead log open
    run_with_password("last-s3cret")
    project.run("prune", "--before", "tomorrow")
    assert read_definitions().count("s3cret") == 1
    if store == "sqlite":
        project.run("backup", "backup.db")
        for file in [project.directory / "backup.db", *project.directory.glob(".tidegate/tidegate.db*")]:
            assert b"old-s3cret" not in file.read_bytes()
            assert b"new-s3cret" not in file.read_bytes()

    run_with_password("old-s3cret")
    assert "old-s3cret" in read_definitions()
