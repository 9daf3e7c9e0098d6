"""What a private run can claim."""

import math
from dataclasses import asdict, dataclass
from typing import Any

from lightning_graphtrust.privacy.splitting import Splits

NOT_COVERED = (
    "predictions, test scores and certificates that propagate over training nodes",
    "validation and test nodes",
    "training loss, gradient norms and node counts",
    "hyper-parameter search, and other runs on the same data",
    "the run directory and the shard store, which are as sensitive as the data",
    "deletion requests and their receipts",
    "feature widths, column types and class names, which count as public",
)


@dataclass(frozen=True)
class PrivacyResult:
    """The privacy spent so far. With shards, ``epsilon`` and ``steps`` are those of the shard that has spent most.

    Attributes:
        noise_multiplier: The noise's standard deviation in units of the sensitivity, which is ``clip_norm`` for
            singletons and twice that for random splits.
    """

    epsilon: float
    delta: float
    max_epsilon: float | None
    steps: int
    noise_multiplier: float
    clip_norm: float
    sample_rate: float
    num_splits: Splits

    @property
    def statement(self) -> str:
        rounded_up = math.ceil(self.epsilon * 100) / 100
        return (
            f"The weights are (ε = {rounded_up:g}, δ = {self.delta:g})-differentially private for each training node, "
            "with its features, label and edges, provided that each node's features come from that node alone "
            "(which cannot be verified) and that the module's initial weights and constants do not depend on the data."
        )

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "statement": self.statement, "not_covered": list(NOT_COVERED)}
