"""Which entries of ``edge_index`` are one edge to the noise, and so to the radius."""

import torch
from torch import Tensor

from lightning_graphtrust.certify.parts import parts_of
from lightning_graphtrust.certify.randomness import RandomStream
from lightning_graphtrust.core.graph import EDGE_TYPE, NODE_TYPE, Graph
from lightning_graphtrust.core.graph.forms import form_of
from lightning_graphtrust.core.graph.hetero import edge_type_ends
from lightning_graphtrust.errors import require

LOOP = torch.iinfo(torch.long).max


def edge_units(graph: Graph, undirected: bool) -> Tensor:
    """``[entries]`` keys that are equal for the two directions of an undirected edge, and ``LOOP`` for self-loops.

    In a heterogeneous graph each type has edges of its own, and a type's reverse holds their other direction.
    """
    keys, mirrored = _keys(graph)
    units = torch.where(mirrored < 0, keys, keys.maximum(mirrored)) if undirected else keys
    return units.masked_fill(graph.edge_index[0] == graph.edge_index[1], LOOP)


def require_set_of_edges(graph: Graph, undirected: bool) -> None:
    keys, mirrored = _keys(graph)
    require(
        len(keys.unique()) == len(keys),
        "The graph lists an edge more than once, so a flip is not well defined. "
        "Deduplicate it with torch_geometric.utils.coalesce.",
    )
    require(
        not undirected or torch.isin(mirrored[mirrored >= 0], keys).all(),
        "Some edges appear in one direction only. Pass undirected=False to certify directed entries, "
        "or symmetrise the graph with torch_geometric.transforms.ToUndirected.",
    )


def possible_edges(graph: Graph) -> int:
    """The entries of the adjacency matrices in which the noise may add an edge."""
    if graph.is_hetero:
        sizes = graph.tensor(NODE_TYPE).cpu().bincount(minlength=len(form_of(graph)["node_types"]))
        return int(sizes[edge_type_ends(graph)].prod(1).sum())
    return int(parts_of(graph).unique(return_counts=True)[1].square().sum())


def new_typed_edges(graph: Graph, undirected: bool, p: float, stream: RandomStream, count: int) -> Tensor:
    """``[3, edges]``: the target among ``count`` samples, the source and the type of each edge that is added."""
    n, (keys, _), reverses, found = graph.num_nodes, _keys(graph), _reverses(graph), [graph.edge_index.new_zeros(3, 0)]
    for kind, (ends, reverse) in enumerate(zip(edge_type_ends(graph).tolist(), reverses, strict=True)):
        sources, targets = ((graph.tensor(NODE_TYPE) == end).nonzero().view(-1) for end in ends)
        area, is_mirrored = len(sources) * len(targets), undirected and reverse >= 0
        if not area or (is_mirrored and reverse < kind):  # Those come with their reverse.
            continue
        hits = stream.heads(p, count * area)
        offset, source, target = hits // area * n, sources[hits % area // len(targets)], targets[hits % len(targets)]
        free = source < target if is_mirrored and reverse == kind else source != target
        free &= ~torch.isin((kind * n + target) * n + source, keys)
        found.append(torch.stack([offset + target, source, torch.full_like(hits, kind)])[:, free])
        if is_mirrored:
            found.append(torch.stack([offset + source, target, torch.full_like(hits, reverse)])[:, free])
    return torch.cat(found, 1)


def _keys(graph: Graph) -> tuple[Tensor, Tensor]:
    """Each entry's key by type, target and source, and that of its other direction, negative if no type holds that."""
    (source, target), n = graph.edge_index, graph.num_nodes
    if not graph.is_hetero:
        return target * n + source, source * n + target
    types = graph.edge_tensor(EDGE_TYPE)
    reverse = types.new_tensor(_reverses(graph))[types]
    return (types * n + target) * n + source, (reverse * n + source) * n + target


def _reverses(graph: Graph) -> list[int]:
    """For each type of edge, the one that holds its other direction, or -1."""
    kinds = [tuple(kind) for kind in form_of(graph)["edge_types"]]
    named = [_reverse(kind, kinds) for kind in kinds]
    return [other if other >= 0 and named[other] == kind else -1 for kind, other in enumerate(named)]


def _reverse(kind: tuple[str, ...], kinds: list[tuple[str, ...]]) -> int:
    """By the names alone, which no attacker changes: PyG's ``rev_``, or the only type that leads back."""
    start, name, end = kind
    for other in (f"rev_{name}", name.removeprefix("rev_")):
        if (end, other, start) in kinds and other != name:
            return kinds.index((end, other, start))
    if start == end:
        return kinds.index(kind)
    there, back = ([each for each in kinds if each[::2] == ends] for ends in ((start, end), (end, start)))
    return kinds.index(back[0]) if len(there) == len(back) == 1 else -1
