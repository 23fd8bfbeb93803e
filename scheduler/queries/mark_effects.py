"""The OK instances that a `mark ok` would make stale."""

from collections.abc import Sequence

from msgspec import Struct

from tidegate.dependency.staleness import find_stale_instances
from tidegate.dependency.transitive_closure import expand_downstream
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.scheduler.queries.range_signals import find_ok_boundaries
from tidegate.signals.schedule.instance import InstanceRange

_MAX_TRACED_INSTANCES = 20_000


class StaleDependants(Struct):
    """The instances of one job that are OK, and that a request would make stale."""

    job: str
    instances: int
    first: str
    last: str


def find_stale_dependants(
    snapshot: ProjectSnapshot, ranges: Sequence[InstanceRange], instance_count: int
) -> list[StaleDependants]:
    """Return the OK dependants that a change of the `instance_count` instances in `ranges` would make stale.

    Above `_MAX_TRACED_INSTANCES`, the result also has those that depend on them only through a non-OK instance.
    """
    planned = set(ranges)
    closure = [item for item in expand_downstream(snapshot.graph, ranges, int(snapshot.now)) if item not in planned]
    candidates = {job: set(boundaries) for job, boundaries in find_ok_boundaries(snapshot, closure).items()}
    for job, boundaries in find_ok_boundaries(snapshot, [item for item in ranges if item.job in candidates]).items():
        candidates[job].difference_update(boundaries)
    if any(candidates.values()) and instance_count <= _MAX_TRACED_INSTANCES:
        changed = (
            (job, instance.boundary)
            for job, first, last in ranges
            for instance in snapshot.get_timeline(job).list_between(first, last)
        )
        stale = find_stale_instances(snapshot.graph, changed, snapshot.signal_cache)
        candidates = {job: boundaries & stale.get(job, set()) for job, boundaries in candidates.items()}
    dependants = []
    for job, stale_boundaries in candidates.items():
        if stale_boundaries:
            first_id, last_id = (
                snapshot.get_timeline(job).find_at_or_before(select(stale_boundaries)).id for select in (min, max)
            )
            dependants.append(StaleDependants(job, len(stale_boundaries), first_id, last_id))
    return dependants
