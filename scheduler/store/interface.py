"""The store interface: a `Store` opens a `Session`, whose repositories run the statements."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import cached_property
from pathlib import Path

from sqlalchemy import Connection

from tidegate.scheduler.model.records import AuditEntry, Rename
from tidegate.scheduler.store.database import Database, Leadership, is_postgres
from tidegate.scheduler.store.reader import Reader
from tidegate.scheduler.store.repositories.identity import IdentityRepository
from tidegate.signals.signal_cache import SignalCache
lazy from tidegate.scheduler.store.renamed_reader import RenamedReader
lazy from tidegate.scheduler.store.repositories.activity import ActivityRepository
lazy from tidegate.scheduler.store.repositories.alerts import AlertRepository
lazy from tidegate.scheduler.store.repositories.detached_attempts import DetachedAttemptRepository
lazy from tidegate.scheduler.store.repositories.history import HistoryRepository
lazy from tidegate.scheduler.store.repositories.log_chunks import LogChunkRepository
lazy from tidegate.scheduler.store.repositories.remote_attempts import RemoteAttemptRepository
lazy from tidegate.scheduler.store.repositories.requests import RequestRepository
lazy from tidegate.scheduler.store.repositories.retention import RetentionRepository
lazy from tidegate.scheduler.store.repositories.summaries import SummaryRepository
lazy from tidegate.scheduler.store.repositories.users import UserRepository
lazy from tidegate.scheduler.store.repositories.worker_claims import WorkerClaimRepository
lazy from tidegate.scheduler.store.writer import Writer


class Session:
    """The repositories of one connection, valid until the block that opened it exits. Each is imported on first use."""

    def __init__(self, database: Database, connection: Connection) -> None:
        self._binding = database, connection
        self.reader = Reader(connection)

    def create_renamed_reader(self, renames: list[Rename], stored_signals: SignalCache) -> Reader:
        """Return a reader that applies `renames` to its results. `stored_signals` uses the stored job names."""
        return RenamedReader(self._binding[1], renames, stored_signals)

    @cached_property
    def activity(self) -> ActivityRepository:
        return ActivityRepository(*self._binding)

    @cached_property
    def alerts(self) -> AlertRepository:
        return AlertRepository(*self._binding)

    @cached_property
    def detached_attempts(self) -> DetachedAttemptRepository:
        return DetachedAttemptRepository(*self._binding)

    @cached_property
    def history(self) -> HistoryRepository:
        return HistoryRepository(*self._binding)

    @cached_property
    def identity(self) -> IdentityRepository:
        return IdentityRepository(*self._binding)

    @cached_property
    def log_chunks(self) -> LogChunkRepository:
        return LogChunkRepository(*self._binding)

    @cached_property
    def remote_attempts(self) -> RemoteAttemptRepository:
        return RemoteAttemptRepository(*self._binding)

    @cached_property
    def requests(self) -> RequestRepository:
        return RequestRepository(*self._binding)

    @cached_property
    def retention(self) -> RetentionRepository:
        return RetentionRepository(*self._binding)

    @cached_property
    def summaries(self) -> SummaryRepository:
        return SummaryRepository(*self._binding)

    @cached_property
    def users(self) -> UserRepository:
        return UserRepository(*self._binding)

    @cached_property
    def worker_claims(self) -> WorkerClaimRepository:
        return WorkerClaimRepository(*self._binding)


class Store:
    """A thread-safe handle on a project's database. A database failure raises `StoreError`."""

    def __init__(self, driver: Database) -> None:
        self.driver = driver  # for this package, tests and benchmarks only
        self.name = driver.name
        self.exists = driver.exists
        self.is_postgres = is_postgres(driver.name)

    @contextmanager
    def open_read_transaction(self) -> Iterator[Session]:
        """Yield a session whose queries all see one snapshot of the database."""
        with self.driver.open_transaction() as connection:
            yield Session(self.driver, connection)

    @contextmanager
    def open_write_transaction(self) -> Iterator[Session]:
        """Yield a session that commits when the block exits, or rolls back on an exception."""
        with self.driver.open_transaction(writing=True) as connection:
            yield Session(self.driver, connection)

    @contextmanager
    def open_fenced_transaction(self, leadership: Leadership) -> Iterator[Session]:
        """Yield a write session, or raise `LeadershipLost`: a deposed leader must not undo its successor's writes."""
        with self.translate_errors(), self.driver.engine.begin() as connection:
            leadership.begin_commit(connection.connection.cursor())
            yield Session(self.driver, connection)

    @contextmanager
    def open_autocommit_session(self) -> Iterator[Session]:
        """Yield a session that commits each statement separately, so a frozen process holds no lock."""
        with self.translate_errors(), self.driver.engine.connect() as connection:
            yield Session(self.driver, connection)

    def create_writer(self, leadership: Leadership) -> Writer:
        """Return the leader's writer, which has a dedicated connection until it is closed."""
        with self.translate_errors():
            connection = self.driver.engine.connect()
            connection.detach()  # from the pool, since the leader's commits change its lock timeout
            return Writer(self.driver, connection, leadership)

    def translate_errors(self) -> AbstractContextManager[None]:
        """Return a context that converts driver errors to `StoreError`, for readers from `Writer.create_reader`."""
        return self.driver.translate_errors()

    def create_leadership(self) -> Leadership:
        """Return a new participant in the leader election, which the caller must close."""
        return self.driver.create_leadership()

    def has_leader(self) -> bool:
        """Return whether any process is the leader."""
        with closing(self.create_leadership()) as leadership:
            return leadership.has_leader()

    def is_service_running(self) -> bool:
        """Return whether a `serve` process is the leader or a standby."""
        with closing(self.create_leadership()) as leadership:
            return leadership.is_service_running()

    def wake_leader(self) -> None:
        """Notify the leader, if there is one, that the store has changed."""
        with closing(self.create_leadership()) as leadership:
            leadership.wake_leader()

    def ensure_id(self, preferred_id: str | None = None) -> str:
        """Return the store ID. A store that has none is assigned `preferred_id`, or a random ID."""
        with self.open_read_transaction() as session:
            if store_id := session.identity.read_store_id():
                return store_id
        with self.open_write_transaction() as session:
            return session.identity.initialize_store_id(preferred_id)

    def insert_audit_entry(self, entry: AuditEntry) -> None:
        """Append `entry` to the audit log in a transaction of its own."""
        with self.open_write_transaction() as session:
            session.requests.insert_audit_entry(entry)

    def is_inside(self, directory: Path) -> bool:
        """Return whether the store is a file under `directory`, and so is moved and copied with it."""
        return Path(self.name).is_relative_to(directory)

    def create_backup(self, target: Path) -> None:
        """Write a consistent copy of a SQLite store to the new file `target`."""
        self.driver.copy_to(target)

    def truncate_log(self) -> None:
        """Remove deleted values from SQLite's write-ahead log."""
        self.driver.truncate_log()

    def close(self) -> None:
        """Close the pooled connections."""
        self.driver.close()
