"""The subgraphs of one step."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from lightning_graphtrust.core.graph import Graph, to_batch
from lightning_graphtrust.core.graph.container import NODE_TYPE
from lightning_graphtrust.core.graph.loops import with_self_loops
from lightning_graphtrust.core.hashing import graph_digest
from lightning_graphtrust.privacy.dp_adam.indexing import IndexedGraph, Positions
from lightning_graphtrust.privacy.dp_adam.inputs import Input

Loss = Callable[[Any], Tensor | None]
Augment = Callable[[Graph], Graph]


class Cut:
    """A graph without the edges between ``groups``.

    Args:
        graph: The rows that take part.
        groups: A number for each row.
        recurring_x: The features again, prepared for clipping, if they are the same in every step.
        loops: Whether each node of a batch gets a self-loop.

    Attributes:
        subgraph: The subgraph of each node, from 0 to ``count - 1``.
    """

    def __init__(self, graph: Graph, groups: Tensor, recurring_x: Input | None = None, loops: bool = False) -> None:
        used, self.subgraph = groups.to(graph.x.device).unique(return_inverse=True)
        self.graph, self.count = graph.within(self.subgraph), len(used)
        self.recurring_x, self._loops = recurring_x, loops

    def batch(self) -> Any:
        """With tensors of its own, since a module may change them in place."""
        return to_batch(self._shown.copy())

    def parts(self) -> Iterator[Cut]:
        """Each subgraph alone."""
        members, index = Positions(self.subgraph, self.count), IndexedGraph(self.graph)
        for rows in members.items.split(members.sizes.tolist()) if self.count else ():
            yield Cut(index.subgraph(rows), torch.zeros_like(rows), None, self._loops)

    def augmented(self, augment: Augment) -> Cut:
        """With training noise, none of which joins two subgraphs."""
        graph = augment(self.graph)
        return Cut(graph, self.subgraph, self.recurring_x if graph.x is self.graph.x else None, self._loops)

    @cached_property
    def of_predicted(self) -> Tensor:
        """The subgraph of each node of the labelled type."""
        return self.subgraph[self.graph.predicted] if self.graph.is_hetero else self.subgraph

    def owners(self, rows: int) -> Tensor | None:
        """The subgraph of each row of a layer's input, or None if so many rows mean nothing here, or several things."""
        found = [owners for owners in self._readings if len(owners) == rows]
        return found[0] if found and all(torch.equal(found[0], other) for other in found[1:]) else None

    def loss_scale(self, loss_reduction: str) -> int:
        """What undoes a mean over nodes or graphs, so that no private count scales a gradient."""
        terms = self.graph.first_rows if self.graph.is_collection else self.of_predicted
        return len(terms) if loss_reduction == "mean" else 1

    @cached_property
    def _shown(self) -> Graph:
        return with_self_loops(self.graph) if self._loops else self.graph

    @cached_property
    def _readings(self) -> list[Tensor]:
        """The subgraphs of the nodes of each type and, in a collection, of the graphs."""
        graph = self.graph
        if graph.is_hetero:
            types = graph.tensor(NODE_TYPE)
            return [self.subgraph[types == number] for number in types.unique()] + [self.subgraph[:0]]
        return [self.subgraph, *([self.subgraph[graph.first_rows]] if graph.is_collection else [])]


class RecurringCut(Cut):
    """The same in every step. Its batches share one copy of the tensors, for as long as no step changes them."""

    _lent: Graph | None = None
    _untouched: bool | None = None

    def batch(self) -> Any:
        if self._lent is not None and self._untouched is None:  # Writing through `.data` leaves no other trace.
            self._untouched = graph_digest(self._lent) == graph_digest(self._shown)
        if self._lent is None or not self._untouched or _versions(self._lent) != self._lent_versions:
            self._lent = self._shown.copy()
            self._lent_versions: list[Any] = _versions(self._lent)
        return to_batch(self._lent)


def _versions(graph: Graph) -> list[Any]:
    columns = (graph.edge_index, *graph.nodes.values(), *graph.edges.values())
    return [(column._version, column.requires_grad) for column in columns if isinstance(column, Tensor)]
