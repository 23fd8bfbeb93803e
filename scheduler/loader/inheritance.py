"""Merges the keys that a job gets from `defaults`, its group, itself and its matrix values."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from tidegate.scheduler.loader.job_declarations import JobDeclaration
from tidegate.scheduler.loader.kubernetes_builder import merge_pod_options
from tidegate.scheduler.loader.matrix import ValueKeys
from tidegate.scheduler.loader.schedule_builder import TRIGGER_KEYS
from tidegate.scheduler.loader.secret_builder import inherit_secret_names
from tidegate.scheduler.loader.step_builder import ACTION_KEYS
from tidegate.scheduler.loader.value_types import Fields

_MERGED_BY_NAME = ("env", "params")
_ADDITIVE_KEYS = ("tags", "depends_on")


class MergedKeys(NamedTuple):
    effective: Fields
    explicit: Fields  # of the job and its matrix values only
    group_rule_count: int  # the number of leading `depends_on` entries on jobs that come from the group
    has_default_dependencies: bool  # `depends_on` is that of `defaults`


def merge_job_keys(defaults: Fields | None, declaration: JobDeclaration, value_keys: Sequence[ValueKeys]) -> MergedKeys:
    """Return the keys of the job of `declaration` whose matrix values have `value_keys`."""
    own, group = declaration.fields, declaration.group
    assert own is not None
    copy = Fields(declaration.node, dict(own.values), dict(own.nodes), own.cleared)
    explicit = reduce(_override_keys, (keys.fields for keys in value_keys), copy)
    inherited = [layer for layer in (defaults, group and group.fields, declaration.generated_fields) if layer]
    effective = reduce(_override_keys, [*inherited, explicit])
    effective.node = explicit.node = declaration.node
    group_rule_count = 0
    if group:
        group_layers = [group.fields, *(keys.fields for keys in value_keys if keys.level == "group")]
        job_layers = [own, *(keys.fields for keys in value_keys if keys.level != "group")]
        for key in _ADDITIVE_KEYS:
            layers = [_find_nearest(group_layers, key), declaration.generated_fields, _find_nearest(job_layers, key)]
            if layers[-1] and key in layers[-1].cleared:
                effective.remove_keys(key)
            elif sources := [layer for layer in layers if layer and key in layer.values]:
                items = [*layer.values[key] for layer in sources]
                effective.values[key] = tuple(dict.fromkeys(items)) if key == "tags" else items
                effective.nodes[key] = sources[-1].nodes[key]
                if key == "depends_on":
                    entries = [*layer.values[key] for layer in sources if layer is not layers[-1]]
                    group_rule_count = sum("job" in entry.values for entry in entries)
    default_entries = defaults.values.get("depends_on") if defaults else None
    has_default_dependencies = default_entries is not None and effective.values.get("depends_on") is default_entries
    return MergedKeys(effective, explicit, group_rule_count, has_default_dependencies)


def _find_nearest(layers: Sequence[Fields], key: str) -> Fields | None:
    return next((layer for layer in reversed(layers) if key in layer.nodes or key in layer.cleared), None)


def _override_keys(inherited: Fields, nearer: Fields) -> Fields:
    cleared = (*(key for key in inherited.cleared if key not in nearer.nodes), *nearer.cleared)
    merged = Fields(nearer.node, dict(inherited.values), dict(inherited.nodes), cleared)
    merged.remove_keys(*nearer.nodes, *nearer.cleared)
    for alternatives in (ACTION_KEYS, TRIGGER_KEYS):
        if not nearer.nodes.keys().isdisjoint(alternatives):
            merged.remove_keys(*alternatives)
    merged.values.update(nearer.values)
    merged.nodes.update(nearer.nodes)
    for key in _MERGED_BY_NAME:
        if key in inherited.values:
            merged.values[key] = inherited.values[key] | nearer.values.get(key, {})
    if "secrets" in inherited.values:
        merged.values["secrets"] = inherit_secret_names(inherited.values["secrets"], nearer)
    merged.values |= merge_pod_options(inherited.values, nearer.values)
    return merged
