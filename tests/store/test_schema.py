import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import inspect, select

from tests.fixtures.format_0001.stored_project import restore_project
from tidegate.scheduler.store import schema_version
from tidegate.scheduler.store.tables import audit, counters, metadata
from tidegate.signals.errors import InputError

pytestmark = pytest.mark.both_stores

CATALOG = {
    "sqlite": ["SELECT name, sql FROM sqlite_master"],
    "postgres": [
        "SELECT table_name, column_name, ordinal_position, data_type, is_nullable, column_default, collation_name"
        " FROM information_schema.columns WHERE table_schema = 'public'",
        "SELECT indexdef FROM pg_indexes WHERE schemaname = 'public'",
        "SELECT conname, pg_get_constraintdef(oid) FROM pg_constraint WHERE connamespace = 'public'::regnamespace",
    ],
}


def describe_schema(connection, store):
    def to_line_set(value):  # SQLite keeps the text of CREATE TABLE, whose constraints come in any order
        return frozenset(part.strip() for part in re.split(r"[,\n]", str(value))) - {""}

    rows = [row for query in CATALOG[store] for row in connection.exec_driver_sql(query)]
    column_names = {
        table: [column["name"] for column in inspect(connection).get_columns(table)] for table in metadata.tables
    }
    initial_rows = [connection.execute(table.select()).all() for table in (counters, schema_version.version_table)]
    return {tuple(map(to_line_set, row)) for row in rows}, column_names, initial_rows


def test_the_migrations_give_the_fresh_schema(open_database, store):
    with open_database().open_transaction(writing=True) as connection:
        fresh = describe_schema(connection, store)
        metadata.drop_all(connection)
        schema_version.version_table.drop(connection)
        schema_version.run_migrations(connection)
        assert describe_schema(connection, store) == fresh
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_upgrading_a_released_store_gives_the_fresh_schema(open_database, store, tmp_path):
    restore_project("history", tmp_path)
    database = open_database()
    with database.open_transaction(writing=True) as connection:
        connection.execute(counters.update().values(number=0, stamp=0, place=""))
        upgraded = describe_schema(connection, store)
        metadata.drop_all(connection)
        schema_version.version_table.drop(connection)
        schema_version.create_or_upgrade(database, connection)
        assert upgraded == describe_schema(connection, store)


@pytest.mark.parametrize("create", [False, True])
def test_a_newer_format_is_refused_and_not_modified(open_database, store, create):
    database = open_database()
    with database.open_transaction(writing=True) as connection:
        connection.execute(schema_version.version_table.update().values(version_num="9999"))
        before = describe_schema(connection, store)
    with pytest.raises(InputError, match="format 9999, from a newer release"):
        open_database(create)
    with database.open_transaction() as connection:
        assert describe_schema(connection, store) == before


def test_a_new_store_can_be_opened_concurrently(open_database):
    barrier = threading.Barrier(6)

    def open_and_read(_):
        barrier.wait()
        with open_database().open_transaction() as connection:
            return connection.execute(select(counters.c.id)).all()

    with ThreadPoolExecutor(6) as threads:
        assert list(threads.map(open_and_read, range(6))) == [[(1,)]] * 6


def test_reading_creates_nothing(open_database, tmp_path):
    for _ in range(2):
        database = open_database(create=False)
        assert not database.exists
    with database.open_transaction() as connection, closing(database.create_leadership()) as leadership:
        assert connection.execute(audit.select()).all() == []
        assert not leadership.has_leader()
    assert list(tmp_path.iterdir()) == []
