import socket
import sys
from contextlib import closing

import psycopg
import pytest
from sqlalchemy import select

from tests.project_fixture import RECORDING_STEP
from tests.servers import find_free_port
from tests.store.drivers import open_driver
from tidegate.scheduler.store.tables import definitions

pytestmark = pytest.mark.sqlite_only  # each test names its database itself

JOBS = {"a": {"cron": "0 0 * * *", "run": RECORDING_STEP}}


@pytest.mark.parametrize("scheme", ["postgres", "postgresql", "postgresql+psycopg"])
def test_each_scheme_works(project, postgres_url, scheme):
    project.write(JOBS, database=postgres_url.replace("postgresql", scheme, 1))
    project.run("run", "a", "20260101")
    assert project.get_states("a") == {"20260101": "ok"}
    assert not (project.directory / ".tidegate" / "tidegate.db").exists()


def test_commits_are_synchronous_regardless_of_the_default(postgres_url, tmp_path):
    with psycopg.connect(postgres_url) as plain_connection:
        assert plain_connection.execute("SHOW synchronous_commit").fetchone() == ("off",)
    with closing(open_driver(postgres_url, tmp_path)) as database:
        for _ in range(2):  # the pool's rollback must not undo it
            with database.engine.connect() as connection:
                assert connection.exec_driver_sql("SHOW synchronous_commit").scalar() == "on"


def test_text_order_ignores_the_locale(postgres_server, tmp_path):
    url = postgres_server.start().create_database("TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en-US'")
    texts = ["b", "B", "a_b", "a-b", "ab", "A", "é", "z"]
    with (
        closing(open_driver(url, tmp_path)) as database,
        database.open_transaction(True) as connection,
    ):
        assert connection.exec_driver_sql("SELECT 'a'::text < 'B'").scalar()
        connection.execute(definitions.insert(), [{"digest": text, "body": ""} for text in texts])
        assert connection.scalars(select(definitions.c.digest).order_by("digest")).all() == sorted(texts)


def test_an_encoding_that_cannot_hold_all_text_is_refused(project, postgres_server):
    project.write(JOBS, database=postgres_server.start().create_database("TEMPLATE template0 ENCODING 'LATIN1'"))
    assert "--encoding UTF8" in project.run("run", "a", code=2).stderr


def test_stores_in_two_schemas_have_a_leader_each(postgres_url, tmp_path, resources):
    for name in ("one", "two"):
        with psycopg.connect(postgres_url) as plain_connection:
            plain_connection.execute(f"CREATE SCHEMA {name}")
        database = open_driver(f"{postgres_url}?options=-csearch_path%3D{name}", tmp_path)
        resources.callback(database.close)
        assert resources.enter_context(closing(database.create_leadership())).acquire(lambda: None)


def test_an_unreachable_server_is_reported(project):
    project.write(JOBS, database=f"postgresql://me@127.0.0.1:{(port := find_free_port())}/jobs")
    for arguments in (["status"], ["run", "a"], ["serve", "--once", "--no-web"]):
        message = project.run(*arguments, code=1).stderr
        assert f"postgresql://me@127.0.0.1:{port}/jobs" in message
        assert "check that the server is running" in message


def test_a_server_that_never_answers_does_not_hang_a_command(project):
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_server:
        project.write(
            JOBS, database=f"postgresql://me@127.0.0.1:{unresponsive_server.getsockname()[1]}/jobs?connect_timeout=2"
        )
        assert "timeout" in project.run("status", code=1).stderr


@pytest.mark.parametrize(
    ("address", "code"),
    [
        ("tidegate:SECRET@{server}/postgres", 1),
        ("tidegate@{server}/postgres?password=SECRET", 1),
        ("tidegate@{server}/postgres?sslpassword=SECRET", 1),
        ("tidegate:x%40SECRET@{server}/postgres", 1),
        ("tidegate:x@SECRET@{server}/postgres", 2),
        ("tidegate:SECRET/SECRET@{server}/postgres", 2),
        ("tidegate:12/SECRET@{server}/postgres", 2),
        ("tidegate:SECRET?SECRET@{server}/postgres", 2),
        ("tidegate:SECRET%zz@{server}/postgres", 2),
        ("tidegate:SECRET%ff@{server}/postgres", 2),
        ("tidegate@{server}/postgres?password=x&SECRET", 2),
        ("127.0.0.1:SECRET/postgres", 2),
    ],
)
def test_no_message_contains_the_password(project, postgres_server, monkeypatch, address, code):
    project.write(JOBS)
    project.run("pause", "a")
    url = "postgresql://" + address.format(server=f"127.0.0.1:{postgres_server.start().port}")
    output = project.run("migrate-store", "--to", url, code=code).output
    monkeypatch.setenv("TIDEGATE_DATABASE", url)
    output += project.run("status", code=code).output
    assert output.count("error:") == 2
    assert "secret" not in output.lower()


def test_a_missing_driver_error_names_the_extra(project, monkeypatch):
    monkeypatch.delitem(sys.modules, "tidegate.scheduler.store.postgres.database", raising=False)
    monkeypatch.setitem(sys.modules, "psycopg", None)
    project.write(JOBS, database=f"postgresql://me@127.0.0.1:{find_free_port()}/jobs")
    assert "pip install '.[postgres]'" in project.run("status", code=2).stderr
