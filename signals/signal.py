"""The record of an instance's state, and the rules for which execution may change it."""

from typing import Literal, NamedTuple

from msgspec import Struct

from tidegate.signals.priority import get_priority_kind

Status = Literal["INITED", "OK", "FAILED"]
Result = Literal["ok", "failed", "cancelled", "skipped"]


class Signal(Struct, gc=False):
    """The five public fields of the signal, followed by state that must survive the pruning of executions."""

    job_id: str
    instance_id: str
    execute_id: str
    compete_priority: str
    status: Status
    boundary: int
    window_start: int
    state: Result | Literal["open"] = "open"
    outdated: bool = False  # caches whether `is_outdated_by` holds for an instance that it needs
    resume_step: str | None = None
    checkpoint: str | None = None  # JSON: the steps that a resume may skip
    # Values of the store's logical clock, `last_priority_timestamp`. They depend on no definition.
    started_stamp: int | None = None  # when it last started from its first step, or was marked
    changed_stamp: int | None = None  # when its result last changed, by a mark or a run without the previous digest
    digest: str | None = None  # identifies the result; None from the start of a run until it succeeds with one
    previous_digest: str | None = None  # during a run, the `digest` at its start
    # The `changed_stamp` of each upstream with a digest that was not OK at some time during the last run.
    overlapped_stamps: str | None = None
    version: int = 1  # of its job, when it last started from its first step or was marked
    started_at: float | None = None  # UTC seconds of that start; None after a mark
    params: str | None = None  # JSON: the parameters of its execution, which a resume keeps

    def copy_staleness_from(self, other: Signal) -> None:
        """Copy the fields that describe the last start and its result from `other`."""
        self.version, self.started_at = other.version, other.started_at
        self.outdated, self.started_stamp, self.changed_stamp = other.outdated, other.started_stamp, other.changed_stamp
        self.digest, self.overlapped_stamps = other.digest, other.overlapped_stamps

    def add_overlap(self, upstream: Signal) -> None:
        """Record that this instance ran while `upstream` was not OK, so that even the same digest outdates it."""
        if not has_stamp(self.overlapped_stamps, upstream.changed_stamp):
            self.overlapped_stamps = f"{self.overlapped_stamps or ','}{upstream.changed_stamp},"

    def is_outdated_by(self, changed_stamp: int | None) -> bool:
        """Return whether the last run may have read other data than the upstream result with `changed_stamp`."""
        return self.started_before(changed_stamp) or has_stamp(self.overlapped_stamps, changed_stamp)

    def started_before(self, stamp: int | None) -> bool:
        """Return whether the instance last started before the logical time `stamp`."""
        return self.started_stamp is not None and stamp is not None and self.started_stamp < stamp


class Stamps(NamedTuple):
    """The fields of a `Signal` that order it among others."""

    boundary: int
    window_start: int
    started_stamp: int | None
    changed_stamp: int | None
    outdated: bool
    overlapped_stamps: str | None

    @classmethod
    def from_signal(cls, signal: Signal) -> Stamps:
        """Return the fields of `signal` that determine staleness."""
        return cls._make(getattr(signal, name) for name in cls._fields)


def has_stamp(stamps: str | None, stamp: int | None) -> bool:
    """Return whether `stamps`, in the format `,12,34,`, contains `stamp`."""
    return stamps is not None and f",{stamp}," in stamps


def format_execute_id(job: str, instance_id: str, number: int) -> str:
    """Return an execution's ID. `number` counts requests and fires, so it orders an instance's executions."""
    return f"{job}-{instance_id}-{number}"


def can_acquire_signal(signal: Signal | None, priority: str) -> bool:
    """Return whether a new execution with `priority` becomes the owner of `signal`."""
    if signal is None or priority > signal.compete_priority:
        return True
    return signal.status != "INITED" and get_priority_kind(priority) != "schedule"


def set_signal_result(signal: Signal, priority: str, result: Result) -> bool:
    """Set the status to OK or FAILED and return True, only if `priority` is that of the current owner."""
    if signal.status != "INITED" or signal.compete_priority != priority:
        return False
    signal.status = "OK" if result == "ok" else "FAILED"
    signal.state = result
    return True
