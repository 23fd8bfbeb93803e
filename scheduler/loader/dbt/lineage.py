"""The dependency graph of a manifest's nodes."""

from collections.abc import Collection, Iterable, Mapping

from tidegate.dependency.reachability import find_reachable
from tidegate.scheduler.loader.dbt.manifest import Node


class Lineage:
    """Nodes are identified by their unique IDs. A reference to a disabled node is dropped."""

    def __init__(self, nodes: Mapping[str, Node]) -> None:
        self.nodes = nodes
        self.parents = {
            node_id: [parent for parent in dict.fromkeys(node.depends_on.nodes) if parent in nodes]
            for node_id, node in nodes.items()
        }
        self.children: dict[str, list[str]] = {node_id: [] for node_id in nodes}
        for node_id, parents in self.parents.items():
            for parent in parents:
                self.children[parent].append(node_id)

    def find_ancestors(self, node_ids: Iterable[str], depth: int | None = None) -> set[str]:
        """Return the nodes that `node_ids` read, directly or through at most `depth` edges."""
        return find_reachable(self.parents.__getitem__, node_ids, depth)

    def find_descendants(self, node_ids: Iterable[str], depth: int | None = None) -> set[str]:
        """Return the nodes that read `node_ids`, directly or through at most `depth` edges."""
        return find_reachable(self.children.__getitem__, node_ids, depth)

    def find_ancestors_until(self, node_id: str, boundary_ids: Collection[str]) -> set[str]:
        """Return the ancestors of `node_id`, without looking beyond those in `boundary_ids`."""
        return find_reachable(
            lambda other: () if other != node_id and other in boundary_ids else self.parents[other], [node_id]
        )
