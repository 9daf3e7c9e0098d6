"""What was done to the data before any callback saw it, and which guarantees that would break."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Subset
from torch_geometric.data import InMemoryDataset
from torch_geometric.transforms import Compose

from lightning_graphtrust.core.graph import NODE_TYPE, Graph, traces
from lightning_graphtrust.core.graph.forms import without_pairs
from lightning_graphtrust.errors import warn

# What a guarantee protects: each node or graph with all its data, or the edges, or the features.
Protects = Literal["records", "edges", "features"]

# Of PyG's transforms, those whose result for a node or an edge depends on that record alone.
_RECORD_LOCAL = (
    "AddRemainingSelfLoops",
    "AddSelfLoops",
    "Constant",
    "IndexToMask",
    "RemoveDuplicatedEdges",
    "RemoveSelfLoops",
    "MaskToIndex",
    "ToDevice",
    "ToSparseTensor",
    "ToUndirected",
)
# These look at several nodes, but put nothing that depends on the edges into an attribute.
_EDGE_BLIND = (
    "LargestConnectedComponents",
    "NormalizeFeatures",
    "RandomNodeSplit",
    "RemoveIsolatedNodes",
    "RemoveTrainingClasses",
    "SVDFeatureReduction",
)
_SPREAD_FEATURES = ("FeaturePropagation", "HalfHop", "SIGN")
_CONDITIONS = {
    "records": "computes each node's attributes from that node alone",
    "edges": "derives no attribute from the edges",
    "features": "copies no feature to another node or attribute",
}
_HARMS = {
    "records": "one node changes the data of others, which leaks under privacy and survives unlearning",
    "edges": "an attacker's edges would change more than the guarantee covers",
    "features": "an attacker's features would change more than the guarantee covers",
}


@dataclass(frozen=True)
class Provenance:
    """What the guarantees must know of a loader's data, and cannot see in its batches.

    A loader states it in its attribute ``provenance``.

    Args:
        graph_wide: The preprocessing steps that let one record change the data of others.
        transforms: The name of each of the data set's transforms, with whether it is PyG's own.
        numbered: Whether the ids are row numbers that we made up, which one more row would shift.
        whole: All of the DataModule's graph, of which the loader may yield a part.
        collections: Likewise the lists of graphs from which the loader's were selected.

    >>> len(list(Provenance(transforms=[("OneHotDegree", True)]).problems("edges")))
    1
    """

    graph_wide: Sequence[str] = ()
    transforms: Sequence[tuple[str, bool]] = ()
    numbered: bool = False
    whole: Graph | None = None
    collections: Sequence[Sequence[Any]] = ()

    def problems(self, protects: Protects, *, whole_graphs: bool = False) -> Iterator[str]:
        """The declared steps that break the guarantee. With ``whole_graphs``, a transform sees one record at a time."""
        if protects == "records" and self.graph_wide:
            yield (
                f"The guarantee cannot be kept with {', '.join(self.graph_wide)}: {_HARMS[protects]}. Turn it off in "
                "the DataModule."
            )
        safe = _RECORD_LOCAL + _EDGE_BLIND * (protects == "edges")
        for name, is_stock in () if whole_graphs and protects == "records" else self.transforms:
            if not is_stock:
                condition = _CONDITIONS[protects]
                warn(
                    f"The data set's transform {name} cannot be inspected. The guarantee holds only if it {condition}."
                )
            elif name in _SPREAD_FEATURES if protects == "features" else name not in safe:
                advice = "Remove it, or compute the same thing inside the model's forward pass."
                if name == "NormalizeFeatures":
                    advice = "It subtracts a minimum over all nodes. Use lightning_graphtrust.data.NormalizeRows."
                yield f"With the data set's transform {name}, {_HARMS[protects]}. {advice}"


def provenance_of(loader: Any, datamodule: object = None) -> Provenance:
    """What a loader or data set states, with its transforms and the ``graph_wide`` steps that its DataModule lists."""
    # Lightning rebuilds a DataLoader to predict with it, and only its data set stays.
    stated = getattr(loader, "provenance", None) or getattr(getattr(loader, "dataset", None), "provenance", None)
    stated = stated if isinstance(stated, Provenance) else Provenance()
    steps = stated.graph_wide or getattr(datamodule, "graph_wide", None) or ()
    return replace(stated, graph_wide=steps, transforms=transforms_of(loader))


def collections_of(source: Any) -> list[Sequence[Any]]:
    """A loader's or data set's graphs, and then each list from which they were selected, if these are in memory."""
    if isinstance(source, DataLoader):
        return collections_of(source.dataset)
    if isinstance(source, Subset):
        outer = collections_of(source.dataset)
        return outer and [[outer[0][number] for number in source.indices], *outer]
    if isinstance(source, InMemoryDataset):  # These two methods see past a slice.
        whole = [source.get(number) for number in range(source.len())]
        return [[whole[number] for number in source.indices()], whole]
    return [source] if isinstance(source, list | tuple) else []


def transforms_of(source: Any) -> list[tuple[str, bool]]:
    """The names of the transforms behind a loader or data set, each with whether it is PyG's own."""
    found: list[tuple[str, bool]] = []
    pending = []
    while source is not None:  # Through wrappers such as Subset.
        found += getattr(source, "applied_transforms", ())  # Our loaders have only the data set's graphs.
        pending += [getattr(source, name, None) for name in ("transform", "pre_transform")]
        source = getattr(source, "dataset", None)
    while pending:
        transform = pending.pop()
        if isinstance(transform, Compose):
            pending += transform.transforms
        elif transform is not None and not getattr(transform, "record_local", False):
            name = getattr(transform, "__name__", type(transform).__name__)
            found.append((name, type(transform).__module__.startswith("torch_geometric.")))
    return found


