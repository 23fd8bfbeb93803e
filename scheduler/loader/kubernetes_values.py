"""The value types of `kubernetes`, `image`, `resources` and `pod`."""

import re
from typing import Any

from yaml import MappingNode, Node, SequenceNode

from tidegate.scheduler.loader.diagnostics import DiagnosticCollector, quote_value
from tidegate.scheduler.loader.scalar_parsers import TEXT
from tidegate.scheduler.loader.value_types import INVALID, MapOf, Scalar, Schema, read_entries
from tidegate.signals.errors import InputError

_QUANTITY = r"(\d+(\.\d*)?|\.\d+)([KMGTPE]i|[mkMGTPE]|[eE]\d+)?"
_PLAIN_VALUES: dict[str, object] = {"": None, "~": None, "null": None, "true": True, "false": False}


def _make_pattern_type(pattern: str, expected: str, json_types: list[str] | str = "string") -> Scalar:
    def parse_value(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise InputError(f"{quote_value(text)} is not {expected}")
        return text

    return Scalar(parse_value, {"type": json_types, "pattern": f"^({pattern})$"})


class _ResourcesType(MapOf):
    def read(self, node: Node, label: str, diagnostics: DiagnosticCollector) -> Any:
        """Return the quantity of each resource, or INVALID."""
        quantities = super().read(node, label, diagnostics)
        if quantities is INVALID or INVALID in quantities.values():
            return INVALID
        if (memory := quantities.get("memory", "")).endswith("m"):
            diagnostics.add_error(node, f"{label}.memory: {memory} is thousandths of a byte", f"write {memory[:-1]}Mi")
        return quantities


class _PodType:
    """Any JSON under `metadata` and `spec`. The API server validates the fields when it creates a Job."""

    def read(self, node: Node, label: str, diagnostics: DiagnosticCollector) -> Any:
        """Return the pod template as JSON, or INVALID."""
        pod = _read_json(node, label, diagnostics)
        if not isinstance(pod, dict) or not all(
            key in ("metadata", "spec") and isinstance(value, dict) for key, value in pod.items()
        ):
            fix = "write it as a pod template, such as {spec: {serviceAccountName: jobs}}"
            diagnostics.add_error(node, f"{label}: expected a map with the maps `metadata` and `spec`", fix)
            return INVALID
        spec = pod.get("spec", {})
        containers = spec.get("containers", [])
        if spec.get("restartPolicy", "Never") != "Never":
            diagnostics.add_error(node, f"{label}: restartPolicy must be Never", "remove it, and set `retries`")
        elif not isinstance(containers, list) or not all(isinstance(item, dict) for item in containers):
            diagnostics.add_error(node, f"{label}: containers must be a list of maps", "write [{name: step, ...}]")
        else:
            return pod
        return INVALID

    def build_schema(self) -> Schema:
        """Return the JSON Schema of a pod template's top level."""
        properties = {name: {"type": "object"} for name in ("metadata", "spec")}
        return {"type": "object", "properties": properties, "additionalProperties": False}


def _read_json(node: Node, label: str, diagnostics: DiagnosticCollector) -> Any:
    """An unquoted scalar gets the type that kubectl would give it, except that `yes` and `no` stay text."""
    if type(node) is MappingNode:
        return {key.value: _read_json(value, label, diagnostics) for key, value in read_entries(node, diagnostics)}
    if type(node) is SequenceNode:
        return [_read_json(item, label, diagnostics) for item in node.value]
    if (text := TEXT.read(node, label, diagnostics)) is INVALID:
        return None
    if getattr(node, "style", None):
        return text
    if re.fullmatch(r"0o?[0-7]{1,11}", text):  # a file mode
        return int(text, 8)
    if re.fullmatch(r"-?[0-9]{1,18}", text):
        return int(text)
    return _PLAIN_VALUES.get(text.lower(), text)


IMAGE = _make_pattern_type(r"[A-Za-z0-9\[][\w.:/@\[\]-]*", "an image such as example.com/train:1.4; it is no template")
NAMESPACE = _make_pattern_type(
    r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", "a namespace: up to 63 lower-case letters, digits and dashes"
)
RESOURCES = _ResourcesType(
    _make_pattern_type(
        r"cpu|memory|ephemeral-storage|hugepages-\w+|[\w.-]+/[\w.-]+",
        "cpu, memory, ephemeral-storage or a name such as nvidia.com/gpu; to set requests and limits apart, use `pod`",
    ),
    _make_pattern_type(_QUANTITY, "a Kubernetes quantity, such as 2, 500m, 4Gi or 4G", ["string", "number"]),
)
POD = _PodType()
