"""The secret draw of one private step: which nodes take part, and in which subgraph."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from lightning_graphtrust.graph import Graph
from lightning_graphtrust.privacy import randomness

Splits = int | Literal["singleton"]


@dataclass(frozen=True)
class Cut:
    """A block-diagonal graph. ``subgraph`` numbers each node's block, from 0 to ``count - 1``."""

    graph: Graph
    subgraph: Tensor
    count: int

    def parts(self) -> Iterator[Graph]:
        for number in range(self.count):
            yield self.graph.subgraph(self.subgraph == number)


def sensitivity(num_splits: Splits) -> int:
    """How many clipping norms one node can move the clipped sum by.

    A singleton adds one term. A node that joins a subgraph swaps one clipped gradient for another.
    """
    return 1 if num_splits == "singleton" else 2


def cut_graph(graph: Graph, groups: Tensor) -> Cut:
    """Drop the edges between groups."""
    used, subgraph = groups.to(graph.x.device).unique(return_inverse=True)
    return Cut(graph.within(subgraph), subgraph, len(used))


def draw_cut(graph: Graph, num_splits: Splits, sample_rate: float) -> Cut:
    """Include each node with probability ``sample_rate``, and give it a uniform subgraph.

    Every draw is independent of the other nodes. Equal-sized or data-driven parts would void the sensitivity bound.
    """
    if sample_rate < 1:
        graph = graph.subgraph(randomness.uniform(graph.num_nodes) < sample_rate)
    if isinstance(num_splits, str):
        return cut_graph(graph, torch.arange(graph.num_nodes))
    return cut_graph(graph, (randomness.uniform(graph.num_nodes) * num_splits).long())
