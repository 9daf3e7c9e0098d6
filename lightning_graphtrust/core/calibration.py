"""Making scores into probabilities that suit held-out labels."""

import math

from scipy import optimize
from torch import Tensor
from torch.nn import functional


def best_scale(scores: Tensor, labels: Tensor) -> tuple[float, float]:
    """The factor that gives ``scores`` the least summed cross-entropy, and that loss. With few rows it stays near 1."""

    def loss(log_scale: float) -> float:
        return float(functional.cross_entropy(scores * math.exp(log_scale), labels, reduction="sum")) + log_scale**2

    best = optimize.minimize_scalar(loss, bounds=(-7, 7), method="bounded")
    return math.exp(best.x), float(best.fun)
