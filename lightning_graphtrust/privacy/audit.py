"""An empirical lower bound on ε from one training run, and the scores of a membership attack.

The bound is that of Steinke, Nasr and Jagielski, "Privacy Auditing with One (1) Training Run" (2023). Each canary is
in the training set with probability ½. If many guesses about which ones were are right, ε cannot be small.
"""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from scipy import optimize, special, stats
from torch import Tensor

from lightning_graphtrust.errors import require, require_count
from lightning_graphtrust.privacy import randomness
from lightning_graphtrust.privacy.result import rounded_up

# The shares of canaries to guess in, and as many out. Each share takes an equal part of the risk of a wrong bound.
_GUESSED = (0.05, 0.2, 0.45)
_FALSE_POSITIVES = 0.01
_MAX_CANARIES = 10_000  # Their features are a dense identity matrix.


@dataclass(frozen=True)
class AuditResult:
    """What an audit found. Passing does not prove ε.

    Attributes:
        epsilon_lower_bound: With probability ``confidence``, the mechanism's true ε is at least this.
        epsilon_ceiling: The bound that an audit of this size gives if every guess is right.
        canary_auc: Of the attack on the canaries, which knows each one's gradient.
        auc: Of a loss attack on the real weights and training data, if one was made. It is outside ε.
        auc_without_edges: Under edge privacy, where ``auc`` is that of link stealing, the same for the model alone.
    """

    epsilon_claimed: float
    epsilon_lower_bound: float
    epsilon_ceiling: float
    delta: float
    confidence: float
    canaries: int
    canary_auc: float
    canary_tpr_at_1_percent_fpr: float
    auc: float | None = None
    tpr_at_1_percent_fpr: float | None = None
    auc_without_edges: float | None = None

    @property
    def passed(self) -> bool:
        return self.epsilon_lower_bound <= self.epsilon_claimed

    @property
    def statement(self) -> str:
        if self.auc is None:
            return self._verdict
        if self.auc_without_edges is not None:
            return (
                f"{self._verdict} Guessing that nodes with alike predictions are linked has an AUC of "
                f"{self.auc:.3f}, and of {self.auc_without_edges:.3f} for the model that has seen no edge."
            )
        return (
            f"{self._verdict} A loss attack on the real training data has an AUC of {self.auc:.3f}, and finds "
            f"{self.tpr_at_1_percent_fpr:.1%} of the members at 1% false positives."
        )

    @property
    def _verdict(self) -> str:
        found = (
            f"One run on {self.canaries:,} synthetic canaries shows ε ≥ "
            f"{math.floor(self.epsilon_lower_bound * 100) / 100:g} with {self.confidence * 100:g}% confidence"
        )
        claim = f"the claimed {rounded_up(self.epsilon_claimed)}"
        if not self.passed:
            return f"{found}, which is ABOVE {claim}: do not rely on the guarantee."
        blind = f" So few canaries can show no more than {self.epsilon_ceiling:.3g}, so this audit could not fail."
        return (
            f"{found}, which does not contradict {claim}. Passing does not prove ε: an audit can only refute it."
            + blind * (self.epsilon_ceiling <= self.epsilon_claimed)
        )

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "passed": self.passed, "statement": self.statement}


def draw_canaries(canaries: int, confidence: float) -> Tensor:
    """Which of them are included."""
    require_count("canaries", canaries, 100)
    require(canaries <= _MAX_CANARIES, f"canaries must be at most {_MAX_CANARIES:,}, not {canaries:,}.")
    require(0 < confidence < 1, f"confidence must lie between 0 and 1, not {confidence!r}.")
    return randomness.uniform(canaries) < 0.5


def judge(scores: Tensor, included: Tensor, epsilon: float, delta: float, confidence: float) -> AuditResult:
    """``scores`` come from the trained weights alone, and are high for canaries that seem to have been included."""
    canaries, ranked = len(scores), included[scores.argsort(stable=True)]
    risk = (1 - confidence) / len(_GUESSED)
    found, ceiling = 0.0, 0.0
    for each_way in (max(1, int(share * canaries)) for share in _GUESSED):
        right = int((~ranked[:each_way]).sum() + ranked[-each_way:].sum())
        found = max(found, lower_bound(canaries, 2 * each_way, right, delta, risk))
        ceiling = max(ceiling, lower_bound(canaries, 2 * each_way, 2 * each_way, delta, risk))
    return AuditResult(epsilon, found, ceiling, delta, confidence, canaries, *attack_scores(scores, included))


def lower_bound(canaries: int, guesses: int, right: int, delta: float, risk: float) -> float:
    """The largest ε under which so many right guesses have a probability of at most ``risk``."""

    def excess(epsilon: float) -> float:
        return p_value(canaries, guesses, right, epsilon, delta) - risk

    return 0.0 if excess(0.0) >= 0 else float(optimize.brentq(excess, 0.0, 50.0, xtol=1e-9))


def p_value(canaries: int, guesses: int, right: int, epsilon: float, delta: float) -> float:
    """A bound on the chance of at least ``right`` right guesses against an (ε, δ)-private run.

    With W ~ Binomial(guesses, e^ε / (1 + e^ε)), it is P[W ≥ right] + 2·canaries·δ·maxᵢ P[right − i ≤ W < right] / i.
    """
    chance = special.expit(epsilon)
    just_below = stats.binom.pmf(np.arange(right)[::-1], guesses, chance).cumsum() / np.arange(1, right + 1)
    return min(
        1.0, float(stats.binom.sf(right - 1, guesses, chance) + 2 * canaries * delta * just_below.max(initial=0))
    )


def attack_scores(scores: Tensor, member: Tensor) -> tuple[float, float]:
    """The AUC of an attack that takes high scores for members, and its true-positive rate at 1% false positives."""
    from sklearn.metrics import auc, roc_curve  # Slow to import.

    false, true, _ = roc_curve(
        member.cpu().numpy(), scores.cpu().double().nan_to_num().numpy(), drop_intermediate=False
    )
    return float(auc(false, true)), float(true[false <= _FALSE_POSITIVES].max())
