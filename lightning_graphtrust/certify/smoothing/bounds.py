"""From votes to certified radii, for sparse smoothing."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from lightning_graphtrust.certify.smoothing.regions import Budget, Channel, Regions
from lightning_graphtrust.errors import require, require_count

SAFETY_MARGIN = 1e-6  # Far above float64's error in sums of positive terms.
RADIUS_LIMIT = 100
SAMPLE_LIMIT = 10**12

Channels = Mapping[str, Channel]


def smoothing_grid(
    votes: Any,
    pre_votes: Any,
    *,
    p_plus: float,
    p_minus: float,
    alpha: float,
    max_additions: int,
    max_deletions: int,
    multi_class: bool = False,
    categories: int = 2,
) -> Tensor:
    """The certificate for each node and each budget of additions and deletions.

    Args:
        votes: ``[nodes, classes]`` counts from the main sample, whose size was fixed beforehand.
        pre_votes: The same from an independent sample. Its argmax is the class that is certified.
        p_plus: The probability with which the noise turned a 0 into a 1.
        p_minus: The probability with which it turned a 1 into a 0.
        alpha: The probability, for each node, that its certificate is wrong.
        max_additions: The largest number of additions to check.
        max_deletions: The largest number of deletions to check.
        multi_class: Show that the class stays ahead of every other, rather than above one half.
        categories: The number of values that each position can take.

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
    require_count("categories", categories, minimum=2)
    bounds = VoteBounds.of(votes, pre_votes.argmax(1), alpha, multi_class)
    limits = {"input_additions": max_additions, "input_deletions": max_deletions}
    return torch.from_numpy(bounds.grid({"input": Channel(float(p_plus), float(p_minus), categories)}, limits))


class VoteBounds(NamedTuple):
    """For each row, confidence bounds on the probability of a vote for the chosen class and for any one rival.

    Without the latter, the chosen class has to stay above one half.
    """

    lower: np.ndarray
    rival: np.ndarray | None = None

    @classmethod
    def of(cls, votes: np.ndarray, chosen: np.ndarray, alpha: float, multi_class: bool) -> VoteBounds:
        """``chosen`` must not depend on ``votes``. Each row's bounds are wrong with probability ``alpha`` at most."""
        is_chosen, trials = np.arange(votes.shape[1]) == chosen[:, None], votes.sum(1)
        if not multi_class:
            return cls(lower_confidence_bound(votes[is_chosen], trials, alpha))
        # Every class has a bound. The largest is that of the largest count, whatever the pre-sample's runner-up was.
        level, strongest = alpha / votes.shape[1], np.where(is_chosen, 0, votes).max(1)
        return cls(
            lower_confidence_bound(votes[is_chosen], trials, level),
            1 - lower_confidence_bound(trials - strongest, trials, level),
        )

    def withstand(self, channels: Channels, budget: Budget) -> np.ndarray:
        """For each row, whether no attack within the budget changes the vote."""
        regions = Regions(channels, budget)
        return regions.least(self.lower) > (0.5 if self.rival is None else regions.most(self.rival)) + SAFETY_MARGIN

    def grid(self, channels: Channels, limits: Budget) -> np.ndarray:
        """``[rows, *(limit + 1 for each kind)]``: the same for every budget up to the limits."""
        columns = np.stack([column for column in self if column is not None], axis=1)
        distinct, inverse = np.unique(columns, axis=0, return_inverse=True)
        bounds = VoteBounds(*distinct.T)
        grid = np.zeros((*(limit + 1 for limit in limits.values()), len(distinct)), dtype=bool)
        for cell in np.ndindex(grid.shape[:-1]):
            holds = np.ones(len(distinct), dtype=bool)
            for axis in np.flatnonzero(cell):  # An attacker may spend less than the budget.
                holds &= grid[(*cell[:axis], cell[axis] - 1, *cell[axis + 1 :])]
            if holds.any():
                grid[cell] = holds & bounds.withstand(channels, dict(zip(limits, cell, strict=True)))
        return np.moveaxis(grid, -1, 0)[inverse.ravel()]


def lower_confidence_bound(successes: np.ndarray, trials: np.ndarray | int, alpha: float) -> np.ndarray:
    """The one-sided Clopper–Pearson bound."""
    return np.where(successes > 0, stats.beta.ppf(alpha, np.maximum(successes, 1), trials - successes + 1), 0.0)


def reachable_radius(channels: Channels, kind: str, samples: int, level: float) -> int:
    """The most changes of one kind that a unanimous vote certifies, up to ``RADIUS_LIMIT``."""
    radii = range(1, RADIUS_LIMIT + 1)
    return bisect_left(radii, True, key=lambda radius: not _unanimous(samples, level, channels, {kind: radius}))


def samples_needed(channels: Channels, budget: Budget, level: float) -> int | None:
    """The fewest samples whose unanimous vote certifies the budget, or None if no practical number does."""
    sizes = range(1, SAMPLE_LIMIT)
    first = bisect_left(sizes, True, key=lambda samples: _unanimous(samples, level, channels, budget))
    return sizes[first] if first < len(sizes) else None


def _unanimous(samples: int, level: float, channels: Channels, budget: Budget) -> bool:
    return bool(VoteBounds(np.array([level ** (1 / samples)])).withstand(channels, budget)[0])


def _counts(name: str, values: Any) -> np.ndarray:
    counts = values.detach().cpu().numpy() if isinstance(values, Tensor) else np.asarray(values)
    require(
        counts.ndim == 2 and counts.shape[1] > 0 and (counts >= 0).all() and (counts % 1 == 0).all(),
        f"{name} must be whole, non-negative counts of shape [nodes, classes].",
    )
    return counts.astype(np.int64)
