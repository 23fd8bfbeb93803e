"""Ends the unfinished work that the other name's work supersedes, before two histories are merged."""

from tidegate.scheduler.engine import claim_expansion
from tidegate.scheduler.engine.cleanup import needs_cleanup
from tidegate.scheduler.engine.execution_transitions import complete_execution, record_request_outcome
from tidegate.scheduler.engine.ownership import supersede_execution
from tidegate.scheduler.engine.state import EngineState
from tidegate.scheduler.model.job_renames import is_old_signal_kept
from tidegate.scheduler.model.records import Rename


def resolve_conflicts(state: EngineState, rename: Rename) -> None:
    """Leave each instance with at most one claim or open execution under the two names."""
    old_job, new_job = state.jobs[rename.old_name], state.jobs.get(rename.new_name)
    if new_job is None or (recorded := new_job.signals.get_recorded_extent()) is None:
        return
    for claim in old_job.signals.claims.list_within(*recorded):
        claim_expansion.remove_claimed_range(state, old_job, claim.first, claim.last)
        record_request_outcome(
            state, state.requests[claim.request], "superseded", old_job.timeline.count_between(claim.first, claim.last)
        )
    for active in list(old_job.executions.values()):
        claim_expansion.expand_instance(state, new_job, active.instance)
    conflicts = []
    for boundary in sorted(old_job.executions.keys() | new_job.executions.keys()):
        old_signal, new_signal = old_job.signals.get(boundary), new_job.signals.get(boundary)
        if old_signal and new_signal:
            superseded_job, kept_signal = (
                (new_job, old_signal) if is_old_signal_kept(old_signal, new_signal) else (old_job, new_signal)
            )
            if owner := superseded_job.executions.get(boundary):
                conflicts.append((owner, kept_signal))
    is_postponed = has_conflicting_attempts(state, rename) or any(
        owner.step_run and (owner.step_run.attempt_keys or needs_cleanup(owner.step_run)) for owner, _ in conflicts
    )
    for owner, kept_signal in conflicts:
        if is_postponed:
            # Its signal stays under its own name until the merge, and must not be INITED without an owner.
            complete_execution(state, owner, "cancelled", f"replaced by {kept_signal.execute_id} in a rename")
        else:
            supersede_execution(state, owner, kept_signal)


def has_conflicting_attempts(state: EngineState, rename: Rename) -> bool:
    """Return whether a superseded attempt is still running for an instance that both names have."""
    old_job, new_job = state.jobs.get(rename.old_name), state.jobs.get(rename.new_name)
    if old_job is None or new_job is None:
        return False
    pairs = (old_job, new_job), (new_job, old_job)
    return any(
        other.signals.get(boundary) or boundary in other.stopping for job, other in pairs for boundary in job.stopping
    )
