"""Waits for the attempts that an earlier leader started in another state directory."""

import logging
from collections.abc import Sequence
from pathlib import Path

from tidegate.scheduler.executors.local.recovery import read_recorded_keys
from tidegate.scheduler.executors.protocol import Adoption
from tidegate.scheduler.executors.store_backed import StoreBackedExecutor
from tidegate.scheduler.model.attempts import AttemptSpec
from tidegate.scheduler.store import Leadership, Store, split_attempt_key

log = logging.getLogger("tidegate")


class DetachedExecutor(StoreBackedExecutor):
    """Starts nothing. It adopts every location but the leader's own, so it must be the router's last remote."""

    def __init__(self, store: Store, leadership: Leadership, state_directory: Path, location: str) -> None:
        super().__init__(store, leadership)
        self._state_directory, self._location = state_directory, location

    def adopt_attempts(self, specs: Sequence[AttemptSpec], is_restored: bool) -> Adoption:
        """Adopt the `specs` that were started at another location, and return the others."""
        # Nothing in a restored store is waited for, and a store inside the state directory has moved with it.
        foreign_specs = []
        if not (is_restored or self._store.is_inside(self._state_directory)):
            foreign_specs = [spec for spec in specs if spec.location not in ("", self._location)]
        if foreign_specs:  # a record in this directory proves that only the location's name has changed
            recorded_keys = read_recorded_keys(self._state_directory)
            foreign_specs = [spec for spec in foreign_specs if spec.key not in recorded_keys]
        with self._store.open_read_transaction() as session:
            stored_keys = {key for key, queue in session.remote_attempts.get_queues_by_key().items() if not queue}
        if not (foreign_specs or stored_keys):
            return Adoption(specs)
        with self._store.open_fenced_transaction(self._leadership) as session:
            session.remote_attempts.remove_attempts(stored_keys - {spec.key for spec in specs})
            session.remote_attempts.add_attempts(foreign_specs, local=True)
            session.detached_attempts.set_detached({spec.key: spec.location for spec in foreign_specs})
            self._running_keys = session.detached_attempts.get_detached_keys()
            locations_by_key = session.detached_attempts.get_locations_by_key()
        for key, location in locations_by_key.items():
            log.warning(
                "%s %s has a step that was started in %s, and waits for its result; `tidegate why` has the details",
                *split_attempt_key(key),
                location,
            )
        return Adoption([spec for spec in specs if spec.key not in self._running_keys])
