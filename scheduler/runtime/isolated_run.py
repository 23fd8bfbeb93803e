"""`tidegate test`: one instance, run by the real scheduler on a temporary store."""

import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from tidegate.scheduler.model.definitions import Definitions, JobDefinition, Settings
from tidegate.scheduler.model.job_selectors import JobSelection
from tidegate.scheduler.model.params import Params, validate_params_declared
from tidegate.scheduler.model.records import Attempt, Request, RequestSpec
from tidegate.scheduler.operations.request_planner import plan_run
from tidegate.scheduler.project.project import TEST_MARKER_VARIABLE, Project
from tidegate.scheduler.project.state_directory import StateDirectory
from tidegate.scheduler.queries.logs import Output, read_log
from tidegate.scheduler.queries.status import build_instance_detail
from tidegate.scheduler.queries.step_outcomes import StepNotRun
from tidegate.scheduler.runtime.request_submission import submit_request
from tidegate.scheduler.store import Store, StoreLocator
from tidegate.signals.errors import InputError
from tidegate.signals.schedule.instance import Instance
from tidegate.signals.signal import format_execute_id

OnOutput = Callable[[Output], None]


class IsolatedAttempt(Struct):
    step: str
    attempt: int
    state: str
    exit_code: int | None
    message: str | None
    text: str  # its output; empty if that went to `on_output`


class IsolatedRun(Struct):
    job: str
    instance: str
    state: str
    reason: str | None
    seconds: float
    attempts: list[IsolatedAttempt]
    exit_code: int
    steps_not_run: list[StepNotRun]


def run_isolated(
    source: Project, job: str, instance_id: str | None, step: str | None, on_output: OnOutput | None, params: Params
) -> IsolatedRun:
    """Run one instance of `job`, or only its `step`, and return the result. Only `source`'s definitions are read."""
    settings = source.get_settings()
    local_settings = Settings(
        slots=settings.slots,
        timezone=settings.timezone,
        pools=settings.pools,
        secrets=settings.secrets,
        kubernetes=settings.kubernetes,
    )
    definitions = replace(source.get_definitions(), settings=local_settings)
    # An idle runner may still be removing its files.
    with tempfile.TemporaryDirectory(prefix="tidegate-test-", ignore_cleanup_errors=True) as directory:
        with closing(_TemporaryProject(definitions, Path(directory))) as project, project.open_snapshot() as snapshot:
            jobs_to_run = JobSelection((snapshot.resolve_job_name(job, require_valid=True),))
            (instance_range,) = plan_run(snapshot, jobs_to_run, instance_id, upstream=False)
            instance = snapshot.get_timeline(instance_range.job).get_instance(instance_range.first)
        validate_params_declared(params, definitions.jobs[instance_range.job].params)
        jobs = {instance_range.job: _isolate_job(definitions.jobs[instance_range.job], step)}
        definitions = replace(
            definitions,
            jobs=jobs,
            locations={instance_range.job: definitions.locations[instance_range.job]},
            problems=[],
        )
        with closing(_TemporaryProject(definitions, Path(directory))) as project:
            return _run_instance(
                project,
                RequestSpec("run", "test", (instance_range,), ignore_deps=True, params=params),
                instance,
                on_output,
            )


class _TemporaryProject(Project):
    """A project with fixed definitions and a SQLite store in `state_directory`, regardless of the environment."""

    def __init__(self, definitions: Definitions, state_directory: Path) -> None:
        super().__init__(definitions.path)
        self._state = StateDirectory(state_directory)
        self._fixed_definitions = definitions
        self._settings = definitions.settings
        self._store = self._temporary_store = StoreLocator(None, self.directory, state_directory).open_store(True)

    def get_definitions(self) -> Definitions:
        return self._fixed_definitions

    def get_store(self, create: bool = False) -> Store:
        return self._temporary_store


def _isolate_job(job: JobDefinition, step_name: str | None) -> JobDefinition:
    """Return `job` with no dependencies, alerts or retry delays, and with only `step_name` if that is given."""
    steps = job.steps
    if step_name is not None:
        steps = tuple(
            replace(step, after=(), when="success", condition=None) for step in steps if step.name == step_name
        )
        if not steps:
            names = ", ".join(step.name for step in job.steps[:20])
            hint = f"its steps are {names}" if names else "it has no steps"
            raise InputError(f"{job.name} has no step named {step_name!r}; {hint}")
    steps = tuple(replace(step, retry_delay=0.0, env=step.env | {TEST_MARKER_VARIABLE: "1"}) for step in steps)
    return replace(job, steps=steps, upstreams=(), waits=(), notify=(), deadline=None, tenant=None)


def _run_instance(project: Project, spec: RequestSpec, instance: Instance, on_output: OnOutput | None) -> IsolatedRun:
    (instance_range,) = spec.spans
    offsets: Counter[int] = Counter()  # bytes forwarded, by attempt position
    collected_outputs: list[Output] = []
    emit_output = on_output or collected_outputs.append

    def forward_outputs() -> list[Attempt]:
        with project.get_store().open_read_transaction() as session:
            attempts = session.reader.read_attempts(*instance_range)
        for attempt in attempts:
            name = format_execute_id(instance_range.job, instance.id, attempt.number)
            while data := read_log(project, instance.id, attempt, offsets[attempt.position]):
                offsets[attempt.position] += len(data)
                emit_output(Output(name, attempt.step, attempt.attempt, data))
        return attempts

    def get_text(attempt: Attempt) -> str:
        chunks = (
            output.data
            for output in collected_outputs
            if (output.step, output.attempt) == (attempt.step, attempt.attempt)
        )
        return b"".join(chunks).decode(errors="replace")

    def report_progress(request: Request) -> None:
        forward_outputs()

    started_at = time.monotonic()
    try:
        submit_request(project, spec, wait=True, on_progress=report_progress)
    except Exception:
        # Such as a closed pipe in `on_output`. No later scheduler could adopt the steps.
        submit_request(project, RequestSpec("cancel", spec.actor, spec.spans), wait=True)
        raise
    seconds = round(time.monotonic() - started_at, 3)
    attempts = [
        IsolatedAttempt(
            attempt.step, attempt.attempt, attempt.state, attempt.exit_code, attempt.message, get_text(attempt)
        )
        for attempt in forward_outputs()
    ]
    with project.open_snapshot() as snapshot:
        (execution,) = build_instance_detail(snapshot, instance_range.job, instance).executions
    exit_code = int(execution.state != "ok")
    return IsolatedRun(
        instance_range.job,
        instance.id,
        execution.state,
        execution.reason,
        seconds,
        attempts,
        exit_code,
        execution.steps_not_run,
    )
