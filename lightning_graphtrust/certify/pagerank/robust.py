"""Worst-case margins with a gradient, for robust training."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_graphtrust.certify.pagerank.local import LocalSolver
from lightning_graphtrust.certify.pagerank.margins import Scores, checked_logits
from lightning_graphtrust.core.ranks import Ranks


def class_margins(logits: Tensor, solver: LocalSolver, nodes: Tensor, labels: Tensor, ranks: Ranks) -> Tensor:
    """``[nodes, classes]``: the worst margin of each node's label against each class, and 0 against itself.

    The cross-entropy of their negatives is the robust cross-entropy. Every rank must pass the same arguments.
    """
    return _Margins.apply(logits, solver, nodes.cpu().numpy(), labels.cpu().numpy(), ranks)


def hinge(margins: Tensor, labels: Tensor, wanted: float) -> Tensor:
    """The mean over nodes of ``Σ max(0, wanted - margin)`` over the rival classes."""
    return (wanted - margins).relu().scatter(1, labels[:, None], 0).sum(1).mean()


class _Margins(torch.autograd.Function):
    """By Danskin's theorem, the gradient is that on the worst graphs, held fixed."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, solver: LocalSolver, nodes: Any, labels: Any, ranks: Ranks) -> Any:
        margins = np.zeros((len(nodes), logits.size(1)))
        with ranks.together():
            scores = Scores.of(checked_logits(logits), solver.threat, solver.damping)
            worst = {pair: solver.maximise(*scores.lead(pair)) for pair in ranks.share(scores.pairs(labels))}
        for (own, rival), graph in worst.items():
            margins[labels == own, rival] = -graph.bound[nodes[labels == own]]
        ctx.held = solver, nodes, labels, ranks, worst
        return ranks.sum(torch.from_numpy(margins)).to(logits.dtype).to(logits.device)

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> Any:
        solver, nodes, labels, ranks, worst = ctx.held
        # Each rank holds some of the graphs, so it does their part for the mean of all ranks' losses.
        n, weights = solver.threat.num_nodes, ranks.sum(outer.cpu().double()).numpy() / ranks.size
        gradient = np.zeros((n, outer.size(1)))
        for (own, rival), graph in worst.items():
            flow = solver.gradient(graph, np.bincount(nodes, weights[:, rival] * (labels == own), n))
            gradient[:, own] += flow
            gradient[:, rival] -= flow
        return ranks.sum(torch.from_numpy(gradient)).to(outer.dtype).to(outer.device), None, None, None, None
