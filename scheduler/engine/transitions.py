"""The allowed state transitions of executions, steps and requests."""

from typing import Literal

from tidegate.scheduler.model.records import Execution, ExecutionState, Request

type StepState = Literal[
    "pending", "ready", "running", "retrying", "succeeded", "failed", "stopped", "tolerated", "skipped", "not_run"
]
type RequestState = Literal["open", "blocked", "done", "refused"]

# Each table maps a state to its allowed successors. A state that is not a key is final.
EXECUTION_TRANSITIONS: dict[str, set[ExecutionState]] = {
    # To "waiting" when its reason changes, to "ok" by a mark, and to "unchanged" by a repair.
    "waiting": {"waiting", "queued", "ok", "unchanged", "failed", "cancelled", "skipped", "superseded", "discarded"},
    # To "queued" in a recovery, and to "failed" if an upstream is run again after `max_wait` has expired.
    "queued": {"waiting", "queued", "running", "failed", "cancelled", "superseded"},
    # To "waiting" if its batch is split, or is stopped because of another member.
    "running": {"waiting", "ok", "failed", "cancelled", "superseded"},
}
STEP_TRANSITIONS: dict[str, set[StepState]] = {
    # To "succeeded" or "tolerated" if a resume keeps it.
    "pending": {"ready", "skipped", "not_run", "succeeded", "tolerated"},
    # To "skipped", "failed" or "tolerated" by its `if`, and to "stopped" before a retry.
    "ready": {"running", "skipped", "failed", "tolerated", "not_run", "stopped"},
    "running": {"succeeded", "ready", "retrying", "failed", "tolerated", "stopped"},  # to "ready" for a retry at once
    "retrying": {"ready", "stopped"},
}
REQUEST_TRANSITIONS: dict[str, set[RequestState]] = {
    "pending": {"open", "done", "refused"},
    "open": {"blocked", "done"},
    "blocked": {"open", "done"},
}


class InvalidTransitionError(RuntimeError):
    """A defect in the engine. The iteration must not be committed."""

    def __init__(self, subject: str, old_state: str, new_state: str, context: object) -> None:
        super().__init__(f"invalid transition of {subject} from {old_state!r} to {new_state!r}: {context}")


def transition_execution(record: Execution, new_state: ExecutionState) -> None:
    """Set the state of `record`, or raise InvalidTransitionError."""
    if new_state not in EXECUTION_TRANSITIONS.get(record.state, ()):
        raise InvalidTransitionError(f"execution {record.job_id} {record.instance_id}", record.state, new_state, record)
    record.state = new_state


def transition_request(record: Request, new_state: RequestState, message: str | None = None) -> None:
    """Set the state and the message of `record`, or raise InvalidTransitionError."""
    if new_state not in REQUEST_TRANSITIONS.get(record.state, ()):
        raise InvalidTransitionError(f"request {record.id}", record.state, new_state, record)
    record.state, record.message = new_state, message
