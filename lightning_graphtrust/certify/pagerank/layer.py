"""The last layer of every model that the PageRank certificate covers."""

import torch
from torch import Tensor, nn

from lightning_graphtrust.certify.pagerank.walk import EXACT, check_damping, propagate, propagate_plainly
from lightning_graphtrust.core.tracing import is_traced


class PageRankPropagation(nn.Module):
    """``(1-α)(I-αP)⁻¹ H``, with ``P = D⁻¹A``. End your own network with it, and ``PageRankCertificate`` covers that.

    Unlike PyG's ``APPNP`` it normalises by rows, adds no self-loops and runs to convergence. The walk follows each edge
    from its source to its target, repeated edges count once, and a node without out-edges keeps its own logits.

    Args:
        damping: ``α``, the probability that the walk continues. PyG's ``alpha`` is ``1 - damping``.
    """

    def __init__(self, damping: float = 0.85) -> None:
        super().__init__()
        check_damping(damping)
        self.damping = damping

    def forward(self, logits: Tensor, edge_index: Tensor) -> Tensor:
        if is_traced():
            return propagate_plainly(logits, edge_index, self.damping).to(logits.dtype)
        tolerance = max(EXACT, torch.finfo(logits.dtype).eps) if self.training else EXACT
        device = "cpu" if logits.is_mps else logits.device  # MPS has neither float64 nor CSR tensors.
        scores = propagate(logits.to(device), edge_index.to(device), self.damping, tolerance=tolerance)
        return scores.to(logits.dtype).to(logits.device)


def pagerank_layers(module: nn.Module) -> list[PageRankPropagation]:
    return [layer for layer in module.modules() if isinstance(layer, PageRankPropagation)]
