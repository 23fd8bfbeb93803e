"""Evaluates the `if` of steps, and stores and reports what a conditional step run has decided."""

from functools import partial

from tidegate.scheduler.engine import alerts
from tidegate.scheduler.engine.conditional_steps import ConditionalStepTracker
from tidegate.scheduler.engine.entities import StepRun
from tidegate.scheduler.engine.state import EngineState
from tidegate.scheduler.model.formatting import format_id_range
from tidegate.scheduler.model.member_outputs import list_member_views
from tidegate.scheduler.model.params import resolve_params
from tidegate.scheduler.model.step_progress import WARNING_PREFIX, StepReason, encode_progress
from tidegate.scheduler.templates.conditions import parse_condition
from tidegate.scheduler.templates.rendering import list_template_variables, render_instance_template
from tidegate.signals.errors import InputError
from tidegate.signals.escaping import escape_unprintable

_MAX_FAILURES_IN_REASON = 3


def apply_conditions(state: EngineState, run: StepRun, steps: ConditionalStepTracker) -> None:
    """Evaluate the `if` of each step whose turn has come, until the next step to start has a true one or none."""
    while steps.can_start_step and (index := steps.ready[0]) not in steps.met_conditions:
        try:
            if evaluate_condition(state, run, index):
                steps.met_conditions.add(index)
            else:
                steps.end_step(index, "skipped", StepReason("condition_false"))
        except InputError as error:
            steps.fail_step(index, StepReason("condition_error", detail=escape_unprintable(str(error))))


def evaluate_condition(state: EngineState, run: StepRun, index: int) -> bool:
    """Return whether the `if` of the step at `index` is true for any instance of `run`, or raise InputError."""
    condition = run.steps.graph.steps[index].condition
    if condition is None:
        return True
    variables = list_template_variables(condition)
    if state.is_simulation and "steps" in variables:
        return True  # a simulated step has no outputs
    members = run.executions if variables & {"steps", "window"} else run.executions[:1]
    views = list_member_views(run.steps.outputs, [active.instance.id for active in members])
    job, first = run.steps.graph.job, members[0]
    params = resolve_params(job.params, first.record.params)  # equal for all members of a batch
    render_condition = partial(render_instance_template, condition, first.job.name, matrix=job.matrix, params=params)
    # A list, so that an error for any member is raised.
    results = [
        parse_condition(render_condition(active.instance, active.job.timeline, outputs))
        for active, outputs in zip(members, views, strict=True)
    ]
    return any(results)


def save_progress(state: EngineState, run: StepRun) -> None:
    """Store the progress of the started `run` in each of its executions."""
    encoded = encode_progress(run.steps.build_progress())
    for active in run.executions:
        active.record.step_progress = encoded
        state.save_execution(active.record)


def report_progress(state: EngineState, run: StepRun, steps: ConditionalStepTracker) -> None:
    """Store what has changed in the started `run`, and raise `warning` for each failure that fails no instance."""
    if steps.has_unsaved_progress:
        steps.has_unsaved_progress = False
        save_progress(state, run)
    for index in steps.new_failures:
        if steps.states[index] == "tolerated" or steps.is_stopped:
            _raise_warning(state, run, steps, index)
    steps.new_failures.clear()


def describe_failures(steps: ConditionalStepTracker) -> str | None:
    """Return the reason for the executions of a finished run: its failed steps, or else its tolerated ones."""
    failure_state = "tolerated" if steps.failed is None else "failed"
    indexes = [index for index, outcome in steps.outcomes.items() if outcome.state == failure_state]
    texts = [_describe_failure(steps, index) for index in indexes]
    if steps.failed is None:
        texts += [f"step {steps.graph.steps[index].name} failed before the resume" for index in steps.kept_failures]
    if len(texts) > _MAX_FAILURES_IN_REASON:
        texts[_MAX_FAILURES_IN_REASON:] = [f"and {len(texts) - _MAX_FAILURES_IN_REASON:,} more"]
    return (WARNING_PREFIX * (steps.failed is None) + "; ".join(texts)) if texts else None


def _describe_failure(steps: ConditionalStepTracker, index: int) -> str:
    return f"step {steps.graph.steps[index].name}: {steps.outcomes[index].reason}"


def _raise_warning(state: EngineState, run: StepRun, steps: ConditionalStepTracker, index: int) -> None:
    first, last, step = run.executions[0], run.executions[-1], steps.graph.steps[index].name
    cause = "a tolerated failure" if steps.states[index] == "tolerated" else "a failed clean-up step"
    batch = f" in the batch {format_id_range(first.instance.id, last.instance.id)}" if last is not first else ""
    message = f"has {cause}{batch}: {_describe_failure(steps, index)}"
    alerts.raise_warning_alert(state, first, step, message)
