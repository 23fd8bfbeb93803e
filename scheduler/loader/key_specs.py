"""Every key of the jobs file, with its type and help text. Both the loader and the JSON Schema use these."""

from tidegate.dependency.rule_syntax import parse_days, parse_hours, parse_weekdays
from tidegate.scheduler.loader import scalar_parsers as v
from tidegate.scheduler.loader.calendar_builder import CALENDAR
from tidegate.scheduler.loader.dbt_arguments import parse_dbt_arguments
from tidegate.scheduler.loader.kubernetes_values import IMAGE, NAMESPACE, POD, RESOURCES
from tidegate.scheduler.loader.matrix import DimensionType
from tidegate.scheduler.loader.params_builder import PARAM_NAME
from tidegate.scheduler.loader.schedule_builder import parse_recheck_delays
from tidegate.scheduler.loader.value_types import (
    Deferred,
    Key,
    ListOf,
    Located,
    MapOf,
    MappingType,
    Nullable,
    SensitiveMap,
)

NOTIFY = MappingType(
    "notify",
    {
        "command": Key(v.COMMAND, "A shell string or argument list. It gets the event as JSON on standard input."),
        "url": Key(v.NOTIFY_URL, "An Apprise URL. ${VAR} is filled from the environment when it is used."),
        "events": Key(ListOf(v.ALERT_EVENT), "The events that this target gets. Default all."),
        "select": Key(ListOf(Located(v.NON_EMPTY)), "Selectors of the jobs whose alerts it gets. Default all."),
    },
    scalar_key="url",
)

# Keys that a step may set, or inherit from its job or from `defaults`.
STEP_OPTIONS = {
    "retries": Key(v.make_integer_type(0), "How many more attempts follow a failed one. Default 0."),
    "retry_delay": Key(v.DURATION, "The wait before the first retry. Default 0s."),
    "retry_backoff": Key(v.FACTOR, "Each further wait is this many times longer. Default 1."),
    "max_retry_delay": Key(
        v.DURATION, "The longest wait before a retry, whatever `retry_backoff` gives. Default: none."
    ),
    "allow_failure": Key(v.BOOLEAN, "A failure is only a warning: later steps run, and the instance can be OK."),
    "if": Key(v.NON_EMPTY, "A Jinja template. If it gives false, the step is skipped."),
    "timeout": Key(v.POSITIVE_DURATION, "An attempt that runs longer is stopped, and fails. Default: none."),
    "kill_after": Key(v.DURATION, "The time between TERM and KILL when an attempt is stopped. Default 10s."),
    "pool": Key(v.NAME, "One of `pools`, which limits how many attempts run at once."),
    "env": Key(
        SensitiveMap(MapOf(v.ENV_NAME, Located(v.ENV_VALUE))),
        "Environment variables, merged by name. Values are Jinja templates, and may hold ${NAME}.",
    ),
    "env_file": Key(v.NON_EMPTY, "A dotenv file that is read at each attempt. `env` overrides it."),
    "cwd": Key(v.NON_EMPTY, "The working directory. Default: the jobs file's directory."),
    "shell": Key(
        v.COMMAND,
        "The shell for a `run` string: a name, or an argument list that is used as written. "
        "Default: bash with -e -o pipefail.",
    ),
    "background": Key(
        v.make_keyword_type("wait", "kill"),
        "What happens to processes that outlive a successful step: wait (default) or kill.",
    ),
    "reuse_process": Key(v.BOOLEAN, "Attempts of a `call` may share a process, and its state. Default false."),
    "python": Key(v.NON_EMPTY, "The interpreter for `call`. Default: the one that runs Tidegate."),
    "queue": Key(v.NAME, "The Celery queue, when `broker` is set. `false` is the scheduler's own machine."),
    "image": Key(IMAGE, "A container image. The step then runs as a Kubernetes Job."),
    "resources": Key(RESOURCES, "With `image`: the container's requests and limits, such as {cpu: 2, memory: 4Gi}."),
    "pod": Key(POD, "With `image`: a pod template that is merged over the generated one."),
    "log_limit": Key(v.SIZE, "The maximum output kept for an attempt: its head and tail. Default 100MB."),
}

SECRET = MappingType(
    "secret",
    {
        "env": Key(v.ENV_NAME, "The environment variable that holds the value. No step inherits it."),
        "file": Key(v.NON_EMPTY, "The file that holds the value, without its trailing newline."),
    },
)
_SECRET_NAMES = Key(
    ListOf(Located(v.ENV_NAME)),
    "Entries of the top-level `secrets` to pass as variables, in addition to inherited ones.",
)

