"""Follows a wait upstream to its root causes, and suggests the command that resolves each one."""

from collections import defaultdict, deque
from collections.abc import Iterable
from itertools import product
from operator import itemgetter

from msgspec import Struct
from msgspec.structs import replace

from tidegate.dependency.instance_ranges import build_ranges
from tidegate.scheduler.model.suggested_command import SuggestedCommand, SuggestedCommandMixin
from tidegate.scheduler.model.wait_chain import WaitChain
from tidegate.scheduler.project.project import Project
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.scheduler.queries.diagnosis import (
    CauseKind,
    Diagnosis,
    InstanceDiagnoser,
    diagnose_staleness,
    diagnose_superseded,
)
from tidegate.scheduler.queries.range_prefetch import iter_prefetched_ranges
from tidegate.signals.schedule.instance import Instance, InstanceRange

MAX_VISITED_INSTANCES = 200_000


class Cause(SuggestedCommandMixin):
    """One root cause, shared by consecutive instances of one job."""

    cause: CauseKind
    job: str
    first: str
    last: str
    instances: int
    detail: str  # of the first instance
    path: list[str]  # the jobs through which the wait leads here, starting with the queried job
    command: str | None  # None if waiting, or another cause's command, resolves it
    words: list[str]  # the command's arguments


class Explanation(Struct):
    """The state of one instance, and the root causes if it is not OK."""

    job: str
    instance: str
    state: str
    reason: str | None
    causes: list[Cause]  # upstream first, which is the order in which to resolve them
    wait_chain: WaitChain | None = None  # what made it late or slow


def explain_instance(project: Project, snapshot: ProjectSnapshot, job: str, instance: Instance) -> Explanation:
    """Return the result of `why` for `instance`."""
    owner, state = snapshot.get_owners(job).get(instance.boundary), get_instance_state(snapshot, job, instance.boundary)
    causes = explain_instances(project, snapshot, [(job, instance)])
    return Explanation(job, instance.id, state, owner.reason if owner else None, causes)


def get_instance_state(snapshot: ProjectSnapshot, job: str, boundary: int) -> str:
    """Return the state of an instance as `why` reports it, which is "missing" if it has no signal."""
    state = snapshot.get_signals(job).get_state(boundary) or "missing"
    return snapshot.get_unfinished_state(job, boundary) if state == "open" else state


def explain_instances(
    project: Project, snapshot: ProjectSnapshot, instances: list[tuple[str, Instance]]
) -> list[Cause]:
    """Return the root causes of `instances`, and why any of them is stale or was superseded."""
    search = _RootCauseSearch(project, snapshot)
    search.traverse_upstreams(instances)
    instances_by_job = defaultdict(list)
    for job, instance in instances:
        instances_by_job[job].append(instance)
    ranges = (InstanceRange(job, min(items).boundary, max(items).boundary) for job, items in instances_by_job.items())
    for job, _, _ in iter_prefetched_ranges(snapshot, ranges):
        for instance, diagnose in product(instances_by_job[job], (diagnose_staleness, diagnose_superseded)):
            if diagnosis := diagnose(snapshot, job, instance):
                search.add_diagnosis(job, instance, diagnosis)
    return search.build_causes()


def find_root_causes(
    project: Project, snapshot: ProjectSnapshot, instances: Iterable[tuple[str, Instance]], include_active: bool = True
) -> list[Cause]:
    """Return the root causes of `instances`, upstream first.

    Without `include_active`, queued and running instances are omitted, which avoids rebuilding the dispatch queues.
    """
    search = _RootCauseSearch(project, snapshot)
    search.traverse_upstreams(instances, include_active)
    return search.build_causes()


