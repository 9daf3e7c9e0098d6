"""Nodes as the units of privacy. A node that has rows in several snapshots is one unit."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch_geometric.data import Batch
from typing_extensions import override

from lightning_graphtrust.core.graph import Graph, to_batch
from lightning_graphtrust.core.graph.generate import lookalike
from lightning_graphtrust.core.task import Task
from lightning_graphtrust.privacy.dp_adam.clipping import SparseInput
from lightning_graphtrust.privacy.dp_adam.labels import Labels
from lightning_graphtrust.privacy.dp_adam.population import Augment, Cut, Population, with_outliers
from lightning_graphtrust.privacy.dp_adam.splitting import Draw


class NodeCut(Cut):
    """A graph without the edges between ``groups``."""

    def __init__(self, graph: Graph, groups: Tensor, sparse_x: SparseInput | None = None) -> None:
        used, self.subgraph = groups.to(graph.x.device).unique(return_inverse=True)
        self.graph = graph.within(self.subgraph)
        self.count, self.terms, self.sparse_x = len(used), graph.num_nodes, sparse_x

    @override
    def batch(self) -> Batch:
        return to_batch(self.graph.copy())

    @override
    def parts(self) -> Iterator[Cut]:
        members, index = _Lists(self.subgraph, self.count), _IndexedGraph(self.graph)
        for rows in members.items.split(members.sizes.tolist()) if self.count else ():
            yield NodeCut(index.subgraph(rows), torch.zeros_like(rows))

    @override
    def augmented(self, augment: Augment) -> Cut:
        graph = augment(self.graph)
        return NodeCut(graph, self.subgraph, self.sparse_x if graph.x is self.graph.x else None)


class Nodes(Population):
    """The labelled training nodes of a graph, and the edges among them.

    Args:
        task: Or the number of classes. None if the module's scores were not found.
        singletons: No draw will put two units together, so the edges between units can go at once.
    """

    unit = "node"

    def __init__(self, graph: Graph, task: Task | int | None, singletons: bool = False) -> None:
        rows = graph.mask("train_mask").nonzero().view(-1)
        task = Task("node", "multiclass", task) if isinstance(task, int) else task
        self._labels = Labels(graph.tensor("y")[rows], task)
        self.num_classes, self.device, rows = self._labels.num_classes, graph.x.device, rows[self._labels.known]
        numbers = (name for name, value in graph.constants.items() if type(value) in (int, float))
        self.constants = [name for name in numbers if name != "num_classes"]
        self.graph = (graph.within(graph.units) if singletons else graph).subgraph(rows)
        used, self._units = graph.units[rows].unique(return_inverse=True)
        self.size = len(used)

    @override
    def cut(self, draw: Draw) -> NodeCut:
        groups = (draw.units if draw.groups is None else draw.groups).to(self.device)
        if len(draw.units) == self.size:
            return self._singletons if draw.groups is None else NodeCut(self.graph, groups[self._units], self._sparse_x)
        rows, position = self._rows.of(draw.units.to(self.device))
        rows, order = rows.sort()
        return NodeCut(self._index.subgraph(rows), groups[position[order]])

    @override
    def made_up(self, sizes: Sequence[int], seed: int = 0, outliers: int = 0) -> NodeCut:
        graph = lookalike(self.graph, sizes, 2, seed)
        generator = torch.Generator().manual_seed(seed)
        labels = self._labels.made_up(graph.num_nodes, generator).to(self.device)
        graph = graph.with_nodes(x=with_outliers(graph.x, outliers), y=labels)
        groups = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
        if len(self._snapshots) > 1:  # A module may mix nodes only across snapshots, or average over each.
            snapshot = self._snapshots[torch.randint(len(self._snapshots), groups.shape, generator=generator)]
            graph = graph.with_nodes(snapshot=snapshot).within(snapshot)
        order = torch.randperm(len(groups), generator=generator)
        return NodeCut(graph.subgraph(order), groups[order])

    @cached_property
    def _snapshots(self) -> Tensor:
        """The first two and the last. With more, a made-up subgraph would keep too few of its edges."""
        if "snapshot" not in self.graph.nodes:
            return torch.zeros(0)
        numbers = self.graph.tensor("snapshot").unique()
        return torch.cat([numbers[:2], numbers[2:][-1:]])

    @cached_property
    def _singletons(self) -> NodeCut:
        return NodeCut(self.graph, self._units, self._sparse_x)

    @cached_property
    def _sparse_x(self) -> SparseInput | None:
        return SparseInput.if_sparse(self.graph.x)

    @cached_property
    def _rows(self) -> _Lists:
        return _Lists(self._units, self.size)

    @cached_property
    def _index(self) -> _IndexedGraph:
        return _IndexedGraph(self.graph)


class _Lists:
    """For each key below ``count``, the ascending positions at which it occurs."""

    def __init__(self, keys: Tensor, count: int) -> None:
        self.items = keys.argsort(stable=True)
        self.sizes = keys.bincount(minlength=count)
        self._starts = self.sizes.cumsum(0) - self.sizes

    def of(self, keys: Tensor) -> tuple[Tensor, Tensor]:
        """The items of these keys, and for each item the position of its key in ``keys``."""
        sizes = self.sizes[keys]
        position = torch.repeat_interleave(sizes)
        shifts = self._starts[keys] - (sizes.cumsum(0) - sizes)
        return self.items[shifts[position] + torch.arange(len(position), device=keys.device)], position


class _IndexedGraph:
    """Gives an induced subgraph at the cost of its nodes' own edges."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._outgoing = _Lists(graph.edge_index[0], graph.num_nodes)

    def subgraph(self, rows: Tensor) -> Graph:
        """``rows`` must ascend."""
        graph = self._graph
        edges, sources = self._outgoing.of(rows)
        ends = graph.edge_index[1, edges]
        targets = torch.searchsorted(rows, ends).clamp(max=len(rows) - 1)
        inside = (rows[targets] == ends).nonzero().view(-1)
        return graph.take(rows, edges[inside], torch.stack([sources[inside], targets[inside]]))
