"""Made-up graphs with the attributes of a real one, to exercise a module without showing it any data."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lightning_graphtrust.core.graph.container import GRAPH_NUMBER, SPLITS, Column, Graph, stack
from lightning_graphtrust.core.task import Task


def lookalike(like: Graph, sizes: Sequence[int], num_classes: Task | int, seed: int = 0) -> Graph:
    """Unconnected undirected components of the given sizes, in order, all of them for training.

    Args:
        like: Only the names, types and widths of its attributes are used. If it is a collection, each component is
            one graph.
        sizes: The number of nodes in each component.
        num_classes: Of the labels. Or the task that they are for.
        seed: Of all that is drawn.
    """
    task = num_classes if isinstance(num_classes, Task) else Task("node", "multiclass", num_classes)
    generator = torch.Generator().manual_seed(seed)
    graph = stack([_component(like, size, generator) for size in sizes])
    owner = graph.units if like.is_collection else torch.arange(graph.num_nodes)
    rows = len(sizes) if like.is_collection else graph.num_nodes
    fixed = {"node_id": owner, "graph_id": owner, "snapshot": 0 * owner}
    fixed |= {f"{split}_mask": torch.full_like(owner, split == "train") for split in SPLITS}
    columns: dict[str, Column] = {}
    for name, real in graph.nodes.items():
        short = name.rpartition(":")[2]
        if short == "y" and isinstance(real, Tensor):
            columns[name] = task.made_up(real, rows, generator)[owner]
        elif short in fixed and isinstance(real, Tensor):
            columns[name] = fixed[short].to(real.dtype).view(-1, *[1] * (real.dim() - 1)).expand_as(real).clone()
        elif short in fixed:
            columns[name] = [str(value) for value in fixed[short].tolist()]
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
    return Graph(ends, nodes, edges, like.constants).take(torch.arange(size), upward, ends)


def _column(real: Column, rows: int, generator: torch.Generator) -> Column:
    if not isinstance(real, Tensor):
        return [type(real[0])() if real else ""] * rows
    values = torch.rand((rows, *real.shape[1:]), generator=generator)
    return (values if real.is_floating_point() else values.round()).to(real.dtype)
