"""Aggregate and paging queries, whose cost does not grow with the successful history."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

import msgspec
from sqlalchemy import ColumnElement, Integer, Table, bindparam, func, select, text

from tidegate.scheduler.model.definitions import JobDefinition
from tidegate.scheduler.model.records import Execution, RequestSpec
from tidegate.scheduler.store.database import Repository, match_names
from tidegate.scheduler.store.tables import attempts, executions, jobs, orders, signals

_SAMPLES_PER_STEP = 20
_RECENT_STEP_DURATIONS = (
    select(attempts.c.step, attempts.c.ended_at - attempts.c.started_at)
    .where(attempts.c.job_id == bindparam("job"), attempts.c.state == "ok")
    .order_by(attempts.c.boundary.desc(), attempts.c.number.desc())
    .limit(bindparam("limit", type_=Integer))
)


_HAS_STARTED = executions.c.started_at.is_not(None) | executions.c.batch.is_not(None)


def _build_key_condition(table: Table, names: Sequence[str], first: int, last: int) -> ColumnElement[bool]:
    return match_names(table.c.job_id, names) & table.c.boundary.between(first, last)


class OutcomeSummary(NamedTuple):
    job: str
    state: str
    executions: int
    longest_wait: float | None
    longest_run: float | None


class SummaryRepository(Repository):
    def find_recorded_columns(self, names: Sequence[str], edges: Sequence[int]) -> set[tuple[str, int]]:
        """Return each (job, index) with a signal in (`edges[index]`, `edges[index + 1]`], at one index seek each."""
        columns = ", ".join(f"({index}, {edges[index]:d}, {edges[index + 1]:d})" for index in range(len(edges) - 1))
        query = text(
            f"WITH axis (column_index, low, high) AS (VALUES {columns}) "
            "SELECT jobs.job_id, column_index FROM jobs CROSS JOIN axis WHERE jobs.job_id IN :names AND "
            "(SELECT min(boundary) FROM signals WHERE signals.job_id = jobs.job_id AND boundary > low) <= high"
        ).bindparams(bindparam("names", list(names), expanding=True))
        return {(job, index) for job, index in self._connection.execute(query).all()}

    def find_nth_boundary(self, job: str, first: int, last: int, count: int, reverse: bool) -> int | None:
        """Return the boundary of signal number `count` between `first` and `last`, or None if there are fewer."""
        query = select(signals.c.boundary).where(signals.c.job_id == job, signals.c.boundary.between(first, last))
        ordering = signals.c.boundary.desc() if reverse else signals.c.boundary
        return self._connection.execute(query.order_by(ordering).offset(count - 1).limit(1)).scalar()

    def get_latest_ok_boundaries(self) -> dict[str, int]:
        """Return the latest OK boundary of each job that has one."""
        latest = select(signals.c.boundary).where(signals.c.job_id == jobs.c.job_id, signals.c.status == "OK")
        query = select(jobs.c.job_id, latest.order_by(signals.c.boundary.desc()).limit(1).scalar_subquery())
        return {job: boundary for job, boundary in self._connection.execute(query).all() if boundary is not None}

    def count_outcomes_since(self, boundary: int) -> list[OutcomeSummary]:
        """Return, by job and state, the totals of the finished executions of windows that ended after `boundary`."""
        columns = executions.c
        longest_wait = func.max(columns.started_at - columns.requested_at)
        longest_run = func.max(columns.ended_at - columns.started_at)
        # A condition on `job_id` lets the primary key be used; one on `boundary` alone would scan the table.
        is_known_job = columns.job_id.in_(select(jobs.c.job_id))
        query = (
            select(columns.job_id, columns.state, func.count(), longest_wait, longest_run)
            .where(is_known_job, columns.boundary > boundary, columns.ended_at.is_not(None))
            .group_by(columns.job_id, columns.state)
        )
        return [OutcomeSummary(*row) for row in self._connection.execute(query)]

    def list_ok_keys(
        self, names: Sequence[str], first: int, last: int, min_stamp: int | None
    ) -> Sequence[tuple[str, int]]:
        """Return the job and boundary of each OK signal in the range that started at `min_stamp` or later."""
        query = select(signals.c.job_id, signals.c.boundary).where(
            _build_key_condition(signals, names, first, last), signals.c.status == "OK"
        )
        if min_stamp is not None:
            query = query.where(signals.c.started_stamp >= min_stamp)
        return [(name, boundary) for name, boundary in self._connection.execute(query).all()]

    def count_request_executions(
        self, request_id: int, names: Sequence[str], first: int, last: int
    ) -> list[tuple[str, str, bool, int]]:
        """Return the number of a request's executions in the range, by job, state, and whether they have started."""
        keys = executions.c.job_id, executions.c.state, _HAS_STARTED
        query = select(*keys, func.count()).where(
            _build_key_condition(executions, names, first, last), executions.c.request == request_id
        )
        rows = self._connection.execute(query.group_by(*keys)).all()
        return [(name, state, bool(has_started), count) for name, state, has_started, count in rows]

    def list_request_params(
        self, request_id: int, names: Sequence[str], first: int, last: int
    ) -> list[tuple[str, str | None]]:
        """Return each distinct job and encoded parameters of a request's started executions in the range."""
        query = select(executions.c.job_id, executions.c.params).where(
            _build_key_condition(executions, names, first, last),
            executions.c.request == request_id,
            executions.c.started_at.is_not(None),
        )
        return [(name, params) for name, params in self._connection.execute(query.distinct()).all()]

    def list_request_executions(
        self, request_id: int, names: Sequence[str], first: int, last: int, states: Sequence[str], limit: int
    ) -> list[Execution]:
        """Return at most `limit` of a request's executions in the range that are in `states` or were stopped."""
        was_stopped = (executions.c.state == "cancelled") & _HAS_STARTED
        query = select(executions).where(
            _build_key_condition(executions, names, first, last),
            executions.c.request == request_id,
            executions.c.state.in_(states) | was_stopped,
        )
        query = query.order_by(executions.c.state != "failed", *executions.primary_key).limit(limit)
        return [Execution(*row) for row in self._connection.execute(query)]

    def list_latest_request_ids(self, limit: int, offset: int) -> list[int]:
        """Return one page of request IDs, newest first."""
        query = select(orders.c.id).order_by(orders.c.id.desc()).limit(limit).offset(offset)
        return list(self._connection.scalars(query))

    def list_auto_repairs(self, first: float, last: float) -> list[RequestSpec]:
        """Return the requests that `auto_repair` submitted after the time `first`, and no later than `last`."""
        is_in_range = (orders.c.requested_at > first) & (orders.c.requested_at <= last)
        bodies = self._connection.scalars(
            select(orders.c.body).where(is_in_range, orders.c.body.contains("auto_repair"))
        )
        specs = (msgspec.json.decode(body, type=RequestSpec) for body in bodies)
        return [spec for spec in specs if spec.trigger == "auto_repair"]

    def get_median_step_seconds(self, job: JobDefinition) -> dict[str, float]:
        """Return, by step name, the median duration of the successful attempts in the latest instances."""
        durations: dict[str, list[float]] = defaultdict(list)
        parameters = {"job": job.name, "limit": _SAMPLES_PER_STEP * len(job.steps)}
        for step, seconds in self._connection.execute(_RECENT_STEP_DURATIONS, parameters):
            durations[step].append(seconds)
        return {step: max(0.0, median(samples)) for step, samples in durations.items()}
