"""The engine's private state: the indexes of unfinished work, and the changes of the current iteration."""

from collections import deque
from typing import Any

from tidegate.dependency.graph import DependencyGraph
from tidegate.scheduler.dispatch.dispatcher import Dispatcher
from tidegate.scheduler.engine.entities import (
    ActiveExecution,
    ActiveRequest,
    ClaimExpander,
    FormingBatch,
    JobState,
    SplitProgress,
    StepRun,
)
from tidegate.scheduler.engine.timers import TimerQueue
from tidegate.scheduler.model.changes import ChangeSet, CheckCondition, StartAttempt
from tidegate.scheduler.model.definitions import Definitions, Settings
from tidegate.scheduler.model.dispatch_scope import DispatchScope
from tidegate.scheduler.model.incidents import Incident, ReportedInstances
from tidegate.scheduler.model.records import AuditEntry, Execution, Rename, Request, SchedulerMetadata
from tidegate.signals.signal import Signal
from tidegate.signals.signal_cache import SignalCache, SignalSource


class ScheduleState:
    def __init__(self) -> None:
        self.next_fires: list[tuple[int, str]] = []  # a heap of fire time and job name
        self.may_be_due = False
        self.catch_up_number: int | None = None  # the execution number of missed fires, while more of them are due


class PendingWork:
    """What events have left for the end of the iteration, or for the next one."""

    def __init__(self) -> None:
        self.expanders: dict[ClaimExpander, None] = {}
        self.invalidated_jobs: dict[JobState, None] = {}  # jobs in which an OK may have become INITED
        self.evaluations: deque[ActiveExecution] = deque()
        self.empty_runs: deque[StepRun] = deque()  # queued, with no step to run
        self.stopped_runs: deque[StepRun] = deque()  # of `cleanup_runs`, to be advanced
        self.continuing_runs: list[StepRun] = []  # may keep their slot for their next step
        self.needs_liveness_check = False  # a change may have left a request blocked
        self.needs_clock_check = False
        self.renames: list[Rename] = []  # while there are any, the definitions are not loaded and nothing starts
        self.postponed_renames: list[Rename] = []  # until the superseded attempts of a merge have stopped


class WaitState:
    """The indexes of waiting executions that span jobs."""

    def __init__(self) -> None:
        self.deferred: dict[ActiveExecution, None] = {}  # only their own request holds back a `need` or `max_wait`
        self.condition_checks: dict[CheckCondition, ActiveExecution] = {}  # those without a result yet
        self.checking_count = 0  # conditions in the state "checking"
        self.priorities_differ = False  # between jobs; if False, no priority needs to be inherited
        self.has_urgent_waiters = False  # an urgent execution has at some time waited while a request was open
        self.blocked_alerts: dict[str, tuple[str, ActiveExecution]] = {}  # the last key and execution, by cause


class BatchState:
    """The executions of jobs with `batch`, between being ready and being queued."""

    def __init__(self) -> None:
        self.ready: dict[
            ActiveExecution, str | None
        ] = {}  # in no batch yet, with their notes; empty between iterations
        self.forming: dict[FormingBatch, None] = {}
        self.splits: dict[int, dict[tuple[str, int], SplitProgress]] = {}  # by execution number, job and root


class IncidentState:
    """What the `notify` entries have been sent about each cause."""

    def __init__(self) -> None:
        self.by_key: dict[str, Incident] = {}
        self.failing: dict[str, dict[Incident, None]] = {}  # those that a success may end, by job
        self.changed: dict[Incident, None] = {}  # empty between iterations
        # The key, job, body and instance at fault of each event whose cause is still to be found.
        self.late_events: list[tuple[str, JobState, dict[str, Any], tuple[JobState, int]]] = []
        self.timer_times: dict[Incident, float] = {}
        self.reported: dict[str, ReportedInstances] = {}
        # For each recent instance whose `max_wait` has expired, the failed instance that it waited for.
        self.expired_waits: dict[tuple[str, int], tuple[JobState, int]] = {}


class EngineState:
    def __init__(
        self,
        signal_source: SignalSource,
        definitions: Definitions,
        settings: Settings,
        now: float,
        serving: bool,
        scope: DispatchScope | None,
    ) -> None:
        self.now = now
        self.serving = serving
        self.is_simulation = False  # it stores nothing, its clock is never wrong, and its steps have no outputs
        self.scope = scope  # None dispatches every execution
        self.definitions = definitions
        self.settings = settings
        self.graph = DependencyGraph({})
        self.zone_rules: dict[str, bytes] = {}  # the stored TZif files, by zone
        self.metadata = SchedulerMetadata()
        self.signal_cache = SignalCache(signal_source)
        self.clock_error: str | None = None  # the message, while windows in the future are recorded

        self.jobs: dict[str, JobState] = {}
        self.requests: dict[int, ActiveRequest] = {}
        self.mark_request_ids: set[int] = set()  # the `mark ok` requests among `requests`
        self.attempts: dict[str, StartAttempt] = {}  # the running attempts, by key
        self.step_runs: dict[str, StepRun] = {}  # by the keys of their running attempts
        self.cleanup_runs: dict[StepRun, None] = {}  # stopped, with clean-up steps left
        self.active_count = 0  # executions that are queued or running

        self.dispatcher = Dispatcher()
        self.schedules = ScheduleState()
        self.waits = WaitState()
        self.batches = BatchState()
        self.incidents = IncidentState()
        self.timers = TimerQueue()
        self.pending = PendingWork()
        self.changes = ChangeSet()

    def allocate_sequence_number(self) -> int:
        """Return the execution number for a new request or fire."""
        self.metadata.number += 1
        self.changes.metadata = self.metadata
        return self.metadata.number

    def save_execution(self, execution: Execution) -> None:
        """Add `execution` to the next commit."""
        self.changes.executions[id(execution)] = execution

    def save_request(self, request: Request) -> None:
        """Add `request` to the next commit."""
        self.changes.requests[request.id] = request

    def save_signal(self, signal: Signal) -> None:
        """Add `signal` to the next commit."""
        self.changes.signals[signal.job_id, signal.boundary] = signal

    def add_audit_entry(self, actor: str, action: str, job: str | None, detail: str, reason: str | None = None) -> None:
        """Add an audit entry with the current time to the next commit."""
        self.changes.audit.append(AuditEntry(self.now, actor, action, job, detail, reason))
