"""The start and the end of a batch's run, and the breadth-first splitting of one that fails."""

from functools import lru_cache
from itertools import dropwhile

import msgspec
from msgspec.structs import replace

from tidegate.scheduler.engine.entities import ActiveExecution, FormingBatch, SplitProgress, StepRun
from tidegate.scheduler.engine.execution_transitions import (
    complete_execution,
    get_owned_signal,
    requeue_members,
    set_batch,
)
from tidegate.scheduler.engine.state import EngineState
from tidegate.scheduler.model.batches import BatchRecord, SplitRange
from tidegate.scheduler.model.outputs import collect_member_failures
from tidegate.scheduler.model.step_graph import Checkpoint
from tidegate.signals.signal import Result


def get_range(active: ActiveExecution) -> SplitRange | None:
    """Return the part of a failed batch to which `active` is confined, by its own split or by the one it resumes."""
    if active.batch:
        return active.batch.split
    checkpoint = _get_checkpoint(active)
    return checkpoint.split if checkpoint else None


def has_completed_steps(active: ActiveExecution) -> bool:
    """Return whether `active` resumes after steps that succeeded for it alone, so that it must run alone."""
    checkpoint = _get_checkpoint(active)
    return bool(checkpoint and checkpoint.done)


def can_join(active: ActiveExecution, split: SplitRange | None) -> bool:
    """Return whether `active` may be a member of a batch that is confined to `split`."""
    own_range = get_range(active)
    if own_range is None or split is None:
        return own_range is split and not has_completed_steps(active)
    return (own_range.root, own_range.first, own_range.last) == (split.root, split.first, split.last)


def get_progress(state: EngineState, member: ActiveExecution, split: SplitRange) -> SplitProgress:
    """Return the state that all parts of the failed batch share, after updating it with what `split` records."""
    splits, number = state.batches.splits, member.record.number
    if number not in splits:
        open_numbers = {active.record.number for job in state.jobs.values() for active in job.executions.values()}
        open_numbers.update(request.record.number for request in state.requests.values())
        for finished_number in splits.keys() - open_numbers:
            del splits[finished_number]
    progress = splits.setdefault(number, {}).setdefault((member.job.name, split.root), SplitProgress())
    progress.last_ordinal = max(progress.last_ordinal, split.ordinal)
    progress.has_succeeded |= split.has_succeeded
    return progress


def assign_ordinal(state: EngineState, batch: FormingBatch, split: SplitRange) -> SplitRange:
    """Return `split`, the range of `batch`, with an ordinal. A range that a resume continues has none at first."""
    progress = get_progress(state, next(iter(batch.members)), split)
    if not split.ordinal:
        if split.first not in progress.resumed_ordinals:
            progress.resumed_ordinals[split.first] = progress.last_ordinal = progress.last_ordinal + 1
        split = replace(split, ordinal=progress.resumed_ordinals[split.first])
    return replace(split, has_succeeded=progress.has_succeeded)


def is_suspended(state: EngineState, batch: FormingBatch) -> bool:
    """Return whether `batch` is beyond the run limit of its split, and may run only after another part succeeds."""
    if batch.split is None:
        return False
    split = assign_ordinal(state, batch, batch.split)
    return split.ordinal > split.run_limit and not split.has_succeeded


def is_stalled(state: EngineState, batch: FormingBatch) -> bool:
    """Return whether `batch` is suspended, and no other part of its split is left that could succeed."""
    if batch.split is None or not is_suspended(state, batch):
        return False
    progress = get_progress(state, next(iter(batch.members)), batch.split)
    progress.runs = [run for run in progress.runs if run.executions]
    return not progress.runs and not any(
        other.split and (other.job, other.number, other.split.root) == (batch.job, batch.number, batch.split.root)
        for other in state.batches.forming
        if not is_suspended(state, other)
    )


def fail_unisolated(state: EngineState, members: list[ActiveExecution], split: SplitRange | None) -> None:
    """Fail the `members` of the suspended range `split`, with a checkpoint from which a resume goes on splitting."""
    assert split is not None
    checkpoint = _encode_checkpoint(members[0].record.priority, split)
    reason = f"not isolated: no part of its batch of {split.root_size:,} succeeded in {split.run_limit} runs"
    for active in members:
        get_owned_signal(active).checkpoint = checkpoint
        complete_execution(state, active, "failed", reason)


def begin_run(state: EngineState, run: StepRun) -> None:
    """Record in each member of `run` that it is part of that run."""
    members = run.executions
    earlier_batches = {active.batch for active in members if active.batch}
    first = members[0].instance.boundary
    batch = BatchRecord(
        first,
        members[-1].instance.boundary,
        len(members),
        min([first, *(earlier.earliest for earlier in earlier_batches)]),
        max((earlier.prior_attempts for earlier in earlier_batches), default=0),
        run.split,
    )
    set_batch(state, members, batch)
    attach_batch(state, run, batch)
    run.steps.started_count = batch.prior_attempts


