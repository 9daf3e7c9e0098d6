"""The privacy ledger. Full batches add up to one Gaussian release, and sampled ones go to Opacus' PRV accountant."""

from __future__ import annotations

import math
import warnings
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from opacus.accountants import PRVAccountant, RDPAccountant
from opacus.accountants.utils import get_noise_multiplier
from scipy import optimize, special

from lightning_graphtrust.errors import GraphTrustError

_PRV_LEAST_DELTA = 1e-10  # Below it, the PRV accountant's rounding can understate ε.
# The PRV accountant's grid grows with ε. Beyond this, where no privacy is left anyway, we report the Rényi bound.
_PRV_LIMIT = 200.0
# Its error margin is 0.01, so it cannot confirm a smaller target than this.
TARGET_RANGE = (0.02, 100.0)
_MILESTONES = 10


@dataclass(frozen=True)
class Ledger:
    """The steps taken so far, as runs of ``(z, sample rate, steps)``.

    ``z`` is the noise's standard deviation in units of the sensitivity, not of the clipping norm.
    """

    history: tuple[tuple[float, float, int], ...] = ()

    @classmethod
    def from_list(cls, history: Iterable[Sequence[Any]]) -> Ledger:
        return cls(tuple((float(z), float(rate), int(steps)) for z, rate, steps in history))

    def to_list(self) -> list[list[float]]:
        return [list(run) for run in self.history]

    @property
    def steps(self) -> int:
        return sum(steps for _, _, steps in self.history)

    def spend(self, z: float, sample_rate: float, steps: int = 1) -> Ledger:
        if self.history and self.history[-1][:2] == (z, sample_rate):
            return Ledger((*self.history[:-1], (z, sample_rate, self.history[-1][2] + steps)))
        return Ledger((*self.history, (z, sample_rate, steps)))

    def covering(self, other: Ledger) -> Ledger:
        """With the steps that ``other`` has beyond these, so that its ε is at least that of either."""
        spare: Counter[tuple[float, float]] = Counter()
        for z, rate, steps in self.history:
            spare[z, rate] += steps
        ledger = self
        for z, rate, steps in other.history:
            if steps > spare[z, rate]:
                ledger = ledger.spend(z, rate, steps - spare[z, rate])
            spare[z, rate] = max(0, spare[z, rate] - steps)
        return ledger

    def epsilon(self, delta: float) -> float:
        """An upper bound on ε for the whole history, at one δ."""
        return _epsilon(self.history, delta) if self.history else 0.0

    def first(self, steps: int) -> Ledger:
        """As it was after that many steps."""
        runs = []
        for z, rate, count in self.history:
            if steps > 0:
                runs.append((z, rate, min(count, steps)))
            steps -= count
        return Ledger(tuple(runs))

    def affordable(self, z: float, sample_rate: float, steps: int, cap: float | None, delta: float) -> int:
        """How many of ``steps`` further steps keep ε within ``cap``."""

        def epsilon_after(count: int) -> float:
            return self.spend(z, sample_rate, count).epsilon(delta)

        if cap is None or epsilon_after(steps) <= cap:
            return steps
        return bisect_right(range(1, steps), cap, key=epsilon_after)


def milestones(steps: int) -> list[int]:
    """The steps of a run at which ε is worked out for logs and plots. Each costs a run of the accountant."""
    return sorted({-(-steps * point // _MILESTONES) for point in range(1, _MILESTONES + 1)})


@lru_cache
def calibrate(epsilon: float, delta: float, sample_rate: float, steps: int) -> float:
    """A ``z`` with which ``steps`` steps spend just under ``epsilon``."""
    if sample_rate == 1:
        shift = optimize.brentq(lambda shift: _gaussian_delta(epsilon, shift) - delta, 1e-9, 1e3, xtol=1e-15)
        return float(math.sqrt(steps) / shift * (1 + 1e-6))
    try:
        with _quietly():
            return float(
                get_noise_multiplier(
                    target_epsilon=epsilon,
                    target_delta=delta,
                    sample_rate=sample_rate,
                    steps=steps,
                    accountant="prv" if delta >= _PRV_LEAST_DELTA else "rdp",
                    epsilon_tolerance=min(0.01, epsilon / 100),
                )
            )
    except (ValueError, RuntimeError) as error:
        raise GraphTrustError(
            f"No noise level could be calibrated for ε = {epsilon:g}, δ = {delta:g} and {steps} steps ({error}) "
            "Raise epsilon or delta, or give noise_multiplier."
        ) from error


@lru_cache(maxsize=1024)
def _epsilon(history: tuple[tuple[float, float, int], ...], delta: float) -> float:
    if all(rate == 1 for _, rate, _ in history):
        return _gaussian_epsilon(math.sqrt(sum(steps / z**2 for z, _, steps in history)), delta)
    renyi, prv = RDPAccountant(), PRVAccountant()
    renyi.history, prv.history = list(history), list(history)
    with _quietly():
        bound = float(renyi.get_epsilon(delta))
        if bound <= _PRV_LIMIT and delta >= _PRV_LEAST_DELTA:
            # The PRV accountant gives up where its grid is too coarse for δ. The Rényi bound is looser but valid.
            with suppress(ValueError, RuntimeError):
                bound = float(prv.get_epsilon(delta))
    return max(bound, 0.0)


def _gaussian_epsilon(shift: float, delta: float) -> float:
    if _gaussian_delta(0, shift) <= delta:
        return 0.0
    root = optimize.brentq(lambda epsilon: _gaussian_delta(epsilon, shift) - delta, 0, shift * (shift + 40))
    return float(root + 1e-9 * (1 + root))


def _gaussian_delta(epsilon: float, shift: float) -> float:
    """Exact, for two standard normal distributions so far apart (Balle and Wang, 2018)."""
    first, second = (special.log_ndtr(sign * shift / 2 - epsilon / shift) for sign in (1, -1))
    return math.exp(first) * -math.expm1(min(epsilon + second - first, 0))


@contextmanager
def _quietly() -> Iterator[None]:
    """Opacus takes log(0) where a run has a sample rate of 1, and advises on Rényi orders that users cannot set."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        yield
