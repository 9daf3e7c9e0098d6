"""The one release of a graph's votes, from which every later prediction is read."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.graph.features import hash_rows
from lightning_graphtrust.core.hashing import digest
from lightning_graphtrust.core.modules import evaluating
from lightning_graphtrust.core.predictor import Predictor
from lightning_graphtrust.errors import require
from lightning_graphtrust.privacy.edge_votes.combination import calibrated, combined
from lightning_graphtrust.privacy.edge_votes.votes import noisy_votes, pairs_of

_ANOTHER_GRAPH = (
    "The votes were released for another graph, and this one has other {}. New votes would spend ε again. Fit anew, or "
    "call EdgePrivacy.release(module, data), which is charged against max_epsilon."
)


@dataclass(frozen=True)
class VoteRelease:
    """ε covers all of it but ``edges``.

    Attributes:
        features: A hash of each node's features.
        beliefs: ``[nodes, classes]``, the model's probabilities without edges.
        votes: ``[nodes, classes + 1]``, with noise.
        logits: ``[nodes, classes]``, from those two.
        edges: A digest by which the graph's edges are recognised. It tests for an edge, so only a run keeps it.
    """

    ids: list[str]
    features: Tensor
    beliefs: Tensor
    votes: Tensor
    logits: Tensor
    edges: str | None = None

    @classmethod
    def draw(cls, predictor: Predictor, graph: Graph, sigma: float) -> VoteRelease:
        """The ledger must have been charged."""
        with evaluating(predictor.module), torch.no_grad():
            scores = predictor(without_edges(graph).copy()).cpu().double()
        graph = graph.to("cpu")
        known, held_out = (_labels(predictor, graph, split) for split in ("train", "val"))
        held_out = held_out.masked_fill(known >= 0, -1)
        beliefs, pairs = calibrated(scores, held_out), pairs_of(graph.edge_index, graph.num_nodes)
        votes = noisy_votes(beliefs, known, pairs, sigma)
        logits = torch.where(known[:, None] < 0, combined(beliefs, votes, sigma, held_out), _logs(beliefs))
        return cls(graph.ids, hash_rows(graph.x), beliefs, votes, logits, digest({"pairs": pairs}))

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any], edges: str | None = None) -> VoteRelease:
        return cls(**{name: stored[name] for name in ("ids", "features", "beliefs", "votes", "logits")}, edges=edges)

    def to_dict(self) -> dict[str, Any]:
        """The part that ε covers."""
        return {name: value for name, value in vars(self).items() if name != "edges"}

    def rows_of(self, graph: Graph) -> Tensor:
        """Where each of the graph's nodes lies in the release. Another graph is refused, whatever its rows' order."""
        row, graph = {node: number for number, node in enumerate(self.ids)}, graph.to("cpu")
        require(len(graph.ids) == len(row) and row.keys() == set(graph.ids), _ANOTHER_GRAPH.format("nodes"))
        rows = torch.tensor([row[node] for node in graph.ids], dtype=torch.long)
        require(torch.equal(hash_rows(graph.x), self.features[rows]), _ANOTHER_GRAPH.format("features"))
        edges = digest({"pairs": pairs_of(rows[graph.edge_index], len(rows))})
        require(self.edges in (None, edges), _ANOTHER_GRAPH.format("edges"))
        return rows

    def scores(self, graph: Graph) -> tuple[Tensor, Tensor]:
        """The logits of the graph's nodes, with the votes and without."""
        rows = self.rows_of(graph)
        return self.logits[rows].float(), _logs(self.beliefs[rows]).float()


def without_edges(graph: Graph) -> Graph:
    return graph.keep_edges(graph.edge_index[0, :0])


def _labels(predictor: Predictor, graph: Graph, split: str) -> Tensor:
    """The classes of a split's nodes, and -1 for all others."""
    if f"{split}_mask" not in graph.nodes:
        return torch.full((graph.num_nodes,), -1)
    return predictor.task.targets(graph).masked_fill(~predictor.task.labelled(graph, split), -1)


def _logs(probabilities: Tensor) -> Tensor:
    return probabilities.clamp(min=1e-12).log()
