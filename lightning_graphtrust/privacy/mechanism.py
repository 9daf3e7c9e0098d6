"""The public parameters of the Gaussian mechanism that every private step runs."""

import math
from dataclasses import dataclass

from lightning_graphtrust.errors import require, require_choice, require_count
from lightning_graphtrust.privacy.accounting import TARGET_RANGE, Ledger, calibrate
from lightning_graphtrust.privacy.population import Unit
from lightning_graphtrust.privacy.result import PrivacyResult
from lightning_graphtrust.privacy.splitting import Splits

_NOMINAL_NODES = 1000


@dataclass(frozen=True)
class Mechanism:
    """The arguments of ``DifferentialPrivacy``, checked. None of them may depend on the data."""

    epsilon: float | None
    delta: float
    noise_multiplier: float | None
    max_epsilon: float | None
    clip_norm: float
    num_splits: Splits
    sample_rate: float
    loss_reduction: str
    denominator: float | None

    def __post_init__(self) -> None:
        require(
            (self.epsilon is None) != (self.noise_multiplier is None),
            "Differential privacy needs exactly one of epsilon (a target) and noise_multiplier.",
        )
        for name in ("epsilon", "noise_multiplier", "max_epsilon", "clip_norm", "denominator"):
            value = getattr(self, name)
            require(value is None or 0 < value < math.inf, f"{name} must be positive and finite, not {value!r}.")
        require(0 < self.delta < 1, f"delta must lie between 0 and 1, not {self.delta!r}.")
        require(0 < self.sample_rate <= 1, f"sample_rate must be above 0 and at most 1, not {self.sample_rate!r}.")
        require_choice("loss_reduction", self.loss_reduction, ("mean", "sum"))
        if self.num_splits != "singleton":
            require_count('num_splits, unless it is "singleton",', self.num_splits)
        if self.epsilon is not None:
            low, high = TARGET_RANGE
            require(
                low <= self.epsilon <= high,
                f"The accountant calibrates epsilon between {low:g} and {high:g}, not {self.epsilon:g}. "
                "Outside that range, give noise_multiplier.",
            )
            require(
                self.max_epsilon is None or self.epsilon <= self.max_epsilon,
                f"epsilon ({self.epsilon:g}) is above max_epsilon ({self.max_epsilon}). Raise max_epsilon.",
            )

    @property
    def cap(self) -> float | None:
        """The ε at which training stops."""
        return self.epsilon if self.max_epsilon is None else self.max_epsilon

    @property
    def divisor(self) -> float:
        """What the noisy sum is divided by. The true number of nodes is private, so a constant stands in for it."""
        if self.denominator is not None:
            return self.denominator
        if self.loss_reduction == "sum":
            return 1.0
        nodes = _NOMINAL_NODES * self.sample_rate
        return nodes if isinstance(self.num_splits, str) else float(self.num_splits)

    def noise_for(self, steps: int) -> float:
        if self.noise_multiplier is not None:
            return float(self.noise_multiplier)
        return calibrate(self.epsilon, self.delta, self.sample_rate, steps)

    def affordable(self, ledger: Ledger, z: float, steps: int) -> int:
        return ledger.affordable(z, self.sample_rate, steps, self.cap, self.delta)

    def result(self, ledger: Ledger, unit: Unit = "node") -> PrivacyResult:
        return PrivacyResult(
            epsilon=ledger.epsilon(self.delta),
            delta=self.delta,
            max_epsilon=self.max_epsilon,
            steps=ledger.steps,
            noise_multiplier=ledger.history[-1][0],
            clip_norm=self.clip_norm,
            sample_rate=self.sample_rate,
            num_splits=self.num_splits,
            unit=unit,
            ledger=ledger.history,
        )
