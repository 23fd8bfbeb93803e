"""Decides from the `digest` outputs whether a run changed its instance's result, and who read it during the run."""

from collections.abc import Mapping

from tidegate.dependency.resolution import get_dependent_instances, get_required_instances
from tidegate.scheduler.engine.entities import ActiveExecution
from tidegate.scheduler.engine.state import EngineState
from tidegate.scheduler.model.job_catalog import compute_digest
from tidegate.signals.signal import Signal

DIGEST_OUTPUT = "digest"


def combine_digests(outputs: Mapping[str, Mapping[str, str]], instance_id: str, is_batch: bool) -> str | None:
    """Return a hash of the digests that the steps in `outputs` gave for `instance_id`, or None if it is unknown.

    It is unknown if no step gave one, or if any step gave an empty one or one for a whole batch of several instances.
    """
    key = f"{instance_id}:{DIGEST_OUTPUT}"
    digests = {}
    for step, values in outputs.items():
        if key in values:
            digests[step] = values[key]
        elif DIGEST_OUTPUT in values:
            digests[step] = "" if is_batch else values[DIGEST_OUTPUT]
    return compute_digest(digests) if digests and all(map(str.strip, digests.values())) else None


def record_start(state: EngineState, active: ActiveExecution, signal: Signal, is_resume: bool) -> None:
    """Invalidate the digest of `signal` until `active` succeeds, and record the reads that overlap a rewrite."""
    signal.previous_digest, signal.digest = signal.digest, None
    if not is_resume:
        signal.overlapped_stamps = None
    if signal.previous_digest:
        _record_running_dependents(state, active, signal)
    ignores_dependencies = active.request is not None and active.request.record.spec.ignore_deps
    for edge, upstream in active.job.upstream:
        if not (ignores_dependencies or edge.rule.need or edge.rule.cutoff):
            continue  # every instance that this edge requires is OK
        for instance in get_required_instances(edge, active.instance, state.signal_cache):
            other, owner = upstream.signals.get(instance.boundary), upstream.executions.get(instance.boundary)
            # An upstream without a digest gets a new `changed_stamp` when it becomes OK, so it needs no record.
            if (
                other
                and (other.digest or other.previous_digest)
                and upstream.signals.get_state(instance.boundary) != "ok"
                and not (owner and owner.step_run is active.step_run)
            ):
                signal.add_overlap(other)


def record_result(active: ActiveExecution, signal: Signal) -> bool:
    """Store the digest of the completed execution `active`. Return whether it equals the digest before its start."""
    previous_digest, signal.previous_digest = signal.previous_digest, None
    if run := active.step_run:
        if run.steps.outputs and signal.status == "OK" and not run.steps.has_tolerated_failure:
            signal.digest = combine_digests(
                run.steps.outputs, active.instance.id, bool(run.batch and run.batch.size > 1)
            )
    elif (
        active.request
        and active.request.record.spec.action in ("mark ok", "mark failed")
        and signal.state != "cancelled"
    ):
        signal.digest = signal.overlapped_stamps = None
    return previous_digest is not None and previous_digest == signal.digest


def _record_running_dependents(state: EngineState, active: ActiveExecution, signal: Signal) -> None:
    for edge, job in active.job.downstream:
        for instance in get_dependent_instances(edge, active.instance, state.signal_cache) if job.executions else ():
            owner = job.executions.get(instance.boundary)
            is_reading = owner and owner.record.state == "running" and owner.step_run is not active.step_run
            if is_reading and (dependent := job.signals.get(instance.boundary)):
                dependent.add_overlap(signal)
                state.save_signal(dependent)
