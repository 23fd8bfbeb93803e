"""Renders `env` values and `file` conditions for one instance."""

import os
import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NoReturn
from zoneinfo import ZoneInfo

from tidegate.scheduler.model.formatting import find_closest_match
from tidegate.scheduler.model.outputs import Outputs
from tidegate.signals.errors import InputError
from tidegate.signals.schedule.instance import Instance
from tidegate.signals.schedule.timeline import Timeline
from tidegate.signals.time.zone_names import Zone
lazy from tidegate.scheduler.templates.sandbox import BoundedTemplate
lazy from tidegate.scheduler.templates.step_outputs import Namespace, StepsVariable

if TYPE_CHECKING:
    from pendulum import DateTime

_TAG_START = re.compile(r"\{[{%#]")
_VARIABLES = ("job", "instance", "fires_at", "window", "matrix", "steps", "params")


class _Window:
    """The `window` variable. Each end is built on access, since a pendulum datetime is slow to construct."""

    def __init__(self, instance: Instance, timeline: Timeline) -> None:
        self._instance = instance
        self._zone = timeline.get_offsets_at(instance.boundary).zone

    @property
    def start(self) -> DateTime:
        return _to_datetime(self._instance.window_start, self._zone)

    @property
    def end(self) -> DateTime:
        return _to_datetime(self._instance.boundary, self._zone)

    def __getattr__(self, name: str) -> NoReturn:
        raise InputError(f"the template's 'window.{name}' is undefined; write window.start or window.end")

    def __repr__(self) -> str:
        raise InputError("the template prints the whole window; write window.start or window.end")


def is_template(text: str) -> bool:
    """Return whether `text` contains a Jinja tag."""
    return "{" in text and _TAG_START.search(text) is not None


def check_template(text: str) -> None:
    """Raise InputError for errors that do not depend on the instance: invalid syntax or an undefined name."""
    if is_template(text):
        _prepare_template(text)


def list_referenced_steps(text: str) -> list[str] | None:
    """Return the steps whose outputs `text` reads by a literal name, or None if it does not use `steps`."""
    compiled = _prepare_template(text)[1] if is_template(text) else None
    return compiled.literal_keys["steps"] if compiled and "steps" in compiled.names else None


def list_referenced_keys(text: str, variable: Literal["params", "matrix"]) -> list[str]:
    """Return the entries of `variable` that the template `text` reads by a literal name, or none if it is invalid."""
    return _prepare_template(text)[1].literal_keys[variable] if variable in list_template_variables(text) else []


def format_missing_dimension(matrix: Mapping[str, str] | None) -> str:
    """Return the error for a dimension that `matrix` lacks, up to the dimension's name."""
    return f"the matrix has {', '.join(matrix)}, and not" if matrix else "the job has no `matrix` with"


def list_type_mismatches(text: str) -> list[tuple[str, str]]:
    """Return a message and a fix for each expression in the template `text` that uses text as a number or a boolean."""
    return _prepare_template(text)[1].type_mismatches if list_template_variables(text) else []


def list_template_variables(text: str) -> frozenset[str]:
    """Return the variables that the template `text` uses, or none if it is invalid."""
    try:
        return frozenset(_prepare_template(text)[1].names if is_template(text) else ())
    except InputError:
        return frozenset()


def render_instance_template(
    template: str,
    job: str,
    instance: Instance,
    timeline: Timeline,
    outputs: Mapping[str, Outputs] | None = None,
    matrix: Mapping[str, str] | None = None,
    params: Mapping[str, str] | None = None,
) -> str:
    """Return `template` rendered for `instance` of `job`. Raise InputError if rendering fails."""
    if not is_template(template):
        return template
    prefix, compiled, suffix = _prepare_template(template)
    variables: dict[str, Any] = {"job": job, "instance": instance.id, "window": _Window(instance, timeline)}
    if "fires_at" in compiled.names:
        variables["fires_at"] = _to_datetime(instance.fires_at, timeline.get_offsets_at(instance.boundary).zone)
    if outputs is not None and "steps" in compiled.names:
        variables["steps"] = StepsVariable(outputs)
    if "matrix" in compiled.names:
        message = format_missing_dimension(matrix)
        variables["matrix"] = Namespace(matrix or {}, message, "name one dimension, as in matrix.region")
    if "params" in compiled.names:
        usage = "name one parameter, as in params.full_refresh"
        variables["params"] = Namespace(params or {}, "the job declares no parameter named", usage)
    return prefix + compiled.render(variables) + suffix


def render_condition_path(
    directory: Path,
    template: str,
    job: str,
    instance: Instance,
    timeline: Timeline,
    matrix: Mapping[str, str],
    params: Mapping[str, str],
) -> Path:
    """Return the path of a `file` condition, resolved against `directory`."""
    path = render_instance_template(template, job, instance, timeline, matrix=matrix, params=params)
    return directory / os.path.expanduser(path)


def _to_datetime(instant: int, zone: ZoneInfo) -> DateTime:
    # Not a lazy import: freezegun would resolve that, and pendulum would then subclass its fake `datetime`.
    from tidegate.signals.time.local_datetime import LocalDateTime

    assert isinstance(zone, Zone)
    return LocalDateTime.from_instant(instant, zone)


@lru_cache(maxsize=65_536)
def _prepare_template(template: str) -> tuple[str, BoundedTemplate, str]:
    """Return the prefix, the compiled tags and the suffix. Compiling is slow, and many templates share their tags."""
    first, last = template.index("{"), template.rfind("}") + 1
    if "{" in template[last:]:  # perhaps an unclosed tag, which Jinja must see
        last = len(template)
    prefix, tags, suffix = template[:first], template[first:last], template[last:]
    if tags.startswith(("{{-", "{%-", "{#-")):
        prefix = prefix.rstrip()
    if tags.endswith(("-}}", "-%}", "-#}")):
        suffix = suffix.lstrip()
    return prefix, _compile_template(tags), suffix


@lru_cache(maxsize=4096)
def _compile_template(source: str) -> BoundedTemplate:
    compiled = BoundedTemplate(source)
    if unknown := sorted(compiled.names.difference(_VARIABLES)):
        suggestion = find_closest_match(unknown[0][:100], _VARIABLES)
        hint = f"did you mean {suggestion!r}? " if suggestion else ""
        raise InputError(
            f"the template's {unknown[0]!r} is undefined; {hint}"
            "a template has job, instance, fires_at, window.start, window.end, matrix, params "
            "and, in `env` and `if`, steps"
        )
    return compiled
