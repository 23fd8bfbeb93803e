"""The unfinished, failed and stale instances, read once for all the queries that show them."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from tidegate.scheduler.model.counters import sum_counts
from tidegate.scheduler.model.records import OPEN_STATES, Execution
from tidegate.scheduler.project.snapshot import ProjectSnapshot

_MIN_JOBS_PER_PREFETCH = 4


class UnresolvedInstances:
    """The instances of a snapshot that have a signal and are not OK, or are stale."""

    def __init__(self, snapshot: ProjectSnapshot) -> None:
        self.snapshot = snapshot
        self.open: list[Execution] = [
            execution
            for execution in snapshot.reader.read_unfinished_executions()
            if execution.state in OPEN_STATES and execution.job_id in snapshot.jobs
        ]
        states_by_job: dict[str, dict[int, str]] = defaultdict(dict)
        for job, boundary, state in snapshot.reader.read_failures():
            states_by_job[job][boundary] = state
        for job, boundaries in snapshot.stale.items():
            states_by_job[job].update(dict.fromkeys(boundaries, "stale"))
        self._owners_by_job: dict[str, dict[int, Execution]] = defaultdict(dict)
        for execution in self.open:
            self._owners_by_job[execution.job_id][execution.boundary] = execution
            states_by_job[execution.job_id][execution.boundary] = execution.state
        # By job and boundary. Claimed instances are too many to list, so `claimed` only counts them.
        self.states = {job: states for job, states in states_by_job.items() if job in snapshot.jobs}
        self._ok_keys: set[tuple[str, int]] = set()
        self.claimed: Counter[str] = Counter()
        for job in snapshot.jobs:
            if snapshot.get_signals(job).claims.all:
                self.claimed[job] = snapshot.count_claimed(job)
                self.states[job] = self._get_unclaimed_states(job)

    def count_states(self, job: str) -> Counter[str]:
        """Return the number of unresolved instances of `job` in each state."""
        counts = Counter(self.states.get(job, {}).values())
        if self.claimed[job]:
            counts["waiting"] += self.claimed[job]
        return counts

    def count_all_states(self, jobs: Iterable[str] | None = None) -> Counter[str]:
        """Return the sum of `count_states` over those of `jobs` that have not been removed, by default over all."""
        jobs = self.states if jobs is None else filter(self.states.__contains__, jobs)
        return sum_counts(self.count_states(job) for job in jobs if not self.snapshot.jobs[job].removed)

    def prefetch_states(self, keys: Iterable[tuple[str, int]]) -> None:
        """Read which of the (job, boundary) `keys` are OK, in one query for each boundary that many jobs share."""
        snapshot, jobs_by_boundary = self.snapshot, defaultdict(set)
        for job, boundary in keys:
            if boundary not in self.states.get(job, ()) and not self.claimed[job]:
                jobs_by_boundary[boundary].add(job)
        for boundary, jobs in jobs_by_boundary.items():
            if len(jobs) >= _MIN_JOBS_PER_PREFETCH:
                jobs_by_name = snapshot.reader.map_stored_names(jobs)
                recorded = snapshot.session.summaries.find_recorded_columns([*jobs_by_name], [boundary - 1, boundary])
                self._ok_keys.update((jobs_by_name[name], boundary) for name, _ in recorded)

    def get_state(self, job: str, boundary: int) -> str | None:
        """Return what `SignalCache.get_state` does, without a query if the instance is unresolved or prefetched."""
        state = self.states[job].get(boundary) if job in self.states else None
        if state is None and (job, boundary) in self._ok_keys:
            return "ok"
        if state is None:
            return self.snapshot.signal_cache.get_state(job, boundary)
        return "open" if state in OPEN_STATES else "ok" if state == "stale" else state

    def get_earliest_boundary(self, job: str) -> int | None:
        """Return the job's earliest recorded boundary."""
        return self.snapshot.signal_cache.get_earliest_boundary(job)

    def get_owners(self, job: str) -> dict[int, Execution]:
        """Return what `ProjectSnapshot.get_owners` does, without a query."""
        return self._owners_by_job.get(job, {})

    def _get_unclaimed_states(self, job: str) -> dict[int, str]:
        return {
            boundary: state
            for boundary, state in self.states.get(job, {}).items()
            if not self.snapshot.get_signals(job).claims.find_active(boundary)
        }
