"""Builds the entries of `notify`, and checks their selectors."""

from collections.abc import Iterable
from importlib.util import find_spec

from tidegate.scheduler.loader.diagnostics import DiagnosticCollector
from tidegate.scheduler.loader.value_types import Fields, LocatedValue, read_entries
from tidegate.scheduler.model.definitions import JobDefinition, NotificationTarget
lazy from tidegate.scheduler.model.job_selectors import SelectorIndex


def build_notification_targets(fields: Fields, diagnostics: DiagnosticCollector) -> tuple[NotificationTarget, ...]:
    """Return the entries in the `notify` key of `fields`."""
    targets = []
    for entry in fields.values.get("notify", ()):
        if ("command" in entry.nodes) == ("url" in entry.nodes):
            diagnostics.add_error(
                entry.node, "a `notify` entry needs either `command` or `url`", "give each its own entry"
            )
        elif "url" in entry.values and find_spec("apprise") is None:
            fix = "install the `alerts` extra: pip install '.[alerts]' in a copy of the repository"
            diagnostics.add_warning(entry.node, "no alert can be sent to a URL, since Apprise is not installed", fix)
        empty_keys = (
            {key.value for key, value in read_entries(entry.node, diagnostics) if value.value == []}
            if entry.nodes.keys() - {"url"}
            else set()
        )
        for key in ("events", "select"):
            if key in empty_keys:
                message = f"`{key}` is empty, so this entry would get no alert"
                diagnostics.add_error(entry.nodes[key], message, f"remove `{key}` to get all of them")
        events = tuple(dict.fromkeys(entry.values.get("events", ())))
        select = tuple(dict.fromkeys(selector.value for selector in entry.values.get("select", ())))
        targets.append(NotificationTarget(entry.values.get("command"), entry.values.get("url"), events, select))
    return tuple(targets)


def list_notify_selectors(fields: Fields) -> list[LocatedValue]:
    """Return the `select` values of the entries in the `notify` key of `fields`."""
    return [selector for entry in fields.values.get("notify", ()) for selector in entry.values.get("select", ())]


def check_notify_selectors(
    selectors: list[LocatedValue], jobs: Iterable[JobDefinition], diagnostics: DiagnosticCollector
) -> None:
    """Warn of each selector that matches none of `jobs`. As an error, it would make removing a job fail the load."""
    if selectors:
        index = SelectorIndex(jobs)
        for selector, node in dict.fromkeys(selectors):
            if not index.find_jobs(selector):
                message = f"notify: select: {index.format_no_match(selector)}"
                diagnostics.add_warning(node, message, "correct it or remove it; until then it selects no alert")
