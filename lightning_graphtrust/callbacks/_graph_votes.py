"""A collection of graphs as one block-diagonal graph, so that each gets its own vote and noise."""

import inspect
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.nn import Sequential

from lightning_graphtrust.certify.parts import GRAPH_NUMBER
from lightning_graphtrust.core.graph import Graph, from_data, to_batch
from lightning_graphtrust.errors import require
from lightning_graphtrust.models.adapter import LogitsFn

_IDS, _LABELS = "graph_id", "graph_y"
_OF_GRAPH = "node_graph:"  # An attribute of each graph, repeated on its nodes so that it follows them.
_ADVICE = "Pass logits_fn=lambda module, batch: ... to the callback, returning scores of shape [graphs, classes]."


def is_graph_level(module: nn.Module, data: Any) -> bool:
    """Whether the module says so, or the data has one label per graph."""
    if getattr(module, "graph_level", False):
        return True
    y = data.y if isinstance(data, Data) else None
    return y is not None and torch.as_tensor(y).numel() == getattr(data, "num_graphs", 1) != data.num_nodes


def collection_graph(batch: Data) -> Graph:
    """From a PyG Batch, or from one graph. Nodes are known by their position in their graph."""
    require(isinstance(batch, Data), f"Expected a PyG Batch or a list of Data, but got {type(batch).__name__}.")
    n, count = batch.num_nodes or 0, getattr(batch, "num_graphs", 1)
    numbers = batch.edge_index.new_zeros(n) if batch.batch is None else batch.batch
    require(numbers.bincount(minlength=count).all(), "A graph without nodes cannot be certified. Leave it out.")
    columns = {name: value for name, value in batch.to_dict().items() if name not in ("y", "node_id", "ptr", _IDS)}
    for name, value in list(columns.items()):
        is_per_graph = isinstance(value, Tensor) and value.shape[:1] == (count,) and count != n
        if is_per_graph and "edge" not in name:
            columns[_OF_GRAPH + name] = columns.pop(name)[numbers]
    graph = from_data(Data(**columns), cuttable=False).with_nodes(**{GRAPH_NUMBER: numbers})
    ids = batch.get(_IDS, range(count))
    ids = ids.view(-1).tolist() if isinstance(ids, Tensor) else [ids] if isinstance(ids, str | int) else ids
    facts = {_IDS: [str(name) for name in ids]} | ({} if batch.y is None else {_LABELS: torch.as_tensor(batch.y)})
    return Graph(graph.edge_index, graph.nodes, graph.edges, graph.constants | facts)


def graph_ids(graph: Graph) -> list[str]:
    return list(graph.constants[_IDS])


def graph_labels(graph: Graph) -> Tensor:
    y = graph.constants.get(_LABELS)
    require(
        y is not None and not y.is_floating_point() and y.numel() == len(graph_ids(graph)),
        "Certifying graphs needs one integer class number per graph in `y`, negative if unlabelled.",
    )
    return torch.as_tensor(y).view(-1).long().cpu()


def collection_logits(module: nn.Module, collection: Graph, logits_fn: LogitsFn | None, copies: Graph) -> Tensor:
    """``[copies · graphs, classes]`` scores for one or more versions of the collection, side by side."""
    n, count = collection.num_nodes, len(collection.constants[_IDS])
    numbers = copies.tensor(GRAPH_NUMBER) + torch.arange(copies.num_nodes, device=copies.x.device) // n * count
    count *= copies.num_nodes // n
    batch = to_batch(copies)
    batch.batch, batch._num_graphs = numbers, count
    batch.ptr = torch.searchsorted(numbers, torch.arange(count + 1, device=numbers.device))
    for name in copies.nodes:
        if name.startswith(_OF_GRAPH):
            batch[name.removeprefix(_OF_GRAPH)] = batch[name][batch.ptr[:-1]]
    scores = logits_fn(module, batch) if logits_fn else _forward(module, batch)
    found = f"shape {list(scores.shape)}" if isinstance(scores, Tensor) else f"a {type(scores).__name__}"
    require(
        isinstance(scores, Tensor) and scores.dim() == 2 and len(scores) == count and scores.size(1) > 1,
        f"{type(module).__name__} returned {found} for {count} graphs, not one score for each of two or more classes. "
        f"{_ADVICE}",
    )
    return scores


def _forward(module: nn.Module, batch: Data) -> Any:
    """Call ``forward(batch)``, or ``forward(x, edge_index, ...)`` with the batch's attributes by name."""
    if isinstance(module, Sequential):
        return module(*(batch[name] for name in module.signature.param_dict))
    parameters = inspect.signature(module.forward).parameters
    required = [name for name, each in parameters.items() if each.default is each.empty and name != "kwargs"]
    require(parameters and "args" not in parameters, f"{type(module).__name__} has no forward to call. {_ADVICE}")
    if len(required) < 2 and "edge_index" not in parameters:
        return module(batch)
    for name in required[2:]:
        require(name in batch, f"forward needs `{name}`, which the graphs do not have. {_ADVICE}")
    return module(batch.x, batch.edge_index, **{name: batch[name] for name in list(parameters)[2:] if name in batch})
