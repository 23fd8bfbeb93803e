"""The order of a job's steps, their fingerprints, and the checkpoint that records which of them succeeded."""

from collections.abc import Iterable
from functools import cached_property
from itertools import takewhile

from msgspec import Struct

from tidegate.dependency.reachability import find_reachable
from tidegate.scheduler.model.batches import SplitRange
from tidegate.scheduler.model.definitions import JobDefinition, StepDefinition
from tidegate.scheduler.model.job_catalog import compute_digest
from tidegate.scheduler.model.outputs import Outputs


class Checkpoint(Struct, omit_defaults=True):
    origin: str  # priority of the execution that began at the first step; idempotency keys derive from it
    done: list[str]  # fingerprints of the steps that succeeded
    outputs: dict[str, Outputs] = {}  # of those steps, by step name
    split: SplitRange | None = None  # the part of a failed batch at which a resume goes on splitting
    # The rest are step names, and are set only by a run that may leave gaps in the run order.
    left: list[str] | None = None  # the `success` steps that are not in `done`; any other step is new
    tolerated: list[str] = []  # the steps in `done` that failed with `allow_failure`
    skipped: list[str] = []
    undone: list[str] = []  # the clean-up steps that ran, and the steps in `done` that they name in `after`
    repeat_counts: dict[str, int] = {}  # how often a resume has repeated a step's work, which changes its key


class StepGraph:
    """The steps of one definition. Each is identified by its index in the run order."""

    def __init__(self, job: JobDefinition, digest: str) -> None:
        self.job = job
        self.digest = digest
        self.steps = job.steps
        self.is_batched = job.batch is not None and bool(job.steps)
        self.index = {step.name: index for index, step in enumerate(job.steps)}
        self.predecessors = [sorted({self.index[name] for name in step.after}) for step in job.steps]
        self.successors = _reverse_edges(self.predecessors)
        self.roots = [index for index, predecessors in enumerate(self.predecessors) if not predecessors]
        self.cleanup_steps = [index for index, step in enumerate(job.steps) if step.when != "success"]
        self.is_conditional = (
            bool(self.cleanup_steps)
            or job.on_failure != "stop"
            or any(step.allow_failure or step.condition is not None for step in job.steps)
        )

    @cached_property
    def success_steps(self) -> list[int]:
        """The indexes of the steps that are not clean-up steps."""
        return [index for index, step in enumerate(self.steps) if step.when == "success"]

    @cached_property
    def awaited(self) -> list[list[int]]:
        """The steps that each step waits for. A clean-up step without `after` waits for the `success` steps."""
        implicit = {index for index in self.cleanup_steps if not self.predecessors[index]}
        excluded = self.find_descendants(implicit)  # these wait for such a step
        success_steps = [index for index in self.success_steps if index not in excluded]
        return [success_steps if index in implicit else explicit for index, explicit in enumerate(self.predecessors)]

    @cached_property
    def followers(self) -> list[list[int]]:
        """The reverse of `awaited`."""
        return _reverse_edges(self.awaited)

    @cached_property
    def fingerprints(self) -> list[str]:
        """A hash of each step and its predecessors, without retries, timeouts and pools, which change no result."""
        fingerprints: list[str] = []
        for step, predecessors in zip(self.steps, self.predecessors, strict=True):
            predecessor_fingerprints = sorted(fingerprints[index] for index in predecessors)
            inputs = [
                step.name,
                step.run,
                step.call,
                step.env,
                step.cwd,
                _get_shell_identity(step),
                step.python,
                predecessor_fingerprints,
            ]
            if step.image:
                inputs.append({"image": step.image})
            fingerprints.append(compute_digest([*inputs, step.env_file] if step.env_file else inputs))
        return fingerprints

    def find_descendants(self, indexes: Iterable[int]) -> set[int]:
        """Return `indexes` and the steps that follow any of them through `after`, at any depth."""
        roots = set(indexes)
        return roots | find_reachable(self.successors.__getitem__, roots)

    def list_valid_steps(self, checkpoint: Checkpoint) -> list[int]:
        """Return the indexes of the succeeded steps that a resume may skip, in their order of completion.

        A step may read what any earlier step wrote, even without `after`. So it is repeated if it completed after a
        step that has since been edited, or if a step that is still to run now precedes it.
        """
        indexes = {self.fingerprints[index]: index for index in self.success_steps}
        if self.job.step_parallelism > 1:
            return [indexes[fingerprint] for fingerprint in takewhile(indexes.__contains__, checkpoint.done)]
        done = [indexes[fingerprint] for fingerprint in checkpoint.done if fingerprint in indexes]
        if checkpoint.left is None:
            pairs = zip(done, self.success_steps, strict=False)
            return [index for index, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]
        known = {*done, *(self.index[name] for name in checkpoint.left if name in self.index)}
        first_new = next((index for index in self.success_steps if index not in known), len(self.steps))
        return [index for index in done if index < first_new]


def _reverse_edges(edges: list[list[int]]) -> list[list[int]]:
    reversed_edges: list[list[int]] = [[] for _ in edges]
    for index, targets in enumerate(edges):
        for target in targets:
            reversed_edges[target].append(index)
    return reversed_edges


def _get_shell_identity(step: StepDefinition) -> str | tuple[str, ...]:
    """Stored checkpoints and idempotency keys hash the default shell as /bin/sh, and `[NAME, -c]` as NAME."""
    shell = step.shell or "/bin/sh"
    return shell[0] if isinstance(shell, tuple) and shell[1:] == ("-c",) else shell
