"""Scoring a graph without its training nodes, which is what ε covers."""

from collections import ChainMap

import torch
from lightning.pytorch import LightningModule
from torch import Tensor
from torch_geometric.data import Data

from lightning_graphtrust.core.graph import Graph, from_data
from lightning_graphtrust.core.hashing import graph_digest
from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.core.withheld import TrainingNodes
from lightning_graphtrust.errors import warn
from lightning_graphtrust.models.adapter import LogitsFn, logits_of
from lightning_graphtrust.models.scoring import served_graph


def shows_training_nodes(batch: object, nodes: TrainingNodes) -> bool:
    """Whether this is one graph from which all the training nodes can be taken."""
    return (
        isinstance(batch, Data)
        and getattr(batch, "num_graphs", 1) == 1
        and nodes.are_marked_in(from_data(batch, cuttable=False))
    )


class FurtherAccuracies:
    """Test accuracy over the graph without its training nodes, and with no edges at all."""

    def __init__(self, training_nodes: TrainingNodes, logits_fn: LogitsFn | None, ranks: Ranks) -> None:
        self._training_nodes, self._logits_fn, self._ranks = training_nodes, logits_fn, ranks
        self._hits: dict[str, dict[str, Tensor]] = {}

    def update(self, module: LightningModule, batch: Data) -> None:
        if not shows_training_nodes(batch, self._training_nodes) or "test_mask" not in batch:
            return
        try:
            graph = self._training_nodes.dropped(served_graph(module, batch))
            tested = graph.subgraph(graph.mask("test_mask"))
            alone = tested.within(torch.arange(tested.num_nodes, device=graph.x.device))
            views = {"accuracy_without_training_nodes": graph, "accuracy_without_edges": alone}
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
