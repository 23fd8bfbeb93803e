"""What an execution stores about its steps beyond its attempts: which of them did not run or succeed, and why."""

from typing import Literal

import msgspec
from msgspec import Struct

type OutcomeState = Literal["failed", "tolerated", "stopped", "skipped", "not_run"]
type StepReasonKind = Literal[
    "attempt_failed",
    "condition_false",
    "condition_error",
    "predecessors_skipped",
    "no_failure",
    "predecessor_failed",
    "earlier_failure",
    "stopped",
    "cleanup_timeout",
    "kept",
    "pending",
]

WARNING_PREFIX = "warning: "  # of the reason of an execution that is OK with a tolerated failure

_REASON_TEXTS: dict[str, str] = {
    "attempt_failed": "{detail}",
    "condition_false": "its `if` is false",
    "condition_error": "its `if` has an error: {detail}",
    "predecessors_skipped": "all its `after` steps were skipped",
    "no_failure": "it has `when: failure`, and no step that it waits for failed",
    "predecessor_failed": "it follows {step}, which failed",
    "earlier_failure": "the execution ended at the failure of {step}",
    "stopped": "the execution was stopped",
    "cleanup_timeout": "the clean-up steps exceeded `cleanup_timeout`",
    "kept": "it was completed before the resume",
    "pending": "it has not started yet",
}


class StepReason(Struct, frozen=True, omit_defaults=True):
    """Why a step did not run, or did not succeed."""

    kind: StepReasonKind
    step: str | None = None  # the other step that caused it
    detail: str | None = None

    def __str__(self) -> str:
        return _REASON_TEXTS[self.kind].format(step=self.step, detail=self.detail)


class StepOutcome(Struct, frozen=True):
    state: OutcomeState
    reason: StepReason


class StepProgress(Struct, omit_defaults=True):
    """The value of `Execution.step_progress`. Only a resume, or a job with step conditions, has one."""

    kept: list[str] = []  # the steps that a resume does not repeat
    outcomes: dict[str, StepOutcome] = {}  # of the steps that ended in any way but success, in that order
    checkpoint: str | None = None  # from which it started; clean-up steps need it after the signal has a new owner
    cleanup_seconds: float = 0.0  # the part of `cleanup_timeout` that was used before `cleanup_since`
    cleanup_since: float | None = None  # None while no clean-up step of a stopped run is in progress


def encode_progress(progress: StepProgress) -> str:
    """Return the stored form of `progress`."""
    return msgspec.json.encode(progress).decode()


def decode_progress(encoded: str | None) -> StepProgress:
    """Return the record that `encode_progress` stored, or an empty one for None."""
    return msgspec.json.decode(encoded, type=StepProgress) if encoded else StepProgress()
