"""Estimates step durations from recent history, else from the job's `duration`, else from a default."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from tidegate.scheduler.engine.conditional_steps import ConditionalStepTracker
from tidegate.scheduler.engine.step_state import StepTracker
from tidegate.scheduler.model.definitions import JobDefinition
from tidegate.scheduler.model.step_graph import StepGraph
from tidegate.scheduler.simulation.results import Source

DEFAULT_DURATION = 60.0


class Estimate(NamedTuple):
    steps: list[float]  # seconds, in the run order
    total: float
    source: Source


class DurationEstimator:
    def __init__(self, read_durations: Callable[[JobDefinition], Mapping[str, float]], default: float) -> None:
        """`read_durations` returns a job's recorded seconds by step name. `default` is in seconds per instance."""
        self.default = default
        self._read_durations = read_durations
        self._estimates: dict[str, Estimate] = {}

    def get_estimate(self, graph: StepGraph) -> Estimate:
        """Return the cached estimate for the steps in `graph`."""
        estimate = self._estimates.get(graph.digest)
        if estimate is None:
            estimate = self._estimates[graph.digest] = self._compute_estimate(graph)
        return estimate

    def _compute_estimate(self, graph: StepGraph) -> Estimate:
        job = graph.job
        recorded_seconds = self._read_durations(job)
        job_seconds = self.default if job.duration is None else job.duration
        stages = _group_parallel_steps(graph)
        seconds = [recorded_seconds.get(step.name, 0.0) for step in graph.steps]  # `when: failure` is in no stage
        for stage_index, stage in enumerate(stages):
            # Subtracting rounded end times makes the stages sum exactly to `job_seconds`.
            stage_seconds = round(job_seconds * (stage_index + 1) / len(stages), 3) - round(
                job_seconds * stage_index / len(stages), 3
            )
            for index in stage:
                seconds[index] = recorded_seconds.get(graph.steps[index].name, stage_seconds)
        total = sum(max(seconds[index] for index in stage) for stage in stages)
        if any(step.name in recorded_seconds for step in graph.steps):
            return Estimate(seconds, total, "history")
        return Estimate(seconds, total, "default" if job.duration is None and stages else "duration")


def _group_parallel_steps(graph: StepGraph) -> list[list[int]]:
    """Return the groups of step indexes that would run concurrently if all steps took equally long."""
    tracker = (ConditionalStepTracker if graph.is_conditional else StepTracker)(graph, "")
    if isinstance(tracker, ConditionalStepTracker):
        tracker.resolve_roots()
    stages = []
    while tracker.ready:
        stages.append([tracker.start_next_step() for _ in range(min(len(tracker.ready), graph.job.step_parallelism))])
        for index in stages[-1]:
            tracker.transition_step(index, "succeeded")
    return stages
