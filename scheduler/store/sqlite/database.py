"""The default store: one SQLite file, in WAL mode and synced on every commit."""

import fcntl
import os
import sqlite3
import tempfile
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    QueuePool,
    StaticPool,
    Table,
    Update,
    bindparam,
    create_engine,
    literal_column,
)
from sqlalchemy.dialects import sqlite
from sqlalchemy.engine.interfaces import DBAPICursor

from tidegate.scheduler.store import schema_version
from tidegate.scheduler.store.database import LOCK_TIMEOUT_SECONDS, Database, Leadership, Row
from tidegate.scheduler.store.sqlite.leader_election import RESULTS_BYTE, FileLeadership, open_private_file
from tidegate.scheduler.store.sqlite.migration_marker import get_marker_path, reject_if_moved
from tidegate.signals.errors import InputError

_MIN_SQLITE_VERSION = (3, 35)  # the first with RETURNING
_CHECKPOINT_TIMEOUT_MILLISECONDS = 500  # writers are blocked meanwhile

# These change no value. Without them, sqlite3 searches for an adapter each time that it binds one.
sqlite3.register_adapter(type(None), dict[None, None]().get)
sqlite3.register_adapter(bool, int)


class SqliteDatabase(Database):
    def __init__(self, path: Path, create: bool) -> None:
        if sqlite3.sqlite_version_info < _MIN_SQLITE_VERSION and (create or path.exists()):
            raise InputError(
                f"this Python uses SQLite {sqlite3.sqlite_version}, and Tidegate needs "
                f"{'.'.join(map(str, _MIN_SQLITE_VERSION))} or newer; use a Python with a newer SQLite, or PostgreSQL"
            )
        self.path = path
        self.name = str(path)
        self._marker = get_marker_path(path)
        reject_if_moved(self._marker)
        self.exists = create or path.exists()
        if self.exists:
            self.engine = create_engine(
                "sqlite://", creator=self._open_connection, poolclass=QueuePool, max_overflow=-1
            )
            self._prepare_file()
        else:
            memory_connection = self._open_connection()
            self.engine = create_engine("sqlite://", creator=lambda: memory_connection, poolclass=StaticPool)
            # A placeholder is replaced without `close`, since other threads may still read it.
            weakref.finalize(self.engine, memory_connection.close)
            schema_version.upgrade_schema(self)

    def build_insert(self, table: Table) -> sqlite.Insert:
        """Return an INSERT into `table` that supports ON CONFLICT."""
        return sqlite.insert(table)

    def bind_row_values(self, columns: Iterable[Column[Any]]) -> list[ColumnElement[Any]]:
        """Return numbered parameters, since the statement is executed once for each row."""
        return [literal_column(f"?{number}") for number, _ in enumerate(columns, 1)]

    def build_bulk_insert(self, table: Table, columns: Iterable[Column[Any]]) -> sqlite.Insert:
        """Return an INSERT of one row."""
        return sqlite.insert(table).values({column: bindparam(column.name) for column in columns}).inline()

    def prepare_result_report(self, statement: Update) -> Callable[[DBAPICursor, Sequence[Row]], None]:
        """Return a function that executes `statement`, and then writes to the leader's named pipe."""
        sql, leadership = self.compile_sql(statement), FileLeadership(self.path)

        def report_results(cursor: DBAPICursor, rows: Sequence[Row]) -> None:
            cursor.executemany(sql, rows)
            leadership.wake_leader(RESULTS_BYTE)

        return report_results

    def create_leadership(self) -> Leadership:
        """Return a leader election that uses file locks."""
        return FileLeadership(self.path)

    def lock_schema(self, connection: Connection) -> None:
        """Do nothing, because SQLite already serializes write transactions."""

    def truncate_log(self) -> None:
        """Truncate the write-ahead log, unless a long transaction is using it."""
        with self.translate_errors(), closing(self._open_connection()) as connection:
            connection.execute(f"PRAGMA busy_timeout = {_CHECKPOINT_TIMEOUT_MILLISECONDS}")
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def copy_to(self, target: Path) -> None:
        """Write a consistent copy of the database to `target`, which must not exist."""
        if not self.exists:
            raise InputError(f"there is nothing to back up yet: {self.name} does not exist")
        if not target.parent.is_dir():
            raise InputError(f"there is no directory {target.parent}")
        if target.exists():
            raise InputError(f"{target} already exists; give a new name, so that no backup is overwritten")
        with tempfile.NamedTemporaryFile(dir=target.parent, prefix=f".{target.name}.") as temporary_file:
            with (
                self.translate_errors(),
                closing(self._open_connection()) as source,
                closing(sqlite3.connect(temporary_file.name)) as copy,
            ):
                source.backup(copy)
                # After a restore, the attempts that were running must not be treated as never started.
                copy.execute("UPDATE counters SET place = ''")
                copy.commit()
                copy.execute("VACUUM")  # free pages may contain deleted values
            os.link(temporary_file.name, target)

    def _begin_transaction(self, connection: Connection, writing: bool) -> None:
        # A deferred transaction that reads and then writes fails immediately when busy, despite the timeout.
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writing else "BEGIN")
        reject_if_moved(self._marker)  # it may have been open, or waiting for the lock, during `migrate-store`

    def _open_connection(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self.path if self.exists else ":memory:",
            timeout=LOCK_TIMEOUT_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA fullfsync = ON")  # on macOS, a plain fsync does not reach the disk
        connection.execute("PRAGMA secure_delete = ON")  # a pruned definition may contain a secret
        return connection

    def _prepare_file(self) -> None:
        if self.path.exists() and schema_version.get_revision(self) == schema_version.REVISIONS[-1]:
            return
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # The busy timeout does not cover the switch to WAL, so a file lock serializes the creation of a store.
        lock = open_private_file(self.path.with_suffix(".setup"))
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            with self.translate_errors(), self.engine.connect() as connection:
                self.path.chmod(0o600)  # before WAL, whose files copy the mode
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            schema_version.upgrade_schema(self)
        finally:
            os.close(lock)
