"""The scheduler's statements on remote attempts and workers. Its writes belong in a fenced transaction."""

import json
import time
from collections.abc import Collection, Iterable
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import asdict, replace
from sqlalchemy import ColumnElement, Insert, Update, exists, select

from tidegate.scheduler.model.attempts import AttemptResult, AttemptSpec, ResultStatus
from tidegate.scheduler.model.definitions import StepDefinition
from tidegate.scheduler.model.outputs import decode_outputs, encode_outputs
from tidegate.scheduler.store.database import Database, Repository, Row, to_json
from tidegate.scheduler.store.tables import deliveries, workers

DEFAULT_QUEUE = "default"
IS_UNCLAIMED = deliveries.c.worker.is_(None) & deliveries.c.ending.is_(None) & deliveries.c.queue.is_not(None)
SPEC_COLUMNS = tuple(deliveries.c["key", "step", "env", "log", "stop"])
SELECT_SPECS = select(*SPEC_COLUMNS)
RESULT_COLUMNS = tuple(deliveries.c["key", "ending", "ended_at", "exit_code", "message", "outputs"])

_IS_ORPHANED = (
    deliveries.c.worker.is_not(None)
    & deliveries.c.ending.is_(None)
    & ~exists().where(workers.c.id == deliveries.c.worker)
)
_SELECT_RESULTS = select(*RESULT_COLUMNS).where(deliveries.c.ending.is_not(None))


class WorkerRecord(NamedTuple):
    id: str
    name: str
    queues: list[str]
    lease: float  # seconds
    beat: int  # the heartbeat count


class RemoteAttemptRepository(Repository):
    def get_queues_by_key(self, only_unclaimed: bool = False) -> dict[str, str | None]:
        """Return the queue of each recorded attempt, which is None for a local one."""
        query = select(deliveries.c.key, deliveries.c.queue)
        rows = self._connection.execute(query.where(IS_UNCLAIMED) if only_unclaimed else query)
        return {row.key: row.queue for row in rows}

    def read_results(self) -> list[AttemptResult]:
        """Return the results that are reported and not yet removed."""
        rows = self._fetch_rows(self._select_results_sql)
        return [replace(AttemptResult(*row), outputs=decode_outputs(row[-1])) for row in rows]

    def list_workers(self) -> list[WorkerRecord]:
        """Return the workers that have a lease."""
        rows = self._connection.execute(select(*workers.c[WorkerRecord._fields]))
        return [WorkerRecord(worker_id, name, json.loads(queues), *rest) for worker_id, name, queues, *rest in rows]

    def find_unserved_queues(self) -> dict[str, str]:
        """Return, by attempt key, the queue of each unclaimed attempt that no worker consumes from."""
        unclaimed = self.get_queues_by_key(only_unclaimed=True)
        served = {*worker.queues for worker in self.list_workers()} if unclaimed else ()
        return {key: queue for key, queue in unclaimed.items() if queue and queue not in served}

    def get_background_processes(self, log_path: str) -> str | None:
        """Return a worker's description of the processes that the running attempt with `log_path` waits for."""
        query = select(deliveries.c.message).where(deliveries.c.log == log_path, deliveries.c.ending.is_(None))
        description: str | None = self._connection.scalar(query)
        return description

    def add_attempts(self, specs: Collection[AttemptSpec], local: bool = False) -> None:
        """Insert the attempts that have no row yet. With `local`, no worker can claim them."""
        if specs:
            sql = self._database.compile_sql(build_delivery_insert(self._database))
            self._connection.exec_driver_sql(sql, list(self._database.encode_rows(build_delivery_rows(specs, local))))

    def stop_attempts(self, keys: Collection[str]) -> set[str]:
        """Flag the rows that are not locked, and return their keys. An unclaimed attempt ends at once."""
        if not keys:
            return set()
        update = deliveries.update().where(match_unlocked_rows(deliveries.c.key.in_(keys))).values(stop=True)
        stopped_keys = set(self._connection.scalars(update.returning(deliveries.c.key)))
        end_unclaimed = _build_result_update("stopped", "stopped on request").where(IS_UNCLAIMED)
        self._connection.execute(end_unclaimed.where(deliveries.c.key.in_(stopped_keys)))
        return stopped_keys

    def remove_attempts(self, keys: Collection[str]) -> None:
        """Delete the rows with `keys`."""
        if keys:
            self._connection.execute(deliveries.delete().where(deliveries.c.key.in_(keys)))

    def withdraw_unclaimed(self) -> set[str]:
        """Delete the unclaimed attempts, so that no worker can claim them, and return their keys."""
        return set(self._connection.scalars(deliveries.delete().where(IS_UNCLAIMED).returning(deliveries.c.key)))

    def mark_unclaimed_lost(self, cause: str) -> None:
        """Record every unclaimed attempt as lost, with `cause` in its message."""
        self._connection.execute(_build_result_update("lost", f"result unknown: {cause}").where(IS_UNCLAIMED))

    def end_lease(self, worker: WorkerRecord) -> bool:
        """Delete `worker` unless it has renewed its lease since it was read. Return whether it was deleted."""
        delete = workers.delete().where(workers.c.id == worker.id, workers.c.beat == worker.beat)
        return bool(self._connection.execute(delete).rowcount)

    def has_orphaned_attempts(self) -> bool:
        """Return whether an unfinished attempt is claimed by a worker whose lease has ended."""
        return self._connection.scalar(select(deliveries.c.key).where(_IS_ORPHANED).limit(1)) is not None

    def mark_orphaned_lost(self) -> None:
        """Record as lost the unfinished attempts of workers whose lease has ended."""
        update = _build_result_update("lost", "result unknown: its worker died, froze or lost the database")
        self._connection.execute(update.where(match_unlocked_rows(_IS_ORPHANED)))

    @cached_property
    def _select_results_sql(self) -> str:
        return self._database.compile_sql(_SELECT_RESULTS)


