"""A worker's statements on remote attempts. Each write is a single statement, so a frozen worker holds no lock."""

import json
import secrets
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache

from sqlalchemy import bindparam, exists, func, literal_column, select
from sqlalchemy.engine.interfaces import DBAPICursor

from tidegate.scheduler.model.attempts import AttemptResult, AttemptSpec
from tidegate.scheduler.store.database import Database, Repository, Row
from tidegate.scheduler.store.repositories.remote_attempts import (
    IS_UNCLAIMED,
    RESULT_COLUMNS,
    SELECT_SPECS,
    SPEC_COLUMNS,
    decode_specs,
    encode_result,
    match_unlocked_rows,
)
from tidegate.scheduler.store.tables import deliveries, deployment, workers

# These are built once, since building a statement costs more than executing it.
_IS_CLAIMED = (deliveries.c.worker == bindparam("worker_id")) & deliveries.c.ending.is_(None)
_SELECT_CLAIMED = SELECT_SPECS.where(_IS_CLAIMED)


class WorkerClaimRepository(Repository):
    def register_worker(self, identity: str, name: str, lease_seconds: float) -> str:
        """Return the worker ID of an existing lease with the same `identity` and `lease_seconds`, or else a new ID."""
        query = select(workers.c.id).where(workers.c.home == identity, workers.c.lease == lease_seconds)
        worker_id: str | None = self._connection.scalar(query)
        if worker_id is None:
            worker_id = secrets.token_hex(8)
            values = {
                "id": worker_id,
                "home": identity,
                "name": name,
                "queues": "[]",
                "lease": lease_seconds,
                "beat": 0,
            }
            self._connection.execute(workers.insert().values(values))
        return worker_id

    def renew_lease(self, worker_id: str, queues: Sequence[str]) -> bool:
        """Record a heartbeat and the consumed `queues`. Return False if the scheduler has ended the lease."""
        update = workers.update().where(workers.c.id == worker_id)
        return bool(
            self._connection.execute(update.values(beat=workers.c.beat + 1, queues=json.dumps(queues))).rowcount
        )

    def deregister_worker(self, worker_id: str) -> None:
        """End the worker's lease."""
        self._connection.execute(workers.delete().where(workers.c.id == worker_id))

    def claim_attempts(
        self, worker_id: str, keys: Sequence[str], min_claim_counter: int = 0
    ) -> list[tuple[AttemptSpec, bool]]:
        """Return those of `keys` that this worker has now claimed, each with its stop flag.

        It claims none in a store whose claim counter is below `min_claim_counter`, since that was restored.
        """
        sql = _compile_claim(self._database, len(keys))
        return decode_specs(self._fetch_rows(sql, (worker_id, *keys, worker_id, min_claim_counter)))

    def list_claimed_attempts(self, worker_id: str) -> list[tuple[AttemptSpec, bool]]:
        """Return the worker's unfinished attempts, each with its stop flag."""
        return decode_specs(self._connection.execute(_SELECT_CLAIMED, {"worker_id": worker_id}))

    def report_results(self, worker_id: str, results: Sequence[AttemptResult]) -> None:
        """Store `results`, except those of attempts that the scheduler has recorded as lost, and wake the leader."""
        self._execute_report(self._cursor, [(worker_id, *encode_result(result).values()) for result in results])

    def report_background_processes(self, worker_id: str, key: str, description: str | None) -> None:
        """Store which processes the running attempt `key` waits for. Its result replaces `description`."""
        update = deliveries.update().where(deliveries.c.key == key, _IS_CLAIMED).values(message=description)
        self._connection.execute(update, {"worker_id": worker_id})

    @cached_property
    def _execute_report(self) -> Callable[[DBAPICursor, Sequence[Row]], None]:
        worker_id, key, *values = self._database.bind_row_values((deliveries.c.worker, *RESULT_COLUMNS))
        is_claimed = deliveries.c.key == key, deliveries.c.worker == worker_id, deliveries.c.ending.is_(None)
        update = deliveries.update().where(*is_claimed).values(dict(zip(RESULT_COLUMNS[1:], values, strict=True)))
        return self._database.prepare_result_report(update)


@lru_cache
def _compile_claim(database: Database, key_count: int) -> str:
    """Return SQL whose parameters are the worker ID, the keys, the worker ID again and the minimum claim counter."""
    has_key = deliveries.c.key.in_([bindparam(f"key_{index}") for index in range(key_count)])
    is_registered = exists().where(workers.c.id == bindparam("worker_id"))
    claim_counter = func.coalesce(select(deployment.c.claim_counter).scalar_subquery(), literal_column("0"))
    update = deliveries.update().values(worker=bindparam("worker_id"))
    conditions = match_unlocked_rows(has_key, IS_UNCLAIMED), is_registered, claim_counter >= bindparam("minimum")
    return database.compile_sql(update.where(*conditions).returning(*SPEC_COLUMNS))
