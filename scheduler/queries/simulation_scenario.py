"""Builds a simulation scenario from the range and the options of `simulate`."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from tidegate.scheduler.model.job_selectors import JobSelection, get_label_prefix, normalize_selector
from tidegate.scheduler.model.records import RecoverySnapshot, Request, RequestSpec
from tidegate.scheduler.project.job_selection import resolve_jobs
from tidegate.scheduler.project.project import Project
from tidegate.scheduler.project.selection import (
    Selection,
    clip_range,
    resolve_bounds,
    resolve_instance,
    validate_instance_count,
    widen_selection,
)
from tidegate.scheduler.project.snapshot import ProjectSnapshot, build_definitions_error
from tidegate.scheduler.simulation.duration_estimates import DEFAULT_DURATION, DurationEstimator
from tidegate.scheduler.simulation.formatting import format_assumption
from tidegate.scheduler.simulation.results import Simulation
from tidegate.scheduler.simulation.scenario import AssumedHistory, Scenario, StoredHistory
from tidegate.scheduler.simulation.simulate import run_simulation, search_fewest_slots
from tidegate.signals.errors import InputError
from tidegate.signals.schedule.instance import InstanceRange
from tidegate.signals.schedule.time_parsing import parse_range
from tidegate.signals.time.zone_names import load_zone


class SimulationOptions(Struct, frozen=True):
    assume_history: bool = False
    slots: int | None = None
    reruns: Sequence[str] = ()  # JOB:FROM..TO
    outages: Sequence[str] = ()  # FROM..TO
    failures: Sequence[str] = ()  # JOB:ID


def simulate_range(
    project: Project,
    start: str | None,
    end: str | None,
    data: bool,
    options: SimulationOptions,
    find_fewest_slots: bool,
) -> Simulation:
    """Return a simulation from `start` to `end`, which are data times if `data` is set."""
    start = "today" if start is None else start
    selection = Selection(None, start, start if end is None else end, data)
    if options.slots is not None and options.slots < 1:
        raise InputError("--slots must be at least 1")
    with project.open_snapshot() as snapshot:
        if snapshot.definitions.errors:
            raise build_definitions_error(
                snapshot.definitions.errors
            )  # without some of the jobs, the rest would seem quicker
        builder = _ScenarioBuilder(project, snapshot, selection, options)
        simulation = run_simulation(builder.build_scenario(options.slots or project.get_settings().slots))
        if find_fewest_slots:
            simulation.fewest_slots = search_fewest_slots(builder.build_scenario)
        return simulation


class _ScenarioBuilder:
    def __init__(
        self, project: Project, snapshot: ProjectSnapshot, selection: Selection, options: SimulationOptions
    ) -> None:
        self._snapshot = snapshot
        self._settings = project.get_settings()
        self._assume_history = options.assume_history
        self._durations = DurationEstimator(snapshot.session.summaries.get_median_step_seconds, DEFAULT_DURATION)
        self._range = {name: self._resolve_range(name, selection) for name in snapshot.jobs}
        self._simulated_ranges = {
            name: instance_range
            for name, job in snapshot.definitions.jobs.items()
            if job.schedule.has_fires
            and not job.external
            and (instance_range := clip_range(self._range[name], job.start, job.end))
        }
        self._begins_at = min((instance_range.first for instance_range in self._range.values()), default=snapshot.now)
        self._rerun_requests = [self._parse_rerun(text) for text in options.reruns]
        self._reruns = [*ranges for ranges in self._rerun_requests]
        self._outages = [self._parse_outage(text) for text in options.outages]
        # Fires that an outage delays occur at its end, even if that is after the range.
        ends = [up_at for _, up_at in self._outages]
        fired = [
            instance_range._replace(last=max([instance_range.last, *ends]))
            for instance_range in self._simulated_ranges.values()
        ]
        validate_instance_count(snapshot, [*fired, *self._reruns])
        self._failures = frozenset([*self._parse_failure(text) for text in options.failures])

    def build_scenario(self, slots: int) -> Scenario:
        snapshot = self._snapshot
        first = {name: instance_range.first for name, instance_range in self._range.items()}
        jobs = {
            name: replace(
                record,
                paused=False,
                cursor=self._compute_cursor(name) if record.definition.schedule.has_fires else None,
            )
            for name, record in snapshot.jobs.items()
        }
        if self._assume_history:
            past: AssumedHistory | StoredHistory = AssumedHistory(
                first, {name: snapshot.get_timeline(name) for name in snapshot.jobs}
            )
        else:
            past = StoredHistory(snapshot.reader, first)
        paused = [name for name, record in snapshot.jobs.items() if record.paused and not record.removed]
        return Scenario(
            definitions=snapshot.definitions,
            settings=replace(self._settings, slots=slots),
            snapshot=RecoverySnapshot(jobs=jobs),
            signal_source=past,
            durations=self._durations,
            begins_at=self._begins_at,
            first=first,
            last={name: instance_range.last for name, instance_range in self._simulated_ranges.items()},
            requests=[
                Request(
                    number,
                    RequestSpec("rerun", "the simulation", tuple(ranges)),
                    max(map(self._compute_due_time, ranges)),
                )
                for number, ranges in enumerate(self._rerun_requests, 1)
            ],
            outages=self._outages,
            failures=self._failures,
            assumptions=[
                "earlier instances are " + ("OK" if self._assume_history else "as recorded"),
                *([format_assumption("paused jobs are played as if they were not", paused)] if paused else []),
            ],
        )

    def _resolve_range(self, job: str, selection: Selection) -> InstanceRange:
        first, last = resolve_bounds(self._snapshot, job, selection)
        assert first is not None and last is not None, "both ends were given"
        return InstanceRange(job, first, last)

    def _compute_cursor(self, job: str) -> int:
        first, start = self._range[job].first, self._snapshot.get_job(job).start
        return self._snapshot.get_timeline(job).find_before(first if start is None else max(first, start)).boundary

    def _compute_due_time(self, instance_range: InstanceRange) -> float:
        return max(
            self._begins_at,
            self._snapshot.get_timeline(instance_range.job).find_at_or_before(instance_range.last).fires_at,
        )

    def _parse_rerun(self, text: str) -> list[InstanceRange]:
        selector, times = self._split_selector(text, "--rerun", "JOB:FROM..TO, such as report:2026-01-01..2026-01-31")
        if selector in self._snapshot.jobs and self._snapshot.get_job(selector).external:
            raise InputError(f"--rerun {text}: {selector} is external and runs nothing")
        start, dots, end = times.partition("..")
        ranges = []
        for job in resolve_jobs(self._snapshot, JobSelection((selector,)), "runnable"):
            definition = self._snapshot.get_job(job)
            typed = self._resolve_range(job, Selection(None, start, end if dots else start))
            instance_range = clip_range(typed, definition.start, definition.end)
            instance_range = instance_range and clip_range(instance_range, None, self._range[job].last)
            if instance_range and self._snapshot.get_timeline(job).count_between(
                instance_range.first, instance_range.last
            ):
                ranges.append(instance_range)
        if not ranges:
            raise InputError(f"--rerun {text}: {selector} has no instance in that range that is due by --to")
        return ranges

    def _parse_outage(self, text: str) -> tuple[int, int]:
        start, dots, end = text.partition("..")
        if not (start and dots and end):
            raise InputError(f"--outage takes FROM..TO, such as 2026-03-03T01:00..2026-03-03T05:00, not {text!r}")
        zone = load_zone(self._settings.timezone)
        down_at, _ = parse_range(start, zone, self._snapshot.now)
        first, last = parse_range(end, zone, self._snapshot.now)
        up_at = last if first == last else last + 1  # a date or an ID covers all its time
        if up_at <= down_at:
            raise InputError(f"--outage {text} does not end after it begins; swap the times")
        return down_at, up_at

    def _parse_failure(self, text: str) -> list[tuple[str, int]]:
        snapshot = self._snapshot
        selector, typed = self._split_selector(text, "--fail", "JOB:ID, such as ingest:2026030305")
        if selector in snapshot.definitions.jobs:
            resolve_instance(snapshot, selector, typed)  # a job that is given by name must have exactly that instance
        jobs = [
            job
            for job in resolve_jobs(snapshot, JobSelection((selector,)), "valid")
            if snapshot.get_job(job).steps or snapshot.get_job(job).external
        ]
        if not jobs:
            raise InputError(f"--fail {text}: {selector} has no step that could fail; name one of its upstreams")
        failed_ranges = {
            job: self._resolve_range(job, widen_selection(snapshot, job, Selection(typed))) for job in jobs
        }
        external_ranges = (self._range[job] for job in jobs if snapshot.get_job(job).external)
        failures = [
            (job, instance.boundary)
            for job, first, last in (*external_ranges, *self._simulated_ranges.values(), *self._reruns)
            if job in failed_ranges and (overlap := clip_range(failed_ranges[job], first, last))
            for instance in snapshot.get_timeline(job).list_between(overlap.first, overlap.last)
        ]
        if not failures:
            raise InputError(f"--fail {text}: that instance is not played; name one from --from to --to")
        return failures

    def _split_selector(self, text: str, option: str, form: str) -> tuple[str, str]:
        """Return the selector and the rest of `text`. Both may contain colons, so the longest match wins."""
        prefix_length = len(get_label_prefix(text))
        colons = [index for index in range(max(1, prefix_length), len(text) - 1) if text[index] == ":"]
        if not colons:
            raise InputError(f"{option} takes {form}, not {text!r}")
        find_jobs = self._snapshot.selector_index.find_jobs
        colon = next((index for index in reversed(colons) if find_jobs(text[:index])), colons[0])
        return normalize_selector(text[:colon]), text[colon + 1 :]
