"""What a module is asked to predict, decided once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any, Literal, get_args

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch_geometric.data import Data

from lightning_graphtrust.core import metrics
from lightning_graphtrust.core.graph.container import OF_GRAPH, PAIR, SEED, SPLITS, Graph
from lightning_graphtrust.errors import require, require_choice

Level = Literal["node", "edge", "graph"]
Kind = Literal["binary", "multiclass", "multilabel", "regression"]
KINDS: tuple[Kind, ...] = get_args(Kind)

_EXAMPLES = 100  # So many graphs of a list show its level.


@dataclass(frozen=True)
class Task:
    """What is predicted, and for what. Its *rows* are the nodes, the graphs or the pairs of nodes, by ``level``.

    Args:
        level: node, edge or graph.
        kind: binary, multiclass, multilabel or regression.
        num_outputs: The columns of a predictor's scores. A binary task has two, as its one logit z counts as (0, z).
        column: The one column of ``y`` that the module's loss compares with, if it picks one.
        scale: In a regression, what the loss multiplies the labels by.
        shift: What it then adds.
        classes: Each label with its class, if the module's step renumbers or merges them.

    >>> task = Task("node", "multiclass", 3)
    >>> task.decide(torch.tensor([[0.0, 2.0, 1.0]])), task.name
    (tensor([1]), 'node classification')
    """

    level: Level
    kind: Kind
    num_outputs: int
    column: int | None = None
    scale: float = 1.0
    shift: float = 0.0
    classes: Sequence[tuple[float, int]] = ()

    @property
    def classifies(self) -> bool:
        """Whether each row gets one class."""
        return self.kind in ("binary", "multiclass")

    @property
    def name(self) -> str:
        if self.level == "edge" and self.classifies:
            return "link prediction"
        if self.kind == "regression":
            return f"{self.level} regression"
        return f"{'multi-label ' * (self.kind == 'multilabel')}{self.level} classification"

    @property
    def main_metric(self) -> str:
        """The one of :meth:`metrics` that sums a model up. Higher is better."""
        if self.kind == "regression":
            return "r2"
        return "accuracy" if self.classifies and self.level != "edge" else "auroc"

    def ids(self, graph: Graph) -> list[str]:
        """Each row's id. That of a pair reads ``source->target``."""
        if self.level == "edge":
            return [f"{graph.ids[u]}->{graph.ids[v]}" for u, v in graph.edge_index[:, graph.edges[PAIR]].T.tolist()]
        return graph.graph_ids if self.level == "graph" else graph.ids

    def num_rows(self, graph: Graph) -> int:
        if self.level == "edge":
            require(PAIR in graph.edges, "Link prediction needs the pairs to score, in `edge_label_index`.")
            return int(graph.edge_tensor(PAIR).sum())
        return len(graph.first_rows) if self.level == "graph" else graph.num_nodes

    def targets(self, graph: Graph) -> Tensor:
        """``[rows]`` class numbers, negative if unlabelled; or else ``[rows, outputs]`` floats, NaN if unlabelled."""
        y = stored_labels(graph)
        y = y if self.column is None else y[:, [self.column]]
        y = y if (self.scale, self.shift) == (1, 0) else y * self.scale + self.shift
        if self.classes:
            labels, y = y, torch.full_like(y, -1, dtype=torch.long)
            for label, number in self.classes:
                y[labels == label] = number
        if not self.classifies:
            y = y.float()
            return y.masked_fill(y < 0, torch.nan) if self.kind == "multilabel" else y
        if y.size(1) > 1:  # One-hot, or soft.
            return y.float().argmax(1).masked_fill(~(y > 0).any(1), -1)
        return y.nan_to_num(-1).round().long().view(-1) if y.is_floating_point() else y.long().view(-1)

    def labelled(self, graph: Graph, split: str | None = None, *, partly: bool = False) -> Tensor:
        """``[rows]``: those of a split that have a target, or with ``partly`` any one of several targets.

        A collection, or a graph's pairs, are a split as a whole.
        """
        targets = self.targets(graph)
        if self.classifies:
            known = (targets >= 0) & (targets < self.num_outputs)
        else:
            known = targets.isfinite().any(1) if partly else targets.isfinite().all(1)
        if self.level != "node":
            return known
        known = known & graph.predicted
        if split and (SEED not in graph.nodes or f"{split}_mask" in graph.nodes):
            known = known & graph.mask(f"{split}_mask")
        return known & graph.mask(SEED) if SEED in graph.nodes else known

    def decide(self, scores: Tensor) -> Tensor:
        """Each row's class, its labels as 0 or 1, or its values."""
        if self.classifies:
            return scores.argmax(1)
        return (scores > 0).long() if self.kind == "multilabel" else scores

    def probabilities(self, scores: Tensor) -> Tensor:
        """Of each class or label. A regression's values stay as they are."""
        if self.classifies:
            return scores.float().softmax(1)
        return scores.float().sigmoid() if self.kind == "multilabel" else scores.float()

    def metrics(self, scores: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """The loss and the usual scores, for labelled rows."""
        if self.classifies:
            return metrics.of_classes(scores, targets)
        return (metrics.of_labels if self.kind == "multilabel" else metrics.of_values)(scores, targets)

    def mean(self, scores: Iterable[Tensor], weights: Iterable[Tensor | float] | None = None) -> Tensor:
        """The scores of several predictors' mean probabilities, or mean values. One is held at a time."""
        total: Any = None
        mass: Any = 0.0
        for each, given in zip(scores, repeat(1.0) if weights is None else weights, strict=False):
            weight = torch.as_tensor(given, dtype=each.dtype, device=each.device)
            mass = mass + weight
            if self.kind == "regression":
                total = weight * each if total is None else total + weight * each
            else:  # In logarithms, so that a small probability keeps its digits.
                logs = each.log_softmax(1) if self.classifies else functional.logsigmoid(torch.stack([each, -each]))
                total = logs + weight.log() if total is None else torch.logaddexp(total, logs + weight.log())
        if self.kind == "regression":
            return total / mass
        return total - mass.log() if self.classifies else total[0] - total[1]

    def made_up(self, like: Tensor, rows: int, generator: torch.Generator) -> Tensor:
        """Labels with the type and width of ``like``. Classes are skewed, and all occur if there are enough rows."""
        shape = (rows, *like.shape[1:])
        if self.classes:
            label_of = {number: label for label, number in self.classes}
            size = (rows, shape[1] if self.kind == "multilabel" else 1)
            picks = Task(self.level, self.kind, len(label_of)).made_up(torch.zeros(size).long(), rows, generator)
            labels = torch.tensor([label_of[number] for number in sorted(label_of)])[picks.clamp(max=len(label_of) - 1)]
            return labels.expand(rows, like.shape[1:].numel()).reshape(shape).to(like.dtype, copy=True)
        if (self.column, self.scale, self.shift) != (None, 1, 0):
            targets = Task(self.level, self.kind, self.num_outputs).made_up(torch.zeros(0), rows, generator)
            labels = (targets - self.shift) / self.scale
            labels = labels if like.is_floating_point() else labels.round()
            return labels.view(-1, *[1] * (like.dim() - 1)).expand(shape).to(like.dtype, copy=True)
        if self.kind == "regression":
            return (3 * torch.randn(shape, generator=generator)).to(like.dtype)
        if self.kind == "multilabel":
            labels = torch.rand(shape, generator=generator) < 0.3
            labels[:1], labels[1:2] = True, False
            return labels.to(like.dtype)
        width = like.shape[1:].numel()
        classes = width if width > 1 else self.num_outputs
        labels = (torch.rand(rows, generator=generator) ** 3 * classes).long()
        present = torch.randperm(rows, generator=generator)[:classes]
        labels[present] = torch.arange(len(present))
        return (functional.one_hot(labels, width) if width > 1 else labels).view(shape).to(like.dtype)


def level_of(data: Any, module: object = None) -> Level:
    """Whether labels belong to nodes, pairs or whole graphs: as the module declares, or else by their number.

    Args:
        data: A PyG graph or Batch, or a sequence of graphs.
        module: It may declare a :class:`Task` as ``task``, or set ``graph_level``.

    >>> level_of(Data(x=torch.ones(5, 2), y=torch.ones(1, 3)))
    'graph'
    """
    if isinstance(task := getattr(module, "task", None), Task):
        return task.level
    graphs = data[:_EXAMPLES] if isinstance(data, Sequence) else [data]
    if any(
        isinstance(each, Data) and ("edge_label_index" in each or "pos_edge_label_index" in each) for each in graphs
    ):
        return "edge"
    return "graph" if getattr(module, "graph_level", False) or any(map(_labels_graphs, graphs)) else "node"


def decide_task(graph: Graph, module: object = None, kind: Kind | None = None) -> Task:
    """The task of the given kind, or else the module's own ``task``, or else the one that the labels suggest.

    One whole number per row is a class. Several columns of 0 and 1 are multi-label. Anything else is a regression.

    >>> decide_task(Graph(torch.zeros(2, 0).long(), {"x": torch.ones(2, 1), "y": torch.tensor([0.5, 2.0])})).name
    'node regression'
    """
    if isinstance(declared := getattr(module, "task", None), Task) and kind in (None, declared.kind):
        return declared
    level, y = graph.level, stored_labels(graph).float() if has_labels(graph) else torch.zeros(0, 1)
    known = y[graph.predicted] if graph.is_hetero and len(y) else y
    known = known[known.isfinite()]
    if kind is None:
        if y.size(1) == 1:
            kind = "multiclass" if (known == known.round()).all() else "regression"
        else:
            kind = "multilabel" if ((known == 0) | (known.abs() == 1)).all() else "regression"
    require_choice("task", kind, KINDS)
    if kind in ("multilabel", "regression") or y.size(1) > 1:
        return Task(level, kind, y.size(1))
    return Task(level, kind, max(2, int(known.max()) + 1) if kind == "multiclass" and len(known) else 2)


def label_column(graph: Graph) -> str:
    """The name of the node or edge column that holds the labels."""
    if graph.level == "edge":
        return "edge_label"
    return next((name for name in graph.nodes if name.startswith(OF_GRAPH) and name.endswith(":y")), "y")


def has_labels(graph: Graph) -> bool:
    return label_column(graph) in graph.nodes | graph.edges


def stored_labels(graph: Graph) -> Tensor:
    """``[rows, columns]``, as they are."""
    if graph.level == "edge":
        y = graph.edge_tensor("edge_label")[graph.edges[PAIR]]
    elif graph.is_collection:
        require(has_labels(graph), "Each graph needs a label in `y`.")
        y = graph.tensor(label_column(graph))[graph.first_rows]
    else:
        y = graph.tensor("y")
    return y.reshape(len(y), y.shape[1:].numel())


def _labels_graphs(data: Any) -> bool:
    if not isinstance(data, Data) or data.y is None:
        return False
    rows, count = (np.shape(data.y) or (1,))[0], getattr(data, "num_graphs", 1)
    if rows == count != data.num_nodes:
        return True
    return (rows != data.num_nodes or rows == count) and not any(key.startswith(SPLITS) for key in data.to_dict())
