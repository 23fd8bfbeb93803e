"""Resolves a request's arguments to instance ranges. Planning only reads, so invalid input changes nothing."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from tidegate.dependency.instance_ranges import build_ranges, merge_ranges
from tidegate.dependency.resolution import get_required_instances
from tidegate.dependency.transitive_closure import expand_downstream, expand_upstream
from tidegate.scheduler.model.job_selectors import JobSelection
from tidegate.scheduler.model.operation_options import parse_choices
from tidegate.scheduler.project.job_selection import get_named_jobs, resolve_excluded_jobs, resolve_jobs
from tidegate.scheduler.project.selection import (
    MAX_INSTANCES,
    Selection,
    clip_range,
    resolve_bounds,
    resolve_id_range,
    resolve_instance,
    resolve_recorded_range,
    validate_instance_count,
    widen_selection,
)
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.signals.errors import InputError
from tidegate.signals.schedule.instance import Instance, InstanceRange

_ONLY_STATES = ("missing", "failed", "stale")
_MAX_SINGLE_RUNS = 10_000
_RESUMABLE_STATES = ("failed", "cancelled")


def plan_run(
    snapshot: ProjectSnapshot, jobs: JobSelection, instance_id: str | None, upstream: bool
) -> list[InstanceRange]:
    """Return the ranges for `run`. Without `instance_id`, it selects the latest window that has ended of each job."""
    now, named_jobs, ranges = int(snapshot.now), get_named_jobs(jobs), []
    for job in resolve_jobs(snapshot, jobs, "runnable"):
        if job in named_jobs:
            ranges.append(_select_ended_instance(snapshot, job, instance_id))
        elif instance_id is None:
            boundary = _get_latest_ended_instance(snapshot, job).boundary
            ranges += _clip_ranges(snapshot, [InstanceRange(job, boundary, boundary)], lambda name: now)
        else:
            ranges += _clip_ranges(snapshot, [resolve_id_range(snapshot, job, instance_id)], lambda name: now)
    if not ranges:
        raise InputError(f"no selected job has a window {f'at {instance_id} ' if instance_id else ''}that has ended")
    if upstream:
        history = _UnfinishedAsOkStates(snapshot)
        ranges = _clip_ranges(
            snapshot, expand_upstream(snapshot.graph, ranges, history, MAX_INSTANCES), lambda name: now
        )
        ranges = _filter_runnable(snapshot, jobs, ranges)
    if validate_instance_count(snapshot, ranges) > _MAX_SINGLE_RUNS:
        subject = jobs.selectors[0] if len(jobs.selectors) == 1 else "the selection"
        raise InputError(
            f"{subject} needs over {_MAX_SINGLE_RUNS:,} instances; use `rerun{' --upstream' * upstream}` for so many"
        )
    return ranges


def _get_latest_ended_instance(snapshot: ProjectSnapshot, job: str) -> Instance:
    now, end = int(snapshot.now), snapshot.get_job(job).end
    return snapshot.get_timeline(job).find_at_or_before(now if end is None else min(now, end))


def _select_ended_instance(snapshot: ProjectSnapshot, job: str, instance_id: str | None) -> InstanceRange:
    if instance_id is None:
        instance = _get_latest_ended_instance(snapshot, job)
        if not snapshot.get_job(job).is_active_at(instance.boundary):
            raise InputError(f"no window of {job} has ended yet, since its `start` is later")
    else:
        instance = resolve_instance(snapshot, job, instance_id)
        if instance.boundary > int(snapshot.now):
            end_time = snapshot.get_timeline(job).format_iso(instance.boundary)
            raise InputError(f"the window of {job} {instance.id} does not end until {end_time}")
    return InstanceRange(job, instance.boundary, instance.boundary)


def plan_rerun(
    snapshot: ProjectSnapshot,
    jobs: JobSelection,
    selection: Selection,
    only: Sequence[str],
    upstream: bool,
    downstream: bool,
) -> list[InstanceRange]:
    """Return the ranges for `rerun`. All dependants of what `only` selects are included, or they would be stale."""
    only = parse_choices("--only", only, _ONLY_STATES)
    ranges = _select_ranges(snapshot, jobs, selection, whole_history=bool(only))
    if only and downstream:
        validate_instance_count(snapshot, ranges := expand_downstream(snapshot.graph, ranges, int(snapshot.now)))
    ranges = _filter_ranges_by_state(snapshot, ranges, only)
    if downstream:
        ranges = expand_downstream(snapshot.graph, ranges, int(snapshot.now))
    if upstream:
        ranges = _clip_to_due(snapshot, expand_upstream(snapshot.graph, ranges, snapshot.signal_cache, MAX_INSTANCES))
    return _filter_runnable(snapshot, jobs, ranges)


def plan_mark(
    snapshot: ProjectSnapshot, jobs: JobSelection, selection: Selection, upstream: bool, only: Sequence[str] = ()
) -> list[InstanceRange]:
    """Return the ranges for `mark`."""
    only = parse_choices("--only", only, _ONLY_STATES)
    ranges = _filter_ranges_by_state(
        snapshot, _select_ranges(snapshot, jobs, selection, whole_history=bool(only), is_mark=True), only
    )
    if upstream:
        ranges = expand_upstream(snapshot.graph, ranges, snapshot.signal_cache, MAX_INSTANCES)
        ranges = _clip_to_due(snapshot, ranges, is_mark=True)
    excluded = resolve_excluded_jobs(snapshot, jobs)
    return [instance_range for instance_range in ranges if instance_range.job not in excluded]


def plan_resume(snapshot: ProjectSnapshot, jobs: JobSelection, selection: Selection) -> list[InstanceRange]:
    """Return the ranges of the selected instances that failed or were cancelled."""
    failed_by_job = defaultdict(list)
    for job, boundary in snapshot.reader.list_failed():
        failed_by_job[job].append(boundary)
    named_jobs, ranges = get_named_jobs(jobs), []
    for job in resolve_jobs(snapshot, jobs, "runnable"):
        if job in named_jobs and selection.instance is not None and not selection.data:
            ranges.append(_select_resumable_instance(snapshot, job, selection.instance))
        elif recorded := resolve_recorded_range(snapshot, job, widen_selection(snapshot, job, selection)):
            get_state = snapshot.get_signals(job).get_state
            failed = [
                boundary
                for boundary in failed_by_job[job]
                if recorded.first <= boundary <= recorded.last and get_state(boundary) in _RESUMABLE_STATES
            ]
            ranges += _clip_to_due(snapshot, build_ranges(snapshot.graph, job, failed))
    return ranges


def _select_resumable_instance(snapshot: ProjectSnapshot, job: str, instance_id: str) -> InstanceRange:
    instance = resolve_instance(snapshot, job, instance_id)
    state = snapshot.get_signals(job).get_state(instance.boundary)
    if state in (None, "ok", "open"):
        description = {None: "has never run", "ok": "is OK", "open": "has not finished"}[state]
        raise InputError(
            f"{job} {instance.id} {description}, so there is nothing to resume; `rerun` runs it from the top"
        )
    if instance.fires_at > snapshot.now:
        raise _build_not_due_error(snapshot, job, instance.boundary)
    return InstanceRange(job, instance.boundary, instance.boundary)


def plan_repair(snapshot: ProjectSnapshot, jobs: JobSelection) -> list[InstanceRange]:
    """Return the ranges of the stale instances that `jobs` need, or of all stale instances if it has no selectors."""
    stale = (
        _find_stale_upstreams(snapshot, resolve_jobs(snapshot, jobs, "runnable")) if jobs.selectors else snapshot.stale
    )
    ranges = [*build_ranges(snapshot.graph, job, boundaries) for job, boundaries in stale.items()]
    return _filter_runnable(snapshot, jobs, _clip_to_due(snapshot, ranges))


def plan_cancel(snapshot: ProjectSnapshot, jobs: JobSelection, selection: Selection) -> list[InstanceRange]:
    """Return the selected range within each job's recorded history. Idle jobs are omitted, unless given by name."""
    named_jobs, ranges = get_named_jobs(jobs), []
    busy_jobs = {execution.job_id for execution in snapshot.reader.read_unfinished_executions()}
    for job in resolve_jobs(snapshot, jobs):
        job_selection = selection if job in named_jobs else widen_selection(snapshot, job, selection)
        recorded = resolve_recorded_range(snapshot, job, job_selection)
        if recorded and (job in named_jobs or job in busy_jobs or snapshot.get_signals(job).claims.all):
            ranges.append(recorded)
    return ranges


