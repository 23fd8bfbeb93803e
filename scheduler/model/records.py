"""The records that the engine stores, and loads at startup. Event times are seconds since the epoch."""

from typing import Any, Literal

from msgspec import Struct, field

from tidegate.scheduler.model.attempts import ResultStatus
from tidegate.scheduler.model.definitions import JobDefinition, NotificationTarget
from tidegate.scheduler.model.incidents import AlertState
from tidegate.signals.claims import RangeClaim
from tidegate.signals.schedule.instance import InstanceRange
from tidegate.signals.schedule.timeline import ScheduleVersion
from tidegate.signals.signal import Result

ExecutionState = Result | Literal["waiting", "queued", "running", "superseded", "discarded", "unchanged"]
OPEN_STATES = ("waiting", "queued", "running")

# Seconds by which a recorded fire may be in the future before that is an error. Smaller clock adjustments are normal.
CLOCK_TOLERANCE = 300.0

RequestAction = Literal[
    "rerun", "resume", "run", "mark ok", "mark failed", "cancel", "pause", "unpause", "forget", "rewind"
]
MARK_ACTIONS = ("mark ok", "mark failed")


class Execution(Struct, gc=False):
    job_id: str
    boundary: int
    number: int
    instance_id: str
    priority: str
    request: int | None
    requested_at: float
    state: ExecutionState = "waiting"
    reason: str | None = None  # why it waits, or why it ended as it did
    started_at: float | None = None
    ended_at: float | None = None  # set only once its processes are gone
    definition: str | None = None  # digest of the definition that it started with
    previous_signal: str | None = None  # JSON of the signal that a cancel restores, until it starts
    displaced_schedule: bool = False  # a cancel reinstates the scheduled run
    beaten_by: str | None = None
    batch: str | None = None  # JSON of a `BatchRecord`, from its first start in a job with `batch`
    commit: str | None = None  # the git commit of the jobs file's directory when it started
    params: str | None = None  # see `encode_params`: those that its request set, and from its start all of them
    step_progress: str | None = None  # JSON of a `StepProgress`


class Attempt(Struct, gc=False):
    job_id: str
    boundary: int
    number: int
    position: int  # in order of start, within the execution
    step: str
    attempt: int
    reason: str  # why it was given a slot
    started_at: float
    state: ResultStatus | Literal["running"] = "running"
    ended_at: float | None = None
    exit_code: int | None = None
    message: str | None = None
    started_as: str | None = None  # the job name in its key and log path, while it runs across a rename
    location: str | None = None  # where it runs: `HOST:STATE_DIRECTORY`, `workers` or `kubernetes:NAMESPACE`
    outputs: str | None = None  # see `encode_outputs`
    batch_last: int | None = None  # the boundary of the last member, if it belongs to a batch's run

    @property
    def log_name(self) -> str:
        # An execution can be the first member of several runs, each of which counts its attempts from 1.
        suffix = "" if self.batch_last is None else f"+{self.position}"
        return f"{self.number}-{self.step}-{self.attempt}{suffix}.log"


class RequestSpec(Struct, frozen=True, omit_defaults=True):
    """The action and the parameters of a request."""

    action: RequestAction
    actor: str
    spans: tuple[InstanceRange, ...] = ()
    job: str | None = None  # for pause, unpause and forget, and with `trigger`
    request: int | None = None  # for a cancel of that request's executions alone
    ignore_deps: bool = False
    reverse: bool = False
    max_parallel: int | None = None
    no_batch: bool = False
    repair: bool = False  # for a "rerun": an OK instance runs only if an upstream has changed since it started
    trigger: Literal["recheck", "auto_repair"] | None = None  # the key for which `serve` made this request
    planned_at: float | None = None  # when `serve` selected the spans of such a request
    reason: str | None = None
    jobs: tuple[str, ...] = ()  # instead of `job`, for a pause, unpause or forget of several

    @property
    def target_jobs(self) -> tuple[str, ...]:
        """The jobs in `job` or `jobs`."""
        return self.jobs if self.job is None else (self.job,)

    params: dict[str, str] = {}  # each applies to the jobs that declare it
    from_step: str | None = None  # for a "resume": this step and those that follow it run again


class Request(Struct, gc=False):
    id: int
    spec: RequestSpec
    requested_at: float
    state: Literal["pending", "open", "blocked", "done", "refused"] = "pending"
    number: int = 0
    priority: str = ""
    total: int = 0
    ok: int = 0
    failed: int = 0  # includes cancelled
    lost: int = 0  # superseded or discarded
    message: str | None = None  # why it was refused, or the external condition that blocks it
    unchanged: int = 0  # cleared by a repair without running

    @property
    def finished_count(self) -> int:
        return self.ok + self.unchanged + self.failed + self.lost


class JobRecord(Struct):
    """A job's last valid definition, and its schedule history and state."""

    definition: JobDefinition
    digest: str
    schedule_versions: tuple[ScheduleVersion, ...]
    file: str
    cursor: int | None = None  # boundary of the last instance fired; None until `serve` has loaded its schedule
    initial_cursor: int | None = None  # where the cursor started
    paused: bool = False
    removed: bool = False
    rechecked_until: float | None = None  # the re-checks due by this time were requested; None without `recheck`

    @property
    def accepts_automatic_requests(self) -> bool:
        """Whether `recheck` and `auto_repair` may run instances of this job now."""
        return not (self.paused or self.removed or self.definition.external)


class Rename(Struct, frozen=True):
    old_name: str
    new_name: str
    record: JobRecord  # to store under `new_name`; the next load brings it up to date with the files


class AuditEntry(Struct, gc=False):
    at: float
    actor: str
    action: str
    job_id: str | None
    detail: str
    reason: str | None = None  # the actor's own explanation


class Alert(Struct):
    key: str  # an alert whose key is already stored is not sent again
    raised_at: float
    target: NotificationTarget
    event: dict[str, Any]


class Rewind(Struct):
    """The changes that a `rewind` makes in the store, in addition to signals and cursors."""

    now: float
    reason: str  # for the executions whose signals were removed
    spans: list[InstanceRange]


class SchedulerMetadata(Struct):
    number: int = 0  # of the last request or fire
    last_priority_timestamp: int = 0  # a logical clock in microseconds, advanced by each request and each OK
    executor_location: str = ""  # where the last scheduler ran its attempts


class RecoverySnapshot(Struct):
    """All unfinished work."""

    metadata: SchedulerMetadata = field(default_factory=SchedulerMetadata)
    jobs: dict[str, JobRecord] = {}
    requests: list[Request] = []
    claims: list[RangeClaim] = []
    executions: list[Execution] = []
    attempts: list[Attempt] = []  # of those executions
    definitions: dict[str, JobDefinition] = {}  # that those executions started with, by digest
    alert_states: list[AlertState] = []
    zone_rules: dict[str, bytes] | None = None  # TZif files by zone; None if `jobs` already follow the installed rules
