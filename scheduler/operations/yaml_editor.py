"""Rewrites entries of one job's `depends_on`, and leaves every other byte of the file as it is.

libyaml locates each node, and only new values are serialized. A round trip of the whole file would re-indent lists,
re-space brackets and move comments, and takes seconds on a large one.
"""

import io
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import yaml
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from tidegate.dependency import rule_syntax
from tidegate.scheduler.loader.diagnostics import DiagnosticCollector
from tidegate.scheduler.loader.value_types import is_null, read_entries
from tidegate.scheduler.operations.yaml_source import YamlSource, is_multiline
from tidegate.signals.errors import InputError

Keys = Mapping[str, Any]  # None removes the key

_FILTER_SYNTAX: dict[str, tuple[Callable[[Any], Any], Callable[[Any], list[str]]]] = {
    "hours": (rule_syntax.parse_hours, rule_syntax.format_hours),
    "days": (rule_syntax.parse_days, rule_syntax.format_days),
    "weekdays": (rule_syntax.parse_weekdays, rule_syntax.format_weekdays),
}


def edit_dependencies(
    text: str, main_text: str, job: str, changes: Sequence[Keys | None], added: Sequence[Keys], group: str | None = None
) -> str:
    """Return `text` with the `depends_on` of `job` edited, and the entries in `added` appended.

    `changes` has an item for each entry that names a job: the keys to change, or None to remove the entry.
    `main_text` is the main file, if the job has its entries from its `defaults`. `job` is the name within `group`.
    """
    source = YamlSource(text)
    parent = yaml.compose(text, yaml.CBaseLoader)
    if group is not None:
        _, parent = _find_entry(_get_value(parent, "groups"), group)
    name, body = _find_entry(_get_value(parent, "jobs"), job)
    pairs = body.value if isinstance(body, MappingNode) else ()  # a group's job may be empty
    key, own_value = next((pair for pair in pairs if pair[0].value == "depends_on"), (None, None))
    if _is_aliased(name, body) or (key and own_value and _is_aliased(key, own_value, recursive=True)):
        raise InputError(f"{job} gets its `depends_on` through a YAML alias, which others may share; edit it by hand")
    effective_value = own_value or _get_value(body, "depends_on")
    effective_value = effective_value or _get_value(
        _get_value(yaml.compose(main_text, yaml.CBaseLoader), "defaults"), "depends_on"
    )
    items = (
        effective_value.value
        if isinstance(effective_value, SequenceNode)
        else [effective_value]
        if effective_value and effective_value.value and not is_null(effective_value)
        else []
    )
    if sum(map(_is_job_entry, items)) != len(changes):
        raise InputError(f"the `depends_on` of {job} has entries that cannot be edited here; edit it by hand")
    remaining = iter(changes)
    planned = [(item, next(remaining) if _is_job_entry(item) else {}) for item in items]
    kept = [(item, keys) for item, keys in planned if keys is not None]

    added_texts = [_dump_yaml(_merge_keys({}, keys)) for keys in added]
    if key and own_value and _can_keep_form(source, own_value, bool(kept), bool(added)):
        for item, keys in kept:
            _edit_entry(source, item, keys)
        if isinstance(own_value, SequenceNode):
            removed = {index for index, (_, keys) in enumerate(planned) if keys is None}
            source.edit_members(own_value, removed, added_texts)
        elif added:
            source.wrap_in_list(key, own_value, added_texts)
        return source.build_text()

    entries = [_dump_yaml(_merge_keys(_to_plain_value(item), keys)) for item, keys in kept]
    list_text = f"[{', '.join(entries + added_texts)}]"
    if key and own_value:
        source.replace_value(key, own_value, list_text, keeps_comment=bool(kept))
    elif isinstance(body, MappingNode):
        schedule_pairs = [pair for pair in pairs if pair[0].value in ("cron", "every", "period")]
        after = next((pair[1] for pair in reversed(schedule_pairs) if not _is_aliased(*pair)), None)
        source.insert_pair(body, f"depends_on: {list_text}", after)
    else:
        source.replace_value(name, body, f"{{depends_on: {list_text}}}")
    return source.build_text()


def _can_keep_form(source: YamlSource, value: Node, has_kept: bool, has_added: bool) -> bool:
    """Return whether the `depends_on` with `value` keeps its form. Otherwise it becomes a list on one line."""
    if isinstance(value, SequenceNode):
        return bool(value.flow_style) or has_kept or has_added
    return has_kept and (not has_added or (is_multiline(value) and source.has_comment(value)))


