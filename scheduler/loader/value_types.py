"""The value types of a jobs file. Each reads a YAML node, and describes itself as JSON Schema."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

from yaml import MappingNode, Node, ScalarNode, SequenceNode

from tidegate.scheduler.loader.diagnostics import DiagnosticCollector, get_source_location, quote_value
from tidegate.signals.errors import InputError

Schema = dict[str, Any]
INVALID = sentinel("INVALID")  # returned by `read` after it has reported an error
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_ALLOWED_TAGS = frozenset(
    f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "timestamp", "seq", "map")
)
_COLON = re.compile(r"\s*:")
_KINDS = {ScalarNode: "a single value", SequenceNode: "a list", MappingNode: "a map"}


class ValueType(Protocol):
    def read(self, node: Node, label: str, diagnostics: DiagnosticCollector) -> Any:
        """Return the value of `node`, or INVALID after reporting an error that starts with `label`."""

    def build_schema(self) -> Schema:
        """Return the JSON Schema of this type."""


class Key(NamedTuple):
    value_type: ValueType
    help: str


class LocatedValue(NamedTuple):
    """A value with its node, for deferred validation."""

    value: str
    node: Node


@dataclass(slots=True)
class Fields:
    """A parsed map. A key with an invalid value is in `nodes` but not in `values`; a null key is only in `cleared`."""

    node: Node
    values: dict[str, Any]
    nodes: dict[str, Node]
    cleared: tuple[str, ...] = ()

    def select_values(self, keys: Mapping[str, object] | frozenset[str]) -> dict[str, Any]:
        """Return the values whose keys are in `keys`."""
        return {key: value for key, value in self.values.items() if key in keys}

    def remove_keys(self, *keys: str) -> None:
        """Remove the values and nodes of `keys`, where present."""
        for key in keys:
            self.values.pop(key, None)
            self.nodes.pop(key, None)

    def is_invalid(self, *keys: str) -> bool:
        """Return whether any of `keys` is present with an invalid value."""
        return any(key in self.nodes and key not in self.values for key in keys)


@dataclass(frozen=True, slots=True)
class Scalar:
    parse: Callable[[str], Any]
    json: Schema

    def read(self, node: Node, label: str, diagnostics: DiagnosticCollector) -> Any:
        """Return the parsed scalar, or report an error and return INVALID."""
        if type(node) is not ScalarNode:
            return _report_wrong_type(node, label, "a single value", diagnostics)
        if node.tag and node.tag not in _ALLOWED_TAGS:
            # A tag with no value may be a password that starts with "!", and viewers can read errors.
            tag = f"the YAML tag {quote_value(node.tag)}" if node.value else "a value that starts with !"
            diagnostics.add_error(node, f"{label}: {tag} is not supported", "if it is text, quote it")
            return INVALID
        try:
            if "\0" in node.value:
                raise InputError("a value cannot contain a NUL character")
            return self.parse(node.value)
        except InputError as error:
            diagnostics.add_error(node, f"{label}: {error}")
            return INVALID

    def build_schema(self) -> Schema:
        """Return the scalar's JSON Schema."""
        return self.json


@dataclass(frozen=True, slots=True)
class _Wrapper:
    """A type that has the schema of `value_type`, and reads it differently."""

    value_type: ValueType

    def build_schema(self) -> Schema:
        return self.value_type.build_schema()


class Located(_Wrapper):
    def read(self, node: Node, label: str, diagnostics: DiagnosticCollector) -> Any:
        """Return the value together with `node`, or INVALID."""
        value = self.value_type.read(node, label, diagnostics)
        return INVALID if value is INVALID else LocatedValue(value, node)


@dataclass(frozen=True, slots=True)
class ListOf:
    """A list, or a single item. Invalid items are omitted; with `combine`, they invalidate the list."""

    item: ValueType
    combine: Callable[[list[Any]], Any] | None = None

    def read(self, node: Node, label: str, diagnostics: DiagnosticCollector) -> Any:
        """Return the valid items, or the result of `combine`. A node that is not a sequence is one item."""
        nodes = node.value if type(node) is SequenceNode else (node,)
        items = [item for child in nodes if (item := self.item.read(child, label, diagnostics)) is not INVALID]
        if self.combine is None:
            return items
        try:
            return self.combine(items) if len(items) == len(nodes) else INVALID
        except InputError as error:
            diagnostics.add_error(node, f"{label}: {error}")
            return INVALID

    def build_schema(self) -> Schema:
        """Return a JSON Schema that accepts a list or a single item."""
        return {"anyOf": [{"type": "array", "items": self.item.build_schema()}, self.item.build_schema()]}


