"""The PostgreSQL driver, for a store that several machines share."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from itertools import batched
from pathlib import Path
from typing import Any

import psycopg
from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    Table,
    Text,
    Update,
    bindparam,
    cast,
    create_engine,
    func,
    literal_column,
    select,
)
from sqlalchemy.dialects import postgresql
from sqlalchemy.dialects.postgresql.base import PGDDLCompiler
from sqlalchemy.engine.interfaces import DBAPICursor

from tidegate.scheduler.model.postgres_url import format_redacted_url, parse_connection_parameters
from tidegate.scheduler.store.database import LOCK_TIMEOUT_SECONDS, Database, Leadership, Row, StoreError, to_json
from tidegate.scheduler.store.postgres.leader_election import LEASE_SECONDS, NOTIFY_RESULTS, PostgresLeadership
from tidegate.scheduler.store.postgres.search_path import parse_search_path, validate_search_path
from tidegate.scheduler.store.tables import metadata
from tidegate.signals.errors import InputError

_MIN_SERVER_VERSION = 14  # the first with idle_session_timeout, which ends a frozen leader's lease
_SESSION_SETTINGS = f"""
    SET synchronous_commit = on;
    SET default_transaction_isolation = 'read committed';
    SET lock_timeout = '{LOCK_TIMEOUT_SECONDS}s'
"""
_BEGIN_READ = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
# A process that freezes with rows locked must not block the others indefinitely.
_BEGIN_WRITE = f"BEGIN; SET LOCAL idle_in_transaction_session_timeout = '{LEASE_SECONDS}s'"
_ROWS_PER_STATEMENT = 2000  # a jsonb value is limited to 256 MB
_SCHEMA_LOCK = int.from_bytes(b"tidegate")

# tables.py declares only `sqlite_where`, since `postgresql_where` would import this dialect in every command.
for index in (*table.indexes for table in metadata.tables.values()):
    index.dialect_options["postgresql"]["where"] = index.dialect_options["sqlite"]["where"]


class _Connection(psycopg.Connection[Any]):
    def rollback(self) -> None:
        # The server rolls back for a broken connection, so a failed rollback is not a second error.
        with suppress(psycopg.OperationalError):
            super().rollback()


class _BytewiseCollationCompiler(PGDDLCompiler):
    """Text sorts as it does in SQLite and Python, whatever the database's locale."""

    def get_column_specification(self, column: Column[Any], **options: Any) -> str:
        specification: str = super().get_column_specification(column, **options)  # type: ignore[no-untyped-call]
        return f'{specification} COLLATE "C"' if isinstance(column.type, Text) else specification