def attach_batch(state: EngineState, run: StepRun, batch: BatchRecord) -> None:
    """Make `run` the run that `batch` describes, as it begins or is recovered."""
    run.batch, run.split = batch, batch.split
    if batch.size > 1:
        # A resume may group the members differently, so it skips no step.
        run.checkpoint = _encode_checkpoint(run.steps.origin, batch.split)
    if batch.split and run not in (runs := get_progress(state, run.executions[0], batch.split).runs):
        runs.append(run)


def end_run(state: EngineState, run: StepRun, result: Result) -> None:
    """Give `result` to each member of `run` that has no failure of its own, or split a failed run of several."""
    members = run.executions.copy()
    if result == "failed" and len(members) > 1 and not run.is_lost and run.steps.graph.job.batch_split:
        _split_run(state, run, members)
        return
    first = members[0]
    failures = _list_member_failures(run)
    has_inner_dependencies = result == "ok" and len(members) > 1 and first.job.depends_on_itself
    signals = map(get_owned_signal, members) if has_inner_dependencies else ()
    current_signals = [signal for signal in signals if not signal.outdated]
    run.is_active = False
    run.executions.reverse()  # each member is then removed from the end
    for active in members:
        reason = failures.get(active.instance.id)
        complete_execution(state, active, "failed" if reason else result, reason or active.record.reason)
    # The members were produced together, so they do not make each other stale.
    for signal in current_signals:
        signal.outdated, signal.started_stamp = False, state.metadata.last_priority_timestamp
    if result == "ok" and run.split and len(failures) < len(members):
        _record_success(state, first, run.split)


def _list_member_failures(run: StepRun) -> dict[str, str]:
    """Return the failures that the steps reported, and those of the later members in a job that depends on itself."""
    failures = collect_member_failures(run.steps.outputs)
    if failures and run.executions[0].job.depends_on_itself:
        first_failed, *later = dropwhile(lambda active: active.instance.id not in failures, run.executions)
        for active in later:
            failures.setdefault(active.instance.id, f"it follows {first_failed.instance.id}, which failed in its batch")
    return failures


def _split_run(state: EngineState, run: StepRun, members: list[ActiveExecution]) -> None:
    first, last = members[0], members[-1]
    root = first.instance.boundary
    split = run.split or SplitRange(root, len(members), root, last.instance.boundary, depth=0, ordinal=1)
    progress = get_progress(state, first, split)
    requeue_members(state, run, f"its batch of {len(members):,} failed and was split: {first.record.reason}")
    middle = (len(members) + 1) // 2
    for half in (members[:middle], members[middle:]):
        progress.last_ordinal += 1
        half_range = replace(
            split,
            first=half[0].instance.boundary,
            last=half[-1].instance.boundary,
            depth=split.depth + 1,
            ordinal=progress.last_ordinal,
            has_succeeded=progress.has_succeeded,
        )
        assert half[0].batch is not None
        set_batch(state, half, replace(half[0].batch, split=half_range))


def _record_success(state: EngineState, member: ActiveExecution, split: SplitRange) -> None:
    """Lift the run limit of the split, also in the stored records of its unfinished members."""
    progress = get_progress(state, member, split)
    if progress.has_succeeded:
        return
    progress.has_succeeded = True
    members_by_batch: dict[BatchRecord, list[ActiveExecution]] = {}
    for active in member.job.executions.values():
        if active.batch and active.record.number == member.record.number:
            members_by_batch.setdefault(active.batch, []).append(active)
    for batch, members in members_by_batch.items():
        if batch.split and batch.split.root == split.root:
            set_batch(state, members, replace(batch, split=replace(batch.split, has_succeeded=True)))


def _get_checkpoint(active: ActiveExecution) -> Checkpoint | None:
    if active.request is None or active.request.record.spec.action != "resume":
        return None
    signal = get_owned_signal(active)
    return _decode_checkpoint(signal.checkpoint) if signal.checkpoint and not signal.outdated else None


@lru_cache(maxsize=64)
def _decode_checkpoint(checkpoint_json: str) -> Checkpoint:
    return msgspec.json.decode(checkpoint_json, type=Checkpoint)


def _encode_checkpoint(origin: str, split: SplitRange | None) -> str:
    resumed_range = split and replace(split, ordinal=0, has_succeeded=False)
    return msgspec.json.encode(Checkpoint(origin, [], split=resumed_range)).decode()