@dataclass(frozen=True, slots=True)
class Command:
    """A shell string, or a list of arguments."""

    scalar: Scalar
    sequence: ListOf

    def read(self, node: Node, label: str, diagnostics: DiagnosticCollector) -> Any:
        """Return the command, given as text or as a list of arguments, or INVALID."""
        # YAML takes a leading "! " for a tag and drops it. The only trace is in the node's width.
        width = node.end_mark.index - node.start_mark.index
        is_one_line = node.start_mark.line == node.end_mark.line
        if type(node) is ScalarNode and not node.style and is_one_line and width == len("! ") + len(node.value):
            diagnostics.add_error(node, f"{label}: YAML would drop the ! at the start of this command", "quote it")
            return INVALID
        return (self.sequence if type(node) is SequenceNode else self.scalar).read(node, label, diagnostics)

    def build_schema(self) -> Schema:
        """Return a JSON Schema that accepts text or a list of arguments."""
        return {"anyOf": [self.scalar.build_schema(), {"type": "array", "items": self.sequence.item.build_schema()}]}


@dataclass(frozen=True, slots=True)
class MapOf:
    """A map with user-defined keys. A key with an invalid value maps to INVALID."""

    name: Scalar
    value: ValueType

    def read(self, node: Node, label: str, diagnostics: DiagnosticCollector) -> Any:
        """Return the valid entries, or INVALID if `node` is not a mapping."""
        if type(node) is not MappingNode:
            return _report_wrong_type(node, label, "a map, as in {name: value}", diagnostics)
        values: dict[str, Any] = {}
        nodes: dict[str, Node] = {}
        for key_node, value_node in read_entries(node, diagnostics):
            name = self.name.read(key_node, label, diagnostics)
            if name in nodes:
                _report_duplicate_key(key_node, nodes[name], diagnostics)
            elif name is not INVALID:
                nodes[name] = key_node
                values[name] = self.value.read(value_node, f"{label}.{name}", diagnostics)
        return values

    def build_schema(self) -> Schema:
        """Return the JSON Schema of an object with arbitrary valid names."""
        return {
            "type": "object",
            "propertyNames": self.name.build_schema(),
            "additionalProperties": self.value.build_schema(),
        }


class SensitiveMap(_Wrapper):
    """A map whose values must not appear in errors, which viewers can read."""

    def read(self, node: Node, label: str, diagnostics: DiagnosticCollector) -> Any:
        """Return the entries, or INVALID if an unquoted comma has turned part of a value into a key."""
        if type(node) is MappingNode and node.flow_style:
            for (_, previous_value), (key, _) in pairwise(node.value):
                if _is_value_fragment(key, previous_value, diagnostics):
                    message = f"{label}: inside {{ }}, a comma ends a value, and the text after it is not `NAME: value`"
                    diagnostics.add_error(key, message, "quote the value that contains the comma")
                    return INVALID
        return self.value_type.read(node, label, diagnostics)


class Nullable(_Wrapper):
    """A value that may be empty."""

    def read(self, node: Node, label: str, diagnostics: DiagnosticCollector) -> Any:
        """Return the value, None for a null, or INVALID."""
        return None if is_null(node) else self.value_type.read(node, label, diagnostics)

    def build_schema(self) -> Schema:
        """Return a JSON Schema that also accepts null."""
        return {"anyOf": [self.value_type.build_schema(), {"type": "null"}]}


class Deferred(_Wrapper):
    """A map that stays a node, so that the loader can read its entries separately."""

    def read(self, node: Node, label: str, diagnostics: DiagnosticCollector) -> Any:
        """Return the mapping node for the caller to read, or INVALID if it is not a mapping."""
        if type(node) is MappingNode:
            return node
        return _report_wrong_type(node, label, "a map, as in {name: {key: value}}", diagnostics)


