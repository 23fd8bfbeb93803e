"""The engine's entry point. One call of `handle_events` is one iteration."""

from collections.abc import Iterable
from math import inf

from tidegate.scheduler.engine import (
    alerts,
    attempt_results,
    batch_formation,
    blocked_alerts,
    claim_expansion,
    cleanup,
    definition_reload,
    dependency_waits,
    incidents,
    recovery,
    request_transitions,
    schedule_triggers,
    step_dispatch,
)
from tidegate.scheduler.engine.clock_errors import check_clock
from tidegate.scheduler.engine.dispatch_scope import find_blocking_steps, is_scope_idle
from tidegate.scheduler.engine.liveness import (
    MAX_FOREGROUND_WAIT_SECONDS,
    can_advance,
    describe_polling,
    is_waiting_for_active_work,
)
from tidegate.scheduler.engine.state import EngineState
from tidegate.scheduler.engine.timers import (
    BlockedTimer,
    CleanupTimer,
    ClockCheckTimer,
    DeadlineTimer,
    EvaluationTimer,
    IncidentTimer,
    PollTimer,
    RetryTimer,
    Timer,
    WaitTimeoutTimer,
)
from tidegate.scheduler.engine.transitions import transition_request
from tidegate.scheduler.engine.view import EngineView
from tidegate.scheduler.model.attempts import AttemptResult
from tidegate.scheduler.model.changes import ChangeSet
from tidegate.scheduler.model.definitions import Definitions, Settings
from tidegate.scheduler.model.dispatch_scope import DispatchScope
from tidegate.scheduler.model.events import (
    ConditionResult,
    DeadlineAtRisk,
    DefinitionsLoaded,
    Event,
    ExecutorLocationChanged,
    ScheduleTick,
)
from tidegate.scheduler.model.records import RecoverySnapshot, Request
from tidegate.signals.signal_cache import SignalSource

MAX_CACHED_SIGNALS = 50_000
MAX_EMPTY_RUNS_PER_ITERATION = 1000
_LIVENESS_CHECK_INTERVAL = 0.25


