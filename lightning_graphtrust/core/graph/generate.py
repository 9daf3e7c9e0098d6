"""Made-up graphs with the attributes of a real one, to exercise a module without showing it any data."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lightning_graphtrust.core.graph.container import Column, Graph, stack


def lookalike(like: Graph, sizes: Sequence[int], num_classes: int, seed: int = 0) -> Graph:
    """Unconnected undirected components of the given sizes, in order, all of them training nodes.

    Only the names, types and widths of the attributes of ``like`` are used. Classes are skewed towards the first,
    and all of them occur if there are enough nodes.
    """
    generator = torch.Generator().manual_seed(seed)
    graph = stack([_component(like, size, generator) for size in sizes])
    n = graph.num_nodes
    labels = (torch.rand(n, generator=generator) ** 3 * num_classes).long()
    present = torch.randperm(n, generator=generator)[:num_classes]
    labels[present] = torch.arange(len(present))

    fixed: dict[str, Tensor] = {
        "y": labels,
        "node_id": torch.arange(n),
        "snapshot": torch.zeros(n),
        "train_mask": torch.ones(n),
        "val_mask": torch.zeros(n),
        "test_mask": torch.zeros(n),
    }
    columns: dict[str, Column] = {}
    for name, values in fixed.items():
        real = graph.nodes.get(name)
        if isinstance(real, Tensor):
            columns[name] = values.to(real.dtype).view(-1, *[1] * (real.dim() - 1)).expand_as(real).clone()
        elif real is not None:
            columns[name] = [str(int(value)) for value in values]
    return graph.with_nodes(**columns).to(like.x.device)


def _component(like: Graph, size: int, generator: torch.Generator) -> Graph:
    pairs = torch.randint(size, (2, 2 * size), generator=generator)
    pairs = pairs[:, pairs[0] != pairs[1]]
    keys = torch.cat([pairs[0] * size + pairs[1], pairs[1] * size + pairs[0]]).unique()
    ends = torch.stack([keys // size, keys % size])
    nodes = {name: _column(real, size, generator) for name, real in like.nodes.items()}
    edges = {name: _column(real, len(keys), generator) for name, real in like.edges.items()}
    # Both directions of an edge take the attributes of the one that goes upwards.
    upward = torch.searchsorted(keys, ends.amin(0) * size + ends.amax(0))
    return Graph(ends, nodes, edges, like.constants).take(torch.arange(size), upward, ends)


def _column(real: Column, rows: int, generator: torch.Generator) -> Column:
    if not isinstance(real, Tensor):
        return [type(real[0])() if real else ""] * rows
    values = torch.rand((rows, *real.shape[1:]), generator=generator)
    return (values if real.is_floating_point() else values.round()).to(real.dtype)
