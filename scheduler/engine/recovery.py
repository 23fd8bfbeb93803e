"""Rebuilds the engine's state from the unfinished work in the store."""

from collections import defaultdict

from tidegate.scheduler.engine import (
    alerts,
    attempt_results,
    batch_splitting,
    cleanup,
    definition_reload,
    incidents,
    step_dispatch,
)
from tidegate.scheduler.engine.conditional_steps import ConditionalStepTracker
from tidegate.scheduler.engine.entities import ActiveExecution
from tidegate.scheduler.engine.execution_transitions import ACTIVE_STATES, get_owned_signal, set_execution_state
from tidegate.scheduler.engine.ownership import register_execution
from tidegate.scheduler.engine.request_transitions import register_active_request
from tidegate.scheduler.engine.state import EngineState
from tidegate.scheduler.engine.step_resume import create_tracker
from tidegate.scheduler.engine.step_state import StepTracker
from tidegate.scheduler.model.batches import decode_batch
from tidegate.scheduler.model.job_catalog import migrate_zone_rules
from tidegate.scheduler.model.outputs import decode_outputs
from tidegate.scheduler.model.records import OPEN_STATES, Attempt, JobRecord, RecoverySnapshot
from tidegate.scheduler.model.step_graph import StepGraph
from tidegate.scheduler.model.step_progress import decode_progress


def recover_state(state: EngineState, snapshot: RecoverySnapshot) -> None:
    """Fill the empty `state` from `snapshot`, and load the definitions."""
    state.metadata = snapshot.metadata
    for name, record in snapshot.jobs.items():
        state.signal_cache.open_job(name, record.definition.schedule.period)
    claimed_jobs: dict[int, dict[str, None]] = defaultdict(dict)
    for claim in snapshot.claims:
        state.signal_cache.jobs[claim.job_id].claims.add(claim)
        claimed_jobs[claim.request][claim.job_id] = None
    definition_reload.apply_definitions(state, state.definitions, _migrate_jobs(state, snapshot))
    incidents.restore_incidents(state, snapshot.alert_states)
    for request in snapshot.requests:
        register_active_request(state, request, [state.jobs[name] for name in claimed_jobs[request.id]])

    attempts: dict[tuple[str, int, int], list[Attempt]] = defaultdict(list)
    for attempt in snapshot.attempts:
        attempts[attempt.job_id, attempt.boundary, attempt.number].append(attempt)
    graphs = {digest: StepGraph(job, digest) for digest, job in snapshot.definitions.items()}
    started: dict[tuple[str, int, int], list[ActiveExecution]] = defaultdict(list)  # by the key of the first member
    for execution in snapshot.executions:
        job = state.jobs[execution.job_id]
        instance = job.timeline.get_instance(execution.boundary)
        active = register_execution(
            job, instance, execution, None if execution.request is None else state.requests[execution.request]
        )
        (job.executions if execution.state in OPEN_STATES else job.stopping)[execution.boundary] = active
        if execution.state in ACTIVE_STATES:
            state.active_count += 1
            if active.request:
                active.request.active_count += 1
        if execution.batch:
            active.batch = decode_batch(execution.batch)
        if execution.definition is not None:
            started[job.name, active.batch.first if active.batch else execution.boundary, execution.number].append(
                active
            )
        elif execution.state == "queued" and job.steps.is_batched:
            set_execution_state(state, active, "waiting", "its batch is formed again")
        elif execution.state == "queued":
            step_dispatch.enqueue_executions(state, [active], execution.reason)
        state.pending.evaluations.append(active)
        alerts.watch_execution(state, active)
    for job in state.jobs.values():
        for active in job.executions.values():
            if active.batch and active.batch.split:
                batch_splitting.get_progress(state, active, active.batch.split)
    for key, members in started.items():
        _restore_step_run(state, members, graphs[members[0].record.definition or ""], attempts[key])
    _watch_deadlines_without_execution(state)
    state.pending.needs_liveness_check = True


