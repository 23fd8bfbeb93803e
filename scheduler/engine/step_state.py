"""The state of each step of one step run."""

from collections.abc import Iterable
from heapq import heappop, heappush

import msgspec

from tidegate.scheduler.engine.transitions import STEP_TRANSITIONS, InvalidTransitionError, StepState
from tidegate.scheduler.model.outputs import Outputs
from tidegate.scheduler.model.step_graph import Checkpoint, StepGraph
from tidegate.scheduler.model.step_progress import StepProgress

IN_PROGRESS_STATES = ("running", "retrying")
_NO_STEPS: dict[int, None] = {}


class StepTracker:
    """Runs the steps until the first failure. They are identified by their index in `graph`."""

    __slots__ = (
        "_met_counts",
        "attempt_counts",
        "done",
        "failed",
        "graph",
        "in_progress_count",
        "kept",
        "origin",
        "outputs",
        "ready",
        "started_count",
        "states",
    )

    def __init__(self, graph: StepGraph, origin: str) -> None:
        self.graph = graph
        self.origin = origin
        self.states: list[StepState] = ["pending" if predecessors else "ready" for predecessors in graph.predecessors]
        self.ready = graph.roots.copy()  # a heap, so the earliest in the run order is first
        self.done: list[int] = []  # in order of completion
        self.kept = _NO_STEPS  # the steps that a resume does not repeat, in order; replaced, never mutated
        self.failed: int | None = None  # the first step that exhausted its retries
        self.outputs: dict[str, Outputs] = {}  # by step name; replaced, never mutated, since actions refer to it
        self.in_progress_count = 0
        self.started_count = 0  # the attempts of all steps
        self.attempt_counts: dict[int, int] = {}
        self._met_counts: dict[int, int] = {}  # succeeded predecessors, by step

    @property
    def can_start_step(self) -> bool:
        # A step that waits for a retry counts, so the order of steps never depends on timing.
        return bool(self.ready) and self.failed is None and self.in_progress_count < self.graph.job.step_parallelism

    @property
    def has_tolerated_failure(self) -> bool:
        return False

    def restore_states(self, succeeded: Iterable[int], running: Iterable[int] = ()) -> None:
        """Set the states from stored records, which need not include the predecessors of these steps."""
        for index in running:
            self.states[index] = "running"
            self.in_progress_count += 1
        for index in succeeded:
            self.states[index] = "succeeded"
            self._release_successors(index)
        self.ready = [index for index, state in enumerate(self.states) if state == "ready"]

    def start_next_step(self) -> int:
        """Count a new attempt of the first ready step, and return the index of that step."""
        index = heappop(self.ready)
        self.transition_step(index, "running")
        self.started_count += 1
        self.attempt_counts[index] = self.attempt_counts.get(index, 0) + 1
        return index

    def transition_step(self, index: int, new_state: StepState) -> None:
        """Set the state of a step and update what derives from it, or raise InvalidTransitionError."""
        old_state = self.states[index]
        if new_state not in STEP_TRANSITIONS.get(old_state, ()):
            subject = f"step {self.graph.steps[index].name} of {self.graph.job.name}"
            raise InvalidTransitionError(subject, old_state, new_state, f"origin {self.origin}, states {self.states}")
        self.states[index] = new_state
        self.in_progress_count += (new_state in IN_PROGRESS_STATES) - (old_state in IN_PROGRESS_STATES)
        if new_state == "succeeded":
            self._release_successors(index)
        elif new_state == "ready":
            heappush(self.ready, index)
        elif new_state == "failed" and self.failed is None:
            self.failed = index

    def get_origin(self, index: int) -> str:
        """Return the value from which the idempotency key of the step at `index` derives."""
        return self.origin

    def build_progress(self) -> StepProgress:
        """Return what its executions store beside their attempts."""
        return StepProgress([self.graph.steps[index].name for index in self.kept])

    def encode_checkpoint(self) -> str:
        """Return the JSON from which a resume starts."""
        fingerprints = [self.graph.fingerprints[index] for index in self.done]
        return msgspec.json.encode(Checkpoint(self.origin, fingerprints, outputs=self.outputs)).decode()

    def get_resume_step(self) -> str | None:
        """Return the name of the step that failed first, or else of the first step that has not succeeded."""
        if self.failed is not None:
            return self.graph.steps[self.failed].name
        steps = zip(self.graph.steps, self.states, strict=True)
        return next((step.name for step, state in steps if state != "succeeded"), None)

    def _release_successors(self, index: int) -> None:
        self.done.append(index)
        for successor in self.graph.successors[index]:
            met_count = self._met_counts[successor] = self._met_counts.get(successor, 0) + 1
            if met_count == len(self.graph.predecessors[successor]) and self.states[successor] == "pending":
                self.transition_step(successor, "ready")
