"""Leadership of a PostgreSQL store.

The lease is an advisory lock, held by a session that the server ends once it has been idle for `LEASE_SECONDS`.
A crash releases it immediately and a freeze soon after, and no two clocks are compared. The lock only elects the
leader. The term is the fencing token: each commit checks it, and keeps its row locked until the commit ends.
"""

import math
import os
import select
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from functools import lru_cache
from typing import Any

import psycopg
from sqlalchemy.engine.interfaces import DBAPICursor
from sqlalchemy.exc import DBAPIError

from tidegate.scheduler.store.database import LEADER_LOCK_TIMEOUT_SECONDS, Batch, Database, LeadershipLost
from tidegate.signals.errors import TidegateError

Session = psycopg.Connection[Any]

LEASE_SECONDS = 6
NOTIFY_RESULTS = "pg_notify('tidegate', 'results')"  # a notification with no payload announces a request
_RENEWAL_SECONDS = 1.0

# Locks are keyed by the table too, so that stores in different schemas of one database do not conflict.
_LOCK_NAMESPACE = "'lease'::regclass::int"
_LEADER, _SERVICE = 1, 2
_LOCKS = "pg_locks WHERE granted AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
_IS_HELD = (
    f"SELECT EXISTS (SELECT FROM {_LOCKS} AND locktype = 'advisory' AND classid = 'lease'::regclass AND objid = %s)"
)
_COMMITS = f"SELECT pid FROM {_LOCKS} AND relation = 'lease'::regclass AND mode = 'RowShareLock'"
_SET_IDLE_TIMEOUT = f"SET idle_session_timeout = '{LEASE_SECONDS}s'"
_LOCK_SETTING = f"lock_timeout = '{LEADER_LOCK_TIMEOUT_SECONDS}s'"
_TRY_LEADER_LOCK = f"SELECT pg_try_advisory_lock({_LOCK_NAMESPACE}, {_LEADER})"
_LOCK_SERVICE = f"SELECT pg_advisory_lock_shared({_LOCK_NAMESPACE}, {_SERVICE})"
_NOTIFY_LEADER = "NOTIFY tidegate"
# No server timeout covers a client that froze in the middle of a pipeline.
_TERMINATE_COMMITS = f"SELECT pg_terminate_backend(pid) FROM ({_COMMITS}) AS commits"
_NEXT_TERM = "INSERT INTO lease VALUES (1, 1) ON CONFLICT (id) DO UPDATE SET term = lease.term + 1 RETURNING term"
_COMMIT_IS_STALLED = f"""
    SELECT EXISTS (
        SELECT FROM pg_stat_activity WHERE pid IN ({_COMMITS}) AND wait_event = 'ClientRead'
        AND state_change < now() - interval '{LEASE_SECONDS}s'
    )
"""


class PostgresLeadership:
    def __init__(self, database: Database, connect: Callable[[], Session]) -> None:
        self._connect = connect
        self._database = database
        self._term: _Term | None = None
        self._raw_cursor: psycopg.RawCursor[Any] | None = None
        self._service: _ServiceRegistration | None = None

    def acquire(self, on_wake: Callable[[], None], on_results: Callable[[], None] | None = None) -> bool:
        """Try to take the leader lock and begin a term. Return whether this process is now the leader."""
        if self.has_leader():  # a standby polls often, and this needs no new connection
            return False
        with self._database.translate_errors(), ExitStack() as cleanup:
            session = cleanup.enter_context(closing(self._connect()))
            session.execute(f"{_SET_IDLE_TIMEOUT}; SET {_LOCK_SETTING}; LISTEN tidegate")
            requested_at = _read_boot_clock()
            if not _fetch_value(session, _TRY_LEADER_LOCK):
                return False
            session.execute(_TERMINATE_COMMITS)
            try:
                term_number = _fetch_value(session, _NEXT_TERM)
            except psycopg.errors.LockNotAvailable:  # the last leader began one more commit
                return False
            self._term = _Term(session, term_number, requested_at, on_wake, on_results or on_wake)
            cleanup.pop_all()
        return True

    def release(self) -> None:
        """End the current term, if there is one."""
        term, self._term = self._term, None
        if term:
            term.close()

    def confirm_held(self) -> None:
        """Raise LeadershipLost if the lease has expired."""
        if self._term is None or not self._term.is_live():
            raise self._build_lost_error("its lease has ended")

    def begin_commit(self, cursor: DBAPICursor) -> None:
        """Begin a transaction that is fenced by the current term."""
        cursor.execute(f"BEGIN; SET LOCAL {_LOCK_SETTING}; {self._build_fence(cursor)}")
        while cursor.nextset():
            pass
        if cursor.rowcount != 1:
            raise self._build_lost_error("another has taken over")

    def try_commit_at_once(self, cursor: DBAPICursor, batches: Sequence[Batch]) -> bool:
        """Commit `batches` as one fenced statement, which takes one round trip, if each is executed once."""
        if any(len(rows) != 1 for _, rows in batches):
            return False
        sql = _combine_writes(tuple(sql for sql, _ in batches), self._build_fence(cursor))
        if self._raw_cursor is None or self._raw_cursor.connection is not cursor.connection:
            cursor.execute(f"SET {_LOCK_SETTING}")  # the writer's connection is not pooled
            self._raw_cursor = psycopg.RawCursor(cursor.connection)
        try:
            self._raw_cursor.execute(sql, [value for _, (row,) in batches for value in row])
        except psycopg.errors.DivisionByZero:
            raise self._build_lost_error("another has taken over") from None
        return True

    def has_leader(self) -> bool:
        """Return whether any session holds the leader lock."""
        return self._is_held(_LEADER)

    def wake_leader(self) -> None:
        """Send the leader a NOTIFY."""
        # A lost notification is harmless: the change is stored, and the leader also polls.
        with suppress(DBAPIError), self._database.engine.connect() as connection:
            connection.exec_driver_sql(_NOTIFY_LEADER)

    def register_service(self) -> None:
        """Hold the service lock until `close`."""
        with self._database.translate_errors():
            self._service = _ServiceRegistration(self._connect)

    def is_service_running(self) -> bool:
        """Return whether any session holds the service lock."""
        return self._is_held(_SERVICE)

    def close(self) -> None:
        """Release the leader lock and the service lock."""
        self.release()
        service, self._service = self._service, None
        if service:
            service.close()

    def _build_fence(self, cursor: DBAPICursor) -> str:
        """Return a query that locks the current term's row, and has no row once another leader has taken over."""
        self.confirm_held()
        assert self._term is not None
        connection: Session = cursor.connection
        if connection.closed:  # the last commit may or may not have arrived, and only the store knows
            raise self._build_lost_error("its connection broke")
        return f"SELECT FROM lease WHERE term = {self._term.number} FOR SHARE"

    def _is_held(self, lock: int) -> bool:
        with self._database.translate_errors(), self._database.engine.connect() as connection:
            return bool(connection.exec_driver_sql(_IS_HELD, (lock,)).scalar_one())

    def _build_lost_error(self, cause: str) -> LeadershipLost:
        return LeadershipLost(f"this scheduler no longer leads {self._database.name}: {cause}")


