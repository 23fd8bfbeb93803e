"""The `rewind` request, which removes the windows that were fired or recorded while the clock was ahead."""

import msgspec
from msgspec.structs import replace

from tidegate.scheduler.engine import claim_expansion, definition_reload, incidents
from tidegate.scheduler.engine.entities import JobState
from tidegate.scheduler.engine.execution_transitions import notify_waiters, record_request_outcome, terminate_execution
from tidegate.scheduler.engine.state import EngineState
from tidegate.scheduler.model.formatting import format_id_range
from tidegate.scheduler.model.records import CLOCK_TOLERANCE, Request, Rewind
from tidegate.signals.errors import InputError
from tidegate.signals.priority import get_priority_kind
from tidegate.signals.schedule.instance import InstanceRange
from tidegate.signals.schedule.timeline import FOREVER, Timeline
from tidegate.signals.signal import Signal
from tidegate.signals.time.durations import format_duration


def is_rewound(signal: Signal, last_due: int, now: float) -> bool:
    """Return whether `rewind` removes `signal`, which is in its range. `last_due` is the last boundary that is due."""
    kind = get_priority_kind(signal.compete_priority)
    return kind == "schedule" or signal.boundary > (now if kind == "single" else last_due)


def apply_rewind(state: EngineState, request: Request) -> None:
    """Apply `request`. Raise InputError if its author's clock differs from the scheduler's."""
    if (skew := abs(request.requested_at - state.now)) > CLOCK_TOLERANCE:
        raise InputError(
            f"the clocks of this command and of the scheduler differ by {format_duration(round(skew))}; "
            "correct the one that is wrong, and run `rewind` again"
        )
    actor = request.spec.actor
    rewind = Rewind(state.now, f"taken back by {actor}, since the clock was ahead", [])
    for instance_range in request.spec.spans:
        job = state.jobs.get(instance_range.job)
        # Another `rewind` may have come first, and the range's due windows have then been fired again.
        if job and _has_future_windows(state, job):
            id_range = format_id_range(
                job.timeline.find_at_or_after(instance_range.first).id,
                job.timeline.find_at_or_before(instance_range.last).id,
            )
            state.add_audit_entry(actor, "rewind", job.name, f"{id_range} (request {request.id})", request.spec.reason)
            if not job.record.definition.external:
                request.total += _remove_claims(state, job) + _remove_signals(
                    state, job, instance_range.first, rewind.reason
                )
                rewind.spans.append(InstanceRange(job.name, instance_range.first, FOREVER))
            rewind_schedule(state, job, job.timeline.find_before(instance_range.first).boundary)
    request.ok = request.total
    state.schedules.catch_up_number = None  # a window that fires again needs a new execution number
    state.changes.rewinds.append(rewind)
    definition_reload.apply_definitions(state, state.definitions, {})


def rewind_schedule(state: EngineState, job: JobState, boundary: int) -> bool:
    """Move the cursor back to `boundary`, and bring forward any later schedule edit. Return whether either changed.

    The caller must then reload the definitions, which rebuilds the job's timeline.
    """
    old_record = job.record
    last_kept = job.timeline.find_at_or_before(
        max(boundary, state.signal_cache.get_latest_boundary(job.name) or boundary, *job.stopping)
    )
    versions = tuple(
        version
        for version in old_record.schedule_versions
        if version.first is None or version.first <= last_kept.boundary
    )
    if (old_record.schedule_versions[-1].edited_at or 0) > state.now and versions != old_record.schedule_versions:
        versions = Timeline(versions).with_schedule(old_record.definition.schedule, last_kept, state.now).versions
    else:
        versions = old_record.schedule_versions
    cursor, initial_cursor = (
        None if value is None else min(value, boundary) for value in (old_record.cursor, old_record.initial_cursor)
    )
    job.record = replace(old_record, schedule_versions=versions, cursor=cursor, initial_cursor=initial_cursor)
    if job.record == old_record:
        return False
    state.changes.jobs[job.name] = job.record
    state.changes.cursors.pop(job.name, None)
    return True


def _has_future_windows(state: EngineState, job: JobState) -> bool:
    last_due = job.timeline.find_last_fired(state.now).boundary
    return any(
        value is not None and value > last_due
        for value in (job.record.cursor, state.signal_cache.get_latest_boundary(job.name))
    )


def _remove_claims(state: EngineState, job: JobState) -> int:
    """Cancel the claims on windows that are not due. Return the count of those instances without a signal."""
    first = job.timeline.find_after(job.timeline.find_last_fired(state.now).boundary).boundary
    instance_count = 0
    for claim in job.signals.claims.list_within(first, FOREVER):
        instances = job.timeline.list_between(claim.first, claim.last)
        instance_count += sum(job.signals.get(instance.boundary) is None for instance in instances)
        claim_expansion.remove_claimed_range(state, job, claim.first, claim.last)
        request = state.requests[claim.request]
        state.pending.expanders[request.expanders[job.name]] = None
        record_request_outcome(state, request, "cancelled", len(instances))
    return instance_count


def _remove_signals(state: EngineState, job: JobState, first: int, reason: str) -> int:
    """Delete the premature signals from the boundary `first` on, and stop their executions. Return their count."""
    last_due = job.timeline.find_last_fired(state.now).boundary
    stored = (signal.boundary for signal in state.signal_cache.source.read_signals(job.name, first, FOREVER))
    uncommitted = (boundary for name, boundary in state.changes.signals if name == job.name and boundary >= first)
    last_kept = job.timeline.find_before(first).boundary
    incidents.discard_job_state(state, job.name, first)
    removed_count = 0
    for boundary in sorted({*stored, *uncommitted}):
        if (signal := job.signals.get(boundary)) is None:
            continue
        if not is_rewound(signal, last_due, state.now):
            last_kept = boundary
            _drop_previous_signal(state, job, boundary, last_due)
            continue
        if active := job.executions.get(boundary):
            terminate_execution(state, active, "cancelled", reason)
        job.signals.put_signal(boundary, None)
        state.changes.signals[job.name, boundary] = None
        notify_waiters(state, job, boundary)
        removed_count += 1
    if extent := job.signals.extent:
        job.signals.extent = (extent[0], min(extent[1], last_kept)) if extent[0] <= last_kept else None
    return removed_count


def _drop_previous_signal(state: EngineState, job: JobState, boundary: int, last_due: int) -> None:
    """Keep a later `cancel` of the instance's owner from restoring a premature signal."""
    if (active := job.executions.get(boundary)) and active.record.previous_signal:
        previous = msgspec.json.decode(active.record.previous_signal, type=Signal)
        if is_rewound(previous, last_due, state.now):
            active.record.previous_signal = None
            state.save_execution(active.record)
