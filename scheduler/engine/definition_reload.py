"""Loads the definitions, at the start and on every reload."""

from collections.abc import Mapping

from tidegate.dependency.readiness import find_blocked_reason
from tidegate.scheduler.engine import alerts, schedule_triggers
from tidegate.scheduler.engine.entities import JobState
from tidegate.scheduler.engine.execution_transitions import dequeue_execution, set_outdated
from tidegate.scheduler.engine.rename_conflicts import has_conflicting_attempts, resolve_conflicts
from tidegate.scheduler.engine.staleness import find_outdated_changes
from tidegate.scheduler.engine.state import EngineState
from tidegate.scheduler.model.definitions import Definitions
from tidegate.scheduler.model.job_catalog import build_graph, compute_digest, list_changed_keys, reconcile_jobs
from tidegate.scheduler.model.job_renames import find_undeclared_renames, plan_renames
from tidegate.scheduler.model.records import JobRecord
from tidegate.scheduler.model.step_graph import StepGraph
from tidegate.scheduler.model.zone_rules import find_unstored_rules


def apply_definitions(state: EngineState, definitions: Definitions, stored_records: Mapping[str, JobRecord]) -> None:
    """Load `definitions`. `stored_records` has the jobs that are not yet in memory.

    If a rename must be stored first, the jobs keep their current definitions until then.
    """
    known_records = {**stored_records, **{name: job.record for name, job in state.jobs.items()}}
    state.pending.renames, errors = plan_renames(known_records, definitions, state.signal_cache)
    state.pending.postponed_renames = []
    if not state.pending.renames:
        for error in errors:
            _report_rename_error(state, error)
        _load_records(state, definitions, known_records)
        return
    assert definitions.settings is not None
    state.definitions, state.settings = definitions, definitions.settings
    _apply_records(state, known_records, known_records)


def prepare_renames(state: EngineState) -> bool:
    """Put the renames that can be stored now into the changes, and return whether there are any."""
    postponed = state.pending.postponed_renames
    if not state.pending.renames and (
        not postponed or all(has_conflicting_attempts(state, rename) for rename in postponed)
    ):
        return False
    # Planned again, since events of this iteration may have changed the records.
    known_records = {name: job.record for name, job in state.jobs.items()}
    renames, _ = plan_renames(known_records, state.definitions, state.signal_cache)
    state.pending.renames, state.pending.postponed_renames = [], []
    for rename in renames:
        resolve_conflicts(state, rename)
        if has_conflicting_attempts(state, rename):
            state.pending.postponed_renames.append(rename)
        else:
            state.changes.renames.append(rename)
            state.add_audit_entry("scheduler", "renamed", rename.new_name, f"from {rename.old_name}")
    if state.changes.renames:
        state.changes.loaded = False
        return True
    _load_records(state, state.definitions, known_records)
    return False


def _load_records(state: EngineState, definitions: Definitions, known_records: dict[str, JobRecord]) -> None:
    if definitions.settings is None:
        records = known_records
    else:
        state.definitions, state.settings = definitions, definitions.settings
        records = reconcile_jobs(
            known_records, definitions, state.signal_cache.get_latest_boundary, state.now, state.serving
        )
    for name, warning in find_undeclared_renames(known_records, records):
        state.add_audit_entry("scheduler", "warning", name, warning)
        state.changes.warnings.append(warning)
    if state.serving and definitions.errors:
        _report_definition_errors(state, definitions)
    _apply_records(state, known_records, records)


def _apply_records(
    state: EngineState, known_records: Mapping[str, JobRecord], records: Mapping[str, JobRecord]
) -> None:
    settings = state.settings
    state.dispatcher.configure_limits(settings.slots, settings.pools, settings.tenants, state.serving, settings.quantum)
    state.graph = build_graph(records)
    unstored_rules = find_unstored_rules(records, state.zone_rules)
    state.zone_rules |= unstored_rules
    state.changes.zone_rules |= unstored_rules
    for name, record in records.items():
        _register_job(state, name, record)
        if record is not known_records.get(name):
            _record_change(state, name, known_records.get(name), record)
    for job in state.jobs.values():
        _connect_edges(state, job)
    _update_outdated(state, known_records, records)
    state.waits.priorities_differ = len({record.definition.priority for record in records.values()}) > 1
    schedule_triggers.plan_fires(state)
    state.changes.loaded = state.pending.needs_liveness_check = True


