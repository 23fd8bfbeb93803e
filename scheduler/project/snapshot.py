"""A project's jobs and signals in one read transaction, for queries and planning."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from zoneinfo import ZoneInfo

from tidegate.dependency.graph import DependencyGraph
from tidegate.dependency.staleness import find_stale_instances
from tidegate.scheduler.engine.staleness import find_outdated_changes
from tidegate.scheduler.model.definitions import Definitions, JobDefinition, Problem
from tidegate.scheduler.model.formatting import format_count, format_job_names
from tidegate.scheduler.model.job_catalog import migrate_zone_rules, reconcile_jobs
from tidegate.scheduler.model.job_renames import plan_renames
from tidegate.scheduler.model.job_selectors import SelectorIndex, normalize_selector
from tidegate.scheduler.model.records import OPEN_STATES, Execution, JobRecord, Request, RequestSpec
from tidegate.scheduler.project.job_indexes import JobIndexCache, JobIndexes
from tidegate.scheduler.project.prefetching_signal_cache import PrefetchingSignalCache
from tidegate.scheduler.project.version_staleness import find_version_mismatches
from tidegate.scheduler.store import Session
from tidegate.signals.errors import InputError
from tidegate.signals.schedule.instance import Instance, InstanceRange
from tidegate.signals.schedule.timeline import FOREVER, Timeline
from tidegate.signals.signal_cache import JobSignalCache, SignalCache
from tidegate.signals.time.zone_names import load_zone
from tidegate.signals.time.zone_offsets import get_zone_offsets

_MAX_LISTED_ERRORS = 10
_MAX_LISTED_MATCHES = 10
_MAX_OWNER_QUERIES = 20  # `get_owners` then reads all jobs in one query


def build_definitions_error(errors: Sequence[Problem]) -> InputError:
    """Return an `InputError` that lists the first of `errors`."""
    lines = [str(error) for error in errors[:_MAX_LISTED_ERRORS]]
    if len(errors) > _MAX_LISTED_ERRORS:
        lines.append(f"and {len(errors) - _MAX_LISTED_ERRORS} more; `tidegate check` lists them all")
    return InputError("\n".join(["the jobs file has errors", *lines]))


class ProjectSnapshot:
    def __init__(
        self, session: Session, definitions: Definitions, now: float, index_cache: JobIndexCache | None = None
    ) -> None:
        self._index_cache = index_cache or JobIndexCache()
        self.session = session
        self.reader = reader = session.reader
        self.definitions = definitions
        self.now = now
        stored = self._index_cache.read_jobs(reader)
        if definitions.errors and not stored and not definitions.jobs:
            raise build_definitions_error(definitions.errors)
        self.signal_cache = self._open_jobs(PrefetchingSignalCache(reader), stored)
        migrated = migrate_zone_rules(stored, reader.read_zone_rules(), self.signal_cache)
        stored |= migrated
        if renames := plan_renames(stored, definitions, self.signal_cache)[0]:
            self.reader = session.create_renamed_reader(renames, self.signal_cache)
            renamed = {name for rename in renames for name in (rename.old_name, rename.new_name)}
            stored = self.reader.read_jobs() | {
                name: record for name, record in migrated.items() if name not in renamed
            }
            self.signal_cache = self._open_jobs(SignalCache(self.reader), stored)
        self._stored_jobs = stored
        self.jobs = reconcile_jobs(stored, definitions, self.signal_cache.get_latest_boundary, now, serving=False)
        self._unfinished: dict[str, dict[int, Execution]] = {}
        self._request_specs: dict[int, RequestSpec | None] = {}

    def _open_jobs(self, cache: SignalCache, stored: Mapping[str, JobRecord]) -> SignalCache:
        for name, record in stored.items():
            cache.open_job(name, record.definition.schedule.period)
        for name, job in self.definitions.jobs.items():
            if name not in stored:
                cache.open_job(name, job.schedule.period)
        for claim in self.reader.read_claims():
            cache.jobs[claim.job_id].claims.add(claim)
        return cache

    @cached_property
    def _indexes(self) -> JobIndexes:
        return self._index_cache.get_indexes(self.jobs, self.definitions)

    @cached_property
    def graph(self) -> DependencyGraph:
        return self._indexes.graph

    @cached_property
    def stale(self) -> dict[str, set[int]]:
        """The boundaries of the stale instances, by job."""
        return find_stale_instances(self.graph, self.directly_stale, self.signal_cache)

    @cached_property
    def directly_stale(self) -> set[tuple[str, int]]:
        """The job and boundary of each instance that is stale even if no stale upstream's result changes."""
        flags = dict.fromkeys(self.reader.list_directly_stale(), True)
        # Edits that no scheduler has loaded yet also change the flags.
        flags |= find_outdated_changes(self._stored_jobs, self.jobs, self.graph, self.signal_cache, {})
        flags |= dict.fromkeys(find_version_mismatches(self.reader, self.jobs), True)
        return {key for key, flag in flags.items() if flag and self.signal_cache.get_state(*key) == "ok"}

    @property
    def zone(self) -> ZoneInfo:
        """The time zone for times that belong to no single job."""
        return load_zone(self.definitions.settings.timezone if self.definitions.settings else "UTC")

    @cached_property
    def selector_index(self) -> SelectorIndex:
        """The index of every job, including the removed and the invalid ones."""
        return self._indexes.selector_index

    def find_matching_jobs(self, selector: str) -> list[str]:
        """Return the jobs that `selector` matches, including removed and invalid ones, or raise `InputError`."""
        if matches := self.selector_index.find_jobs(selector):
            return matches
        if self.definitions.broken_files:
            raise build_definitions_error(self.definitions.errors)
        name = normalize_selector(selector)
        for job in self.definitions.jobs.values():
            if name in job.previous_names:
                raise InputError(f"{name} was renamed to {job.name}; use that name")
        raise InputError(self.selector_index.format_no_match(name))

    def resolve_job_name(self, selector: str, require_valid: bool = False) -> str:
        """Return the one job that `selector` matches, or raise `InputError`.

        With `require_valid`, the files must define it.
        """
        name = normalize_selector(selector)
        if name in (self.definitions.jobs if require_valid else self.jobs):
            return name
        errors = self.definitions.errors
        if name in self.definitions.locations:
            raise build_definitions_error([error for error in errors if error.job == name] or errors)
        matches = self.find_matching_jobs(name)
        matches = [match for match in matches if not self.is_removed(match)] or matches
        if len(matches) > 1:
            raise InputError(
                f"exactly one job is needed here, and {selector!r} matches {format_count(len(matches), 'job')}: "
                f"{format_job_names(matches, _MAX_LISTED_MATCHES)}"
            )
        if matches != [name]:
            return self.resolve_job_name(matches[0], require_valid)
        if self.definitions.broken_files or not self.is_removed(name):
            raise build_definitions_error(errors)
        raise InputError(f"{name} is no longer in the jobs file; `status`, `show` and `logs` have its history")

    def is_removed(self, name: str) -> bool:
        """Return whether `name` is a stored job that the files no longer mention."""
        return name in self.jobs and self.jobs[name].removed and name not in self.definitions.locations

    def get_job(self, name: str) -> JobDefinition:
        """Return the definition of the job `name`."""
        return self.jobs[name].definition

    def get_timeline(self, name: str) -> Timeline:
        """Return the timeline of the job `name`."""
        return self.graph.nodes[name].timeline

    def get_signals(self, name: str) -> JobSignalCache:
        """Return the signal cache of the job `name`."""
        return self.signal_cache.jobs[name]

    def get_owners(self, name: str) -> dict[int, Execution]:
        """Return the job's waiting, queued and running executions, by boundary."""
        if name not in self._unfinished:
            reads_all_jobs = len(self._unfinished) >= _MAX_OWNER_QUERIES
            owners_by_job: dict[str, dict[int, Execution]] = defaultdict(dict)
            for execution in self.reader.read_unfinished_executions(None if reads_all_jobs else name):
                if execution.state in OPEN_STATES:
                    owners_by_job[execution.job_id][execution.boundary] = execution
            for job in (name, *self.jobs) if reads_all_jobs else (name,):
                self._unfinished.setdefault(job, owners_by_job[job])
        return self._unfinished[name]

    def get_unfinished_state(self, name: str, boundary: int) -> str:
        """Return the state of an instance with an open signal. A claimed one has no execution, and is waiting."""
        owner = self.get_owners(name).get(boundary)
        return owner.state if owner else "waiting"

    def get_signal_execution(self, name: str, boundary: int) -> Execution | None:
        """Return the execution that set the signal, or None if it has been pruned."""
        signal = self.get_signals(name).get(boundary)
        executions = self.reader.read_executions(name, boundary, boundary)
        return next(
            (execution for execution in executions if signal and execution.priority == signal.compete_priority), None
        )

    def format_iso(self, timestamp: float) -> str:
        """Return `timestamp` in ISO 8601, in whole seconds and with the offset of `zone`."""
        return get_zone_offsets(self.zone).format_iso(int(timestamp))

    def count_instances(self, ranges: Iterable[InstanceRange]) -> int:
        """Return the number of instances in `ranges`."""
        return sum(self.get_timeline(job).count_between(first, last) for job, first, last in ranges)

    def count_claimed(self, name: str) -> int:
        """Return the number of instances that the job's uncancelled claims cover."""
        claims = self.get_signals(name).claims.list_active(-FOREVER, FOREVER)
        return sum(self.get_timeline(name).count_between(claim.first, claim.last) for claim in claims)

    def get_next_instance(self, name: str) -> Instance:
        """Return the first instance that is not yet due, which may be after the job's `end`."""
        timeline = self.get_timeline(name)
        return timeline.find_after(
            max(timeline.find_last_fired(self.now).boundary, (self.get_job(name).start or 0) - 1)
        )

    def get_request_spec(self, request_id: int) -> RequestSpec | None:
        """Return the spec of the request, which is read only once, or None if it does not exist."""
        if request_id not in self._request_specs:
            request = self.reader.read_request(request_id)
            self._request_specs[request_id] = request.spec if request else None
        return self._request_specs[request_id]

    def get_request(self, request_id: int) -> Request:
        """Return the request, or raise `InputError` if it does not exist."""
        request = self.reader.read_request(request_id) if 0 < request_id < 2**63 else None
        if request is None:
            raise InputError(f"there is no request {request_id}")
        return request
