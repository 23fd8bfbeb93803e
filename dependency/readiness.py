"""Decides whether an instance may start, and if not, why. The engine and all queries call `check_readiness`."""

from collections.abc import Sequence
from functools import partial
from typing import Literal, Protocol

from msgspec import Struct

from tidegate.dependency.graph import DependencyEdge, DependencyGraph
from tidegate.dependency.resolution import InstanceStateSource, get_required_instances
from tidegate.dependency.rule import WaitTimeout
from tidegate.signals.schedule.instance import Instance

type WaitKind = Literal[
    "removed", "external", "undefined upstream", "paused", "premature", "stopping", "upstream", "condition"
]
type ConditionState = Literal["ready", "absent", "unknown"]


class Condition(Protocol):
    """A dependency on a file or a command."""

    @property
    def cutoff(self) -> WaitTimeout | None: ...


class WaitReason(Struct, frozen=True):
    """One requirement that an instance does not meet."""

    kind: WaitKind
    job: str  # the upstream job for "upstream" and "undefined upstream", otherwise the instance's own
    unmet: Sequence[Instance] = ()  # the required upstream instances that are not OK
    required_count: int = 0  # of upstream instances, OK or not
    shortfall: int = 0  # how many of `unmet` must become OK
    condition_index: int = 0  # into `Candidate.conditions`
    timeout: WaitTimeout | None = None


class Readiness(Struct):
    """The instance may start if `waits` is empty."""

    waits: list[WaitReason] = []
    waived: list[WaitReason] = []  # by `need`, by `then: run`, or because a rule selects no instance
    expired: WaitReason | None = None  # the first of `waits` whose `max_wait` has expired with `then: fail`
    timeout_at: float | None = None  # when the next `max_wait` expires


class Candidate(Struct):
    """An instance that is to start, with the facts about its job and execution that affect its readiness."""

    job: str
    instance: Instance
    now: float = 0.0
    requested_at: float = 0.0  # `max_wait` counts from this time
    ignore_deps: bool = False
    blocked_reason: WaitReason | None = None  # from `find_blocked_reason`
    is_scheduled: bool = False
    is_job_paused: bool = False
    clock_tolerance: float = 0.0  # seconds by which a scheduled execution may precede its fire time
    is_stopping: bool = False  # the execution that it superseded still has processes
    conditions: Sequence[Condition] = ()
    has_timed_waits: bool = False  # every dependency is then checked, because a later one may time out first
    reverse: bool = False  # its upstream instances run newest first
    batch: tuple[int, int] | None = None  # the first and last boundary of its batch, whose members count as OK

    def get_condition_state(self, index: int) -> ConditionState:
        """Return the last known state of `conditions[index]`."""
        return "unknown"

    def can_request_advance(self, edge: DependencyEdge, unmet: Sequence[Instance]) -> bool:
        """Return whether its own request can still run one of `unmet`, which suspends `need` and `max_wait`."""
        return False


def find_blocked_reason(graph: DependencyGraph, job: str, is_removed: bool, is_external: bool) -> WaitReason | None:
    """Return the reason why no execution of `job` may start under its current definition, if there is one."""
    if is_removed or is_external:
        return WaitReason("removed" if is_removed else "external", job)
    undefined_jobs = graph.unknown_upstreams.get(job)
    return WaitReason("undefined upstream", undefined_jobs[0]) if undefined_jobs else None


def check_readiness(
    graph: DependencyGraph, history: InstanceStateSource, candidate: Candidate, exhaustive: bool = False
) -> Readiness:
    """Return what `candidate` waits for, the most general reason first.

    Unless `exhaustive` is set, the check stops once the result is decided, so `waits` and `unmet` may be partial.
    """
    readiness, job = Readiness(), candidate.job
    waits = readiness.waits
    if candidate.blocked_reason:
        waits.append(candidate.blocked_reason)
    if candidate.is_scheduled:
        if candidate.is_job_paused:
            waits.append(WaitReason("paused", job))
        if candidate.instance.fires_at > candidate.now + candidate.clock_tolerance:
            waits.append(WaitReason("premature", job))
    if candidate.is_stopping:
        waits.append(WaitReason("stopping", job))
    if candidate.ignore_deps or (waits and not exhaustive):
        return readiness

    first_edge_index = len(waits)
    # The last entry of `depends_on` is the most likely to be unmet.
    for edge in reversed(graph.get_upstream_edges(job)):
        if reason := _check_edge(history, candidate, edge, readiness, exhaustive):
            waits.insert(first_edge_index, reason)
            if not exhaustive and (readiness.expired or not candidate.has_timed_waits):
                return readiness
    for index, condition in enumerate(candidate.conditions):
        if (condition_state := candidate.get_condition_state(index)) == "ready":
            continue
        reason = WaitReason("condition", job, condition_index=index, timeout=condition.cutoff)
        has_timed_out = _check_timeout(candidate, condition.cutoff, readiness) and condition_state == "absent"
        if not (has_timed_out and _apply_timeout(reason, readiness)):
            waits.append(reason)
            if readiness.expired and not exhaustive:
                break
    return readiness


def _check_edge(
    history: InstanceStateSource, candidate: Candidate, edge: DependencyEdge, readiness: Readiness, exhaustive: bool
) -> WaitReason | None:
    required = get_required_instances(edge, candidate.instance, history)
    get_state, upstream, rule = history.get_state, edge.upstream, edge.rule
    if candidate.batch and upstream == candidate.job:
        get_state = partial(_get_state_in_batch, history, candidate.batch)
    if not required:
        readiness.waived.append(WaitReason("upstream", upstream))
        return None
    if rule.need is None and rule.cutoff is None and not exhaustive:
        # Reporting the instance that is likely to finish last wakes the execution once, not once per instance.
        for instance in required if candidate.reverse else reversed(required):
            if get_state(upstream, instance.boundary) != "ok":
                return WaitReason("upstream", upstream, (instance,), len(required), 1)
        return None

    unmet = [instance for instance in required if get_state(upstream, instance.boundary) != "ok"]
    if not unmet:
        return None
    shortfall = len(unmet) - max(0, len(required) - (rule.need or len(required)))
    reason = WaitReason("upstream", upstream, unmet, len(required), max(0, shortfall), timeout=rule.cutoff)
    if shortfall > 0 and not _check_timeout(candidate, rule.cutoff, readiness):
        return reason
    if candidate.can_request_advance(edge, unmet):
        return reason
    if shortfall > 0:
        return None if _apply_timeout(reason, readiness) else reason
    readiness.waived.append(reason)
    return None


def _get_state_in_batch(history: InstanceStateSource, batch: tuple[int, int], job: str, boundary: int) -> str | None:
    return "ok" if batch[0] <= boundary <= batch[1] else history.get_state(job, boundary)


def _check_timeout(candidate: Candidate, timeout: WaitTimeout | None, readiness: Readiness) -> bool:
    """Return whether `timeout` has expired. If it is still pending, update `readiness.timeout_at`."""
    if timeout is None:
        return False
    expires_at = candidate.requested_at + timeout.max_wait
    if expires_at > candidate.now:
        readiness.timeout_at = min(readiness.timeout_at or expires_at, expires_at)
    return expires_at <= candidate.now


def _apply_timeout(reason: WaitReason, readiness: Readiness) -> bool:
    """Record that the timeout of `reason` has expired, and return whether that waives the requirement."""
    if reason.timeout and reason.timeout.then == "run":
        readiness.waived.append(reason)
        return True
    readiness.expired = readiness.expired or reason
    return False
