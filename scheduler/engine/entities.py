"""The in-memory objects of unfinished work: jobs, requests, executions and step runs."""

from collections.abc import Sequence
from math import inf
from typing import Literal

from tidegate.dependency.graph import DependencyEdge
from tidegate.dependency.readiness import WaitReason
from tidegate.scheduler.dispatch.queue_entry import QueueEntry
from tidegate.scheduler.engine.step_state import StepTracker
from tidegate.scheduler.model.batches import BatchRecord, SplitRange
from tidegate.scheduler.model.definitions import ExternalCondition
from tidegate.scheduler.model.records import Execution, JobRecord, Request
from tidegate.scheduler.model.step_graph import StepGraph
from tidegate.signals.priority import get_priority_kind
from tidegate.signals.schedule.instance import Instance
from tidegate.signals.schedule.timeline import Timeline
from tidegate.signals.signal import format_execute_id
from tidegate.signals.signal_cache import JobSignalCache

# A foreground command waits for the first and the last check ("checking"), but not for those between ("polling").
type CheckState = Literal["checking", "absent", "polling", "ready"]


class JobState:
    """A job's definition and edges, and its unfinished executions by boundary."""

    def __init__(self, name: str, record: JobRecord, timeline: Timeline, signals: JobSignalCache) -> None:
        self.name = name
        self.record = record
        self.timeline = timeline
        self.signals = signals
        self.steps = StepGraph(record.definition, record.digest)
        self.upstream: Sequence[tuple[DependencyEdge, JobState]] = ()
        self.downstream: Sequence[tuple[DependencyEdge, JobState]] = ()
        self.last_started_boundary = signals.extent[1] if signals.extent else -inf  # no later instance can be stale
        self.watched_deadline: float | None = None
        self.revision = 0  # incremented by every change that may release its dependants
        self.blocked_reason: WaitReason | None = None  # why none of its executions may start
        self.has_timed_waits = False  # it has a `max_wait` or an external condition
        self.executions: dict[int, ActiveExecution] = {}  # the owners of its INITED signals
        self.stopping: dict[int, ActiveExecution] = {}  # terminated executions with attempts or clean-up steps left
        self.watchers: dict[int, dict[ActiveExecution, None]] = {}  # the executions that wait for each instance

    @property
    def depends_on_itself(self) -> bool:
        return any(upstream is self for _, upstream in self.upstream)


class ActiveRequest:
    """An open or blocked request."""

    __slots__ = ("active_count", "executions", "expanders", "record")

    def __init__(self, record: Request) -> None:
        self.record = record
        self.executions: dict[ActiveExecution, None] = {}
        self.active_count = 0  # executions that are queued or running
        self.expanders: dict[str, ClaimExpander] = {}  # by job, while claims are left


class ClaimExpander:
    """The progress of turning one request's claims on one job into executions."""

    __slots__ = ("job", "limit", "max_blocked", "open_count", "request", "search_from", "searched_revision")

    def __init__(self, request: ActiveRequest, job: JobState, limit: int, max_blocked: int) -> None:
        self.request = request
        self.job = job
        self.limit = limit  # of `open_count`
        self.max_blocked = max_blocked  # beyond this `open_count`, only ready instances are expanded
        self.open_count = 0
        self.search_from: int | None = None  # the next boundary, during a search for ready instances
        self.searched_revision = -1  # the sum of the job's and its upstreams' `revision` when the last search began


class ActiveExecution:
    """An unfinished execution. It owns one instance's signal, and waits for that instance's dependencies."""

    __slots__ = (
        "batch",
        "condition_states",
        "forming_batch",
        "has_blocked_timer",
        "has_waited",
        "instance",
        "is_urgent",
        "job",
        "kind",
        "priority",
        "record",
        "request",
        "step_run",
        "timer_at",
        "wait_timeout_at",
        "watching",
    )

    def __init__(self, job: JobState, instance: Instance, record: Execution, request: ActiveRequest | None) -> None:
        self.job = job
        self.instance = instance
        self.record = record
        self.kind = get_priority_kind(record.priority)
        self.request = request
        self.priority = job.record.definition.priority  # for dispatch; a dependant may raise it
        self.is_urgent = self.kind == "schedule"  # it is scheduled, or a scheduled execution waits for it
        self.step_run: StepRun | None = None  # from when it is queued
        self.forming_batch: FormingBatch | None = None  # while it is ready, and its batch is not queued yet
        self.batch: BatchRecord | None = None  # `record.batch`, decoded
        self.has_waited = False
        self.has_blocked_timer = False
        self.watching: Sequence[tuple[JobState, int]] = ()
        self.wait_timeout_at: float | None = None  # the next expiry of a `max_wait` whose dependency is unmet
        self.timer_at = 0.0  # the time of its last `WaitTimeoutTimer`
        self.condition_states: dict[ExternalCondition, CheckState] | None = None

    @property
    def execute_id(self) -> str:
        return format_execute_id(self.job.name, self.instance.id, self.record.number)


class StepRun:
    """One run of a job's steps, for executions of one request or fire. Attempts are recorded under the first."""

    __slots__ = (
        "attempt_keys",
        "batch",
        "checkpoint",
        "enqueued_step",
        "executions",
        "is_active",
        "is_cleanup_overdue",
        "is_lost",
        "queue_entry",
        "split",
        "steps",
    )

    def __init__(self, executions: list[ActiveExecution], steps: StepTracker) -> None:
        first = executions[0]
        job, boundary = first.job, first.instance.boundary
        order = -boundary if first.request and first.request.record.spec.reverse else boundary
        self.executions = executions
        self.steps = steps
        self.queue_entry = QueueEntry(
            self, job.name, first.kind, first.record.number, order, job.record.definition.priority
        )
        self.enqueued_step: int | None = None  # the step that waits for a slot
        self.attempt_keys: tuple[str, ...] = ()  # of its running attempts
        self.is_active = True  # False once it is stopping or has no execution left
        self.is_cleanup_overdue = False  # a stop of its clean-up attempts was requested at `cleanup_timeout`
        self.is_lost = False  # it has failed because the result of an attempt is unknown
        self.batch: BatchRecord | None = None  # in a job with `batch`, from its start
        self.split: SplitRange | None = None  # if it is part of a failed batch
        self.checkpoint: str | None = None  # replaces that of `steps` in a run with several executions

    @property
    def is_waiting_for_slot(self) -> bool:
        return self.enqueued_step is not None and not self.attempt_keys


class FormingBatch:
    """Consecutive ready executions of one request or catch-up, which stay "waiting" while more may join them."""

    def __init__(
        self, seed: ActiveExecution, size_limit: int, calendar_bounds: tuple[int, int], split: SplitRange | None
    ) -> None:
        self.job = seed.job
        self.request = seed.request
        self.number = seed.record.number
        self.size_limit = size_limit
        self.calendar_bounds = calendar_bounds  # of the members' window starts
        self.split = split
        self.first = self.last = seed.instance
        self.members: dict[ActiveExecution, str | None] = {}  # with the reason that each has once it is queued
        self.unexplained: list[ActiveExecution] = []  # members whose reason does not mention the batch yet


class SplitProgress:
    """What the parts of one failed batch share."""

    def __init__(self) -> None:
        self.last_ordinal = 0
        self.has_succeeded = False
        self.resumed_ordinals: dict[int, int] = {}  # by the first boundary of a range that a resume continues
        self.runs: list[StepRun] = []  # includes all that are queued or running
