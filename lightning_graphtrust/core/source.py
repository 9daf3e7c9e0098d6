"""What a stage's loader draws its batches from."""

from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass, field, replace
from functools import cached_property, singledispatch
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import (
    DataLoader,
    DistributedSampler,
    RandomSampler,
    SequentialSampler,
    Subset,
    SubsetRandomSampler,
)
from torch_geometric.data import Batch, Data, Dataset, HeteroData
from torch_geometric.loader import DataLoader as GraphLoader
from torch_geometric.loader import LinkLoader, NodeLoader, RandomNodeLoader

from lightning_graphtrust.core.graph import Graph, from_data, from_graphs, stack, to_batch
from lightning_graphtrust.core.graph.checks import check_graph
from lightning_graphtrust.core.graph.container import FULL_DEGREE
from lightning_graphtrust.core.graph.convert import require_cuttable
from lightning_graphtrust.core.graph.forms import FORM, row_number_column
from lightning_graphtrust.core.hashing import fingerprint, graph_digest
from lightning_graphtrust.core.provenance import Protects, Provenance, provenance_of
from lightning_graphtrust.core.source_checks import source_problems
from lightning_graphtrust.core.task import Level, level_of, stored_labels
from lightning_graphtrust.core.trial.splits import as_module_splits, with_plain_masks, with_seeds
from lightning_graphtrust.errors import GraphTrustError, require


@dataclass(frozen=True, eq=False)
class GraphSource:
    """One graph, its snapshots, or a collection of graphs, with where they came from. See :func:`read_source`.

    Args:
        items: The PyG graphs that the loader holds, each once.
        sampled: Whether its batches are sampled neighbourhoods.
        seeds: The rows that a sampler starts from, if its batches have their seeds first and ``batch_size`` set.
        level: What the labels belong to. This and the rest are filled in by :func:`read_source`.
        loader: The loader itself.
        provenance: What was done to the data beforehand.
        module: The one that the batches are for.
        split: train, val or test: what the loader is for.
    """

    items: Sequence[Data]
    sampled: bool = False
    seeds: Tensor | None = None
    level: Level = "node"
    loader: Any = None
    provenance: Provenance = field(default_factory=Provenance)
    module: Any = None
    split: str = "train"

    @property
    def is_one_graph(self) -> bool:
        """Whether it is a single graph, and no collection. Unless it is sampled, ``items[0]`` is the one batch."""
        return self.level != "graph" and len(self.items) == 1 and getattr(self.items[0], "num_graphs", 1) == 1

    @cached_property
    def graph(self) -> Graph:
        """All of it. Snapshots stand side by side, numbered in the node column ``snapshot``."""
        if self.is_one_graph:
            graph = from_data(self.items[0], cuttable=False)
            if self.seeds is not None:
                return with_seeds(
                    with_plain_masks(graph, self.module) if "train_mask" in graph.nodes else graph,
                    self.seeds,
                    self.split,
                )
            return as_module_splits(graph, self.module, self.split)
        require(
            self.level != "edge" and isinstance(self.items[0], Data),
            "Link prediction and heterogeneous graphs are supported for one graph only, not for a list of them.",
        )
        require(
            self._collates_plainly(),
            "The loader joins its graphs in a way of its own. Use torch_geometric.loader.DataLoader, and move that "
            "work into the model's forward pass.",
        )
        if self.level == "graph":
            return from_graphs(self.items[0] if len(self.items) == 1 else self.items)
        return as_module_splits(_snapshots([from_data(data) for data in self.items]), self.module, self.split)

    @cached_property
    def whole(self) -> Graph:
        """With the nodes that our DataModule keeps from this loader, if there are any."""
        whole = self.provenance.whole
        return self.graph if whole is None else as_module_splits(whole, self.module, self.split)

    def cuttable(self) -> Graph:
        """The graph of a training loader: checked, labelled, and with every attribute fit to be cut."""
        graph = check_graph(require_cuttable(self.lasting(self.graph)))
        stored_labels(graph)  # These two refuse missing or malformed labels and masks.
        if not graph.is_collection:
            graph.mask("train_mask")
        return graph

    def lasting(self, graph: Graph) -> Graph:
        """Without the ``n_id`` that stands in for a sampler's, which one node more or less would shift."""
        stores = self.items[0].node_stores
        return graph.without(*(row_number_column(store) for store in stores if "n_id" not in store))

    def whole_loader(self) -> DataLoader[Any]:
        """In place of a sampler: yields all of the graph as its one batch, with the split's nodes as the seeds."""
        items: Any = [self]
        loader = DataLoader(items, batch_size=None, collate_fn=_whole_batch)  # type: ignore[arg-type]
        vars(loader).update(provenance=self.provenance, applied_transforms=self.provenance.transforms)
        return loader

    def digest(self) -> str:
        return graph_digest(self.graph)

    def problems(self, protects: Protects) -> list[str]:
        """The preprocessing, declared or seen in the values, that would break a guarantee.

        Args:
            protects: ``records`` for privacy and unlearning; ``edges`` or ``features`` for what an attacker changes.
        """
        return source_problems(self, protects)

    def _collates_plainly(self) -> bool:
        if not isinstance(self.loader, DataLoader) or isinstance(self.loader, GraphLoader):
            return True
        batch = self.loader.collate_fn(list(self.items[:2]))
        return isinstance(batch, Data) and fingerprint(batch) == fingerprint(Batch.from_data_list(self.items[:2]))