class _KeepaliveSession(ABC):
    """A thread that keeps a session from idling, and releases its locks on `close`."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._stop_event = os.eventfd(0)
        self._thread = threading.Thread(target=self._run, args=(os.dup(self._stop_event),), name="lease", daemon=True)
        self._thread.start()

    def close(self) -> None:
        os.eventfd_write(self._stop_event, 1)
        os.close(self._stop_event)
        self._thread.join(timeout=1)  # a server that does not answer will end the session itself

    @abstractmethod
    def _run_keepalive(self, poller: select.poll, stop_event: int) -> None:
        """Run until the eventfd `stop_event`, which is registered with `poller`, is readable."""

    def _run(self, stop_event: int) -> None:
        poller = select.poll()
        poller.register(stop_event, select.POLLIN)
        try:
            self._run_keepalive(poller, stop_event)
        finally:
            os.close(stop_event)
            # Closing would release the locks too, but only some time after it returned.
            with suppress(psycopg.Error), closing(self._session):
                self._session.execute("SELECT pg_advisory_unlock_all()")


class _Term(_KeepaliveSession):
    def __init__(
        self,
        session: Session,
        term_number: int,
        renewed_at: float,
        on_wake: Callable[[], None],
        on_results: Callable[[], None],
    ) -> None:
        self.number = term_number
        self._renewed_at = renewed_at
        self._on_wake, self._on_results = on_wake, on_results
        session.add_notify_handler(lambda notification: self._handle_notification(bool(notification.payload)))
        super().__init__(session)

    def is_live(self) -> bool:
        """Return whether the lease is valid. Its timer starts before the server's, so it expires here first."""
        return _read_boot_clock() < self._renewed_at + LEASE_SECONDS

    def _run_keepalive(self, poller: select.poll, stop_event: int) -> None:
        poller.register(self._session, select.POLLIN)
        with suppress(psycopg.Error):
            while stop_event not in dict(poller.poll(_RENEWAL_SECONDS * 1000)):
                if (now := _read_boot_clock()) < self._renewed_at + _RENEWAL_SECONDS:
                    self._read_notifications()
                elif self.is_live() and not _fetch_value(self._session, _COMMIT_IS_STALLED):
                    self._renewed_at = now
                else:
                    break
        self._renewed_at = -math.inf
        self._on_wake()

    def _read_notifications(self) -> None:
        connection = self._session.pgconn
        connection.consume_input()
        while notification := connection.notifies():
            self._handle_notification(bool(notification.extra))

    def _handle_notification(self, has_payload: bool) -> None:
        (self._on_results if has_payload else self._on_wake)()


class _ServiceRegistration(_KeepaliveSession):
    """Unlike a term, it reconnects automatically after a freeze or a restart of the server."""

    def __init__(self, connect: Callable[[], Session]) -> None:
        self._connect = connect
        super().__init__(self._connect_and_register())

    def _connect_and_register(self) -> Session:
        session = self._connect()
        session.execute(f"{_SET_IDLE_TIMEOUT}; {_LOCK_SERVICE}; {_NOTIFY_LEADER}")
        return session

    def _run_keepalive(self, poller: select.poll, stop_event: int) -> None:
        while not poller.poll(_RENEWAL_SECONDS * 1000):
            try:
                self._session.execute("SELECT")
            except psycopg.Error:
                self._session.close()
                with suppress(psycopg.Error, TidegateError):
                    self._session = self._connect_and_register()


@lru_cache
def _combine_writes(statements: tuple[str, ...], fence: str) -> bytes:
    """Return one statement with numbered parameters. psycopg would parse the placeholders of a long one each time."""
    writes = ", ".join(f"write_{index} AS ({sql})" for index, sql in enumerate(statements))
    writes %= tuple(f"${number + 1}" for number in range(writes.count("%s")))
    # The main query runs before the writes. If `fence` has no row it divides by zero, so nothing is committed.
    return f"WITH {writes} SELECT 1 / count(*) FROM ({fence}) AS fence".encode()


def _fetch_value(session: Session, query: str) -> Any:
    return session.execute(query).fetchall()[0][0]


def _read_boot_clock() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)  # unlike the monotonic clock, it counts a suspension
