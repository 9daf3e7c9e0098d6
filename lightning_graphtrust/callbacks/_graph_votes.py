"""A collection of graphs as one block-diagonal graph, so that each gets its own vote and noise."""

from typing import Any

from torch import Tensor, nn

from lightning_graphtrust.core.graph import Graph, from_graphs
from lightning_graphtrust.core.predictor import LogitsFn, Predictor
from lightning_graphtrust.core.task import Task, level_of

collection_graph = from_graphs


def is_graph_level(module: nn.Module, data: Any) -> bool:
    return level_of(data, module) == "graph"


def graph_ids(graph: Graph) -> list[str]:
    return graph.graph_ids


def graph_labels(graph: Graph) -> Tensor:
    return Task("graph", "multiclass", 2).targets(graph).cpu()


def collection_logits(module: nn.Module, collection: Graph, logits_fn: LogitsFn | None, copies: Graph) -> Tensor:
    return Predictor(module, Task("graph", "multiclass", 2), logits_fn)(copies)
