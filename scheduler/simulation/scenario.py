"""The input of a simulation: the initial state, and the events that follow."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from tidegate.scheduler.model.definitions import Definitions, Settings
from tidegate.scheduler.model.records import RecoverySnapshot, Request
from tidegate.scheduler.simulation.duration_estimates import DurationEstimator
from tidegate.signals.priority import format_fire_priority
from tidegate.signals.schedule.timeline import FOREVER, Timeline
from tidegate.signals.signal import Signal, Stamps, format_execute_id
from tidegate.signals.signal_cache import SignalSource


class Scenario(Struct, kw_only=True):
    """A simulation mutates `snapshot` and `requests`, so a scenario can be used only once."""

    definitions: Definitions
    settings: Settings
    snapshot: RecoverySnapshot
    signal_source: SignalSource
    durations: DurationEstimator
    begins_at: float
    # Boundaries by job. Fires continue after the last, and compete for slots, but are not reported.
    last: Mapping[str, int]
    first: Mapping[str, int] = {}  # an external job's instances before this are never marked
    requests: list[Request] = []  # each is submitted at its `requested_at`
    outages: list[tuple[int, int]] = []  # half-open time ranges
    failures: frozenset[tuple[str, int]] = frozenset()
    max_attempts: int | None = None
    assumptions: list[str] = []


class StoredHistory:
    """The stored signals before each job's first boundary, so that later instances are simulated from scratch."""

    def __init__(self, stored: SignalSource, first: Mapping[str, int]) -> None:
        self._stored = stored
        self._first = first

    def read_signals(self, job: str, first: int, last: int) -> Iterable[Signal]:
        """Return the stored signals in [first, last] that precede the simulated range."""
        return self._stored.read_signals(job, first, min(last, self._first[job] - 1))

    def get_extent(self, job: str) -> tuple[int, int] | None:
        """Return the first and last stored boundary before the simulated range, or None if there is none."""
        extent = self._stored.get_extent(job)
        last = self._first[job] - 1
        return (extent[0], min(extent[1], last)) if extent and extent[0] <= last else None

    def read_stamps(self, job: str) -> Iterable[Stamps]:
        """Return no stamps, because a simulation does not report staleness."""
        return ()


class AssumedHistory:
    """A signal source in which every instance before each job's first boundary is OK."""

    def __init__(self, first: Mapping[str, int], timelines: Mapping[str, Timeline]) -> None:
        self._first = first
        self._timelines = timelines

    def read_signals(self, job: str, first: int, last: int) -> Iterable[Signal]:
        """Return an OK signal for each instance in [first, last] that precedes the simulated range."""
        instances = self._timelines[job].list_between(first, min(last, self._first[job] - 1))
        priority = format_fire_priority(0)
        return (
            Signal(
                job, item.id, format_execute_id(job, item.id, 0), priority, "OK", item.boundary, item.window_start, "ok"
            )
            for item in instances
        )

    def get_extent(self, job: str) -> tuple[int, int] | None:
        """Return the range of all boundaries before the simulated range."""
        return -FOREVER, self._first[job] - 1

    def read_stamps(self, job: str) -> Iterable[Stamps]:
        """Return no stamps, because a simulation does not report staleness."""
        return ()
