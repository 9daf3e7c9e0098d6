"""What every way of making a model private has in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

from torch import Tensor, nn

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.predictor import Predictor
from lightning_graphtrust.core.source import GraphSource
from lightning_graphtrust.core.task import Level, Task
from lightning_graphtrust.errors import require
from lightning_graphtrust.privacy.accounting import TARGET_RANGE, Ledger, calibrate
from lightning_graphtrust.privacy.result import PrivacyResult, Scope, Unit


@dataclass(frozen=True)
class PrivacyMechanism(ABC):
    """Public settings, none of which may depend on the data. A privacy callback drives it.

    Args:
        epsilon: The ε that one fit spends. Give this or noise_multiplier.
        delta: The δ of the guarantee.
        noise_multiplier: The noise's standard deviation, in units of the sensitivity.
        max_epsilon: The ε that is never passed.
        sample_rate: The probability that a unit takes part in a step.
    """

    key: ClassVar[str]
    title: ClassVar[str]

    epsilon: float | None = None
    delta: float = 1e-5
    noise_multiplier: float | None = None
    max_epsilon: float | None = None
    sample_rate: float = 1.0

    def __post_init__(self) -> None:
        require(
            (self.epsilon is None) != (self.noise_multiplier is None),
            "Differential privacy needs exactly one of epsilon (a target) and noise_multiplier.",
        )
        self._require_positive("epsilon", "noise_multiplier", "max_epsilon")
        require(0 < self.delta < 1, f"delta must lie between 0 and 1, not {self.delta!r}.")
        require(0 < self.sample_rate <= 1, f"sample_rate must be above 0 and at most 1, not {self.sample_rate!r}.")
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

    @abstractmethod
    def scope(self, unit: Unit) -> Scope:
        """The guarantee in words."""

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments, as JSON values."""
        return asdict(self)

    def unit(self, level: Level) -> Unit:
        """What is protected where the labels belong to this level."""
        return "graph" if level == "graph" else "node"

    def problems(self, task: Task | None, source: GraphSource, predictor: Predictor | None) -> Iterator[str]:
        """All that stands in the way of a fit. There is no task or predictor if the module's scores were not found."""
        yield from source.problems("edges" if self.unit(source.level) == "edge" else "records")

    def rivals(self, predictor: Predictor, graph: Graph) -> dict[str, Tensor]:
        """By name, the logits of simpler models that a test should score too. They read nothing that is protected."""
        return {}

    def events(self, steps: int) -> Ledger:
        """What a fit of so many steps adds to the ledger."""
        return Ledger().spend(self.noise_for(steps), self.sample_rate, steps)

    @property
    def cap(self) -> float | None:
        """The ε at which training stops."""
        return self.epsilon if self.max_epsilon is None else self.max_epsilon

    def noise_for(self, steps: int) -> float:
        if self.noise_multiplier is not None:
            return float(self.noise_multiplier)
        return calibrate(self.epsilon, self.delta, self.sample_rate, steps)

    def affordable(self, ledger: Ledger, z: float, steps: int) -> int:
        return ledger.affordable(z, self.sample_rate, steps, self.cap, self.delta)

    def result(self, ledger: Ledger, unit: Unit = "node", node_type: str | None = None) -> PrivacyResult:
        """``node_type`` is the labelled type of a heterogeneous graph."""
        scope = self.scope(unit) if node_type is None else self.scope(unit).of_type(node_type)
        shown = {name: getattr(self, name, None) for name in ("max_epsilon", "clip_norm", "sample_rate", "num_splits")}
        return PrivacyResult(
            epsilon=ledger.epsilon(self.delta),
            delta=self.delta,
            steps=ledger.steps,
            noise_multiplier=ledger.history[-1][0],
            unit=unit,
            ledger=ledger.history,
            mechanism=self.key,
            method=self.title,
            scope=scope,
            **shown,  # type: ignore[arg-type]
        )

    def _require_positive(self, *names: str) -> None:
        for name in names:
            value = getattr(self, name)
            require(value is None or 0 < value < math.inf, f"{name} must be positive and finite, not {value!r}.")


class Release(PrivacyMechanism):
    """One Gaussian release of sensitivity 1, in place of training. A module names one as its ``privacy_mechanism``."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.sample_rate == 1, f"{self.title} use every training node once. Leave sample_rate at 1.")

    @abstractmethod
    def release(self, module: nn.Module, training: Graph, validation: Graph | None, sigma: float) -> None:
        """Set the module's weights. The ledger has been charged, and ``validation`` holds no protected node."""

    @abstractmethod
    def canary_scores(self, included: Tensor, sigma: float) -> Tensor:
        """For the audit, make the release on the canaries in this mask. Those that seem to be in it score high."""

    def events(self, steps: int) -> Ledger:
        return super().events(1)
