"""Selects each attempt's executor, and presents all executors to the event loop as one."""

from collections.abc import Sequence
from contextlib import ExitStack

from tidegate.scheduler.executors.local.executor import LocalExecutor
from tidegate.scheduler.executors.protocol import RemoteExecutor
from tidegate.scheduler.executors.store_backed import StoreBackedExecutor
from tidegate.scheduler.model.attempts import AttemptResult, AttemptSpec, ExecutorChanges

_NO_QUEUE = "false"  # `queue: false` keeps a step on the scheduler's machine even with a broker


class ExecutorRouter:
    """Driven by one thread. Every started or adopted attempt gives exactly one result.

    An attempt belongs to the first of `remotes` that accepts it, and otherwise to `local`, which runs in `location`.
    """

    def __init__(self, local: LocalExecutor, location: str, remotes: Sequence[RemoteExecutor]) -> None:
        self._local, self._location, self._remotes = local, location, remotes
        self._remotes_by_location: dict[str, RemoteExecutor] = {}
        self.wake = local.wake  # `poll` blocks only in the local executor

    def assign_locations(self, specs: Sequence[AttemptSpec]) -> None:
        """Set the `location` of each new attempt. Commit it after this call, and before `start`."""
        for spec in specs:
            spec.location = self._location
            for remote in self._remotes:
                if remote.accepts_all_attempts and (spec.step.queue or "").lower() == _NO_QUEUE:
                    continue
                if location := remote.select_location(spec):
                    spec.location, self._remotes_by_location[location] = location, remote
                    break
        self._local.expect_attempts([spec.key for spec in specs if spec.location == self._location])

    def stage_changes(self, specs: Sequence[AttemptSpec], results: Sequence[AttemptResult]) -> ExecutorChanges:
        """Return what must be committed together with the starts of `specs` and with `results`."""
        changes = ExecutorChanges(self._local.read_small_logs(results))
        for remote in self._remotes:
            if isinstance(remote, StoreBackedExecutor):
                own_specs = [spec for spec in specs if self._remotes_by_location.get(spec.location) is remote]
                remote.stage_changes(own_specs, results, changes)
        return changes

    def start(self, specs: Sequence[AttemptSpec]) -> None:
        """Start committed attempts, each in its `location`. One that cannot start gives a failed result."""
        self._local.start(self._start_remote_attempts(specs))

    def adopt_attempts(self, specs: Sequence[AttemptSpec], is_restored: bool) -> None:
        """Take over the running attempts, once and before any start. Commit changed locations before the next `poll`.

        In a store that `is_restored` from a backup, nothing proves that an attempt has not started.
        """
        unstarted_specs: list[AttemptSpec] = []
        for remote in self._remotes:
            specs, returned_specs = remote.adopt_attempts(specs, is_restored)
            unstarted_specs += returned_specs
        self._remotes = [remote for remote in self._remotes if remote.is_required]
        self._local.pending.discard(spec.key for spec in specs if spec.location != self._location)
        self._local.adopt_attempts(specs, started_here=not is_restored)
        for spec in specs:
            spec.location = self._location
        self.assign_locations(unstarted_specs)
        self._local.start_at_next_poll(self._start_remote_attempts(unstarted_specs))

    def prepare_runners(self, count: int, hidden_variables: str = "") -> None:
        """Spawn local runners for `count` attempts in advance, unless no attempt will use them."""
        if not any(remote.accepts_all_attempts for remote in self._remotes):
            self._local.prepare_runners(count, hidden_variables)

    def stop(self, key: str) -> None:
        """Terminate an attempt's processes, without waiting for them. An unknown `key` is ignored."""
        self._local.stop(key)
        for remote in self._remotes:
            remote.stop(key)

    def poll(self, timeout: float) -> list[AttemptResult]:
        """Wait for a result, a `wake` or at most `timeout` seconds, and return all results that have arrived."""
        for remote in self._remotes:
            timeout = min(timeout, remote.flush_changes())
        results = self._local.poll(timeout)
        for remote in self._remotes:
            results += remote.collect_results()
        return results

    def acknowledge_results(self, results: Sequence[AttemptResult]) -> None:
        """Report that `results` are committed, so they need not be kept for another scheduler."""
        self._local.acknowledge_results(results)
        for remote in self._remotes:
            remote.acknowledge_results(results)

    def close(self) -> None:
        """Close every executor. Running attempts continue, and keep their results for the next scheduler."""
        with ExitStack() as stack:
            stack.callback(self._local.close)
            for remote in self._remotes:
                stack.callback(remote.close)

    def _start_remote_attempts(self, specs: Sequence[AttemptSpec]) -> list[AttemptSpec]:
        """Return the other attempts, which are local."""
        for location, remote in self._remotes_by_location.items():
            remote.start([spec for spec in specs if spec.location == location])
        return [spec for spec in specs if spec.location == self._location]
