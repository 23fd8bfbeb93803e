"""Evaluates dbt's selector syntax on a manifest, and builds the selector of a single node."""

import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from tidegate.scheduler.loader.dbt.lineage import Lineage
from tidegate.scheduler.loader.dbt.manifest import Node
from tidegate.signals.errors import InputError

_TERM = re.compile(
    r"(?:(?P<at>@)|(?P<up>\d{0,9})\+)?(?:(?P<method>[\w.]+):)?(?P<value>[^@+].*?)(?:\+(?P<down>\d{0,9}))?"
)
_SELECTOR_SYNTAX = re.compile(r"[^\w.-]")
_WILDCARDS = re.compile(r"[*?\[\]]")


def select_nodes(lineage: Lineage, selector: str, project_name: str | None) -> set[str]:
    """Return the IDs of the nodes that `selector` selects directly. Raise InputError if it is not supported."""
    selected: set[str] = set()
    for intersection in selector.split():
        selected |= set.intersection(*(_select_term(lineage, term, project_name) for term in intersection.split(",")))
    return selected


def build_exact_selector(node: Node) -> str:
    """Return a selector for `node` alone. Its `fqn` would also match the nodes in a directory of the same name."""
    values = {
        "resource_type": node.resource_type,
        "package": node.package_name,
        "fqn": ".".join(node.fqn),
        "file": PurePosixPath(node.original_file_path).name,
    }
    return ",".join(f"{method}:{_SELECTOR_SYNTAX.sub('?', value)}" for method, value in values.items())


def matches_source(node: Node, pattern: str) -> bool:
    """Return whether `node` is a source that `SOURCE`, `SOURCE.TABLE` or `PACKAGE.SOURCE.TABLE` names."""
    parts = pattern.split(".")
    names = {1: [node.source_name], 2: [node.source_name, node.name]}.get(
        len(parts), [node.package_name, node.source_name, node.name]
    )
    return node.resource_type == "source" and len(parts) <= 3 and all(map(fnmatchcase, names, parts, strict=False))


def _select_term(lineage: Lineage, term: str, project_name: str | None) -> set[str]:
    if not (match := _TERM.fullmatch(term)):
        raise InputError(f"{term!r} is not a dbt selector, such as tag:nightly or +daily_sales")
    value = match["value"]
    method = match["method"] or _infer_method(value)
    if (method, value) == ("package", "this"):
        value = project_name or value
    matches = _get_matcher(method)
    matched = {node_id for node_id, node in lineage.nodes.items() if matches(node, value)}
    selected = set(matched)
    if match["at"]:
        descendants = lineage.find_descendants(matched)
        selected |= {node_id for node_id in descendants if lineage.nodes[node_id].resource_type != "test"}
        selected |= lineage.find_ancestors(selected)
    if match["up"] is not None:
        selected |= lineage.find_ancestors(matched, int(match["up"]) if match["up"] else None)
    if match["down"] is not None:
        selected |= lineage.find_descendants(matched, int(match["down"]) if match["down"] else None)
    return selected


def _infer_method(value: str) -> str:
    if "/" in value:
        return "path"
    return "file" if value.lower().endswith((".sql", ".py", ".csv")) else "fqn"


def _get_matcher(method: str) -> Callable[[Node, str], bool]:
    if method.startswith("config."):
        return partial(_matches_config, method.split(".")[1:])
    if method not in _MATCHERS:
        raise InputError(f"the method {method!r} is not supported; use {', '.join(_MATCHERS)} or config.KEY")
    return _MATCHERS[method]


def _matches_fqn(node: Node, pattern: str) -> bool:
    if node.resource_type == "source":
        return False
    is_versioned = node.resource_type == "model" and node.version is not None
    pattern_parts = pattern.split(".")
    if len(pattern_parts) == 1 and fnmatchcase(node.name, pattern):
        return True
    if node.name == pattern or (is_versioned and "_".join(node.fqn[-2:]) == "_".join(pattern_parts[-2:])):
        return True
    parts = ".".join(node.fqn).split(".")
    literal_count = next((index for index, part in enumerate(pattern_parts) if _WILDCARDS.search(part)), None)
    return any(
        candidate[: len(pattern_parts)] == pattern_parts
        if literal_count is None
        else len(candidate) >= len(pattern_parts) and fnmatchcase(".".join(candidate), pattern)
        for candidate in (parts, parts[1:])  # with and without the package
    )


def _matches_path(node: Node, pattern: str) -> bool:
    path = PurePosixPath(node.original_file_path)
    properties_files = [PurePosixPath(node.patch_path.partition("://")[2])] if node.patch_path else []
    return any(candidate.full_match(pattern) for candidate in (path, *path.parents, *properties_files))


def _matches_file(node: Node, pattern: str) -> bool:
    path = PurePosixPath(node.original_file_path)
    return fnmatchcase(path.name, pattern) or fnmatchcase(path.stem, pattern)


def _matches_config(keys: list[str], node: Node, expected: str) -> bool:
    value: Any = node.config
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return any(
        str(item).lower() == expected.lower() if isinstance(item, bool) or keys == ["severity"] else item == expected
        for item in (value if isinstance(value, list) else [value])
    )


_MATCHERS: dict[str, Callable[[Node, str], bool]] = {
    "fqn": _matches_fqn,
    "tag": lambda node, pattern: any(fnmatchcase(tag, pattern) for tag in node.tags),
    "path": _matches_path,
    "file": _matches_file,
    "package": lambda node, pattern: fnmatchcase(node.package_name, pattern),
    "source": matches_source,
    "exposure": lambda node, pattern: node.resource_type == "exposure" and fnmatchcase(node.name, pattern),
    "group": lambda node, pattern: bool(node.config.get("group")) and fnmatchcase(node.config["group"], pattern),
    "access": partial(_matches_config, ["access"]),
    "resource_type": lambda node, resource_type: node.resource_type == resource_type,
}
