"""The scheduler's executor for the attempts that run in a cluster. It makes no API call in the caller's thread."""

import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from tidegate.scheduler.executors.local.pending_launches import PendingLaunches
from tidegate.scheduler.executors.protocol import Adoption
from tidegate.scheduler.model.attempts import AttemptResult, AttemptSpec
from tidegate.scheduler.model.definitions import Settings
from tidegate.scheduler.model.kubernetes import (
    INSTALL_EXTRA_FIX,
    ClusterLocation,
    parse_cluster_location,
)
from tidegate.scheduler.store import Leadership, Store
from tidegate.signals.errors import InputError

if TYPE_CHECKING:
    from tidegate.scheduler.executors.kubernetes.supervisor import Supervisor


class KubernetesExecutor:
    """Implements `RemoteExecutor`. It imports the client and starts its thread only when an attempt needs them."""

    accepts_all_attempts = False
    is_required = True  # a reload may add a step with an `image`

    def __init__(
        self,
        store: Store,
        leadership: Leadership,
        get_settings: Callable[[], Settings],
        project_directory: Path,
        state_directory: Path,
        wake: Callable[[], None],
    ) -> None:
        self._store, self._leadership, self._get_settings, self._wake = store, leadership, get_settings, wake
        self._project_directory, self._state_directory = project_directory.absolute(), state_directory.absolute()
        self._supervisor: Supervisor | None = None
        self._keys: set[str] = set()  # until their results are acknowledged
        self._queued_specs: list[AttemptSpec] = []
        self._adopted_keys: set[str] = set()
        self._keys_to_stop: list[str] = []
        self._results: deque[AttemptResult] = deque()

    def select_location(self, spec: AttemptSpec) -> str | None:
        """Return the configured namespace and context if the step has an `image`, and otherwise None."""
        if not spec.step.image:
            return None
        self._pending.add([spec.key])
        settings = self._get_settings().kubernetes
        return str(ClusterLocation(settings.namespace, settings.context))

    def adopt_attempts(self, specs: Sequence[AttemptSpec], is_restored: bool) -> Adoption:
        """Adopt the `specs` that are located in a cluster, and return the others."""
        own_specs = [spec for spec in specs if parse_cluster_location(spec.location)]
        self._adopted_keys = {spec.key for spec in own_specs}
        if (self._state_directory / "kubernetes").exists():
            self._pending.discard(self._pending.keys - (set() if is_restored else self._adopted_keys))
        if own_specs:
            self._ensure_supervisor()
            self.start(own_specs)
        return Adoption([spec for spec in specs if spec.key not in self._adopted_keys])

    def start(self, specs: Sequence[AttemptSpec]) -> None:
        """Queue `specs` for the next `flush_changes`."""
        self._queued_specs += specs
        self._keys.update(spec.key for spec in specs)

    def stop(self, key: str) -> None:
        """Queue a stop of the attempt `key`, if it runs on this executor."""
        if key in self._keys:
            self._keys_to_stop.append(key)

    def flush_changes(self) -> float:
        """Pass the starts and stops to the supervisor. Return infinity, since each result wakes the event loop."""
        if self._queued_specs or self._keys_to_stop:
            specs, keys_to_stop, self._queued_specs, self._keys_to_stop = self._queued_specs, self._keys_to_stop, [], []
            try:
                supervisor = self._ensure_supervisor()
            except InputError as error:
                for spec in specs:
                    self._add_result(AttemptResult(spec.key, "failed", time.time(), message=str(error)))
            else:
                supervisor.submit_changes(specs, self._adopted_keys, keys_to_stop, self._get_settings().kubernetes.pod)
        return math.inf

    def collect_results(self) -> list[AttemptResult]:
        """Return the results that have arrived since the last call."""
        return [self._results.popleft() for _ in range(len(self._results))]

    def acknowledge_results(self, results: Sequence[AttemptResult]) -> None:
        """Delete the Jobs of `results`, which are now committed."""
        if self._keys and (keys := self._keys.intersection(result.key for result in results)):
            self._keys -= keys
            self._pending.discard(keys)
            if self._supervisor:
                self._supervisor.acknowledge_results(keys)

    def close(self) -> None:
        """End the supervisor's thread. Jobs continue to run."""
        if self._supervisor:
            self._supervisor.close(self._keys_to_stop)
        if "_pending" in vars(self):
            self._pending.close()

    @cached_property
    def _pending(self) -> PendingLaunches:
        """The attempts whose Jobs have never been resumed. Only these may be created if they are missing."""
        directory = self._state_directory / "kubernetes"
        directory.mkdir(mode=0o700, exist_ok=True)
        return PendingLaunches(directory)

    def _add_result(self, result: AttemptResult) -> None:
        self._results.append(result)
        self._wake()

    def _ensure_supervisor(self) -> Supervisor:
        if self._supervisor is None:
            try:  # these need an extra
                from tidegate.scheduler.executors.kubernetes.attempt import SchedulerContext
                from tidegate.scheduler.executors.kubernetes.supervisor import Supervisor
            except ImportError as error:
                raise InputError(f"a step with `image` needs the module {error.name}; {INSTALL_EXTRA_FIX}") from None
            context = SchedulerContext(
                self._store.ensure_id(), self._leadership, self._pending, self._project_directory, self._state_directory
            )
            self._supervisor = Supervisor(context, self._add_result)
        return self._supervisor
