"""Scoring noisy samples with any model, through its own forward pass."""

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor

from lightning_graphtrust.certify.smoothing.sampling import Draw, NoiseSampler
from lightning_graphtrust.certify.votes import Logits
from lightning_graphtrust.core.graph.container import Column
from lightning_graphtrust.errors import require

_GUESSED_WIDTH = 256  # Of the hidden layers of a model that we cannot look into.
_CPU_VALUES = 2**23  # On a CPU, batches help only while they fit the cache.


class Pass(Protocol):
    """The base classifier of a vote."""

    sampler: NoiseSampler

    def __call__(self, draw: Draw) -> Tensor:
        """``[samples · rows, classes]`` scores, where a row is a node or a graph."""

    def batch_size(self) -> int:
        """How many samples fit into one call."""


class PlainPass:
    """Hands the model a block-diagonal graph.

    Args:
        on_features: Told of each feature tensor that will be passed again and again, unchanged.
    """

    def __init__(
        self, logits: Logits, sampler: NoiseSampler, on_features: Callable[[Tensor], None] = lambda _: None
    ) -> None:
        self.sampler = sampler
        self._logits = logits
        self._on_features = on_features
        self._count = 0
        self._columns: dict[str, Column] = {}

    def __call__(self, draw: Draw) -> Tensor:
        if draw.count != self._count:
            self._count, self._columns = draw.count, self.sampler.columns(draw.count)
            if draw.cells is None and draw.x is None and isinstance(x := self._columns["x"], Tensor):
                self._on_features(x)
        scores = self._logits(self.sampler.graph_of(draw, self._columns))
        require(
            scores.dim() == 2 and scores.size(1) > 1,
            f"Voting needs scores of shape [nodes, classes] with at least two classes, not {list(scores.shape)}.",
        )
        return scores

    def batch_size(self) -> int:
        x = self.sampler.graph.x
        return fitting(x.numel() * (not x.is_sparse) + self.sampler.entries * _GUESSED_WIDTH, x.device)


def fitting(values: int, device: torch.device) -> int:
    """How many samples of this many float32 values each go into one batch."""
    if device.type != "cuda":
        return max(1, _CPU_VALUES // values)
    free = torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    # A power of two, so that small changes in the free memory leave the batches, and their rounding, as they are.
    return 1 << max(0, (free // (16 * values)).bit_length() - 1)
