"""The base of the executors whose attempts are rows of `deliveries`, in which another process reports the result."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from tidegate.scheduler.model.attempts import AttemptResult, AttemptSpec, ExecutorChanges
from tidegate.scheduler.model.health_problems import clear_problem, report_problem
from tidegate.scheduler.store import Leadership, LeadershipLost, Session, Store, StoreError

log = logging.getLogger("tidegate")

POLL_SECONDS = 0.25


class StoreBackedExecutor:
    """Implements most of `RemoteExecutor`. A statement that the database rejects is retried at the next poll."""

    accepts_all_attempts = False

    def __init__(self, store: Store, leadership: Leadership) -> None:
        self._store, self._leadership = store, leadership
        self._running_keys: set[str] = set()
        self._unacknowledged_keys: set[str] = set()
        self._staged_keys: set[str] = set()
        self._specs_to_add: list[AttemptSpec] = []
        self._keys_to_stop: set[str] = set()
        self._results_session: Session | None = None  # kept open, since taking one from the pool costs a round trip
        self._resources = ExitStack()
        self._problem_keys: set[str] = set()

    @property
    def is_required(self) -> bool:
        return self.accepts_all_attempts or bool(self._running_keys or self._problem_keys)

    def select_location(self, spec: AttemptSpec) -> str | None:
        """Return None, because by default this executor accepts no new attempt."""
        return None

    def stage_changes(
        self, specs: Sequence[AttemptSpec], results: Sequence[AttemptResult], changes: ExecutorChanges
    ) -> None:
        """Add to `changes` the rows of `specs`, and the removal of the rows of its own `results`."""
        self._staged_keys = {spec.key for spec in specs}
        changes.added_specs += specs
        changes.removed_keys += [result.key for result in results if result.key in self._unacknowledged_keys]

    def start(self, specs: Sequence[AttemptSpec]) -> None:
        """Announce the `specs` whose rows were staged, and queue the others, which were adopted, for the next write."""
        self._publish_attempts([spec for spec in specs if spec.key in self._staged_keys])
        self._specs_to_add += [spec for spec in specs if spec.key not in self._staged_keys]
        self._running_keys.update(spec.key for spec in specs)

    def stop(self, key: str) -> None:
        """Queue a stop of the attempt `key`, if it runs on this executor."""
        if key in self._running_keys:
            self._keys_to_stop.add(key)

    def flush_changes(self) -> float:
        """Write the queued changes, and return the seconds until the next poll."""
        self._keys_to_stop &= self._running_keys
        stop_count = len(self._keys_to_stop)
        with self._report_errors("deliveries", "attempts for workers cannot be written to the database"):
            self._write_changes()
        has_stopped = len(self._keys_to_stop) < stop_count  # an unclaimed attempt ends at once
        return 0.0 if has_stopped else POLL_SECONDS if self.is_required else math.inf

    def collect_results(self) -> list[AttemptResult]:
        """Return the results that were stored since the last call."""
        results = []
        with self._report_errors("worker results", "the results of workers cannot be read from the database"):
            if self._running_keys:
                results = [result for result in self._read_results() if result.key in self._running_keys]
        self._running_keys.difference_update(result.key for result in results)
        self._unacknowledged_keys.update(result.key for result in results)
        return results

    def acknowledge_results(self, results: Sequence[AttemptResult]) -> None:
        """Forget `results`, whose rows were removed by the commit that recorded them."""
        self._unacknowledged_keys.difference_update(result.key for result in results)

    def close(self) -> None:
        """Try to write the queued changes, and clear this executor's health problems."""
        with suppress(StoreError, LeadershipLost):  # the next scheduler derives these changes again
            self._write_changes()
        with suppress(StoreError):
            self._resources.close()
        for key in self._problem_keys:
            clear_problem(key)

    def _publish_attempts(self, specs: Sequence[AttemptSpec]) -> None:
        """Announce attempts whose rows are committed."""

    def _read_results(self) -> list[AttemptResult]:
        if self._results_session is None:
            self._results_session = self._resources.enter_context(self._store.open_autocommit_session())
        try:
            with self._store.translate_errors():
                return self._results_session.remote_attempts.read_results()
        except StoreError:
            self._results_session = None
            self._resources.close()
            raise

    def _write_changes(self) -> None:
        if not (self._specs_to_add or self._keys_to_stop):
            return
        with self._store.open_fenced_transaction(self._leadership) as session:
            session.remote_attempts.add_attempts(self._specs_to_add)
            stopped_keys = session.remote_attempts.stop_attempts(self._keys_to_stop)
        self._publish_attempts(self._specs_to_add)
        self._specs_to_add = []
        self._keys_to_stop -= stopped_keys

    @contextmanager
    def _report_errors(self, key: str, message: str) -> Iterator[None]:
        """Turn a `StoreError` into the health problem `key`, logged once, until the block next succeeds."""
        try:
            yield
        except StoreError as error:
            if key not in self._problem_keys:
                log.error("%s: %s", message, error)
                self._problem_keys.add(key)
                report_problem(key, message)
        else:
            if key in self._problem_keys:
                self._problem_keys.remove(key)
                clear_problem(key)
