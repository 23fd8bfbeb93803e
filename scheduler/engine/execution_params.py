"""The parameters of executions. Until it starts, an execution has only those that were set; then it has all."""

from tidegate.scheduler.engine.entities import ActiveExecution, ActiveRequest, JobState
from tidegate.scheduler.model.params import encode_params, resolve_params
from tidegate.signals.signal import Signal


def get_requested_params(job: JobState, request: ActiveRequest, old_signal: Signal | None) -> str | None:
    """Return the encoded parameters that `request` sets for an instance of `job`. A resume sets the previous ones."""
    spec, defaults = request.record.spec, job.record.definition.params
    if spec.action == "resume":
        return old_signal.params if old_signal else None
    return (
        encode_params({name: value for name, value in spec.params.items() if name in defaults}) if spec.params else None
    )


def discard_foreign_checkpoint(active: ActiveExecution, signal: Signal) -> None:
    """Remove the checkpoint of `signal` if its steps ran with other parameters than `active` will have."""
    if signal.checkpoint and _encode_all_params(active) != signal.params:
        signal.checkpoint = None


def record_params(active: ActiveExecution, signal: Signal) -> None:
    """Store every parameter of the starting `active`, so that no later edit of a default changes it or its resume."""
    active.record.params = signal.params = _encode_all_params(active)


def _encode_all_params(active: ActiveExecution) -> str | None:
    return encode_params(resolve_params(active.job.steps.job.params, active.record.params))
