"""Groups the ready executions of jobs with `batch`, and decides when a group cannot grow any further."""

from collections.abc import Iterator
from operator import attrgetter

from tidegate.scheduler.engine import batch_splitting, unchanged
from tidegate.scheduler.engine.claim_expansion import MAX_EXPANDED_PER_ITERATION, create_executions
from tidegate.scheduler.engine.dependency_waits import evaluate_execution
from tidegate.scheduler.engine.entities import ActiveExecution, FormingBatch, JobState
from tidegate.scheduler.engine.execution_transitions import dissolve_batch, set_execution_state
from tidegate.scheduler.engine.state import EngineState
from tidegate.scheduler.engine.step_dispatch import enqueue_executions
from tidegate.scheduler.model.batches import get_calendar_bounds, get_size_limit
from tidegate.scheduler.model.reasons import BATCH_GROWING_REASON, BATCH_SPLITTING_REASON
from tidegate.signals.schedule.instance import Instance

MAX_OPEN_FOR_BATCHES = 40_000  # a request with this many executions enlarges a batch only if it has nothing to run
MAX_CHANGED_PER_ITERATION = 10_000  # with this many changed executions, a batch is enlarged in the next iteration
_DEPTH_WEIGHT = 1 << 40  # exceeds any difference of two boundaries

# Why a batch may still grow: True for work in progress, or else the other batches that must run first.
type Prospect = bool | set[FormingBatch]


def form_batches(state: EngineState) -> bool:
    """Enlarge the batches, and queue those that are complete. Return whether another call is needed."""
    batches = state.batches
    forming_count = len(batches.forming)
    neighbors = {batch: _grow_batch(state, batch) for batch in list(batches.forming) if batch in batches.forming}
    has_changed = bool(batches.ready) or len(batches.forming) != forming_count
    for active in sorted(batches.ready, key=attrgetter("instance.boundary")):
        if active in batches.ready:
            batch = _create_batch(state, active)
            neighbors[batch] = _grow_batch(state, batch)
    if has_changed or state.pending.evaluations:
        return True

    prospects = {batch: _find_prospect(state, batch, neighbors[batch]) for batch in batches.forming}
    if complete := [batch for batch, prospect in prospects.items() if not prospect] or _find_deadlocked(prospects):
        for batch in complete:
            _enqueue_batch(state, batch)
        return True
    if stalled := [batch for batch in batches.forming if batch_splitting.is_stalled(state, batch)]:
        for batch in stalled:
            members = _close_batch(state, batch)
            batch_splitting.fail_unisolated(state, members, batch.split)
        return True
    for batch in batches.forming:
        is_suspended = batch_splitting.is_suspended(state, batch)
        while batch.unexplained:
            reason = BATCH_SPLITTING_REASON if is_suspended else BATCH_GROWING_REASON
            set_execution_state(state, batch.unexplained.pop(), "waiting", reason)
    return False


def _create_batch(state: EngineState, active: ActiveExecution) -> FormingBatch:
    rule = active.job.record.definition.batch
    assert rule is not None
    is_alone = batch_splitting.has_completed_steps(active) or (active.request and active.request.record.spec.no_batch)
    bounds = get_calendar_bounds(rule, active.job.timeline, active.instance)
    batch = FormingBatch(active, 1 if is_alone else get_size_limit(rule), bounds, batch_splitting.get_range(active))
    state.batches.forming[batch] = None
    _add_member(batch, active, state.batches.ready.pop(active))
    return batch


def _add_member(batch: FormingBatch, active: ActiveExecution, note: str | None) -> None:
    batch.members[active] = note
    batch.unexplained.append(active)
    active.forming_batch = batch
    if active.instance.boundary > batch.last.boundary:
        batch.last = active.instance
    elif active.instance.boundary < batch.first.boundary:
        batch.first = active.instance


def _grow_batch(state: EngineState, batch: FormingBatch) -> list[Instance]:
    """Add the adjacent ready executions, and queue `batch` if it is full. Return the neighbors that may yet join."""
    directions = (True, False) if batch.request and batch.request.record.spec.reverse else (False, True)
    neighbors = [neighbor for is_forward in directions if (neighbor := _grow_edge(state, batch, is_forward))]
    if len(batch.members) >= batch.size_limit and not batch_splitting.is_suspended(state, batch):
        _enqueue_batch(state, batch)
    return neighbors


def _grow_edge(state: EngineState, batch: FormingBatch, is_forward: bool) -> Instance | None:
    job, ready, split = batch.job, state.batches.ready, batch.split
    unit_start, unit_end = batch.calendar_bounds
    needs_itself = job.depends_on_itself
    while len(batch.members) < batch.size_limit:
        if is_forward:
            instance = job.timeline.find_after(batch.last.boundary)
            is_adjacent = instance.window_start == batch.last.boundary
        else:
            instance = job.timeline.find_before(batch.first.boundary)
            is_adjacent = instance.boundary == batch.first.window_start
        is_within_split = split is None or split.first <= instance.boundary <= split.last
        if not (is_adjacent and is_within_split and unit_start <= instance.window_start < unit_end):
            return None
        active = job.executions.get(instance.boundary)
        if active is None:
            return instance if _expand_neighbors(state, batch, instance, is_forward) else None
        if active.record.number != batch.number or active.record.state != "waiting":
            return None
        if not batch_splitting.can_join(active, split):
            return None
        if active.record.params != next(iter(batch.members)).record.params:  # a resume keeps each instance's own
            return None
        if other := active.forming_batch:
            if len(batch.members) + len(other.members) > batch.size_limit:
                return None
            del state.batches.forming[other]
            for member, note in other.members.items():
                _add_member(batch, member, note)
            continue
        if needs_itself and active not in ready and not _may_stay_unchanged(batch, active, is_forward):
            evaluate_execution(state, active, (batch.first.boundary, batch.last.boundary))
        if active not in ready:
            return instance
        _add_member(batch, active, ready.pop(active))
    return None


