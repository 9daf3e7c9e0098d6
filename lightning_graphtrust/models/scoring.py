"""Validation, testing and prediction, shared by the classifier and the shard ensemble."""

from collections import ChainMap
from itertools import compress
from typing import Any, NamedTuple

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.loggers import Logger
from torch import Tensor, nn
from torch_geometric.data import Data
from typing_extensions import override

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.hashing import graph_digest
from lightning_graphtrust.core.predictor import LogitsFn, Predictor, graph_of, served_graph
from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.core.task import Task
from lightning_graphtrust.core.withheld import TrainingNodes, withheld, withhold
from lightning_graphtrust.errors import require
from lightning_graphtrust.integration.modules import ranks_of_module


class Predictions(NamedTuple):
    """The plain forward pass for each row: its id, its class (or labels, or values), and its probabilities."""

    ids: list[str]
    label: Tensor
    probabilities: Tensor


class Scorer(LightningModule):
    """Logs ``val_`` and ``test_`` scores, such as ``loss`` and ``accuracy``, over what the steps ``record``.

    Attributes:
        private: Set under differential privacy. Figures that ε does not cover then stay out of the loggers.
    """

    def __init__(self) -> None:
        super().__init__()
        self.private = False
        self._recorded: dict[str, tuple[Task, Tensor, Tensor]] = {}
        self._hidden_loggers: list[Logger] = []

    def record(self, task: Task, logits: Tensor, labels: Tensor, key: str | None = None) -> None:
        """Count these rows in the epoch's scores. A batch that several processes record under one key counts once."""
        if len(labels):
            key = key or f"{self._ranks().rank}/{len(self._recorded)}"
            self._recorded[key] = (task, logits.detach().float().cpu(), labels.cpu())

    def check_fit(self) -> None:
        """Refuse training data that does not suit it. The guarantees ask first, and list this with their problems."""

    @override
    def on_fit_start(self) -> None:
        self.check_fit()

    @override
    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """A private checkpoint is served without its training nodes, even where no privacy callback is present."""
        ledger = checkpoint.get("callbacks", {}).get("DifferentialPrivacy", {})
        if ledger.get("unit") == "node" and not self.private:
            withhold(self, TrainingNodes(ledger["snapshots"]))

    @override
    def on_validation_epoch_end(self) -> None:
        self._log_scores("val")

    @override
    def on_test_epoch_end(self) -> None:
        self._log_scores("test")
        if self.private and not withheld(self):
            # With `logger=False` the scores would also vanish from what `trainer.test` returns.
            self._hidden_loggers, self.trainer.loggers = self.trainer.loggers, []

    @override
    def on_test_end(self) -> None:
        if self._hidden_loggers:
            self.trainer.loggers, self._hidden_loggers = self._hidden_loggers, []

    def _ranks(self) -> Ranks:
        return ranks_of_module(self)

    def _log_scores(self, stage: str) -> None:
        recorded, self._recorded = self._recorded, {}
        if parts := ChainMap(*self._ranks().gather(recorded)):
            tasks, logits, labels = zip(*parts.values(), strict=True)
            for name, value in tasks[0].metrics(torch.cat(logits), torch.cat(labels)).items():
                shown = (stage, name) == ("val", tasks[0].main_metric)
                self.log(f"{stage}_{name}", value.to(self.device), prog_bar=shown, sync_dist=True, reduce_fx="max")


class NodeScorer(Scorer):
    """Scores the labelled rows of a split: for its ``task`` if it has one, and otherwise as classes of nodes."""

    def graph_logits(self, graph: Graph) -> Tensor:
        raise NotImplementedError

    def served_graph(self, batch: Data) -> Graph:
        return graph_of(batch, self)

    @override
    def validation_step(self, batch: Data, batch_idx: int = 0) -> None:
        self._score(batch, "val")

    @override
    def test_step(self, batch: Data, batch_idx: int = 0) -> None:
        self._score(batch, "test")

    @override
    def predict_step(self, batch: Data, batch_idx: int = 0, dataloader_idx: int = 0) -> Predictions:
        return predict_plain(self, batch)

    def labelled_rows(self, graph: Graph, split: str) -> tuple[Task, Tensor, Tensor]:
        """The task, with the scores and the targets of a split's labelled rows."""
        logits, task = self.graph_logits(graph), getattr(self, "task", None)
        if task is None:
            task = Task("node", "multiclass", logits.size(1))
            require(
                (graph.labels[graph.mask(f"{split}_mask")] < task.num_outputs).all(),
                f"The graph has labels beyond the model's {task.num_outputs} classes. Raise num_classes, or mark "
                "unlabelled nodes with -1.",
            )
        chosen = task.labelled(graph, split, partly=True)
        rows = slice(None) if chosen.all() else chosen  # A cut holds only training nodes, and need not be copied.
        return task, logits[rows], task.targets(graph)[rows]

    def _score(self, batch: Data, split: str) -> None:
        graph = served_graph(self, batch)
        # Processes may be handed the same graph: all of them by a one-graph loader, and some by a sampler that pads.
        is_shared = self._ranks().size > 1 and not graph.is_collection
        self.record(*self.labelled_rows(graph, split), key=graph_digest(graph) if is_shared else None)


def predict_plain(module: nn.Module, data: Any, logits_fn: LogitsFn | None = None) -> Predictions:
    graph = served_graph(module, data)
    if isinstance(module, NodeScorer) and logits_fn is None:
        logits = module.graph_logits(graph)
        task = getattr(module, "task", None) or Task("node", "multiclass", logits.size(1))
    else:
        predictor = Predictor.of(module, graph, logits_fn)
        task, logits = predictor.task, predictor(graph)
    ids = task.ids(graph)
    if graph.is_hetero:  # The other types of node have no prediction.
        ids, logits = list(compress(ids, graph.predicted.tolist())), logits[graph.predicted]
    return Predictions(ids, task.decide(logits), task.probabilities(logits))
