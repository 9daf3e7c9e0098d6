"""The test scores that ε covers whatever the module's own steps do."""

from collections import ChainMap

import torch
from torch import Tensor

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.hashing import graph_digest
from lightning_graphtrust.core.predictor import Predictor
from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.core.task import Task


class CoveredScores:
    """The task's main metric on graphs without their training nodes, and with no edges at all."""

    def __init__(self, ranks: Ranks) -> None:
        self._ranks = ranks
        self._batches: dict[str, tuple[Task, Tensor, Tensor, Tensor]] = {}

    def update(self, predictor: Predictor, graph: Graph) -> None:
        """``graph`` holds no training node."""
        task, alone = predictor.task, graph.within(torch.arange(graph.num_nodes, device=graph.x.device))
        if (tested := task.labelled(graph, "test", partly=True)).any():
            # Processes may be handed the same graph, which then counts once.
            key = graph_digest(graph) if self._ranks.size > 1 else str(len(self._batches))
            targets, with_edges, without = task.targets(graph), predictor(graph.copy()), predictor(alone.copy())
            self._batches[key] = task, targets[tested].cpu(), with_edges[tested].cpu(), without[tested].cpu()

    def compute(self) -> dict[str, float]:
        if not (batches := ChainMap(*self._ranks.gather(self._batches))):
            return {}
        (task, *_), *columns = zip(*batches.values(), strict=True)
        targets, *scores = map(torch.cat, columns)
        metrics = zip(
            ("training_nodes", "edges"), (task.metrics(each.float(), targets) for each in scores), strict=True
        )
        main = task.main_metric
        return {f"{main}_without_{left_out}": float(found[main]) for left_out, found in metrics if main in found}