def read_source(loaders: Any, module: object = None, datamodule: object = None, split: str = "train") -> GraphSource:
    """Read the data behind a loader, or refuse it with advice.

    Args:
        loaders: A loader, a list of one loader, a PyG graph or Batch, or a list or data set of graphs.
        module: It may declare that it labels whole graphs, and its step shows how it picks its training nodes.
        datamodule: It may list preprocessing steps in ``graph_wide``.
        split: train, val or test: the mask that a sampler's seeds stand for.

    >>> import torch
    >>> data = Data(x=torch.ones(3, 2), edge_index=torch.tensor([[0], [1]]), y=torch.tensor([0, 1, 0]))
    >>> source = read_source(GraphLoader([data]))
    >>> source.level, source.graph.num_nodes
    ('node', 3)
    """
    loader = loaders
    if isinstance(loaders, list | tuple) and not any(isinstance(each, Data | HeteroData) for each in loaders):
        require(len(loaders) == 1, f"The guarantee needs one loader, but the stage has {len(loaders)}.")
        loader = loaders[0]
    source = _read(loader)
    require(source.items, "The loader holds no graph.")
    level, provenance = level_of(source.items, module), provenance_of(loader, datamodule)
    return replace(source, level=level, loader=loader, provenance=provenance, module=module, split=split)


def register_loader(kind: type) -> Callable[[Callable[[Any], GraphSource]], Any]:
    """Teach :func:`read_source` a type of loader, and its subclasses, with a function that returns its graphs.

    >>> import torch
    >>> class Chunks:
    ...     def __init__(self, data):
    ...         self.data = data
    >>> @register_loader(Chunks)
    ... def read_chunks(loader):
    ...     return GraphSource([loader.data], sampled=True)
    >>> read_source(Chunks(Data(x=torch.ones(3, 2)))).sampled
    True
    """
    return _read.register(kind)


def has_own_reader(loader: object) -> bool:
    """Whether it is of a type that has been registered, as samplers are, and no plain loader of graphs."""
    return _read.dispatch(type(loader)) not in (_read.dispatch(object), _read_data_loader, _read_graph, _read_graphs)


def is_sampled(batch: Data) -> bool:
    """Whether the batch is a neighbourhood of some seed nodes, from our loader or marked as PyG's loaders mark it."""
    return FULL_DEGREE in batch or ("n_id" in batch and "batch_size" in batch and FORM not in batch)


@singledispatch
def _read(loader: Any) -> GraphSource:
    """Anything that yields one whole graph as its one batch."""
    batch = next(iter(loader)) if _has_length(loader, 1) else None
    if not isinstance(batch, Data | HeteroData) or getattr(batch, "num_graphs", 1) != 1:
        raise _unreadable(loader)
    return GraphSource([batch])


@register_loader(Data)
@register_loader(HeteroData)
def _read_graph(data: Data) -> GraphSource:
    return GraphSource([data])


