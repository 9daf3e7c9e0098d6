"""How far an attack can lower a vote's probability (Bojchevski, Gasteiger and Günnemann, ICML 2020).

Noisy samples fall into regions within which their probability P around the clean input and Q around the attacked one
have a constant ratio. By the Neyman–Pearson lemma, the worst classifier casts its votes where P/Q is largest.
"""

from collections.abc import Mapping
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np
from scipy import stats

# Changes turn a zero into another value, another value into zero, or one non-zero value into another.
CHANGES = ("additions", "deletions", "changes")
Budget = Mapping[str, int]  # By kind, which is an input's name and a change: {"edge_deletions": 2}.


class Channel(NamedTuple):
    """The noise on one input. A zero changes with ``p_plus`` and any other value with ``p_minus``, to any other."""

    p_plus: float
    p_minus: float
    categories: int = 2


class Regions:
    """The regions of one attack, by falling ratio, without those that the clean input never reaches."""

    def __init__(self, channels: Mapping[str, Channel], budget: Budget) -> None:
        parts = [
            _masses(channel, *(budget.get(f"{name}_{change}", 0) for change in CHANGES))
            for name, channel in channels.items()
        ]
        clean, attacked = (reduce(np.multiply.outer, masses).ravel() for masses in zip(*parts, strict=True))
        clean, attacked = clean[clean > 0], attacked[clean > 0]
        with np.errstate(over="ignore"):
            order = np.argsort(attacked / clean)  # A product of sorted regions is not sorted.
        self._clean, self._attacked = clean[order], attacked[order]
        self._before, self._after = np.cumsum(np.append(0, self._clean)), np.cumsum(np.append(0, self._attacked))

    def least(self, p: np.ndarray) -> np.ndarray:
        """The least probability after the attack of a vote that has probability ``p`` before it."""
        # Regions whose mass is lost in rounding share an end point. Taking the first of them errs on the safe side.
        region = (np.searchsorted(self._before, p, side="left") - 1).clip(0, len(self._clean) - 1)
        share = (p - self._before[region]).clip(0, self._clean[region]) / self._clean[region]
        return np.asarray(self._after[region] + share * self._attacked[region])

    def most(self, p: np.ndarray) -> np.ndarray:
        """The greatest such probability. It includes the samples that only the attacked input can give."""
        return 1 - self.least(1 - p)


@lru_cache(maxsize=1024)
def _masses(channel: Channel, additions: int, deletions: int, changes: int) -> tuple[np.ndarray, ...]:
    """P and Q for the regions of one input, in no order."""
    if channel.categories > 2:
        return _categorical_masses(channel, additions, deletions, changes)
    # For bits, the ratio is fixed by the number of attacked positions at which a sample differs from the clean input.
    p_plus, p_minus, _ = channel
    return (
        np.convolve(_binomial(additions, p_plus), _binomial(deletions, p_minus)),
        np.convolve(_binomial(additions, 1 - p_minus), _binomial(deletions, 1 - p_plus)),
    )


def _categorical_masses(channel: Channel, additions: int, deletions: int, changes: int) -> tuple[np.ndarray, ...]:
    """At an attacked position, a sample shows the clean value, the attacked value or a third one.

    Let a be the probability of keeping a value and b that of taking one given other, with index 0 for zero and 1 for
    the rest. The ratio is a constant times (a₀/b₀)ⁱ (a₁/b₁)ʲ, so the regions form a lattice of (i, j), and each
    position takes one step on it.
    """
    others = channel.categories - 1
    zero, rest = ((1 - p, p / others, p * (others - 1) / others) for p in channel[:2])
    kinds = (  # How many, the noise on the clean and on the attacked value, and each outcome's step from a corner.
        (additions, zero, rest, ((1, 1), (0, 0), (0, 1))),
        (deletions, rest, zero, ((1, 1), (0, 0), (1, 0))),
        (changes, rest, rest, ((0, 2), (0, 0), (0, 1))),
    )
    masses = np.ones((2, 1, 1))
    for count, clean, (kept, moved, third), steps in kinds:
        for _ in range(count):
            _, height, width = masses.shape
            grown = np.zeros((2, height + steps[0][0], width + steps[0][1]))
            for (i, j), p, q in zip(steps, clean, (moved, kept, third), strict=True):
                grown[:, i : i + height, j : j + width] += np.reshape([p, q], (2, 1, 1)) * masses
            masses = grown
    return tuple(masses[:, masses[0] > 0])


@lru_cache(maxsize=1024)
def _binomial(trials: int, p: float) -> np.ndarray:
    return np.asarray(np.exp(stats.binom.logpmf(np.arange(trials + 1), trials, p)))
