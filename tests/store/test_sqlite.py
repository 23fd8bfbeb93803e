import os
import sqlite3
import stat
import threading
from contextlib import closing

import pytest

from tests.polling import wait_until
from tests.project_fixture import RECORDING_STEP
from tests.store.drivers import fill_every_column, open_driver, read_all_rows
from tidegate.scheduler.store.tables import audit, counters

pytestmark = pytest.mark.sqlite_only


def test_state_is_private_regardless_of_the_umask(project):
    project.write({"a": {"cron": "0 0 1 1 *", "run": "seq 2000"}})
    previous_umask = os.umask(0)
    try:
        project.start_service()
        project.run("run", "a")
        project.run("backup", "copy.db")
    finally:
        os.umask(previous_umask)
    state = project.directory / ".tidegate"
    files = [state, project.directory / "copy.db", *state.glob("tidegate.*"), *(state / "logs").rglob("*")]
    assert {"tidegate.db", "tidegate.db-wal", "tidegate.leader", "tidegate.wake"} <= {file.name for file in files}
    assert [file.name for file in files if stat.S_IMODE(file.stat().st_mode) & 0o077] == []


def test_commits_are_synced(open_database):
    with open_database().open_transaction() as connection:
        assert connection.exec_driver_sql("PRAGMA synchronous").scalar() == 2
        assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"


def test_a_backup_is_a_consistent_snapshot_of_a_live_store(open_database, tmp_path):
    database, stopped, commits = open_database(), threading.Event(), []

    def write_until_stopped():
        while not stopped.is_set():
            with database.open_transaction(writing=True) as connection:
                connection.execute(audit.insert().values(at=0, actor="a", action="b", detail="x" * 5000))
                connection.execute(counters.update().values(number=counters.c.number + 1))
            commits.append(True)

    writer = threading.Thread(target=write_until_stopped)
    writer.start()
    try:
        for number in range(3):
            commit_count = len(commits) + 1
            wait_until(lambda commit_count=commit_count: len(commits) >= commit_count)
            database.copy_to(target := tmp_path / f"copy-{number}.db")
            with closing(sqlite3.connect(target)) as copy:
                assert copy.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
                counter_value, entry_count = copy.execute(
                    "SELECT number, (SELECT count(*) FROM audit) FROM counters"
                ).fetchone()
                assert counter_value == entry_count >= commit_count
    finally:
        stopped.set()
        writer.join()


def test_a_backup_has_every_row_and_column_except_the_executor_location(project):
    project.write({"a": {"cron": "0 0 * * *", "run": "true"}}).run("run", "a", "20260101")
    with closing(open_driver(None, project.directory)) as database:
        fill_every_column(database)
        database.copy_to(project.directory / "copy.db")
        expected = read_all_rows(database)
    [(*counter_values, location)] = expected["counters"]
    assert location
    with closing(open_driver("sqlite:///copy.db", project.directory)) as backup:
        assert read_all_rows(backup) == expected | {"counters": {(*counter_values, "")}}


def test_a_backup_can_be_used_as_the_store(project, monkeypatch):
    project.write({"a": {"cron": "0 0 * * *", "run": RECORDING_STEP}})
    project.run("run", "a", "20260101")
    project.run("backup", "copy.db")
    project.run("run", "a", "20260102")
    monkeypatch.setenv("TIDEGATE_DATABASE", "sqlite:///copy.db")
    assert project.get_states("a") == {"20260101": "ok"}


def test_a_file_that_is_no_database_is_reported_and_not_modified(project):
    project.write({"a": {"cron": "0 0 * * *", "run": RECORDING_STEP}}, database="sqlite:///notes.db")
    (notes := project.directory / "notes.db").write_text("my notes\n" * 200)
    assert "not a database" in project.run("run", "a", code=1).stderr
    assert notes.read_text() == "my notes\n" * 200
