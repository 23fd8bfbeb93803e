"""Reads a `matrix`, and combines the matrices that a job has and inherits."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from yaml import MappingNode, Node, ScalarNode, SequenceNode

from tidegate.scheduler.loader.diagnostics import DiagnosticCollector, quote_value
from tidegate.scheduler.loader.scalar_parsers import DIMENSION_NAME, MATRIX_VALUE
from tidegate.scheduler.loader.value_types import (
    INVALID,
    Fields,
    MapOf,
    MappingType,
    Nullable,
    Schema,
    is_null,
    read_entries,
)

MAX_DIMENSIONS = 100  # more would not fit in a job's name


class ValueKeys(NamedTuple):
    """The job keys of one matrix value."""

    fields: Fields
    dimension: str
    level: Literal["defaults", "group", "job"]  # where the matrix is written
    is_valid: bool


Matrix = dict[str, dict[str, tuple[ValueKeys, ...]]]  # by dimension and value, with the nearest keys last


@dataclass(frozen=True, slots=True)
class DimensionType:
    """The values of one dimension: a list, a single value, or a map from each value to its keys."""

    keys_type: MappingType

    def read(self, node: Node, label: str, diagnostics: DiagnosticCollector) -> Any:
        """Return the unread node of each value's keys, or None for a value with none. Return INVALID on an error."""
        error_count = diagnostics.error_count
        pairs: list[tuple[Node, Node | None]]
        if type(node) is MappingNode:
            pairs = [*read_entries(node, diagnostics)]
        else:
            items = node.value if type(node) is SequenceNode else [] if is_null(node) else [node]
            pairs = [(item, None) for item in items]
        if not pairs:
            diagnostics.add_error(node, f"{label}: it has no values", "list them, as in [us, eu]")
        values = {}
        for value_node, keys_node in pairs:
            if type(value_node) is not ScalarNode:
                fix = "to give values their own keys, write a map, as in {us: {timezone: America/New_York}, eu: {}}"
                diagnostics.add_error(value_node, f"{label}: each item of the list must be a single value", fix)
            elif (value := MATRIX_VALUE.read(value_node, label, diagnostics)) in values:
                diagnostics.add_error(value_node, f"{label}: the value {quote_value(value)} is repeated", "keep one")
            elif value is not INVALID:
                values[value] = None if keys_node is None or is_null(keys_node) else keys_node
        return values if diagnostics.error_count == error_count else INVALID

    def build_schema(self) -> Schema:
        """Return a JSON Schema that accepts each of the three forms."""
        value, keys = MATRIX_VALUE.build_schema(), Nullable(self.keys_type).build_schema()
        return {
            "anyOf": [
                {"type": "array", "items": value, "minItems": 1},
                {"type": "object", "additionalProperties": keys, "minProperties": 1},
                value,
            ]
        }


def extend_matrix(
    inherited: Matrix | None,
    fields: Fields,
    level: Literal["defaults", "group", "job"],
    keys_type: MappingType,
    diagnostics: DiagnosticCollector,
) -> Matrix | None:
    """Return `inherited` with the `matrix` of `fields` applied, or None if an error leaves the values unknown.

    A dimension that both have takes the values in `fields`, which keep the keys that they have in `inherited`.
    """
    if "matrix" not in fields.nodes:
        return {} if "matrix" in fields.cleared else inherited
    if fields.is_invalid("matrix"):
        return None
    error_count = diagnostics.error_count
    dimensions = MapOf(DIMENSION_NAME, DimensionType(keys_type)).read(fields.values["matrix"], "matrix", diagnostics)
    names = [*(inherited or {}) | dimensions]
    if len({name.upper() for name in names}) < len(names):
        message = "matrix: two dimensions differ only in letter case, so they would share a TG_MATRIX_ variable"
        diagnostics.add_error(fields.nodes["matrix"], message, "rename one")
    if len(names) > MAX_DIMENSIONS:
        diagnostics.add_error(fields.nodes["matrix"], f"matrix: it exceeds the limit of {MAX_DIMENSIONS} dimensions")
    if inherited is None or diagnostics.error_count > error_count:
        return None
    matrix = dict(inherited)
    for dimension, values in dimensions.items():
        inherited_values = inherited.get(dimension, {})
        matrix[dimension] = {value: inherited_values.get(value, ()) for value in values}
        for value, node in values.items():
            if node is not None:
                error_count = diagnostics.error_count
                keys = keys_type.read(node, f"matrix.{dimension}.{value}", diagnostics)
                keys = Fields(node, {}, {}) if keys is INVALID else keys
                matrix[dimension][value] += (ValueKeys(keys, dimension, level, diagnostics.error_count == error_count),)
    return matrix