@register_loader(Sequence)
@register_loader(Dataset)
@register_loader(Subset)
def _read_graphs(graphs: Any) -> GraphSource:
    return _of_items(graphs, [graphs[number] for number in range(len(graphs))])


@register_loader(DataLoader)
def _read_data_loader(loader: Any) -> GraphSource:
    dataset = loader.dataset
    if _has_length(dataset, 1) or loader.batch_size is None or not isinstance(dataset, Sized):
        return _read.dispatch(object)(loader)
    chosen = loader.sampler.indices if type(loader.sampler) is SubsetRandomSampler else loader.sampler
    if isinstance(chosen, list | tuple | range | Tensor | np.ndarray):  # The others belong to other splits.
        numbers: Any = sorted({int(number) % len(dataset) for number in chosen})
    elif isinstance(chosen, SequentialSampler | RandomSampler | DistributedSampler):
        numbers = range(len(dataset))
    else:
        raise GraphTrustError(
            f"The loader's {type(chosen).__name__} hides which graphs it draws, and how often. Use no weighted or "
            "custom sampler: take a Subset of the data set, and weight the loss."
        )
    return _of_items(loader, [loader.dataset[number] for number in numbers])


def _of_items(loader: Any, items: list[Any]) -> GraphSource:
    if not all(isinstance(item, Data | HeteroData) for item in items):
        raise _unreadable(loader)
    return GraphSource(items)


@register_loader(NodeLoader)
def _read_node_sampler(loader: Any) -> GraphSource:
    if not isinstance(loader.data, Data | HeteroData):  # A remote store.
        raise _unreadable(loader)
    require(
        loader.transform is None and loader.transform_sampler_output is None,
        "The sampler transforms each batch, which the guarantee's own batches would miss. Move that work into the "
        "model's forward pass.",
    )
    require(
        loader.input_time is None and not getattr(loader.node_sampler, "is_temporal", False),
        "Sampling by time is not supported, since the whole graph would show each node its future. Use snapshots.",
    )
    kind = loader.input_data.input_type
    require(kind is None or "y" in loader.data[kind], f"The sampler's seeds are of the type {kind}, which has no `y`.")
    return GraphSource([loader.data], sampled=True, seeds=loader.input_data.node)


@register_loader(RandomNodeLoader)
def _read_random_parts(loader: Any) -> GraphSource:
    return GraphSource([loader.data], sampled=True)


@register_loader(LinkLoader)
def _read_link_sampler(loader: Any) -> GraphSource:
    raise GraphTrustError(
        "PyG's link samplers are not supported. Use DataLoader([data]) on a graph that has its pairs in "
        "`edge_label_index`, and either negative pairs among them or a step that draws its own."
    )


def _whole_batch(source: GraphSource) -> Any:
    return to_batch(source.graph.copy(), source.split)


def _snapshots(graphs: list[Graph]) -> Graph:
    require(
        all("node_id" in graph.nodes and "snapshot" not in graph.nodes for graph in graphs),
        "The guarantee must know which rows of the loader's graphs are the same node. Give each graph a `node_id` (and "
        "no `snapshot`), or use a loader that yields one whole PyG Data graph.",
    )
    first = graphs[0]
    require(
        all((g.nodes.keys(), g.edges.keys()) == (first.nodes.keys(), first.edges.keys()) for g in graphs)
        and all(graph.constants == first.constants for graph in graphs),
        "The loader's graphs are joined, so they need the same attributes, and equal values for those of a whole "
        "graph. Store a value that differs as one per node.",
    )
    return stack([g.with_nodes(snapshot=g.edge_index.new_full((g.num_nodes,), t)) for t, g in enumerate(graphs)])


def _has_length(items: Any, length: int) -> bool:
    try:
        return len(items) == length
    except TypeError:  # Endless, or unsized.
        return False


def _unreadable(loader: object) -> GraphTrustError:
    return GraphTrustError(
        f"The graph behind this {type(loader).__name__} cannot be found, so a node could appear in several batches. "
        "The guarantee needs a loader that yields one whole PyG Data graph, such as torch_geometric.loader.DataLoader("
        "[data]), or that batches a list of graphs. Or teach it yours with lightning_graphtrust.register_loader."
    )