class _RootCauseSearch:
    def __init__(self, project: Project, snapshot: ProjectSnapshot) -> None:
        self._project = project
        self._snapshot = snapshot
        self._diagnoser = InstanceDiagnoser(project, snapshot)
        self._details: dict[tuple[str, CauseKind, SuggestedCommand | None], dict[int, str]] = defaultdict(dict)
        self._paths: dict[str, list[str]] = {}
        self._is_truncated = False

    def add_diagnosis(self, job: str, instance: Instance, diagnosis: Diagnosis) -> None:
        """Record `diagnosis`, grouped with the equal diagnoses of `job`."""
        self._details[job, diagnosis.cause, diagnosis.suggested_command][instance.boundary] = diagnosis.detail

    def traverse_upstreams(self, roots: Iterable[tuple[str, Instance]], include_active: bool = True) -> None:
        """Diagnose `roots` and, breadth first, every instance that they wait for."""
        snapshot = self._snapshot
        unvisited = deque(
            (job, instance)
            for job, instance in roots
            if snapshot.signal_cache.get_state(job, instance.boundary) != "ok"
        )
        visited = {(job, instance.boundary) for job, instance in unvisited}
        self._paths = {job: [job] for job, _ in unvisited}
        active = []
        while unvisited:
            job, instance = unvisited.popleft()
            owner = snapshot.get_owners(job).get(instance.boundary)
            if owner and owner.state != "waiting":
                active.append((job, instance, owner))
                continue
            diagnoses, reasons = self._diagnoser.diagnose_instance(job, instance, owner)
            if not diagnoses and not reasons:
                diagnoses = [self._diagnoser.diagnose_ready_instance(owner)]
            for diagnosis in diagnoses:
                self.add_diagnosis(job, instance, diagnosis)
            for upstream, unmet in ((reason.job, unmet) for reason in reasons for unmet in reason.unmet):
                if len(visited) >= MAX_VISITED_INSTANCES:
                    self._is_truncated = True
                elif (upstream, unmet.boundary) not in visited:
                    visited.add((upstream, unmet.boundary))
                    unvisited.append((upstream, unmet))
                    if upstream not in self._paths:
                        self._paths[upstream] = [*self._paths[job], upstream]
        # These come last, so that no suggested command cancels an instance that the roots require.
        for job, instance, owner in active if include_active else ():
            self.add_diagnosis(job, instance, self._diagnoser.diagnose_active_instance(owner, visited))

    def build_causes(self) -> list[Cause]:
        """Return one cause for each range of consecutive instances with equal diagnoses, upstream first."""
        snapshot, causes = self._snapshot, []
        diagnosed_ranges = [
            (instance_range, kind, command, details[instance_range.first])
            for (job, kind, command), details in self._details.items()
            for instance_range in build_ranges(snapshot.graph, job, details)
        ]
        ranges = iter_prefetched_ranges(snapshot, map(itemgetter(0), diagnosed_ranges))
        for (job, first, _), (instance_range, kind, command, detail) in zip(ranges, diagnosed_ranges, strict=True):
            cause = self._build_cause(instance_range, kind, command, detail)
            causes.append(((snapshot.graph.ranks[job], job, kind != "paused", first), cause))
        return [cause for _, cause in sorted(causes, key=itemgetter(0))]

    def _build_cause(
        self, instance_range: InstanceRange, kind: CauseKind, command: SuggestedCommand | None, detail: str
    ) -> Cause:
        job, first, last = instance_range
        timeline = self._snapshot.get_timeline(job)
        first_id, last_id = timeline.get_instance(first).id, timeline.get_instance(last).id
        if command and command.takes_range:
            upstream = self._is_truncated and command == SuggestedCommand("rerun")
            command = replace(command, jobs=(job,), first=first_id, last=last_id, upstream=upstream)
        if kind in ("failed", "cancelled", "skipped") and (
            execution := self._snapshot.get_signal_execution(job, first)
        ):
            detail = execution.reason or detail
        arguments = command.build_arguments() if command else []
        command_line = self._project.format_command(*arguments) if command else None
        count, path = timeline.count_between(first, last), self._paths.get(job, [job])
        cause = Cause(kind, job, first_id, last_id, count, detail, path, command_line, arguments)
        cause.suggested_command = command
        return cause
