"""Compares the dependency rules of a job before and after an edit."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import asdict, replace

from tidegate.dependency.rule import DependencyRule
from tidegate.scheduler.model.definitions import Definitions
from tidegate.scheduler.operations.dependency_entries import (
    format_entry_keys,
    to_upstream_entry,
)
lazy from tidegate.scheduler.operations.yaml_editor import Keys


def describe_rule_changes(old: Sequence[DependencyRule], new: Sequence[DependencyRule]) -> str:
    """Return each entry that is added or removed, and the old and new value of each key that changes."""
    removed, added = list((Counter(old) - Counter(new)).elements()), list((Counter(new) - Counter(old)).elements())
    descriptions = []
    for rule in added:
        new_keys = format_entry_keys(rule)
        if previous := next((other for other in removed if other.job == rule.job), None):
            removed.remove(previous)
            old_keys = format_entry_keys(previous)
            pairs = {key: (old_keys.get(key, "default"), new_keys.get(key, "default")) for key in old_keys | new_keys}
            keys = [f"{key} {before} → {after}" for key, (before, after) in pairs.items() if before != after]
        else:
            keys = [f"{key} {value}" for key, value in new_keys.items()]
        details = f" ({'; '.join(keys)})" if keys else ""
        descriptions.append(f"{'changed' if previous else 'added'} the dependency on {rule.job}{details}")
    return "; ".join(descriptions + [f"removed the dependency on {rule.job}" for rule in removed])


def compute_rule_changes(
    old: Sequence[DependencyRule], new: Sequence[DependencyRule]
) -> tuple[list[Keys | None], list[Keys]]:
    """Return the changed keys of each rule in `old`, or None if it is removed; and the rules to add."""
    unmatched = list(new)
    changes: list[Keys | None] = [None] * len(old)
    for is_exact_match in (True, False):
        for index, rule in enumerate(old):
            match = next(
                (
                    existing
                    for existing in unmatched
                    if (existing == rule if is_exact_match else existing.job == rule.job)
                ),
                None,
            )
            if changes[index] is None and match:
                unmatched.remove(match)
                old_keys = asdict(to_upstream_entry(rule))
                changes[index] = {
                    key: value for key, value in asdict(to_upstream_entry(match)).items() if value != old_keys[key]
                }
    return changes, [asdict(to_upstream_entry(rule)) for rule in unmatched]


def is_limited_to_rules(
    before: Definitions, after: Definitions, jobs: Sequence[str], rules: Sequence[DependencyRule]
) -> bool:
    """Return whether only the own rules of `jobs` changed. This guarantees that an edit adds no command."""
    expected_dependencies = dict(before.declared_dependencies)
    for job in jobs:
        old, new = before.declared_dependencies[job], after.declared_dependencies.get(job)
        if new is None or Counter(new.own) != Counter(rules) or new.inherited != old.inherited:
            return False
        expected_dependencies[job] = new
    for name, definition in before.jobs.items():
        edited = after.jobs.get(name)
        if (
            edited is None
            or (replace(edited, upstreams=definition.upstreams) if name in jobs else edited) != definition
        ):
            return False
    return after.declared_dependencies == expected_dependencies and after.settings == before.settings
