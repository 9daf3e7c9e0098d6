"""From votes to certified radii, for sparse smoothing (Bojchevski, Gasteiger and Günnemann, ICML 2020).

Suppose an attacker adds ``a`` ones and deletes ``d``. Count the attacked positions at which a noisy sample differs
from the clean input. That count follows P = Bin(a, p₊) ∗ Bin(d, p₋) around the clean input and
Q = Bin(a, 1−p₋) ∗ Bin(d, 1−p₊) around the attacked one, and it fixes the likelihood ratio. By the Neyman–Pearson
lemma, the worst classifier casts its votes where P/Q is largest.
"""

from functools import lru_cache
from itertools import takewhile
from typing import Any

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from lightning_graphtrust.errors import require, require_count

SAFETY_MARGIN = 1e-6  # Far above float64's error in sums of positive terms.
RADIUS_LIMIT = 100


def smoothing_grid(
    votes: Any, pre_votes: Any, *, p_plus: float, p_minus: float, alpha: float, max_additions: int, max_deletions: int
) -> Tensor:
    """The binary certificate for each node and each budget of additions and deletions.

    Args:
        votes: ``[nodes, classes]`` counts from the main sample, whose size was fixed beforehand.
        pre_votes: The same from an independent sample. Its argmax is the class that is certified.
        p_plus: The probability with which the noise turned a 0 into a 1.
        p_minus: The probability with which it turned a 1 into a 0.
        alpha: The probability, for each node, that its certificate is wrong.
        max_additions: The largest number of additions to check.
        max_deletions: The largest number of deletions to check.

    Returns:
        ``[nodes, max_additions + 1, max_deletions + 1]`` booleans. A cell holds if no attack within both budgets
        changes the majority vote. A node that abstains has no true cell, not even at radius zero.
    """
    votes, pre_votes = _counts("votes", votes), _counts("pre_votes", pre_votes)
    require(votes.shape == pre_votes.shape, f"votes is {votes.shape}, but pre_votes is {pre_votes.shape}.")
    require(0 <= p_plus <= 1 and 0 <= p_minus <= 1, f"p_plus and p_minus must be probabilities: {p_plus}, {p_minus}.")
    require(0 < alpha < 1, f"alpha must lie between 0 and 1, not {alpha!r}.")
    require_count("max_additions", max_additions, minimum=0)
    require_count("max_deletions", max_deletions, minimum=0)

    p = lower_confidence_bound(votes[np.arange(len(votes)), pre_votes.argmax(1)], votes.sum(1), alpha)
    distinct, inverse = np.unique(p, return_inverse=True)
    grid = np.empty((len(distinct), max_additions + 1, max_deletions + 1), dtype=bool)
    for additions, deletions in np.ndindex(grid.shape[1:]):
        grid[:, additions, deletions] = _holds(distinct, p_plus, p_minus, additions, deletions)
    # An attacker may spend less than the budget.
    grid = np.logical_and.accumulate(np.logical_and.accumulate(grid, axis=1), axis=2)
    return torch.from_numpy(grid[inverse])


def lower_confidence_bound(successes: np.ndarray, trials: np.ndarray | int, alpha: float) -> np.ndarray:
    """The one-sided Clopper–Pearson bound."""
    return np.where(successes > 0, stats.beta.ppf(alpha, np.maximum(successes, 1), trials - successes + 1), 0.0)


def worst_case_probability(p: np.ndarray, p_plus: float, p_minus: float, additions: int, deletions: int) -> np.ndarray:
    """The least probability after the attack of a vote that has probability ``p`` before it."""
    clean, attacked = _regions(p_plus, p_minus, additions, deletions)
    before, after = np.cumsum(np.append(0, clean)), np.cumsum(np.append(0, attacked))
    # Regions whose mass is lost in rounding share an end point. Taking the first of them errs on the safe side.
    region = (np.searchsorted(before, p, side="left") - 1).clip(0, len(clean) - 1)
    share = ((p - before[region]) / clean[region]).clip(0, 1)
    return np.asarray(after[region] + share * attacked[region])


@lru_cache
def reachable_radii(samples: int, alpha: float, p_plus: float, p_minus: float) -> tuple[int, int]:
    """The most additions alone, and deletions alone, that a unanimous vote certifies, up to ``RADIUS_LIMIT``."""
    p = lower_confidence_bound(np.array([samples]), samples, alpha)
    radii = range(1, RADIUS_LIMIT + 1)
    return (
        len(list(takewhile(lambda radius: _holds(p, p_plus, p_minus, radius, 0)[0], radii))),
        len(list(takewhile(lambda radius: _holds(p, p_plus, p_minus, 0, radius)[0], radii))),
    )


def _holds(p: np.ndarray, p_plus: float, p_minus: float, additions: int, deletions: int) -> np.ndarray:
    return worst_case_probability(p, p_plus, p_minus, additions, deletions) > 0.5 + SAFETY_MARGIN


def _regions(p_plus: float, p_minus: float, additions: int, deletions: int) -> tuple[np.ndarray, np.ndarray]:
    """P and Q by falling ratio, without the regions that the clean input never reaches."""
    clean = np.convolve(_binomial(additions, p_plus), _binomial(deletions, p_minus))
    attacked = np.convolve(_binomial(additions, 1 - p_minus), _binomial(deletions, 1 - p_plus))
    if p_plus + p_minus > 1:  # Then the ratio rises with the count.
        clean, attacked = clean[::-1], attacked[::-1]
    return clean[clean > 0], attacked[clean > 0]


@lru_cache(maxsize=1024)
def _binomial(trials: int, p: float) -> np.ndarray:
    return np.asarray(np.exp(stats.binom.logpmf(np.arange(trials + 1), trials, p)))


def _counts(name: str, values: Any) -> np.ndarray:
    counts = values.detach().cpu().numpy() if isinstance(values, Tensor) else np.asarray(values)
    require(
        counts.ndim == 2 and counts.shape[1] > 0 and (counts >= 0).all() and (counts % 1 == 0).all(),
        f"{name} must be whole, non-negative counts of shape [nodes, classes].",
    )
    return counts.astype(np.int64)
