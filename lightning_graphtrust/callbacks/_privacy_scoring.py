"""Scoring a graph without its training nodes, which is what ε covers."""

from collections import ChainMap
from dataclasses import dataclass
from itertools import compress

import torch
from lightning.pytorch import LightningModule
from torch import Tensor
from torch_geometric.data import Data

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.hashing import graph_digest
from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.errors import warn
from lightning_graphtrust.models.adapter import LogitsFn, logits_of
from lightning_graphtrust.models.scoring import served_graph


@dataclass(frozen=True)
class TrainingNodes:
    """Finds the protected nodes in a graph that is scored. A node that trains in one snapshot is protected in all.

    Attributes:
        ids: Their ids, if training had snapshots and took place in this process.
    """

    snapshots: bool = False
    ids: frozenset[str] | None = None

    @classmethod
    def of(cls, training_graph: Graph) -> "TrainingNodes":
        if "snapshot" not in training_graph.nodes:
            return cls()
        return cls(True, frozenset(compress(training_graph.ids, training_graph.mask("train_mask").tolist())))

    def can_drop(self, batch: object) -> bool:
        if not isinstance(batch, Data) or getattr(batch, "num_graphs", 1) != 1:
            return False
        if "input_id" in batch:  # From PyG's samplers, whose choice of neighbours the training nodes have changed.
            return False
        if self.ids is not None:
            return "node_id" in batch
        return "train_mask" in batch and (not self.snapshots or "snapshot" in batch)

    def dropped(self, graph: Graph) -> Graph:
        trains = torch.zeros(graph.num_nodes, dtype=torch.bool, device=graph.x.device)
        if "train_mask" in graph.nodes:
            trains[graph.units[graph.mask("train_mask")]] = True
            trains = trains[graph.units]
        if self.ids is not None:
            trains |= torch.tensor([node in self.ids for node in graph.ids], dtype=torch.bool, device=trains.device)
        return graph.subgraph(~trains)


class FurtherAccuracies:
    """Test accuracy over the graph without its training nodes, and with no edges at all."""

    def __init__(self, training_nodes: TrainingNodes, logits_fn: LogitsFn | None, ranks: Ranks) -> None:
        self._training_nodes, self._logits_fn, self._ranks = training_nodes, logits_fn, ranks
        self._hits: dict[str, dict[str, Tensor]] = {}

    def update(self, module: LightningModule, batch: object) -> None:
        if not isinstance(batch, Data) or "test_mask" not in batch:
            return
        try:
            graph = served_graph(module, batch)
            tested = graph.subgraph(graph.mask("test_mask"))
            views = {"accuracy_without_edges": tested.within(torch.arange(tested.num_nodes, device=graph.x.device))}
            if self._training_nodes.can_drop(batch):
                views["accuracy_without_training_nodes"] = self._training_nodes.dropped(graph)
            # Processes may be handed the same graph, which then counts once.
            key = graph_digest(graph) if self._ranks.size > 1 else str(len(self._hits))
            self._hits[key] = {name: self._score(module, view) for name, view in views.items()}
        except Exception as error:  # The module's own test must not fail over figures that it did not ask for.
            warn(f"The accuracies without training nodes and without edges are left out. {error}")

    def compute(self) -> dict[str, float]:
        batches = ChainMap(*self._ranks.gather(self._hits)).values()
        names = sorted(set.intersection(*map(set, batches))) if batches else []
        hits = {name: torch.cat([batch[name] for batch in batches]) for name in names}
        return {name: float(each.double().mean()) for name, each in hits.items() if len(each)}

    def _score(self, module: LightningModule, graph: Graph) -> Tensor:
        if not graph.mask("test_mask").any():
            return torch.zeros(0, dtype=torch.bool)
        logits = logits_of(module, graph, self._logits_fn)
        return (logits.argmax(1) == graph.labels)[graph.labelled("test_mask", logits.size(1))].cpu()
