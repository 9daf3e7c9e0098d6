"""Personalised PageRank propagation, without forming the PageRank matrix."""

import math
import warnings
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from lightning_graphtrust.errors import require

EXACT = 1e-12  # The error that is left, relative to the largest logit.


def check_damping(damping: float) -> None:
    require(
        isinstance(damping, Real) and 0 < damping < 1,
        f"damping is the probability that the walk continues and must lie between 0 and 1, not {damping!r}.",
    )


def propagate(
    logits: Tensor, edge_index: Tensor, damping: float, weight: Tensor | None = None, tolerance: float = EXACT
) -> Tensor:
    """``(1-α)(I-αP)⁻¹ H`` in float64, where ``P`` is the row-normalised adjacency matrix.

    Repeated edges count once, and a node without out-edges stays where it is. The number of steps depends on
    ``damping`` and ``tolerance`` alone, so no part of a graph changes the scores of an unconnected part.

    Args:
        weight: A non-negative weight for each edge, which may need a gradient. The edges must then be distinct.
    """
    logits, n = logits.double(), len(logits)
    if not edge_index.numel():
        return logits
    keys = edge_index[0] * n + edge_index[1]
    if weight is None:
        keys = keys.unique()
        weight = logits.new_ones(len(keys))
    degree = logits.new_zeros(n).index_add(0, keys // n, weight.double())
    stuck = (degree == 0).nonzero().view(-1)
    keys, place = torch.cat([keys, stuck * (n + 1)]).unique(return_inverse=True)
    weight = logits.new_zeros(len(keys)).index_add(0, place, torch.cat([weight.double(), degree[stuck] + 1]))
    rows, columns = keys // n, keys % n
    share = weight / torch.where(degree == 0, 1, degree)[rows]
    steps = math.ceil(math.log(tolerance / 2) / math.log(damping))
    walk = (rows, columns, share.detach(), damping, steps)
    if share.requires_grad:
        # A term of value zero that has the derivative of the fixed point with respect to P.
        scores = _Walk.apply(logits.detach(), *walk)
        change = (share - share.detach())[:, None] * scores[columns]
        logits = logits.index_add(0, rows, change, alpha=damping / (1 - damping))
    return _Walk.apply(logits, *walk)


def propagate_plainly(logits: Tensor, edge_index: Tensor, damping: float) -> Tensor:
    """:func:`propagate` to the precision of the logits, in operations that can be traced and exported."""
    steps = math.ceil(math.log(torch.finfo(logits.dtype).eps / 2) / math.log(damping))
    logits, n = logits.double(), logits.size(0)
    keys = (edge_index[0] * n + edge_index[1]).unique()
    rows, columns = keys // n, keys % n
    degree = logits.new_zeros(n).index_add(0, rows, torch.ones_like(rows, dtype=logits.dtype))[:, None]
    restart = torch.where(degree > 0, (1 - damping) * logits, logits)
    scores, share = logits, (damping / degree.clamp(min=1))[rows]
    for _ in range(steps):
        scores = restart.index_add(0, rows, share * scores[columns])
    return scores


class _Walk(torch.autograd.Function):
    """The map is linear, so its gradient is the same walk against the edges, and no step need be remembered."""

    @staticmethod
    def forward(
        ctx: Any, values: Tensor, rows: Tensor, columns: Tensor, share: Tensor, damping: float, steps: int
    ) -> Any:
        ctx.reverse = (columns, rows, share, damping, steps)
        scores = values = values.contiguous()
        if values.is_cuda and torch.are_deterministic_algorithms_enabled():  # cuSPARSE adds in any order, unannounced.
            for _ in range(steps):
                scores = ((1 - damping) * values).index_add(0, rows, share[:, None] * scores[columns], alpha=damping)
            return scores
        n, order = len(values), rows.argsort(stable=True)
        starts = torch.searchsorted(rows[order], torch.arange(n + 1, device=rows.device))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
            step = torch.sparse_csr_tensor(starts, columns[order], share[order], (n, n), check_invariants=False)
        for _ in range(steps):
            scores = torch.addmm(values, step, scores, beta=1 - damping, alpha=damping)
        return scores

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return _Walk.apply(gradient, *ctx.reverse), None, None, None, None, None
