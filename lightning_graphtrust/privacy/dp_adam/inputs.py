"""What clipping needs of a layer's input, whether it is dense or sparse."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

_SPARSE = 0.1  # Below this share of non-zero entries, a sparse product is the faster.
_MOST_KEPT = 2**25  # Entries of a float64 copy, which makes 270 MB.


def exact_device(device: torch.device) -> torch.device:
    """Where float64 work is done. Apple's GPUs have none."""
    return torch.device("cpu") if device.type == "mps" else device


def length_bounds(matrix: Tensor) -> Tensor:
    """A float64 upper bound on each row's norm, at the cost of one pass in the matrix's own precision.

    A sum of squares has no cancellation, so its error is a share of eps for each term, and what underflows.
    """
    matrix = matrix if matrix.dtype == torch.float64 else matrix.float()
    limits, width = torch.finfo(matrix.dtype), matrix.size(1)
    squared = torch.linalg.vector_norm(matrix, dim=1).double().square_()
    return squared.add_(width * limits.tiny).mul_((1 + limits.eps) ** (width + 4)).sqrt_()


class DenseInput:
    """A matrix that recurs in every step, in float64, with its rows' lengths."""

    def __init__(self, matrix: Tensor) -> None:
        self.matrix = matrix.to(exact_device(matrix.device)).to(torch.float64, copy=True)
        self.lengths = length_bounds(self.matrix)


class SparseInput:
    """A mostly zero matrix, such as bag-of-words features, in float64. It is never made dense."""

    def __init__(self, matrix: Tensor) -> None:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sparse")
            self.entries = matrix.to(exact_device(matrix.device)).to_sparse_coo().double().coalesce()
        self.width = matrix.size(1)

    @cached_property
    def lengths(self) -> Tensor:
        squares = self.entries.values().square()
        return squares.new_zeros(len(self.entries)).index_add_(0, self.entries.indices()[0], squares).sqrt()

    @cached_property
    def transposed(self) -> Tensor:
        """Without non-finite entries, whose rows count as zero anyway."""
        return csr(
            self.entries.indices().flip(0), self.entries.values().nan_to_num(0, 0, 0), self.width, len(self.entries)
        )


def csr(indices: Tensor, values: Tensor, rows: int, columns: int) -> Tensor:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse")
        return torch.sparse_coo_tensor(indices, values, (rows, columns), check_invariants=False).to_sparse_csr()


Input = Tensor | DenseInput | SparseInput


def prepared(x: Tensor) -> DenseInput | SparseInput | None:
    """Features that will recur, with the work done that need not be repeated. None if that is too much to keep."""
    if x.dim() != 2 or not x.is_floating_point():
        return None
    if x.layout != torch.strided or x.count_nonzero() < _SPARSE * x.numel():
        return SparseInput(x)
    return DenseInput(x) if x.numel() <= _MOST_KEPT else None


def matrix_of(each: Input) -> Tensor | SparseInput:
    return each.matrix if isinstance(each, DenseInput) else each


def joined(uses: Sequence[Input]) -> Tensor | SparseInput:
    """The inputs of a layer that ran several times, one below the other."""
    inputs = [matrix_of(each) for each in uses]
    dense = [each.to(exact_device(each.device)) for each in inputs if isinstance(each, Tensor)]
    if len(dense) == len(inputs):
        return torch.cat(dense)
    sparse = (each if isinstance(each, SparseInput) else SparseInput(each) for each in inputs)
    return SparseInput(torch.cat([each.entries for each in sparse]))
