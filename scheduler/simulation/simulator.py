"""Replaces the service: advances the engine's virtual clock, and produces the results of its actions."""

from heapq import heappop, heappush
from itertools import count
from math import inf

from msgspec.structs import replace

from tidegate.scheduler.engine.engine import Engine
from tidegate.scheduler.engine.schedule_triggers import has_schedule_ended
from tidegate.scheduler.engine.view import JobView
from tidegate.scheduler.model.attempts import AttemptResult
from tidegate.scheduler.model.batches import decode_batch
from tidegate.scheduler.model.changes import ChangeSet, StartAttempt
from tidegate.scheduler.model.events import ConditionResult, Event, ScheduleTick
from tidegate.scheduler.model.reasons import BlockingLimit
from tidegate.scheduler.model.records import Execution, Request, RequestSpec
from tidegate.scheduler.model.step_graph import StepGraph
from tidegate.scheduler.simulation.scenario import Scenario
from tidegate.signals.schedule.instance import InstanceRange

# Fires after the reported ones. Without a limit, one very long wait would simulate years of them.
_MAX_LATER_FIRES = 100_000


class Simulator:
    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        definitions = scenario.definitions
        if definitions.settings is not None:
            # A rename that the snapshot does not reflect is impossible, and the virtual store could not apply it.
            jobs = {
                name: replace(job, renamed_from=None) if job.is_renamed_from(scenario.snapshot.jobs) else job
                for name, job in definitions.jobs.items()
            }
            definitions = replace(definitions, settings=scenario.settings, jobs=jobs)
        self.engine = Engine(
            scenario.snapshot,
            scenario.signal_source,
            definitions,
            scenario.settings,
            scenario.begins_at,
            serving=True,
            is_simulation=True,
        )

        # The recorded results. Executions are keyed by identity, as in `ChangeSet`.
        self.executions = {id(execution): execution for execution in scenario.snapshot.executions}
        self.queued: dict[int, tuple[float, BlockingLimit | None]] = {}  # when it was queued, and by which limit
        self.overruns: dict[int, tuple[float, float]] = {}  # a step's elapsed and expected seconds
        self.start_order: dict[int, int] = {}  # orders executions that start at the same instant
        self.batch_runs: dict[
            int, set[tuple[int, int]]
        ] = {}  # by the first member: the last boundary and prior attempts
        self.peak_slots = 0
        self.complete = True

        self._events: list[tuple[float, int, AttemptResult | Request]] = []  # a heap
        self._condition_results: list[Event] = []
        self._is_firing = True
        self._sequence = count(1)
        self._attempt_count = 0
        self._external_jobs = [job for job in self.engine.jobs.values() if job.record.definition.external]
        self._has_rechecks = any(job.record.definition.recheck for job in self.engine.jobs.values())
        self._scheduled_marks: set[tuple[str, int]] = set()
        self._has_external_inputs = any(
            job.record.definition.external or job.record.definition.waits for job in self.engine.jobs.values()
        )

    def run(self) -> None:
        """Run until no reported instance can change, or until `max_attempts` is exceeded."""
        scenario, engine = self.scenario, self.engine
        for request in scenario.requests:
            self._post_event(request.requested_at, request)
        for start in engine.running_attempts.values():
            self._adopt_attempt(start)
        fires = (engine.jobs[name].timeline.find_at_or_before(last).fires_at for name, last in scenario.last.items())
        all_due_at = max([scenario.begins_at, *fires, *(request.requested_at for request in scenario.requests)])

        now, countdown, max_executions = scenario.begins_at, 0, inf
        while now < inf:
            self._run_iteration(self._skip_outages(now) if scenario.outages else now)
            if scenario.max_attempts is not None and self._attempt_count > scenario.max_attempts:
                self.complete = False
                return
            if engine.now >= all_due_at and not engine.has_due_schedules and (countdown := countdown - 1) < 0:
                if not self._can_advance():
                    return
                # The check scans every open execution, so its interval grows with their number.
                open_count = engine.count_open_executions()
                countdown = (open_count + len(engine.jobs)) // 4
                requested_count = engine.count_requested_instances()
                max_executions = min(max_executions, len(self.executions) + requested_count + _MAX_LATER_FIRES)
                if len(self.executions) > max_executions:
                    self._is_firing = False
            now = self._get_next_time()

    def is_reported(self, execution: Execution) -> bool:
        """Return whether `execution` is part of the results, rather than only competing for slots."""
        if execution.request is not None:
            return execution.request > 0
        return execution.boundary <= self.scenario.last.get(execution.job_id, -inf)

    def _get_next_time(self) -> float:
        if self._condition_results:
            return self.engine.now
        due = self.engine.get_next_iteration_time()
        earliest = min(inf if due is None else due, self._events[0][0] if self._events else inf, self._get_fire_time())
        return max(earliest, self.engine.now)

    def _get_fire_time(self) -> float:
        fires = self.engine.get_next_fires()
        return fires[0][0] if fires and self._is_firing else inf

    def _skip_outages(self, now: float) -> float:
        for start, end in sorted(self.scenario.outages):
            if start <= now < end:
                now = end
        return now

    def _run_iteration(self, now: float) -> None:
        events = self._pop_due_events(now)
        if self._get_fire_time() <= now:
            events.append(ScheduleTick())
        changed = self._resolve_external_inputs(events, now) if self._has_external_inputs else None
        changes = self.engine.handle_events(events if changed is None else (), now)
        self._apply_actions(changes)
        changed = changed | changes.executions if changed else changes.executions
        self.executions.update(changed)
        for key, execution in changed.items():
            if execution.state == "queued":
                self.queued[key] = now, self.engine.find_blocking_limit(execution)
            elif self.queued and execution.state == "waiting":
                self.queued.pop(key, None)
            elif self._has_rechecks and execution.state == "ok" and execution.request is None:
                self._schedule_rechecks(execution)

    def _schedule_rechecks(self, execution: Execution) -> None:
        """Request the re-checks of a scheduled execution that has succeeded. They only compete for slots."""
        job, boundary = self.engine.jobs[execution.job_id], execution.boundary
        fires_at, spans = job.timeline.get_instance(boundary).fires_at, (InstanceRange(job.name, boundary, boundary),)
        for delay in job.record.definition.recheck:
            if (at := fires_at + delay) >= self.engine.now:
                spec = RequestSpec("rerun", "recheck", spans, job.name, trigger="recheck", planned_at=at)
                self._post_event(at, Request(-next(self._sequence), spec, at))

    def _resolve_external_inputs(self, events: list[Event], now: float) -> dict[int, Execution]:
        """Resolve available inputs before dispatch, so that a check costs no queue position.
        Return changed executions.
        """
        engine, changed = self.engine, {}
        engine.dispatching = False
        while True:
            changes = engine.handle_events(events, now)
            changed.update(changes.executions)
            self._apply_actions(changes)
            if not (events := self._pop_due_events(now)):
                engine.dispatching = True
                return changed

    def _pop_due_events(self, now: float) -> list[Event]:
        events, self._condition_results = self._condition_results, []
        running_attempts, ended_keys = self.engine.running_attempts, set()
        while self._events and self._events[0][0] <= now:
            event = heappop(self._events)[2]
            if isinstance(event, Request):
                events.append(event)
            elif event.key in running_attempts and event.key not in ended_keys:  # unless it was stopped first
                ended_keys.add(event.key)
                events.append(event)
        return events

    def _apply_actions(self, changes: ChangeSet) -> None:
        now = self.engine.now
        if changes.starts:
            self._attempt_count += len(changes.starts)
            self.peak_slots = max(self.peak_slots, len(self.engine.running_attempts))
            for start in changes.starts:
                self.start_order.setdefault(id(start.execution), len(self.start_order))
                self._record_batch_run(start)
                self._schedule_attempt_end(
                    start, now + self.scenario.durations.get_estimate(start.graph).steps[start.index]
                )
        for key in changes.stops:
            self._post_event(now, AttemptResult(key, "stopped", now))
        for check in changes.condition_checks:
            self._condition_results.append(ConditionResult(check, True))
        for job in self._external_jobs:
            for boundary in self.engine.get_watched_boundaries(job.name):
                self._schedule_external_mark(job, boundary)

    def _adopt_attempt(self, start: StartAttempt) -> None:
        """Schedule the end of a running attempt. If it exceeds a known duration, its overrun is assumed to double."""
        graph, started_at, now = start.graph, start.attempt.started_at, self.engine.now
        estimate = self.scenario.durations.get_estimate(graph)
        expected, elapsed = estimate.steps[start.index], now - started_at
        ends_at = max(started_at + expected, now)
        if elapsed > expected > 0 and estimate.source != "default":
            self.overruns[id(start.execution)] = elapsed, expected
            ends_at = max(now, min(now + elapsed - expected, started_at + (graph.steps[start.index].timeout or inf)))
        self.peak_slots += 1
        self._record_batch_run(start)
        self._schedule_attempt_end(start, ends_at)

    def _record_batch_run(self, start: StartAttempt) -> None:
        if start.execution.batch:
            batch = decode_batch(start.execution.batch)
            self.batch_runs.setdefault(id(start.execution), set()).add((batch.last, batch.prior_attempts))

    def _schedule_attempt_end(self, start: StartAttempt, at: float) -> None:
        at = round(at, 3)  # so that steps which end together are not separated by floating-point error
        failures = self.scenario.failures
        job, members = start.execution.job_id, start.members or (start.instance,)
        is_failing = failures and any((job, member.boundary) in failures for member in members)
        if is_failing and start.index == _select_failing_step(start.graph):
            self._post_event(at, AttemptResult(start.key, "failed", at, 1, "as --fail asks"))
        else:
            self._post_event(at, AttemptResult(start.key, "ok", at, 0))

    def _schedule_external_mark(self, job: JobView, boundary: int) -> None:
        """Schedule the mark of an awaited external instance for its due time, or now if that has passed."""
        key = job.name, boundary
        if key not in self._scheduled_marks and self._is_mark_expected(job, boundary):
            self._scheduled_marks.add(key)
            at = max(self.engine.now, job.timeline.get_instance(boundary).fires_at)
            spans = (InstanceRange(job.name, boundary, boundary),)
            spec = RequestSpec("mark failed" if key in self.scenario.failures else "mark ok", "the simulation", spans)
            self._post_event(at, Request(-next(self._sequence), spec, at))  # negative, so no real request has it

    def _is_mark_expected(self, job: JobView, boundary: int) -> bool:
        is_new = job.signals.get_state(boundary) is None and boundary >= self.scenario.first.get(job.name, boundary)
        return is_new and job.record.definition.external

    def _post_event(self, at: float, event: AttemptResult | Request) -> None:
        heappush(self._events, (at, next(self._sequence), event))

    def _can_advance(self) -> bool:
        """Return whether any reported instance can still change, once all of them are due."""
        jobs, next_fires = self.engine.jobs, self.engine.get_next_fires() if self._is_firing else ()
        firing_jobs = {name for _, name in next_fires if not has_schedule_ended(jobs[name].record)}

        def is_expected(job: JobView, boundary: int) -> bool:
            will_fire = job.name in firing_jobs and job.record.cursor is not None and boundary > job.record.cursor
            return will_fire or self._is_mark_expected(job, boundary)

        return bool(self._condition_results) or self.engine.can_advance(self.is_reported, is_expected)


def _select_failing_step(graph: StepGraph) -> int:
    """Return the step that `--fail` fails: the last one whose failure counts, preferably one that always runs."""
    conditional = [index for index, step in enumerate(graph.steps) if step.condition or step.when == "failure"]
    uncertain = graph.find_descendants(conditional)

    def rank_step(index: int) -> tuple[bool, ...]:
        step = graph.steps[index]
        return not step.allow_failure, step.when == "success", index not in uncertain

    return max(reversed(range(len(graph.steps))), key=rank_step)
