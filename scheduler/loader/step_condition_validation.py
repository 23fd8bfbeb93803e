"""Checks the `if` and `when` of a job's steps."""

from collections.abc import Iterator

from tidegate.scheduler.loader.diagnostics import DiagnosticCollector
from tidegate.scheduler.loader.value_types import Fields, LocatedValue
from tidegate.scheduler.templates.conditions import parse_condition
from tidegate.scheduler.templates.rendering import is_template
from tidegate.signals.errors import InputError

MAX_CLEANUP_STEPS_WITHOUT_AFTER = 100  # each waits for every other step


def iter_conditions(job: Fields) -> Iterator[LocatedValue]:
    """Yield the `if` of `job` and of each of its steps, with its node."""
    for fields in (job, *job.values.get("steps", ())):
        if "if" in fields.values:
            yield LocatedValue(fields.values["if"], fields.nodes["if"])


def check_step_conditions(job: Fields, diagnostics: DiagnosticCollector) -> None:
    """Report each `if` that can never be true or false, and clean-up steps that are beyond the limit or cannot run."""
    for text, node in iter_conditions(job):
        is_one_tag = text.strip().startswith("{") and text.strip().endswith("}")
        try:
            if not is_template(text) or not is_one_tag:
                parse_condition(text)
        except InputError as error:
            diagnostics.add_error(node, f"`if` is invalid: {error}")
    steps: list[Fields] = job.values.get("steps", [])
    cleanup_steps = [step for step in steps if step.values.get("when", "success") != "success"]
    without_after = [step for step in cleanup_steps if not step.values.get("after")]
    if len(without_after) > MAX_CLEANUP_STEPS_WITHOUT_AFTER:
        diagnostics.add_error(
            without_after[MAX_CLEANUP_STEPS_WITHOUT_AFTER].nodes["when"],
            f"it has more than {MAX_CLEANUP_STEPS_WITHOUT_AFTER} clean-up steps without `after`",
            "give each an `after` with the steps that it cleans up",
        )
    if steps and all(step.values.get("when") == "failure" for step in steps):
        diagnostics.add_warning(
            steps[0].nodes["when"], "every step has `when: failure`, so none ever runs", "add the step that may fail"
        )
