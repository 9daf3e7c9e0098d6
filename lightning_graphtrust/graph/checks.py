"""What a graph must satisfy before any guarantee is built on it."""

from collections import Counter
from numbers import Integral

import torch
from torch import Tensor

from lightning_graphtrust.errors import GraphTrustError, require
from lightning_graphtrust.graph.container import Graph


def check_graph(graph: Graph) -> Graph:
    """Refuse edges to missing nodes, non-finite values and unusable ids. Returns the graph."""
    outside = (graph.edge_index < 0) | (graph.edge_index >= graph.num_nodes)
    if outside.any():
        raise GraphTrustError(
            f"`edge_index` names row {int(graph.edge_index[outside][0])}, but the graph has {graph.num_nodes} nodes. "
            "Edges must hold row numbers of `x`; put your own ids in `node_id`."
        )
    if "node_id" in graph.nodes:
        _check_ids(graph)
    for owner, columns in (("node", graph.nodes), ("edge", graph.edges)):
        for name, column in columns.items():
            if isinstance(column, Tensor) and column.is_floating_point() and not column.isfinite().all():
                row = int((~column.isfinite()).nonzero()[0, 0])
                raise GraphTrustError(
                    f"`{name}` is NaN or infinite for {owner} {graph.ids[row] if owner == 'node' else row}. "
                    "Replace such values before training."
                )
    return graph


def _check_ids(graph: Graph) -> None:
    column = graph.nodes["node_id"]
    if isinstance(column, Tensor):
        exact = column.dim() == 1 and not column.is_floating_point() and column.dtype != torch.bool
    else:
        exact = all(isinstance(value, str | Integral) for value in column)
    require(exact, "`node_id` must be a vector of integers or a list of strings; floats corrupt large ids.")
    if len(set(graph.ids)) != graph.num_nodes:
        repeated, count = Counter(graph.ids).most_common(1)[0]
        raise GraphTrustError(f"`node_id` must be unique, but {repeated!r} appears {count} times.")
