"""Reads signals, jobs, executions and requests, for the scheduler and for queries."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import batched, starmap
from math import inf
from typing import Any
lazy from statistics import median_high

import msgspec
from sqlalchemy import ColumnElement, Connection, Select, Table, Text, TextClause, and_, bindparam, func, select, tuple_

from tidegate.scheduler.model.batches import decode_batch
from tidegate.scheduler.model.definitions import JobDefinition
from tidegate.scheduler.model.incidents import AlertState
from tidegate.scheduler.model.records import (
    OPEN_STATES,
    Attempt,
    AuditEntry,
    Execution,
    JobRecord,
    RecoverySnapshot,
    Request,
    RequestSpec,
    SchedulerMetadata,
)
from tidegate.scheduler.model.step_progress import WARNING_PREFIX
from tidegate.scheduler.store.database import match_names
from tidegate.scheduler.store.range_reader import RangeReader
from tidegate.scheduler.store.tables import (
    DIRECTLY_STALE,
    FAILED,
    PENDING,
    VERSIONED,
    alert_states,
    attempts,
    audit,
    claims,
    counters,
    definitions,
    executions,
    jobs,
    orders,
    requests,
    signals,
    zone_rules,
)
from tidegate.signals.claims import RangeClaim
from tidegate.signals.schedule.timeline import FOREVER, ScheduleVersion
from tidegate.signals.signal import Signal, Stamps

_DURATION_SAMPLE_SIZE = 20
_MAX_NAMES_PER_QUERY = 10_000


def _build_range_condition(table: Table) -> ColumnElement[bool]:
    return and_(table.c.job_id == bindparam("job"), table.c.boundary.between(bindparam("first"), bindparam("last")))


# The condition on `job_id` lets the primary key be used.
_SIGNALS_AT_BOUNDARY = select(signals).where(
    signals.c.job_id.in_(select(jobs.c.job_id)), signals.c.boundary == bindparam("boundary")
)
_JOBS = select(jobs).order_by(jobs.c.job_id)
_JOB_DEFINITIONS = select(*definitions.c["digest", "body"]).join(jobs, definitions.c.digest == jobs.c.digest)
_STAMPS = select(*signals.c[Stamps._fields]).where(signals.c.job_id == bindparam("job"))
_UNFINISHED = executions.c.ended_at.is_(None)
_ALL_UNFINISHED = select(executions).where(_UNFINISHED)
# For whole rows, SQLite would ignore the index and scan the job's history. For keys alone, it uses the index.
_UNFINISHED_KEYS = select(*executions.primary_key).where(_UNFINISHED, executions.c.job_id == bindparam("job"))
_UNFINISHED_OF_JOB = select(executions).where(tuple_(*executions.primary_key).in_(_UNFINISHED_KEYS.correlate(None)))
_REQUESTS = select(orders, *list(requests.c)[1:]).join(requests, requests.c.id == orders.c.id).order_by(orders.c.id)
_PENDING = _REQUESTS.where(requests.c.id.in_(select(requests.c.id).where(PENDING)))
_PROGRESS = select(*list(requests.c)[1:]).where(requests.c.id == bindparam("id"))
_RECENT_DURATIONS = (
    select((executions.c.ended_at - executions.c.started_at).label("seconds"))
    .where(executions.c.job_id == jobs.c.job_id, executions.c.state == "ok", executions.c.started_at.is_not(None))
    .order_by(executions.c.boundary.desc())
    .limit(_DURATION_SAMPLE_SIZE)
    .correlate(jobs)
    .subquery()
)
# SQLite has no lateral join, so a scalar subquery concatenates the samples of each job.
_DURATION_SAMPLES = select(
    jobs.c.job_id, select(func.aggregate_strings(_RECENT_DURATIONS.c.seconds.cast(Text), " ")).scalar_subquery()
).where(jobs.c.job_id.in_(bindparam("names", expanding=True)))

_decode_job = msgspec.json.Decoder(JobDefinition).decode
_decode_alert_state = msgspec.json.Decoder(AlertState).decode


@lru_cache(maxsize=1024)
def _decode_schedule_versions(text: str) -> tuple[ScheduleVersion, ...]:
    return msgspec.json.decode(text, type=tuple[ScheduleVersion, ...])


class Reader:
    """The read queries of one connection. `first` and `last` are inclusive boundaries."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._range_reader = RangeReader(connection)

    def get_stored_names(self, job: str) -> tuple[str, ...]:
        """Return the values of `job_id` that the rows of `job` have, oldest first."""
        return (job,)

    def prefetch_ranges(self, ranges: Iterable[tuple[str, int, int]]) -> None:
        """Make the reads within `ranges` share queries, until the next call. The transaction must be read-only."""
        self._range_reader.set_prefetch_ranges(
            (name, first, last) for job, first, last in ranges for name in self.get_stored_names(job)
        )

    def map_stored_names(self, jobs: Iterable[str]) -> dict[str, str]:
        """Return the job for each value of `job_id` that the rows of `jobs` have."""
        return {name: job for job in jobs for name in self.get_stored_names(job)}

    def read_signals(self, job: str, first: int, last: int) -> Iterator[Signal]:
        """Return the signals of `job` in the range, in boundary order."""
        return starmap(Signal, self._range_reader.read_rows(signals, job, first, last))

    def read_signals_at(self, boundary: int) -> Iterator[Signal]:
        """Return the signal at `boundary` of each stored job that has one, under the job's stored name."""
        return starmap(Signal, self._connection.execute(_SIGNALS_AT_BOUNDARY, {"boundary": boundary}).all())

    def get_extent(self, job: str) -> tuple[int, int] | None:
        """Return the first and last boundary with a signal, or None. The first call caches this for all jobs."""
        return self._extents.get(job)

    def read_stamps(self, job: str) -> Iterable[Stamps]:
        """Return the staleness stamps of every signal of `job`."""
        return map(Stamps._make, self._connection.execute(_STAMPS, {"job": job}).all())

    def list_directly_stale(self) -> list[tuple[str, int]]:
        """Return the job and boundary of each OK signal that is directly stale."""
        return self._select_signal_keys(DIRECTLY_STALE)

    def list_other_versions(self, versions: Mapping[str, tuple[int, int | None]]) -> list[tuple[str, int]]:
        """Return the job and boundary of each OK signal whose version is not that of its job.

        `versions` has the version of each job that is not at version 1, and the first boundary to examine.
        """
        is_ok, names = signals.c.status == "OK", [*self.get_stored_names(job) for job in versions]
        keys = self._select_signal_keys(and_(VERSIONED, is_ok, signals.c.job_id.not_in(names)))
        for job, (version, first) in versions.items():
            in_range = and_(signals.c.job_id.in_(self.get_stored_names(job)), signals.c.boundary >= (first or -FOREVER))
            keys += self._select_signal_keys(and_(in_range, is_ok, signals.c.version != version))
        return keys

    def list_failed(self) -> list[tuple[str, int]]:
        """Return the job and boundary of each FAILED signal, including cancelled and skipped ones."""
        return self._select_signal_keys(FAILED)

    def read_failures(self) -> list[tuple[str, int, str]]:
        """Return the job, boundary and state of every FAILED signal."""
        query = select(signals.c.job_id, signals.c.boundary, signals.c.state).where(FAILED)
        return [(job, boundary, state) for job, boundary, state in self._connection.execute(query).all()]

    def read_claims(self) -> list[RangeClaim]:
        """Return all range claims, ordered by job and first boundary."""
        return list(starmap(RangeClaim, self._connection.execute(select(claims).order_by(*claims.primary_key))))

    def read_jobs(self, decoded: Mapping[str, JobDefinition] | None = None) -> dict[str, JobRecord]:
        """Return the record of each stored job by name, including removed jobs.

        No definition is read if `decoded` has each of them under its digest.
        """
        rows = self._connection.execute(_JOBS).all()
        if decoded is None or any(row[1] not in decoded for row in rows):
            decoded = {digest: _decode_job(body) for digest, body in self._connection.execute(_JOB_DEFINITIONS).all()}
        return {
            name: JobRecord(decoded[digest], digest, _decode_schedule_versions(versions_json), *rest)
            for name, digest, versions_json, *rest in rows
        }

    def read_zone_rules(self) -> dict[str, bytes]:
        """Return the stored TZif data by zone name."""
        return {row.zone: row.tzif for row in self._connection.execute(select(zone_rules))}

    def read_definition(self, digest: str) -> JobDefinition:
        """Return the stored definition with `digest`."""
        query = select(definitions.c.body).where(definitions.c.digest == digest)
        return _decode_job(self._connection.execute(query).scalar_one())

    def read_executions(self, job: str, first: int, last: int) -> list[Execution]:
        """Return the executions of `job` in the range, ordered by boundary and number."""
        return list(starmap(Execution, self._range_reader.read_rows(executions, job, first, last)))

    def read_tolerated_failures(self, job: str, first: int, last: int) -> dict[tuple[int, str], str]:
        """Return the warning of each OK execution of `job` in the range that has one, by boundary and priority."""
        query = select(*executions.c["boundary", "priority", "reason"]).where(
            _build_range_condition(executions),
            executions.c.state == "ok",
            executions.c.reason.startswith(WARNING_PREFIX),
        )
        return {
            (boundary, priority): reason.removeprefix(WARNING_PREFIX)
            for name in self.get_stored_names(job)
            for boundary, priority, reason in self._connection.execute(
                query, {"job": name, "first": first, "last": last}
            )
        }

    def read_attempts(self, job: str, first: int, last: int) -> list[Attempt]:
        """Return the attempts of `job` in the range, in primary key order."""
        return list(starmap(Attempt, self._range_reader.read_rows(attempts, job, first, last)))

    def read_instance_attempts(self, job: str, boundary: int) -> list[Attempt]:
        """Return the attempts that ran for one instance, including those of its batches, oldest first."""
        batches = (execution.batch for execution in self.read_executions(job, boundary, boundary))
        earliest = min((decode_batch(batch).earliest for batch in batches if batch), default=boundary)
        attempts = self.read_attempts(job, earliest, boundary)
        own_attempts = (item for item in attempts if item.boundary == boundary or (item.batch_last or -inf) >= boundary)
        return sorted(own_attempts, key=lambda attempt: (attempt.number, attempt.position))

    def read_unfinished_executions(self, job: str | None = None) -> list[Execution]:
        """Return the executions that have not ended, of `job` or of all jobs, in creation order."""
        rows = self._connection.execute(_ALL_UNFINISHED if job is None else _UNFINISHED_OF_JOB, {"job": job})
        records = starmap(Execution, rows.all())
        # Sorted here, because ORDER BY makes SQLite scan the whole table in key order.
        return sorted(records, key=lambda execution: (execution.number, execution.boundary, execution.job_id))

    def is_stopping(self, names: Iterable[str]) -> bool:
        """Return whether a superseded or cancelled execution of a job in `names` still has processes."""
        query = select(executions.c.job_id).where(_UNFINISHED, executions.c.state.not_in(OPEN_STATES))
        return not set(names).isdisjoint(self._connection.scalars(query))

    def get_median_duration(self, job: str) -> float | None:
        """Return the median seconds of the latest successful executions of `job`, or None if it has none."""
        return self.read_median_durations([job]).get(job)

    def read_median_durations(self, names: Iterable[str]) -> dict[str, float]:
        """Return the result of `get_median_duration` for each job in `names` that has one."""
        jobs_by_stored_name = {stored_name: job for job in names for stored_name in self.get_stored_names(job)}
        samples = {
            stored_name: text
            for batch in batched(jobs_by_stored_name, _MAX_NAMES_PER_QUERY, strict=False)
            for stored_name, text in self._connection.execute(_DURATION_SAMPLES, {"names": batch}).all()
        }
        return {  # the samples under a job's newest name take precedence
            job: max(0.0, median_high(map(float, samples[stored_name].split())))
            for stored_name, job in jobs_by_stored_name.items()
            if samples.get(stored_name)
        }

    def read_pending_requests(self) -> list[Request]:
        """Return the requests that no leader has accepted yet, oldest first."""
        return self._select_requests(_PENDING)

    def read_unfinished_requests(self) -> list[Request]:
        """Return the open and blocked requests, oldest first."""
        return self._select_requests(_REQUESTS.where(requests.c.state.in_(("open", "blocked"))))

    def read_request(self, request_id: int) -> Request | None:
        """Return the request, or None if it does not exist."""
        return next(iter(self._select_requests(_REQUESTS.where(orders.c.id == request_id))), None)

    def refresh_request(self, request: Request) -> Request:
        """Return a copy of `request` with its current progress, without decoding its spec again."""
        progress = self._connection.execute(_PROGRESS, {"id": request.id}).one()
        return Request(request.id, request.spec, request.requested_at, *progress)

    def read_audit_entries(self, names: Sequence[str] | None, limit: int, offset: int = 0) -> list[AuditEntry]:
        """Return one page of the audit log, of the jobs in `names` or of all jobs, newest first."""
        query = select(*list(audit.c)[1:]).order_by(audit.c.id.desc()).limit(limit).offset(offset)
        if names is not None:
            query = query.where(match_names(audit.c.job_id, names))
        return list(starmap(AuditEntry, self._connection.execute(query)))

    def read_last_pause(self, job: str) -> AuditEntry | None:
        """Return the audit entry of the job's latest pause, or None if it has none."""
        query = select(*list(audit.c)[1:]).where(audit.c.job_id == job, audit.c.action == "pause")
        row = self._connection.execute(query.order_by(audit.c.id.desc()).limit(1)).first()
        return AuditEntry(*row) if row else None

    def read_recovery_snapshot(self) -> RecoverySnapshot:
        """Return the state that an engine starts from."""
        unfinished = self.read_unfinished_executions()
        started = [execution for execution in unfinished if execution.definition is not None]
        digests = {execution.definition for execution in started if execution.definition}
        return RecoverySnapshot(
            metadata=SchedulerMetadata(*self._connection.execute(select(*list(counters.c)[1:])).one()),
            jobs=self.read_jobs(),
            zone_rules=self.read_zone_rules(),
            requests=self.read_unfinished_requests(),
            claims=self.read_claims(),
            executions=unfinished,
            attempts=[
                attempt
                for execution in started
                if not execution.batch or decode_batch(execution.batch).first == execution.boundary
                for attempt in self.read_attempts(execution.job_id, execution.boundary, execution.boundary)
                if attempt.number == execution.number
            ],
            definitions={digest: self.read_definition(digest) for digest in digests},
            alert_states=list(map(_decode_alert_state, self._connection.scalars(select(alert_states.c.body)))),
        )

    @cached_property
    def _extents(self) -> dict[str, tuple[int, int]]:
        extremes = (
            select(aggregate(signals.c.boundary)).where(signals.c.job_id == jobs.c.job_id).scalar_subquery()
            for aggregate in (func.min, func.max)
        )
        rows = self._connection.execute(select(jobs.c.job_id, *extremes))
        return {job: (first, last) for job, first, last in rows.all() if first is not None}

    def _select_signal_keys(self, condition: TextClause | ColumnElement[bool]) -> list[tuple[str, int]]:
        rows = self._connection.execute(select(signals.c.job_id, signals.c.boundary).where(condition))
        return [(job, boundary) for job, boundary in rows.all()]

    def _select_requests(self, query: Select[*tuple[Any, ...]]) -> list[Request]:
        return [
            Request(request_id, msgspec.json.decode(body, type=RequestSpec), *rest)
            for request_id, body, *rest in self._connection.execute(query)
        ]
