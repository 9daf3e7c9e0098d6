"""What a private run can claim."""

import math
from dataclasses import asdict, dataclass
from typing import Any

from lightning_graphtrust.privacy.accounting import Ledger, milestones
from lightning_graphtrust.privacy.population import Unit
from lightning_graphtrust.privacy.splitting import Splits

_PROTECTED = {
    "node": "each training node, with its features, label and edges, provided that each node's features come from that "
    "node alone, and each edge's attributes from that edge alone",
    "graph": "each training graph, with its nodes, edges and label, provided that each graph's features and label "
    "come from that graph alone",
}
_COVERED = {
    "node": (
        "the weights and the optimizer's state, at every step",
        "scores and predictions on graphs that hold no training node, and whatever follows them",
    ),
    "graph": (
        "the weights and the optimizer's state, at every step",
        "scores and predictions for graphs outside the training set, and whatever follows them",
    ),
}
_NEVER_COVERED = (
    "hyper-parameter search, and other runs on the same data",
    "feature widths, column types and class names, which count as public",
    "how the data was split into training and held-out parts, which counts as fixed",
    "running time, memory use and error messages",
)
_NOT_COVERED = {
    "node": (
        "predictions, test scores and certificates that propagate over training nodes",
        "validation scores from a sampled batch, or from one without train_mask",
        "validation and test nodes",
        "training loss, gradient norms, node counts and membership-inference scores",
        "the run directory and the shard store, which are as sensitive as the data",
        "deletion requests and their receipts",
        *_NEVER_COVERED,
    ),
    "graph": (
        "predictions for training graphs",
        "validation and test graphs",
        "a person or an entity that appears in several graphs",
        "training loss, gradient norms, graph counts and membership-inference scores",
        "the run directory, which is as sensitive as the data",
        *_NEVER_COVERED,
    ),
}


@dataclass(frozen=True)
class PrivacyResult:
    """The privacy spent so far. With shards, ``epsilon`` and ``steps`` are those of the shard that has spent most.

    Attributes:
        steps: The steps that are charged. A run that may stop early or pick a checkpoint is charged its whole plan.
        noise_multiplier: The noise's standard deviation in units of the sensitivity, which is ``clip_norm`` for
            singletons and twice that for random splits.
        unit: What one may add or remove without the weights showing it: a training node, or a training graph.
        ledger: Runs of ``(noise_multiplier, sample_rate, steps)``, from which any accountant can work ε out again.
    """

    epsilon: float
    delta: float
    max_epsilon: float | None
    steps: int
    noise_multiplier: float
    clip_norm: float
    sample_rate: float
    num_splits: Splits
    unit: Unit
    ledger: tuple[tuple[float, float, int], ...]

    @property
    def history(self) -> list[tuple[int, float]]:
        """``(step, ε so far)`` at up to ten steps, ending with the last."""
        return [(step, Ledger(self.ledger).first(step).epsilon(self.delta)) for step in milestones(self.steps)]

    @property
    def statement(self) -> str:
        rounded_up = math.ceil(self.epsilon * 100) / 100
        return (
            f"The weights are (ε = {rounded_up:g}, δ = {self.delta:g})-differentially private for "
            f"{_PROTECTED[self.unit]} (which cannot be verified) and that the module's initial weights and constants "
            "do not depend on the data."
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            **asdict(self),
            "ledger": Ledger(self.ledger).to_list(),
            "history": [list(point) for point in self.history],
            "statement": self.statement,
            "covered": list(_COVERED[self.unit]),
            "not_covered": list(_NOT_COVERED[self.unit]),
        }
