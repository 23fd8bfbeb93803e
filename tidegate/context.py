"""The type of the argument that a `call` step receives."""

from datetime import datetime
from typing import Literal, Protocol


class InstanceWindow(Protocol):
    """One instance of a run."""

    instance: str
    window_start: datetime
    window_end: datetime
    outputs: dict[str, dict[str, str]]  # those of earlier steps that apply to this instance, by step name


class Context(Protocol):
    """The TG_ values of one attempt. Times carry the UTC offset of the job's zone."""

    job: str
    instance: str
    step: str
    attempt: int  # from 1
    execute_id: str
    kind: Literal["rerun", "schedule", "single"]
    fires_at: datetime
    window_start: datetime
    window_end: datetime  # not part of the window
    instances: list[InstanceWindow]  # oldest first. With `batch`, `instance`, `fires_at` and `window_date` raise
    window_date: str  # the start's YYYY-MM-DD
    idempotency_key: str  # the same across retries and resumes of a step
    params: dict[str, str]  # every parameter that the job declares
    outputs: dict[str, dict[str, str]]  # of the steps that have succeeded, by step name
    matrix: dict[str, str]  # the job's value in each dimension; empty without a `matrix`

    def set_output(self, name: str, value: object, instance: object = None) -> None:
        """Set an output to `str(value)`. `instance`, an ID or an entry of `instances`, limits it to one of a batch."""
