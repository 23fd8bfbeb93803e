"""The interface between the router and an executor that runs attempts outside the scheduler's state directory."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from tidegate.scheduler.model.attempts import AttemptResult, AttemptSpec


class Adoption(NamedTuple):
    """The attempts that an executor has not adopted."""

    other_specs: Sequence[AttemptSpec]  # for the next executor
    unstarted_specs: Sequence[AttemptSpec] = ()  # its own, which never started and no longer can, so are routed again


class RemoteExecutor(Protocol):
    """The router passes every key and result to every executor, which ignores those of the others."""

    accepts_all_attempts: bool

    @property
    def is_required(self) -> bool:
        """Whether it accepts or has adopted any attempt. If not, the router discards it after the adoption."""

    def select_location(self, spec: AttemptSpec) -> str | None:
        """Return the location in which it would run a new attempt, or None if it does not accept `spec`."""

    def adopt_attempts(self, specs: Sequence[AttemptSpec], is_restored: bool) -> Adoption:
        """Take over the running attempts whose `location` it serves, and return the others."""

    def start(self, specs: Sequence[AttemptSpec]) -> None:
        """Start committed attempts, no earlier than the next `flush_changes`."""

    def stop(self, key: str) -> None:
        """Terminate an attempt, without waiting for it."""

    def flush_changes(self) -> float:
        """Send the starts and stops, and return the maximum delay in seconds before `collect_results`."""

    def collect_results(self) -> list[AttemptResult]:
        """Return the new results, without waiting for any."""

    def acknowledge_results(self, results: Sequence[AttemptResult]) -> None:
        """Discard the retained copies of `results`, which are committed."""

    def close(self) -> None:
        """Release its resources. Running attempts continue."""
