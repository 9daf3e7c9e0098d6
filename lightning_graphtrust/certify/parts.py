"""A graph may be several side by side: the snapshots of an evolving one, or the graphs of a collection."""

import torch
from torch import Tensor

from lightning_graphtrust.core.graph import Graph

GRAPH_NUMBER = "node_graph_number"  # The node column that says which graph of a batch a row belongs to.


def parts_of(graph: Graph) -> Tensor:
    """``[nodes]``: equal numbers for the rows of one part. Neither noise nor an attacker joins two parts."""
    parts = graph.edge_index.new_zeros(graph.num_nodes)
    for name in (GRAPH_NUMBER, "snapshot"):
        if isinstance(column := graph.nodes.get(name), Tensor):
            parts = parts * graph.num_nodes + column.reshape(-1).unique(return_inverse=True)[1]
    return parts


def positions_in_parts(graph: Graph) -> Tensor:
    """``[nodes]``: each row's number within its own part."""
    ordered, order = parts_of(graph).sort(stable=True)
    positions = torch.arange(len(order), device=order.device) - torch.searchsorted(ordered, ordered)
    return torch.empty_like(positions).scatter_(0, order, positions)


def is_collection(graph: Graph) -> bool:
    """Whether its parts are graphs that each get one prediction."""
    return GRAPH_NUMBER in graph.nodes
