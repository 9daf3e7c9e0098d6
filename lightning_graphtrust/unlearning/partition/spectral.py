"""GUIDE's fair and balanced spectral partition (Wang, Huai and Wang 2023, arXiv 2304.03093), with quota rounding."""

import math

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from lightning_graphtrust.errors import require, require_count
from lightning_graphtrust.unlearning.partition.adjacency import undirected_adjacency
from lightning_graphtrust.unlearning.partition.rounding import round_to_quotas

_STEPS = 30
_ROTATIONS, _STEPS_PER_ROTATION = 3, 5
_SHIFT = 2.0  # η ≥ 1 + α makes every step monotone.
_PULL = 0.1  # β.
_BLOCK = 8192  # Rows that stay in the CPU's cache while a step works on them.


def gpfb(edge_index: Tensor, y: Tensor, num_shards: int, *, rotate: bool = False, seed: int = 0) -> Tensor:
    """``[nodes]`` shard numbers that keep many edges, and give every shard an equal share of each class.

    Over ``[nodes, shards]`` matrices with HᵀH = I, power iteration minimises tr(Hᵀ(I − W)H) + ‖FᵀH − M‖². W is the
    normalised adjacency, F the one-hot labels over √(class size), and M what FᵀH is for fair and equal shards. H is
    then rounded under a quota per class and shard. A step costs O(edges · shards + nodes · shards²).

    Args:
        edge_index: ``[2, edges]``. Directions, loops and repeats are ignored.
        y: ``[nodes]`` classes. Negative ones together count as one more class.
        num_shards: The number of shards.
        rotate: GPFB-SR instead of GPFB-Fast: rotate H towards its rounding and round again, three times.
        seed: The seed of the random start.
    """
    require_count("num_shards", num_shards)
    require_count("seed", seed, minimum=0)
    require(y.dim() == 1 and not y.is_floating_point(), "y must hold one integer class per node.")
    require(edge_index.dim() == 2 and len(edge_index) == 2, "edge_index must have the shape [2, edges].")
    require(
        not edge_index.numel() or (edge_index.min() >= 0 and edge_index.max() < len(y)),
        f"edge_index must hold row numbers of y, which has {len(y)} nodes.",
    )
    if not len(y):
        return y.long()
    classes = np.unique(y.cpu().long().clamp(min=-1).numpy(), return_inverse=True)[1]
    relaxation = _Relaxation(undirected_adjacency(edge_index, len(y)), classes, num_shards, seed)
    relaxation.iterate(_STEPS)
    shard = relaxation.rounded(torch.eye(num_shards))
    for _ in range(_ROTATIONS if rotate else 0):
        scale = torch.bincount(shard, minlength=num_shards).clamp(min=1).rsqrt()[:, None]
        overlap = scale * torch.zeros(num_shards, num_shards).index_add_(0, shard, relaxation.embedding)  # ŶᵀH.
        left, _, right = torch.linalg.svd(overlap.T)
        rotation = left @ right
        relaxation.iterate(_STEPS_PER_ROTATION, (_PULL * scale * rotation.T)[shard])
        shard = relaxation.rounded(rotation)
    return shard.to(y.device)


class _Relaxation:
    """H ← polar(WH + ηH + F(M − FᵀH) + B), where polar(Z) = Z(ZᵀZ)^-½."""

    def __init__(self, adjacency: sparse.csr_array, classes: np.ndarray, num_shards: int, seed: int) -> None:
        n = len(classes)
        degrees = np.diff(adjacency.indptr)
        scale = sparse.diags_array(np.maximum(degrees, 1).astype(np.float32) ** -0.5)
        shifted = (scale @ adjacency @ scale + _SHIFT * sparse.eye_array(n, dtype=np.float32)).tocsr()
        self._blocks = [slice(start, start + _BLOCK) for start in range(0, n, _BLOCK)]
        self._matrices = [shifted[rows] for rows in self._blocks]
        self._isolated = degrees == 0
        self._classes = torch.from_numpy(classes)
        sizes = np.bincount(classes).astype(np.float32)
        self._class_means = sparse.csc_array((1 / sizes[classes], classes, np.arange(n + 1)))
        self._even = 1 / math.sqrt(n * num_shards)
        self._next = torch.randn(n, num_shards, generator=torch.Generator().manual_seed(seed), dtype=torch.float32)
        # Its rows are read at random. NumPy asks for huge pages, which spares most of the address translations.
        self.embedding = torch.from_numpy(np.empty((n, num_shards), np.float32))
        self._orthonormalise(self._next.T.double() @ self._next.double())

    def iterate(self, steps: int, pull: Tensor | None = None) -> None:
        for _ in range(steps):
            fairness = self._even - torch.from_numpy(self._class_means @ self.embedding.numpy())
            gram = torch.zeros(2 * fairness.shape[1:], dtype=torch.float64)
            for rows, matrix in zip(self._blocks, self._matrices, strict=True):
                block = torch.index_select(fairness, 0, self._classes[rows], out=self._next[rows])
                if pull is not None:
                    block += pull[rows]
                block += _product(matrix, self.embedding)
                exact = block.double()
                gram.addmm_(exact.T, exact)
            self._orthonormalise(gram)

    def rounded(self, rotation: Tensor) -> Tensor:
        scores = torch.mm(self.embedding, rotation, out=self._next).numpy()
        return torch.from_numpy(round_to_quotas(scores, self._classes.numpy(), self._isolated))

    def _orthonormalise(self, gram: Tensor) -> None:
        values, vectors = torch.linalg.eigh(gram)
        # With fewer nodes than shards, some directions are empty.
        inverse_root = torch.where(values > 1e-9 * values[-1], values.rsqrt(), 0)
        torch.mm(self._next, ((vectors * inverse_root) @ vectors.T).float(), out=self.embedding)


def _product(matrix: sparse.csr_array, dense: Tensor) -> Tensor:
    """Unlike the sparse product, this kernel fetches rows ahead, which halves the time once they outgrow the cache."""
    columns, starts, values = map(torch.from_numpy, (matrix.indices, matrix.indptr[:-1], matrix.data))
    return functional.embedding_bag(columns, dense, starts, mode="sum", per_sample_weights=values)
