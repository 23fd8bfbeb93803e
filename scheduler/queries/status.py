"""The results of `status` and `show`: signals, and the executions and attempts of one instance."""

import shlex
from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import astuple

from tidegate.scheduler.model.batches import decode_batch
from tidegate.scheduler.model.job_catalog import compute_digest
from tidegate.scheduler.model.outputs import decode_outputs, select_instance_outputs
from tidegate.scheduler.model.params import decode_params
from tidegate.scheduler.model.records import Attempt, Execution, Request
from tidegate.scheduler.model.step_graph import StepGraph
from tidegate.scheduler.model.step_progress import decode_progress
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.scheduler.queries.logs import format_batch_range
from tidegate.scheduler.queries.request_status import get_operation_name
from tidegate.scheduler.queries.step_outcomes import StepNotRun, StepReasonDetail, describe_reason, list_steps_not_run
from tidegate.scheduler.queries.tolerated_failures import read_tolerated_failures
from tidegate.signals.errors import InputError
from tidegate.signals.priority import get_priority_kind
from tidegate.signals.schedule.instance import Instance, InstanceRange
from tidegate.signals.signal import Signal, format_execute_id

_CLAIMED_REASON = "waits for its turn in a large request"


class InstanceStatus(Struct, gc=False):
    """The signal of one instance, with its window and state."""

    job: str
    instance: str
    status: str
    state: str
    kind: str
    execute_id: str
    compete_priority: str
    window_start: str
    window_end: str
    resume_step: str | None
    stale: bool
    tolerated: bool  # it is OK, and a step with `allow_failure` failed


class AttemptDetail(Struct):
    attempt: int
    state: str
    started_at: str
    seconds: float | None
    exit_code: int | None
    message: str | None
    reason: str  # why it was given a slot
    position: int  # in order of start, within its execution
    batch: str | None  # the ID range of its run, in a job with `batch`


class StepDetail(Struct):
    name: str
    state: str
    attempts: int
    history: list[AttemptDetail]
    outputs: dict[str, str] = {}
    tolerated: bool = False  # it has failed, and has `allow_failure`
    reason: StepReasonDetail | None = None  # why it has not succeeded, in a job with step conditions


class BatchDetail(Struct):
    """The instances of the latest run that included an execution."""

    first: str
    last: str
    instances: int


class ExecutionDetail(Struct):
    execute_id: str
    kind: str
    state: str
    compete_priority: str
    reason: str | None = None
    beaten_by: str | None = None
    requested_by: str | None = None
    requested_at: str | None = None
    started_at: str | None = None
    ended_at: str | None = None
    steps: list[StepDetail] = []
    batch: BatchDetail | None = None
    version: int | None = None  # these three are None unless it has started
    definition_hash: str | None = None
    commit: str | None = None
    steps_not_run: list[StepNotRun] = []
    params: dict[str, str] = {}  # until it starts, only those that its request set
    request: int | None = None
    operation: str | None = None  # of its request; see `get_operation_name`


class InstanceDetail(InstanceStatus):
    """The status of one instance, with all its executions."""

    fires_at: str
    reason: str | None
    executions: list[ExecutionDetail]
    version: int | None = None  # None until it has started or been marked
    definition_hash: str | None = None  # this and `commit` are those of the signal's execution, until it is pruned
    commit: str | None = None
    params: dict[str, str] = {}  # of the execution that holds the signal, also after that is pruned


def list_statuses(snapshot: ProjectSnapshot, instance_range: InstanceRange) -> list[InstanceStatus]:
    """Return the status of every signal in `instance_range`, in time order."""
    format_window, stale = (
        snapshot.get_timeline(instance_range.job).format_window,
        snapshot.stale.get(instance_range.job, ()),
    )
    tolerated = read_tolerated_failures(snapshot, instance_range)
    return [
        InstanceStatus(
            instance_range.job,
            signal.instance_id,
            signal.status,
            _get_state(snapshot, signal),
            get_priority_kind(signal.compete_priority),
            signal.execute_id,
            signal.compete_priority,
            *format_window(signal.window_start, signal.boundary),
            signal.resume_step,
            signal.boundary in stale,
            (signal.boundary, signal.compete_priority) in tolerated,
        )
        for signal in _iter_signals(snapshot, instance_range)
    ]