@dataclass(frozen=True, slots=True)
class MappingType:
    """A map with known keys, in any letter case."""

    name: str
    keys: Mapping[str, Key]
    scalar_key: str | None = None  # the key that a scalar is assigned to
    required: tuple[str, ...] = ()
    ignored_prefix: str | None = None
    hints: Mapping[str, str] = field(default_factory=dict)  # for unknown keys that are not misspellings

    def read(self, node: Node, label: str, diagnostics: DiagnosticCollector) -> Any:
        """Return the `Fields` of `node`, or INVALID. A scalar is shorthand for `scalar_key`."""
        fields = Fields(node, {}, {})
        if type(node) is ScalarNode and self.scalar_key:
            value = self.keys[self.scalar_key].value_type.read(node, label, diagnostics)
            return INVALID if value is INVALID else Fields(node, {self.scalar_key: value}, {self.scalar_key: node})
        if type(node) is not MappingNode:
            return _report_wrong_type(node, label, "a map of keys and values", diagnostics)
        seen: dict[str, Node] = {}
        for key_node, value_node in read_entries(node, diagnostics):
            name = key_node.value.lower()
            key = self.keys.get(name)
            if name in seen:
                _report_duplicate_key(key_node, seen[name], diagnostics)
                continue
            seen[name] = key_node
            if key is None:
                self._report_unknown_key(key_node, value_node, fields, diagnostics)
            elif is_null(value_node):
                fields.cleared += (name,)
            else:
                fields.nodes[name] = key_node
                value = key.value_type.read(value_node, name, diagnostics)
                if value is not INVALID:
                    fields.values[name] = value
        for name in self.required:
            if name not in fields.nodes:
                diagnostics.add_error(node, f"this {self.name} has no `{name}`", f"add `{name}:`")
        return fields

    def build_schema(self) -> Schema:
        """Return a reference to the type's definition, with the `scalar_key` shorthand if it has one."""
        reference = {"$ref": f"#/$defs/{self.name}"}
        return (
            {"anyOf": [reference, self.keys[self.scalar_key].value_type.build_schema()]}
            if self.scalar_key
            else reference
        )

    def _report_unknown_key(
        self, key_node: Node, value_node: Node, fields: Fields, diagnostics: DiagnosticCollector
    ) -> None:
        name = key_node.value.lower()
        if self.ignored_prefix and name.startswith(self.ignored_prefix):
            return
        if name in self.hints:
            fix = self.hints[name]
        elif getattr(fields.node, "flow_style", False) and value_node.value == "":
            fix = "inside { }, a comma ends a value and a colon needs a space after it; if this is text, quote it"
        elif suggestion := diagnostics.find_closest_match(name, self.keys):
            fields.nodes.setdefault(suggestion, key_node)  # so that it is not also reported as missing
            fix = f"did you mean {quote_value(suggestion)}?"
        else:
            fix = f"the keys here are {', '.join(self.keys)}"
        diagnostics.add_error(key_node, f"unknown key {quote_value(key_node.value)}", fix)


def is_null(node: Node) -> bool:
    """Return whether `node` is empty, or an unquoted `null` or `~`."""
    return type(node) is ScalarNode and not node.style and node.value in _NULLS


def read_entries(node: Node, diagnostics: DiagnosticCollector) -> list[tuple[Node, Node]]:
    """Return a map's key and value nodes with `<<` merged. Duplicate keys are preserved."""
    explicit = []
    merge: tuple[Node, Node] | None = None
    for pair in node.value:
        key = pair[0]
        if type(key) is not ScalarNode:
            diagnostics.add_error(key, f"a key cannot be {_KINDS[type(key)]}", "if this is a {{ template }}, quote it")
        elif key.value != "<<" or key.style:
            explicit.append(pair)
        elif merge:
            diagnostics.add_error(key, "`<<` is repeated", "merge several maps with <<: [*first, *second]")
        else:
            merge = pair
    if merge is None:
        return explicit
    merged = []
    seen_keys = {key.value for key, _ in explicit}
    for source in merge[1].value if type(merge[1]) is SequenceNode else (merge[1],):
        if type(source) is MappingNode:
            new_pairs = [pair for pair in read_entries(source, diagnostics) if pair[0].value not in seen_keys]
            seen_keys.update(key.value for key, _ in new_pairs)
            merged += new_pairs
        else:
            diagnostics.add_error(merge[0], "`<<` takes a map or a list of maps", "write <<: *anchor")
    return merged + explicit


def _is_value_fragment(key: Node, previous_value: Node, diagnostics: DiagnosticCollector) -> bool:
    """Return whether `key`, in a flow mapping, has no colon, or is a non-identifier directly after the comma."""
    if type(key) is ScalarNode and (key.style or key.value == "<<"):
        is_name = True
    else:
        is_name = type(key) is ScalarNode and key.value.isidentifier()
    if not is_name and key.start_mark.index == previous_value.end_mark.index + len(","):
        return True
    end = key.end_mark
    if end.index < previous_value.end_mark.index:  # an alias, whose marks are those of its anchor
        return False
    line = "".join(diagnostics.get_source_lines(end.name)[end.line : end.line + 1])
    return not _COLON.match(line, end.column)


def _report_wrong_type(node: Node, label: str, expected: str, diagnostics: DiagnosticCollector) -> object:
    actual = "nothing" if node.value == "" else _KINDS[type(node)]
    is_flow = getattr(node, "flow_style", False) and expected == _KINDS[ScalarNode]
    fix = "if it is text that starts with a bracket, quote it" if is_flow else "check the indentation and the colons"
    diagnostics.add_error(node, f"{label}: expected {expected}, but found {actual}", fix)
    return INVALID


def _report_duplicate_key(key: Node, first: Node, diagnostics: DiagnosticCollector) -> None:
    diagnostics.add_error(
        key,
        f"the key {quote_value(key.value)} is repeated; it is also on line {get_source_location(first).line}",
        "keep one",
    )