def _edit_entry(source: YamlSource, item: Node, keys: Keys) -> None:
    if not keys:
        return
    if not (isinstance(item, MappingNode) and is_multiline(item)):
        source.replace_node(item, _dump_yaml(_merge_keys(_to_plain_value(item), keys)))
        return
    indexes = {key.value.lower(): index for index, (key, _) in enumerate(item.value)}
    added = []
    for name, value in keys.items():
        if value is not None and name in indexes:
            key, node = item.value[indexes[name]]
            _edit_value(source, key, node, value)
        elif value is not None:
            added.append(f"{name}: {_dump_yaml(_to_flow_style(value))}")
    source.edit_members(item, {index for name, index in indexes.items() if keys.get(name, "") is None}, added)


def _edit_value(source: YamlSource, key: Node, node: Node, value: Any) -> None:
    """In a list of several lines, keep each item that `value` still includes, as it is written."""
    if not (isinstance(node, SequenceNode) and is_multiline(node)):
        source.replace_value(key, node, _dump_yaml(_to_flow_style(value)))
        return
    parse_items, format_items = _FILTER_SYNTAX[key.value.lower()]
    selected = set(parse_items(value))
    item_values = [set(parse_items([item.value])) for item in node.value]
    removed = {index for index, values in enumerate(item_values) if not values <= selected}
    covered = set().union(*(values for values in item_values if values <= selected))
    missing = tuple(number for number in parse_items(value) if number not in covered)
    source.edit_members(node, removed, [_dump_yaml(text) for text in format_items(missing)] if missing else [])


def _is_aliased(key: Node, value: Node, recursive: bool = False) -> bool:
    """Return whether a node is an alias, which composes to the anchored node earlier in the file."""
    if value.start_mark.index < key.start_mark.index:
        return True
    if not recursive or isinstance(value, ScalarNode):
        return False
    children = [child for _, child in value.value] if isinstance(value, MappingNode) else value.value
    return any(_is_aliased(key, child, recursive) for child in children)


def _get_pairs(node: Node | None) -> list[tuple[Node, Node]]:
    return read_entries(node, DiagnosticCollector()) if isinstance(node, MappingNode) else []


def _find_entry(node: Node | None, name: str) -> tuple[Node, Node]:
    for key, value in _get_pairs(node):
        if unicodedata.normalize("NFC", key.value) == name:
            return key, value
    raise InputError(f"{name} has no entry of its own in the file; add one under `jobs` by hand")


def _get_value(node: Node | None, name: str) -> Node | None:
    return next((value for key, value in _get_pairs(node) if key.value.lower() == name), None)


def _is_job_entry(item: Node) -> bool:
    return isinstance(item, ScalarNode) or _get_value(item, "job") is not None


def _to_plain_value(node: Node) -> Any:
    if isinstance(node, MappingNode):
        return {key.value: _to_plain_value(value) for key, value in _get_pairs(node)}
    return [_to_plain_value(item) for item in node.value] if isinstance(node, SequenceNode) else node.value


def _merge_keys(entry: Any, keys: Keys) -> Any:
    merged = _to_flow_style({"job": entry} if isinstance(entry, str) else entry)
    _apply_keys(merged, keys)
    return merged["job"] if list(merged) == ["job"] else merged


def _apply_keys(entry: Any, keys: Keys) -> None:
    for name, value in keys.items():
        if value is None:
            entry.pop(name, None)
        else:
            entry[name] = _to_flow_style(value)


def _to_flow_style(value: Any) -> Any:
    """Return `value` with its lists and maps in flow style, and its integers unquoted."""
    if isinstance(value, str):
        return int(value) if re.fullmatch("0|[1-9][0-9]{0,17}", value) else value
    if isinstance(value, dict):
        value = CommentedMap({key: _to_flow_style(item) for key, item in value.items()})
    elif isinstance(value, list):
        value = CommentedSeq(map(_to_flow_style, value))
    else:
        return value
    value.fa.set_flow_style()
    return value


def _dump_yaml(value: Any) -> str:
    if not isinstance(value, dict | list):
        return _dump_yaml(_to_flow_style([value]))[1:-1]  # quoted as it must be between brackets
    output, dumper = io.StringIO(), YAML()
    dumper.width = 1_000_000
    dumper.dump(value, output)
    return output.getvalue().rstrip("\n")
