"""Clipping each subgraph's gradient without ever forming it.

A linear layer's weight gradient is a sum of outer products gᵢaᵢᵀ, of output gradients and inputs, one per row. The
squared norm of subgraph S's share is Σ_{i,j∈S} (aᵢ·aⱼ)(gᵢ·gⱼ), and the clipped sum is Σᵢ c_{S(i)} gᵢaᵢᵀ.

Whatever can cancel, and the sum itself, is float64. A single row's norm is bounded from above in the model's own
precision. So no rounding, and no setting that trades precision for speed, loosens the bound.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import torch
from torch import Tensor, nn

from lightning_graphtrust.privacy.dp_adam.inputs import Input, SparseInput, csr, length_bounds, matrix_of

Gradients = dict[nn.Parameter, Tensor]

_EPS = torch.finfo(torch.float64).eps
_CHUNK = 2**22  # Entries of an intermediate result.
_CACHED = 2**17  # So many entries stay in the processor's cache between their conversion and their product.


@dataclass(frozen=True)
class RowGradients:
    """One parameter's gradient as rows of matrices: ``Σ gᵢaᵢᵀ``, or ``Σ gᵢ`` if ``a`` is None."""

    subgraph: Tensor
    g: Tensor
    a: Input | None = None


def clip_factors(norms: Tensor, clip_norm: float) -> Tensor:
    """What scales each gradient into the ball. Zero for a non-finite one, which would poison every weight."""
    return torch.where(norms.isfinite(), clip_norm / norms.clamp(min=clip_norm), 0.0)


def clipped_sum(rows: dict[nn.Parameter, RowGradients], count: int, clip_norm: float, scale: float = 1) -> Gradients:
    """Clip the gradient of each subgraph, times ``scale``, over all parameters together, and add them up."""
    if not rows:
        return {}
    members, lengths = cache(lambda subgraph: _Membership(subgraph, count)), cache(_lengths)
    squared = sum(_squared_norm_bounds(part, members(part.subgraph), lengths) for part in rows.values())
    factors = scale * clip_factors(scale * torch.as_tensor(squared).sqrt(), clip_norm)
    layers: dict[Tensor, dict[nn.Parameter, RowGradients]] = defaultdict(dict)
    for parameter, part in rows.items():  # A layer's weight and bias share their rows.
        layers[part.g][parameter] = part
    return {parameter: total for parts in layers.values() for parameter, total in _sums(parts, factors).items()}


def _sums(parts: dict[nn.Parameter, RowGradients], factors: Tensor) -> Gradients:
    first = next(iter(parts.values()))
    g, factor, all_finite = first.g, factors[first.subgraph, None], bool(factors.all())
    inputs = {parameter: None if part.a is None else matrix_of(part.a) for parameter, part in parts.items()}
    converted = [
        each.size(1) for each in (g, *inputs.values()) if isinstance(each, Tensor) and each.dtype != torch.float64
    ]
    in_blocks = g.is_cpu and converted and not any(isinstance(each, SparseInput) for each in inputs.values())
    totals = {p: factor.new_zeros(g.size(1), p.numel() // g.size(1)) for p in parts}
    for block in _blocks(len(g), max(256, _CACHED // max(converted)) if in_blocks else len(g)):
        scaled = g[block].to(torch.float64, copy=True).mul_(factor[block])
        if not all_finite:  # Zero times NaN is NaN, so these rows must go.
            scaled = scaled.where(factor[block] > 0, 0.0)
        for parameter, matrix in inputs.items():
            if matrix is None:
                totals[parameter].addmm_(scaled.T, scaled.new_ones(len(scaled), 1))
            elif isinstance(matrix, SparseInput):
                totals[parameter] = (matrix.transposed @ scaled).T
            else:
                a = matrix[block].double()
                totals[parameter].addmm_(scaled.T, a if all_finite else a.where(factor[block] > 0, 0.0))
    return {parameter: total.reshape(parameter.shape) for parameter, total in totals.items()}


def _blocks(count: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, count, max(1, size))]


def _lengths(matrix: Input) -> Tensor:
    return length_bounds(matrix) if isinstance(matrix, Tensor) else matrix.lengths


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


def _squared_norm_bounds(rows: RowGradients, membership: _Membership, lengths: Callable[..., Tensor]) -> Tensor:
    """An upper bound on each subgraph's squared norm that holds despite rounding.

    Large rows that nearly cancel can make the computed norm far too small, and the gradient would escape clipping.
    The error is at most (operations in the longest chain) × eps × (Σ|aᵢ||gᵢ|)², which is added.
    """
    g, a = rows.g, None if rows.a is None else matrix_of(rows.a)
    mass = membership.totals(lengths(g) if a is None else lengths(g) * lengths(rows.a))
    squared = mass.square()  # It is tight for one row.
    if isinstance(a, Tensor):
        for members, index, real in membership.batches:
            squared[members] = _squared_norms(g, a, index, real)
    elif membership.batches:
        squared = membership.totals(g.double()).square().sum(1) if a is None else _sparse_norms(g, a, membership)
    width = 0 if a is None else a.width if isinstance(a, SparseInput) else a.size(1)
    return squared.clamp(min=0) + _EPS * mass.square() * (g.size(1) + width + 2 * membership.sizes + 4)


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


def _sparse_norms(g: Tensor, a: SparseInput, membership: _Membership) -> Tensor:
    """Forms those columns of each subgraph's gradient in which one of its rows has an entry."""
    (rows, columns), values, g = a.entries.indices(), a.entries.values(), g.double()
    keys, order = (membership.subgraph[rows] * a.width + columns).sort()
    keys, numbers = keys.unique_consecutive(return_inverse=True)
    squared = g.new_zeros(membership.count)
    for block in _blocks(len(keys), _CHUNK // g.size(1)):
        inside = slice(*torch.searchsorted(numbers, numbers.new_tensor([block.start, block.stop])).tolist())
        entries = torch.stack([numbers[inside] - block.start, rows[order[inside]]])
        formed = csr(entries, values[order[inside]], len(keys[block]), len(g)) @ g
        squared.index_add_(0, keys[block] // a.width, formed.square().sum(1))
    return squared