_ACTIONS = {
    "run": Key(v.COMMAND, "A shell string or an argument list. It is never templated."),
    "call": Key(v.FUNCTION, "A Python function, as module:function, imported from the jobs file's directory."),
}
_RUN_HINTS = dict.fromkeys(("command", "cmd", "script"), "did you mean 'run'?")
_CONDITION_HINTS = {
    "trigger_rule": "did you mean 'when'?",
    "condition": "did you mean 'if'?",
    "continue_on_error": "did you mean 'allow_failure'?",
    "on_failure": "move it to the job; for one step, use `allow_failure` or `when: failure`",
}

STEP = MappingType(
    "step",
    {
        "name": Key(v.NAME, "Unique within the job."),
        **_ACTIONS,
        "after": Key(ListOf(Located(v.NAME)), "The steps that must succeed first. Default: none."),
        "when": Key(
            v.make_keyword_type("success", "failure", "always"),
            "success (default), or failure or always for a clean-up step, which also runs after a cancel.",
        ),
        **STEP_OPTIONS,
        "secrets": _SECRET_NAMES,
    },
    required=("name",),
    hints={
        **_RUN_HINTS,
        **_CONDITION_HINTS,
        **dict.fromkeys(("depends_on", "depends", "needs"), "did you mean 'after'?"),
    },
)

# Keys that only a dependency on a job may set.
RULE_OPTIONS = {
    "over": Key(v.OVER, "Which instances: previous, latest, last 7d, -1d, -6d..0d. Default: those that overlap."),
    "hours": Key(ListOf(v.TEXT, parse_hours), "Only instances at these hours, such as [0, 9..17]."),
    "days": Key(ListOf(v.TEXT, parse_days), "Only instances on these days of the month, such as [1, 15, last]."),
    "weekdays": Key(ListOf(v.TEXT, parse_weekdays), "Only instances on these weekdays, such as [mon..fri]."),
    "need": Key(v.NEED, "How many must be OK: all (default), any or a number."),
}

DEPENDENCY = MappingType(
    "dependency",
    {
        "job": Key(v.JOB_REFERENCE, "The upstream job, matrix or group. A sibling comes first, unless it is /NAME."),
        **RULE_OPTIONS,
        "file": Key(Located(v.NON_EMPTY), "Wait until a file matches this path or glob. It is a Jinja template."),
        "command": Key(v.COMMAND, "Wait until this shell string or argument list exits with 0."),
        "poll": Key(v.POSITIVE_DURATION, "How often `file` or `command` is tried. Default 30s."),
        "max_wait": Key(v.DURATION, "Stop waiting after this long. Default: never."),
        "then": Key(v.make_keyword_type("fail", "run"), "What happens at `max_wait`: fail (default) or run."),
    },
    scalar_key="job",
    hints={"timeout": "did you mean 'max_wait'?", "name": "did you mean 'job'?"},
)

# Keys whose values are passed to `JobDefinition` unchanged.
JOB_OPTIONS = {
    "description": Key(v.TEXT, "What the job is for."),
    "owner": Key(v.LABEL, "The team or person that is responsible for the job. `owner:NAME` selects it."),
    "tags": Key(ListOf(v.LABEL, lambda tags: tuple(dict.fromkeys(tags))), "Labels. `tag:NAME` selects the job."),
    "renamed_from": Key(v.JOB_REFERENCE, "The job's previous name, whose history moves to this one."),
    "external": Key(v.BOOLEAN, "The job runs nothing, and something outside marks its instances. Default false."),
    "catchup": Key(
        v.make_keyword_type("all", "latest", "none"), "Which missed windows run: all (default), latest or none."
    ),
    "grace": Key(v.DURATION, "How late a fire may be before it counts as missed. Default 10m."),
    "parallel": Key(v.PARALLEL, "How many instances run at once: true, a number, or false (default) for one."),
    "batch": Key(v.BATCH, "Consecutive instances share a run: a number, day, week, month or true. Default false."),
    "batch_split": Key(v.BOOLEAN, "A failed batch is split until the failing windows are alone. Default true."),
    "step_parallelism": Key(v.COUNT, "How many steps of one instance run at once. Default 1."),
    "on_failure": Key(
        v.make_keyword_type("stop", "continue"),
        "After a step fails: stop (default), or continue with the steps that do not follow it.",
    ),
    "cleanup_timeout": Key(v.POSITIVE_DURATION, "How long clean-up steps may run after a cancel. Default 5m."),
    "priority": Key(v.make_integer_type(-1_000_000_000), "Higher starts first. Default 0."),
    "tenant": Key(v.NAME, "Whose share of the slots the job uses. One that is not in `tenants` has no limit."),
    "deadline": Key(v.POSITIVE_DURATION, "Alert if an instance is not OK this long after its fire time."),
    "version": Key(v.COUNT, "Raise it to make the instances built with another version stale. Default 1."),
    "recheck": Key(
        ListOf(v.POSITIVE_DURATION, parse_recheck_delays),
        "Run each window again this long after its fire time, such as [1d, 3d].",
    ),
    "auto_repair": Key(v.POSITIVE_DURATION, "`serve` repairs the stale instances of this age or less. Default: none."),
    "duration": Key(v.DURATION, "How long a run takes in `simulate`, until there is history."),
}

