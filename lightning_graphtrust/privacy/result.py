"""What a private run can claim."""

import math
from dataclasses import asdict, dataclass
from typing import Any, Literal, NamedTuple

from lightning_graphtrust.privacy.accounting import Ledger, milestones

Unit = Literal["node", "graph", "edge"]
_NEVER_COVERED = (
    "hyper-parameter search, and other runs on the same data",
    "feature widths, column types and class names, which count as public",
    "how the data was split into training and held-out parts, which counts as fixed",
    "running time, memory use and error messages",
)


class Scope(NamedTuple):
    """A guarantee in words. In ``statement``, ``{guarantee}`` stands for "(ε = …, δ = …)-differentially private"."""

    statement: str
    covered: tuple[str, ...]
    not_covered: tuple[str, ...]

    def of_type(self, node_type: str) -> "Scope":
        """In a heterogeneous graph."""
        name = repr(node_type).replace("{", "{{").replace("}", "}}")
        only = f" Only nodes of the type {name} are protected, and no other type's features may be computed from them."
        return Scope(self.statement + only, self.covered, ("nodes of the other types", *self.not_covered))


@dataclass(frozen=True)
class PrivacyResult:
    """The privacy spent so far. With shards, ``epsilon`` and ``steps`` are those of the shard that has spent most.

    Attributes:
        steps: The steps that are charged. A run that may stop early or pick a checkpoint is charged its whole plan.
        noise_multiplier: The noise's standard deviation in units of the sensitivity, which is ``clip_norm`` for
            singletons and twice that for random splits.
        unit: What one may add or remove without the weights showing it: a training node or graph, or an edge.
        ledger: Runs of ``(noise_multiplier, sample_rate, steps)``, from which any accountant can work ε out again.
    """

    epsilon: float
    delta: float
    max_epsilon: float | None
    steps: int
    noise_multiplier: float
    clip_norm: float | None
    sample_rate: float
    num_splits: int | str | None
    unit: Unit
    ledger: tuple[tuple[float, float, int], ...]
    mechanism: str
    method: str
    scope: Scope

    @property
    def history(self) -> list[tuple[int, float]]:
        """``(step, ε so far)`` at up to ten steps, ending with the last."""
        return [(step, Ledger(self.ledger).first(step).epsilon(self.delta)) for step in milestones(self.steps)]

    @property
    def statement(self) -> str:
        guarantee = f"(ε = {rounded_up(self.epsilon)}, δ = {self.delta:g})-differentially private"
        return self.scope.statement.format(guarantee=guarantee)

    def to_dict(self) -> dict[str, Any]:
        return {
            **{name: value for name, value in asdict(self).items() if name != "scope"},
            "ledger": Ledger(self.ledger).to_list(),
            "history": [list(point) for point in self.history],
            "statement": self.statement,
            "covered": list(self.scope.covered),
            "not_covered": [*self.scope.not_covered, *_NEVER_COVERED],
        }


def rounded_up(epsilon: float) -> str:
    return f"{math.ceil(epsilon * 100) / 100:g}"