class PostgresDatabase(Database):
    """Writers are not serialized as they are in SQLite, so each must compare and set within a statement."""

    def __init__(self, url: str) -> None:
        self._parameters = parse_connection_parameters(url)
        self.name = format_redacted_url(self._parameters)
        self.requested_schemas = parse_search_path(self._parameters.get("options", ""))
        self.engine = create_engine(
            "postgresql+psycopg://",
            creator=self.connect,
            paramstyle="format",
            pool_pre_ping=True,
            max_overflow=-1,
            use_native_hstore=False,
        )
        self.engine.dialect.ddl_compiler = _BytewiseCollationCompiler

    def connect(self) -> psycopg.Connection[Any]:
        """Return a new autocommit connection outside the pool."""
        connection = _Connection.connect(autocommit=True, **self._parameters)
        try:
            self._validate_server(connection.info)
            connection.execute(_SESSION_SETTINGS)
        except BaseException:
            connection.close()
            raise
        return connection

    def build_insert(self, table: Table) -> postgresql.Insert:
        """Return an INSERT into `table` that supports ON CONFLICT."""
        return postgresql.insert(table)

    def bind_row_values(self, columns: Iterable[Column[Any]]) -> list[ColumnElement[Any]]:
        """Return the elements of each row in one JSON parameter, since every statement has a cost on both sides."""
        rows = func.jsonb_array_elements(cast(bindparam("rows", type_=Text), postgresql.JSONB)).table_valued("value")
        return [
            cast(rows.c.value.op("->>")(literal_column(str(index))), column.type)
            for index, column in enumerate(columns)
        ]

    def build_bulk_insert(self, table: Table, columns: Iterable[Column[Any]]) -> postgresql.Insert:
        """Return an INSERT of all rows."""
        columns = list(columns)
        return postgresql.insert(table).from_select(columns, select(*self.bind_row_values(columns)))

    def encode_rows(self, rows: Sequence[Row], key_length: int = 0) -> Sequence[Row]:
        """Return `rows` as JSON, which has no binary values or infinities. One upsert may not change a row twice."""
        unique_rows = {row[:key_length]: row for row in rows}.values() if key_length else rows
        return [(to_json(chunk),) for chunk in batched(unique_rows, _ROWS_PER_STATEMENT, strict=False)]

    def prepare_result_report(self, statement: Update) -> Callable[[DBAPICursor, Sequence[Row]], None]:
        """Return a function that executes `statement`, with a notification that is sent when it commits."""
        sql = self.compile_sql(statement.returning(literal_column(NOTIFY_RESULTS)))

        def report_results(cursor: DBAPICursor, rows: Sequence[Row]) -> None:
            for parameters in self.encode_rows(rows):
                cursor.execute(sql, parameters)

        return report_results

    def create_leadership(self) -> Leadership:
        """Return a leader election that uses advisory locks and a lease."""
        return PostgresLeadership(self, self.connect)

    def open_pipeline(self, cursor: DBAPICursor) -> AbstractContextManager[object]:
        """Return a context in which statements are sent without waiting for their results."""
        connection: psycopg.Connection[Any] = cursor.connection
        return connection.pipeline()

    def lock_schema(self, connection: Connection) -> None:
        """Take the advisory lock that serializes migrations, until the transaction ends."""
        # Loading Alembic, or reading the source of `migrate-store`, leaves the transaction idle for some time.
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '5min'")
        connection.exec_driver_sql("SET LOCAL statement_timeout = 0")
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_SCHEMA_LOCK})")

    def validate_search_path(self, connection: Connection) -> None:
        """Raise `InputError` unless `connection` reaches the schema that the URL names."""
        validate_search_path(connection, self.name, self.requested_schemas)

    def truncate_log(self) -> None:
        """Do nothing, because the server manages its write-ahead log."""

    def copy_to(self, target: Path) -> None:
        """Raise InputError, because PostgreSQL is backed up with pg_dump."""
        raise InputError("`backup` copies a SQLite store; for PostgreSQL, use pg_dump")

    def translate_error(self, error: BaseException | None) -> StoreError:
        """Return a StoreError with the first line of `error`."""
        # Later lines quote the statement or the row, or repeat the failure for each address of the host.
        cause = " ".join(str(error).strip().partition("\n")[0].split())
        is_unreachable = isinstance(error, psycopg.OperationalError) and error.sqlstate is None
        advice = "; check that the server is running and that the URL is right" if is_unreachable else ""
        return StoreError(f"cannot use the database {self.name}: {cause}{advice}")

    def _begin_transaction(self, connection: Connection, writing: bool) -> None:
        connection.exec_driver_sql(_BEGIN_WRITE if writing else _BEGIN_READ)

    def _validate_server(self, server: psycopg.ConnectionInfo) -> None:
        if (version := server.server_version // 10_000) < _MIN_SERVER_VERSION:
            raise InputError(f"{self.name} is on PostgreSQL {version}; Tidegate needs {_MIN_SERVER_VERSION} or later")
        if (encoding := server.parameter_status("server_encoding")) not in ("UTF8", "SQL_ASCII"):
            raise InputError(
                f"the database {self.name} is in {encoding}, which cannot hold all text; "
                "make one with `createdb --encoding UTF8 --template template0`"
            )