def iter_states(snapshot: ProjectSnapshot, instance_range: InstanceRange) -> Iterator[tuple[int, int, str]]:
    """Yield each signal's window start, boundary and state, with "stale" for a stale OK."""
    stale = snapshot.stale.get(instance_range.job, ())
    for signal in _iter_signals(snapshot, instance_range):
        yield (
            signal.window_start,
            signal.boundary,
            "stale" if signal.boundary in stale else _get_state(snapshot, signal),
        )


def build_instance_detail(snapshot: ProjectSnapshot, job: str, instance: Instance) -> InstanceDetail:
    """Return the result of `show`, or raise InputError if `instance` has no signal."""
    boundary, format_iso = instance.boundary, snapshot.get_timeline(job).get_offsets_at(instance.boundary).format_iso
    statuses = list_statuses(snapshot, InstanceRange(job, boundary, boundary))
    if not statuses:
        # A cancel that had no signal to restore leaves an execution, and no signal.
        cancelled_executions = snapshot.reader.read_executions(job, boundary, boundary)
        last = (
            f" (its last execution was {cancelled_executions[-1].reason or cancelled_executions[-1].state})"
            if cancelled_executions
            else ""
        )
        why_command = f"tidegate why {shlex.quote(job)} {instance.id}"
        raise InputError(f"{job} {instance.id} has no signal yet{last}; `{why_command}` says what it needs")
    status = statuses[0]
    attempts = defaultdict(list)
    for attempt in snapshot.reader.read_instance_attempts(job, boundary):
        attempts[attempt.number].append(attempt)
    executions = [
        _build_execution_detail(snapshot, execution, attempts[execution.number])
        for execution in snapshot.reader.read_executions(job, boundary, boundary)
    ]
    if claim := snapshot.get_signals(job).claims.find_active(boundary):
        claimed = ExecutionDetail(status.execute_id, status.kind, status.state, claim.priority, _CLAIMED_REASON)
        _add_request(claimed, snapshot.reader.read_request(claim.request))
        executions.append(claimed)
    owner = next((detail for detail in executions if detail.execute_id == status.execute_id), None)
    detail = InstanceDetail(*astuple(status), format_iso(instance.fires_at), None, executions)  # type: ignore[call-arg]
    if (signal := snapshot.get_signals(job).get(boundary)) and signal.started_stamp is not None:
        detail.version = signal.version
    detail.params = owner.params if owner else dict(decode_params(signal.params if signal else None))
    if owner:
        detail.reason, detail.definition_hash, detail.commit = owner.reason, owner.definition_hash, owner.commit
    return detail


def build_batch_detail(snapshot: ProjectSnapshot, execution: Execution) -> BatchDetail | None:
    """Return the latest batch that `execution` has run in, or None."""
    if execution.batch is None:
        return None
    batch, timeline = decode_batch(execution.batch), snapshot.get_timeline(execution.job_id)
    return BatchDetail(timeline.get_instance(batch.first).id, timeline.get_instance(batch.last).id, batch.size)


def _iter_signals(snapshot: ProjectSnapshot, instance_range: InstanceRange) -> Iterator[Signal]:
    """Yield the stored signals, and for a claimed instance the INITED signal that it is about to get."""
    job, first, last = instance_range
    for claim in snapshot.get_signals(job).claims.list_active(first, last):
        yield from snapshot.reader.read_signals(job, first, claim.first - 1)
        for boundary, window_start, _, instance_id in snapshot.get_timeline(job).list_between(claim.first, claim.last):
            execute_id = format_execute_id(job, instance_id, claim.number)
            yield Signal(job, instance_id, execute_id, claim.priority, "INITED", boundary, window_start)
        first = claim.last + 1
    yield from snapshot.reader.read_signals(job, first, last)


