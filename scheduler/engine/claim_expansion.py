"""Claims become executions incrementally, so a request of any size needs little memory and delays no iteration."""

from collections.abc import Iterable, Iterator
from itertools import chain, dropwhile

from msgspec.structs import replace

from tidegate.dependency.readiness import Candidate, check_readiness
from tidegate.dependency.resolution import get_required_instances
from tidegate.scheduler.engine.entities import ActiveExecution, ActiveRequest, ClaimExpander, JobState
from tidegate.scheduler.engine.execution_transitions import complete_execution, get_owned_signal, record_request_outcome
from tidegate.scheduler.engine.ownership import acquire_signal
from tidegate.scheduler.engine.state import EngineState
from tidegate.scheduler.model.formatting import format_attribution
from tidegate.scheduler.model.records import MARK_ACTIONS
from tidegate.signals.claims import RangeClaim
from tidegate.signals.priority import parse_stamp
from tidegate.signals.schedule.instance import Instance
from tidegate.signals.schedule.timeline import FOREVER

MAX_EXPANDED_PER_ITERATION = 1000
MAX_OPEN_PER_JOB = 1000
MAX_OPEN_PER_REQUEST = 20_000
MAX_BLOCKED_FACTOR = 4  # times the initial limit of an expander


def create_expanders(state: EngineState, request: ActiveRequest, jobs: list[JobState]) -> None:
    """Give `request` a pending expander for each of `jobs`."""
    for job in jobs:
        limit = max(min(MAX_OPEN_PER_JOB, MAX_OPEN_PER_REQUEST // len(jobs)), 4 * state.settings.slots // len(jobs), 2)
        expander = request.expanders[job.name] = ClaimExpander(request, job, limit, MAX_BLOCKED_FACTOR * limit)
        state.pending.expanders[expander] = None


def claim_range(state: EngineState, job: JobState, new_claim: RangeClaim) -> None:
    """Add `new_claim`, which supersedes the parts of older claims that it overlaps."""
    for old_claim in job.signals.claims.list_within(new_claim.first, new_claim.last):
        if not old_claim.cancelled:
            id_range = (
                f"{job.timeline.get_instance(old_claim.first).id} to {job.timeline.get_instance(old_claim.last).id}"
            )
            detail = f"request {old_claim.request} was superseded by request {new_claim.request} for {id_range}"
            state.add_audit_entry("scheduler", "superseded", job.name, detail)
        instance_count = job.timeline.count_between(old_claim.first, old_claim.last)
        record_request_outcome(
            state,
            state.requests[old_claim.request],
            "cancelled" if old_claim.cancelled else "superseded",
            instance_count,
        )
    _replace_claim(state, job, new_claim)
    job.revision += 1
    state.pending.invalidated_jobs[job] = None


def cancel_claims(state: EngineState, job: JobState, first: int, last: int, request_id: int | None) -> int:
    """Cancel the claims from `first` to `last`, of one request or of all. Return the number of instances."""
    instance_count = 0
    for old_claim in job.signals.claims.list_within(first, last):
        if not old_claim.cancelled and request_id in (None, old_claim.request):
            _replace_claim(state, job, replace(old_claim, cancelled=True))
            instance_count += job.timeline.count_between(old_claim.first, old_claim.last)
            state.pending.expanders[state.requests[old_claim.request].expanders[job.name]] = None
            job.revision += 1
            state.pending.invalidated_jobs[job] = None
    return instance_count


def remove_claimed_range(state: EngineState, job: JobState, first: int, last: int) -> None:
    """Remove the boundaries from `first` to `last` from the claims of `job`."""
    removed_claims, remaining_claims = job.signals.claims.remove_range(first, last, job.timeline)
    for old_claim in removed_claims:
        state.changes.claims[job.name, old_claim.first] = None
    for claim in remaining_claims:
        state.changes.claims[job.name, claim.first] = claim


def expand_instance(state: EngineState, job: JobState, instance: Instance) -> None:
    """Create the execution of `instance` now, if it is claimed, because another operation needs it."""
    if job.signals.claims.all and (covering := job.signals.claims.find_covering(instance.boundary)):
        create_executions(state, job, covering, [instance])


def expand_required_marks(state: EngineState, active: ActiveExecution) -> bool:
    """Apply the claimed `mark ok` of each instance that `active` needs, and return whether there was any.

    A mark counts from its acceptance, so an execution that started without it would never become stale.
    """
    has_expanded = False
    for edge, upstream in active.job.upstream:
        for instance in get_required_instances(edge, active.instance, state.signal_cache):
            claim = upstream.signals.claims.find_covering(instance.boundary)
            if claim and not claim.cancelled and claim.request in state.mark_request_ids:
                create_executions(state, upstream, claim, [instance])
                has_expanded = True
    return has_expanded


def expand_pending_claims(state: EngineState) -> None:
    """Create executions for the pending expanders, up to MAX_EXPANDED_PER_ITERATION."""
    budget = MAX_EXPANDED_PER_ITERATION
    while state.pending.expanders and budget > 0:
        expander = next(iter(state.pending.expanders))
        del state.pending.expanders[expander]
        state.pending.needs_liveness_check = True
        job, request = expander.job, expander.request
        reverse = request.record.spec.reverse
        capacity = min(budget, expander.limit - expander.open_count)
        own_claims = _filter_own_claims(
            expander, reversed(job.signals.claims.all) if reverse else job.signals.claims.all
        )
        claim = next(own_claims, None)
        if claim is None:
            request.expanders.pop(job.name, None)
        elif capacity <= 0:
            # A cancelled claim leaves nothing in memory, so it needs no capacity.
            claim = next((other for other in chain([claim], own_claims) if other.cancelled), None)
        if claim:
            limit = budget if claim.cancelled else capacity
            instances = job.timeline.list_limited(claim.first, claim.last, limit, reverse)
            create_executions(state, job, claim, instances)
            budget -= len(instances)
            state.pending.expanders[expander] = None
        elif expander.search_from is not None:
            budget -= _search_ready_instances(state, expander, expander.search_from, budget)


def expand_past_blocked_executions(state: EngineState, expander: ClaimExpander) -> bool:
    """Let `expander` go past its blocked executions to later instances. Return False if none can have become ready."""
    job = expander.job
    # Only an execution can time out, check a condition, or start under `need`.
    needs_executions = job.has_timed_waits or any(edge.rule.need for edge, _ in job.upstream)
    revision = job.revision + sum(upstream.revision for _, upstream in job.upstream)
    if expander.open_count < expander.max_blocked or needs_executions:
        expander.limit = max(expander.limit, 2 * expander.open_count)
    elif expander.search_from is None:
        if expander.searched_revision == revision:
            return False
        expander.search_from, expander.searched_revision = -FOREVER, revision
    state.pending.expanders[expander] = None
    return True


def _search_ready_instances(state: EngineState, expander: ClaimExpander, first: int, limit: int) -> int:
    """Scan up to `limit` claimed instances, and expand them from the first ready one. Return the number scanned."""
    job = expander.job
    claim = next(_filter_own_claims(expander, job.signals.claims.iter_from(first)), None)
    if claim is None or job.blocked_reason:
        expander.search_from = None
        return 0
    instances = job.timeline.list_limited(claim.first, claim.last, limit)
    expander.search_from = job.timeline.find_after(instances[-1].boundary).boundary
    if from_first_ready := list(dropwhile(lambda instance: _is_blocked(state, expander, instance), instances)):
        create_executions(state, job, claim, from_first_ready)
    else:
        state.pending.expanders[expander] = None
    return len(instances)


def _is_blocked(state: EngineState, expander: ClaimExpander, instance: Instance) -> bool:
    candidate = Candidate(expander.job.name, instance, ignore_deps=expander.request.record.spec.ignore_deps)
    return bool(check_readiness(state.graph, state.signal_cache, candidate).waits)


def _filter_own_claims(expander: ClaimExpander, claims: Iterable[RangeClaim]) -> Iterator[RangeClaim]:
    return (claim for claim in claims if claim.request == expander.request.record.id)


def _replace_claim(state: EngineState, job: JobState, new_claim: RangeClaim) -> None:
    remove_claimed_range(state, job, new_claim.first, new_claim.last)
    job.signals.claims.add(new_claim)
    state.changes.claims[job.name, new_claim.first] = new_claim


def create_executions(state: EngineState, job: JobState, claim: RangeClaim, instances: list[Instance]) -> None:
    """Create the executions of `instances`, which are consecutive and within `claim`."""
    remove_claimed_range(state, job, *sorted((instances[0].boundary, instances[-1].boundary)))
    request = state.requests[claim.request]
    spec = request.record.spec
    for instance in instances:
        if claim.cancelled and job.signals.get(instance.boundary):
            record_request_outcome(state, request, "cancelled")
            continue
        active = acquire_signal(state, job, instance, claim.priority, claim.number, request)
        assert active is not None, "a claim is the latest re-run of its instances"
        if claim.cancelled:
            complete_execution(state, active, "cancelled", "cancelled before it was queued")
        elif spec.action in MARK_ACTIONS:
            _set_mark_stamp(state, active)
            complete_execution(
                state,
                active,
                "ok" if spec.action == "mark ok" else "failed",
                f"marked {format_attribution(spec.actor, spec.reason)}",
            )


def _set_mark_stamp(state: EngineState, active: ActiveExecution) -> None:
    """Date a mark from the acceptance of its request, in whichever iteration its instance is expanded."""
    job, signal = active.job, get_owned_signal(active)
    signal.started_stamp = parse_stamp(active.record.priority)
    signal.version, signal.started_at = job.record.definition.version, None
    signal.outdated = signal.started_before(state.metadata.last_priority_timestamp) and any(
        (upstream_signal := upstream.signals.get(instance.boundary))
        and signal.started_before(upstream_signal.changed_stamp)
        for edge, upstream in job.upstream
        for instance in get_required_instances(edge, active.instance, state.signal_cache)
    )
    job.last_started_boundary = max(job.last_started_boundary, signal.boundary)
