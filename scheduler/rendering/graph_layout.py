"""The layout of a graph's boxes from left to right, by Graphviz's `dot`, for drawing as SVG."""

import math
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache, reduce
from operator import or_
from typing import NamedTuple

lazy import pygraphviz
lazy from rich.cells import cell_len

from tidegate.dependency.strongly_connected_components import find_strongly_connected_components

type Size = tuple[int, int]
type Point = tuple[int, int]
type Edge = tuple[int, int]  # the indexes of its upstream and its downstream box

BOX_HEIGHT = 40
_GAP, _COLUMN_GAP, _MARGIN = 14, 48, 8
_CHARACTER_WIDTH, _PADDING, _MIN_CHARACTERS, _MAX_CHARACTERS = 7.3, 24, 20, 40  # for a 12px monospace font
_POINTS_PER_INCH = 72
# Total lengths of the edges, in columns. The time that `dot` takes grows faster than the length.
_MAX_UNREDUCED_LENGTH, _MAX_ROUTED_LENGTH = 600, 3000
_graphviz_lock = threading.Lock()  # Graphviz has global state


class Box(NamedTuple):
    name: str
    label: str
    x: int
    y: int
    width: int
    height: int


class Diagram(NamedTuple):
    boxes: list[Box]
    arrows: list[str]  # SVG paths
    width: int
    height: int


class Layout(NamedTuple):
    positions: list[Point]  # the top left corner of each box
    arrows: dict[Edge, str]  # SVG paths
    width: int
    height: int


def compute_layout(upstreams: Mapping[str, Sequence[str]]) -> Diagram:
    """Return a diagram with a box for each key of `upstreams`. Upstream names that are not keys are ignored."""
    indexes, labels = {name: index for index, name in enumerate(upstreams)}, shorten_labels(list(upstreams))
    sizes = tuple((compute_label_width(label), BOX_HEIGHT) for label in labels)
    edges = [(indexes[parent], indexes[name]) for name in upstreams for parent in upstreams[name] if parent in indexes]
    layout = arrange_boxes(sizes, tuple(edges))
    boxes = [
        Box(name, label, *position, *size)
        for name, label, position, size in zip(upstreams, labels, layout.positions, sizes, strict=True)
    ]
    return Diagram(boxes, list(layout.arrows.values()), layout.width, layout.height)


def shorten_labels(names: list[str]) -> list[str]:
    """Return `names` with the middle of each long one removed, unless that would make two of them equal."""
    half = _MAX_CHARACTERS // 2
    labels = [name if len(name) <= _MAX_CHARACTERS else f"{name[: half - 1]}…{name[-half:]}" for name in names]
    counts = Counter(labels)
    return [label if counts[label] == 1 else name for name, label in zip(names, labels, strict=True)]


def compute_label_width(label: str) -> int:
    """Return the width of a box that holds `label`, in which an East Asian character counts as two."""
    return math.ceil(max(_MIN_CHARACTERS, cell_len(label)) * _CHARACTER_WIDTH) + _PADDING


@lru_cache(maxsize=512)
def arrange_boxes(sizes: tuple[Size, ...], edges: tuple[Edge, ...]) -> Layout:
    """Return the layout of boxes with `sizes`. Those with no edge to another box are in a table below the rest."""
    unique_edges = [edge for edge in dict.fromkeys(edges) if edge[0] != edge[1]]
    positions, curves = _run_dot(sizes, _select_routed_edges(unique_edges)) if unique_edges else ({}, {})
    width, height = _compute_extent(sizes, positions, curves)
    if isolated := [index for index in range(len(sizes)) if index not in positions]:
        positions |= _arrange_in_rows(sizes, isolated, width, height + 2 * _GAP if positions else _MARGIN)
        width, height = _compute_extent(sizes, positions, curves)
    arrows = {
        edge: _format_arrow(curves.get(edge) or _build_direct_curve(sizes, positions, edge)) for edge in unique_edges
    }
    return Layout([positions[index] for index in range(len(sizes))], arrows, width + _MARGIN, height + _MARGIN)


def _select_routed_edges(edges: list[Edge]) -> list[Edge]:
    """Return each box's shortest incoming and outgoing edge, and the other short ones up to `_MAX_ROUTED_LENGTH`.

    Beyond `_MAX_UNREDUCED_LENGTH`, only the edges of the transitive reduction are considered.
    """
    parents: dict[int, list[int]] = {index: [] for edge in edges for index in edge}
    for upstream, downstream in edges:
        parents[downstream].append(upstream)
    depths: dict[int, int] = {}
    ancestors: dict[int, int] = {}  # these are bit sets of indexes, without the edges that close a cycle
    indirect_ancestors: dict[int, int] = {}
    for component in find_strongly_connected_components(parents):
        for index in component:
            visited_parents = [parent for parent in parents[index] if parent in depths]
            depths[index] = max((depths[parent] + 1 for parent in visited_parents), default=0)
            indirect_ancestors[index] = reduce(or_, (ancestors[parent] for parent in visited_parents), 0)
            ancestors[index] = indirect_ancestors[index] | sum(1 << parent for parent in visited_parents)
    if sum(abs(depths[downstream] - depths[upstream]) for upstream, downstream in edges) > _MAX_UNREDUCED_LENGTH:
        edges = [edge for edge in edges if not indirect_ancestors[edge[1]] >> edge[0] & 1]
    selected, upstreams, downstreams, total_length = set(), set(), set(), 0
    for length, (upstream, downstream) in sorted((abs(depths[edge[1]] - depths[edge[0]]), edge) for edge in edges):
        total_length += length
        if total_length <= _MAX_ROUTED_LENGTH or upstream not in upstreams or downstream not in downstreams:
            selected.add((upstream, downstream))
            upstreams.add(upstream)
            downstreams.add(downstream)
    return [edge for edge in edges if edge in selected]


