"""The units of privacy: nodes, each with its rows in all snapshots, or whole graphs.

In a heterogeneous graph, a unit is a labelled node with copies of its neighbours of other types, which are public.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from functools import cached_property

import torch
from torch import Tensor

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.graph.container import NODE_TYPE
from lightning_graphtrust.core.graph.generate import lookalike
from lightning_graphtrust.core.graph.hetero import neighbourhoods
from lightning_graphtrust.core.task import Task
from lightning_graphtrust.privacy.dp_adam.cut import Cut, RecurringCut
from lightning_graphtrust.privacy.dp_adam.indexing import IndexedGraph, Positions
from lightning_graphtrust.privacy.dp_adam.inputs import Input, prepared
from lightning_graphtrust.privacy.dp_adam.labels import Labels
from lightning_graphtrust.privacy.dp_adam.splitting import Draw
from lightning_graphtrust.privacy.result import Unit


class Population:
    """The ``size`` labelled training units of a graph, and the edges among them, on the device that trains.

    Args:
        graph: One graph, its snapshots, or a collection.
        task: None if the module's scores were not found.
        singletons: No draw will put two units together, so the edges between units can go at once. Each node
            then gets a self-loop, without which the neighbour weights of layers such as SAGE would get only noise.

    Attributes:
        constants: The names of numbers that every batch carries.
    """

    def __init__(self, graph: Graph, task: Task | None, singletons: bool = False) -> None:
        self.unit: Unit = "graph" if graph.is_collection else "node"
        self._y = next(name for name in graph.nodes if name.rpartition(":")[2] == "y")
        rows = graph.first_rows if graph.is_collection else graph.mask("train_mask").nonzero().view(-1)
        self._labels = Labels(graph.tensor(self._y)[rows], task)
        known = self._labels.known.to(rows.device)
        rows = known[graph.units].nonzero().view(-1) if graph.is_collection else rows[known]
        self.num_classes, self.device = self._labels.num_classes, graph.x.device
        used, self._units = graph.units[rows].unique(return_inverse=True)
        if graph.is_hetero:
            self.graph, self._units = neighbourhoods(graph, rows, self._units)
        else:
            self.graph = (graph.within(graph.units) if singletons else graph).subgraph(rows)
        self.size, self._loops = len(used), singletons and self.unit == "node"
        numbers = (name for name, value in graph.constants.items() if type(value) in (int, float))
        self.constants = [name for name in numbers if name != "num_classes"]

    def cut(self, draw: Draw) -> Cut:
        """The drawn units, at a cost in proportion to them."""
        groups = (draw.units if draw.groups is None else draw.groups).to(self.device)
        if len(draw.units) == self.size:
            return self._singletons if draw.groups is None else Cut(self.graph, groups[self._units], self._recurring_x)
        rows, position = self._rows.of(draw.units.to(self.device))
        rows, order = rows.sort()
        return Cut(self._index.subgraph(rows), groups[position[order]], None, self._loops)

    def made_up(self, sizes: Sequence[int], seed: int = 0, outliers: int = 0) -> Cut:
        """Subgraphs of about these sizes, with the data's attributes, and huge features in the first ``outliers``."""
        if self.unit == "graph":  # Where nodes would show every class, so do graphs.
            more = self.num_classes if max(sizes) >= 2 * self.num_classes > len(sizes) else 0
            sizes = [size + 2 for size in (*sizes, *[1] * more)]
        graph = lookalike(self.graph, sizes, Task("node", "multiclass", 2), seed)
        generator = torch.Generator().manual_seed(seed)
        labels = self._labels.made_up(len(sizes) if self.unit == "graph" else int(graph.predicted.sum()), generator)
        labels = labels.to(graph.x.device)[graph.units if self.unit == "graph" else graph.predicted.cumsum(0) - 1]
        graph = graph.with_nodes(x=_with_outliers(graph.x, outliers), **{self._y: labels}).to(self.device)
        groups = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
        if len(self._snapshots) > 1:  # A module may mix nodes only across snapshots, or average over each.
            snapshot = self._snapshots[torch.randint(len(self._snapshots), groups.shape, generator=generator)]
            graph = graph.with_nodes(snapshot=snapshot.to(self.device)).within(snapshot.to(self.device))
        order = torch.randperm(len(groups), generator=generator) if self.unit == "node" else torch.arange(len(groups))
        if graph.is_hetero:
            order = _of_distinct_counts(order, graph.tensor(NODE_TYPE).cpu())
        return Cut(graph.subgraph(order), groups[order], None, self._loops)

    def halved_blocks(self, size: int) -> Iterator[Cut]:
        """All the real units, in blocks of at most so many. Each block is cut into two uneven subgraphs."""
        count = -(-self.size // size)
        for units in (torch.arange(start, self.size, count) for start in range(count)):
            rows, position = self._rows.of(units.to(self._units.device))
            rows, order = rows.sort()
            yield Cut(self._index.subgraph(rows).to(self.device), position[order] % 3 == 0, None, self._loops)

    def on(self, device: torch.device) -> Population:
        """The same, but with its made-up graphs and its blocks on another device."""
        twin = copy.copy(self)
        twin.device = device
        return twin

    @cached_property
    def _snapshots(self) -> Tensor:
        """The first two and the last. With more, a made-up subgraph would keep too few of its edges."""
        if "snapshot" not in self.graph.nodes:
            return torch.zeros(0)
        numbers = self.graph.tensor("snapshot").unique()
        return torch.cat([numbers[:2], numbers[2:][-1:]])

    @cached_property
    def _singletons(self) -> Cut:
        return RecurringCut(self.graph, self._units, self._recurring_x, self._loops)

    @cached_property
    def _recurring_x(self) -> Input | None:
        return None if self.graph.is_hetero else prepared(self.graph.x)

    @cached_property
    def _rows(self) -> Positions:
        return Positions(self._units, self.size)

    @cached_property
    def _index(self) -> IndexedGraph:
        return IndexedGraph(self.graph)


def _with_outliers(x: Tensor, count: int) -> Tensor:
    if not (x.is_floating_point() and count):
        return x
    factors = torch.where(torch.arange(len(x), device=x.device) < count, 1000, 1).to(x.dtype)
    larger = x * factors.view(-1, *[1] * (x.dim() - 1))
    return larger.coalesce() if x.is_sparse else larger


def _of_distinct_counts(rows: Tensor, types: Tensor) -> Tensor:
    """So few of the rows that no two types have as many, since a layer's type is told by the size of its input."""
    counts: list[int] = []
    for number in types.unique():
        own = (types[rows] == number).nonzero().view(-1)
        counts.append(max(set(range(len(own) + 1)) - set(counts), default=0))
        rows = rows[torch.ones(len(rows), dtype=torch.bool).index_fill(0, own[counts[-1] :], False)]
    return rows
