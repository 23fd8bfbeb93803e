"""Filtered reads of the audit log and the requests, newest first."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import ColumnElement, Select, or_, select

from tidegate.scheduler.model.records import AuditEntry, RequestSpec
from tidegate.scheduler.store.database import Repository, match_names, to_json
from tidegate.scheduler.store.tables import audit, orders

_BATCH_SIZE = 500
_MAX_NAME_PATTERNS = 20


class ActivityFilter(NamedTuple):
    jobs: Collection[str] | None = None
    actor: str = ""
    action: str = ""
    text: str = ""
    first: float | None = None  # times
    end: float | None = None


class ActivityRepository(Repository):
    def iter_audit_entries(self, criteria: ActivityFilter, before_id: int | None) -> Iterator[tuple[int, AuditEntry]]:
        """Yield the ID and the record of each matching entry."""
        query = select(audit).where(*_build_time_conditions(audit.c.at, criteria))
        if criteria.jobs is not None:
            query = query.where(match_names(audit.c.job_id, criteria.jobs))
        if criteria.actor:
            query = query.where(audit.c.actor.icontains(criteria.actor, autoescape=True))
        if criteria.action:
            query = query.where(audit.c.action.startswith(criteria.action, autoescape=True))
        if criteria.text:
            columns = audit.c.detail, audit.c.reason
            query = query.where(or_(*(column.icontains(criteria.text, autoescape=True) for column in columns)))
        return ((row[0], AuditEntry(*row[1:])) for row in self._iter_rows(query, audit.c.id, before_id))

    def iter_request_ids(self, criteria: ActivityFilter, before_id: int | None) -> Iterator[int]:
        """Yield the ID of each matching request. SQL searches the JSON text, and the decoded spec decides."""
        body, jobs = orders.c.body, criteria.jobs
        query = select(orders.c.id, body).where(*_build_time_conditions(orders.c.requested_at, criteria))
        for text in filter(None, (criteria.actor, criteria.action, criteria.text)):
            query = query.where(body.icontains(to_json(text)[1:-1], autoescape=True))
        if jobs and len(jobs) <= _MAX_NAME_PATTERNS:
            query = query.where(or_(*(body.contains(to_json(name), autoescape=True) for name in jobs)))
        for request_id, text in self._iter_rows(query, orders.c.id, before_id):
            spec = msgspec.json.decode(text, type=RequestSpec)
            if (
                criteria.actor.lower() in spec.actor.lower()
                and spec.action.startswith(criteria.action)
                and criteria.text.lower() in (spec.reason or "").lower()
                and (jobs is None or any(name in jobs for name in spec.target_jobs or (s.job for s in spec.spans)))
            ):
                yield request_id

    def _iter_rows(
        self, query: Select[*tuple[Any, ...]], id_column: ColumnElement[int], before_id: int | None
    ) -> Iterator[Sequence[Any]]:
        query = query.order_by(id_column.desc()).limit(_BATCH_SIZE)
        while True:
            rows = self._connection.execute(query if before_id is None else query.where(id_column < before_id)).all()
            yield from rows
            if len(rows) < _BATCH_SIZE:
                return
            before_id = rows[-1][0]


def _build_time_conditions(column: ColumnElement[float], criteria: ActivityFilter) -> Iterator[ColumnElement[bool]]:
    if criteria.first is not None:
        yield column >= criteria.first
    if criteria.end is not None:
        yield column < criteria.end
