"""Validation, testing and prediction, shared by the classifier and the shard ensemble."""

import warnings
from typing import NamedTuple

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.loggers import Logger
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.data import Data
from torchmetrics import MeanMetric
from torchmetrics.classification import MulticlassAccuracy, MulticlassAUROC, MulticlassF1Score, MulticlassStatScores
from typing_extensions import override

from lightning_graphtrust.errors import require
from lightning_graphtrust.graph import Graph, from_data
from lightning_graphtrust.models.adapter import LogitsFn, logits_of


class Predictions(NamedTuple):
    """The plain forward pass for each node: its id, its class, and ``[nodes, classes]`` probabilities."""

    ids: list[str]
    label: Tensor
    probabilities: Tensor


class Scores:
    """Loss, accuracy, macro-F1 and one-against-rest AUROC over one epoch."""

    def __init__(self, num_classes: int, device: torch.device) -> None:
        self._loss = MeanMetric(nan_strategy="disable").to(device)
        self._metrics = {
            "accuracy": MulticlassAccuracy(num_classes, average="micro").to(device),
            "macro_f1": MulticlassF1Score(num_classes, average="macro").to(device),
            "auroc": MulticlassAUROC(num_classes, average=None).to(device),
            "counts": MulticlassStatScores(num_classes, average=None).to(device),
        }

    def update(self, logits: Tensor, labels: Tensor) -> None:
        self._loss.update(functional.cross_entropy(logits, labels, reduction="none"))
        for metric in self._metrics.values():
            metric.update(logits.softmax(1), labels)

    def compute(self) -> dict[str, Tensor]:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "No (positive|negative) samples")
            values = {name: metric.compute() for name, metric in self._metrics.items()}
        # torchmetrics scores an absent class as 0, which would drag the mean down.
        present, auroc = values.pop("counts")[:, -1] > 0, values.pop("auroc")
        if present.sum() > 1:
            values["auroc"] = auroc[present].mean()
        return {"loss": self._loss.compute(), **values}


class NodeScorer(LightningModule):
    """Logs ``val_`` and ``test_`` ``loss``, ``accuracy``, ``macro_f1`` and ``auroc`` over the labelled nodes of a mask.

    Attributes:
        private: Set under differential privacy. Figures that ε does not cover then stay out of the loggers.
    """

    def __init__(self) -> None:
        super().__init__()
        self.private = False
        self._scores: Scores | None = None
        self._hidden_loggers: list[Logger] = []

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

    @override
    def on_validation_epoch_end(self) -> None:
        self._log_scores("val")

    @override
    def on_test_epoch_end(self) -> None:
        self._log_scores("test")
        if self.private:
            # With `logger=False` the scores would also vanish from what `trainer.test` returns.
            self._hidden_loggers, self.trainer.loggers = self.trainer.loggers, []

    @override
    def on_test_end(self) -> None:
        if self._hidden_loggers:
            self.trainer.loggers, self._hidden_loggers = self._hidden_loggers, []

    def _score(self, batch: Data, mask: str) -> None:
        graph = self.served_graph(batch)
        logits, labels = labelled_rows(self.graph_logits(graph), graph, mask)
        if len(labels):
            self._scores = self._scores or Scores(logits.size(1), logits.device)
            self._scores.update(logits.float(), labels)

    def _log_scores(self, stage: str) -> None:
        scores, self._scores = self._scores, None
        for name, value in (scores.compute() if scores else {}).items():
            self.log(f"{stage}_{name}", value, prog_bar=(stage, name) == ("val", "accuracy"), sync_dist=True)


def served_graph(module: nn.Module, data: Data) -> Graph:
    """The graph that any module predicts on. An ensemble takes forgotten data out of it."""
    return module.served_graph(data) if isinstance(module, NodeScorer) else from_data(data, cuttable=False)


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
