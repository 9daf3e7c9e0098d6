"""Making up for the edges that a shard loses."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.graph.container import Column
from lightning_graphtrust.core.graph.loops import with_edges, with_self_loops
from lightning_graphtrust.core.hashing import hash_ids

DEGREE_REPAIRS = ("zero", "mirror", "mixup")
REPAIRS = ("self_loop", "none", *DEGREE_REPAIRS)
_UNLABELLED = -100  # Negative, and the label that torch's losses ignore.


def repaired(graph: Graph, repair: str) -> Graph:
    """What a repair does alike in training and in serving."""
    return with_self_loops(graph) if repair == "self_loop" else graph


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
    return with_edges(replace(shard, nodes=nodes), torch.cat([stems, stems.flip(0)], dim=1))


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
