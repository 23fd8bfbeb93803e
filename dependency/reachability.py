"""Breadth-first search in any directed graph."""

from collections.abc import Callable, Iterable


def find_reachable[Node](
    get_neighbors: Callable[[Node], Iterable[Node]], roots: Iterable[Node], depth: int | None = None
) -> set[Node]:
    """Return the nodes that at least one edge, and at most `depth`, lead to from `roots`."""
    reached: set[Node] = set()
    frontier, level = set(roots), 0
    while frontier and (depth is None or level < depth):
        frontier = {neighbor for node in frontier for neighbor in get_neighbors(node)} - reached
        reached |= frontier
        level += 1
    return reached
