"""Validated definitions, with defaults applied. Durations are seconds.

Jobs are stored as JSON, so a new field needs a default and an old one keeps its meaning.
"""

from collections.abc import Container
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from tidegate.dependency.active_range import ActiveRangeMixin
from tidegate.dependency.rule import DependencyRule, WaitTimeout
from tidegate.scheduler.model.batches import BatchRule
from tidegate.scheduler.model.kubernetes import KubernetesSettings
from tidegate.scheduler.model.secrets import SecretSource
from tidegate.scheduler.model.variables import needs_expansion
from tidegate.signals.schedule.instance import Schedule
from tidegate.signals.signal import Signal


class StepDefinition(Struct, frozen=True, omit_defaults=True):
    """A step, with either `run` or `call`. Paths are unresolved, and relative to the jobs file's directory.

    The defaults are those of the stored format, so an execution continues as it started. The jobs file has other
    defaults for `shell`, `background` and `verbatim`: see `FILE_STEP_DEFAULTS`.
    """

    name: str
    run: str | tuple[str, ...] | None = None
    call: str | None = None
    after: tuple[str, ...] = ()
    retries: int = 0
    retry_delay: float = 0.0
    retry_backoff: float = 1.0
    timeout: float | None = None
    kill_after: float = 10.0
    pool: str | None = None
    env: dict[str, str] = {}  # values are templates
    cwd: str | None = None
    shell: str | tuple[str, ...] | None = "/bin/sh"  # None is bash
    python: str | None = None
    queue: str | None = None
    log_limit: int = 100_000_000  # bytes for each attempt
    env_file: str | None = None
    reuse_process: bool = False
    background: Literal["wait", "kill"] = "kill"
    verbatim: bool = True  # `run` goes to `shell -c` with no options or shebang, and `env` has no references
    secrets: dict[str, SecretSource] = {}  # by the name of the variable that gets the value
    max_retry_delay: float | None = None
    allow_failure: bool = False
    when: Literal["success", "failure", "always"] = "success"  # the last two make it a clean-up step
    condition: str | None = None  # the template of `if`
    image: str | None = None  # if set, the step runs as a Kubernetes Job
    resources: dict[str, str] = {}
    pod: dict[str, Any] = {}

    def list_expanded_names(self) -> list[str]:
        """Return the names in `env` whose values are expanded on the machine that runs the step."""
        return [] if self.verbatim else [name for name, value in self.env.items() if needs_expansion(value)]


FILE_STEP_DEFAULTS: dict[str, Any] = {"shell": None, "background": "wait", "verbatim": False}


class ExternalCondition(Struct, frozen=True, omit_defaults=True):
    """A condition outside Tidegate, with either `file`, which is a template, or `command`."""

    file: str | None = None
    command: str | tuple[str, ...] | None = None
    poll: float = 30.0
    cutoff: WaitTimeout | None = None

    def __str__(self) -> str:
        """Return a description that omits the text of `command`, which may contain a secret."""
        return f"the file {self.file}" if self.command is None else "its `depends_on` command"

    def format_description(self, job_waits: tuple[ExternalCondition, ...]) -> str:
        """Return `str(self)`, with the command's number if `job_waits` has several commands."""
        commands = [wait for wait in job_waits if wait.command is not None]
        if len(commands) > 1 and self in commands:
            return f"{self} {commands.index(self) + 1} of {len(commands)}"
        return str(self)


ALERT_EVENTS = (
    "failed",
    "recovered",
    "warning",
    "deadline_missed",
    "deadline_at_risk",
    "blocked",
    "rerun_summary",
    "clock_error",
    "reload_failed",
    "state_lost",
)


class NotificationTarget(Struct, frozen=True, omit_defaults=True):
    """An alert target: `command` or `url`. `${VAR}` in a URL is expanded only on use, so no secret is stored."""

    command: str | tuple[str, ...] | None = None
    url: str | None = None
    events: tuple[str, ...] = ()  # empty for all
    select: tuple[str, ...] = ()  # selectors; empty for all jobs

    @property
    def destination(self) -> NotificationTarget:
        """The same command or URL, without the filters."""
        return NotificationTarget(self.command, self.url)