def _may_stay_unchanged(batch: FormingBatch, active: ActiveExecution, is_forward: bool) -> bool:
    """Return whether a repair can decide only after `batch` whether `active` must run, from a digest."""
    signal = batch.job.signals.get((batch.last if is_forward else batch.first).boundary)
    return bool(signal and signal.digest) and unchanged.can_clear(active)


def _expand_neighbors(state: EngineState, batch: FormingBatch, instance: Instance, is_forward: bool) -> bool:
    """Create the executions from `instance` on, if the batch's request claims it. Return whether it can still join."""
    job, request = batch.job, batch.request
    if request is None:
        return batch.number == state.schedules.catch_up_number
    claim = job.signals.claims.find_covering(instance.boundary)
    if claim is None or claim.number != batch.number or claim.cancelled:
        return False
    if len(state.changes.executions) >= MAX_CHANGED_PER_ITERATION:
        state.pending.expanders[request.expanders[job.name]] = None  # so that another iteration follows
    elif len(request.executions) < MAX_OPEN_FOR_BATCHES or not request.active_count:
        # At most doubling bounds the executions that are created and turn out not to be ready.
        member_count = len(batch.members)
        limit = min(batch.size_limit - member_count, max(member_count, MAX_EXPANDED_PER_ITERATION))
        first, last = (instance.boundary, claim.last) if is_forward else (claim.first, instance.boundary)
        instances = job.timeline.list_limited(first, last, min(limit, MAX_CHANGED_PER_ITERATION), not is_forward)
        unit_start, unit_end = batch.calendar_bounds
        create_executions(state, job, claim, [item for item in instances if unit_start <= item.window_start < unit_end])
    return True


def _find_prospect(state: EngineState, batch: FormingBatch, neighbors: list[Instance]) -> Prospect:
    """Follow what `neighbors` wait for, within the batch's own request or catch-up."""
    if batch_splitting.is_suspended(state, batch):
        return True
    if neighbors and batch.number == state.schedules.catch_up_number:
        return True
    executions = [batch.job.executions.get(instance.boundary) for instance in neighbors]
    if any(active is None for active in executions):
        return True  # its expansion has been postponed
    awaited_batches: set[FormingBatch] = set()
    visited: set[ActiveExecution | JobState] = set()
    stack: list[Iterator[ActiveExecution | None]] = [iter(executions)]
    while stack:
        if (active := next(stack[-1], None)) is None:
            stack.pop()
            continue
        if active in visited or active.record.number != batch.number:
            continue
        visited.add(active)
        if active.forming_batch:
            awaited_batches.add(active.forming_batch)
            continue
        if _is_progressing(active):
            return True
        for job, boundary in active.watching:
            if upstream := job.executions.get(boundary):
                stack.append(iter([upstream]))
            elif batch.request and job not in visited:
                claim = job.signals.claims.find_covering(boundary)
                if claim and claim.number == batch.number and not claim.cancelled:
                    # It is expanded when the job's open executions have made room.
                    if batch.request.expanders[job.name] in state.pending.expanders:
                        return True
                    visited.add(job)
                    stack.append(iter(job.executions.values()))
    return awaited_batches - {batch}


def _is_progressing(active: ActiveExecution) -> bool:
    return (
        active.record.state != "waiting"
        or active.instance.boundary in active.job.stopping
        or "checking" in (active.condition_states or {}).values()
    )


def _find_deadlocked(prospects: dict[FormingBatch, Prospect]) -> list[FormingBatch]:
    """Return one batch of a cycle in which each waits for another to run, or an empty list if there is no cycle."""
    blocked = {batch: prospect for batch, prospect in prospects.items() if isinstance(prospect, set)}
    while released := [batch for batch, awaited in blocked.items() if not awaited <= blocked.keys()]:
        for batch in released:
            del blocked[batch]
    if not blocked:
        return []
    batch, visited = next(iter(blocked)), set()
    while batch not in visited:
        visited.add(batch)
        batch = next(other for other in blocked if other in blocked[batch])
    return [batch]


def _close_batch(state: EngineState, batch: FormingBatch) -> list[ActiveExecution]:
    dissolve_batch(state, batch)
    return sorted(batch.members, key=attrgetter("instance.boundary"))


def _enqueue_batch(state: EngineState, batch: FormingBatch) -> None:
    members = _close_batch(state, batch)
    split = batch.split and batch_splitting.assign_ordinal(state, batch, batch.split)
    run = enqueue_executions(state, members, None, split.depth * _DEPTH_WEIGHT if split else 0)
    run.split = split
    if split:
        batch_splitting.get_progress(state, members[0], split).runs.append(run)
    for active, note in batch.members.items():
        active.record.reason = note
    _raise_expansion_limit(state, batch)


def _raise_expansion_limit(state: EngineState, batch: FormingBatch) -> None:
    """Keep enough executions open for as many batches of this size as can run at once."""
    if batch.request and (expander := batch.request.expanders.get(batch.job.name)):
        slots = state.settings.slots
        required_count = 2 * len(batch.members) * min(batch.job.record.definition.parallel or slots, slots)
        limit = min(required_count, MAX_OPEN_FOR_BATCHES // len(batch.request.expanders))
        if limit > expander.limit:
            expander.limit = limit
            state.pending.expanders[expander] = None
