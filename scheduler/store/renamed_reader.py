"""Reads the store as if a scheduler had applied the renames in the jobs files. It writes nothing."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, override

from msgspec.structs import replace
from sqlalchemy import ColumnElement, Connection, Select, TextClause

from tidegate.scheduler.model.definitions import JobDefinition
from tidegate.scheduler.model.job_catalog import build_timeline
from tidegate.scheduler.model.job_renames import merge_signals, rename_signal
from tidegate.scheduler.model.records import OPEN_STATES, Attempt, Execution, JobRecord, Rename, Request
from tidegate.scheduler.store.job_renames import rename_request_spec
from tidegate.scheduler.store.reader import Reader
from tidegate.signals.claims import ClaimSet, RangeClaim
from tidegate.signals.schedule.timeline import FOREVER
from tidegate.signals.signal import Signal, Stamps
from tidegate.signals.signal_cache import SignalCache


class RenamedReader(Reader):
    def __init__(self, connection: Connection, renames: list[Rename], stored_signals: SignalCache) -> None:
        """`stored_signals` has the signals and claims under their stored names."""
        super().__init__(connection)
        self._renames = {rename.new_name: rename for rename in renames}
        self._new_names = {rename.old_name: rename.new_name for rename in renames}
        self._stored_signals = stored_signals

    @override
    def get_stored_names(self, job: str) -> tuple[str, ...]:
        return (self._renames[job].old_name, job) if job in self._renames else (job,)

    @override
    def read_signals(self, job: str, first: int, last: int) -> Iterator[Signal]:
        if job not in self._renames:
            return super().read_signals(job, first, last)
        merged = {signal.boundary: signal for signal in super().read_signals(self._renames[job].old_name, first, last)}
        for signal in super().read_signals(job, first, last):
            old_signal = merged.get(signal.boundary)
            merged[signal.boundary] = merge_signals(old_signal, signal) if old_signal else signal
        return (rename_signal(merged[boundary], job) for boundary in sorted(merged))

    @override
    def get_extent(self, job: str) -> tuple[int, int] | None:
        boundaries = [
            boundary for name in self.get_stored_names(job) for boundary in Reader.get_extent(self, name) or ()
        ]
        return (min(boundaries), max(boundaries)) if boundaries else None

    @override
    def read_stamps(self, job: str) -> Iterable[Stamps]:
        if job in self._renames and super().get_extent(job):
            return map(Stamps.from_signal, self.read_signals(job, -FOREVER, FOREVER))
        return super().read_stamps(self.get_stored_names(job)[0])

    @override
    def read_claims(self) -> list[RangeClaim]:
        claims = [claim for claim in super().read_claims() if claim.job_id not in self._new_names]
        caches = self._stored_signals.jobs
        for name, rename in self._renames.items():
            renamed_claims = ClaimSet()
            renamed_claims.all = [replace(claim, job_id=name) for claim in caches[rename.old_name].claims.all]
            if recorded := caches[name].get_recorded_extent():
                renamed_claims.remove_range(*recorded, build_timeline(rename.record))
            claims += renamed_claims.all
        return claims

    @override
    def read_jobs(self, decoded: Mapping[str, JobDefinition] | None = None) -> dict[str, JobRecord]:
        kept = {name: record for name, record in super().read_jobs(decoded).items() if name not in self._new_names}
        return kept | {name: replace(rename.record) for name, rename in self._renames.items()}

    @override
    def read_executions(self, job: str, first: int, last: int) -> list[Execution]:
        executions = {
            (execution.boundary, execution.number): replace(execution, job_id=job)
            for name in self.get_stored_names(job)
            for execution in Reader.read_executions(self, name, first, last)
        }
        return [executions[key] for key in sorted(executions)]

    @override
    def read_attempts(self, job: str, first: int, last: int) -> list[Attempt]:
        attempts = {
            (attempt.boundary, attempt.number, attempt.position): replace(
                attempt, job_id=job, started_as=attempt.started_as or name
            )
            for name in self.get_stored_names(job)
            for attempt in Reader.read_attempts(self, name, first, last)
        }
        return [attempts[key] for key in sorted(attempts)]

    @override
    def read_unfinished_executions(self, job: str | None = None) -> list[Execution]:
        return [
            replace(execution, job_id=name)
            for execution in super().read_unfinished_executions()
            if job in (name := self._new_names.get(execution.job_id, execution.job_id), None)
            and (execution.state not in OPEN_STATES or self._is_signal_kept(execution.job_id, execution.boundary))
        ]

    @override
    def read_failures(self) -> list[tuple[str, int, str]]:
        return self._rename_rows(super().read_failures())

    @override
    def _select_signal_keys(self, condition: TextClause | ColumnElement[bool]) -> list[tuple[str, int]]:
        return self._rename_rows(super()._select_signal_keys(condition))

    @override
    def _select_requests(self, query: Select[*tuple[Any, ...]]) -> list[Request]:
        return [
            replace(request, spec=rename_request_spec(request.spec, self._new_names))
            for request in super()._select_requests(query)
        ]

    def _rename_rows[*Rest](self, rows: list[tuple[str, int, *Rest]]) -> list[tuple[str, int, *Rest]]:
        return [(self._new_names.get(row[0], row[0]), *row[1:]) for row in rows if self._is_signal_kept(row[0], row[1])]

    def _is_signal_kept(self, stored_name: str, boundary: int) -> bool:
        rename = self._renames.get(self._new_names.get(stored_name, stored_name))
        if rename is None:
            return True
        old, new = (self._stored_signals.jobs[name].get(boundary) for name in (rename.old_name, rename.new_name))
        return not (old and new) or merge_signals(old, new).job_id == stored_name
