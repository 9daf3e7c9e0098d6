"""Putting an update's rows into the stored graph."""

from dataclasses import replace

import torch
from torch import Tensor

from lightning_graphtrust.core.graph import Graph, stack
from lightning_graphtrust.unlearning.store.graph import ROW, pair_keys, positions


def merged(whole: Graph, rows: Graph) -> Graph:
    """The graph in which ``rows`` replace the nodes and edges that they name, or else are added.

    Args:
        whole: The stored graph, with its column of rows.
        rows: Nodes with every column, and edges whose ends are values of the column of rows.
    """
    if isinstance(whole.nodes["node_id"], Tensor) and not isinstance(rows.nodes["node_id"], Tensor):
        whole = whole.with_nodes(node_id=whole.ids)  # A new id is not a number.
    ends = whole.tensor(ROW)[whole.edge_index]
    kept = (~torch.isin(whole.tensor(ROW), rows.tensor(ROW))).nonzero().view(-1)
    unchanged = (~torch.isin(pair_keys(ends), pair_keys(rows.edge_index))).nonzero().view(-1)
    graph = stack([whole.take(kept, unchanged, ends[:, unchanged]), rows])
    ends = torch.cat([ends[:, unchanged], rows.edge_index], dim=1)
    graph = replace(graph, edge_index=positions(graph.tensor(ROW), ends))
    return graph.subgraph(graph.tensor(ROW).argsort()).sort_edges()
