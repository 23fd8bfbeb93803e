"""Paginates signals, at a cost that depends on the page size and not on the length of the history."""

from collections.abc import Collection

from tidegate.scheduler.model.job_selectors import JobSelection
from tidegate.scheduler.project.job_selection import resolve_jobs
from tidegate.scheduler.project.selection import Selection, clip_range, resolve_recorded_range
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.scheduler.queries.range_prefetch import estimate_instance_count, iter_prefetched_ranges
from tidegate.scheduler.queries.state_filter import filter_statuses
from tidegate.scheduler.queries.status import InstanceStatus, list_statuses
from tidegate.signals.errors import InputError
from tidegate.signals.schedule.instance import InstanceRange


def get_signal_page(
    snapshot: ProjectSnapshot,
    job_selection: JobSelection,
    selection: Selection,
    states: Collection[str],
    after: str | None,
    limit: int,
) -> tuple[list[InstanceStatus], str | None]:
    """Return one page in the order of `status`, and the `after` value of the next page if there is one."""
    jobs = resolve_jobs(snapshot, job_selection, default_all=True)
    resume_at = None
    if after is not None:
        name, _, instance_id = after.partition(":")
        if name not in jobs or (instance := snapshot.get_timeline(name).find_by_id(instance_id)) is None:
            raise InputError(f"cannot go on after {after!r}; use the Link header of the page before, or JOB:ID")
        jobs, resume_at = jobs[jobs.index(name) :], instance.boundary + 1
    statuses: list[InstanceStatus] = []
    ranges = (
        clip_range(recorded_range, resume_at if name == jobs[0] else None, None)
        for name in jobs
        if (recorded_range := resolve_recorded_range(snapshot, name, selection))
    )
    for instance_range in iter_prefetched_ranges(snapshot, ranges):
        # With `states`, the number of signals to read is unknown.
        if states or estimate_instance_count(snapshot, instance_range) <= limit:
            statuses += filter_statuses(list_statuses(snapshot, instance_range), states)
        else:
            statuses += list_limited_statuses(snapshot, instance_range, limit + 1 - len(statuses))
        if len(statuses) > limit:
            return statuses[:limit], f"{statuses[limit - 1].job}:{statuses[limit - 1].instance}"
    return statuses, None


def list_limited_statuses(
    snapshot: ProjectSnapshot, instance_range: InstanceRange, limit: int, newest: bool = False
) -> list[InstanceStatus]:
    """Return the `limit` oldest signals of the range, or with `newest` the newest ones in reverse order."""
    job, first, last = instance_range
    page_ends = [snapshot.session.summaries.find_nth_boundary(job, first, last, limit, newest)]
    for claim in snapshot.get_signals(job).claims.list_active(first, last):
        claimed = snapshot.get_timeline(job).list_limited(claim.first, claim.last, limit, newest)
        if len(claimed) == limit:
            page_ends.append(claimed[-1].boundary)
    known_ends = [boundary for boundary in page_ends if boundary is not None]
    if newest:
        return list_statuses(snapshot, InstanceRange(job, max(known_ends, default=first), last))[::-1][:limit]
    return list_statuses(snapshot, InstanceRange(job, first, min(known_ends, default=last)))[:limit]
