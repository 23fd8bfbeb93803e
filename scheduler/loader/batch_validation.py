"""Refuses the values of a single instance in the steps of a job with `batch`."""

import re

from yaml import Node

from tidegate.scheduler.loader.diagnostics import DiagnosticCollector
from tidegate.scheduler.loader.step_condition_validation import iter_conditions
from tidegate.scheduler.loader.value_types import INVALID, Fields
from tidegate.scheduler.model.batches import UNAVAILABLE_VARIABLES
from tidegate.scheduler.templates.rendering import list_template_variables

_VARIABLE = re.compile(rf"\b({'|'.join(UNAVAILABLE_VARIABLES)})\b")
_VARIABLE_FIX = "use $TG_WINDOW_START and $TG_WINDOW_END, which span the batch, or read $TG_INSTANCES_FILE"
_TEMPLATE_FIX = "use window.start and window.end, which span the batch"


def check_batch_steps(job: Fields, diagnostics: DiagnosticCollector) -> None:
    """Report each command, `env` value and `if` of `job` that uses a value which a batch does not have."""
    if job.values.get("batch") is None:
        return

    def report_name(node: Node, name: str, fix: str) -> None:
        diagnostics.add_error(node, f"`{name}` is unavailable in a job with `batch`, as a run has many instances", fix)

    for fields in (job, *job.values.get("steps", ())):
        command = fields.values.get("run", "")
        if match := _VARIABLE.search(command if isinstance(command, str) else " ".join(command)):
            report_name(fields.nodes["run"], match[0], _VARIABLE_FIX)
        for located in fields.values.get("env", {}).values():
            if located is INVALID:
                continue
            if match := _VARIABLE.search(located.value):
                report_name(located.node, match[0], _VARIABLE_FIX)
            for name in sorted(list_template_variables(located.value) & {"instance", "fires_at"}):
                report_name(located.node, name, _TEMPLATE_FIX)
    for text, node in iter_conditions(job):
        for name in sorted(list_template_variables(text) & {"instance", "fires_at"}):
            report_name(node, name, "use window.start and window.end, which an `if` gets for each instance")
