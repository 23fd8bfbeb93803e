"""Reconstructs from recorded times what an execution waited for: its last upstream, transitively, and its limits.

The engine records no reason for a wait that has ended, so the upstream is inferred from today's dependencies.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import takewhile
from math import inf
from typing import NamedTuple

from tidegate.dependency.graph import DependencyEdge
from tidegate.dependency.resolution import get_required_instances
from tidegate.scheduler.model.fire_rules import get_deadline_time, is_bound_by_deadline
from tidegate.scheduler.model.records import Attempt, Execution
from tidegate.scheduler.model.wait_chain import ChainLink, DelayKind, RecordedDelay, WaitChain
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.scheduler.queries.history import (
    find_marking_user,
    format_timestamp,
    get_due_time,
    get_request_time,
    get_start_time,
    group_attempts,
)
from tidegate.scheduler.queries.queue_waits import QueueWait, explain_queue_waits
from tidegate.scheduler.queries.range_prefetch import iter_prefetched_ranges
from tidegate.signals.schedule.instance import Instance, InstanceRange

MAX_CHAIN_LINKS = 60
_MIN_DELAY_SECONDS = 0.5  # a shorter wait is the ordinary latency of the scheduler


class _Release(NamedTuple):
    """When a dependency stopped blocking an execution."""

    at: float  # infinite if it still does
    job: str
    execution: Execution | None  # of the upstream instance that it waited for last
    has_expired: bool = False


def compute_late_seconds(snapshot: ProjectSnapshot, execution: Execution) -> float | None:
    """Return how long after the deadline `execution` was OK, or is still not OK. Return None if it is not late."""
    if (deadline_at := find_deadline(snapshot, execution)) is None:
        return None
    ok_at = execution.ended_at if execution.state == "ok" and execution.ended_at else snapshot.now
    return round(ok_at - deadline_at, 3) if ok_at > deadline_at else None


def build_wait_chain(snapshot: ProjectSnapshot, execution: Execution) -> WaitChain:
    """Return the chain of waits that ends with `execution`, with at most `MAX_CHAIN_LINKS` links."""
    builder, visited = _ChainBuilder(snapshot), set()
    links: list[ChainLink] = []
    current: Execution | None = execution
    while current and len(links) < MAX_CHAIN_LINKS and (current.job_id, current.boundary) not in visited:
        visited.add((current.job_id, current.boundary))
        link, current = builder.build_link(current)
        links.append(link)
    explain_queue_waits(snapshot, builder.queue_waits)
    due_difference = datetime.fromisoformat(links[-1].due_at) - datetime.fromisoformat(links[0].due_at)
    if (seconds := due_difference.total_seconds()) > 1:
        links[-1].delays.insert(0, RecordedDelay("not_due", seconds, execution.job_id))
    first_execution = builder.list_unsuccessful_predecessors(execution)[:1] or [execution]
    executions = snapshot.reader.read_executions(execution.job_id, execution.boundary, execution.boundary)
    has_been_ok = any(other.state == "ok" and other.number < execution.number for other in executions)
    has_fired = snapshot.get_job(execution.job_id).external or any(map(is_bound_by_deadline, executions))
    return WaitChain(
        links,
        round(max(0.0, (execution.ended_at or snapshot.now) - builder.get_due_time(first_execution[0])), 3),
        format_timestamp(snapshot, execution.job_id, find_deadline(snapshot, execution)),
        compute_late_seconds(snapshot, execution) if has_fired and not has_been_ok else None,
        current is not None and len(links) == MAX_CHAIN_LINKS,
    )


def find_deadline(snapshot: ProjectSnapshot, execution: Execution) -> float | None:
    """Return the deadline of the instance of `execution`, or None if its job has none."""
    if snapshot.get_job(execution.job_id).deadline is None:
        return None
    instance = snapshot.get_timeline(execution.job_id).find_at_or_before(execution.boundary)
    return get_deadline_time(snapshot.get_job(execution.job_id), instance)


def _drop_discarded(executions: list[Execution]) -> list[Execution]:
    return [execution for execution in executions if execution.state != "discarded"]


class _ChainBuilder:
    def __init__(self, snapshot: ProjectSnapshot) -> None:
        self._snapshot = snapshot
        self.queue_waits: list[QueueWait] = []

    def build_link(self, execution: Execution) -> tuple[ChainLink, Execution | None]:
        """Return the link of `execution`, and the upstream execution that it waited for last, if any."""
        snapshot, job = self._snapshot, execution.job_id
        attempts = group_attempts(snapshot, [execution])[execution.boundary, execution.number]
        started_at, predecessors = get_start_time(execution, attempts), self.list_unsuccessful_predecessors(execution)
        due_at, upstream = self.get_due_time(predecessors[0] if predecessors else execution), None
        requested_at = get_request_time(execution)
        seconds_until_request = requested_at - due_at
        if user := find_marking_user(snapshot, execution):
            delays = [RecordedDelay("mark", seconds_until_request, user)]
        else:
            delays = [
                RecordedDelay("earlier_executions", seconds_until_request, predecessors[-1].state, len(predecessors))
                if predecessors
                else RecordedDelay("late_fire", seconds_until_request)
            ]
            waited_until = started_at or execution.ended_at or snapshot.now
            ready_at = requested_at
            if (release := self._find_release(execution, waited_until)) and release.at > ready_at:
                ready_at, upstream = min(release.at, waited_until), release.execution
                kind: DelayKind = "max_wait" if release.has_expired else "upstream"
                delays.append(RecordedDelay(kind, ready_at - requested_at, release.job))
            delays.append(RecordedDelay("unexplained", waited_until - ready_at))
            if delays[-1].seconds >= _MIN_DELAY_SECONDS:
                first_step = min(attempts, key=lambda attempt: attempt.started_at).step if attempts else None
                self.queue_waits.append(QueueWait(execution, first_step, ready_at, delays[-1]))
            delays += self._list_run_delays(job, attempts)
        for delay in delays:
            delay.seconds = round(max(0.0, delay.seconds), 3)
        link = ChainLink(
            job,
            execution.instance_id,
            execution.state,
            snapshot.get_timeline(job).format_iso(int(due_at)),
            format_timestamp(snapshot, job, started_at),
            format_timestamp(snapshot, job, execution.ended_at),
            [
                delay
                for delay in delays
                if delay.seconds >= _MIN_DELAY_SECONDS or delay.kind in ("upstream", "retries", "step", "mark")
            ],
        )
        return link, upstream

    def get_due_time(self, execution: Execution) -> float:
        """Return when `execution` was due. The first mark of an external job was due at the fire time."""
        snapshot, job, boundary = self._snapshot, execution.job_id, execution.boundary
        due_at = get_due_time(snapshot, execution)
        if snapshot.get_job(job).external and snapshot.reader.read_executions(job, boundary, boundary)[0] == execution:
            return min(due_at, snapshot.get_timeline(job).find_at_or_before(boundary).fires_at)
        return due_at

    def list_unsuccessful_predecessors(self, execution: Execution) -> list[Execution]:
        """Return the executions of the same instance between its previous success and `execution`, oldest first."""
        executions = self._snapshot.reader.read_executions(execution.job_id, execution.boundary, execution.boundary)
        earlier = [other for other in reversed(_drop_discarded(executions)) if other.number < execution.number]
        return list(takewhile(lambda other: other.state not in ("ok", "unchanged"), earlier))[::-1]

    def _find_release(self, execution: Execution, waited_until: float) -> _Release | None:
        """Return the dependency of `execution` that was met last, before `waited_until`."""
        snapshot = self._snapshot
        if execution.request and (spec := snapshot.get_request_spec(execution.request)) and spec.ignore_deps:
            return None
        instance = snapshot.get_timeline(execution.job_id).find_at_or_before(execution.boundary)
        requirements = [
            (edge, required)
            for edge in snapshot.graph.get_upstream_edges(execution.job_id)
            if edge.rule.need != 0 and (required := get_required_instances(edge, instance, snapshot.signal_cache))
        ]
        ranges = (InstanceRange(edge.upstream, items[0].boundary, items[-1].boundary) for edge, items in requirements)
        releases = (
            self._find_edge_release(edge, required, execution, waited_until)
            for _, (edge, required) in zip(iter_prefetched_ranges(snapshot, ranges), requirements, strict=True)
        )
        return max(filter(None, releases), key=lambda release: release.at, default=None)

    def _find_edge_release(
        self, edge: DependencyEdge, required: Sequence[Instance], execution: Execution, waited_until: float
    ) -> _Release | None:
        snapshot, executions = self._snapshot, defaultdict(list)
        for other in snapshot.reader.read_executions(edge.upstream, required[0].boundary, required[-1].boundary):
            if other.state != "discarded" and other.requested_at <= waited_until:
                executions[other.boundary].append(other)
        releases = [
            self._find_instance_release(edge.upstream, other.boundary, executions[other.boundary], waited_until)
            for other in required
        ]
        releases.sort(key=lambda release: release.at)
        release = releases[min(edge.rule.need or len(releases), len(releases)) - 1]
        if release.at < inf:
            return release
        if edge.rule.cutoff and (expired_at := execution.requested_at + edge.rule.cutoff.max_wait) <= waited_until:
            return release._replace(at=expired_at, has_expired=True)
        # An execution that started without this upstream did so under other dependencies than today's.
        return release if execution.started_at is None and execution.state != "queued" else None

    def _find_instance_release(self, job: str, boundary: int, executions: list[Execution], until: float) -> _Release:
        """Return when the instance last became OK before `until`. `executions` were requested before then."""
        effective = [item for item in executions if item.state != "cancelled" or item.started_at] or executions
        if not effective:  # pruned, or not requested yet
            is_pruned = self._snapshot.signal_cache.get_state(job, boundary) == "ok" and not (
                self._snapshot.reader.read_executions(job, boundary, boundary)
            )
            return _Release(-inf if is_pruned else inf, job, None)
        latest = effective[-1]
        if latest.state in ("ok", "unchanged") and latest.ended_at is not None and latest.ended_at <= until:
            return _Release(latest.ended_at, job, latest)
        return _Release(inf, job, latest)

    def _list_run_delays(self, job: str, attempts: list[Attempt]) -> Iterator[RecordedDelay]:
        if not attempts:
            return
        snapshot, attempts_by_step = self._snapshot, defaultdict(list)
        for attempt in sorted(attempts, key=lambda attempt: attempt.started_at):
            attempts_by_step[attempt.step].append(attempt)
        retries = [
            RecordedDelay("retries", history[-1].started_at - history[0].started_at, step, failure_count)
            for step, history in attempts_by_step.items()
            # After the split of a batch, the steps that succeeded run again too.
            if (failure_count := sum(attempt.state != "ok" for attempt in history[:-1]))
        ]
        yield from sorted(retries, key=lambda delay: delay.seconds)[-3:]
        seconds, step = max(
            ((history[-1].ended_at or snapshot.now) - history[-1].started_at, step)
            for step, history in attempts_by_step.items()
        )
        usual_seconds = snapshot.session.summaries.get_median_step_seconds(snapshot.get_job(job)).get(step)
        yield RecordedDelay("step", seconds, step, usual_seconds=usual_seconds and round(usual_seconds, 3))
        idle_seconds, busy_until = 0.0, inf
        for index, history in enumerate(attempts_by_step.values()):
            idle_seconds += max(0.0, history[0].started_at - busy_until)
            busy_until = max(busy_until if index else -inf, history[-1].ended_at or snapshot.now)
        yield RecordedDelay("between_steps", idle_seconds)
