"""The engine's timers. A timer is never cancelled, so its handler checks that it still applies."""

from collections.abc import Iterator
from heapq import heapify, heappop, heappush
from itertools import count
from math import inf

from msgspec import Struct

from tidegate.scheduler.engine.entities import ActiveExecution, JobState, StepRun
from tidegate.scheduler.model.definitions import ExternalCondition
from tidegate.scheduler.model.incidents import Incident
from tidegate.signals.schedule.instance import Instance


class Timer(Struct):
    """`Engine._handle_timer` selects the handler by subclass."""


class RetryTimer(Timer):
    run: StepRun
    index: int


class CleanupTimer(Timer):
    run: StepRun
    since: float  # the run's `cleanup_since` when the timer was set


class PollTimer(Timer):
    active: ActiveExecution
    condition: ExternalCondition


class EvaluationTimer(Timer):
    active: ActiveExecution


class WaitTimeoutTimer(Timer):
    active: ActiveExecution


class BlockedTimer(Timer):
    active: ActiveExecution


class DeadlineTimer(Timer):
    job: JobState
    instance: Instance
    due_at: float


class IncidentTimer(Timer):
    incident: Incident
    due_at: float


class ClockCheckTimer(Timer):
    """The latest window that was recorded in the future is due."""


class TimerQueue:
    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Timer, float]] = []  # due time, insertion order, timer, maximum delay
        self._order = count()

    @property
    def next_time(self) -> float:
        return self._heap[0][0] if self._heap else inf

    def schedule_at(self, due_at: float, timer: Timer) -> None:
        """Make `timer` due at the absolute time `due_at`."""
        heappush(self._heap, (due_at, next(self._order), timer, inf))

    def schedule_after(self, since: float, delay: float, timer: Timer) -> None:
        """Make `timer` due `delay` seconds after `since`. `clamp_delays` may bring it forward."""
        heappush(self._heap, (since + delay, next(self._order), timer, delay))

    def clamp_delays(self, now: float) -> None:
        """Make every relative timer due at most its delay from `now`, after the clock has stepped back."""
        self._heap = [(min(due_at, now + delay), order, timer, delay) for due_at, order, timer, delay in self._heap]
        heapify(self._heap)

    def pop_due(self, now: float) -> Iterator[Timer]:
        """Remove and yield the timers that are due, including those that their handlers add."""
        while self._heap and self._heap[0][0] <= now:
            yield heappop(self._heap)[2]