class JobDefinition(Struct, ActiveRangeMixin, frozen=True, omit_defaults=True):
    name: str
    schedule: Schedule
    steps: tuple[StepDefinition, ...] = ()  # in the order that they run
    upstreams: tuple[DependencyRule, ...] = ()
    waits: tuple[ExternalCondition, ...] = ()
    start: int | None = None  # instances exist where start <= boundary <= end
    end: int | None = None
    external: bool = False
    catchup: Literal["all", "latest", "none"] = "all"
    grace: float = 600.0
    parallel: int | None = 1  # None is no limit
    step_parallelism: int = 1
    priority: int = 0
    tenant: str | None = None
    deadline: float | None = None
    duration: float | None = None
    notify: tuple[NotificationTarget, ...] = ()  # in addition to the project's
    description: str | None = None
    renamed_from: str | None = None
    batch: BatchRule | None = None
    batch_split: bool = True
    recheck: tuple[float, ...] = ()  # delays after the fire time, in ascending order
    auto_repair: float | None = None  # the maximum age of an instance, since its fire time
    version: int = 1
    version_since: int | None = None  # `version` applies where version_since <= boundary
    params: dict[str, str] = {}  # the default of each parameter
    group: str | None = None
    matrix: dict[str, str] = {}  # each dimension's value, in declared order
    owner: str | None = None
    tags: tuple[str, ...] = ()
    rename_fallbacks: tuple[str, ...] = ()  # what else `renamed_from` may mean in a group

    @property
    def previous_names(self) -> tuple[str, ...]:
        """Return the names that `renamed_from` may mean, with the nearest first."""
        return (self.renamed_from, *self.rename_fallbacks) if self.renamed_from else ()

    on_failure: Literal["stop", "continue"] = "stop"
    cleanup_timeout: float = 300.0  # for all clean-up steps together, after a cancel or a supersede

    @property
    def base_name(self) -> str:
        """Return the name without the matrix values, which all the jobs of one matrix share."""
        return self.name[: len(self.name) - sum(len(value) + 1 for value in self.matrix.values())]

    def is_renamed_from(self, names: Container[str]) -> bool:
        """Return whether one of the job's previous names is in `names`."""
        return any(name in names for name in self.previous_names)

    def is_versioned_at(self, boundary: int) -> bool:
        """Return whether the instance at `boundary` is stale if it was built with another `version`."""
        return not self.external and (self.version_since is None or self.version_since <= boundary)

    def is_version_stale(self, signal: Signal) -> bool:
        """Return whether the version of `signal` makes its result stale."""
        return signal.version != self.version and self.is_versioned_at(signal.boundary)


class Settings(Struct, frozen=True, omit_defaults=True):
    """The top-level keys of the jobs file, with environment overrides applied."""

    slots: int
    timezone: str = "UTC"
    database: str | None = None
    broker: str | None = None
    pools: dict[str, int] = {}
    tenants: dict[str, float] = {}  # name to share
    notify: tuple[NotificationTarget, ...] = ()
    retention: float | None = None
    quantum: float = 60.0
    project: str | None = None
    state_directory: str | None = None
    secrets: dict[str, SecretSource] = {}
    kubernetes: KubernetesSettings = KubernetesSettings()


class SourceLocation(Struct, frozen=True):
    file: str  # relative to the jobs file's directory, if it is inside it
    line: int


class Problem(Struct, frozen=True):
    file: str
    line: int
    message: str
    fix: str | None = None
    job: str | None = None
    severity: Literal["error", "warning"] = "error"

    def __str__(self) -> str:
        text = f"{self.file}:{self.line}: {self.severity}: {self.message}"
        return f"{text}\n  fix: {self.fix}" if self.fix else text


class DeclaredDependencies(Struct, frozen=True):
    """A job's dependencies on jobs as they are written, with full names, before groups and matrices are expanded."""

    own: tuple[DependencyRule, ...]
    inherited: tuple[DependencyRule, ...]  # from its group
    is_default: bool  # `own` is the list in `defaults`
    is_overridden: bool  # `own` is the list of one of its matrix values
    group: str | None
    base_name: str
    is_well_formed: bool  # the job's own keys have no error, though an upstream may be unknown or in a cycle


class Definitions(Struct, frozen=True):
    """The result of one load of the job files."""

    path: Path
    settings: Settings | None  # None when the main file, or a top-level key, is invalid
    jobs: dict[str, JobDefinition]  # the valid jobs, in order of declaration
    locations: dict[str, SourceLocation]  # of every job that was seen, valid or not
    broken_files: frozenset[str]  # unreadable, so their jobs are unknown
    problems: list[Problem]
    include: tuple[str, ...]  # patterns for the other files that the load read or looked for
    unexpanded_names: frozenset[str] = frozenset()  # the groups and base names whose jobs an error leaves unknown
    declared_dependencies: dict[str, DeclaredDependencies] = {}

    def may_define(self, name: str, stored: JobDefinition, stored_file: str) -> bool:
        """Return whether the files define the stored job `name`, or have an error that may hide its definition."""
        is_unexpanded = stored.group in self.unexpanded_names or stored.base_name in self.unexpanded_names
        is_invalid = stored.base_name in self.locations and stored.base_name not in self.jobs  # perhaps in its `matrix`
        return name in self.locations or stored_file in self.broken_files or is_unexpanded or is_invalid

    @property
    def errors(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.severity == "error"]
