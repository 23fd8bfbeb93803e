"""The issues on the overview: each root cause once, with the instances that it blocks."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import groupby
from operator import attrgetter

from msgspec import Struct

from tidegate.dependency.window_mapping import map_to_upstream_interval
from tidegate.scheduler.model.suggested_command import SuggestedCommand, SuggestedCommandMixin
from tidegate.scheduler.project.project import Project
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.scheduler.queries.diagnosis import STALE_DETAIL
from tidegate.scheduler.queries.instance_readiness import ReadinessChecker
from tidegate.scheduler.queries.root_causes import find_root_causes
from tidegate.scheduler.queries.unresolved_instances import UnresolvedInstances

type InstanceKey = tuple[str, int]

_MAX_UPSTREAMS_TRACED, _MAX_UPSTREAMS_EXPLAINED = 20_000, 6_000  # one wait may require a month of minutely instances
_MAX_JOBS_EXPLAINED, _MAX_JOBS_RECHECKED = 30, 8
_MAX_WAITS_PER_JOB = 50
_MAX_WAITS = 2000
_MAX_JOBS_IN_COMMAND = 50
_TRANSIENT_CAUSES = ("running", "not due", "no slot", "pool")
_FAILURE_CAUSES = ("failed", "cancelled")


class Concern(SuggestedCommandMixin):
    """One root cause in one job."""

    cause: str  # as in `why`
    job: str
    first: str
    last: str
    instances: int
    detail: str
    words: list[str]  # the arguments of the command that resolves it
    holds_up: dict[str, int]  # the instances that wait for it, or are stale through it, by job


class Attention(Struct):
    """The root causes that need an operator."""

    concerns: list[Concern]  # those that block the most instances come first
    more: int  # concerns beyond the limit
    unexplained: int  # waiting instances that were too many to follow to their causes


def find_issues(project: Project, unresolved: UnresolvedInstances, limit: int) -> Attention:
    """Return at most `limit` root causes of the failed, stale and waiting instances."""
    issues, unexplained_count = list_issues(project, unresolved)
    for issue in issues[:limit]:
        issue.detail = get_issue_detail(unresolved.snapshot, issue)
    return Attention(issues[:limit], max(0, len(issues) - limit), unexplained_count)


def list_issues(project: Project, unresolved: UnresolvedInstances) -> tuple[list[Concern], int]:
    """Return every root cause in rank order, and the number of unexplained waits. A failure has no `detail` yet."""
    snapshot = unresolved.snapshot
    waiting = [(execution.job_id, execution.boundary) for execution in unresolved.open if execution.state == "waiting"]
    waits = _WaitGraph(unresolved, _limit_by_upstream_count(snapshot, waiting, _MAX_UPSTREAMS_TRACED))
    issues = [*_find_failure_issues(unresolved, waits), *_find_stale_issues(snapshot)]
    sample = _sample_oldest_waits([key for key in waiting if key not in waits.explained], _MAX_JOBS_EXPLAINED)
    # A wait that a failure explains may have a second cause.
    sample += _sample_oldest_waits([key for key in waiting if key in waits.explained], _MAX_JOBS_RECHECKED)
    sample = _limit_by_upstream_count(snapshot, sample, _MAX_UPSTREAMS_EXPLAINED)
    issues += _find_blocking_issues(project, snapshot, sample, waits)
    issues.sort(key=lambda issue: rank_issue(issue.cause, [issue]))
    return issues, len(waiting) - len(waits.explained.union(sample))


def rank_issue(cause: str, issues: list[Concern]) -> tuple[bool, int, bool]:
    """Return the sort key of `issues`, which share `cause`: those that block the most first, and stale ones last."""
    return cause == "stale", -sum(sum(issue.holds_up.values()) for issue in issues), cause not in _FAILURE_CAUSES


def get_issue_detail(snapshot: ProjectSnapshot, issue: Concern) -> str:
    """Return the `detail` of `issue`, which for a failure is the reason of its latest execution."""
    return issue.detail or _get_last_reason(snapshot, issue)


class _WaitGraph:
    """The edges from unmet instances to the instances that wait for them."""

    def __init__(self, unresolved: UnresolvedInstances, waiting: list[InstanceKey]) -> None:
        self.explained: set[InstanceKey] = set()
        self._waiters: dict[InstanceKey, list[InstanceKey]] = defaultdict(list)
        self._waiting = set(waiting)
        snapshot, checker = unresolved.snapshot, ReadinessChecker(unresolved.snapshot, unresolved)
        instances = [(job, snapshot.get_timeline(job).find_at_or_before(boundary)) for job, boundary in waiting]
        unresolved.prefetch_states(
            (edge.upstream, instance.window_start if edge.rule.over == "previous" else instance.boundary)
            for job, instance in instances
            for edge in snapshot.graph.get_upstream_edges(job)
        )
        for job, instance in instances:
            for reason in checker.find_wait_reasons(job, instance):
                for upstream in reason.unmet:
                    self._waiters[reason.job, upstream.boundary].append((job, instance.boundary))

    def count_blocked_by(self, job: str, boundaries: Iterable[int]) -> dict[str, int]:
        """Return, by job, how many instances wait for these at any depth, and add them to `explained`."""
        unvisited = [(job, boundary) for boundary in boundaries]
        self.explained.update(self._waiting.intersection(unvisited))
        blocked: set[InstanceKey] = set()
        while unvisited:
            for waiter in self._waiters.get(unvisited.pop(), ()):
                if waiter not in blocked:
                    blocked.add(waiter)
                    unvisited.append(waiter)
        self.explained |= blocked
        return dict(Counter(name for name, _ in sorted(blocked)))


def _limit_by_upstream_count(snapshot: ProjectSnapshot, waiting: list[InstanceKey], budget: int) -> list[InstanceKey]:
    """Return a subset of `waiting` that requires at most `budget` upstream instances in total."""
    selected = []
    for job, boundary in waiting[:_MAX_WAITS]:
        instance, upstream_count = snapshot.get_timeline(job).find_at_or_before(boundary), 0
        for edge in snapshot.graph.get_upstream_edges(job):
            if edge.mapping.pairs_by_id:
                upstream_count += 1
                continue
            start, end = map_to_upstream_interval(edge.mapping, instance)
            upstream_count += edge.mapping.upstream_timeline.count_between(start + 1, end)
        if upstream_count <= budget:
            budget -= upstream_count
            selected.append((job, boundary))
    return selected


def _sample_oldest_waits(waiting: list[InstanceKey], job_count: int) -> list[InstanceKey]:
    """Return the oldest waits of the `job_count` jobs that have waited longest."""
    keys_by_job: dict[str, list[InstanceKey]] = defaultdict(list)
    for key in waiting:
        keys_by_job[key[0]].append(key)
    return [key for keys in list(keys_by_job.values())[:job_count] for key in keys[:_MAX_WAITS_PER_JOB]]


def _find_failure_issues(unresolved: UnresolvedInstances, waits: _WaitGraph) -> Iterator[Concern]:
    """Yield the failures, the most recent first, even if nothing waits for them."""
    snapshot = unresolved.snapshot
    groups: dict[tuple[str, str], list[int]] = defaultdict(list)
    for job, states in unresolved.states.items():
        for boundary, state in states.items():
            if state in _FAILURE_CAUSES and not snapshot.jobs[job].removed:
                groups[job, state].append(boundary)
    for (job, state), boundaries in sorted(groups.items(), key=lambda group: -max(group[1])):
        first_id, last_id = _get_id_range(snapshot, job, boundaries)
        if snapshot.get_job(job).external:
            command = SuggestedCommand("mark ok", (job,), last_id)
        else:
            command = SuggestedCommand("resume", (job,), first_id, last_id)
        yield _build_issue(snapshot, state, job, boundaries, "", command, waits.count_blocked_by(job, boundaries))


def _describe_staleness(snapshot: ProjectSnapshot, job: str, boundaries: set[int]) -> str:
    definition = snapshot.get_job(job)
    signals = map(snapshot.get_signals(job).get, boundaries)
    mismatch_count = sum(bool(signal and definition.is_version_stale(signal)) for signal in signals)
    detail = f"it was built with another version, and the job is at version {definition.version}"
    if mismatch_count == len(boundaries):
        return detail
    return f"{STALE_DETAIL}, or {detail}" if mismatch_count else STALE_DETAIL


def _find_stale_issues(snapshot: ProjectSnapshot) -> Iterator[Concern]:
    """Yield one issue for a stale job and the stale jobs downstream of it, since one repair covers them all."""
    jobs = snapshot.jobs
    stale = {job: boundaries for job, boundaries in snapshot.stale.items() if job in jobs and not jobs[job].removed}
    for job in sorted(stale, key=lambda name: (snapshot.graph.ranks[name], name)):
        if job not in stale:
            continue
        boundaries, reached_jobs, downstream_counts = stale.pop(job), [job], {}
        for name in reached_jobs:
            for edge in snapshot.graph.get_downstream_edges(name):
                if edge.job in stale:
                    reached_jobs.append(edge.job)
                    downstream_counts[edge.job] = len(stale.pop(edge.job))
        command = SuggestedCommand("repair", tuple(reached_jobs) if len(reached_jobs) <= _MAX_JOBS_IN_COMMAND else ())
        yield _build_issue(
            snapshot,
            "stale",
            job,
            boundaries,
            _describe_staleness(snapshot, job, boundaries),
            command,
            downstream_counts,
        )


def _find_blocking_issues(
    project: Project, snapshot: ProjectSnapshot, waiting: list[InstanceKey], waits: _WaitGraph
) -> Iterator[Concern]:
    roots = [(job, snapshot.get_timeline(job).find_at_or_before(boundary)) for job, boundary in waiting]
    causes = [
        cause
        for cause in find_root_causes(project, snapshot, roots, include_active=False)
        if cause.cause not in _TRANSIENT_CAUSES + _FAILURE_CAUSES
    ]
    for (job, kind), group in groupby(sorted(causes, key=attrgetter("job", "cause")), attrgetter("job", "cause")):
        job_causes, timeline = list(group), snapshot.get_timeline(job)
        boundaries: list[int] = []
        for cause in job_causes:
            first, last = timeline.find_by_id(cause.first), timeline.find_by_id(cause.last)
            assert first and last
            boundaries += (instance.boundary for instance in timeline.list_between(first.boundary, last.boundary))
        # If the ranges have gaps, the command is for the oldest, and the next appears once that is resolved.
        oldest, blocked_counts = job_causes[0], waits.count_blocked_by(job, boundaries)
        yield _build_issue(snapshot, kind, job, boundaries, oldest.detail, oldest.suggested_command, blocked_counts)


def _build_issue(
    snapshot: ProjectSnapshot,
    cause: str,
    job: str,
    boundaries: Collection[int],
    detail: str,
    command: SuggestedCommand | None,
    blocked_counts: dict[str, int],
) -> Concern:
    arguments = command.build_arguments() if command else []
    first_id, last_id = _get_id_range(snapshot, job, boundaries)
    issue = Concern(cause, job, first_id, last_id, len(boundaries), detail, arguments, blocked_counts)
    issue.suggested_command = command
    return issue


def _get_id_range(snapshot: ProjectSnapshot, job: str, boundaries: Collection[int]) -> tuple[str, str]:
    find_instance = snapshot.get_timeline(job).find_at_or_before
    return find_instance(min(boundaries)).id, find_instance(max(boundaries)).id


def _get_last_reason(snapshot: ProjectSnapshot, issue: Concern) -> str:
    instance = snapshot.get_timeline(issue.job).find_by_id(issue.last)
    executions = snapshot.reader.read_executions(issue.job, instance.boundary, instance.boundary) if instance else []
    return next((execution.reason or "" for execution in reversed(executions) if execution.state == issue.cause), "")