def _run_dot(sizes: Sequence[Size], edges: list[Edge]) -> tuple[dict[int, Point], dict[Edge, list[Point]]]:
    """Return the top left corner of each box that has an edge, and the control points of each edge."""
    # The edges of a box with many neighbours need a wider gap to be told apart.
    column_gap = min(
        5 * _COLUMN_GAP, _COLUMN_GAP + 3 * max(Counter(index for edge in edges for index in edge).values())
    )
    with _graphviz_lock:
        graph = pygraphviz.AGraph(directed=True, strict=False, rankdir="LR", pack=2 * _GAP, packmode="graph")
        graph.graph_attr.update(nodesep=_GAP / _POINTS_PER_INCH, ranksep=column_gap / _POINTS_PER_INCH)
        graph.graph_attr.update(nslimit=2, mclimit=0.5)  # these bound the iterations
        graph.node_attr.update(shape="box", label="", fixedsize=True, width=1, height=1)
        graph.edge_attr.update(dir="none")
        for index in sorted({*edge for edge in edges}):
            graph.add_node(index, width=sizes[index][0] / _POINTS_PER_INCH, height=sizes[index][1] / _POINTS_PER_INCH)
        graph.add_edges_from(edges)
        output = graph.draw(format="plain", prog="dot").decode()
        graph.close()
    (_, _, _, graph_height), *lines = (line.split() for line in output.splitlines())

    def parse_point(x: str, y: str) -> Point:
        return (
            round(float(x) * _POINTS_PER_INCH) + _MARGIN,
            round((float(graph_height) - float(y)) * _POINTS_PER_INCH) + _MARGIN,
        )

    positions, curves = {}, {}
    for kind, *fields in lines:
        if kind == "node":
            (x, y), (width, height) = parse_point(*fields[1:3]), sizes[int(fields[0])]
            positions[int(fields[0])] = (x - width // 2, y - height // 2)
        elif kind == "edge":
            coordinates = fields[3 : 3 + 2 * int(fields[2])]
            curves[int(fields[0]), int(fields[1])] = list(
                map(parse_point, coordinates[::2], coordinates[1::2], strict=True)
            )
    return positions, curves


def _arrange_in_rows(sizes: Sequence[Size], indexes: list[int], min_width: int, top: int) -> dict[int, Point]:
    """Return positions that wrap at `min_width`, or at the width that gives the rows a landscape shape."""
    area = sum((sizes[index][0] + _GAP) * (sizes[index][1] + _GAP) for index in indexes)
    max_width = max(min_width, 600, math.isqrt(2 * area))
    positions, x, y, row_height = {}, _MARGIN, top, 0
    for index in indexes:
        width, height = sizes[index]
        if x > _MARGIN and x + width > max_width:
            x, y, row_height = _MARGIN, y + row_height + _GAP, 0
        positions[index] = (x, y)
        x, row_height = x + width + _GAP, max(row_height, height)
    return positions


def _compute_extent(sizes: Sequence[Size], positions: dict[int, Point], curves: dict[Edge, list[Point]]) -> Size:
    corners = [(x + sizes[index][0], y + sizes[index][1]) for index, (x, y) in positions.items()]
    corners += [*points for points in curves.values()]
    return max((x for x, _ in corners), default=0), max((y for _, y in corners), default=0)


def _build_direct_curve(sizes: Sequence[Size], positions: dict[int, Point], edge: Edge) -> list[Point]:
    upstream, downstream = edge
    x, y = positions[upstream][0] + sizes[upstream][0], positions[upstream][1] + sizes[upstream][1] // 2
    end_x, end_y = positions[downstream][0], positions[downstream][1] + sizes[downstream][1] // 2
    return [(x, y), (x + _COLUMN_GAP, y), (end_x - _COLUMN_GAP, end_y), (end_x, end_y)]


def _format_arrow(points: list[Point]) -> str:
    """Return the SVG path of the Bézier curves through `points`, with an arrowhead at the last one."""
    start, *controls = (f"{x},{y}" for x, y in points)
    x, y = points[-1]
    previous_x, previous_y = next((point for point in reversed(points) if point != (x, y)), (x - 1, y))
    angle = math.atan2(y - previous_y, x - previous_x)
    left, right = (f"{x - 7 * math.cos(angle + turn):.1f},{y - 7 * math.sin(angle + turn):.1f}" for turn in (0.5, -0.5))
    return f"M{start} C{' '.join(controls)} M{left} L{x},{y} L{right}"
