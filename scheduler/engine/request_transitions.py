"""What each kind of request does. A request takes effect atomically, in one iteration."""

from bisect import bisect_left, bisect_right

from tidegate.scheduler.engine import claim_expansion, definition_reload, incidents, schedule_triggers, unchanged
from tidegate.scheduler.engine.automatic_requests import accept_automatic_ranges
from tidegate.scheduler.engine.entities import ActiveExecution, ActiveRequest, JobState
from tidegate.scheduler.engine.execution_transitions import record_request_outcome, terminate_execution
from tidegate.scheduler.engine.ownership import acquire_signal, cancel_execution
from tidegate.scheduler.engine.rewind import apply_rewind
from tidegate.scheduler.engine.state import EngineState
from tidegate.scheduler.engine.transitions import transition_request
from tidegate.scheduler.model.formatting import format_attribution
from tidegate.scheduler.model.records import Request, RequestSpec
from tidegate.signals.claims import RangeClaim
from tidegate.signals.errors import InputError
from tidegate.signals.priority import format_compete_priority

Ranges = dict[JobState, list[tuple[int, int]]]


def accept_request(state: EngineState, request: Request) -> None:
    """Apply the pending `request`, which becomes "open", "done" or "refused"."""
    spec = request.spec
    state.save_request(request)
    state.pending.needs_liveness_check = True
    try:
        if spec.action == "rewind":
            apply_rewind(state, request)
        elif spec.job is not None and spec.trigger:
            job = _get_job(state, spec.job)
            if accepted := accept_automatic_ranges(state, job, spec, _resolve_ranges(state, spec).get(job, [])):
                _record_audit_entries(state, request, {job: accepted})
                _claim_ranges(state, request, {job: accepted})
        elif spec.target_jobs:
            jobs = [_get_job(state, name) for name in spec.target_jobs]
            if spec.action == "forget":
                _forget_jobs(state, jobs)
            else:
                _set_paused(state, jobs, spec.action == "pause")
            for job in jobs:
                state.add_audit_entry(spec.actor, spec.action, job.name, f"request {request.id}", spec.reason)
        elif ranges := _resolve_ranges(state, spec):
            _record_audit_entries(state, request, ranges)
            apply_ranges = _cancel_ranges if spec.action == "cancel" else _claim_ranges
            apply_ranges(state, request, ranges)
    except InputError as error:
        transition_request(request, "refused", str(error))
        state.add_audit_entry(
            spec.actor, spec.action, spec.job, f"request {request.id} was refused: {error}", spec.reason
        )
    if request.state == "pending":
        transition_request(request, "done")


def register_active_request(state: EngineState, record: Request, claimed_jobs: list[JobState]) -> ActiveRequest:
    """Return the in-memory object for `record`, with a claim expander for each of `claimed_jobs`."""
    request = state.requests[record.id] = ActiveRequest(record)
    if record.spec.action == "mark ok":
        state.mark_request_ids.add(record.id)
    if state.scope and state.scope.request_id == record.id:
        state.scope.priority = record.priority
    claim_expansion.create_expanders(state, request, claimed_jobs)
    if record.spec.max_parallel:
        state.dispatcher.limit_request(record.number, record.spec.max_parallel)
    return request


def _get_job(state: EngineState, name: str) -> JobState:
    if name not in state.jobs:
        raise InputError(f"the running scheduler has no job named {name!r}; is it reading the same jobs file?")
    return state.jobs[name]


def _resolve_ranges(state: EngineState, spec: RequestSpec) -> Ranges:
    ranges: Ranges = {}
    for instance_range in spec.spans:
        job = _get_job(state, instance_range.job)
        first, last = (
            job.timeline.find_at_or_after(instance_range.first).boundary,
            job.timeline.find_at_or_before(instance_range.last).boundary,
        )
        if first <= last:
            ranges.setdefault(job, []).append((first, last))
    return ranges


def _record_audit_entries(state: EngineState, request: Request, ranges: Ranges) -> None:
    for job, job_ranges in ranges.items():
        first, last = job.timeline.get_instance(job_ranges[0][0]).id, job.timeline.get_instance(job_ranges[-1][1]).id
        id_range = first if first == last else f"{first} to {last}{', with gaps' if len(job_ranges) > 1 else ''}"
        state.add_audit_entry(
            request.spec.actor, request.spec.action, job.name, f"{id_range} (request {request.id})", request.spec.reason
        )