# Every job key but `matrix`.
MATRIX_VALUE_KEYS = MappingType(
    "matrix_value",
    {
        "cron": Key(v.NON_EMPTY, 'When the job fires: five fields in quotes, such as "5 * * * *", or "@daily".'),
        "every": Key(v.INTERVAL, "Fire at this interval from `start`, such as 90m or 14d. It replaces `cron`."),
        "calendar": Key(v.NAME, "One of `calendars`. Its closed days have no instance."),
        "business_day": Key(v.BUSINESS_DAY, "Fire only on this business day of each month. -1 is the last."),
        "period": Key(
            v.make_keyword_type("minute", "hour", "day", "month"), "The unit of IDs and windows. Default: inferred."
        ),
        "timezone": Key(v.ZONE, "The zone of `cron`, IDs and windows. Default: the file's."),
        "start": Key(v.NON_EMPTY, "No instance exists before this date or time."),
        "end": Key(v.NON_EMPTY, "No instance exists after this date or time."),
        "version_since": Key(v.NON_EMPTY, "Instances before this date or time are never stale because of `version`."),
        "depends_on": Key(ListOf(DEPENDENCY), "The jobs, files and commands that each instance waits for."),
        **_ACTIONS,
        "steps": Key(ListOf(STEP), "The job's steps. An empty list makes a gate that only waits."),
        **JOB_OPTIONS,
        "params": Key(
            MapOf(PARAM_NAME, v.TEXT), "Parameters and their defaults, as text, merged by name. `--param` sets one."
        ),
        "notify": Key(ListOf(NOTIFY), "Targets for this job's alerts, in addition to the file's `notify`."),
        **STEP_OPTIONS,
        "secrets": _SECRET_NAMES,
    },
    hints={
        **_RUN_HINTS,
        **dict.fromkeys(("after", "needs", "upstream"), "did you mean 'depends_on'?"),
        "quantum": "all jobs share one; move it to the top of the main file",
        "interval": "did you mean 'every'?",
        "schedule": "did you mean 'cron'?",
        "tz": "did you mean 'timezone'?",
    },
)

JOB = MappingType(
    "job",
    {
        **MATRIX_VALUE_KEYS.keys,
        "matrix": Key(
            Deferred(MapOf(v.DIMENSION_NAME, DimensionType(MATRIX_VALUE_KEYS))),
            "For each dimension, a list of values, or a map from values to job keys. Each combination is a job.",
        ),
    },
    hints={**MATRIX_VALUE_KEYS.hints, "jobs": "only a group has jobs; move this entry under `groups`"},
)

DBT = MappingType(
    "dbt",
    {
        "project_directory": Key(v.NON_EMPTY, "The directory of dbt_project.yml. Default: the jobs file's directory."),
        "executable": Key(v.NON_EMPTY, "The dbt program: a path, or a name on $PATH. Default dbt."),
        "manifest": Key(v.NON_EMPTY, "The file that `dbt parse` writes. Default: target/manifest.json in the project."),
        "select": Key(ListOf(v.NON_EMPTY), "The nodes that get jobs, in dbt's selector syntax. Default: all."),
        "exclude": Key(ListOf(v.NON_EMPTY), "The nodes and tests to leave out, in dbt's selector syntax."),
        "sources": Key(MapOf(v.NON_EMPTY, ListOf(DEPENDENCY)), "For each SOURCE.TABLE, the jobs that load it."),
        "arguments": Key(ListOf(v.TEXT, parse_dbt_arguments), "More arguments for dbt, such as [--target, prod]."),
        "concurrent": Key(v.BOOLEAN, "dbt processes may overlap. Default: true, except on DuckDB and SQLite."),
    },
    scalar_key="project_directory",
    hints={
        **dict.fromkeys(("project_dir", "project"), "did you mean 'project_directory'?"),
        **dict.fromkeys(("target", "vars", "profiles_dir"), "pass it in `arguments`, as in [--target, prod]"),
    },
)

