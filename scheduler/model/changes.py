"""What `Engine.handle_events` returns: the records to commit, and the actions to perform after the commit."""

from collections.abc import Sequence

from msgspec import Struct

from tidegate.scheduler.model.definitions import ExternalCondition, StepDefinition
from tidegate.scheduler.model.incidents import AlertState
from tidegate.scheduler.model.outputs import Outputs
from tidegate.scheduler.model.records import (
    Alert,
    Attempt,
    AuditEntry,
    Execution,
    JobRecord,
    Rename,
    Request,
    Rewind,
    SchedulerMetadata,
)
from tidegate.scheduler.model.step_graph import StepGraph
from tidegate.signals.claims import RangeClaim
from tidegate.signals.schedule.instance import Instance
from tidegate.signals.schedule.timeline import Timeline
from tidegate.signals.signal import Signal


class InstanceAction(Struct, eq=False):
    """An action for one execution. Actions are compared and hashed by identity."""

    execution: Execution
    instance: Instance
    timeline: Timeline


class StartAttempt(InstanceAction):
    """Start `attempt`, and report its end as an `AttemptResult` with the same `key`."""

    key: str
    attempt: Attempt
    graph: StepGraph
    index: int  # of the step in `graph`
    origin: str  # see `Checkpoint.origin`
    outputs: dict[str, Outputs] = {}  # of the steps that have succeeded, by step name
    members: Sequence[Instance] = ()  # of its batch, of which `instance` is the first

    @property
    def step(self) -> StepDefinition:
        return self.graph.steps[self.index]

    @property
    def matrix(self) -> dict[str, str]:
        return self.graph.job.matrix


class CheckCondition(InstanceAction):
    """Evaluate `condition` once, and report a `ConditionResult`."""

    condition: ExternalCondition
    matrix: dict[str, str] = {}
    params: dict[str, str] = {}


class ChangeSet(Struct):
    """The output of one iteration. The records are committed in one transaction, before any action is performed."""

    signals: dict[tuple[str, int], Signal | None] = {}
    executions: dict[int, Execution] = {}  # by identity, as are attempts
    attempts: dict[int, Attempt] = {}
    requests: dict[int, Request] = {}
    claims: dict[tuple[str, int], RangeClaim | None] = {}
    jobs: dict[str, JobRecord] = {}
    cursors: dict[str, int] = {}
    forgotten: list[str] = []
    rewinds: list[Rewind] = []
    zone_rules: dict[str, bytes] = {}
    renames: list[Rename] = []  # stored last; the engine must then be restarted from the store
    moved_logs: list[tuple[str, str, Attempt]] = []  # old job name, instance ID and attempt that ended after a rename
    audit: list[AuditEntry] = []
    alerts: list[Alert] = []
    alert_states: dict[str, AlertState | None] = {}
    metadata: SchedulerMetadata | None = None

    starts: list[StartAttempt] = []
    stops: list[str] = []  # attempt keys
    condition_checks: list[CheckCondition] = []
    loaded: bool = False  # the definitions were read
    schedules_begun: list[str] = []
    warnings: list[str] = []  # for the log

    def forget_job(self, job: str) -> None:
        """Record the deletion of `job`. The store deletes it first, so its earlier changes are dropped here."""
        self.forgotten.append(job)
        self.signals = {key: signal for key, signal in self.signals.items() if key[0] != job}
        self.executions = {key: record for key, record in self.executions.items() if record.job_id != job}
        self.attempts = {key: record for key, record in self.attempts.items() if record.job_id != job}
        self.jobs.pop(job, None)
        self.cursors.pop(job, None)
