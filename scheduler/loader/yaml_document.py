"""One YAML file as a tree of nodes, which keep their raw text, file name and line."""

import io
from pathlib import Path

import yaml
from yaml import MappingNode, Node, ScalarNode

from tidegate.scheduler.loader.diagnostics import DiagnosticCollector
from tidegate.scheduler.loader.limits import (
    CHARACTERS_PER_VALUE,
    MAX_BYTES,
    MAX_DEPTH,
    MAX_ENTRIES,
    MAX_VALUES,
    TOO_DEEP,
    LimitError,
    ParseBudget,
)
from tidegate.scheduler.loader.yaml_errors import report_syntax_error
from tidegate.scheduler.model.definitions import SourceLocation


def read_document(path: Path, name: str, budget: ParseBudget, diagnostics: DiagnosticCollector) -> Node | None:
    """Return the root node, or None after reporting that the file is unreadable. An empty file is an empty map."""
    data = _read_bytes(path, name, budget, diagnostics)
    if data is None:
        return None
    diagnostics.sources[name] = data
    stream = io.BytesIO(data)
    stream.name = name
    composer = _BoundedComposer(stream, budget)
    values_before = budget.values
    try:
        root = composer.get_single_node()
        if root is not None and b"&" in data:
            budget.values = values_before - compute_expanded_size(root, values_before)
    except LimitError as error:
        diagnostics.add_error(error.node, str(error), error.fix)
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        diagnostics.add_error(
            SourceLocation(name, line), f"cannot read this as text: {error.reason}", "save the file as UTF-8"
        )
    except UnicodeDecodeError:  # libyaml lets a tag's %-escapes through, and gives no position
        diagnostics.add_error(
            SourceLocation(name, 1), "a YAML tag in this file is not valid text", "if a value starts with !, quote it"
        )
    except yaml.MarkedYAMLError as error:
        report_syntax_error(error, name, diagnostics)
    else:
        start = yaml.Mark(name, 0, 0, 0, None, 0)
        return MappingNode("", [], start, start) if root is None or root.value == "" else root
    return None


def compute_expanded_size(root: Node, limit: int = MAX_VALUES) -> int:
    """Return the number of values in `root` with aliases expanded. Raise LimitError above `limit`."""
    measured: dict[int, tuple[int, int] | None] = {}

    def measure_size_and_height(node: Node, depth: int) -> tuple[int, int]:
        if isinstance(node, ScalarNode):
            return 1 + len(node.value) // CHARACTERS_PER_VALUE, 0
        if id(node) in measured:
            cached = measured[id(node)]
            if cached is None:
                raise LimitError(node, "an alias here refers to the value that contains it", "remove the alias")
            if depth + cached[1] > MAX_DEPTH:
                raise _build_depth_error(node)
            return cached
        if depth >= MAX_DEPTH:
            raise _build_depth_error(node)
        if len(node.value) > MAX_ENTRIES:
            raise _build_length_error(node)
        measured[id(node)] = None
        size = height = 1
        for child in (*pair for pair in node.value) if isinstance(node, MappingNode) else node.value:
            child_size, child_height = measure_size_and_height(child, depth + 1)
            size += child_size
            if child_height >= height:
                height = child_height + 1
            if size > limit:
                raise _build_value_count_error(node)
        measured[id(node)] = size, height
        return size, height

    return measure_size_and_height(root, 0)[0]


class _BoundedComposer(yaml.CBaseLoader):
    """libyaml's composer recurses on the C stack. It calls these hooks for each node, which enforce the limits."""

    def __init__(self, stream: io.BytesIO, budget: ParseBudget) -> None:
        super().__init__(stream)
        self._budget = budget
        self._depth = 0

    def descend_resolver(self, current_node: Node | None, current_index: object) -> None:
        self._depth += 1
        self._budget.values -= 1
        if current_node is None:
            return
        if self._depth > MAX_DEPTH:
            raise _build_depth_error(current_node)
        if len(current_node.value) >= MAX_ENTRIES:
            raise _build_length_error(current_node)
        if self._budget.values < 0:
            raise _build_value_count_error(current_node)

    def ascend_resolver(self) -> None:
        self._depth -= 1

    def resolve(self, kind: object, value: object, implicit: object) -> str:
        """Return no tag, so that a node has one only if it is explicit."""
        return ""


def _build_depth_error(node: Node) -> LimitError:
    return LimitError(node, TOO_DEEP)


def _build_length_error(node: Node) -> LimitError:
    return LimitError(node, f"a list or map exceeds the limit of {MAX_ENTRIES:,} jobs, steps or other entries")


def _build_value_count_error(node: Node) -> LimitError:
    return LimitError(node, f"with aliases expanded, the files contain more than the limit of {MAX_VALUES:,} values")


def _read_bytes(path: Path, name: str, budget: ParseBudget, diagnostics: DiagnosticCollector) -> bytes | None:
    location = SourceLocation(name, 1)
    try:
        size = path.stat().st_size
        if not path.is_file():  # opening a pipe would block
            diagnostics.add_error(
                location, "this is not a regular file", "name a YAML file, or a pattern such as jobs/*.yaml"
            )
        elif size > budget.bytes:
            diagnostics.add_error(location, f"the job files are larger than the limit of {MAX_BYTES >> 20} MB in total")
        else:
            budget.bytes -= size
            return path.read_bytes()
    except OSError as error:
        diagnostics.add_error(location, f"cannot read the file: {error.strerror}", "check its path and permissions")
    return None
