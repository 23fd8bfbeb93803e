"""Builds a job's `params`."""

import re

from tidegate.scheduler.loader.diagnostics import DiagnosticCollector, quote_value
from tidegate.scheduler.loader.value_types import INVALID, Fields, Scalar
from tidegate.scheduler.model.params import Params, validate_params
from tidegate.signals.errors import InputError

_NAME_PATTERN = "[A-Za-z_][A-Za-z0-9_]{0,99}"


def _parse_param_name(text: str) -> str:
    if not re.fullmatch(_NAME_PATTERN, text):
        raise InputError(
            f"{quote_value(text)} is not a parameter name; use at most 100 letters, digits and _, with no digit first"
        )
    return text


PARAM_NAME = Scalar(_parse_param_name, {"pattern": f"^{_NAME_PATTERN}$"})


def build_params(job: Fields, diagnostics: DiagnosticCollector) -> Params:
    """Return the default of each parameter of `job`."""
    params = {name: "" if value is INVALID else value for name, value in job.values.get("params", {}).items()}
    names_by_variable: dict[str, str] = {}
    try:
        validate_params(params)
        for name in params:
            if (other_name := names_by_variable.setdefault(name.upper(), name)) != name:
                raise InputError(f"{other_name} and {name} would both set $TG_PARAM_{name.upper()}; rename one")
    except InputError as error:
        diagnostics.add_error(job.nodes.get("params", job.node), f"params: {error}")
    return params
