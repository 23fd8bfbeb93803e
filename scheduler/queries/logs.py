"""Reads and follows the logs of attempts."""

import time
from collections.abc import Iterator

from msgspec import Struct

from tidegate.scheduler.executors.attempt_spec import build_log_path
from tidegate.scheduler.executors.log_store import LogStore
from tidegate.scheduler.model.formatting import format_id_range
from tidegate.scheduler.model.records import Attempt
from tidegate.scheduler.project.project import Project
from tidegate.scheduler.project.selection import resolve_instance
from tidegate.scheduler.project.snapshot import ProjectSnapshot
from tidegate.scheduler.store import Reader
from tidegate.signals.errors import InputError
from tidegate.signals.schedule.instance import Instance
from tidegate.signals.schedule.timeline import Timeline
from tidegate.signals.signal import format_execute_id

_CHUNK_BYTES = 1 << 20
_FOLLOW_INTERVAL_SECONDS = 0.1


class Output(Struct):
    """A chunk of one attempt's log. Every attempt yields at least one, which may be empty."""

    execute_id: str
    step: str
    attempt: int
    data: bytes
    message: str | None = None  # how it ended, if it printed nothing
    batch: str | None = None  # the ID range of the run, in a job with `batch`


def stream_instance_outputs(
    project: Project, job: str, instance_id: str, step: str | None, follow: bool, everything: bool
) -> Iterator[Output]:
    """Return the log chunks of the selected attempts. With `follow`, they continue until the instance finishes."""
    with project.open_snapshot() as snapshot:
        job = snapshot.resolve_job_name(job)
        instance = resolve_instance(snapshot, job, instance_id)
        if snapshot.get_signals(job).get_state(instance.boundary) is None:
            raise InputError(f"{job} {instance.id} has never run, so it has no logs")
        attempts, timeline = select_attempts(snapshot, job, instance, step, everything), snapshot.get_timeline(job)
        owner = snapshot.get_signals(job).claims.find_active(instance.boundary) or snapshot.get_owners(job).get(
            instance.boundary
        )
    if follow and owner:
        return _follow_logs(project, job, timeline, instance, step, 0 if everything else owner.number)
    return _read_new_outputs(project, timeline, instance, attempts, {})


def select_attempts(
    snapshot: ProjectSnapshot, job: str, instance: Instance, step: str | None, everything: bool
) -> list[Attempt]:
    """Return the attempts of `step`, or of all steps: with `everything` of all executions, else of the latest."""
    attempts = snapshot.reader.read_instance_attempts(job, instance.boundary)
    if step is not None:
        defined_names = [definition.name for definition in snapshot.get_job(job).steps]
        names = dict.fromkeys([*defined_names, *(attempt.step for attempt in attempts)])
        if step not in names:
            raise InputError(f"{job} has no step named {step!r}; its steps are {', '.join(list(names)[:20])}")
        attempts = [attempt for attempt in attempts if attempt.step == step]
    return [attempt for attempt in attempts if everything or attempt.number == attempts[-1].number]


def format_batch_range(timeline: Timeline, attempt: Attempt) -> str | None:
    """Return the ID range of the batch that `attempt` ran for, or None if its job has no `batch`."""
    if attempt.batch_last is None:
        return None
    return format_id_range(timeline.get_instance(attempt.boundary).id, timeline.get_instance(attempt.batch_last).id)


def get_log_instance_id(timeline: Timeline, instance: Instance, attempt: Attempt) -> str:
    """Return the ID under which the log of an `attempt` for `instance` is kept: in a batch, the first member's."""
    return instance.id if attempt.boundary == instance.boundary else timeline.get_instance(attempt.boundary).id


def read_log(project: Project, instance_id: str, attempt: Attempt, offset: int = 0, limit: int = _CHUNK_BYTES) -> bytes:
    """Return at most `limit` bytes from `offset`. The result is empty only at the current end of the log."""
    return LogStore(project.logs_dir, project.get_store()).read_bytes(
        build_log_path(instance_id, attempt), offset, limit
    )


def get_log_size(project: Project, instance_id: str, attempt: Attempt) -> int:
    """Return the size of the log of `attempt` in bytes."""
    return LogStore(project.logs_dir, project.get_store()).get_size(build_log_path(instance_id, attempt))


def _read_new_outputs(
    project: Project,
    timeline: Timeline,
    instance: Instance,
    attempts: list[Attempt],
    offsets: dict[tuple[int, int], int],
) -> Iterator[Output]:
    """Yield the chunks after `offsets`, the number of bytes already yielded per attempt, and update it."""
    logs = [(get_log_instance_id(timeline, instance, attempt), attempt) for attempt in attempts]
    paths = (build_log_path(log_id, attempt) for log_id, attempt in logs)
    absent = LogStore(project.logs_dir, project.get_store()).find_empty_logs(paths)
    for log_id, attempt in logs:
        key, name = (attempt.number, attempt.position), format_execute_id(attempt.job_id, instance.id, attempt.number)
        batch = format_batch_range(timeline, attempt)
        has_log = build_log_path(log_id, attempt) not in absent
        while has_log and (data := read_log(project, log_id, attempt, offsets.get(key, 0))):
            offsets[key] = offsets.get(key, 0) + len(data)
            yield Output(name, attempt.step, attempt.attempt, data, batch=batch)
        if key not in offsets:
            offsets[key] = 0
            yield Output(name, attempt.step, attempt.attempt, b"", attempt.message, batch)


def _follow_logs(
    project: Project, job: str, timeline: Timeline, instance: Instance, step: str | None, since: int
) -> Iterator[Output]:
    """Yield chunks until the instance has finished. `since` is the number of the first execution to show."""
    offsets: dict[tuple[int, int], int] = {}
    boundary = instance.boundary
    while True:
        with project.get_store().open_read_transaction() as session:
            reader = session.reader
            unfinished = _is_unfinished(reader, job, boundary)
            attempts = reader.read_instance_attempts(job, boundary)
        selected = [attempt for attempt in attempts if attempt.number >= since and step in (None, attempt.step)]
        yield from _read_new_outputs(project, timeline, instance, selected, offsets)
        if not unfinished:
            return
        time.sleep(_FOLLOW_INTERVAL_SECONDS)


def _is_unfinished(reader: Reader, job: str, boundary: int) -> bool:
    """Return whether the instance has an unfinished execution, or a claim that is not expanded yet."""
    return any(execution.ended_at is None for execution in reader.read_executions(job, boundary, boundary)) or any(
        claim.job_id == job and claim.first <= boundary <= claim.last and not claim.cancelled
        for claim in reader.read_claims()
    )
