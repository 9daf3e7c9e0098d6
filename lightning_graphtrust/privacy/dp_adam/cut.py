"""The subgraphs of one step."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from lightning_graphtrust.core.graph import Graph, to_batch
from lightning_graphtrust.privacy.dp_adam.clipping import SparseInput
from lightning_graphtrust.privacy.dp_adam.indexing import IndexedGraph, Positions

Loss = Callable[[Any], Tensor | None]
Augment = Callable[[Graph], Graph]


class Cut:
    """A graph without the edges between ``groups``.

    Attributes:
        subgraph: The subgraph of each node, from 0 to ``count - 1``.
        sparse_x: The features again, if they are sparse and the same in every step.
    """

    def __init__(self, graph: Graph, groups: Tensor, sparse_x: SparseInput | None = None) -> None:
        used, self.subgraph = groups.to(graph.x.device).unique(return_inverse=True)
        self.graph, self.count, self.sparse_x = graph.within(self.subgraph), len(used), sparse_x

    def batch(self) -> Any:
        """With tensors of its own, since a module may change them in place."""
        return to_batch(self.graph.copy())

    def parts(self) -> Iterator[Cut]:
        """Each subgraph alone."""
        members, index = Positions(self.subgraph, self.count), IndexedGraph(self.graph)
        for rows in members.items.split(members.sizes.tolist()) if self.count else ():
            yield Cut(index.subgraph(rows), torch.zeros_like(rows))

    def augmented(self, augment: Augment) -> Cut:
        """With training noise, none of which joins two subgraphs."""
        graph = augment(self.graph)
        return Cut(graph, self.subgraph, self.sparse_x if graph.x is self.graph.x else None)

    def owners(self, rows: int) -> Tensor | None:
        """The subgraph of each row of a layer's input, or None if so many rows mean nothing here."""
        # No graph is empty, so with as many graphs as nodes the two readings agree.
        return next((owners for owners in self._readings if len(owners) == rows), None)

    def loss_scale(self, loss_reduction: str) -> int:
        """What undoes a mean over nodes or graphs, so that no private count scales a gradient."""
        return len(self._readings[-1]) if loss_reduction == "mean" else 1

    @cached_property
    def _readings(self) -> list[Tensor]:
        """The subgraphs of the nodes and, in a collection, of the graphs."""
        return [self.subgraph, *([self.subgraph[self.graph.first_rows]] if self.graph.is_collection else [])]
