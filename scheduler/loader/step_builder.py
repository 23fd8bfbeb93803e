"""Builds a job's steps."""

from typing import Any

from tidegate.dependency.step_order import StepCycle, order_steps
from tidegate.scheduler.loader.diagnostics import DiagnosticCollector, get_source_location, quote_value
from tidegate.scheduler.loader.key_specs import STEP_OPTIONS
from tidegate.scheduler.loader.kubernetes_builder import merge_pod_options
from tidegate.scheduler.loader.limits import CHARACTERS_PER_VALUE, ParseBudget
from tidegate.scheduler.loader.value_types import INVALID, Fields
from tidegate.scheduler.model.definitions import FILE_STEP_DEFAULTS, StepDefinition

ACTION_KEYS = ("run", "call", "steps")
_STEP_VALUES = frozenset({*STEP_OPTIONS, "run", "call", "when"})


def build_steps(job: Fields, budget: ParseBudget, diagnostics: DiagnosticCollector) -> tuple[StepDefinition, ...]:
    """Return the job's steps in execution order, with the options that they inherit."""
    actions = [key for key in ACTION_KEYS if key in job.nodes]
    if len(actions) > 1:
        diagnostics.add_error(
            job.nodes[actions[1]],
            f"it has both `{actions[0]}` and `{actions[1]}`",
            "keep one; to do several things, list each under `steps`",
        )
    if not actions:
        return ()
    env = _get_plain_env(job)
    if "steps" not in actions:
        return (_create_step("main", (), job.select_values(_STEP_VALUES) | {"env": env}),)

    step_fields: list[Fields] = job.values.get("steps", ())
    inherited = {**job.select_values(STEP_OPTIONS), "env": env}
    character_count = sum(len(text) for text in (*inherited.values(), *env, *env.values()) if isinstance(text, str))
    budget.consume_inherited_values((len(env) + character_count // CHARACTERS_PER_VALUE) * len(step_fields), job.node)
    by_name: dict[str, Fields] = {}
    for step in step_fields:
        _check_action(step, diagnostics)
        name = step.values.get("name")
        if name in by_name:
            line = get_source_location(by_name[name].node).line
            diagnostics.add_error(
                step.node, f"the step {quote_value(name)} is defined twice; it is also on line {line}", "rename one"
            )
        elif name is not None:
            by_name[name] = step
    after = {name: _get_known_predecessors(step, by_name, diagnostics) for name, step in by_name.items()}
    try:
        order = order_steps(after)
    except StepCycle as cycle:
        diagnostics.add_error(by_name[cycle.steps[0]].nodes["after"], str(cycle))
        return ()
    return tuple(_build_step(name, by_name[name], after[name], inherited) for name in order)


def _get_plain_env(fields: Fields) -> dict[str, str]:
    return {name: located.value for name, located in fields.values.get("env", {}).items() if located is not INVALID}


def _check_action(step: Fields, diagnostics: DiagnosticCollector) -> None:
    if "run" in step.nodes and "call" in step.nodes:
        diagnostics.add_error(step.nodes["call"], "a step has both `run` and `call`", "keep one, or make two steps")
    elif "run" not in step.nodes and "call" not in step.nodes:
        diagnostics.add_error(step.node, "a step has nothing to do", "add `run` or `call`")


def _get_known_predecessors(
    step: Fields, by_name: dict[str, Fields], diagnostics: DiagnosticCollector
) -> tuple[str, ...]:
    predecessors = []
    for name, node in step.values.get("after", ()):
        if name in by_name:
            predecessors.append(name)
        else:
            diagnostics.add_error(
                node,
                f"the step {quote_value(step.values['name'])} is after an unknown step, {quote_value(name)}",
                diagnostics.suggest_fix(name, by_name, "name a step of this job; for another job, use `depends_on`"),
            )
    return tuple(dict.fromkeys(predecessors))


def _build_step(name: str, step: Fields, after: tuple[str, ...], inherited: dict[str, Any]) -> StepDefinition:
    values = inherited | step.select_values(_STEP_VALUES) | merge_pod_options(inherited, step.values)
    if "env" in step.values:
        values["env"] = inherited["env"] | _get_plain_env(step)
    for key in step.cleared:
        if key != "env":
            values.pop(key, None)
    return _create_step(name, after, values)


def _create_step(name: str, after: tuple[str, ...], values: dict[str, Any]) -> StepDefinition:
    return StepDefinition(name=name, after=after, condition=values.pop("if", None), **FILE_STEP_DEFAULTS | values)
