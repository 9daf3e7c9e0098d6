"""Adding edges that read nothing from other nodes."""

from dataclasses import replace

import torch
from torch import Tensor

from lightning_graphtrust.core.graph.container import EDGE_TYPE, NODE_TYPE, Column, Graph
from lightning_graphtrust.core.graph.hetero import edge_type_ends


def with_self_loops(graph: Graph) -> Graph:
    """A loop at every node, or in a heterogeneous graph for each type of edge that joins a type of node to itself.

    Loops train the neighbour weights of layers such as SAGE on a cut that has kept few edges or none.

    >>> with_self_loops(Graph(torch.tensor([[0], [0]]), {"x": torch.ones(2, 1)})).edge_index.tolist()
    [[0, 1], [0, 1]]
    """
    if not graph.is_hetero:
        return _with_loops(graph, graph.predicted, graph.edge_index)
    for kind, (source, target) in enumerate(edge_type_ends(graph).tolist()):
        if source == target:
            before, own = graph.num_edges, graph.edge_index[:, graph.edges[EDGE_TYPE] == kind]
            graph = _with_loops(graph, graph.tensor(NODE_TYPE) == source, own)
            graph.edge_tensor(EDGE_TYPE)[before:] = kind
    return graph


def with_edges(graph: Graph, added: Tensor) -> Graph:
    """A new edge's attributes are 1 for weights, and 0 for anything else."""
    edges = {name: _padded(values, added.size(1)) for name, values in graph.edges.items()}
    return replace(graph, edge_index=torch.cat([graph.edge_index, added], dim=1), edges=edges)


def _with_loops(graph: Graph, nodes: Tensor, edges: Tensor) -> Graph:
    """A loop for each of ``nodes`` that has none among ``edges``."""
    lacking = nodes.clone()
    lacking[edges[0, edges[0] == edges[1]]] = False  # torch 2.6 cannot trace index_fill with a bool.
    return with_edges(graph, lacking.nonzero().view(1, -1).expand(2, -1))


def _padded(values: Column, count: int) -> Column:
    if not isinstance(values, Tensor):
        return values + [""] * count
    is_weight = values.is_floating_point() and values.dim() == 1
    return torch.cat([values, values.new_full((count, *values.shape[1:]), int(is_weight))])