def _claim_ranges(state: EngineState, record: Request, ranges: Ranges) -> None:
    is_single = record.spec.action == "run"
    # Later than every earlier request, even if the clock has been set back.
    state.metadata.last_priority_timestamp = max(state.metadata.last_priority_timestamp + 1, int(state.now * 1_000_000))
    record.priority = format_compete_priority(
        "single" if is_single else "rerun", state.metadata.last_priority_timestamp
    )
    record.number = state.allocate_sequence_number()
    record.total = _count_instances(ranges)
    if record.spec.repair:
        ranges = {job: unchanged.exclude_unfinished(job, job_ranges) for job, job_ranges in ranges.items()}
    transition_request(record, "open")
    request = register_active_request(state, record, [] if is_single else list(ranges))
    for job, job_ranges in ranges.items():
        for first, last in job_ranges:
            if is_single:
                for instance in job.timeline.list_between(first, last):
                    claim_expansion.expand_instance(state, job, instance)
                    acquire_signal(state, job, instance, record.priority, record.number, request)
            else:
                claim_expansion.claim_range(
                    state, job, RangeClaim(job.name, first, last, record.id, record.number, record.priority)
                )
        if not is_single:
            for owner in _find_executions_in_ranges(job, job_ranges):
                claim_expansion.expand_instance(state, job, owner.instance)
    if record.spec.repair and (excluded_count := record.total - _count_instances(ranges)):
        record_request_outcome(state, request, "discarded", excluded_count)


def _count_instances(ranges: Ranges) -> int:
    return sum(job.timeline.count_between(*job_range) for job, job_ranges in ranges.items() for job_range in job_ranges)


def _cancel_ranges(state: EngineState, record: Request, ranges: Ranges) -> None:
    spec = record.spec
    for job, job_ranges in ranges.items():
        for first, last in job_ranges:
            record.total += claim_expansion.cancel_claims(state, job, first, last, spec.request)
        for active in _find_executions_in_ranges(job, job_ranges):
            if spec.request in (None, active.record.request):
                cancel_execution(state, active, format_attribution(spec.actor, spec.reason))
                record.total += 1
    record.ok = record.total


def _find_executions_in_ranges(job: JobState, job_ranges: list[tuple[int, int]]) -> list[ActiveExecution]:
    boundaries = sorted(job.executions)
    return [
        job.executions[boundary]
        for first, last in job_ranges
        for boundary in boundaries[bisect_left(boundaries, first) : bisect_right(boundaries, last)]
    ]


def _set_paused(state: EngineState, jobs: list[JobState], paused: bool) -> None:
    for job in jobs:
        job.record.paused = paused
        state.changes.jobs[job.name] = job.record
        state.pending.evaluations.extend(job.executions.values())
    schedule_triggers.plan_fires(state)


def _forget_jobs(state: EngineState, jobs: list[JobState]) -> None:
    for job in jobs:
        if job.stopping or any(active.record.started_at is not None for active in job.executions.values()):
            raise InputError(f"{job.name} is still running; cancel it, or let it finish, before you forget it")
    for job in jobs:
        _cancel_forgotten_work(state, job)
    for job in jobs:
        incidents.discard_job_state(state, job.name)
        state.changes.forget_job(job.name)
        del state.jobs[job.name]
        job.signals.drop_cache()
        job.signals.extent = None
        state.dispatcher.forget_job(job.name)
    definition_reload.apply_definitions(state, state.definitions, {})
    if paused_jobs := [state.jobs[job.name] for job in jobs if job.record.paused and job.name in state.jobs]:
        _set_paused(state, paused_jobs, True)


def _cancel_forgotten_work(state: EngineState, job: JobState) -> None:
    for active in list(job.executions.values()):
        terminate_execution(state, active, "cancelled", "the job was forgotten")
    for claim in list(job.signals.claims.all):
        claim_expansion.remove_claimed_range(state, job, claim.first, claim.last)
        record_request_outcome(
            state, state.requests[claim.request], "cancelled", job.timeline.count_between(claim.first, claim.last)
        )
