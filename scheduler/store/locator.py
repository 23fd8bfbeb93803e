"""Resolves a database URL to a store, which it can identify, open, or migrate to PostgreSQL."""

import threading
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct
from sqlalchemy import make_url
from sqlalchemy.exc import ArgumentError

from tidegate.scheduler.store import schema_version
from tidegate.scheduler.store.database import Database, is_postgres
from tidegate.scheduler.store.interface import Store
from tidegate.scheduler.store.repositories.identity import peek_sqlite_value, peek_store_id
from tidegate.scheduler.store.sqlite.migration_marker import get_marker_path, read_destination
from tidegate.scheduler.store.tables import deployment
from tidegate.signals.errors import InputError, TidegateError
lazy from tidegate.scheduler.store.postgres import bulk_copy
lazy from tidegate.scheduler.store.sqlite.database import SqliteDatabase

if TYPE_CHECKING:
    from tidegate.scheduler.store.postgres.database import PostgresDatabase

_MISSING_DRIVER = "PostgreSQL needs the `postgres` extra: pip install '.[postgres]' in a copy of the repository"


class MigrationResult(Struct):
    """The result of `migrate-store`."""

    source: str
    target: str  # with no password
    rows: dict[str, int]  # the row count of each table


class StoreLocator:
    """A store that may not exist yet. With no `url`, it is the default SQLite file in `state_directory`."""

    def __init__(self, url: str | None, project_directory: Path, state_directory: Path) -> None:
        self._postgres_url = url if is_postgres(url) else None
        self.is_postgres = self._postgres_url is not None
        self.default_file = state_directory / "tidegate.db"
        file_name = _parse_sqlite_file_name(url) if url and not self.is_postgres else None
        self.sqlite_file = project_directory / file_name if file_name else self.default_file

    def format_postgres_address(self) -> str:
        """Return the redacted URL with its schema, or "" for SQLite."""
        if self._postgres_url is None:
            return ""
        with closing(create_postgres_database(self._postgres_url)) as database:
            return database.name + (f" (schema {database.requested_schemas[0]})" if database.requested_schemas else "")

    def is_default_store_migrated(self) -> bool:
        """Return whether `migrate-store` has copied the default SQLite file to PostgreSQL."""
        return get_marker_path(self.default_file).exists()

    def peek_store_id(self) -> str | None:
        """Return the store ID, "" if it has none, or None if there is no store. This creates and upgrades nothing."""
        if self._postgres_url is None:
            return peek_sqlite_value(self.sqlite_file, deployment.c.name)
        with (
            closing(create_postgres_database(self._postgres_url)) as database,
            database.open_transaction() as connection,
        ):
            database.validate_search_path(connection)
            return peek_store_id(connection)

    def probe_latest_revision(self, timeout_seconds: float) -> bool:
        """Return whether the store answers within `timeout_seconds` and needs no upgrade. This changes nothing."""
        database = create_postgres_database(self._postgres_url) if self._postgres_url else None
        revisions: list[str | None] = []

        def read_revision() -> None:
            with suppress(TidegateError, OSError):
                if database is None:
                    revisions.append(peek_sqlite_value(self.sqlite_file, schema_version.version_table.c.version_num))
                else:
                    with closing(database):
                        revisions.append(schema_version.get_revision(database))

        # The drivers' timeouts cover neither name resolution nor a frozen server.
        thread = threading.Thread(target=read_revision, name="store probe", daemon=True)
        thread.start()
        thread.join(timeout_seconds)
        return revisions == [schema_version.REVISIONS[-1]]

    def open_store(self, create: bool) -> Store:
        """Return the store at the latest revision. Without `create`, a missing store is read as an empty one."""
        if self._postgres_url is None:
            return Store(SqliteDatabase(self.sqlite_file, create))
        database = create_postgres_database(self._postgres_url)
        with ExitStack() as cleanup:
            cleanup.callback(database.close)
            revision = schema_version.get_revision(database)
            if revision is None:
                self._reject_if_history_is_elsewhere(database)
                if not create:
                    placeholder = SqliteDatabase(self.sqlite_file, create=False)
                    placeholder.name = database.name
                    return Store(placeholder)
            if revision != schema_version.REVISIONS[-1]:
                schema_version.upgrade_schema(database)
            cleanup.pop_all()
        return Store(database)

    def migrate_to_postgres(self, url: str) -> MigrationResult:
        """Copy `sqlite_file` to `url` atomically, and return the row counts. The file is refused from then on."""
        path = self.sqlite_file
        if not is_postgres(url):
            raise InputError("--to must be a PostgreSQL URL, such as postgresql://user@host/name")
        if not path.exists():
            raise InputError(f"there is no SQLite store to move: {path} does not exist. Just set `database` to the URL")
        with (
            closing(create_postgres_database(url)) as target,
            closing(SqliteDatabase(path, create=False)) as source,
            closing(source.create_leadership()) as leadership,
        ):
            if leadership.is_service_running() or not leadership.acquire(lambda: None):
                raise InputError(
                    f"a scheduler is using {path}; stop it first. Running steps continue, and are adopted later"
                )
            return MigrationResult(source.name, target.name, bulk_copy.copy_store(source, target))

    def _reject_if_history_is_elsewhere(self, empty_database: Database) -> None:
        if (marker := get_marker_path(self.sqlite_file)).exists():
            raise InputError(
                f"the database {empty_database.name} is empty, and this project's store was moved to "
                f"{read_destination(marker)}. Check the URL; to start with an empty history, delete {marker}"
            )
        if self.sqlite_file.exists():
            raise InputError(
                f"the database {empty_database.name} is empty, and this project's history is in {self.sqlite_file}. "
                "Copy it with `tidegate migrate-store --to URL`, or move that file away to start with an empty history"
            )


def create_postgres_database(url: str) -> PostgresDatabase:
    """Return an unconnected driver for `url`, or raise `InputError` if psycopg is not installed."""
    try:
        from tidegate.scheduler.store.postgres.database import PostgresDatabase
    except ImportError as error:
        raise InputError(f"{_MISSING_DRIVER} ({error})") from None
    return PostgresDatabase(url)


def _parse_sqlite_file_name(url: str) -> str | None:
    try:
        parsed = make_url(url)
    except ArgumentError, ValueError:
        raise InputError("the database is not a URL; write it as postgresql://user@host/name") from None
    if parsed.get_backend_name() != "sqlite":
        raise InputError(f"the database must be SQLite or PostgreSQL, not {parsed.get_backend_name()}")
    return parsed.database
