"""Strongly connected components, by Tarjan's method without recursion."""

from collections.abc import Iterable, Iterator, Mapping


def find_strongly_connected_components[Node](edges: Mapping[Node, Iterable[Node]]) -> Iterator[list[Node]]:
    """Yield each component after those that it points to. Edges to names that are not keys of `edges` are ignored."""
    unassigned: list[Node] = []
    lowest: dict[Node, int] = {}  # The lowest position in `unassigned` that a name is known to reach.
    path: list[tuple[Node, int, Iterator[Node]]] = []
    assigned = len(edges)

    def enter_node(name: Node) -> None:
        lowest[name] = len(unassigned)
        path.append((name, len(unassigned), iter(edges[name])))
        unassigned.append(name)

    for root in edges:
        if root not in lowest:
            enter_node(root)
        while path:
            name, position, targets = path[-1]
            for target in targets:
                if target in lowest:
                    lowest[name] = min(lowest[name], lowest[target])
                elif target in edges:
                    enter_node(target)
                    break
            else:
                path.pop()
                if lowest[name] < position:
                    parent = path[-1][0]
                    lowest[parent] = min(lowest[parent], lowest[name])
                    continue
                component = unassigned[position:]
                del unassigned[position:]
                lowest.update(dict.fromkeys(component, assigned))
                yield component
