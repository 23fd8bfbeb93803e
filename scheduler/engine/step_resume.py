"""Creates the tracker of a step run, with the steps that a resume keeps."""

import msgspec

from tidegate.scheduler.engine.conditional_steps import ConditionalStepTracker
from tidegate.scheduler.engine.entities import ActiveExecution
from tidegate.scheduler.engine.step_state import StepTracker
from tidegate.scheduler.model.job_catalog import compute_digest
from tidegate.scheduler.model.step_graph import Checkpoint, StepGraph
from tidegate.scheduler.templates.rendering import list_referenced_steps


def create_tracker(graph: StepGraph, active: ActiveExecution, encoded_checkpoint: str | None) -> StepTracker:
    """Return a tracker for `active`, which starts from `encoded_checkpoint` if there is one."""
    if not encoded_checkpoint:
        return (ConditionalStepTracker if graph.is_conditional else StepTracker)(graph, active.record.priority)
    checkpoint = msgspec.json.decode(encoded_checkpoint, type=Checkpoint)
    valid_steps, origin = graph.list_valid_steps(checkpoint), checkpoint.origin
    if len(valid_steps) < len(checkpoint.done):
        # The remaining steps have new input, so they need new idempotency keys.
        origin = compute_digest([origin, graph.fingerprints])
    from_step = active.request.record.spec.from_step if active.request else None
    tracker: StepTracker
    if graph.is_conditional or checkpoint.left is not None or from_step in graph.index:
        tracker = ConditionalStepTracker(graph, origin)
        tracker.start_checkpoint = encoded_checkpoint
        _select_kept_steps(tracker, checkpoint, valid_steps, from_step)
    else:
        tracker = StepTracker(graph, origin)
        tracker.kept = dict.fromkeys(valid_steps)
        tracker.restore_states(valid_steps)
    kept_names = {graph.steps[index].name for index in tracker.kept}
    tracker.outputs = {name: outputs for name, outputs in checkpoint.outputs.items() if name in kept_names}
    return tracker


def _select_kept_steps(
    tracker: ConditionalStepTracker, checkpoint: Checkpoint, valid_steps: list[int], from_step: str | None
) -> None:
    graph = tracker.graph

    def find_indexes(names: list[str]) -> set[int]:
        return {graph.index[name] for name in names if name in graph.index}

    repeated, tolerated = find_indexes(checkpoint.undone), find_indexes(checkpoint.tolerated)
    if from_step in graph.index:
        repeated |= _find_following_steps(graph, graph.index[from_step])
    tracker.repeat_counts = dict(checkpoint.repeat_counts)
    tracker.count_repeats(repeated)
    repeated |= graph.find_descendants([index for index in tolerated if not graph.steps[index].allow_failure])
    tracker.kept = {index: None for index in valid_steps if index not in repeated}
    tracker.kept_failures = tolerated & tracker.kept.keys()
    tracker.skipped_before = find_indexes(checkpoint.skipped)


def _find_following_steps(graph: StepGraph, first: int) -> set[int]:
    """Return `first` and the steps that follow it: by `after`, by reading outputs, or in a job that is a plain list."""
    job = graph.job
    is_list = not any(graph.predecessors[index] for index in graph.success_steps)
    if is_list and job.step_parallelism == 1 and job.on_failure == "stop" and graph.steps[first].when == "success":
        return set(range(first, len(graph.steps)))
    names = {graph.steps[first].name}
    for step in graph.steps[first + 1 :]:
        templates = (*step.env.values(), step.condition or "")
        inputs = (*step.after, *(name for text in templates for name in list_referenced_steps(text) or ()))
        if not names.isdisjoint(inputs):
            names.add(step.name)
    return {graph.index[name] for name in names}
