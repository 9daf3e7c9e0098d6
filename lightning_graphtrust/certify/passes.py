"""Scoring noisy samples with any model, through its own forward pass."""

from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

import torch
from torch import Tensor

from lightning_graphtrust.certify.sampling import Draw, NoiseSampler
from lightning_graphtrust.core.graph import Graph, stack
from lightning_graphtrust.core.graph.container import Column
from lightning_graphtrust.errors import GraphTrustError, require

Logits = Callable[[Graph], Tensor]

ROUNDING = 1e-5  # The relative gap between two ways to compute the same scores in float32.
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
    """Hands the model a block-diagonal graph with dense features.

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
            if draw.cells is None and isinstance(x := self._columns["x"], Tensor):
                self._on_features(x)
        scores = self._logits(self.sampler.graph_of(draw, self._columns))
        require(
            scores.dim() == 2 and scores.size(1) > 1,
            f"Voting needs scores of shape [nodes, classes] with at least two classes, not {list(scores.shape)}.",
        )
        return scores

    def batch_size(self) -> int:
        x = self.sampler.graph.x
        return fitting(x.numel() + self.sampler.entries * _GUESSED_WIDTH, x.device)


def mixing(logits: Logits, graph: Graph) -> float:
    """How far graphs side by side are from the scores that they get alone, relative to those scores.

    Global pooling or normalisation would tie the samples of a batch together, and certify another classifier.
    """
    x = graph.x
    edgeless = graph.keep_edges(graph.edge_index.new_empty(0))
    # A model that looks its features up in a table takes only values that occur.
    for unlike in (3 * x.flip(0) + 1 if x.is_floating_point() else torch.zeros_like(x), x.amax(0).expand_as(x)):
        parts = [graph, edgeless.with_nodes(x=unlike), graph]
        with suppress(RuntimeError, IndexError, ValueError, AssertionError, GraphTrustError):
            alone = torch.stack([logits(part.copy()) for part in parts])
            return max(map(relative_gap, alone, logits(stack(parts)).view_as(alone)))
    return float("inf")  # The model is tied to the number of nodes.


def require_independent_graphs(gap: float) -> None:
    """``gap`` is the :func:`mixing` of a collection."""
    require(
        gap <= 100 * ROUNDING,
        "The model's scores for a graph depend on the other graphs in its batch, or on chance, so a certificate "
        "would not hold in another batch. Pool and normalise within each graph, and switch dropout off in eval.",
    )


def fitting(values: int, device: torch.device) -> int:
    """How many samples of this many float32 values each go into one batch."""
    if device.type != "cuda":
        return max(1, _CPU_VALUES // values)
    free = torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    # A power of two, so that small changes in the free memory leave the batches, and their rounding, as they are.
    return 1 << max(0, (free // (16 * values)).bit_length() - 1)


def relative_gap(first: Tensor, second: Tensor) -> float:
    """The largest difference as a share of the largest score. Infinite for NaN."""
    gap = torch.where(first == second, 0, first - second).abs().max()
    scale = first.nan_to_num(0, 0, 0).abs().max().clamp(min=1e-30)
    return float((gap / scale).nan_to_num(float("inf"), float("inf")))
