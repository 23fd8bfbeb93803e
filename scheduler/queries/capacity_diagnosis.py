"""Finds the limit that keeps a ready instance queued, and an execution that occupies it."""

from collections.abc import Container

from tidegate.scheduler.engine.engine import Engine
from tidegate.scheduler.model.changes import StartAttempt
from tidegate.scheduler.model.definitions import Settings
from tidegate.scheduler.model.reasons import BlockingLimit
from tidegate.scheduler.model.records import Execution
from tidegate.scheduler.project.snapshot import ProjectSnapshot


class CapacityAnalyzer:
    """The scheduler's queues, rebuilt from the store as they would be after a restart."""

    def __init__(self, snapshot: ProjectSnapshot, settings: Settings, serving: bool) -> None:
        self._engine = Engine(
            snapshot.reader.read_recovery_snapshot(),
            snapshot.reader,
            snapshot.definitions,
            settings,
            snapshot.now,
            serving,
        )

    def is_waiting_for_capacity(self, owner: Execution) -> bool:
        """Return whether `owner` has a queued step and no running attempt."""
        return self._engine.find_queue_entry(owner) is not None

    def find_blocking_limit(self, owner: Execution) -> BlockingLimit | None:
        """Return the limit that blocks the queued step of `owner`, if there is one."""
        return self._engine.find_blocking_limit(owner)

    def find_preemption_candidate(
        self, owner: Execution, limit: BlockingLimit, protected: Container[tuple[str, int]]
    ) -> Execution | None:
        """Return an execution whose cancellation frees `limit`, and whose job and boundary are not in `protected`."""
        candidates = [
            start.execution
            for start in self._engine.running_attempts.values()
            if start.execution.state == "running"
            and (start.execution.job_id, start.execution.boundary) not in protected
            and self._is_occupying_limit(start, limit, owner)
        ]
        # The execution that started last loses the least work.
        return max(candidates, key=lambda execution: execution.started_at or 0, default=None)

    def _is_occupying_limit(self, start: StartAttempt, limit: BlockingLimit, owner: Execution) -> bool:
        if limit.cause != "full":
            return False  # the freed capacity would go to scheduled work
        other = start.execution
        match limit.scope:
            case "job":
                return other.job_id == limit.name
            case "request":
                return other.request == owner.request
            case "pool":
                return start.step.pool == limit.name
            case "tenant":
                return self._engine.jobs[other.job_id].record.definition.tenant == limit.name
            case "slots":
                return True
