"""Applies `check_readiness` to the instances of a plan, to find the upstream instances that it does not include."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import islice
from operator import attrgetter

from msgspec import Struct

from tidegate.dependency.readiness import Candidate, check_readiness
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.signals.schedule.instance import InstanceRange

MAX_CHECKED_INSTANCES = 1000
_MAX_STATE_LOOKUPS = 50_000


class PlanWait(Struct):
    """The first instance of `job` in a plan that requires an instance of `upstream` that is neither OK nor planned."""

    job: str
    instance: str
    upstream: str
    upstream_instance: str


class _PlannedStates(Struct):
    """The stored instance states, in which every planned instance counts as OK."""

    snapshot: ProjectSnapshot
    ranges_by_job: Mapping[str, Sequence[InstanceRange]]
    lookup_count: int = 0

    def get_state(self, job: str, boundary: int) -> str | None:
        """Return "ok" for a planned instance, and otherwise its stored state."""
        self.lookup_count += 1
        ranges = self.ranges_by_job.get(job, ())
        index = bisect_right(ranges, boundary, key=attrgetter("first"))
        is_planned = index and boundary <= ranges[index - 1].last
        return "ok" if is_planned else self.snapshot.signal_cache.get_state(job, boundary)

    def get_earliest_boundary(self, job: str) -> int | None:
        """Return the lowest boundary of `job` that is recorded or planned, or None."""
        planned = [instance_range.first for instance_range in self.ranges_by_job.get(job, ())[:1]]
        recorded = self.snapshot.signal_cache.get_earliest_boundary(job)
        return min(planned if recorded is None else [recorded, *planned], default=None)


def find_plan_waits(
    snapshot: ProjectSnapshot, ranges_by_job: Mapping[str, Sequence[InstanceRange]]
) -> tuple[list[PlanWait], int]:
    """Return one wait for each job and upstream, and the number of instances that were left unchecked.

    Each job's ranges are sorted by time. The jobs share `MAX_CHECKED_INSTANCES` equally, oldest instances first,
    and each has at least one.
    """
    states = _PlannedStates(snapshot, ranges_by_job)
    jobs = [job for job in ranges_by_job if snapshot.graph.get_upstream_edges(job)]
    waits: dict[tuple[str, str], PlanWait] = {}
    unchecked_count = 0
    for job in jobs:
        timeline, ranges = snapshot.get_timeline(job), ranges_by_job[job]
        limit = max(1, MAX_CHECKED_INSTANCES // len(jobs))
        unchecked_count += snapshot.count_instances(ranges)
        for instance in islice((*timeline.list_limited(first, last, limit) for _, first, last in ranges), limit):
            if states.lookup_count >= _MAX_STATE_LOOKUPS:
                break
            unchecked_count -= 1
            for reason in check_readiness(snapshot.graph, states, Candidate(job, instance), exhaustive=True).waits:
                waits.setdefault((job, reason.job), PlanWait(job, instance.id, reason.job, reason.unmet[0].id))
    return list(waits.values()), unchecked_count
