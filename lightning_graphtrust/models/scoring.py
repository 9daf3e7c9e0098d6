"""Validation, testing and prediction, shared by the classifier and the shard ensemble."""

import warnings
from collections import ChainMap
from typing import NamedTuple

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.loggers import Logger
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.data import Data
from torchmetrics.functional.classification import multiclass_accuracy, multiclass_auroc, multiclass_f1_score
from typing_extensions import override

from lightning_graphtrust.core.graph import Graph, from_data
from lightning_graphtrust.core.hashing import graph_digest
from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.core.withheld import covered_graph, withheld
from lightning_graphtrust.errors import require
from lightning_graphtrust.models.adapter import LogitsFn, logits_of


class Predictions(NamedTuple):
    """The plain forward pass for each node: its id, its class, and ``[nodes, classes]`` probabilities."""

    ids: list[str]
    label: Tensor
    probabilities: Tensor


def compute_scores(logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
    """Loss, accuracy, macro-F1 and one-against-rest AUROC."""
    classes, probabilities = logits.size(1), logits.softmax(1)
    scores = {
        "loss": functional.cross_entropy(logits, labels),
        "accuracy": multiclass_accuracy(probabilities, labels, classes, average="micro"),
        "macro_f1": multiclass_f1_score(probabilities, labels, classes, average="macro"),
    }
    # torchmetrics scores an absent class as 0, which would drag the mean down.
    if len(present := labels.unique()) > 1:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "No (positive|negative) samples")
            scores["auroc"] = multiclass_auroc(probabilities, labels, classes, average=None)[present].mean()
    return scores


class Scorer(LightningModule):
    """Logs ``val_`` and ``test_`` ``loss``, ``accuracy``, ``macro_f1`` and ``auroc`` over what the steps ``record``.

    Attributes:
        private: Set under differential privacy. Figures that ε does not cover then stay out of the loggers.
    """

    def __init__(self) -> None:
        super().__init__()
        self.private = False
        self._recorded: dict[str, tuple[Tensor, Tensor]] = {}
        self._hidden_loggers: list[Logger] = []

    def record(self, logits: Tensor, labels: Tensor, key: str | None = None) -> None:
        """Count these rows in the epoch's scores. A batch that several processes record under one key counts once."""
        if len(labels):
            key = key or f"{self._ranks().rank}/{len(self._recorded)}"
            self._recorded[key] = (logits.detach().float().cpu(), labels.cpu())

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
        return Ranks(self._trainer.global_rank, self._trainer.world_size) if self._trainer else Ranks()

    def _log_scores(self, stage: str) -> None:
        recorded, self._recorded = self._recorded, {}
        if parts := ChainMap(*self._ranks().gather(recorded)):
            for name, value in compute_scores(*map(torch.cat, zip(*parts.values(), strict=True))).items():
                shown = (stage, name) == ("val", "accuracy")
                self.log(f"{stage}_{name}", value.to(self.device), prog_bar=shown, sync_dist=True, reduce_fx="max")


class NodeScorer(Scorer):
    """Scores the labelled nodes of a mask."""

    def graph_logits(self, graph: Graph) -> Tensor:
        raise NotImplementedError

    def served_graph(self, batch: Data) -> Graph:
        return from_data(batch, cuttable=False)

    @override
    def validation_step(self, batch: Data, batch_idx: int = 0) -> None:
        self._score(batch, "val_mask")

    @override
    def test_step(self, batch: Data, batch_idx: int = 0) -> None:
        self._score(batch, "test_mask")

    @override
    def predict_step(self, batch: Data, batch_idx: int = 0, dataloader_idx: int = 0) -> Predictions:
        return predict_plain(self, batch)

    def _score(self, batch: Data, mask: str) -> None:
        graph = served_graph(self, batch)
        logits, labels = labelled_rows(self.graph_logits(graph), graph, mask)
        # Processes may be handed the same graph: all of them by a one-graph loader, and some by a sampler that pads.
        self.record(logits, labels, key=graph_digest(graph) if self._ranks().size > 1 else None)


def served_graph(module: nn.Module, data: Data) -> Graph:
    """The graph that any module predicts on. It has no forgotten data, and no nodes that privacy withholds."""
    graph = module.served_graph(data) if isinstance(module, NodeScorer) else from_data(data, cuttable=False)
    return covered_graph(module, graph)


def predict_plain(module: nn.Module, data: Data, logits_fn: LogitsFn | None = None) -> Predictions:
    graph = served_graph(module, data)
    logits = logits_of(module, graph, logits_fn)
    return Predictions(graph.ids, logits.argmax(1), logits.float().softmax(1))


def labelled_rows(logits: Tensor, graph: Graph, mask: str) -> tuple[Tensor, Tensor]:
    """The logits and labels of a mask's labelled nodes."""
    chosen = graph.mask(mask) & (graph.labels >= 0)
    labels = graph.labels[chosen]
    require(
        (labels < logits.size(1)).all(),
        f"The graph has labels beyond the model's {logits.size(1)} classes. Raise num_classes, or mark unlabelled "
        "nodes with -1.",
    )
    return logits[chosen], labels