def _find_stale_upstreams(snapshot: ProjectSnapshot, jobs: list[str]) -> dict[str, set[int]]:
    """Return the stale boundaries of `jobs` and of the upstreams that would keep them stale, by job."""
    boundaries_by_job = {job: set(snapshot.stale.get(job, ())) for job in jobs}
    unvisited = [(job, boundary) for job in boundaries_by_job for boundary in boundaries_by_job[job]]
    while unvisited:
        job, boundary = unvisited.pop()
        for edge in snapshot.graph.get_upstream_edges(job):
            if stale := snapshot.stale.get(edge.upstream):
                visited = boundaries_by_job.setdefault(edge.upstream, set())
                for instance in get_required_instances(
                    edge, snapshot.get_timeline(job).find_at_or_before(boundary), snapshot.signal_cache
                ):
                    if instance.boundary in stale and instance.boundary not in visited:
                        visited.add(instance.boundary)
                        unvisited.append((edge.upstream, instance.boundary))
    return boundaries_by_job


class _UnfinishedAsOkStates:
    """Reports open signals as OK, since `run --upstream` would be superseded by their executions."""

    def __init__(self, snapshot: ProjectSnapshot) -> None:
        self._signal_cache = snapshot.signal_cache

    def get_state(self, job: str, boundary: int) -> str | None:
        state = self._signal_cache.get_state(job, boundary)
        return "ok" if state == "open" else state

    def get_earliest_boundary(self, job: str) -> int | None:
        return self._signal_cache.get_earliest_boundary(job)


