"""A draw's adjacency and features as sparse matrices, with the products that message passing needs."""

import warnings
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional
from torch_geometric.index import index2ptr

from lightning_graphtrust.certify.smoothing.sampling import Draw


class SparseBatch:
    """Products take one row per node of every sample, or one per node if all samples share them.

    Args:
        draw: Of a graph in which each node has exactly one self-loop.
        loops: ``[nodes]``: how many self-loops each node really has.
    """

    def __init__(self, draw: Draw, loops: Tensor) -> None:
        self.draw = draw
        self.num_rows = draw.count * draw.n
        self._loops = loops

    @cached_property
    def edge_index(self) -> Tensor:
        return self.draw.edge_index

    def tiled(self, h: Tensor) -> Tensor:
        return h if len(h) == self.num_rows else h.repeat(self.draw.count, 1)

    def features_times(self, weight: Tensor) -> Tensor:
        """XW for the noisy X."""
        return sparse_product(*self._features, weight) if self.draw.x is None else self.draw.x.to(weight) @ weight

    @cached_property
    def feature_lengths(self) -> Tensor:
        if self.draw.x is not None:
            return self.draw.x.to(self._loops).norm(dim=1, keepdim=True)
        starts, columns, values = self._features
        return sparse_product(starts, columns, values.square(), values.new_ones(self.draw.width, 1)).sqrt()

    def normalised(self, h: Tensor) -> Tensor:
        """D^-½ (A + I) D^-½ h, as in GCN."""
        return self._propagate(self._symmetric_weights, h)

    def summed(self, h: Tensor) -> Tensor:
        return self._propagate(self._sum_weights, h)

    def averaged(self, h: Tensor) -> Tensor:
        return self._propagate(self._mean_weights, h)

    def _propagate(self, weights: Tensor, h: Tensor) -> Tensor:
        columns = self.edge_index[0] if len(h) == self.num_rows else self.draw.source
        return sparse_product(self._starts, columns, weights, h)

    @cached_property
    def _starts(self) -> Tensor:
        return index2ptr(self.draw.target, self.num_rows)

    @cached_property
    def _degrees(self) -> Tensor:
        return self._starts.diff().to(self._loops.dtype)

    @cached_property
    def _symmetric_weights(self) -> Tensor:
        scale = self._degrees.rsqrt()
        return scale.index_select(0, self.edge_index[0]).mul_(scale.index_select(0, self.draw.target))

    @cached_property
    def _sum_weights(self) -> Tensor:
        return torch.where(self.edge_index[0] == self.draw.target, self._loops.index_select(0, self.draw.source), 1)

    @cached_property
    def _mean_weights(self) -> Tensor:
        degrees = (self._degrees - 1 + self._loops.repeat(self.draw.count)).clamp_(min=1)
        return self._sum_weights / degrees.index_select(0, self.draw.target)

    @cached_property
    def _features(self) -> tuple[Tensor, Tensor, Tensor]:
        cells, values, width = self.draw.cells, self.draw.values, self.draw.width
        assert cells is not None
        starts = torch.searchsorted(cells, torch.arange(self.num_rows + 1, device=cells.device) * width)
        return starts, cells % width, self._loops.new_ones(len(cells)) if values is None else values.to(self._loops)


def sparse_product(starts: Tensor, columns: Tensor, values: Tensor, dense: Tensor) -> Tensor:
    """A CSR matrix times a dense one."""
    product = _by_bags if dense.is_cpu else _by_csr
    return product(starts, columns, values, dense.contiguous())


def _by_bags(starts: Tensor, columns: Tensor, values: Tensor, dense: Tensor) -> Tensor:
    # The same sums. On a CPU this kernel is the faster one, and needs no MKL.
    return functional.embedding_bag(
        columns, dense, starts, mode="sum", per_sample_weights=values, include_last_offset=True
    )


def _by_csr(starts: Tensor, columns: Tensor, values: Tensor, dense: Tensor) -> Tensor:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        shape = (len(starts) - 1, len(dense))
        return torch.sparse_csr_tensor(starts, columns, values, shape, check_invariants=False) @ dense
