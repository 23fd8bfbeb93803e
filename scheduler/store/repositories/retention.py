"""Deletes old history. Signals are kept, with their outcomes and checkpoints."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, Integer, bindparam, cast, func, literal_column, select, tuple_

from tidegate.scheduler.store.database import Repository
from tidegate.scheduler.store.tables import alerts, attempts, definitions, executions, jobs, log_chunks

_BATCH_SIZE = 2000  # limits how long one deletion holds the write lock
_UNUSED_DIGESTS = select(definitions.c.digest).except_(select(jobs.c.digest), select(executions.c.definition))


class ExecutionKey(NamedTuple):
    job_id: str
    boundary: int
    number: int
    instance_id: str


class RetentionRepository(Repository):
    def list_old_executions(self, ended_before: float, after_key: ExecutionKey | None = None) -> list[ExecutionKey]:
        """Return the next batch of executions that ended before `ended_before`, in key order from `after_key`."""
        query = select(*executions.c[ExecutionKey._fields]).where(executions.c.ended_at < ended_before)
        if after_key:
            query = query.where(tuple_(*executions.primary_key) > after_key[:3])
        rows = self._connection.execute(query.order_by(*executions.primary_key).limit(_BATCH_SIZE))
        return [ExecutionKey(*row) for row in rows]

    def list_daily_end_times(self) -> list[tuple[float, float]]:
        """Return the first and last `ended_at` of each day on which an execution ended, oldest first."""
        ended_at = executions.c.ended_at
        day = cast(ended_at / literal_column("86400"), Integer)
        query = select(func.min(ended_at), func.max(ended_at)).where(ended_at.is_not(None)).group_by(day).order_by(day)
        return [(first, last) for first, last in self._connection.execute(query)]

    def delete_executions(self, keys: Sequence[ExecutionKey]) -> None:
        """Delete the executions with their attempts and stored logs."""
        delete_execution_rows(self._connection, keys)

    def has_unused_definitions(self) -> bool:
        """Return whether a definition exists that no job and no execution refers to."""
        return self._connection.scalar(_UNUSED_DIGESTS.limit(1)) is not None

    def delete_unused_definitions(self) -> None:
        """Delete the definitions that no job and no execution refers to."""
        if self._connection.dialect.name == "postgresql":
            # A concurrent commit that reverts a job to an unused definition relies on the existing row.
            self._connection.exec_driver_sql(f"LOCK TABLE {definitions.name} IN EXCLUSIVE MODE")
        self._connection.execute(definitions.delete().where(definitions.c.digest.in_(_UNUSED_DIGESTS)))

    def delete_sent_alerts(self, raised_before: float) -> None:
        """Delete the alerts from before `raised_before` that will not be retried."""
        delete = alerts.delete().where(alerts.c.raised_at < raised_before, alerts.c.next_try_at.is_(None))
        self._connection.execute(delete)


def delete_execution_rows(connection: Connection, keys: Sequence[ExecutionKey]) -> None:
    """Delete the rows of the executions in every table. `keys` must not be empty."""
    rows = [key._asdict() for key in keys]
    for table, instance_column in ((log_chunks, "instance_id"), (attempts, "boundary"), (executions, "boundary")):
        conditions = (table.c[name] == bindparam(name) for name in ("job_id", instance_column, "number"))
        connection.execute(table.delete().where(*conditions), rows)
