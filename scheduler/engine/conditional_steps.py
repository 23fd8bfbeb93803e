"""The step states of a run with `on_failure`, `allow_failure`, `when` or `if`, or of a resume that leaves gaps.

Every step reaches a final state, also one that cannot run. A step is decided when all that it awaits are final.
"""

from collections import deque
from collections.abc import Iterable
from heapq import heapify, heappop

import msgspec

from tidegate.scheduler.engine.step_state import IN_PROGRESS_STATES, StepTracker
from tidegate.scheduler.engine.transitions import STEP_TRANSITIONS, StepState
from tidegate.scheduler.model.step_graph import Checkpoint, StepGraph
from tidegate.scheduler.model.step_progress import OutcomeState, StepOutcome, StepProgress, StepReason

_STOPPED = StepReason("stopped")
_CLEANUP_TIMEOUT = StepReason("cleanup_timeout")


class ConditionalStepTracker(StepTracker):
    """After its attributes are set from a checkpoint or from stored records, `resolve_roots` must be called once."""

    def __init__(self, graph: StepGraph, origin: str) -> None:
        super().__init__(graph, origin)
        self.states = ["pending"] * len(graph.steps)
        self.ready = []
        self.outcomes: dict[int, StepOutcome] = {}
        self.met_conditions: set[int] = set()  # the steps whose `if` was true
        self.new_failures: list[int] = []  # failed or tolerated, and not yet reported
        self.has_unsaved_progress = True

        self.start_checkpoint: str | None = None
        self.kept_failures: set[int] = set()  # the steps in `kept` whose failure was tolerated
        self.skipped_before: set[int] = set()  # by an execution that this one resumes
        self.repeat_counts: dict[str, int] = {}

        self.is_stopped = False  # an execution of the run was cancelled or superseded
        self.cleanup_seconds = 0.0
        self.cleanup_since: float | None = None

        self._unresolved_counts = [len(awaited) for awaited in graph.awaited]
        self._blocking_reasons: dict[int, StepReason] = {}  # by step: why its `success` followers cannot run

    @property
    def can_start_step(self) -> bool:
        return bool(self.ready) and self.in_progress_count < self.graph.job.step_parallelism

    @property
    def is_finished(self) -> bool:
        return not (self.ready or self.in_progress_count)

    @property
    def has_tolerated_failure(self) -> bool:
        return "tolerated" in self.states

    def resolve_roots(self) -> None:
        """Decide the steps that await nothing, and then every step whose awaited steps are final."""
        roots = [index for index, awaited in enumerate(self.graph.awaited) if not awaited]
        self._release_followers([index for index in roots if self._resolve_step(index)])

    def restore_progress(self, progress: StepProgress, succeeded: list[int], unfinished: list[int]) -> None:
        """Set the states from `progress`, and from the steps whose last attempt has or has not succeeded."""
        self.cleanup_seconds, self.cleanup_since = progress.cleanup_seconds, progress.cleanup_since
        for index in (*succeeded, *unfinished):
            self._drop_kept_followers(index)
            self.met_conditions.add(index)
            self.states[index] = "running"
        for index in succeeded:
            self.states[index] = "succeeded"
        for name, outcome in progress.outcomes.items():
            index = self.graph.index[name]
            self.states[index], self.outcomes[index] = outcome.state, outcome
            if outcome.state == "failed" and self.failed is None:
                self.failed = index
        self.done = [index for index in succeeded if self.states[index] == "succeeded"]
        self.done += [index for index, outcome in self.outcomes.items() if outcome.state == "tolerated"]
        self.in_progress_count = self.states.count("running")

    def start_next_step(self) -> int:
        self._drop_kept_followers(self.ready[0])
        return super().start_next_step()

    def transition_step(self, index: int, new_state: StepState) -> None:
        super().transition_step(index, new_state)
        if new_state == "succeeded":
            self.done.append(index)
            self._release_followers([index])

    def end_step(self, index: int, state: OutcomeState, reason: StepReason) -> None:
        """Give a step that is in progress, or is the first ready one, the final `state`."""
        if self.states[index] == "ready":
            heappop(self.ready)
        self._set_outcome(index, state, reason)
        self._release_followers([index, *(self._end_halted_steps() if index == self.failed else ())])

    def fail_step(self, index: int, reason: StepReason) -> None:
        """End a step as `end_step` does, with a failure that is tolerated if the step has `allow_failure`."""
        self.new_failures.append(index)
        self.end_step(index, "tolerated" if self.graph.steps[index].allow_failure else "failed", reason)

    def stop_steps(self) -> None:
        """Let only clean-up steps start from now on, and only while `cleanup_timeout` is not used up."""
        self.is_stopped = True
        self._release_followers(self._end_halted_steps())

    def get_halt_reason(self, index: int) -> StepReason | None:
        """Return why the step at `index` may start no further attempt, or None if it may."""
        job = self.graph.job
        if self.graph.steps[index].when != "success":
            return _CLEANUP_TIMEOUT if self.is_stopped and self.cleanup_seconds >= job.cleanup_timeout else None
        if self.failed is not None and job.on_failure == "stop":
            return StepReason("earlier_failure", self.graph.steps[self.failed].name)
        return _STOPPED if self.is_stopped else None

    def is_final(self, index: int) -> bool:
        """Return whether the step at `index` has ended or cannot run."""
        return self.states[index] not in STEP_TRANSITIONS

    def has_cleanup_in_progress(self) -> bool:
        """Return whether a clean-up step is running or waits for a retry."""
        return any(self.states[index] in IN_PROGRESS_STATES for index in self.graph.cleanup_steps)

    def _has_seen_failure(self, index: int) -> bool:
        """Return whether a step that the clean-up step at `index` awaits has failed or was stopped."""
        outcomes = [self.outcomes[awaited] for awaited in self.graph.awaited[index] if awaited in self.outcomes]
        if any(outcome.state in ("failed", "stopped") for outcome in outcomes):
            return True
        # Without `after` it stands for the whole execution, which may be stopped between two steps.
        return not self.graph.steps[index].after and any(outcome.reason == _STOPPED for outcome in outcomes)

    def get_origin(self, index: int) -> str:
        repeat_count = self.repeat_counts.get(self.graph.steps[index].name)
        return f"{self.origin}+{repeat_count}" if repeat_count else self.origin

    def count_repeats(self, indexes: Iterable[int]) -> None:
        """Give new idempotency keys to the steps at `indexes`, whose work is to be done again."""
        for name in self._get_names(indexes):
            self.repeat_counts[name] = self.repeat_counts.get(name, 0) + 1

    def get_resume_step(self) -> str | None:
        if self.failed is not None:
            return self.graph.steps[self.failed].name
        completed = ("succeeded", "tolerated", "skipped")
        indexes = (*self.graph.success_steps, *self.graph.cleanup_steps)
        left = (index for index in indexes if self.states[index] not in completed and index not in self.kept)
        return next((self.graph.steps[index].name for index in left), None)

    def build_progress(self) -> StepProgress:
        outcomes = {self.graph.steps[index].name: outcome for index, outcome in self.outcomes.items()}
        checkpoint = self.start_checkpoint if self.graph.cleanup_steps else None
        return StepProgress(self._get_names(self.kept), outcomes, checkpoint, self.cleanup_seconds, self.cleanup_since)

    def list_undone_steps(self) -> list[str]:
        """Return the clean-up steps that have run or still may, and the completed steps that they name in `after`."""
        graph, completed = self.graph, {*self.kept, *self.done}
        cleanup = [index for index in graph.cleanup_steps if index in self.attempt_counts or not self.is_final(index)]
        named = completed.intersection(index for step in cleanup for index in graph.predecessors[step])
        return self._get_names(sorted(named.union(cleanup)))

    def encode_checkpoint(self) -> str:
        graph = self.graph
        done = dict.fromkeys(index for index in (*self.kept, *self.done) if graph.steps[index].when == "success")
        skipped = {index for index, state in enumerate(self.states) if state == "skipped"} | self.skipped_before
        checkpoint = Checkpoint(
            self.origin,
            [graph.fingerprints[index] for index in done],
            self.outputs,
            left=self._get_names(index for index in graph.success_steps if index not in done),
            tolerated=self._get_names(
                index for index in done if self.states[index] == "tolerated" or index in self.kept_failures
            ),
            skipped=self._get_names(sorted(skipped.difference(self.attempt_counts, graph.cleanup_steps))),
            undone=self.list_undone_steps(),
            repeat_counts=self.repeat_counts,
        )
        return msgspec.json.encode(checkpoint).decode()

    def _release_successors(self, index: int) -> None:
        """Do nothing, since `_release_followers` handles every final state."""

    def _release_followers(self, final_indexes: list[int]) -> None:
        queue = deque(final_indexes)
        while queue:
            index = queue.popleft()
            if reason := self._find_blocking_reason(index):
                self._blocking_reasons[index] = reason
            for follower in self.graph.followers[index]:
                self._unresolved_counts[follower] -= 1
                if not self._unresolved_counts[follower] and self._resolve_step(follower):
                    queue.append(follower)

    def _resolve_step(self, index: int) -> bool:
        """Make a pending step ready or final. Return whether the step is final."""
        if self.states[index] != "pending":
            return self.is_final(index)  # it was restored
        step, predecessors = self.graph.steps[index], self.graph.predecessors[index]
        if index in self.kept:  # only now, so that its followers also wait for its predecessors that are repeated
            super().transition_step(index, "tolerated" if index in self.kept_failures else "succeeded")
        elif step.when == "failure" and not self._has_seen_failure(index):
            self._set_outcome(index, "skipped", StepReason("no_failure"))
        elif reason := (step.when == "success" and self._find_inherited_reason(index)) or self.get_halt_reason(index):
            self._set_outcome(index, "not_run", reason)
        elif step.when == "success" and {self.states[other] for other in predecessors} == {"skipped"}:
            self._set_outcome(index, "skipped", StepReason("predecessors_skipped"))
        else:
            self.transition_step(index, "ready")
        return self.is_final(index)

    def _find_blocking_reason(self, index: int) -> StepReason | None:
        state = self.states[index]
        if state == "failed":
            return StepReason("predecessor_failed", self.graph.steps[index].name)
        return self.outcomes[index].reason if state in ("stopped", "not_run") else self._find_inherited_reason(index)

    def _find_inherited_reason(self, index: int) -> StepReason | None:
        reasons = filter(None, map(self._blocking_reasons.get, self.graph.awaited[index]))
        return min(reasons, key=lambda reason: reason.kind != "predecessor_failed", default=None)

    def _end_halted_steps(self) -> list[int]:
        """End the ready and retrying steps that may start no further attempt, and return them."""
        ended = []
        for index, state in enumerate(self.states):
            if state in ("ready", "retrying") and (reason := self.get_halt_reason(index)):
                self._set_outcome(index, "stopped" if index in self.attempt_counts else "not_run", reason)
                ended.append(index)
        self.ready = [index for index in self.ready if self.states[index] == "ready"]
        heapify(self.ready)
        return ended

    def _set_outcome(self, index: int, state: OutcomeState, reason: StepReason) -> None:
        super().transition_step(index, state)
        self.outcomes[index] = StepOutcome(state, reason)
        self.has_unsaved_progress = True
        if state == "tolerated":
            self.done.append(index)

    def _drop_kept_followers(self, index: int) -> None:
        """Repeat what follows a step that runs now and was skipped before, since that has new input."""
        if index in self.skipped_before and (dropped := self.graph.find_descendants([index]) & self.kept.keys()):
            self.kept = {other: None for other in self.kept if other not in dropped}
            self.kept_failures -= dropped
            names = set(self._get_names(dropped))
            self.outputs = {name: outputs for name, outputs in self.outputs.items() if name not in names}
            self.count_repeats(dropped)
            self.has_unsaved_progress = True

    def _get_names(self, indexes: Iterable[int]) -> list[str]:
        return [self.graph.steps[index].name for index in indexes]
