import sqlite3
from contextlib import closing

import psycopg
import pytest

from tests.polling import wait_until
from tests.project_fixture import BLOCKING_STEP, CONDITIONAL_FAILURE_STEP
from tests.store.drivers import fill_every_column, open_driver, read_all_rows
from tidegate.signals.errors import InputError

pytestmark = pytest.mark.sqlite_only

JOBS = {
    "a": {"cron": "0 0 * * *", "run": CONDITIONAL_FAILURE_STEP},
    "blocking": {"cron": "0 0 1 1 *", "run": BLOCKING_STEP},
}


@pytest.fixture
def sqlite_project(project):
    project.write(JOBS).create_file("fail-a-20260102")
    project.run("rerun", "a", "--from", "2026-01-01", "--to", "2026-01-03", code=1)
    project.store_file = project.directory / ".tidegate" / "tidegate.db"
    return project


def open_project_store(project, url=None):
    return closing(open_driver(url, project.directory))


def read_contents(project, url=None):
    with open_project_store(project, url) as database:
        return read_all_rows(database)


def count_tables(url):
    with psycopg.connect(url) as connection:
        return connection.execute("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'").fetchone()[0]


def test_every_row_and_column_is_copied(sqlite_project, postgres_url):
    with open_project_store(sqlite_project) as database:
        fill_every_column(database)
    before, file = read_contents(sqlite_project), sqlite_project.store_file.read_bytes()
    result = sqlite_project.run_json("migrate-store", "--to", postgres_url)
    assert read_contents(sqlite_project, postgres_url) == before
    assert result["rows"] == {name: len(rows) for name, rows in before.items()}
    assert sqlite_project.store_file.read_bytes() == file


def test_history_and_checkpoints_survive_the_migration(sqlite_project, postgres_url, postgres_server, monkeypatch):
    queries = [("status", "a"), ("show", "a", "20260102"), ("audit",)]
    before = [sqlite_project.run_json(*arguments) for arguments in queries]
    output = sqlite_project.run("migrate-store", "--to", postgres_url).output
    assert "$TIDEGATE_DATABASE" in output
    assert postgres_server.password not in output
    monkeypatch.setenv("TIDEGATE_DATABASE", postgres_url)
    assert [sqlite_project.run_json(*arguments) for arguments in queries] == before
    (sqlite_project.directory / "fail-a-20260102").unlink()
    sqlite_project.run("resume", "a")
    assert set(sqlite_project.get_states("a").values()) == {"ok"}
    assert len(sqlite_project.read_start_log()) == 4
    assert sqlite_project.run_json("audit")[:-1] == before[-1]


def test_a_live_scheduler_is_refused_and_its_steps_are_adopted_afterwards(project, postgres_url, monkeypatch):
    service = project.write({"blocking": JOBS["blocking"]}).start_service()
    project.run("run", "blocking", "20260101", "--no-wait")
    wait_until(project.read_start_log)
    assert "stop it first" in project.run("migrate-store", "--to", postgres_url, code=2).stderr
    assert count_tables(postgres_url) == 0
    service.terminate()
    service.wait()
    project.run("migrate-store", "--to", postgres_url)
    monkeypatch.setenv("TIDEGATE_DATABASE", postgres_url)
    project.start_service()
    project.create_file("go")
    wait_until(lambda: project.get_states("blocking") == {"20260101": "ok"})
    assert len(project.read_start_log()) == 1


def test_a_target_in_use_is_refused(sqlite_project, postgres_url, tmp_path):
    with (
        closing(open_driver(postgres_url, tmp_path / "other")) as other,
        closing(other.create_leadership()) as leadership,
    ):
        assert leadership.acquire(lambda: None)
        before = read_contents(sqlite_project, postgres_url)
        assert "in use already" in sqlite_project.run("migrate-store", "--to", postgres_url, code=2).stderr
        assert read_contents(sqlite_project, postgres_url) == before
    assert len(sqlite_project.get_states("a")) == 3


def test_a_target_with_empty_tables_is_accepted(sqlite_project, postgres_url, tmp_path):
    open_driver(postgres_url, tmp_path / "other").close()
    assert sqlite_project.run_json("migrate-store", "--to", postgres_url)["rows"]["signals"] == 3


def test_a_failure_during_the_copy_rolls_back(sqlite_project, postgres_url):
    with closing(sqlite3.connect(sqlite_project.store_file)) as connection, connection:
        connection.execute("UPDATE signals SET checkpoint = ?", ["PostgreSQL has no \0"])
    assert "NUL" in sqlite_project.run("migrate-store", "--to", postgres_url, code=1).stderr
    assert count_tables(postgres_url) == 0
    assert len(read_contents(sqlite_project)["signals"]) == 3


def test_the_old_copy_is_refused_until_its_marker_is_deleted(sqlite_project, postgres_url):
    with (
        sqlite_project.open_api() as already_open,
        closing(already_open.project.get_store().driver.create_leadership()) as leadership,
    ):
        sqlite_project.run("migrate-store", "--to", postgres_url)
        for operation in (
            already_open.status,
            lambda: already_open.pause("a"),
            lambda: leadership.acquire(lambda: None),
        ):
            with pytest.raises(InputError, match="was moved to"):
                operation()
    for arguments in (
        ["status"],
        ["run", "a"],
        ["serve", "--once", "--no-web"],
        ["migrate-store", "--to", postgres_url],
    ):
        assert "was moved to postgresql://tidegate@127.0.0.1" in sqlite_project.run(*arguments, code=2).stderr
    sqlite_project.store_file.with_suffix(".moved").unlink()
    assert len(sqlite_project.get_states("a")) == 3


def test_naming_postgresql_too_early_creates_no_empty_store(sqlite_project, postgres_url, monkeypatch):
    monkeypatch.setenv("TIDEGATE_DATABASE", postgres_url)
    assert "migrate-store" in sqlite_project.run("serve", "--once", "--no-web", code=2).stderr
    assert count_tables(postgres_url) == 0
    sqlite_project.run("migrate-store", "--to", postgres_url)
    assert len(sqlite_project.get_states("a")) == 3


def test_naming_the_wrong_database_afterwards_creates_no_empty_store(
    sqlite_project, postgres_url, postgres_server, monkeypatch
):
    sqlite_project.run("migrate-store", "--to", postgres_url)
    monkeypatch.setenv("TIDEGATE_DATABASE", postgres_server.url)
    assert "Check the URL" in sqlite_project.run("run", "a", code=2).stderr


def test_invalid_arguments_are_reported(project, postgres_url):
    project.write(JOBS)
    assert "must be a PostgreSQL URL" in project.run("migrate-store", "--to", "sqlite:///other.db", code=2).stderr
    assert "no SQLite store" in project.run("migrate-store", "--to", postgres_url, code=2).stderr
