"""The read-only interface through which other packages query the engine."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Protocol

from tidegate.dependency.graph import DependencyEdge
from tidegate.dependency.resolution import InstanceStateSource
from tidegate.scheduler.dispatch.queue_entry import QueueEntry
from tidegate.scheduler.engine.liveness import MAX_FOREGROUND_WAIT_SECONDS, iter_awaited_executions
from tidegate.scheduler.engine.state import EngineState
from tidegate.scheduler.engine.validation import validate_state
from tidegate.scheduler.model.changes import StartAttempt
from tidegate.scheduler.model.definitions import Settings
from tidegate.scheduler.model.reasons import BlockingLimit
from tidegate.scheduler.model.records import Execution, JobRecord
from tidegate.scheduler.model.step_graph import StepGraph
from tidegate.signals.schedule.timeline import Timeline
from tidegate.signals.signal_cache import JobSignalCache


class JobView(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def record(self) -> JobRecord: ...
    @property
    def timeline(self) -> Timeline: ...
    @property
    def signals(self) -> JobSignalCache: ...
    @property
    def steps(self) -> StepGraph: ...
    @property
    def upstream(self) -> Sequence[tuple[DependencyEdge, JobView]]: ...


class EngineView:
    """Every value is as of the last iteration."""

    _state: EngineState
    starts_cleanup: bool

    @property
    def now(self) -> float:
        return self._state.now

    @property
    def settings(self) -> Settings:
        return self._state.settings

    @property
    def jobs(self) -> Mapping[str, JobView]:
        return self._state.jobs

    @property
    def instance_states(self) -> InstanceStateSource:
        return self._state.signal_cache

    @property
    def running_attempts(self) -> Mapping[str, StartAttempt]:
        """The attempts that have no result yet, by key."""
        return self._state.attempts

    @property
    def clock_error(self) -> str | None:
        """The error message, while windows in the future are recorded."""
        return self._state.clock_error

    @property
    def active_count(self) -> int:
        """The number of queued or running executions."""
        return self._state.active_count

    @property
    def has_due_schedules(self) -> bool:
        return self._state.schedules.may_be_due

    @property
    def has_pending_expansions(self) -> bool:
        return bool(self._state.pending.expanders)

    @property
    def has_pending_condition_checks(self) -> bool:
        return bool(self._state.waits.checking_count)

    @property
    def has_postponed_renames(self) -> bool:
        return bool(self._state.pending.postponed_renames)

    @property
    def has_pending_cleanup(self) -> bool:
        """Whether a claim has rows left to write, or a terminated execution has attempts or clean-up steps left."""
        state = self._state
        is_stopping = not all(run.is_active for run in state.step_runs.values())
        return self.has_pending_expansions or is_stopping or (self.starts_cleanup and bool(state.cleanup_runs))

    @property
    def is_drained(self) -> bool:
        """Whether no work is in progress, and none can start before the next event or timer."""
        state = self._state
        is_preparing = state.waits.checking_count or state.pending.expanders or state.schedules.may_be_due
        return not (state.active_count or state.attempts or state.cleanup_runs or is_preparing)

    def validate_state(self) -> None:
        """Raise AssertionError if the engine's indexes are inconsistent."""
        validate_state(self._state)

    def count_open_executions(self) -> int:
        """Return the number of waiting, queued or running executions."""
        return sum(len(job.executions) for job in self._state.jobs.values())

    def count_requested_instances(self) -> int:
        """Return the number of unfinished instances of all requests, including those that are only claimed."""
        return sum(request.record.total - request.record.finished_count for request in self._state.requests.values())

    def get_next_fires(self) -> Sequence[tuple[int, str]]:
        """Return the next fire time and the name of each scheduled job. The first item is the earliest."""
        return self._state.schedules.next_fires

    def get_watched_boundaries(self, job: str) -> Iterable[int]:
        """Return the boundaries of the instances of `job` that an execution waits for."""
        return self._state.jobs[job].watchers.keys()

    def find_awaited_instance(self, execution: Execution) -> tuple[JobView, int] | None:
        """Return the job and boundary of an upstream instance that the open `execution` waits for."""
        return next(iter(self._state.jobs[execution.job_id].executions[execution.boundary].watching), None)

    def find_queue_entry(self, execution: Execution) -> QueueEntry | None:
        """Return the queue entry of `execution`, if it has no running attempt and its next step waits for a slot."""
        active = self._state.jobs[execution.job_id].executions.get(execution.boundary)
        run = active.step_run if active else None
        return run.queue_entry if run and run.is_waiting_for_slot else None

    def find_blocking_limit(self, execution: Execution) -> BlockingLimit | None:
        """Return the limit that prevents the next step of the queued or running `execution` from starting."""
        run = self._state.jobs[execution.job_id].executions[execution.boundary].step_run
        assert run is not None
        return self._state.dispatcher.find_blocking_limit(run.queue_entry)

    def has_imminent_wait_timeout(self) -> bool:
        """Return whether a `max_wait` expires soon enough for a foreground command to wait for it."""
        return any(
            0 < (active.wait_timeout_at or 0) - self.now <= MAX_FOREGROUND_WAIT_SECONDS
            for job in self._state.jobs.values()
            if job.has_timed_waits
            for active in job.executions.values()
        )

    def can_advance(
        self, is_selected: Callable[[Execution], bool], is_expected: Callable[[JobView, int], bool]
    ) -> bool:
        """Return whether an open request or a selected execution can still change state.

        `is_expected` tells whether a future event will provide an instance, by job and boundary, that has no execution.
        """
        state = self._state
        if any(request.expanders and request.record.state == "open" for request in state.requests.values()):
            return True
        executions = (*job.executions.values() for job in state.jobs.values())
        return any(
            active.record.state != "waiting"
            or active.instance.boundary in active.job.stopping
            or (active.wait_timeout_at or 0) > state.now
            or any(boundary not in job.executions and is_expected(job, boundary) for job, boundary in active.watching)
            for active in iter_awaited_executions(active for active in executions if is_selected(active.record))
        )
