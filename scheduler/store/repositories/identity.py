"""A store's ID and its owning state directory, and the detection of a restored dump."""

import secrets
import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec
from msgspec import Struct
from sqlalchemy import Column, Connection, func, inspect, select

from tidegate.scheduler.store.database import LOCK_TIMEOUT_SECONDS, Repository, StoreError, to_json
from tidegate.scheduler.store.tables import audit, counters, deployment, store_owner

_DEFINITION_ACTIONS = ("added", "edited", "removed", "returned", "renamed")
_SELECT_CLAIM_COUNTER = select(deployment.c.claim_counter)

# Restoring a PostgreSQL dump writes every row to a new table in a new transaction.
_IS_RESTORED = "SELECT row_identity <> concat(xmin, '/', tableoid) FROM restore_marker"
_WRITE_RESTORE_MARKER = """
    INSERT INTO restore_marker VALUES (1, concat(pg_current_xact_id()::xid, '/', 'restore_marker'::regclass::oid))
    ON CONFLICT (id) DO UPDATE SET row_identity = excluded.row_identity
"""


class StoreOwner(Struct, frozen=True, omit_defaults=True):
    """A copy of a state directory has the same `directory_id`, so the location is recorded too."""

    directory_id: str
    hostname: str
    path: str
    inode: int
    project: str | None = None
    outdated_digest: str | None = None  # of the owner's jobs, if the stored definitions are newer

    def __str__(self) -> str:
        return f"{self.hostname}:{self.path}"


class IdentityRepository(Repository):
    def read_store_id(self) -> str | None:
        """Return the store ID, or None if none is assigned."""
        store_id: str | None = self._connection.scalar(select(deployment.c.name))
        return store_id

    def initialize_store_id(self, preferred_id: str | None) -> str:
        """Assign `preferred_id`, or a random ID, unless the store has an ID. Return the stored one."""
        insert = self._database.build_insert(deployment).values(id=1, name=preferred_id or secrets.token_hex(8))
        self._connection.execute(insert.on_conflict_do_nothing())
        return str(self.read_store_id())

    def read_claim_counter(self) -> int:
        """Return the counter that workers increase after they claim attempts."""
        return self._connection.scalar(_SELECT_CLAIM_COUNTER) or 0

    def increase_claim_counter(self, increment: int) -> int:
        """Add `increment` to the claim counter, and return its new value."""
        update = deployment.update().values(claim_counter=func.coalesce(deployment.c.claim_counter, 0) + increment)
        return self._connection.scalar(update.returning(deployment.c.claim_counter)) or 0

    def read_owner(self) -> StoreOwner | None:
        """Return the owning state directory, or None if none is recorded."""
        body = self._connection.scalar(select(store_owner.c.body))
        return None if body is None else msgspec.json.decode(body, type=StoreOwner)

    def write_owner(self, owner: StoreOwner) -> None:
        """Replace the recorded owner with `owner`."""
        values = {"body": to_json(owner)}
        insert = self._database.build_insert(store_owner).values(id=1, **values)
        self._connection.execute(insert.on_conflict_do_update(index_elements=[store_owner.c.id], set_=values))

    def read_definitions_generation(self) -> int:
        """Return a number that increases with each change of the stored definitions, including a revert."""
        return self._connection.scalar(select(func.max(audit.c.id)).where(audit.c.action.in_(_DEFINITION_ACTIONS))) or 0

    def get_last_executor_location(self) -> str:
        """Return where the last leader ran its attempts, or "" in a new or restored store."""
        return str(self._connection.scalar(select(counters.c.place)))

    def reset_location_if_restored(self) -> None:
        """Clear the executor location if a PostgreSQL store was restored from a dump, as `backup` does in its copy."""
        is_restored = self._connection.exec_driver_sql(_IS_RESTORED).scalar()
        if is_restored:
            self._connection.execute(counters.update().values(place=""))
        if is_restored is not False:
            self._connection.exec_driver_sql(_WRITE_RESTORE_MARKER)


def peek_store_id(connection: Connection) -> str | None:
    """Return the ID of a store at any revision, "" if it has no ID yet, or None if there is no store."""
    if not inspect(connection).has_table(deployment.name):
        return None
    return connection.scalar(select(deployment.c.name)) or ""


def peek_sqlite_value(path: Path, column: Column[str]) -> str | None:
    """Return `column` of a one-row table, "" with no row, or None with no table. `path` is not created or upgraded."""
    table_name = column.table.name
    if not path.exists():
        return None
    try:
        with closing(sqlite3.connect(path, timeout=LOCK_TIMEOUT_SECONDS)) as connection:
            if not connection.execute(f"PRAGMA table_info({table_name})").fetchall():
                return None
            return str(connection.execute(f"SELECT coalesce(max({column.name}), '') FROM {table_name}").fetchone()[0])
    except sqlite3.Error as error:
        raise StoreError(f"cannot use the database {path}: {error}") from error
