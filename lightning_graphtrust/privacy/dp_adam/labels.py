"""Which records are labelled, and labels for made-up ones that exercise every class, however labels are typed."""

from dataclasses import replace

import torch
from torch import Tensor

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.task import Task

_MOST_CLASSES = 1000
_EXAMPLES = 16


class Labels:
    """The labels of the training nodes or graphs.

    A step may read any targets as classes, or mask some of them. So unless the task is known to have classes, each
    of a choice of real targets counts as a class, and made-up records get those.

    Args:
        y: One row for each node or graph.
        task: None if the module's scores were not found.

    Attributes:
        known: Which rows are labelled.
        num_classes: So many made-up records show every class.
    """

    def __init__(self, y: Tensor, task: Task | None) -> None:
        y = y.cpu()
        flat, self._like = y.reshape(len(y), y.shape[1:].numel()), y[:0]
        if task is None and (y.is_floating_point() or flat.size(1) > 1):
            task = Task("node", "regression", flat.size(1))
        elif task is None:
            task = Task("node", "multiclass", max(2, int(y.max()) + 1 if len(y) else 0))
        table = Graph(torch.zeros(2, 0, dtype=torch.long), {"x": y, "y": y})
        self.known = replace(task, level="node").labelled(table, partly=True)
        self._examples = None
        if not task.classifies and self.known.any():
            self._examples = y[self.known][_telling_rows(flat[self.known].double())]
            task = Task("node", "multiclass", len(self._examples))
        self._task, self.num_classes = task, task.num_outputs

    def made_up(self, rows: int, generator: torch.Generator) -> Tensor:
        if self._examples is None:
            return self._task.made_up(self._like, rows, generator)
        return self._examples[self._task.made_up(torch.zeros(0, dtype=torch.long), rows, generator)]


def _telling_rows(y: Tensor) -> Tensor:
    """Each whole number, or else values spread over the range, with each column's extremes and a missing value."""
    ranks = y.nan_to_num().unique(dim=0, return_inverse=True)[1]
    distinct = ranks.new_zeros(int(ranks.max()) + 1).scatter_(0, ranks, torch.arange(len(y)))
    count = _MOST_CLASSES if y.size(1) == 1 and (y == y.round()).all() else _EXAMPLES
    spread = distinct[torch.linspace(0, len(distinct) - 1, count).round().long()]
    extremes = (y.nan_to_num().argmin(0), y.nan_to_num().argmax(0), y.isnan().sum(1).argmax().view(1))
    return torch.cat([spread, *extremes]).unique()
