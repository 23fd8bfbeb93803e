"""The read-only operations of the Python API. They do not import the event loop, so they start quickly."""

import os
from collections.abc import Iterator
from typing import Self, Unpack

from tidegate.scheduler.loader.file_discovery import find_jobs_file
from tidegate.scheduler.model.definitions import Problem
from tidegate.scheduler.model.history_options import DEFAULT_MATCH_LIMIT, HistoryOptions, LogSearchOptions
from tidegate.scheduler.model.job_selectors import JobSelection
from tidegate.scheduler.model.operation_options import (
    STATUS_STATES,
    Names,
    SelectorOptions,
    StatusOptions,
    TimeValue,
    parse_choices,
    validate_options,
)
from tidegate.scheduler.project.job_selection import resolve_jobs
from tidegate.scheduler.project.project import Project
from tidegate.scheduler.project.selection import Selection, resolve_instance, resolve_recorded_range
from tidegate.scheduler.queries import listings
from tidegate.scheduler.queries.job_listing import JobListing, list_jobs
from tidegate.scheduler.queries.range_prefetch import iter_prefetched_ranges
from tidegate.scheduler.queries.root_causes import Explanation
from tidegate.scheduler.queries.selection_causes import explain_selection
from tidegate.scheduler.queries.state_filter import filter_statuses
from tidegate.scheduler.queries.status import InstanceDetail, InstanceStatus, build_instance_detail, list_statuses
from tidegate.signals.errors import InputError
lazy from tidegate.scheduler.queries.definition_diff import DefinitionDiff, compare_definitions
lazy from tidegate.scheduler.queries.history import HistoryRow, list_history
lazy from tidegate.scheduler.queries.history_summary import HistorySummary, summarize_history
lazy from tidegate.scheduler.queries.log_search import LogSearchResult, search_logs
lazy from tidegate.scheduler.queries.logs import Output, stream_instance_outputs
lazy from tidegate.scheduler.queries.simulation_scenario import SimulationOptions, simulate_range
lazy from tidegate.scheduler.queries.strict_check import find_missing_targets
lazy from tidegate.scheduler.simulation.results import Simulation


