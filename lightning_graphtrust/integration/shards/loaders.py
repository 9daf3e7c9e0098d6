"""A shard's batches, in the form that the module's own loader gives them."""

from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch.utils.data import DataLoader
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader as GraphLoader

from lightning_graphtrust.core.graph import Graph, to_batch
from lightning_graphtrust.core.graph.forms import FORM


def shard_loader(graph: Graph, split: str, batch_size: int | None) -> DataLoader[Any]:
    """One graph is one batch. A collection comes in batches of ``batch_size``, shuffled for training."""
    if not graph.is_collection:
        items: Any = [graph]
        return DataLoader(items, batch_size=None, collate_fn=partial(_whole_batch, split=split))
    graphs, training = _graphs(graph), split == "train"
    size = batch_size or len(graphs)
    leaves_one = len(graphs) > size and len(graphs) % size == 1  # BatchNorm cannot train on it.
    return GraphLoader(graphs, size, shuffle=training, drop_last=training and leaves_one)


def _whole_batch(graph: Any, split: str) -> Any:
    return to_batch(graph.copy(), split)


def _graphs(collection: Graph) -> list[Data]:
    collection = collection.sort_edges()
    starts = torch.cat([collection.first_rows, torch.tensor([collection.num_nodes])])
    edge_starts = torch.searchsorted(collection.edge_index[0].contiguous(), starts)
    graphs = []
    for (start, end), (first, last) in zip(pairwise(starts.tolist()), pairwise(edge_starts.tolist()), strict=True):
        edge_index = collection.edge_index[:, first:last] - start
        values = to_batch(collection.take(torch.arange(start, end), torch.arange(first, last), edge_index)).to_dict()
        own = {name: value for name, value in values.items() if name not in ("batch", "ptr", FORM)}
        is_listed = {name for name, value in own.items() if isinstance(value, list) and len(value) == 1}
        graphs.append(Data(**{name: value[0] if name in is_listed else value for name, value in own.items()}))
    return graphs