def _get_state(snapshot: ProjectSnapshot, signal: Signal) -> str:
    return snapshot.get_unfinished_state(signal.job_id, signal.boundary) if signal.state == "open" else signal.state


def _build_execution_detail(
    snapshot: ProjectSnapshot, execution: Execution, attempts: list[Attempt]
) -> ExecutionDetail:
    def format_time(timestamp: float | None) -> str | None:
        return None if timestamp is None else snapshot.get_timeline(execution.job_id).format_iso(int(timestamp))

    steps: dict[str, list[AttemptDetail]] = defaultdict(list)
    outputs = {attempt.step: decode_outputs(attempt.outputs) for attempt in attempts}
    for attempt in attempts:
        seconds = None if attempt.ended_at is None else round(max(0.0, attempt.ended_at - attempt.started_at), 6)
        started_at = snapshot.get_timeline(execution.job_id).format_iso(int(attempt.started_at))
        steps[attempt.step].append(
            AttemptDetail(
                attempt.attempt,
                attempt.state,
                started_at,
                seconds,
                attempt.exit_code,
                attempt.message,
                attempt.reason,
                attempt.position,
                format_batch_range(snapshot.get_timeline(execution.job_id), attempt),
            )
        )
    detail = ExecutionDetail(
        format_execute_id(execution.job_id, execution.instance_id, execution.number),
        get_priority_kind(execution.priority),
        execution.state,
        execution.priority,
        execution.reason,
        execution.beaten_by,
        None,
        format_time(execution.requested_at),
        format_time(execution.started_at),
        format_time(execution.ended_at),
        [
            StepDetail(
                name,
                _get_step_state(history[-1], execution),
                len(history),
                history,
                select_instance_outputs(outputs[name], execution.instance_id),
            )
            for name, history in steps.items()
        ],
        batch=build_batch_detail(snapshot, execution),
        params=dict(decode_params(execution.params)),
    )
    if execution.request is not None:
        _add_request(detail, snapshot.reader.read_request(execution.request))
    if execution.definition:
        graph = StepGraph(snapshot.reader.read_definition(execution.definition), execution.definition)
        detail.version, detail.commit = graph.job.version, execution.commit
        detail.definition_hash = compute_digest(graph.fingerprints)
        _add_step_outcomes(detail, graph, execution, attempts)
    return detail


def _add_request(detail: ExecutionDetail, request: Request | None) -> None:
    if request:
        detail.request, detail.requested_by = request.id, request.spec.actor
        detail.operation = get_operation_name(request.spec)


def _add_step_outcomes(
    detail: ExecutionDetail, graph: StepGraph, execution: Execution, attempts: list[Attempt]
) -> None:
    """Add the steps that did not run in the latest run of `execution`. Those that it decided are also in `steps`."""
    progress = decode_progress(execution.step_progress)
    prior_attempts = decode_batch(execution.batch).prior_attempts if execution.batch else 0
    last_attempts = {attempt.step: attempt for attempt in attempts if attempt.position > prior_attempts}
    detail.steps_not_run = list_steps_not_run(graph, execution, progress, last_attempts)
    steps = {step.name: step for step in detail.steps}
    for step_not_run in detail.steps_not_run:
        if step_not_run.state in ("skipped", "failed"):
            name, state = step_not_run.name, step_not_run.state
            steps.setdefault(name, StepDetail(name, state, 0, [])).state = state
    for name in steps.keys() & progress.outcomes.keys():
        outcome = progress.outcomes[name]
        steps[name].tolerated, steps[name].reason = outcome.state == "tolerated", describe_reason(outcome.reason)
    detail.steps = list(steps.values())


def _get_step_state(last: AttemptDetail, execution: Execution) -> str:
    if last.state == "stopped" and execution.state in ("cancelled", "superseded"):
        return execution.state
    return last.state if last.state in ("ok", "running") else "failed"
