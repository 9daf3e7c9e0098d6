"""From the noisy sum to weights: a ridge regression whose Gram matrix comes from unprotected rows."""

import numpy as np
from scipy import sparse

_STEPS = 25


def regress(
    rows: sparse.csr_array, sums: np.ndarray, penalty: float, topics: np.ndarray | None = None, relief: float = 0.0
) -> np.ndarray:
    """Solve ``(rowsᵀ rows + penalty (I + relief · topics topicsᵀ)⁻¹) W = sums`` by conjugate gradients."""

    def apply(weights: np.ndarray) -> np.ndarray:
        spared = 0 if topics is None else relief / (1 + relief) * topics @ (topics.T @ weights)
        return rows.T @ (rows @ weights) + penalty * (weights - spared)

    weights, residual, direction = np.zeros_like(sums), sums, sums
    size, tiny = (residual**2).sum(0), np.finfo(float).tiny
    for _ in range(_STEPS):  # All classes at once, each with its own step lengths.
        image = apply(direction)
        step = size / ((direction * image).sum(0) + tiny)
        weights, residual = weights + step * direction, residual - step * image
        size, before = (residual**2).sum(0), size
        direction = residual + size / (before + tiny) * direction
    return weights
