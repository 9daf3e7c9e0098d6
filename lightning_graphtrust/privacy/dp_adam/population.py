"""The units of privacy: nodes, each with its rows in all snapshots, or whole graphs."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.graph.generate import lookalike
from lightning_graphtrust.core.task import Task
from lightning_graphtrust.privacy.dp_adam.clipping import SparseInput
from lightning_graphtrust.privacy.dp_adam.cut import Cut
from lightning_graphtrust.privacy.dp_adam.indexing import IndexedGraph, Positions
from lightning_graphtrust.privacy.dp_adam.labels import Labels
from lightning_graphtrust.privacy.dp_adam.splitting import Draw
from lightning_graphtrust.privacy.result import Unit


class Population:
    """The ``size`` labelled training units of a graph, and the edges among them, on the device that trains.

    Args:
        graph: One graph, its snapshots, or a collection.
        task: Or the number of classes. None if the module's scores were not found.
        singletons: No draw will put two units together, so the edges between units can go at once.

    Attributes:
        constants: The names of numbers that every batch carries.
    """

    def __init__(self, graph: Graph, task: Task | int | None, singletons: bool = False) -> None:
        self.unit: Unit = "graph" if graph.is_collection else "node"
        self._y = next(name for name in graph.nodes if name.rpartition(":")[2] == "y")
        rows = graph.first_rows if graph.is_collection else graph.mask("train_mask").nonzero().view(-1)
        task = Task("node", "multiclass", task) if isinstance(task, int) else task
        self._labels = Labels(graph.tensor(self._y)[rows], task)
        rows = self._labels.known[graph.units].nonzero().view(-1) if graph.is_collection else rows[self._labels.known]
        self.num_classes, self.device = self._labels.num_classes, graph.x.device
        self.graph = (graph.within(graph.units) if singletons else graph).subgraph(rows)
        used, self._units = graph.units[rows].unique(return_inverse=True)
        self.size = len(used)
        numbers = (name for name, value in graph.constants.items() if type(value) in (int, float))
        self.constants = [name for name in numbers if name != "num_classes"]

    def cut(self, draw: Draw) -> Cut:
        """The drawn units, at a cost in proportion to them."""
        groups = (draw.units if draw.groups is None else draw.groups).to(self.device)
        if len(draw.units) == self.size:
            return self._singletons if draw.groups is None else Cut(self.graph, groups[self._units], self._sparse_x)
        rows, position = self._rows.of(draw.units.to(self.device))
        rows, order = rows.sort()
        return Cut(self._index.subgraph(rows), groups[position[order]])

    def made_up(self, sizes: Sequence[int], seed: int = 0, outliers: int = 0) -> Cut:
        """Subgraphs of about these sizes, with the data's attributes, and huge features in the first ``outliers``."""
        if self.unit == "graph":  # Where nodes would show every class, so do graphs.
            more = self.num_classes if max(sizes) >= 2 * self.num_classes > len(sizes) else 0
            sizes = [size + 2 for size in (*sizes, *[1] * more)]
        graph, generator = lookalike(self.graph, sizes, 2, seed), torch.Generator().manual_seed(seed)
        labels = self._labels.made_up(len(sizes) if self.unit == "graph" else graph.num_nodes, generator)
        owners = graph.units if self.unit == "graph" else slice(None)
        graph = graph.with_nodes(x=_with_outliers(graph.x, outliers), **{self._y: labels.to(self.device)[owners]})
        groups = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
        if len(self._snapshots) > 1:  # A module may mix nodes only across snapshots, or average over each.
            snapshot = self._snapshots[torch.randint(len(self._snapshots), groups.shape, generator=generator)]
            graph = graph.with_nodes(snapshot=snapshot).within(snapshot)
        order = torch.randperm(len(groups), generator=generator) if self.unit == "node" else torch.arange(len(groups))
        return Cut(graph.subgraph(order), groups[order])

    @cached_property
    def _snapshots(self) -> Tensor:
        """The first two and the last. With more, a made-up subgraph would keep too few of its edges."""
        if "snapshot" not in self.graph.nodes:
            return torch.zeros(0)
        numbers = self.graph.tensor("snapshot").unique()
        return torch.cat([numbers[:2], numbers[2:][-1:]])

    @cached_property
    def _singletons(self) -> Cut:
        return Cut(self.graph, self._units, self._sparse_x)

    @cached_property
    def _sparse_x(self) -> SparseInput | None:
        return SparseInput.if_sparse(self.graph.x)

    @cached_property
    def _rows(self) -> Positions:
        return Positions(self._units, self.size)

    @cached_property
    def _index(self) -> IndexedGraph:
        return IndexedGraph(self.graph)


def _with_outliers(x: Tensor, count: int) -> Tensor:
    return torch.cat([x[:count] * 1000, x[count:]]) if x.is_floating_point() and count else x