def _update_outdated(state: EngineState, old: Mapping[str, JobRecord], new: Mapping[str, JobRecord]) -> None:
    changes = find_outdated_changes(old, new, state.graph, state.signal_cache, state.changes.signals)
    for (name, boundary), outdated in changes.items():
        job = state.jobs[name]
        if signal := job.signals.get(boundary):
            set_outdated(state, job, signal, outdated)


def _register_job(state: EngineState, name: str, record: JobRecord) -> None:
    definition, timeline = record.definition, state.graph.nodes[name].timeline
    job = state.jobs.get(name)
    if job is None:
        job = state.jobs[name] = JobState(name, record, timeline, state.signal_cache.open_job(name, timeline.period))
    elif job.record.digest != record.digest:
        job.steps = StepGraph(definition, record.digest)
        for active in job.executions.values():
            if active.record.state == "queued":
                dequeue_execution(state, active, "its definition has changed")
            if active.record.state == "waiting":
                active.priority, active.is_urgent = definition.priority, active.kind == "schedule"
    job.record, job.timeline = record, timeline
    state.dispatcher.configure_job(name, definition.parallel, definition.tenant)


def _connect_edges(state: EngineState, job: JobState) -> None:
    definition = job.record.definition
    job.upstream = [(edge, state.jobs[edge.upstream]) for edge in reversed(state.graph.get_upstream_edges(job.name))]
    job.downstream = [(edge, state.jobs[edge.job]) for edge in state.graph.get_downstream_edges(job.name)]
    job.has_timed_waits = bool(definition.waits) or any(rule.cutoff for rule in definition.upstreams)
    job.blocked_reason = find_blocked_reason(state.graph, job.name, job.record.removed, definition.external)
    job.revision += 1
    alerts.watch_new_deadline(state, job)
    state.pending.evaluations.extend(job.executions.values())


def _record_change(state: EngineState, name: str, old: JobRecord | None, new: JobRecord) -> None:
    state.changes.jobs[name] = new
    if new.cursor is not None and (old is None or old.cursor is None):
        state.changes.schedules_begun.append(name)
    if old is None:
        state.add_audit_entry("scheduler", "added", name, f"found in {new.file}")
    elif old.removed != new.removed:
        state.add_audit_entry("scheduler", "removed" if new.removed else "returned", name, f"in {new.file}")
    elif old.digest != new.digest:
        changed_keys = list_changed_keys(old.definition, new.definition)
        first = new.schedule_versions[-1].first if old.schedule_versions != new.schedule_versions else None
        schedule_note = (
            "" if first is None else f"; the new schedule holds from {state.jobs[name].timeline.get_instance(first).id}"
        )
        state.add_audit_entry("scheduler", "edited", name, f"changed: {', '.join(changed_keys)}{schedule_note}")


def _report_definition_errors(state: EngineState, definitions: Definitions) -> None:
    errors = definitions.errors
    jobs = [state.jobs[error.job] for error in errors if error.job is not None and error.job in state.jobs]
    remainder_note = f" (and {len(errors) - 1} more)" if len(errors) > 1 else ""
    message = f"the jobs file has errors, so the last valid definitions stay in use: {errors[0]}{remainder_note}"
    state.add_audit_entry("scheduler", "reload failed", None, message)
    key = f"{compute_digest(errors)} {state.now}"
    alerts.raise_alert(state, key, jobs, "reload_failed", message, errors=[str(error) for error in errors[:20]])


def _report_rename_error(state: EngineState, message: str) -> None:
    state.changes.warnings.append(message)
    if state.serving:
        state.add_audit_entry("scheduler", "reload failed", None, message)
        alerts.raise_alert(state, compute_digest(message), [], "reload_failed", message, errors=[message])
