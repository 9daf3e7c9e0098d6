"""The model that a sharded fit serves."""

from collections.abc import Callable, Mapping
from typing import Any
from weakref import WeakMethod

import torch
from torch import Tensor, nn
from torch_geometric.data import Data
from typing_extensions import override

from lightning_graphtrust.errors import GraphTrustError, require
from lightning_graphtrust.graph import Graph
from lightning_graphtrust.models.adapter import LogitsFn, logits_of
from lightning_graphtrust.models.scoring import NodeScorer
from lightning_graphtrust.unlearning.aggregation import aggregate
from lightning_graphtrust.unlearning.repair import repaired
from lightning_graphtrust.unlearning.tombstones import Tombstones


class ShardEnsemble(NodeScorer):
    """``ensemble(x, edge_index)`` gives ``[nodes, classes]`` log-probabilities: the mean of the shards' predictions.

    When a Trainer validates, tests or predicts with it, forgotten data is removed from each batch first.

    Attributes:
        tombstones: What has been forgotten. An exported ensemble has none.
        unavailable: Why nothing may be served at present, or None.
    """

    has_members = True  # A logits_fn is meant for them, not for the ensemble.
    log_priors: Tensor

    def __init__(self, repair: str, logits_fn: LogitsFn | None = None) -> None:
        super().__init__()
        self.members = nn.ModuleDict()
        self.register_buffer("log_priors", torch.empty(0, 0))
        self.repair = repair
        self.tombstones: Tombstones | None = None
        self.unavailable: str | None = None
        self._logits_fn = logits_fn
        self._refresh: WeakMethod[Callable[[], Any]] | None = None

    def follow(self, refresh: Callable[[], Any]) -> None:
        """``refresh`` is a method that brings this ensemble up to date with its store."""
        self._refresh = WeakMethod(refresh)

    def catch_up(self) -> None:
        """Take in the requests that others have made of the store, while the callback that opened it lives."""
        if refresh := self._refresh and self._refresh():
            refresh()

    @override
    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_refresh": None}

    @override
    def setup(self, stage: str) -> None:
        self.catch_up()

    def set_members(self, members: Mapping[int, nn.Module], log_priors: Tensor) -> None:
        self.members = nn.ModuleDict({str(number): member.to(self.device) for number, member in members.items()})
        self.log_priors = log_priors.to(self.device)
        self.eval()

    @override
    def forward(self, x: Tensor, edge_index: Tensor, **edge_attributes: Tensor) -> Tensor:
        return self.graph_logits(Graph(edge_index, {"x": x}, dict(edge_attributes)))

    @override
    def graph_logits(self, graph: Graph) -> Tensor:
        require(self.unavailable is None, str(self.unavailable))
        require(
            self.members,
            "No shard is left to predict with: each is empty, or was dropped at max_epsilon. Fit a new model.",
        )
        graph = repaired(graph, self.repair)
        return aggregate(
            [logits_of(member, graph, self._logits_fn) for member in self.members.values()], self.log_priors
        )

    @override
    def served_graph(self, batch: Data) -> Graph:
        graph = super().served_graph(batch)
        return graph if self.tombstones is None else self.tombstones.erase(graph)

    @override
    def configure_optimizers(self) -> Any:
        raise GraphTrustError("An ensemble cannot be trained further, since it could then no longer forget.")
