"""Scheduled fires. Each job's cursor determines what is due, and moves in the commit that creates the signals."""

from heapq import heapify, heappop, heappush

from tidegate.scheduler.engine import alerts
from tidegate.scheduler.engine.claim_expansion import expand_instance
from tidegate.scheduler.engine.entities import JobState
from tidegate.scheduler.engine.execution_transitions import complete_execution
from tidegate.scheduler.engine.ownership import acquire_signal, discard_execution
from tidegate.scheduler.engine.state import EngineState
from tidegate.scheduler.model.fire_rules import should_run_fire
from tidegate.scheduler.model.records import Execution, JobRecord
from tidegate.signals.priority import format_fire_priority
from tidegate.signals.schedule.instance import Instance

MAX_FIRES_PER_ITERATION = 2000


def plan_fires(state: EngineState) -> None:
    """Rebuild the heap of next fires from the cursors."""
    state.schedules.next_fires = [
        (job.timeline.find_after(job.record.cursor).fires_at, name)
        for name, job in state.jobs.items()
        if state.serving and job.record.cursor is not None and not (job.record.paused or job.record.removed)
    ]
    heapify(state.schedules.next_fires)
    state.schedules.may_be_due = True


def fire_due_schedules(state: EngineState) -> None:
    """Fire the due instances. A long catch-up spans several iterations, so that it delays no other work."""
    fires = state.schedules.next_fires
    due_jobs = []
    while fires and fires[0][0] <= state.now:
        due_jobs.append(state.jobs[heappop(fires)[1]])
    if due_jobs:
        number = state.schedules.catch_up_number or state.allocate_sequence_number()
        for job in due_jobs:
            next_instance = _fire_job(state, job, number, max(1, MAX_FIRES_PER_ITERATION // len(due_jobs)))
            heappush(fires, (next_instance.fires_at, job.name))
        state.schedules.catch_up_number = number
        state.pending.needs_liveness_check = True
    state.schedules.may_be_due = bool(fires) and fires[0][0] <= state.now
    if not state.schedules.may_be_due:
        state.schedules.catch_up_number = None


def has_schedule_ended(record: JobRecord) -> bool:
    """Return whether no later fire of the job creates an execution."""
    definition, cursor = record.definition, record.cursor
    return definition.external or (definition.end is not None and cursor is not None and cursor >= definition.end)


def drop_ended_schedules(state: EngineState) -> None:
    """Remove the earliest fires while they cannot create an execution. Each would cost a simulation an iteration."""
    while state.schedules.next_fires and has_schedule_ended(state.jobs[state.schedules.next_fires[0][1]].record):
        heappop(state.schedules.next_fires)


def _fire_job(state: EngineState, job: JobState, number: int, limit: int) -> Instance:
    """Fire at most `limit` due instances, and return the next instance to fire."""
    record, definition = job.record, job.record.definition
    assert record.cursor is not None
    instance = job.timeline.find_after(record.cursor)
    while limit and instance.fires_at <= state.now:
        next_instance = job.timeline.find_after(instance.boundary)
        if definition.external:
            alerts.watch_deadline(state, job, instance)
        elif definition.is_active_at(instance.boundary) and not _has_fired(job, instance):
            expand_instance(state, job, instance)
            if should_run_fire(definition, instance, next_instance, state.now):
                acquire_signal(state, job, instance, format_fire_priority(instance.fires_at), number)
                alerts.watch_deadline(state, job, instance)
            else:
                _skip_instance(state, job, instance, number)
        record.cursor = state.changes.cursors[job.name] = instance.boundary
        instance, limit = next_instance, limit - 1
    return instance


def _has_fired(job: JobState, instance: Instance) -> bool:
    """Return whether `instance` has fired. A merge of two histories can move the cursor back over it."""
    signal = job.signals.get(instance.boundary)
    return signal is not None and signal.compete_priority == format_fire_priority(instance.fires_at)


def _skip_instance(state: EngineState, job: JobState, instance: Instance, number: int) -> None:
    priority = format_fire_priority(instance.fires_at)
    if signal := job.signals.get(instance.boundary):
        # A request has run it in the meantime, and a skipped fire must not replace that signal.
        execution = Execution(job.name, instance.boundary, number, instance.id, priority, None, state.now)
        discard_execution(state, execution, signal)
    elif active := acquire_signal(state, job, instance, priority, number):
        complete_execution(
            state, active, "skipped", f"its fire was missed, and catchup is {job.record.definition.catchup}"
        )