# The keys that give a group its jobs. Its other keys are defaults for them.
GROUP_ONLY_KEYS = {
    "jobs": Key(Deferred(MapOf(v.JOB_NAME, Nullable(JOB))), "The group's jobs, whose full names are GROUP.JOB."),
    "dbt": Key(DBT, "A dbt project, each of whose models, seeds and snapshots becomes a job."),
}

GROUP = MappingType(
    "group",
    {**GROUP_ONLY_KEYS, **JOB.keys},
    hints={
        **MATRIX_VALUE_KEYS.hints,
        "groups": "groups do not nest; a name may contain a dot, as in sales.daily",
        "tasks": "did you mean 'jobs'?",
    },
)

KUBERNETES = MappingType(
    "kubernetes",
    {
        "namespace": Key(NAMESPACE, "Where Jobs are created. Default: the namespace of the credentials."),
        "context": Key(v.NON_EMPTY, "A context of the kubeconfig. Default: in-cluster, or else the current one."),
        "pod": Key(POD, "A pod template that is merged over every generated pod, below a job's or step's own."),
    },
    hints=dict.fromkeys(("image", "resources"), "move it into a job, or into `defaults`"),
)

TENANT = MappingType(
    "tenant",
    {"share": Key(v.SHARE, "The maximum fraction of the slots that the tenant may hold, such as 0.5.")},
    scalar_key="share",
    required=("share",),
)

_JOBS = Key(Deferred(MapOf(v.JOB_NAME, JOB)), "The jobs, by name.")
_GROUPS = Key(Deferred(MapOf(v.JOB_NAME, GROUP)), "The groups, by name. Each has `jobs`, and defaults for them.")

# Job keys that are also accepted at the top level of the file, as defaults.
TOP_DEFAULTS = {name: JOB.keys[name] for name in ("grace", "kill_after")}

MAIN_FILE = MappingType(
    "file",
    {
        "timezone": Key(v.ZONE, "The zone of every job that sets none. Default UTC."),
        "slots": Key(v.COUNT, "How many attempts run at once. Default: the CPU count, at least 4."),
        "project": Key(v.NAME, "The project's name. A store refuses the files of a project with another name."),
        "state_directory": Key(
            v.DIRECTORY, "Where logs and the default store go. Default .tidegate. $TIDEGATE_STATE_DIRECTORY wins."
        ),
        "database": Key(v.DATABASE_URL, "A PostgreSQL or SQLite URL. Default: SQLite. $TIDEGATE_DATABASE wins."),
        "broker": Key(v.BROKER_URL, "If set, steps run on Celery workers. $TIDEGATE_BROKER wins."),
        "kubernetes": Key(KUBERNETES, "Where the steps that have an `image` run."),
        "include": Key(ListOf(Located(v.PATTERN)), "Paths or patterns of more files, each with `jobs` or `groups`."),
        "defaults": Key(JOB, "Any job key, for the jobs that do not set it."),
        "calendars": Key(MapOf(v.NAME, CALENDAR), "Business calendars, by name."),
        "pools": Key(MapOf(v.NAME, v.COUNT), "For each pool, the maximum number of concurrent attempts."),
        "secrets": Key(MapOf(v.ENV_NAME, SECRET), "For each secret, its source on the machine that runs the step."),
        "tenants": Key(MapOf(v.NAME, TENANT), "For each tenant, its share of the slots."),
        "notify": Key(ListOf(NOTIFY), "Alert targets for failures, missed deadlines, failed reloads and blocked runs."),
        "retention": Key(v.POSITIVE_DURATION, "Prune logs and executions older than this. Default: keep everything."),
        "quantum": Key(v.POSITIVE_DURATION, "A step that runs longer moves its job down a level. Default 60s."),
        **TOP_DEFAULTS,
        "jobs": _JOBS,
        "groups": _GROUPS,
    },
    ignored_prefix="x-",
    hints={"tz": "did you mean 'timezone'?"} | dict.fromkeys(JOB.keys, "move it into a job, or into `defaults`"),
)

INCLUDED_FILE = MappingType(
    "included file",
    {"jobs": _JOBS, "groups": _GROUPS},
    ignored_prefix="x-",
    hints=dict.fromkeys(MAIN_FILE.keys, "an included file holds only `jobs` and `groups`; move this to the main file"),
)
