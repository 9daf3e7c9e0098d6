"""Keeping forgotten data out of graphs that are loaded from their source again."""

from dataclasses import dataclass, field

from lightning_graphtrust.graph import Graph
from lightning_graphtrust.unlearning.subjects import Tag, erase


@dataclass(frozen=True)
class Tombstones:
    """The subjects of all requests so far.

    Attributes:
        source_rows: The number of nodes at the first fit, if their ids are their row numbers then.
    """

    subjects: frozenset[str]
    source_rows: int | None
    tag: Tag = field(compare=False, repr=False)

    def covers(self, node: str) -> bool:
        return f"node:{self.tag(node)}" in self.subjects

    def erase(self, graph: Graph) -> Graph:
        """Without ``node_id``, only a graph of the source's size is taken for the source. Rows of any other could be
        other nodes, and it is left as it is."""
        if not self.subjects or ("node_id" not in graph.nodes and graph.num_nodes != self.source_rows):
            return graph
        return erase(graph.with_ids(), self.tag, self.subjects)
