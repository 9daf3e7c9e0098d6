"""Making up for the edges that a shard loses."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.graph.container import EDGE_TYPE, NODE_TYPE, Column
from lightning_graphtrust.core.graph.hetero import edge_type_ends
from lightning_graphtrust.core.hashing import hash_ids

DEGREE_REPAIRS = ("zero", "mirror", "mixup")
REPAIRS = ("self_loop", "none", *DEGREE_REPAIRS)
_UNLABELLED = -100  # Negative, and the label that torch's losses ignore.


def repaired(graph: Graph, repair: str) -> Graph:
    """With ``self_loop``, every node has a loop. It is applied alike in training and in serving.

    Loops train the neighbour weights of layers such as SAGE, which would otherwise see almost no edges, and they
    read nothing from other shards. A new loop's edge attributes are 1 for weights and 0 for anything else.
    A heterogeneous graph gets them for each type of edge that joins a type of node to itself.
    """
    if repair != "self_loop":
        return graph
    if not graph.is_hetero:
        return _with_loops(graph, graph.predicted, graph.edge_index)
    for kind, (source, target) in enumerate(edge_type_ends(graph).tolist()):
        if source == target:
            before, own = graph.num_edges, graph.edge_index[:, graph.edges[EDGE_TYPE] == kind]
            graph = _with_loops(graph, graph.tensor(NODE_TYPE) == source, own)
            torch.as_tensor(graph.edges[EDGE_TYPE])[before:] = kind
    return graph


def _with_loops(graph: Graph, nodes: Tensor, edges: Tensor) -> Graph:
    """A loop for each of ``nodes`` that has none among ``edges``."""
    lacking = nodes.index_fill(0, edges[0, edges[0] == edges[1]], False)
    return _with_edges(graph, lacking.nonzero().view(1, -1).expand(2, -1))


def with_leaves(shard: Graph, lost: Tensor, repair: str, seed: int) -> Graph:
    """GUIDE's degree repairs: node i gets ``lost[i]`` unlabelled leaves, one per neighbour in another shard.

    A leaf's features are 0 (``zero``), xᵢ (``mirror``) or λxᵢ (``mixup``). λ is uniform on [0, 1), and a function of
    the seed, the node's id and the leaf's number, so that no other node changes it. Other attributes are the node's.
    """
    n = shard.num_nodes
    anchors = torch.repeat_interleave(lost)
    numbers = torch.arange(len(anchors)) - (lost.cumsum(0) - lost)[anchors]
    bare = Graph(shard.edge_index[:, :0], shard.nodes).subgraph(torch.cat([torch.arange(n), anchors]))
    for name, column in bare.nodes.items():
        if isinstance(column, Tensor) and (name.endswith("_mask") or (name, repair) == ("x", "zero")):
            column[n:] = 0
    labels = bare.tensor("y")
    labels[n:] = _UNLABELLED if labels.is_signed() else 0
    if repair == "mixup":
        shares = _uniform(hash_ids(shard.ids, seed, "mixup")[anchors.numpy()], numbers.numpy())
        bare.x[n:] *= shares.to(bare.x.dtype).view(-1, *[1] * (bare.x.dim() - 1))
    nodes = bare.nodes | {"node_id": _with_leaf_ids(shard, anchors, numbers)}
    stems = torch.stack([anchors, n + torch.arange(len(anchors))])
    return _with_edges(replace(shard, nodes=nodes), torch.cat([stems, stems.flip(0)], dim=1))


def _with_leaf_ids(shard: Graph, anchors: Tensor, numbers: Tensor) -> Column:
    ids = shard.nodes["node_id"]
    if isinstance(ids, Tensor):
        below = min(0, int(ids.min())) if len(ids) else 0
        return torch.cat([ids.long(), below - 1 - torch.arange(len(anchors))])
    return ids + [f"{ids[row]}\0leaf {number}" for row, number in zip(anchors.tolist(), numbers.tolist(), strict=True)]


def _uniform(states: np.ndarray, positions: np.ndarray) -> Tensor:
    """The value at each position of the SplitMix64 stream that starts from each state."""
    z = states + (positions.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        z = (z ^ (z >> np.uint64(shift))) * np.uint64(factor)
    return torch.from_numpy((z >> np.uint64(40)) / 2.0**24)


def _with_edges(graph: Graph, added: Tensor) -> Graph:
    return replace(
        graph,
        edge_index=torch.cat([graph.edge_index, added], dim=1),
        edges={name: _padded(values, added.size(1)) for name, values in graph.edges.items()},
    )


def _padded(values: Column, count: int) -> Column:
    if not isinstance(values, Tensor):
        return values + [""] * count
    is_weight = values.is_floating_point() and values.dim() == 1
    return torch.cat([values, values.new_full((count, *values.shape[1:]), int(is_weight))])
