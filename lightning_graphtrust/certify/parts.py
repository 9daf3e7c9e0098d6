"""The layout of a graph: several may stand side by side, and its edges must stand in one place."""

from collections.abc import Iterator

import torch
from torch import Tensor

from lightning_graphtrust.core.graph import GRAPH_NUMBER, Graph
from lightning_graphtrust.core.graph.container import FULL_DEGREE
from lightning_graphtrust.errors import require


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


def refuse_second_adjacency(graph: Graph) -> None:
    require(
        FULL_DEGREE not in graph.nodes,
        "This is a sampled batch, whose degrees were counted beforehand. Certify the whole graph.",
    )
    name = next(_adjacencies(graph), None)
    require(
        name is None,
        f"The graph's `{name}` may be a second copy of its edges, which the certificate takes as fixed. "
        "Delete it from the Data.",
    )


def _adjacencies(graph: Graph) -> Iterator[str]:
    for name, value in graph.constants.items():
        shape = tuple(getattr(value, "shape", ()))
        if name.startswith("adj") or (len(shape) == 2 and ("index" in name or shape == (graph.num_nodes,) * 2)):
            yield name
    if graph.is_collection:  # In a batch of equally large graphs, their matrices look like rows of nodes or graphs.
        sizes = tuple(graph.tensor(GRAPH_NUMBER).bincount().unique().tolist())
        for name, value in graph.nodes.items():
            row = tuple(getattr(value, "shape", ()))[1:]
            if name not in ("x", "pos") and len(sizes) == 1 and sizes != (1,) and row in (sizes, sizes * 2):
                yield name.rpartition(":")[2]
