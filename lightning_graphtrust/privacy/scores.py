"""The test scores that ε covers whatever the module's own steps do."""

from collections import ChainMap
from collections.abc import Callable

import torch
from torch import Tensor

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.hashing import graph_digest
from lightning_graphtrust.core.predictor import Predictor
from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.core.task import Task


class CoveredScores:
    """The task's main metric on graphs without their training nodes, with no edges at all, and for any ``rivals``."""

    def __init__(self, ranks: Ranks, rivals: Callable[[Predictor, Graph], dict[str, Tensor]]) -> None:
        self._ranks, self._rivals = ranks, rivals
        self._batches: dict[str, tuple[Task, Tensor, dict[str, Tensor]]] = {}

    def update(self, predictor: Predictor, graph: Graph) -> None:
        """``graph`` holds no training node."""
        task, alone = predictor.task, graph.within(torch.arange(graph.num_nodes, device=graph.x.device))
        if (tested := task.labelled(graph, "test", partly=True).cpu()).any():
            # Processes may be handed the same graph, which then counts once.
            key = graph_digest(graph) if self._ranks.size > 1 else str(len(self._batches))
            scores = {"without_training_nodes": predictor(graph.copy()), "without_edges": predictor(alone.copy())}
            scores = {name: each.cpu()[tested] for name, each in (scores | self._rivals(predictor, graph)).items()}
            self._batches[key] = task, task.targets(graph).cpu()[tested], scores

    def compute(self) -> dict[str, float]:
        if not (batches := ChainMap(*self._ranks.gather(self._batches))):
            return {}
        (task, *_), targets, scores = zip(*batches.values(), strict=True)
        names = [name for name in scores[0] if all(name in each for each in scores)]
        metrics = {n: task.metrics(torch.cat([each[n] for each in scores]).float(), torch.cat(targets)) for n in names}
        main = task.main_metric
        return {f"{main}_{name}": float(found[main]) for name, found in metrics.items() if main in found}
