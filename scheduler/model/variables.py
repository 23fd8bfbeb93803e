"""`${NAME}` references in `env` values.

The scheduler renders a value's template, and the machine that runs the step expands its references afterwards. In
between, the value is an expandable text, in which every dollar sign that a template produced is escaped as `$$`.
"""

import os
import re
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache

from tidegate.signals.errors import InputError

_REFERENCE = r"\$\{(?P<name>[A-Za-z_][A-Za-z0-9_]*|~)(?::-(?P<default>[^{}]*))?\}"
_JINJA_TAG = r"\{\{(?s:.*?)(?:\}\}|\Z)|\{%(?s:.*?)(?:%\}|\Z)|\{#(?s:.*?)(?:#\}|\Z)"
_SOURCE_TOKEN = re.compile(
    rf"{_JINJA_TAG}|\$\$|{_REFERENCE}|(?P<malformed>\$\{{(?![{{%]))|\$(?P<bare>_*[A-Z][A-Z0-9_]*)\b"
)
_EXPANDABLE_TOKEN = re.compile(rf"\$\$|{_REFERENCE}")
_HOME_REFERENCE = "${~}"
# Delimits a reference's index while the template is rendered. It is random, so no result contains it.
_PLACEHOLDER = f"\ue000{os.urandom(8).hex()}\ue000"


def needs_expansion(value: str) -> bool:
    """Return whether `value`, as written in the jobs file, may contain a reference or an escape."""
    return "$" in value or value.startswith("~/")


def check_references(value: str) -> None:
    """Raise InputError if `value` contains a bare `$NAME` or a malformed reference."""
    if needs_expansion(value):
        _extract_references(value)


def list_referenced_variables(value: str) -> list[str]:
    """Return the names in the references of the valid `value`, as written in the jobs file."""
    references = _extract_references(value)[1] if needs_expansion(value) else []
    return [reference[2:-1].partition(":-")[0] for reference in references]


def omit_variables(variables: Mapping[str, str], names: Collection[str]) -> dict[str, str]:
    """Return a copy of `variables` without `names`."""
    return {name: value for name, value in variables.items() if name not in names}


def render_expandable(value: str, render_template: Callable[[str], str]) -> str:
    """Return the expandable text for `value`, whose template is rendered by `render_template`."""
    template, references = _extract_references(value)
    parts = render_template(template).split(_PLACEHOLDER)
    return "".join(references[int(part)] if index % 2 else part.replace("$", "$$") for index, part in enumerate(parts))


def expand_references(expandable: str, variables: Mapping[str, str]) -> str:
    """Return `expandable` with the values from `variables`. Raise InputError for one that is unset."""

    def get_value(match: re.Match[str]) -> str:
        name, default = match["name"], match["default"]
        if name is None:
            return "$"
        if name == "~":
            return os.path.expanduser("~").rstrip("/")
        if default is not None:
            return variables.get(name) or default.replace("$$", "$")
        if name not in variables:
            raise InputError(f"the variable {name} is not set; set it, or give a default as ${{{name}:-default}}")
        return variables[name]

    return _EXPANDABLE_TOKEN.sub(get_value, expandable)


@lru_cache(maxsize=65_536)
def _extract_references(value: str) -> tuple[str, list[str]]:
    """Return `value` with a placeholder for each reference outside its template tags, and those references."""
    references: list[str] = []

    def add_placeholder(reference: str) -> str:
        references.append(reference)
        return f"{_PLACEHOLDER}{len(references) - 1}{_PLACEHOLDER}"

    def replace_token(match: re.Match[str]) -> str:
        if name := match["bare"]:
            raise InputError(
                f"${name} is ambiguous; write ${{{name}}} for the variable's value, or $${name} for a dollar sign"
            )
        if match["malformed"]:
            raise InputError(
                "a reference is ${NAME} or ${NAME:-default}, with no braces in the default; write $$ for a dollar sign"
            )
        if match["name"]:
            check_references(match["default"] or "")
            return add_placeholder(match[0])
        return "$" if match[0] == "$$" else match[0]

    if value.startswith("~/"):
        value = _HOME_REFERENCE + value[1:]
    return _SOURCE_TOKEN.sub(replace_token, value), references
