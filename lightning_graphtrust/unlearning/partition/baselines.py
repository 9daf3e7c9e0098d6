"""The partitions that GUIDE is compared with: equal random shards, and GraphEraser's two (arXiv 2103.14991)."""

import math

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from lightning_graphtrust.unlearning.partition.adjacency import undirected_adjacency
from lightning_graphtrust.unlearning.partition.rounding import fill

_SLACK = 1.1  # A shard may pass its equal share by a tenth. Without slack, no node could ever move.
_ROUNDS = 30


def random_shards(num_nodes: int, num_shards: int, seed: int) -> Tensor:
    return torch.from_numpy(np.random.default_rng(seed).permutation(num_nodes) % num_shards)


def blpa(edge_index: Tensor, num_nodes: int, num_shards: int, seed: int) -> Tensor:
    """Balanced label propagation: nodes move to the shard with most of their neighbours, strongest preference first."""
    adjacency, shard = undirected_adjacency(edge_index, num_nodes), random_shards(num_nodes, num_shards, seed).numpy()
    rows, cap = np.arange(num_nodes), _cap(num_nodes, num_shards)
    for _ in range(_ROUNDS):
        neighbours = (adjacency @ _one_hot(shard, num_shards)).toarray()
        wanted, strength = neighbours.argmax(1), neighbours.max(1)
        movers = (strength > neighbours[rows, shard]).nonzero()[0]
        movers = movers[np.argsort(-strength[movers], kind="stable")]
        sizes, moved = np.bincount(shard, minlength=num_shards).tolist(), []
        for node, source, target in zip(movers.tolist(), shard[movers].tolist(), wanted[movers].tolist(), strict=True):
            if sizes[target] < cap:
                sizes[source] -= 1
                sizes[target] += 1
                moved.append(node)
        if not moved:
            break
        shard[moved] = wanted[moved]
    return torch.from_numpy(shard)


def bekm(embeddings: Tensor, num_shards: int, seed: int) -> Tensor:
    """Balanced k-means on ``[nodes, width]`` embeddings: the nearest pairs of node and centre are matched first."""
    points = embeddings.detach().cpu().double().numpy()
    shard = random_shards(len(points), num_shards, seed).numpy()
    centres = points[np.resize(np.random.default_rng(seed).permutation(len(points)), num_shards)]
    room = np.full(num_shards, _cap(len(points), num_shards))
    for _ in range(_ROUNDS):
        distances = torch.cdist(torch.from_numpy(points), torch.from_numpy(centres)).numpy()
        before, shard = shard, fill(-distances, room)
        if np.array_equal(before, shard):
            break
        sizes = np.bincount(shard, minlength=num_shards)[:, None]
        centres = np.where(sizes > 0, _one_hot(shard, num_shards).T @ points / np.maximum(sizes, 1), centres)
    return torch.from_numpy(shard)


def _cap(num_nodes: int, num_shards: int) -> int:
    return math.ceil(_SLACK * num_nodes / num_shards)


def _one_hot(shard: np.ndarray, num_shards: int) -> sparse.csr_array:
    return sparse.csr_array(
        (np.ones(len(shard), np.float32), shard, np.arange(len(shard) + 1)), (len(shard), num_shards)
    )