def _migrate_jobs(state: EngineState, snapshot: RecoverySnapshot) -> dict[str, JobRecord]:
    """Return the stored jobs under the installed zone rules."""
    if snapshot.zone_rules is None:
        return snapshot.jobs
    state.zone_rules = snapshot.zone_rules
    changed_records = migrate_zone_rules(snapshot.jobs, snapshot.zone_rules, state.signal_cache)
    state.changes.jobs.update(changed_records)
    for name, record in changed_records.items():
        detail = f"the rules of {record.definition.schedule.timezone} have changed; recorded windows keep their times"
        state.add_audit_entry("scheduler", "zone rules changed", name, detail)
    return snapshot.jobs | changed_records


def _restore_step_run(
    state: EngineState, members: list[ActiveExecution], graph: StepGraph, attempts: list[Attempt]
) -> None:
    active = members[0]
    is_owner = all(member.record.state == "running" for member in members)
    prior_attempts = active.batch.prior_attempts if active.batch else 0
    attempts = [attempt for attempt in attempts if attempt.position > prior_attempts]
    progress = decode_progress(active.record.step_progress)
    if is_owner:
        steps = create_tracker(graph, active, get_owned_signal(active).checkpoint)
    elif graph.cleanup_steps:
        steps = create_tracker(graph, active, progress.checkpoint)
    else:
        steps = StepTracker(graph, active.record.priority)
    last_attempts = {graph.index[attempt.step]: attempt for attempt in attempts}
    unfinished = {index: attempt for index, attempt in last_attempts.items() if attempt.state != "ok"}
    succeeded = [index for index in last_attempts if index not in unfinished]
    if isinstance(steps, ConditionalStepTracker):
        steps.is_stopped = not is_owner
        steps.restore_progress(progress, succeeded, list(unfinished))
        steps.resolve_roots()
    else:
        steps.restore_states(succeeded, unfinished)
    steps.attempt_counts = {index: attempt.attempt for index, attempt in last_attempts.items()}
    steps.started_count = prior_attempts + len(attempts)
    steps.outputs |= {attempt.step: decode_outputs(attempt.outputs) for attempt in attempts if attempt.outputs}
    run = step_dispatch.create_step_run(state, members, steps)
    if active.batch:
        batch_splitting.attach_batch(state, run, active.batch)
    run.is_active = is_owner
    run.is_lost = steps.failed in unfinished and unfinished[steps.failed].state == "lost"

    state.dispatcher.reserve_instance_permit(run.queue_entry)
    for index, attempt in sorted(unfinished.items(), key=lambda item: item[1].ended_at or 0):
        if steps.states[index] != "running":
            continue  # `progress` has its outcome
        if attempt.state == "running":
            step_dispatch.track_attempt(state, run, index, attempt)
            state.dispatcher.reserve_slot(run.queue_entry, graph.steps[index].pool)
        elif is_owner or graph.cleanup_steps:
            attempt_results.handle_attempt_failure(state, run, index, attempt)
        else:
            steps.transition_step(index, "stopped")
    if is_owner:
        step_dispatch.advance_step_run(state, run)
    elif graph.cleanup_steps:
        cleanup.register_cleanup(state, run)
    else:
        state.changes.stops.extend(run.attempt_keys)


def _watch_deadlines_without_execution(state: EngineState) -> None:
    """Restore the deadline timers of failed, cancelled and external instances, which have no open execution."""
    for job in state.jobs.values():
        record, timeline = job.record, job.timeline
        deadline = record.definition.deadline
        if (
            deadline is None
            or record.cursor is None
            or record.initial_cursor is None
            or not alerts.has_notification_target(state, job)
        ):
            continue
        # The last scheduler handled the cursor's fire, and with it every deadline until then.
        last_handled = timeline.find_last_fired(timeline.get_instance(record.cursor).fires_at - deadline).boundary
        for instance in timeline.list_between(max(last_handled, record.initial_cursor) + 1, record.cursor):
            if job.signals.get_state(instance.boundary) in ("failed", "cancelled", None):
                alerts.watch_deadline(state, job, instance)
