"""Queries about what ran at a time, in any job.

No index covers run times, since every attempt would pay for it. The queries by time therefore scan their table.
"""

from collections.abc import Collection, Sequence
from itertools import starmap

from sqlalchemy import ColumnElement, and_, case, func, or_, select

from tidegate.scheduler.model.records import Attempt, Execution
from tidegate.scheduler.store.database import Repository, match_names
from tidegate.scheduler.store.tables import FAILED, attempts, executions, log_chunks, signals


class HistoryRepository(Repository):
    def read_executions_during(
        self, start: float, end: float, names: Collection[str] | None, limit: int
    ) -> list[Execution]:
        """Return at most `limit` executions of the jobs `names`, or of all, that ran between `start` and `end`."""
        columns = executions.c
        query = select(executions).where(
            or_(columns.ended_at >= start, columns.ended_at.is_(None)),
            columns.started_at <= end,
        )
        if names is not None:
            query = query.where(match_names(columns.job_id, names))
        return list(starmap(Execution, self._connection.execute(query.limit(limit)).all()))

    def read_attempts_running_at(self, times: Sequence[float]) -> list[Attempt]:
        """Return the attempts that were running at one of `times`, which must not be empty."""

        def build_condition(first: float, last: float) -> ColumnElement[bool]:
            return and_(or_(attempts.c.ended_at > first, attempts.c.ended_at.is_(None)), attempts.c.started_at <= last)

        query = select(attempts).where(
            build_condition(min(times), max(times)), or_(*(build_condition(time, time) for time in times))
        )
        return list(starmap(Attempt, self._connection.execute(query).all()))

    def count_failed_signals(self) -> int:
        """Return the number of FAILED signals, from their index."""
        return self._connection.execute(select(func.count()).select_from(signals).where(FAILED)).scalar_one()

    def read_small_logs(
        self, jobs: Collection[str], instance_ids: Collection[str], max_bytes: int
    ) -> dict[str, bytes | None]:
        """Return the logs of `instance_ids` in `jobs` by path, with None unless a log is one chunk of `max_bytes`."""
        columns = log_chunks.c
        data = case((and_(columns.start == 0, func.length(columns.data) <= max_bytes), columns.data))
        query = select(columns.job_id, columns.instance_id, columns.name, data).where(
            columns.job_id.in_(jobs), columns.instance_id.in_(instance_ids)
        )
        logs: dict[str, bytes | None] = {}
        for job, instance_id, name, content in self._connection.execute(query):
            path = f"{job}/{instance_id}/{name}"
            logs[path] = None if path in logs else content
        return logs
