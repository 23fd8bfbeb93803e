"""The driver interface that the SQLite and PostgreSQL backends implement."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, TypeGuard

import msgspec
from sqlalchemy import ClauseElement, Column, ColumnElement, Connection, Engine, Table, Update, bindparam
from sqlalchemy.engine.interfaces import DBAPICursor
from sqlalchemy.exc import DBAPIError
lazy from sqlalchemy.dialects import postgresql, sqlite

from tidegate.signals.errors import TidegateError

# The leader's timeout is shorter, since it retries a commit and must stay responsive to signals meanwhile.
LOCK_TIMEOUT_SECONDS = 10
LEADER_LOCK_TIMEOUT_SECONDS = 1

type Row = tuple[Any, ...]
type Batch = tuple[str, Sequence[Row]]  # SQL, and the parameters of each execution

_MAX_BOUND_NAMES = 30_000  # SQLite takes at most 32,766 parameters
_POSTGRES_SCHEME = re.compile(r"postgres(ql)?(\+\w+)?://")


class StoreError(TidegateError):
    """The database could not be read or written."""


class LeadershipLost(TidegateError):
    """Another scheduler has taken over, so this one may write nothing."""


class Leadership(Protocol):
    """One participant in the election of a store's single scheduler. A crash releases the leadership."""

    def acquire(self, on_wake: Callable[[], None], on_results: Callable[[], None] | None = None) -> bool:
        """Try once, and return whether it succeeded.

        Until `release`, a thread calls `on_wake` on `wake_leader`, and `on_results` when a worker has stored results.
        """

    def release(self) -> None:
        """Release the leadership, if it is held."""

    def confirm_held(self) -> None:
        """Raise `LeadershipLost` if the lease may have expired. This makes no round trip."""

    def begin_commit(self, cursor: DBAPICursor) -> None:
        """Begin the leader's write transaction on `cursor`, or raise `LeadershipLost`."""

    def try_commit_at_once(self, cursor: DBAPICursor, batches: Sequence[Batch]) -> bool:
        """Commit `batches` in any order as the leader, or return False if they need `begin_commit`."""

    def has_leader(self) -> bool:
        """Return whether any process is the leader."""

    def wake_leader(self) -> None:
        """Notify the leader, if there is one."""

    def register_service(self) -> None:
        """Make `is_service_running` true in every process until `close`."""

    def is_service_running(self) -> bool:
        """Return whether a `serve` process is the leader or a standby."""

    def close(self) -> None:
        """Release the leadership and the service registration."""


class Database(ABC):
    engine: Engine  # uses positional parameters, and autocommit outside an explicit transaction
    name: str  # for messages, so it has no password
    exists = True  # False for the empty placeholder of a store that was never created

    @abstractmethod
    def build_insert(self, table: Table) -> sqlite.Insert | postgresql.Insert:
        """Return an INSERT that supports ON CONFLICT."""

    @abstractmethod
    def bind_row_values(self, columns: Iterable[Column[Any]]) -> list[ColumnElement[Any]]:
        """Return an expression for each of `columns`, for a bulk statement: one that applies to many rows of values.

        That statement may have no other parameter, and is executed with the result of `encode_rows`.
        """

    @abstractmethod
    def build_bulk_insert(self, table: Table, columns: Iterable[Column[Any]]) -> sqlite.Insert | postgresql.Insert:
        """Return a bulk statement that inserts the values of `columns`, and supports ON CONFLICT."""

    def encode_rows(self, rows: Sequence[Row], key_length: int = 0) -> Sequence[Row]:
        """Return the parameter sets of a bulk statement. The first `key_length` values identify a row."""
        return rows

    @abstractmethod
    def prepare_result_report(self, statement: Update) -> Callable[[DBAPICursor, Sequence[Row]], None]:
        """Return a function that executes the bulk `statement` with rows, and then has the leader call `on_results`."""

    def compile_sql(self, statement: ClauseElement) -> str:
        """Return `statement` as the driver's SQL."""
        return str(statement.compile(self.engine))

    @abstractmethod
    def create_leadership(self) -> Leadership:
        """Return a new participant in the leader election."""

    @abstractmethod
    def _begin_transaction(self, connection: Connection, writing: bool) -> None: ...

    def open_pipeline(self, cursor: DBAPICursor) -> AbstractContextManager[object]:
        """Return a context in which statements need not wait for replies. None runs after one that fails."""
        return nullcontext()

    @abstractmethod
    def lock_schema(self, connection: Connection) -> None:
        """Exclude other schema changes until the write transaction of `connection` ends."""

    @abstractmethod
    def truncate_log(self) -> None:
        """Empty the write-ahead log, which contains earlier versions of pages, if the backend allows that."""

    @abstractmethod
    def copy_to(self, target: Path) -> None:
        """Write a consistent snapshot to the new file `target`, which appears atomically."""

    @contextmanager
    def open_transaction(self, writing: bool = False) -> Iterator[Connection]:
        """Yield a connection in a transaction. A read transaction sees one snapshot throughout."""
        with self.translate_errors(), self.engine.begin() as connection:
            self._begin_transaction(connection, writing)
            yield connection

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Convert driver errors in the block to `StoreError`."""
        try:
            yield
        except DBAPIError as error:
            raise self.translate_error(error.orig) from error
        except self.engine.dialect.loaded_dbapi.Error as error:
            raise self.translate_error(error) from error

    def translate_error(self, error: BaseException | None) -> StoreError:
        """Return the `StoreError` for the driver's `error`."""
        return StoreError(f"cannot use the database {self.name}: {str(error).strip()}")

    def close(self) -> None:
        """Close the pooled connections."""
        self.engine.dispose()


class Repository:
    """The statements on one subject. They run in the current transaction of `connection`."""

    def __init__(self, database: Database, connection: Connection) -> None:
        self._database = database
        self._connection = connection

    def _fetch_rows(self, sql: str, parameters: Sequence[object] = ()) -> Sequence[Any]:
        """Return the rows of compiled `sql`. It bypasses SQLAlchemy, for statements that run for every attempt."""
        self._cursor.execute(sql, parameters)
        return self._cursor.fetchall()

    @cached_property
    def _cursor(self) -> DBAPICursor:
        return self._connection.connection.cursor()


def match_names(column: ColumnElement[str], names: Collection[str]) -> ColumnElement[bool]:
    """Return the condition that `column` is in `names`, which may be more than a statement can have parameters."""
    return column.in_(bindparam("names", list(names), expanding=True, literal_execute=len(names) > _MAX_BOUND_NAMES))


def is_postgres(url: str | None) -> TypeGuard[str]:
    """Return whether `url` has a PostgreSQL scheme."""
    return bool(url and _POSTGRES_SCHEME.match(url))


def to_json(value: object) -> str:
    """Return `value` as the text of a JSON column."""
    return msgspec.json.encode(value).decode()
