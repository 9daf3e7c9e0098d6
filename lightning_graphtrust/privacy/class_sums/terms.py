"""The sum that is released, in whole numbers, so that a term can be taken out again without a trace."""

import numpy as np
import torch
from scipy import sparse

from lightning_graphtrust.privacy import randomness

ONE = 2**30  # The whole number that stands for 1.
_SLACK = 1 - 1e-9  # A row's norm is 1 only up to rounding.


def summed(rows: sparse.csr_array, labels: np.ndarray, num_classes: int) -> np.ndarray:
    """``[columns, classes]``: the sum of ``row ⊗ unit(onehot(label) − 1 / classes)``, each cut towards zero."""
    centred = np.array([num_classes - 1, -1]) / np.sqrt(num_classes * (num_classes - 1))
    own, other = ((rows * (ONE * _SLACK * entry)).trunc().astype(np.int64) for entry in centred)
    members = sparse.eye_array(num_classes, dtype=np.int64, format="csr")[labels]
    return ((own - other).T @ members).toarray() + other.sum(0)[:, None]


def noise(shape: tuple[int, ...], sigma: float) -> np.ndarray:
    """Rounding it is the same as rounding the noisy sum, which costs no privacy."""
    return (randomness.gaussian(torch.Size(shape), None) * (sigma * ONE)).round().long().numpy()