def value_problems(graph: Graph, protects: Protects) -> Iterator[str]:
    """The traces, in the graph's values, of preprocessing that breaks the guarantee."""
    harm, of_nodes = _HARMS[protects], protects == "records" and not graph.is_collection
    graph = without_pairs(graph)[0]
    trained = graph.nodes.get("train_mask")
    fitted_on = [None, trained] if of_nodes and isinstance(trained, Tensor) and trained.dim() == 1 else [None]
    if graph.is_hetero:
        fitted_on += [graph.tensor(NODE_TYPE) == number for number in graph.tensor(NODE_TYPE).unique()]
    if protects != "edges" and any(traces.is_standardised(graph, rows) for rows in fitted_on):
        yield (
            f"Columns of `x` have mean 0 and deviation 1 exactly. They were standardised over these nodes, so {harm}. "
            "Scale each row by itself, or use a mean and deviation from public data."
        )
    if of_nodes or protects == "edges":
        advice = "Count degrees in the forward pass, as our classifiers do with degree_features=True."
        if (trace := traces.degree_trace(graph)) == "certain":
            yield f"Columns of `x` follow from the nodes' degrees, so {harm}. {advice}"
        elif trace:
            warn(f"Columns of `x` go with the nodes' degrees, and must not have been computed from them. {advice}")
        for name in traces.normalised_weights(graph):
            yield (
                f"`{name}` has been normalised by the degrees, so {harm}. Give the raw weights, and normalise them in "
                "the forward pass."
            )
    if of_nodes:
        yield from _unit_problems(graph)


def _unit_problems(graph: Graph) -> Iterator[str]:
    for name, value in graph.constants.items():
        number = value.item() if isinstance(value, Tensor) and value.numel() == 1 else value
        if type(number) in (int, float) and name != "num_classes":
            warn(f"The guarantee holds only if the graph's `{name}` is not a count or another statistic of the data.")
    if "snapshot" in graph.nodes and len(graph.tensor("snapshot").unique()) > 1:
        ids = graph.nodes.get("node_id")
        if ids is None:
            yield "With `snapshot`, give a `node_id`: the guarantee must cover all the rows of a node together."
        elif isinstance(ids, Tensor) and torch.equal(ids, torch.arange(len(ids)).to(ids)):
            warn("The ids are the row numbers, so each row counts as a node. Repeat a `node_id` in each snapshot.")
