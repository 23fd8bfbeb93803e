"""Copies every table of a SQLite store into an empty PostgreSQL database."""

from sqlalchemy import Connection, Table, func, select

from tidegate.scheduler.store import schema_version
from tidegate.scheduler.store.database import Database, StoreError
from tidegate.scheduler.store.sqlite.database import SqliteDatabase
from tidegate.scheduler.store.sqlite.migration_marker import get_marker_path, mark_as_moved
from tidegate.scheduler.store.tables import counters, metadata
from tidegate.signals.errors import InputError


def copy_store(source: SqliteDatabase, target: Database) -> dict[str, int]:
    """Copy all rows, mark `source` as migrated, and return the row count of each table."""
    marker = get_marker_path(source.path)
    # The write lock blocks new requests, which would not be copied.
    with source.open_transaction(writing=True) as source_connection:
        try:
            with target.open_transaction(writing=True) as target_connection:
                row_counts = _copy_tables(source_connection, target, target_connection)
                mark_as_moved(marker, target.name)  # before the commit, so that no crash leaves two usable copies
        except StoreError as error:
            if not marker.exists():
                raise
            raise StoreError(
                f"{error}\nThe copy may or may not have been committed. If that database is empty, delete {marker} "
                "and try again"
            ) from error
    return row_counts


def _copy_tables(source: Connection, database: Database, target: Connection) -> dict[str, int]:
    schema_version.create_or_upgrade(database, target)
    _require_empty_database(database, target)
    names = ", ".join(map(target.dialect.identifier_preparer.format_table, metadata.sorted_tables))
    target.exec_driver_sql(f"LOCK TABLE {names}")
    _require_empty_database(database, target)  # the first check avoids locking a store that is in use
    target.execute(counters.delete())

    row_counts = {}
    for table in metadata.sorted_tables:
        _copy_table(table, source, target)
        row_counts[table.name], copied = _count_rows(table, source), _count_rows(table, target)
        if copied != row_counts[table.name]:
            raise StoreError(f"copied only {copied} of {row_counts[table.name]} rows of {table.name}; rolled back")
        if (serial := table.autoincrement_column) is not None:
            target.execute(select(func.setval(func.pg_get_serial_sequence(table.name, serial.name), func.max(serial))))
    target.exec_driver_sql(f"ANALYZE {names}")
    return row_counts


def _require_empty_database(database: Database, target: Connection) -> None:
    # Even an idle scheduler has left a row, in `lease`.
    for table in metadata.sorted_tables:
        if table is not counters and target.scalar(select(table.select().exists())):
            raise InputError(
                f"the database {database.name} is in use already (its table {table.name} has rows); "
                "make an empty one with `createdb`"
            )


def _copy_table(table: Table, source: Connection, target: Connection) -> None:
    quote = target.dialect.identifier_preparer.quote
    columns = ", ".join(quote(column.name) for column in table.c)
    with target.connection.cursor().copy(f"COPY {quote(table.name)} ({columns}) FROM STDIN") as copy:
        for row in source.execute(table.select()):
            copy.write_row(row)


def _count_rows(table: Table, connection: Connection) -> int:
    return connection.execute(select(func.count()).select_from(table)).scalar_one()
