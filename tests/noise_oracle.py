"""Exact noise distributions over all inputs of a few positions: the oracle of the smoothing tests."""

from functools import reduce
from itertools import product

import numpy as np


def transitions(p_plus, p_minus, categories=2):
    """[value, noisy value] probabilities for one position."""
    change = np.array([p_plus] + [p_minus] * (categories - 1))[:, None]
    return np.where(np.eye(categories, dtype=bool), 1 - change, change / (categories - 1))


def distribution(values, matrices):
    """The probability of every noisy input, in the order of itertools.product."""
    return reduce(np.kron, [matrix[value] for value, matrix in zip(values, matrices, strict=True)], np.ones(1))


def all_inputs(matrices):
    """Every input, and the [input, noisy input] probabilities."""
    return np.array(list(product(*(range(len(matrix)) for matrix in matrices)))), reduce(np.kron, matrices)


def changes(clean, inputs):
    """How many changes of each kind turn the clean values into each input."""
    return {
        "additions": ((clean == 0) & (inputs != 0)).sum(1),
        "deletions": ((clean != 0) & (inputs == 0)).sum(1),
        "changes": ((clean != 0) & (inputs != 0) & (inputs != clean)).sum(1),
    }
