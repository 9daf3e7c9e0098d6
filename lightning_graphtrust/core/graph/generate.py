"""Made-up graphs with the attributes of a real one, to exercise a module without showing it any data."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lightning_graphtrust.core.graph.container import (
    EDGE_TYPE,
    GRAPH_NUMBER,
    NODE_TYPE,
    PAIR,
    SPLITS,
    Column,
    Graph,
    stack,
)
from lightning_graphtrust.core.graph.forms import form_of
from lightning_graphtrust.core.graph.hetero import edge_type_ends
from lightning_graphtrust.core.task import Task

_WORDS = 8  # The entries in a made-up row of sparse features.


def lookalike(like: Graph, sizes: Sequence[int], task: Task, seed: int = 0) -> Graph:
    """Unconnected undirected components of the given sizes, in order, all of them for training.

    Args:
        like: Only the names, types and widths of its attributes are used. If it is a collection, each component is
            one graph.
        sizes: The number of nodes in each component.
        task: What the labels are for.
        seed: Of all that is drawn.
    """
    generator = torch.Generator().manual_seed(seed)
    graph = stack([_component(like, size, generator) for size in sizes])
    owner = graph.units if like.is_collection else torch.arange(graph.num_nodes)
    rows = len(sizes) if like.is_collection else graph.num_nodes
    fixed = {"node_id": owner, "graph_id": owner, "snapshot": 0 * owner}
    fixed |= {f"{split}_mask": graph.predicted & (split == "train") for split in SPLITS}
    columns: dict[str, Column] = {}
    for name, real in graph.nodes.items():
        short = name.rpartition(":")[2]
        if short == "y" and isinstance(real, Tensor):
            columns[name] = task.made_up(real, rows, generator)[owner]
            if graph.is_hetero:  # Every class must occur among the labelled type.
                columns[name][graph.predicted] = task.made_up(real, int(graph.predicted.sum()), generator)
        elif short in fixed and isinstance(real, Tensor):
            columns[name] = fixed[short].to(real.dtype).view(-1, *[1] * (real.dim() - 1)).expand_as(real).clone()
        elif short in fixed:
            columns[name] = [str(value) for value in fixed[short].tolist()]
    if PAIR in graph.edges:
        is_pair, labels = (graph.edge_tensor(name) for name in (PAIR, "edge_label"))
        labels[is_pair] = task.made_up(labels, int(is_pair.sum()), generator)
    return graph.with_nodes(**columns).to(like.x.device)


def _component(like: Graph, size: int, generator: torch.Generator) -> Graph:
    pairs = torch.randint(size, (2, 2 * size), generator=generator)
    pairs = pairs[:, pairs[0] != pairs[1]]
    keys = torch.cat([pairs[0] * size + pairs[1], pairs[1] * size + pairs[0]]).unique()
    ends = torch.stack([keys // size, keys % size])
    nodes = {name: _column(real, size, generator) for name, real in like.nodes.items()}
    if like.is_collection:
        nodes[GRAPH_NUMBER] = torch.zeros(size, dtype=torch.long)
    edges = {name: _column(real, len(keys), generator) for name, real in like.edges.items()}
    # Both directions of an edge take the attributes of the one that goes upwards.
    upward = torch.searchsorted(keys, ends.amin(0) * size + ends.amax(0))
    graph = Graph(ends, nodes, edges, like.constants).take(torch.arange(size), upward, ends)
    if "edge_index" in form_of(like).get("absent", ()):
        return graph.keep_edges(torch.zeros(0, dtype=torch.long))
    return _typed(graph) if like.is_hetero else graph


def _typed(graph: Graph) -> Graph:
    """Every other node is of the labelled type. Two neighbours get an edge of each type that can join them."""
    rows, others = torch.arange(graph.num_nodes), len(form_of(graph)["node_types"]) - 1
    numbers = torch.where(rows % 2 == 1, 1 + rows // 2 % others, 0) if others else 0 * rows
    entries, kinds = (numbers[graph.edge_index].T[:, None] == edge_type_ends(graph)).all(2).nonzero().T
    graph = graph.keep_edges(entries).with_nodes(**{NODE_TYPE: numbers})
    return Graph(graph.edge_index, graph.nodes, graph.edges | {EDGE_TYPE: kinds}, graph.constants)


def _column(real: Column, rows: int, generator: torch.Generator) -> Column:
    if not isinstance(real, Tensor):
        return [type(real[0])() if real else ""] * rows
    if real.is_sparse:
        width = real.size(1)
        entries = torch.stack(
            [torch.arange(rows).repeat(_WORDS), torch.randint(width, (rows * _WORDS,), generator=generator)]
        )
        values = (torch.rand(rows * _WORDS, generator=generator) + (not real.is_floating_point())).to(real.dtype)
        return torch.sparse_coo_tensor(entries, values, (rows, width), check_invariants=False).coalesce()
    values = torch.rand((rows, *real.shape[1:]), generator=generator)
    return (values if real.is_floating_point() else values.round()).to(real.dtype)