class Engine(EngineView):
    def __init__(
        self,
        snapshot: RecoverySnapshot,
        signal_source: SignalSource,
        definitions: Definitions,
        settings: Settings,
        now: float,
        serving: bool,
        scope: DispatchScope | None = None,
        is_simulation: bool = False,
    ) -> None:
        """Recover the state from `snapshot`. The first iteration returns the changes that this makes.

        Schedules begin and fire only with `serving`. A simulation stores nothing, and its clock is never wrong.
        """
        self._state = EngineState(signal_source, definitions, settings, now, serving, scope)
        self.dispatching = True  # if False, requests and results are recorded, and only clean-up steps start
        self.starts_cleanup = True  # if False, not even those
        self._state.is_simulation = is_simulation
        self._liveness_checked_at = now
        recovery.recover_state(self._state, snapshot)

    def restart(self, snapshot: RecoverySnapshot, signal_source: SignalSource) -> None:
        """Rebuild the state from the store, after the commit of a `ChangeSet` with `renames`."""
        old = self._state
        self._state = EngineState(signal_source, old.definitions, old.settings, old.now, old.serving, old.scope)
        recovery.recover_state(self._state, snapshot)

    def handle_events(self, events: Iterable[Event], now: float) -> ChangeSet:
        """Apply `events` in order, and the timers that are due. Return the records to commit and the actions."""
        state = self._state
        if now < state.now:
            state.pending.needs_clock_check = True
        state.now = now
        if state.signal_cache.cached_count > MAX_CACHED_SIGNALS and not (state.is_simulation or state.changes.signals):
            state.signal_cache.drop_cache()
        for event in events:
            self._handle_event(event)
        if not definition_reload.prepare_renames(state):
            self._process_pending_work()
        if state.incidents.changed or state.incidents.late_events:
            alerts.flush_alerts(state)
        changes, state.changes = state.changes, ChangeSet()
        return changes

    def get_next_iteration_time(self) -> float | None:
        """Return when an iteration is needed even without an event. Fires do not count: they need a `ScheduleTick`."""
        state, pending = self._state, self._state.pending
        has_work = pending.expanders or state.schedules.may_be_due or (pending.empty_runs and self.dispatching)
        if has_work or self._liveness_checked_at == -inf:
            return state.now
        next_time = state.timers.next_time
        if pending.needs_liveness_check and (
            state.waits.deferred or any(not request.active_count for request in state.requests.values())
        ):
            check_at = min(self._liveness_checked_at, state.now) + _LIVENESS_CHECK_INTERVAL
            next_time = min(next_time, check_at if state.active_count else state.now)
        return None if next_time == inf else next_time

    def _handle_event(self, event: Event) -> None:
        state = self._state
        match event:
            case AttemptResult():
                attempt_results.handle_attempt_result(state, event)
            case ScheduleTick():
                state.schedules.may_be_due = True
            case Request() if not state.pending.renames:
                request_transitions.accept_request(state, event)
            case DefinitionsLoaded(definitions):
                definition_reload.apply_definitions(state, definitions, {})
            case ConditionResult(check, is_ready):
                dependency_waits.handle_condition_result(state, check, is_ready)
            case ExecutorLocationChanged(location, locations_by_key):
                if location != state.metadata.executor_location:
                    state.metadata.executor_location = location
                    state.changes.metadata = state.metadata
                for key in locations_by_key.keys() & self.running_attempts.keys():
                    attempt = self.running_attempts[key].attempt
                    attempt.location = locations_by_key[key]
                    state.changes.attempts[id(attempt)] = attempt
            case DeadlineAtRisk():
                alerts.raise_risk_alert(state, event)

    def _handle_timer(self, timer: Timer) -> None:
        state = self._state
        match timer:
            case RetryTimer(run, index):
                attempt_results.retry_step(state, run, index)
            case CleanupTimer(run, since):
                cleanup.handle_cleanup_timeout(state, run, since)
            case PollTimer(active, condition):
                dependency_waits.poll_condition(state, active, condition)
            case EvaluationTimer(active):
                dependency_waits.evaluate_execution(state, active)
            case WaitTimeoutTimer(active):
                dependency_waits.handle_wait_timeout(state, active)
            case BlockedTimer(active):
                blocked_alerts.check_blocked(state, active)
            case DeadlineTimer(job, instance, due_at):
                alerts.check_deadline(state, job, instance, due_at)
            case IncidentTimer(incident, due_at):
                incidents.handle_incident_timer(state, incident, due_at)
            case ClockCheckTimer():
                check_clock(state)

    def _process_pending_work(self) -> None:
        state, pending = self._state, self._state.pending
        if (pending.needs_clock_check or state.changes.loaded) and not state.is_simulation:
            check_clock(state)
        if state.schedules.may_be_due:
            schedule_triggers.fire_due_schedules(state)
        if state.is_simulation:
            schedule_triggers.drop_ended_schedules(state)
        if state.timers.next_time <= state.now:
            for timer in state.timers.pop_due(state.now):
                self._handle_timer(timer)
        if pending.expanders:
            claim_expansion.expand_pending_claims(state)
        self._evaluate_pending_executions()
        if pending.needs_liveness_check and (
            not state.active_count or abs(state.now - self._liveness_checked_at) >= _LIVENESS_CHECK_INTERVAL
        ):
            self._check_liveness()
        if self.dispatching:
            step_dispatch.dispatch_attempts(state)
        elif state.cleanup_runs and self.starts_cleanup:
            step_dispatch.dispatch_cleanup_attempts(state)
        if scope := state.scope:
            scope.is_idle = is_scope_idle(state, scope)
            if scope.is_idle and pending.needs_liveness_check:
                scope.is_idle, self._liveness_checked_at = False, -inf  # that check may expand or release more
            scope.blocking_steps = find_blocking_steps(state, scope) if scope.is_idle else frozenset()

    def _evaluate_pending_executions(self) -> None:
        state, pending = self._state, self._state.pending
        empty_run_budget = MAX_EMPTY_RUNS_PER_ITERATION if self.dispatching else 0
        while True:
            if pending.invalidated_jobs:
                dependants = {job: None for upstream in pending.invalidated_jobs for _, job in upstream.downstream}
                pending.invalidated_jobs.clear()
                for job in dependants:
                    pending.evaluations.extend(job.executions.values())
            if pending.stopped_runs:
                step_dispatch.advance_stopped_run(state, pending.stopped_runs.popleft())
            elif pending.evaluations:
                executions = dict.fromkeys(pending.evaluations)  # many upstreams may have notified one execution
                pending.evaluations.clear()
                for active in executions:
                    dependency_waits.evaluate_execution(state, active)
            elif pending.empty_runs and empty_run_budget:
                empty_run_budget -= 1
                step_dispatch.complete_empty_run(state, pending.empty_runs.popleft())
            elif not ((state.batches.ready or state.batches.forming) and batch_formation.form_batches(state)):
                return

    def _check_liveness(self) -> None:
        """Find the requests that can no longer advance by themselves, which no single event reveals."""
        state = self._state
        self._liveness_checked_at = state.now
        self._evaluate_deferred_executions()
        state.pending.needs_liveness_check = False
        for request in list(state.requests.values()):
            record, expanders = request.record, request.expanders.values()
            if request.active_count or any(expander in state.pending.expanders for expander in expanders):
                continue
            if expanders and is_waiting_for_active_work(state, request.executions, record.number):
                continue
            can_expand = [claim_expansion.expand_past_blocked_executions(state, expander) for expander in expanders]
            if any(can_expand) or record.state != "open":
                continue
            if not can_advance(state, request.executions, record.number, MAX_FOREGROUND_WAIT_SECONDS):
                self._block_request(record)
            elif (message := describe_polling(request.executions)) != record.message:
                record.message = message
                state.save_request(record)

    def _block_request(self, request: Request) -> None:
        transition_request(request, "blocked")
        self._state.save_request(request)
        # Its claims no longer hold back a `need` or a `max_wait`, which may reopen it.
        self._evaluate_deferred_executions()
        if request.state == "blocked":
            self._state.pending.needs_liveness_check = True  # other requests may wait for its claims
            alerts.raise_request_alert(self._state, request)

    def _evaluate_deferred_executions(self) -> None:
        self._state.pending.evaluations.extend(self._state.waits.deferred)
        self._evaluate_pending_executions()