def _filter_runnable(snapshot: ProjectSnapshot, jobs: JobSelection, ranges: list[InstanceRange]) -> list[InstanceRange]:
    """Return `ranges` without the external, removed and excluded jobs, which a closure may have added."""
    excluded = resolve_excluded_jobs(snapshot, jobs)
    return [
        instance_range
        for instance_range in ranges
        if not ((job := instance_range.job) in excluded or snapshot.get_job(job).external or snapshot.jobs[job].removed)
    ]


def _select_ranges(
    snapshot: ProjectSnapshot, jobs: JobSelection, selection: Selection, whole_history: bool, is_mark: bool = False
) -> list[InstanceRange]:
    """Return the selected ranges. An empty `selection` means the latest due instance, or the whole history."""
    named_jobs, requested = get_named_jobs(jobs), []
    names = resolve_jobs(snapshot, jobs, "valid" if is_mark else "runnable")
    for job in names:
        definition, timeline = snapshot.get_job(job), snapshot.get_timeline(job)
        job_selection = selection if job in named_jobs else widen_selection(snapshot, job, selection)
        first, last = resolve_bounds(snapshot, job, job_selection)
        if last is None:
            last = timeline.find_last_fired(snapshot.now).boundary
            last = last if definition.end is None else min(last, definition.end)
        if first is None and not selection.is_range and not whole_history:
            first = timeline.find_at_or_before(last).boundary
        elif first is None:
            first = snapshot.signal_cache.get_earliest_boundary(job) if definition.start is None else definition.start
        if first is not None:
            requested.append(InstanceRange(job, first, last))
        elif job in named_jobs or (job == names[-1] and not requested):
            raise InputError(f"{job} has no `start` and no history to begin at; give --from")
    validate_instance_count(snapshot, ranges := _clip_to_due(snapshot, requested, is_mark))
    if not ranges:
        job, first, _ = requested[0]
        next_instance = snapshot.get_timeline(job).find_at_or_after(first)
        if next_instance.fires_at > snapshot.now and snapshot.get_job(job).is_active_at(next_instance.boundary):
            raise _build_not_due_error(snapshot, job, next_instance.boundary)
        subject = f"{job} has no" if len(names) == 1 else f"none of the {len(names):,} selected jobs has an"
        raise InputError(f"{subject} instance that is due in that range; `tidegate schedule {job}` lists them")
    return ranges


def _clip_to_due(
    snapshot: ProjectSnapshot, ranges: Iterable[InstanceRange], is_mark: bool = False
) -> list[InstanceRange]:
    def get_latest_boundary(job: str) -> int | None:
        return (
            None
            if is_mark and snapshot.get_job(job).external
            else snapshot.get_timeline(job).find_last_fired(snapshot.now).boundary
        )

    return _clip_ranges(snapshot, ranges, get_latest_boundary)


def _clip_ranges(
    snapshot: ProjectSnapshot, ranges: Iterable[InstanceRange], get_latest_boundary: Callable[[str], int | None]
) -> list[InstanceRange]:
    declared = (
        clip_range(instance_range, snapshot.get_job(instance_range.job).start, snapshot.get_job(instance_range.job).end)
        for instance_range in ranges
    )
    kept = (
        clip_range(instance_range, None, get_latest_boundary(instance_range.job))
        for instance_range in declared
        if instance_range
    )
    return merge_ranges(snapshot.graph, [instance_range for instance_range in kept if instance_range])


def _build_not_due_error(snapshot: ProjectSnapshot, job: str, boundary: int) -> InputError:
    timeline = snapshot.get_timeline(job)
    instance = timeline.get_instance(boundary)
    message = (
        f"{job} {instance.id} is not due until {timeline.format_iso(instance.fires_at)}, and this would cancel that run"
    )
    return InputError(
        f"{message}; `tidegate run {job} {instance.id}` tries it now" if boundary <= snapshot.now else message
    )


def _filter_ranges_by_state(
    snapshot: ProjectSnapshot, ranges: list[InstanceRange], only: Sequence[str]
) -> list[InstanceRange]:
    return [*_filter_range_by_state(snapshot, instance_range, only) for instance_range in ranges] if only else ranges


def _filter_range_by_state(
    snapshot: ProjectSnapshot, instance_range: InstanceRange, only: Sequence[str]
) -> list[InstanceRange]:
    states: set[str | None] = set()
    if "missing" in only:
        states |= {None, "skipped"}
    if "failed" in only:
        states |= set(_RESUMABLE_STATES)
    stale = snapshot.stale.get(instance_range.job, set()) if "stale" in only else set()
    get_state = snapshot.get_signals(instance_range.job).get_state
    instances = snapshot.get_timeline(instance_range.job).list_between(instance_range.first, instance_range.last)
    matches = [
        instance.boundary
        for instance in instances
        if instance.boundary in stale or get_state(instance.boundary) in states
    ]
    return build_ranges(snapshot.graph, instance_range.job, matches)