class Queries:
    def __init__(self, path: str | os.PathLike[str] | Project | None = None) -> None:
        if not isinstance(path, Project):
            path = Project(find_jobs_file(None if path is None else os.fspath(path)))
        self.project = path

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the project's store connections. A remote client has none."""
        if hasattr(self, "project"):
            self.project.close()

    def check(self, *, strict: bool = False) -> list[Problem]:
        """Return the problems in the jobs files. `strict` adds missing programs, `call` targets and directories."""
        definitions = self.project.get_definitions()
        return definitions.problems + (find_missing_targets(definitions) if strict else [])

    def diff(self) -> DefinitionDiff:
        """Return how the jobs files differ from the store, and what loading them would make stale."""
        return compare_definitions(self.project).summary

    def schedule(
        self, job: str, start: TimeValue | None = None, end: TimeValue | None = None, *, data: bool = False
    ) -> list[listings.ScheduledInstance]:
        """Return the instances of `job` from `start` to `end`, by default the next ten."""
        with self.project.open_snapshot() as snapshot:
            return listings.list_scheduled_instances(
                snapshot, snapshot.resolve_job_name(job, require_valid=True), build_selection(None, start, end, data)
            )

    def deps(self, job: str, instance: TimeValue) -> listings.Neighbours:
        """Return the upstream and downstream instances of `instance`."""
        with self.project.open_snapshot() as snapshot:
            job = snapshot.resolve_job_name(job, require_valid=True)
            return listings.get_instance_dependencies(snapshot, job, resolve_instance(snapshot, job, str(instance)))

    def jobs(self, jobs: Names = (), **options: Unpack[SelectorOptions]) -> list[JobListing]:
        """Return the jobs that the selectors `jobs` match, by default all."""
        validate_options(SelectorOptions, options)
        with self.project.open_snapshot() as snapshot:
            return list_jobs(snapshot, build_job_selection(jobs, options))

    def status(
        self,
        job: Names | None = None,
        start: TimeValue | None = None,
        end: TimeValue | None = None,
        *,
        data: bool = False,
        **options: Unpack[StatusOptions],
    ) -> list[InstanceStatus]:
        """Return the status of each recorded instance from `start` to `end`, of the selected jobs or of all."""
        validate_options(StatusOptions, options)
        states = parse_choices("--state", options.get("state", ()), STATUS_STATES)
        with self.project.open_snapshot() as snapshot:
            jobs = resolve_jobs(snapshot, build_job_selection(job, options), default_all=True)
            ranges = [resolve_recorded_range(snapshot, name, build_selection(None, start, end, data)) for name in jobs]
            return [
                *filter_statuses(list_statuses(snapshot, instance_range), states)
                for instance_range in iter_prefetched_ranges(snapshot, ranges)
            ]

    def show(self, job: str, instance: TimeValue) -> InstanceDetail:
        """Return the signal, executions and attempts of `instance`."""
        with self.project.open_snapshot() as snapshot:
            job = snapshot.resolve_job_name(job)
            return build_instance_detail(snapshot, job, resolve_instance(snapshot, job, str(instance)))

    def why(self, job: Names, instance: TimeValue, **options: Unpack[SelectorOptions]) -> Explanation:
        """Return the root causes that keep `instance` of the selected jobs from being OK, with their commands."""
        validate_options(SelectorOptions, options)
        with self.project.open_snapshot() as snapshot:
            return explain_selection(self.project, snapshot, build_job_selection(job, options), str(instance))

    def logs(
        self, job: str, instance: TimeValue, *, step: str | None = None, follow: bool = False, everything: bool = False
    ) -> Iterator[Output]:
        """Yield the output of the latest execution that ran a step, or of all executions if `everything` is set."""
        return stream_instance_outputs(self.project, job, str(instance), step, follow, everything)

    def history(
        self,
        jobs: Names = (),
        start: TimeValue | None = None,
        end: TimeValue | None = None,
        *,
        data: bool = False,
        **options: Unpack[HistoryOptions],
    ) -> list[HistoryRow]:
        """Return the wait time, run time and attempts of the instances that `status` lists for the same arguments."""
        validate_options(HistoryOptions, options)
        with self.project.open_snapshot() as snapshot:
            names = resolve_jobs(snapshot, build_job_selection(jobs, options), default_all=True)
            selection = build_selection(None, start, end, data)
            return list_history(snapshot, names, selection, options.get("executions", False))

    def summarize_history(
        self,
        jobs: Names = (),
        start: TimeValue | None = None,
        end: TimeValue | None = None,
        *,
        data: bool = False,
        **options: Unpack[HistoryOptions],
    ) -> HistorySummary:
        """Return the totals of `history` by group, the runs that were slower than usual, and the critical path."""
        validate_options(HistoryOptions, options)
        with self.project.open_snapshot() as snapshot:
            names = resolve_jobs(snapshot, build_job_selection(jobs, options), default_all=True)
            selection = build_selection(None, start, end, data)
            return summarize_history(snapshot, names, selection, options.get("executions", False))

    def search_logs(
        self,
        jobs: Names,
        text: str,
        instance: TimeValue | None = None,
        *,
        start: TimeValue | None = None,
        end: TimeValue | None = None,
        data: bool = False,
        **options: Unpack[LogSearchOptions],
    ) -> LogSearchResult:
        """Return the log lines that contain the literal `text`, from every execution of the selected instances."""
        validate_options(LogSearchOptions, options)
        selection, limit = build_selection(instance, start, end, data), options.get("limit") or DEFAULT_MATCH_LIMIT
        with self.project.open_snapshot() as snapshot:
            names = resolve_jobs(snapshot, build_job_selection(jobs, options))
            return search_logs(self.project, snapshot, names, selection, text, options.get("step"), limit)

    def audit(
        self, job: Names | None = None, *, limit: int = 100, offset: int = 0, **options: Unpack[SelectorOptions]
    ) -> list[listings.AuditLine]:
        """Return at most `limit` audit entries, newest first, after skipping `offset`."""
        validate_options(SelectorOptions, options)
        if not (1 <= limit < 2**63 and 0 <= offset < 2**63):
            raise InputError("the limit must be at least 1, the offset at least 0, and both below 2**63")
        with self.project.open_snapshot() as snapshot:
            return listings.list_audit_entries(snapshot, build_job_selection(job, options), limit, offset)

    def simulate(
        self,
        start: TimeValue | None = None,
        end: TimeValue | None = None,
        *,
        data: bool = False,
        assume_history: bool = False,
        slots: int | None = None,
        rerun: Names = (),
        outage: Names = (),
        fail: Names = (),
        fewest_slots: bool = False,
    ) -> Simulation:
        """Return a simulation of the range, by default today. `rerun`, `outage` and `fail` take command-line syntax."""
        options = SimulationOptions(assume_history, slots, as_list(rerun), as_list(outage), as_list(fail))
        return simulate_range(self.project, as_text(start), as_text(end), data, options, fewest_slots)


def as_list(names: Names) -> list[str]:
    """Return `names` as a list. A string is a single name."""
    return [names] if isinstance(names, str) else list(names)


def build_job_selection(selectors: Names | None, options: SelectorOptions) -> JobSelection:
    """Return the job selection that `selectors` and the options `all` and `exclude` describe."""
    return JobSelection(
        () if selectors is None else tuple(as_list(selectors)),
        tuple(as_list(options.get("exclude", ()))),
        options.get("all", False),
    )


def build_selection(
    instance: TimeValue | None, start: TimeValue | None, end: TimeValue | None, data: bool
) -> Selection:
    """Return the selection that these arguments describe, with times converted to text."""
    return Selection(as_text(instance), as_text(start), as_text(end), data)


def as_text(value: TimeValue | None) -> str | None:
    """Return `value` as command-line text, or None if it is None."""
    return None if value is None else str(value)
