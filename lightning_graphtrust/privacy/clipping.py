"""Clipping each subgraph's gradient without ever forming it.

A linear layer's weight gradient is a sum of outer products gᵢaᵢᵀ, of output gradients and inputs, one per row. The
squared norm of subgraph S's share is Σ_{i,j∈S} (aᵢ·aⱼ)(gᵢ·gⱼ), and the clipped sum is Σᵢ c_{S(i)} gᵢaᵢᵀ.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

Gradients = dict[nn.Parameter, Tensor]

_EPS = torch.finfo(torch.float64).eps
_CHUNK = 2**22  # Entries of an intermediate result.


@dataclass(frozen=True)
class Rows:
    """One parameter's gradient as rows: ``Σ gᵢaᵢᵀ``, or ``Σ gᵢ`` if ``a`` is None. Both are float64 matrices."""

    subgraph: Tensor
    g: Tensor
    a: Tensor | None = None


def clip_factors(norms: Tensor, clip_norm: float) -> Tensor:
    """What scales each gradient into the ball. Zero for a non-finite one, which would poison every weight."""
    return torch.where(norms.isfinite(), clip_norm / norms.clamp(min=clip_norm), 0.0)


def clipped_sum(rows: dict[nn.Parameter, Rows], count: int, clip_norm: float) -> Gradients:
    """Clip the gradient of each of ``count`` subgraphs, over all parameters together, and add them up."""
    if not rows:
        return {}
    squared = torch.stack([squared_norm_bounds(part, count) for part in rows.values()]).sum(0)
    factors = clip_factors(squared.sqrt(), clip_norm)
    sums = {}
    for parameter, part in rows.items():
        g, a, factor = part.g, part.a, factors[part.subgraph]
        if not factor.all():  # Zero times NaN is NaN, so these rows must go.
            keep = factor > 0
            g, a, factor = g[keep], None if a is None else a[keep], factor[keep]
        total = factor @ g if a is None else (g * factor[:, None]).T @ a
        sums[parameter] = total.view(parameter.shape)
    return sums


def squared_norm_bounds(rows: Rows, count: int) -> Tensor:
    """An upper bound on each subgraph's squared norm that holds despite rounding.

    Large rows that nearly cancel can make the computed norm far too small, and the gradient would escape clipping.
    The error is at most (operations in the longest chain) × eps × (Σ|aᵢ||gᵢ|)², which is added.
    """
    sizes = torch.bincount(rows.subgraph, minlength=count)
    lengths = rows.g.norm(dim=1) if rows.a is None else rows.g.norm(dim=1) * rows.a.norm(dim=1)
    mass = lengths.new_zeros(count).index_add_(0, rows.subgraph, lengths)
    if rows.a is None:
        squared = rows.g.new_zeros(count, rows.g.size(1)).index_add_(0, rows.subgraph, rows.g).square().sum(1)
    else:
        squared = mass.square()  # Exact for one row.
        order, starts = rows.subgraph.argsort(stable=True), sizes.cumsum(0) - sizes
        for size in sizes[sizes > 1].unique().tolist():
            members = (sizes == size).nonzero().view(-1)
            index = order[starts[members, None] + torch.arange(size, device=order.device)]
            squared[members] = _squared_norms(rows.g, rows.a, index)
    chain = rows.g.size(1) + (0 if rows.a is None else rows.a.size(1)) + 2 * sizes
    return squared.clamp(min=0) + chain * _EPS * mass.square()


def _squared_norms(g: Tensor, a: Tensor, index: Tensor) -> Tensor:
    """For subgraphs of one size, whose rows ``index`` lists. Large ones form the gradient, never an n × n matrix."""
    size, width, weights = index.size(1), g.size(1) + a.size(1), g.size(1) * a.size(1)
    use_gram = size * width < weights
    results = []
    for chunk in index.split(max(1, _CHUNK // (size * width + (size * size if use_gram else weights)))):
        left, right = g[chunk], a[chunk]
        products = (left @ left.mT) * (right @ right.mT) if use_gram else (left.mT @ right).square()
        results.append(products.sum(2).sum(1))
    return torch.cat(results)
