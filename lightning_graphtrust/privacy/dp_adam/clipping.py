"""Clipping each subgraph's gradient without ever forming it.

A linear layer's weight gradient is a sum of outer products gᵢaᵢᵀ, of output gradients and inputs, one per row. The
squared norm of subgraph S's share is Σ_{i,j∈S} (aᵢ·aⱼ)(gᵢ·gⱼ), and the clipped sum is Σᵢ c_{S(i)} gᵢaᵢᵀ.

All of it is float64, so that no rounding, and no setting that trades precision for speed, loosens the bound.
"""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

Gradients = dict[nn.Parameter, Tensor]

_EPS = torch.finfo(torch.float64).eps
_CHUNK = 2**22  # Entries of an intermediate result.
_SPARSE = 0.1  # Below this share of non-zero entries, a sparse product is the faster.


class SparseInput:
    """A mostly zero input that recurs in every step, such as bag-of-words features, with what clipping needs of it."""

    def __init__(self, dense: Tensor) -> None:
        self.dense = dense
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sparse")
            entries = dense.to_sparse().double()
            self.transposed = entries.t().to_sparse_csr()
        squares = entries.values().square()
        self.lengths = squares.new_zeros(len(dense)).index_add_(0, entries.indices()[0], squares).sqrt()

    @classmethod
    def if_sparse(cls, x: Tensor) -> SparseInput | None:
        return cls(x) if x.dim() == 2 and x.is_floating_point() and x.count_nonzero() < _SPARSE * x.numel() else None


@dataclass(frozen=True)
class RowGradients:
    """One parameter's gradient as rows: ``Σ gᵢaᵢᵀ``, or ``Σ gᵢ`` if ``a`` is None. Tensors are float64 matrices."""

    subgraph: Tensor
    g: Tensor
    a: Tensor | SparseInput | None = None


def clip_factors(norms: Tensor, clip_norm: float) -> Tensor:
    """What scales each gradient into the ball. Zero for a non-finite one, which would poison every weight."""
    return torch.where(norms.isfinite(), clip_norm / norms.clamp(min=clip_norm), 0.0)


def clipped_sum(rows: dict[nn.Parameter, RowGradients], count: int, clip_norm: float) -> Gradients:
    """Clip the gradient of each of ``count`` subgraphs, over all parameters together, and add them up."""
    if not rows:
        return {}
    memberships = {subgraph: _Membership(subgraph, count) for subgraph in {part.subgraph for part in rows.values()}}
    squared = torch.stack([_squared_norm_bounds(part, memberships[part.subgraph]) for part in rows.values()]).sum(0)
    factors = clip_factors(squared.sqrt(), clip_norm)
    all_finite = bool(factors.all())
    sums = {}
    for parameter, part in rows.items():
        factor, a = factors[part.subgraph, None], part.a
        g = part.g * factor
        if not all_finite:  # Zero times NaN is NaN, so these rows must go.
            g = g.where(factor > 0, 0.0)
            a = None if a is None else _dense(a).double().where(factor > 0, 0.0)
        total = g.sum(0) if a is None else (a.transposed @ g).T if isinstance(a, SparseInput) else g.T @ a
        sums[parameter] = total.reshape(parameter.shape)
    return sums


class _Membership:
    """Which rows belong to each subgraph."""

    def __init__(self, subgraph: Tensor, count: int) -> None:
        self.subgraph, self.count = subgraph, count
        self.sizes = torch.bincount(subgraph, minlength=count)

    def totals(self, values: Tensor) -> Tensor:
        return values.new_zeros(self.count, *values.shape[1:]).index_add_(0, self.subgraph, values)

    @cached_property
    def batches(self) -> list[tuple[Tensor, Tensor, Tensor]]:
        """The subgraphs of several rows, batched by similar size: their numbers, their rows, and which rows are real.

        A shorter one is padded with its own first row, so that nothing crosses from another subgraph.
        """
        several = (self.sizes > 1).nonzero().view(-1)
        if not len(several):
            return []
        order, starts = self.subgraph.argsort(stable=True), self.sizes.cumsum(0) - self.sizes
        classes = (2 * self.sizes[several].log2()).ceil()
        batches = []
        for size_class in classes.unique():
            members = several[classes == size_class]
            offsets = torch.arange(int(self.sizes[members].max()), device=order.device)
            real = offsets < self.sizes[members, None]
            batches.append((members, order[starts[members, None] + offsets * real], real))
        return batches


def _squared_norm_bounds(rows: RowGradients, membership: _Membership) -> Tensor:
    """An upper bound on each subgraph's squared norm that holds despite rounding.

    Large rows that nearly cancel can make the computed norm far too small, and the gradient would escape clipping.
    The error is at most (operations in the longest chain) × eps × (Σ|aᵢ||gᵢ|)², which is added.
    """
    g, a = rows.g, rows.a
    chain = g.size(1) + 2 * membership.sizes
    if a is None:
        mass, squared = membership.totals(g.norm(dim=1)), membership.totals(g).square().sum(1)
    else:
        mass = membership.totals(g.norm(dim=1) * (a.lengths if isinstance(a, SparseInput) else a.norm(dim=1)))
        squared = mass.square()  # Exact for one row.
        for members, index, real in membership.batches:
            squared[members] = _squared_norms(g, _dense(a), index, real)
        chain = chain + _dense(a).size(1)
    return squared.clamp(min=0) + _EPS * mass.square() * chain


def _squared_norms(g: Tensor, a: Tensor, index: Tensor, real: Tensor) -> Tensor:
    """For the subgraphs whose rows ``index`` lists. Large ones form the gradient, never an n × n matrix."""
    size, width, weights = index.size(1), g.size(1) + a.size(1), g.size(1) * a.size(1)
    use_gram = size * width < weights
    step = max(1, _CHUNK // (size * width + (size * size if use_gram else weights)))
    results = []
    for chunk, keep in zip(index.split(step), real.split(step), strict=True):
        left, right = (each.index_select(0, chunk.view(-1)).double().unflatten(0, chunk.shape) for each in (g, a))
        left *= keep[..., None]
        products = (left @ left.mT) * (right @ right.mT) if use_gram else (left.mT @ right).square()
        results.append(products.sum(2).sum(1))
    return torch.cat(results)


def _dense(a: Tensor | SparseInput) -> Tensor:
    return a.dense if isinstance(a, SparseInput) else a
