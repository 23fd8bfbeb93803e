"""The results of a simulation. Times are ISO 8601 with the job's offset, and with any milliseconds."""

from typing import Literal

from msgspec import Struct

Source = Literal["history", "duration", "default"]

CHAIN_END = 4  # delays kept at each end of a long critical path


class SimulatedInstance(Struct, gc=False):
    """One simulated execution. An instance that both fires and is re-run appears twice."""

    job: str
    instance: str
    state: str
    started_at: str | None
    finished_at: str | None
    kind: str
    due_at: str  # when it fires, or is requested
    ready_at: str | None  # when it began to wait only for a slot
    deadline_at: str | None
    missed: bool
    reason: str | None


class Delay(Struct, frozen=True, gc=False):
    """One instance's contribution to a critical path."""

    job: str
    instance: str
    detail: str
    seconds: float | None  # None if it never becomes OK
    overrunning: bool = False

    def __str__(self) -> str:
        return f"{self.job} {self.instance} {self.detail}"


class Miss(Struct, gc=False):
    job: str
    instance: str
    deadline_at: str
    finished_at: str | None  # None if it does not become OK
    late_seconds: float | None
    at_fault: Delay
    chain: list[Delay]  # the instance, what it waited for last, and so on
    omitted: int  # the number of delays removed from the middle of `chain`


class Blocked(Struct):
    """Instances of one job that can never start, for the same kind of cause."""

    job: str
    first: str
    last: str
    instances: int
    cause: Delay  # of the first


class JobSummary(Struct):
    job: str
    duration_seconds: float
    duration_source: Source
    instances: int = 0
    ok: int = 0
    failed: int = 0  # includes skipped
    unfinished: int = 0
    missed: int = 0
    slowest_seconds: float | None = None  # the longest time from a fire to its OK
    finished_at: str | None = None  # of the last to finish
    runs: int = 0  # that started; a batch is one
    is_batched: bool = False

    @property
    def has_problems(self) -> bool:
        return bool(self.missed or self.failed or self.unfinished)


class Simulation(Struct):
    instances: list[SimulatedInstance]  # in the order that they start, and then those that do not
    jobs: list[JobSummary]
    misses: list[Miss]
    blocked: list[Blocked]
    start: str
    end: str
    timezone: str
    slots: int
    peak_slots: int
    assumptions: list[str]
    complete: bool  # False if a forecast reached its attempt limit, and stopped at `end`
    fewest_slots: int | None = None  # None unless it was requested and some slot count is sufficient
