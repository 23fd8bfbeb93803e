"""A detached attempt runs without a worker, in a state directory other than the leader's.

Its row stays open until a collector reports its result or an operator abandons it, so no other attempt overlaps it.
"""

import time
from collections.abc import Mapping

from sqlalchemy import select

from tidegate.scheduler.model.attempts import AttemptResult, AttemptSpec
from tidegate.scheduler.store.database import Repository
from tidegate.scheduler.store.repositories.remote_attempts import SELECT_SPECS, decode_specs, encode_result
from tidegate.scheduler.store.tables import deliveries

_IS_AWAITED = deliveries.c.detached & deliveries.c.ending.is_(None)


class DetachedAttemptRepository(Repository):
    def set_detached(self, locations_by_key: Mapping[str, str]) -> None:
        """Detach these local attempts, and delete the rows of the others, so that no collector reports them."""
        # Collecting a result deletes the runner's record, so an attempt that has one stays detached.
        is_open = deliveries.c.queue.is_(None) & deliveries.c.ending.is_(None)
        self._connection.execute(deliveries.delete().where(is_open, deliveries.c.key.not_in(list(locations_by_key))))
        for key, location in locations_by_key.items():
            update = deliveries.update().where(deliveries.c.key == key)
            self._connection.execute(update.values(location=location, detached=True))

    def get_detached_keys(self) -> set[str]:
        """Return the keys of all detached attempts, including those whose result is reported but not committed."""
        return set(self._connection.scalars(select(deliveries.c.key).where(deliveries.c.detached)))

    def get_locations_by_key(self) -> dict[str, str]:
        """Return the location of each detached attempt that has no result yet."""
        rows = self._connection.execute(select(*deliveries.c["key", "location"]).where(_IS_AWAITED))
        return {row.key: row.location for row in rows}

    def list_awaited_attempts(self, location: str) -> list[tuple[AttemptSpec, bool]]:
        """Return the detached attempts in `location` that have no result yet, each with its stop flag."""
        return decode_specs(
            self._connection.execute(SELECT_SPECS.where(_IS_AWAITED, deliveries.c.location == location))
        )

    def report_result(self, result: AttemptResult) -> bool:
        """Store `result`. Return False if the attempt has one already, or a leader in its location has adopted it."""
        update = deliveries.update().where(_IS_AWAITED, deliveries.c.key == result.key).values(encode_result(result))
        return bool(self._connection.execute(update).rowcount)

    def report_abandoned(self, key: str, location: str, actor: str) -> None:
        """Record the attempt `key` as lost, unless it has a result."""
        message = f"result unknown: it was started in {location}, and abandoned by {actor}"
        self.report_result(AttemptResult(key, "lost", time.time(), message=message))


def split_attempt_key(key: str) -> tuple[str, str]:
    """Return the job name and the instance ID in an attempt's `key`."""
    job, instance_id, _ = key.rsplit("-", 2)
    return job, instance_id
