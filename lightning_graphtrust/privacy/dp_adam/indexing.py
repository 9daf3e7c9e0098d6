"""Taking a sample of a graph at the cost of the sample."""

import torch
from torch import Tensor

from lightning_graphtrust.core.graph import Graph


class Positions:
    """For each key below ``count``, the ascending positions at which it occurs."""

    def __init__(self, keys: Tensor, count: int) -> None:
        self.items = keys.argsort(stable=True)
        self.sizes = keys.bincount(minlength=count)
        self._starts = self.sizes.cumsum(0) - self.sizes

    def of(self, keys: Tensor) -> tuple[Tensor, Tensor]:
        """The items of these keys, and for each item the position of its key in ``keys``."""
        sizes = self.sizes[keys]
        position = torch.repeat_interleave(sizes)
        shifts = self._starts[keys] - (sizes.cumsum(0) - sizes)
        return self.items[shifts[position] + torch.arange(len(position), device=keys.device)], position


class IndexedGraph:
    """Gives an induced subgraph at the cost of its nodes' own edges."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._outgoing = Positions(graph.edge_index[0], graph.num_nodes)

    def subgraph(self, rows: Tensor) -> Graph:
        """``rows`` must ascend."""
        graph = self._graph
        edges, sources = self._outgoing.of(rows)
        ends = graph.edge_index[1, edges]
        targets = torch.searchsorted(rows, ends).clamp(max=len(rows) - 1)
        inside = (rows[targets] == ends).nonzero().view(-1)
        return graph.take(rows, edges[inside], torch.stack([sources[inside], targets[inside]]))
