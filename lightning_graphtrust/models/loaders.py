"""Getting at the graph behind a Trainer's loaders."""

from collections.abc import Callable, Sized
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import DataLoader, DistributedSampler, RandomSampler, SequentialSampler, SubsetRandomSampler
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader as GraphLoader
from torch_geometric.loader import LinkLoader, NodeLoader

from lightning_graphtrust.core.graph import Graph, from_data, stack, to_batch
from lightning_graphtrust.errors import GraphTrustError, require
from lightning_graphtrust.integration.loaders import (  # noqa: F401
    after_hooks,
    stage_loaders,
    transfer_hooks,
    validates_by_hook,
)


def only_graph(loaders: list[Any]) -> Data | None:
    """The graph, if there is one loader and it yields one whole graph as its one batch, or samples from one."""
    if len(loaders) != 1:
        return None
    loader = loaders[0]
    if isinstance(getattr(loader, "whole", None), Graph):  # A loader of ours.
        return to_batch(loader.whole)
    if isinstance(loader, NodeLoader | LinkLoader):
        return None
    try:
        if len(loader) != 1 or (isinstance(loader, DataLoader) and len(loader.dataset) != 1):  # type: ignore[arg-type]
            return None
    except TypeError:  # An endless or unsized loader.
        return None
    batch = next(iter(loader))
    return batch if isinstance(batch, Data) and getattr(batch, "num_graphs", 1) == 1 else None


def whole_graph(loaders: list[Any], who: str) -> Data:
    graph = only_graph(loaders)
    if graph is None:
        raise GraphTrustError(
            f"{who} needs a loader that yields one whole PyG Data graph as its only batch, because samplers and "
            "batches of graphs let a node appear more than once. Use torch_geometric.loader.DataLoader([data]) or "
            "GraphDataModule(data). Where several graphs are allowed, use no weighted or custom sampler."
        )
    return graph


def listed_graphs(loaders: list[Any]) -> list[Data] | None:
    """As :func:`collection_of`, if the loader collates in PyG's way and has any graph."""
    return (collection_of(loaders) or None) if loaders and isinstance(loaders[0], GraphLoader) else None


def collection_of(loaders: list[Any], limit: int | None = None) -> list[Data] | None:
    """The graphs that one loader batches, each once and in the data set's order, if we can tell which they are."""
    loader = loaders[0] if len(loaders) == 1 else None
    if not isinstance(loader, DataLoader) or loader.batch_size is None or not isinstance(loader.dataset, Sized):
        return None
    dataset: Any = loader.dataset
    chosen = loader.sampler.indices if type(loader.sampler) is SubsetRandomSampler else loader.sampler
    if isinstance(chosen, list | tuple | range | Tensor | np.ndarray):  # The others belong to other splits.
        numbers: Any = sorted({int(number) % len(dataset) for number in chosen})
    elif isinstance(chosen, SequentialSampler | RandomSampler | DistributedSampler):
        numbers = range(len(dataset))
    else:
        return None
    graphs = [dataset[number] for number in numbers[:limit]]
    return graphs if all(isinstance(graph, Data) for graph in graphs) else None


def stacked_graph(loaders: list[Any], who: str) -> Graph:
    """The loader's graph, or its several graphs side by side and numbered in the node column ``snapshot``."""
    listed = listed_graphs(loaders) if only_graph(loaders) is None else None
    if listed is None:
        return from_data(whole_graph(loaders, who))
    graphs = [from_data(data) for data in listed]
    require(
        all("node_id" in graph.nodes and "snapshot" not in graph.nodes for graph in graphs),
        f"{who} must know which rows of the loader's graphs are the same node. Give each graph a `node_id` (and no "
        "`snapshot`), or use a loader that yields one whole PyG Data graph.",
    )
    first = graphs[0]
    require(
        all((g.nodes.keys(), g.edges.keys()) == (first.nodes.keys(), first.edges.keys()) for g in graphs)
        and all(graph.constants == first.constants for graph in graphs),
        f"{who} joins the loader's graphs, so they need the same attributes, and equal values for those of a whole "
        "graph. Store a value that differs as one per node.",
    )
    return stack([g.with_nodes(snapshot=g.edge_index.new_full((g.num_nodes,), t)) for t, g in enumerate(graphs)])


def read_sizes(datamodule: Any, loaders: Callable[[], list[Any]]) -> dict[str, Any]:
    """``in_channels`` and ``num_classes``, as the DataModule declares them or else as the loader's graph shows them.

    A graph without features also gets ``degree_features``.
    """
    if hasattr(datamodule, "num_features") and hasattr(datamodule, "num_classes"):
        return {
            "in_channels": datamodule.num_features,
            "num_classes": datamodule.num_classes,
            **({"degree_features": True} if getattr(datamodule, "featureless", False) else {}),
        }
    data = only_graph(loaders())
    require(data is not None, "The sizes cannot be read from this loader. Set the model's in_channels and num_classes.")
    graph = from_data(data, cuttable=False)
    return {"in_channels": graph.x.size(-1), "num_classes": int(graph.labels.max()) + 1}
