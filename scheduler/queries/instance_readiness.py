"""Applies `check_readiness` to the stored state of an instance."""

from collections.abc import Callable, Iterator
from functools import cache

from msgspec.structs import replace

from tidegate.dependency.readiness import Candidate, ConditionState, WaitReason, check_readiness, find_blocked_reason
from tidegate.scheduler.model.records import CLOCK_TOLERANCE, MARK_ACTIONS, Execution
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.scheduler.queries.unresolved_instances import UnresolvedInstances
from tidegate.signals.schedule.instance import Instance


class _StoredCandidate(Candidate, kw_only=True):
    is_condition_unmet: Callable[[int], bool]

    def get_condition_state(self, index: int) -> ConditionState:
        """Return the state that `is_condition_unmet` reports."""
        return "absent" if self.is_condition_unmet(index) else "ready"


class ReadinessChecker:
    """Checks the instances of one snapshot that are waiting or have no unfinished execution."""

    def __init__(self, snapshot: ProjectSnapshot, unresolved: UnresolvedInstances | None = None) -> None:
        """`unresolved` saves two queries for each job, where the instances of many jobs are checked."""
        self._snapshot = snapshot
        self._history = unresolved or snapshot.signal_cache
        self._get_owners = (unresolved or snapshot).get_owners
        self._get_request = cache(snapshot.get_request)

    def find_wait_reasons(
        self, job: str, instance: Instance, is_condition_unmet: Callable[[int], bool] = lambda _: False
    ) -> list[WaitReason]:
        """Return all that `instance` waits for, or would wait for. `is_condition_unmet` takes an index of `waits`."""
        snapshot, boundary = self._snapshot, instance.boundary
        record, owner = snapshot.jobs[job], self._get_owners(job).get(boundary)
        definition = record.definition
        candidate = _StoredCandidate(
            job,
            instance,
            now=snapshot.now,
            requested_at=owner.requested_at if owner else snapshot.now,
            blocked_reason=find_blocked_reason(snapshot.graph, job, record.removed, definition.external),
            is_scheduled=owner.request is None if owner else is_unfired(snapshot, job, instance),
            is_job_paused=record.paused,
            clock_tolerance=CLOCK_TOLERANCE,
            conditions=definition.waits,
            is_condition_unmet=is_condition_unmet,
        )
        execution_or_claim = owner or snapshot.get_signals(job).claims.find_active(boundary)
        if execution_or_claim and execution_or_claim.request is not None:
            spec = self._get_request(execution_or_claim.request).spec
            candidate.ignore_deps = spec.ignore_deps or spec.action in MARK_ACTIONS
        elif not execution_or_claim and (execution := self._find_started_execution(job, boundary)):
            # A `max_wait` that had expired when the execution started is not a cause of its failure.
            candidate.requested_at, candidate.now = execution.requested_at, execution.started_at or snapshot.now
        readiness = check_readiness(snapshot.graph, self._history, candidate, exhaustive=True)
        return readiness.waits or (list(self._iter_deferring_reasons(owner, readiness.waived)) if owner else [])

    def _find_started_execution(self, job: str, boundary: int) -> Execution | None:
        snapshot, definition = self._snapshot, self._snapshot.get_job(job)
        has_timeouts = any(rule.cutoff for rule in definition.upstreams) or any(w.cutoff for w in definition.waits)
        if not has_timeouts or snapshot.signal_cache.get_state(job, boundary) not in ("failed", "cancelled"):
            return None
        execution = snapshot.get_signal_execution(job, boundary)
        return execution if execution and execution.started_at is not None else None

    def _iter_deferring_reasons(self, owner: Execution, waived: list[WaitReason]) -> Iterator[WaitReason]:
        """Yield the waived reasons for which `owner` is deferred: those with unmet upstreams in its own request."""
        snapshot = self._snapshot
        for reason in waived:
            owners = self._get_owners(reason.job)
            if unfinished := [
                instance
                for instance in reason.unmet
                if (
                    execution_or_claim := owners.get(instance.boundary)
                    or snapshot.get_signals(reason.job).claims.find_active(instance.boundary)
                )
                and execution_or_claim.number == owner.number
            ]:
                yield replace(reason, unmet=unfinished)


def is_unfired(snapshot: ProjectSnapshot, job: str, instance: Instance) -> bool:
    """Return whether `instance` has no signal and lies after the cursor of `job`."""
    cursor = snapshot.jobs[job].cursor
    has_signal = snapshot.signal_cache.get_state(job, instance.boundary) is not None
    return not has_signal and (cursor is None or instance.boundary > cursor)
