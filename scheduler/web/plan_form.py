"""The fields of the plan form, their conversion to an operation, and the errors that belong to one field."""

import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from starlette.datastructures import QueryParams

from tidegate.scheduler.model.definitions import Definitions
from tidegate.scheduler.model.job_selectors import SelectorIndex
from tidegate.scheduler.model.operation_options import (
    MarkOptions,
    OptionField,
    RepairOptions,
    RerunOptions,
    ResumeOptions,
    list_option_fields,
    parse_choices,
)
from tidegate.scheduler.model.params import parse_params
from tidegate.scheduler.web.api import request_models
from tidegate.signals.errors import InputError
from tidegate.signals.schedule.time_parsing import parse_range
from tidegate.signals.time.zone_names import load_zone

ACTION_LABELS = {
    "rerun": "Re-run",
    "resume": "Resume",
    "repair": "Repair",
    "mark ok": "Mark OK",
    "mark failed": "Mark failed",
}
_OPERATIONS: dict[str, tuple[type, type[request_models.Body]]] = {
    "rerun": (RerunOptions, request_models.Rerun),
    "resume": (ResumeOptions, request_models.Resume),
    "repair": (RepairOptions, request_models.Repair),
    "mark": (MarkOptions, request_models.Mark),
}
_FALSE_TEXTS = ("", "0", "false", "no", "off")


def _group_form_fields() -> dict[str, dict[OptionField, list[str]]]:
    """Return the plan form's fields by fieldset, each with the operations that accept it."""
    fieldsets: dict[str, dict[OptionField, list[str]]] = {}
    for operation, (declaration, _) in _OPERATIONS.items():
        for field in list_option_fields(declaration):
            if field.option.label:
                fieldsets.setdefault(field.option.fieldset, {}).setdefault(field, []).append(operation)
    return fieldsets


FIELDSETS = _group_form_fields()


class PlanForm(NamedTuple):
    """The form's input as it was typed, so that invalid input can be shown again."""

    query: QueryParams

    @property
    def action(self) -> str:
        action = self.get_text("action") or "rerun"
        if action not in ACTION_LABELS:
            raise InputError(f"`action` must be one of {', '.join(ACTION_LABELS)}, not {action!r}")
        return action

    @property
    def operation(self) -> str:
        return self.action.partition(" ")[0]

    def get_texts(self, name: str) -> list[str]:
        """Return the distinct non-blank values of the input `name`."""
        return list(dict.fromkeys(text for text in self.query.getlist(name) if text.strip()))

    def get_text(self, name: str) -> str:
        """Return the value of the input `name`, or ""."""
        return self.query.get(name, "").strip()

    def is_checked(self, name: str) -> bool:
        """Return whether the checkbox `name` is checked."""
        return self.get_text(name).lower() not in _FALSE_TEXTS

    def build_body(self) -> request_models.Body:
        """Return the operation's request body, or raise `InputError`."""
        values = {field.external_name: self._parse_field(field) for field in self._list_fields()}
        values |= {"jobs": self.get_texts("jobs"), "all": self.is_checked("all"), "exclude": self.get_texts("exclude")}
        if values["all"]:
            del values["jobs"]
        if self.operation == "mark":
            values["result"] = self.action.partition(" ")[2]
            values["skip_ok"] = self.action == "mark ok" and not self.is_checked("include_ok")
        return _OPERATIONS[self.operation][1].model_validate({name: value for name, value in values.items() if value})

    def find_field_errors(self, definitions: Definitions) -> dict[str, str]:
        """Return a message for each input that is invalid by itself, by name."""
        errors = {}
        for field in self._list_fields():
            try:
                value = self._parse_field(field)
                if field.kind == "time" and value:
                    zone = load_zone(definitions.settings.timezone if definitions.settings else "UTC")
                    parse_range(value, zone, time.time())
            except InputError as error:
                errors[field.external_name] = str(error)
        index = SelectorIndex.from_definitions(definitions)
        for name in ("exclude",) if self.is_checked("all") else ("jobs", "exclude"):
            if unmatched := [selector for selector in self.get_texts(name) if not index.find_jobs(selector)]:
                errors[name] = index.format_no_match(unmatched[0].strip())
        return errors

    def _list_fields(self) -> Iterator[OptionField]:
        return (field for field in list_option_fields(_OPERATIONS[self.operation][0]) if field.option.label)

    def _parse_field(self, field: OptionField) -> Any:
        name, option = field.external_name, field.option
        parsers: dict[str, Callable[[], Any]] = {
            "flag": lambda: self.is_checked(name),
            "integer": lambda: _parse_integer(self.get_text(name), *option.limits),
            "assignments": lambda: parse_params(self.get_texts(name)),
            "names": lambda: parse_choices(f"`{name}`", self.get_texts(name), option.choices),
        }
        return parsers[field.kind]() if field.kind in parsers else self.get_text(name)


def _parse_integer(text: str, minimum: int, maximum: int) -> int | None:
    if not text:
        return None
    if not (text.isdecimal() and len(text) <= len(str(maximum)) and minimum <= int(text) <= maximum):
        raise InputError(f"enter a whole number from {minimum} to {maximum:,}, or leave it empty for no limit")
    return int(text)
