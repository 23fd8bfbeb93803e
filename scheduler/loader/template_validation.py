"""Checks a job's template tags against its `matrix` and `params`, without rendering them."""

import re
from collections.abc import Iterator, Mapping

from yaml import Node

from tidegate.scheduler.loader.diagnostics import DiagnosticCollector
from tidegate.scheduler.loader.value_types import Fields
from tidegate.scheduler.templates.rendering import format_missing_dimension, list_referenced_keys

_VERBATIM_KEYS = ("run", "command", "cwd", "env_file", "python", "queue", "image")
_COMMAND_KEYS = ("run", "command")
_TAG = re.compile(
    r"\{\{-?\s*((?:matrix|params|steps|window)(?:\.[\w-]+)+|(?:job|instance|fires_at)\b)[^{}]{0,200}\}\}",
)
_VARIABLE_PREFIXES = {"matrix": "TG_MATRIX_", "params": "TG_PARAM_"}


def find_undeclared_name(text: str, matrix: Mapping[str, str], params: Mapping[str, str]) -> str | None:
    """Return an error if the template `text` reads a name that `matrix` or `params` lacks, in any branch."""
    if name := next((name for name in list_referenced_keys(text, "params") if name not in params), None):
        return f"the template reads the parameter {name!r}, which is not in the job's `params`"
    if name := next((name for name in list_referenced_keys(text, "matrix") if name not in matrix), None):
        return f"{format_missing_dimension(matrix)} {name!r}"
    return None


def check_verbatim_keys(
    job: Fields, declared: Mapping[str, Mapping[str, str]], diagnostics: DiagnosticCollector
) -> None:
    """Report template tags in the keys of `job` that are not templates, which would be used as literal text.

    `declared` has the job's `matrix` and `params`. A tag that names one of their entries is an error. Any other tag
    gives a warning, since it may be meant for another program.
    """
    for key, text, node in _iter_verbatim_texts(job):
        for match in _TAG.finditer(text):
            variable, _, name = match[1].partition(".")
            is_declared = name in declared.get(variable, ())
            if key not in _COMMAND_KEYS:
                fix = f"write the value itself; each value of a `matrix` may set its own `{key}`"
            elif is_declared:
                fix = f"use the shell variable ${_VARIABLE_PREFIXES[variable]}{name.upper()}"
            else:
                fix = "use a $TG_ variable, or put the template in a step's `env` and use that variable"
            report = diagnostics.add_error if is_declared else diagnostics.add_warning
            report(node, f"`{key}` is not a template, so {match[0]} is not replaced", fix)


def _iter_verbatim_texts(job: Fields) -> Iterator[tuple[str, str, Node]]:
    """Yield the key, the text and the node of each value of `_VERBATIM_KEYS` that contains `{{`."""
    for fields in (job, *job.values.get("steps", ()), *job.values.get("depends_on", ())):
        for key in _VERBATIM_KEYS:
            value = fields.values.get(key)
            for text in value if isinstance(value, tuple) else (value,):
                if isinstance(text, str) and "{{" in text:
                    yield key, text, fields.nodes[key]
