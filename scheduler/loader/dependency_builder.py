"""Builds a job's `depends_on`."""

from typing import NamedTuple

from yaml import Node

from tidegate.dependency.rule import DependencyRule, WaitTimeout
from tidegate.scheduler.loader.diagnostics import DiagnosticCollector
from tidegate.scheduler.loader.key_specs import RULE_OPTIONS
from tidegate.scheduler.loader.value_types import Fields
from tidegate.scheduler.model.definitions import ExternalCondition

_TARGETS = ("job", "file", "command")


class LocatedRule(NamedTuple):
    rule: DependencyRule
    node: Node
    is_valid: bool


def build_dependencies(
    job: Fields, diagnostics: DiagnosticCollector
) -> tuple[list[LocatedRule], tuple[ExternalCondition, ...]]:
    """Return the job's dependency rules and its external conditions."""
    rules, conditions = [], []
    for entry in job.values.get("depends_on", ()):
        targets = [key for key in _TARGETS if key in entry.nodes]
        if len(targets) != 1:
            diagnostics.add_error(
                entry.node,
                "a `depends_on` entry needs exactly one of `job`, `file` and `command`",
                "write each as its own entry, as in - {job: ingest, over: -1d}",
            )
            continue
        for key in ("poll",) if targets == ["job"] else RULE_OPTIONS:
            if key in entry.nodes:
                diagnostics.add_error(
                    entry.nodes[key], f"`{key}` does not apply to a wait for a {targets[0]}", "remove it"
                )
        timeout = _build_wait_timeout(entry, diagnostics)
        if "job" in entry.values:
            rule = DependencyRule(entry.values["job"], cutoff=timeout, **entry.select_values(RULE_OPTIONS))
            rules.append(LocatedRule(rule, entry.nodes["job"], len(entry.nodes) == len(entry.values)))
        elif targets != ["job"]:
            file = entry.values.get("file")
            conditions.append(
                ExternalCondition(
                    file and file.value, cutoff=timeout, **entry.select_values(frozenset({"command", "poll"}))
                )
            )
    return rules, tuple(conditions)


def _build_wait_timeout(entry: Fields, diagnostics: DiagnosticCollector) -> WaitTimeout | None:
    if "max_wait" in entry.values:
        return WaitTimeout(entry.values["max_wait"], entry.values.get("then", "fail"))
    if "then" in entry.nodes and "max_wait" not in entry.nodes:
        diagnostics.add_error(
            entry.nodes["then"], "`then` has no effect without `max_wait`", "add one, as in max_wait: 6h"
        )
    return None
