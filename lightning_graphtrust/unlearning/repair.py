"""Making up for the edges that a shard loses."""

from dataclasses import replace

import torch
from torch import Tensor

from lightning_graphtrust.graph import Graph
from lightning_graphtrust.graph.container import Column

REPAIRS = ("self_loop", "none")


def repaired(graph: Graph, repair: str) -> Graph:
    """With ``self_loop``, every node has a loop. It is applied alike in training and in serving.

    Loops train the neighbour weights of layers such as SAGE, which would otherwise see almost no edges, and they
    read nothing from other shards. A new loop's edge attributes are 1 for weights and 0 for anything else.
    """
    if repair == "none":
        return graph
    row, column = graph.edge_index
    lacking = torch.ones(graph.num_nodes, dtype=torch.bool, device=row.device)
    lacking[row[row == column]] = False
    loops = lacking.nonzero().view(1, -1).expand(2, -1)
    return replace(
        graph,
        edge_index=torch.cat([graph.edge_index, loops], dim=1),
        edges={name: _padded(values, loops.size(1)) for name, values in graph.edges.items()},
    )


def _padded(values: Column, count: int) -> Column:
    if not isinstance(values, Tensor):
        return values + [""] * count
    is_weight = values.is_floating_point() and values.dim() == 1
    return torch.cat([values, values.new_full((count, *values.shape[1:]), int(is_weight))])
