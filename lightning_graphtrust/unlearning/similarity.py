"""GUIDE's aggregation weights: the pyramid match kernel between the served graph and each repaired shard."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.unlearning.determinism import cpu_threads
from lightning_graphtrust.unlearning.partition.adjacency import undirected_adjacency

DIMENSIONS, LEVELS = 6, 3
_BINS = 2**LEVELS
_DENSE_UP_TO = 256
_SUBSPACE, _ITERATIONS = 16, 30


def histogram(graph: Graph) -> Tensor:
    """``[6, 8]`` counts of the absolute entries of the adjacency's six leading singular vectors, in bins on [0, 1]."""
    with cpu_threads(1):  # A last bit could move a node to the next bin.
        vectors = _leading_vectors(undirected_adjacency(graph.edge_index, graph.num_nodes))
    bins = (vectors.abs() * _BINS).long().clamp(max=_BINS - 1) + _BINS * torch.arange(DIMENSIONS)
    return torch.bincount(bins.reshape(-1), minlength=DIMENSIONS * _BINS).view(DIMENSIONS, _BINS)


def shard_histograms(shard: Graph) -> Tensor:
    """``[pieces, 6, 8]``: a shard has one piece per snapshot."""
    if "snapshot" not in shard.nodes:
        return histogram(shard)[None]
    snapshot = shard.tensor("snapshot")
    bare = Graph(shard.edge_index, {"x": snapshot})
    return torch.stack([histogram(bare.subgraph(snapshot == each)) for each in snapshot.unique()])


def pyramid_match(first: Tensor, second: Tensor) -> Tensor:
    """K = I₃ + Σₗ (Iₗ − Iₗ₊₁) / 2³⁻ˡ, where Iₗ is the overlap of two histograms merged into 2ˡ bins."""
    overlaps = [
        torch.minimum(*(each.unflatten(-1, (2**level, -1)).sum(-1) for each in (first, second))).sum((-2, -1)).double()
        for level in range(LEVELS + 1)
    ]
    return overlaps[-1] + sum(
        (overlaps[level] - overlaps[level + 1]) / 2 ** (LEVELS - level) for level in range(LEVELS)
    )


def similarity_weights(graph: Graph, histograms: Tensor) -> Tensor:
    """softmaxⱼ K(graph, shard j) / K(graph, graph), with K averaged over a shard's pieces.

    ``histograms`` is ``[shards, pieces, 6, 8]``, padded with zeros.
    """
    own, histograms = histogram(graph), histograms.cpu()
    pieces = histograms.flatten(2).any(2).sum(1).clamp(min=1)
    return (pyramid_match(own, histograms).sum(1) / pieces / pyramid_match(own, own).clamp(min=1)).softmax(0)


def _leading_vectors(adjacency: sparse.csr_array) -> Tensor:
    """``[nodes, 6]``, with zeros beyond the matrix's rank.

    Subspace iteration from a fixed start gives the same bits each time. ARPACK does not: on the repeated eigenvalues
    of a repaired shard's many small trees, it restarts from a generator of its own.
    """
    n = adjacency.shape[0]
    adjacency = adjacency.astype(np.float64)
    if n <= _DENSE_UP_TO:
        basis = torch.eye(n, dtype=torch.float64)
    else:
        basis = torch.from_numpy(np.random.default_rng(0).standard_normal((n, _SUBSPACE)))
        for _ in range(_ITERATIONS):
            basis = torch.linalg.qr(torch.from_numpy(adjacency @ (adjacency @ basis.numpy()))).Q
    values, vectors = torch.linalg.eigh(basis.T @ torch.from_numpy(adjacency @ basis.numpy()))
    leading = values.abs().argsort(descending=True, stable=True)[:DIMENSIONS]
    found = basis @ vectors[:, leading] * (values[leading].abs() > 1e-6)
    return torch.nn.functional.pad(found, (0, DIMENSIONS - len(leading)))
