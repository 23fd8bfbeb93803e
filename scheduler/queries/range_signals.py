"""Filters the instance ranges of a request by their signals, with one query for all jobs."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.signals.schedule.instance import InstanceRange

Boundaries = Mapping[str, Sequence[int]]  # sorted, by job


def map_stored_names(snapshot: ProjectSnapshot, ranges: Iterable[InstanceRange]) -> dict[str, str]:
    """Return the job of `ranges` for each name under which its rows are stored."""
    return snapshot.reader.map_stored_names(job for job, _, _ in ranges)


def get_boundary_extent(ranges: Sequence[InstanceRange]) -> tuple[int, int]:
    """Return the lowest and the highest boundary of `ranges`, or an empty range if there are none."""
    return min((first for _, first, _ in ranges), default=1), max((last for _, _, last in ranges), default=0)


def find_ok_boundaries(
    snapshot: ProjectSnapshot, ranges: Sequence[InstanceRange], min_stamp: int | None = None, exclude_stale: bool = True
) -> dict[str, list[int]]:
    """Return the boundaries in `ranges` that are OK. With `min_stamp`, only those that have started since then."""
    jobs_by_name, ok_boundaries = map_stored_names(snapshot, ranges), defaultdict(set)
    rows = snapshot.session.summaries.list_ok_keys(list(jobs_by_name), *get_boundary_extent(ranges), min_stamp)
    for name, boundary in rows:
        ok_boundaries[jobs_by_name[name]].add(boundary)
    for job, boundaries in ok_boundaries.items():
        if exclude_stale:
            boundaries.difference_update(snapshot.stale.get(job, ()))
        if (claims := snapshot.get_signals(job).claims).all:
            boundaries.difference_update([boundary for boundary in boundaries if claims.find_active(boundary)])
    sorted_boundaries = {job: sorted(boundaries) for job, boundaries in ok_boundaries.items()}
    selected: dict[str, list[int]] = defaultdict(list)
    for instance_range in ranges:
        selected[instance_range.job] += _select_boundaries(sorted_boundaries, instance_range)
    return {job: boundaries for job, boundaries in selected.items() if boundaries}


def subtract_boundaries(
    snapshot: ProjectSnapshot, ranges: Iterable[InstanceRange], boundaries: Boundaries
) -> list[InstanceRange]:
    """Return `ranges` without the instances at `boundaries`."""
    remaining = []
    for instance_range in ranges:
        job, first, last = instance_range
        timeline = snapshot.get_timeline(job)
        for boundary in _select_boundaries(boundaries, instance_range):
            if first < boundary:
                remaining.append(InstanceRange(job, first, timeline.find_before(boundary).boundary))
            first = timeline.find_after(boundary).boundary
        remaining.append(InstanceRange(job, first, last))
    return [instance_range for instance_range in remaining if instance_range.first <= instance_range.last]


def _select_boundaries(boundaries: Boundaries, instance_range: InstanceRange) -> Sequence[int]:
    job_boundaries = boundaries.get(instance_range.job, ())
    start = bisect_left(job_boundaries, instance_range.first)
    return job_boundaries[start : bisect_right(job_boundaries, instance_range.last)]
