"""Keeping forgotten data out of graphs that are loaded from their source again."""

from dataclasses import dataclass, field

from torch import Tensor

from lightning_graphtrust.errors import warn
from lightning_graphtrust.graph import Graph
from lightning_graphtrust.graph.hashing import digest
from lightning_graphtrust.unlearning.subjects import Tag, erase


def features_digest(x: Tensor) -> str:
    return digest({"x": x})


@dataclass(frozen=True)
class Tombstones:
    """The subjects of all requests so far, and the size and :func:`features_digest` of the graph that remains."""

    subjects: frozenset[str]
    remaining_nodes: int
    remaining_features: str
    tag: Tag = field(compare=False, repr=False)

    def covers(self, node: str) -> bool:
        return f"node:{self.tag(node)}" in self.subjects

    def erase(self, graph: Graph) -> Graph:
        """Row numbers shift when a row is deleted from the source, so the features decide whether they are the ids."""
        if not self.subjects:
            return graph
        erased = erase(graph.with_ids(), self.tag, self.subjects)
        if graph.ids != [str(row) for row in range(graph.num_nodes)] or self._is_remainder(erased):
            return erased
        if self._is_remainder(graph):
            return graph
        if "node_id" in graph.nodes:
            return erased
        warn("This graph has no node_id and is not the one that was fitted, so forgotten data cannot be found in it.")
        return graph

    def _is_remainder(self, graph: Graph) -> bool:
        """Rows may have been added at the end."""
        return features_digest(graph.x[: self.remaining_nodes]) == self.remaining_features
