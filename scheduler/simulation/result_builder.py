"""Builds a `Simulation` from what the simulator recorded."""

from collections.abc import Callable
from math import inf

from tidegate.scheduler.engine.view import JobView
from tidegate.scheduler.model.fire_rules import get_deadline_time, is_bound_by_deadline
from tidegate.scheduler.model.records import Execution
from tidegate.scheduler.simulation.critical_path import SUPERSEDED_STATES, CriticalPathAnalyzer
from tidegate.scheduler.simulation.formatting import format_assumption
from tidegate.scheduler.simulation.results import Blocked, JobSummary, Miss, SimulatedInstance, Simulation
from tidegate.scheduler.simulation.simulator import Simulator
from tidegate.signals.priority import get_priority_kind
from tidegate.signals.time.durations import format_duration
from tidegate.signals.time.zone_names import load_zone
from tidegate.signals.time.zone_offsets import get_zone_offsets


def _format_time(format_iso: Callable[[int], str], timestamp: float) -> str:
    second, milliseconds = divmod(round(timestamp * 1000), 1000)
    text = format_iso(second)
    return f"{text[:19]}.{milliseconds:03}{text[19:]}" if milliseconds else text


class ResultBuilder:
    def __init__(self, simulator: Simulator) -> None:
        self._simulator = simulator
        self._critical_paths = CriticalPathAnalyzer(simulator)
        self._summaries: dict[str, JobSummary] = {}
        self._finished_at: dict[str, float] = {}
        self._misses: list[tuple[float, Miss]] = []
        self._blocked: dict[tuple[str, str, str | None], Blocked] = {}
        self._end = simulator.scenario.begins_at if simulator.complete else simulator.engine.now

    def build_simulation(self) -> Simulation:
        """Return the results for the reported instances."""
        simulator, jobs = self._simulator, self._simulator.engine.jobs
        scenario = simulator.scenario
        executions = [
            execution
            for execution in simulator.executions.values()
            if execution.state not in SUPERSEDED_STATES and simulator.is_reported(execution)
        ]
        order = simulator.start_order
        executions.sort(key=lambda item: (inf if item.started_at is None else item.started_at, order.get(id(item), -1)))
        instances = [self._build_instance(jobs[execution.job_id], execution) for execution in executions]
        for name, timestamp in self._finished_at.items():
            self._summaries[name].finished_at = _format_time(jobs[name].timeline.format_iso, timestamp)
        summaries = [self._summaries[name] for name in jobs if name in self._summaries]
        format_iso = get_zone_offsets(load_zone(scenario.settings.timezone)).format_iso
        return Simulation(
            instances=instances,
            jobs=summaries,
            misses=[miss for _, miss in sorted(self._misses, key=lambda item: item[0])],
            blocked=list(self._blocked.values()),
            start=_format_time(format_iso, scenario.begins_at),
            end=_format_time(format_iso, max([self._end, *self._finished_at.values()])),
            timezone=scenario.settings.timezone,
            slots=scenario.settings.slots,
            peak_slots=simulator.peak_slots,
            assumptions=[*scenario.assumptions, *self._list_assumptions(summaries)],
            complete=simulator.complete,
        )

    def _build_instance(self, job: JobView, execution: Execution) -> SimulatedInstance:
        format_iso, kind = job.timeline.format_iso, get_priority_kind(execution.priority)
        started_at, ended_at = execution.started_at, execution.ended_at
        fires_at = job.timeline.get_instance(execution.boundary).fires_at
        due_at = fires_at if kind == "schedule" else execution.requested_at
        self._end = max(self._end, due_at)
        started = None if started_at is None else _format_time(format_iso, started_at)
        queued = self._simulator.queued.get(id(execution))
        row = SimulatedInstance(
            job=job.name,
            instance=execution.instance_id,
            state=execution.state,
            started_at=started,
            finished_at=None if started_at is None or ended_at is None else _format_time(format_iso, ended_at),
            kind=kind,
            due_at=_format_time(format_iso, due_at),
            ready_at=_format_time(format_iso, queued[0]) if queued else started,
            deadline_at=None,
            missed=False,
            reason=execution.reason,
        )
        is_blocked = execution.state == "waiting" and self._is_blocked(execution)
        if is_blocked:
            self._record_blocked(row, execution)
        deadline_at = get_deadline_time(job.record.definition, job.timeline.get_instance(execution.boundary))
        if deadline_at is not None and is_bound_by_deadline(execution):
            self._check_deadline(row, execution, deadline_at, format_iso, is_blocked)
        self._update_job_summary(job, row, ended_at, due_at)
        summary = self._summaries[job.name]
        if execution.batch:
            summary.runs += len(self._simulator.batch_runs.get(id(execution), ()))
            summary.is_batched = True
        else:
            summary.runs += started_at is not None
        return row

    def _is_blocked(self, execution: Execution) -> bool:
        """Return whether `execution` can never start. In a truncated forecast, it may only have run out of time."""
        return self._simulator.complete or self._critical_paths.find_critical_path(execution).is_final

    def _record_blocked(self, row: SimulatedInstance, execution: Execution) -> None:
        cause = self._critical_paths.find_critical_path(execution).delays[-1]
        if (cause.job, cause.instance) != (row.job, row.instance):
            row.reason = f"waits for {cause.job} {cause.instance}, which {cause.detail}"
        cause_job = self._simulator.engine.jobs[cause.job]
        cause_instance = cause_job.timeline.find_by_id(cause.instance)
        key = row.job, cause.job, cause_job.signals.get_state(cause_instance.boundary) if cause_instance else None
        group = self._blocked.setdefault(key, Blocked(row.job, row.instance, row.instance, 0, cause))
        group.last = row.instance
        group.instances += 1

    def _check_deadline(
        self,
        row: SimulatedInstance,
        execution: Execution,
        deadline_at: float,
        format_iso: Callable[[int], str],
        is_blocked: bool,
    ) -> None:
        row.deadline_at = _format_time(format_iso, deadline_at)
        delay = None
        if execution.ended_at is None:
            row.missed = is_blocked or deadline_at < self._simulator.engine.now
        elif execution.state == "ok":
            delay = round(execution.ended_at - deadline_at, 3)
            row.missed = delay > 0
        else:
            row.missed = True
        if row.missed:
            path = self._critical_paths.find_critical_path(execution)
            finished_at = None if delay is None else row.finished_at
            miss = Miss(
                row.job, row.instance, row.deadline_at, finished_at, delay, path.at_fault, path.delays, path.omitted
            )
            self._misses.append((deadline_at, miss))

    def _update_job_summary(self, job: JobView, row: SimulatedInstance, ended_at: float | None, due_at: float) -> None:
        summary = self._summaries.get(job.name)
        if summary is None:
            estimate = self._simulator.scenario.durations.get_estimate(job.steps)
            summary = self._summaries[job.name] = JobSummary(job.name, round(estimate.total, 3), estimate.source)
        summary.instances += 1
        summary.missed += row.missed
        if ended_at is None:
            summary.unfinished += 1
            return
        self._finished_at[job.name] = max(ended_at, self._finished_at.get(job.name, ended_at))
        if row.state != "ok":
            summary.failed += 1
            return
        summary.ok += 1
        if row.kind == "schedule":
            summary.slowest_seconds = max(summary.slowest_seconds or 0.0, round(ended_at - due_at, 3))

    def _list_assumptions(self, summaries: list[JobSummary]) -> list[str]:
        jobs = [job.record.definition for job in self._simulator.engine.jobs.values() if not job.record.removed]
        default = format_duration(self._simulator.scenario.durations.default)
        jobs_by_assumption = {
            f"with no history and no `duration`, an instance takes {default}": [
                item.job for item in summaries if item.duration_source == "default"
            ],
            "external jobs are marked OK as soon as they are due": [job.name for job in jobs if job.external],
            "only windows that fire in the simulation are re-checked, and their results do not change": [
                job.name for job in jobs if job.recheck
            ],
            "awaited files and commands are ready at once": [job.name for job in jobs if job.waits],
        }
        return [format_assumption(assumption, names) for assumption, names in jobs_by_assumption.items() if names]