def match_unlocked_rows(*conditions: ColumnElement[bool]) -> ColumnElement[bool]:
    """Return a condition that skips locked rows. A wait could deadlock with a worker's report of results."""
    return deliveries.c.key.in_(
        select(deliveries.c.key).where(*conditions).correlate(None).with_for_update(skip_locked=True)
    )


def build_delivery_insert(database: Database) -> Insert:
    """Return the bulk statement for `build_delivery_rows`, which keeps an existing row."""
    columns = deliveries.c["key", "queue", "step", "env", "log", "stop"]
    return database.build_bulk_insert(deliveries, columns).on_conflict_do_nothing()


def build_delivery_rows(specs: Iterable[AttemptSpec], local: bool = False) -> list[Row]:
    """Return a row for each of `specs`. With `local`, it has no queue."""
    # `json` escapes lone surrogates, which msgspec rejects.
    return [
        (spec.key, None if local else get_queue_name(spec), to_json(spec.step), json.dumps(spec.env), spec.log, False)
        for spec in specs
    ]


def get_queue_name(spec: AttemptSpec) -> str:
    """Return the name of the worker queue for `spec`."""
    return spec.step.queue or DEFAULT_QUEUE


def decode_specs(rows: Iterable[Any]) -> list[tuple[AttemptSpec, bool]]:
    """Return the specification and the stop flag in each row of `SELECT_SPECS`."""
    return [
        (AttemptSpec(key, _decode_step(step), json.loads(env), log), bool(stop)) for key, step, env, log, stop in rows
    ]


@lru_cache(maxsize=1000)  # the executor prepares each `StepDefinition` object once
def _decode_step(text: str) -> StepDefinition:
    return msgspec.json.decode(text, type=StepDefinition)


def _build_result_update(status: ResultStatus, message: str) -> Update:
    return deliveries.update().values(ending=status, ended_at=time.time(), message=message)


def encode_result(result: AttemptResult) -> dict[str, object]:
    """Return the values of `result` for its row of `deliveries`."""
    return asdict(result) | {"outputs": encode_outputs(result.outputs)}
