"""Reads the rows of a job between two boundaries. The ranges of many jobs can share one query."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import groupby
from operator import itemgetter
from typing import Any

from sqlalchemy import Connection, Select, Table, bindparam, select

type _Bounds = tuple[int, int]
type _Rows = Sequence[Sequence[Any]]


@cache
def _build_query(table: Table, has_many_jobs: bool) -> Select[*tuple[Any, ...]]:
    job_id = table.c.job_id
    return (
        select(table)
        .where(job_id.in_(bindparam("jobs", expanding=True)) if has_many_jobs else job_id == bindparam("job"))
        .where(table.c.boundary.between(bindparam("first"), bindparam("last")))
        .order_by(*table.primary_key)
    )


@cache
def _get_column_index(table: Table, name: str) -> int:
    return table.c.keys().index(name)


class RangeReader:
    """Reads tables whose primary key starts with `job_id` and `boundary`."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._bounds_by_job: dict[str, _Bounds] = {}
        self._jobs_by_bounds: dict[_Bounds, list[str]] = {}
        self._cached_rows: dict[tuple[Table, _Bounds], dict[str, _Rows]] = {}

    def set_prefetch_ranges(self, ranges: Iterable[tuple[str, int, int]]) -> None:
        """Make the first read within one of `ranges` also cache the rows of the other jobs with the same bounds.

        The cache lasts until the next call, so the transaction must not write in between.
        """
        self._bounds_by_job = {job: (first, last) for job, first, last in ranges}
        self._jobs_by_bounds, self._cached_rows = defaultdict(list), {}
        for job, bounds in self._bounds_by_job.items():
            self._jobs_by_bounds[bounds].append(job)

    def read_rows(self, table: Table, job: str, first: int, last: int) -> _Rows:
        """Return the rows of `job` with a boundary from `first` to `last`, in primary key order."""
        bounds = self._bounds_by_job.get(job)
        if bounds is None or first < bounds[0] or last > bounds[1] or len(self._jobs_by_bounds[bounds]) == 1:
            return self._connection.execute(
                _build_query(table, False), {"job": job, "first": first, "last": last}
            ).all()
        if (table, bounds) not in self._cached_rows:
            self._cached_rows[table, bounds] = self._read_rows_by_job(table, bounds)
        rows = self._cached_rows[table, bounds].get(job, ())
        get_boundary = itemgetter(_get_column_index(table, "boundary"))
        return rows[bisect_left(rows, first, key=get_boundary) : bisect_right(rows, last, key=get_boundary)]

    def _read_rows_by_job(self, table: Table, bounds: _Bounds) -> dict[str, _Rows]:
        parameters = {"jobs": self._jobs_by_bounds[bounds], "first": bounds[0], "last": bounds[1]}
        rows = self._connection.execute(_build_query(table, True), parameters).all()
        return {job: list(job_rows) for job, job_rows in groupby(rows, itemgetter(_get_column_index(table, "job_id")))}
