"""Why the steps of an execution did not run, or did not succeed."""

from collections.abc import Mapping

from msgspec import Struct

from tidegate.scheduler.model.records import Attempt, Execution
from tidegate.scheduler.model.step_graph import StepGraph
from tidegate.scheduler.model.step_progress import StepProgress, StepReason


class StepReasonDetail(Struct):
    kind: str  # a `StepReasonKind`
    step: str | None  # the other step that caused it
    message: str


class StepNotRun(Struct):
    """A step for which an execution started no attempt."""

    name: str
    state: str  # "skipped", "failed", "kept", "pending" or "not_run"
    reason: StepReasonDetail


def describe_reason(reason: StepReason) -> StepReasonDetail:
    """Return `reason` with its text."""
    return StepReasonDetail(reason.kind, reason.step, str(reason))


def list_steps_not_run(
    graph: StepGraph, execution: Execution, progress: StepProgress, started: Mapping[str, Attempt]
) -> list[StepNotRun]:
    """Return the steps of `graph` that have no last attempt in `started`, in run order."""
    kept = set(progress.kept)
    if execution.step_progress is None:  # an older release stored no kept steps, so they are inferred
        first_started = (
            len(graph.steps) if execution.state == "ok" else min(map(graph.index.__getitem__, started), default=0)
        )
        kept = {step.name for step in graph.steps[:first_started]}
    attempts = sorted(started.values(), key=lambda attempt: attempt.ended_at or 0)
    failed = [
        attempt.step
        for attempt in attempts
        if attempt.state not in ("ok", "running") and attempt.attempt > graph.steps[graph.index[attempt.step]].retries
    ]
    failed_predecessors = {name: name for name in failed}
    steps_not_run = []
    state: str
    for step in graph.steps:
        if step.name in started:
            continue
        cause = next((failed_predecessors[name] for name in step.after if name in failed_predecessors), None)
        if outcome := progress.outcomes.get(step.name):
            state, reason = "failed" if outcome.state == "tolerated" else outcome.state, outcome.reason
        elif step.name in kept:
            state, reason = "kept", StepReason("kept")
        elif execution.state == "failed" and cause:
            state, reason = "not_run", StepReason("predecessor_failed", cause)
            failed_predecessors[step.name] = cause
        elif execution.state == "failed" and failed:
            state, reason = "not_run", StepReason("earlier_failure", failed[0])
        elif execution.state == "running" or (execution.ended_at is None and step.when != "success"):
            state, reason = "pending", StepReason("pending")
        else:
            state, reason = "not_run", StepReason("stopped")
        steps_not_run.append(StepNotRun(step.name, state, describe_reason(reason)))
    return steps_not_run
