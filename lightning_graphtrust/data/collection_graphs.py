"""Checking and cleaning a list of graphs, each by itself, so that no graph's record depends on another."""

from collections import Counter
from collections.abc import Iterable
from copy import copy
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from lightning_graphtrust.core.graph.copies import has_copies
from lightning_graphtrust.data.cleaning import Notes, occurred
from lightning_graphtrust.errors import GraphTrustError, require

LISTED_TWICE = (
    "The same graph is listed twice. Its copies could land in different splits, and ε would cover only one of them. "
    "List each graph once or, if these are distinct records, give each a `graph_id`."
)


def checked_graphs(graphs: Iterable[Any]) -> list[Data]:
    """Shallow copies, each with a float ``x``, an ``edge_index`` and a unique text ``graph_id``."""
    graphs = list(graphs)
    checked = [_checked(graph, position) for position, graph in enumerate(graphs)]
    require(checked, "The collection holds no graph.")
    require(len(set(map(id, graphs))) == len(graphs) and not has_copies(graphs), LISTED_TWICE)
    repeated, count = Counter(graph.graph_id for graph in checked).most_common(1)[0]
    require(count == 1, f"`graph_id` must be unique, but {repeated!r} appears {count} times.")
    first = checked[0]
    names, width = set(first.keys()) - {"y"}, first.x.size(1)
    for graph in checked:
        if different := (set(graph.keys()) - {"y"}) ^ names:
            raise GraphTrustError(
                f"Only one of the graphs {first.graph_id} and {graph.graph_id} has `{min(different)}`, so they cannot "
                "share a batch. Give it to all graphs or to none."
            )
        require(
            graph.x.size(1) == width,
            f"Graph {graph.graph_id} has {graph.x.size(1)} features per node, but graph {first.graph_id} has {width}.",
        )
    return checked


def number_classes(graphs: list[Data], declared: list[str] | None) -> list[str]:
    """Make each ``y`` one class number, or -1 for an unlabelled graph. Returns the classes' names."""
    labels = [_label(graph) for graph in graphs]
    texts = sorted({label for label in labels if isinstance(label, str)})
    numbers = [label for label in labels if isinstance(label, int) and label >= 0]
    require(not (texts and numbers), "Some graphs have a text as `y` and others a number. Use one kind.")
    names = declared or texts or [str(number) for number in range(max(numbers, default=-1) + 1)]
    position = {name: number for number, name in enumerate(names)}
    for graph, label in zip(graphs, labels, strict=True):
        number = position.get(label, len(names)) if isinstance(label, str) else max(label, -1)
        require(number < len(names), f"Graph {graph.graph_id} has class {label!r}, which class_names does not list.")
        graph.y = torch.tensor([number])
    return names


def clean_graphs(graphs: list[Data], directed: bool, self_loops: bool) -> Notes:
    """Drop self-loops, keep the first of repeated entries and mirror one-way ones. Returns what was done how often.

    The attributes that follow the edges are those with ``edge`` in their name. Lengths decide nothing: in a graph
    with one edge, a target of the whole graph has as many rows as the edges.
    """
    sizes = np.array([graph.num_nodes for graph in graphs])
    counts = np.array([graph.edge_index.size(1) for graph in graphs])
    owner = np.repeat(np.arange(len(graphs)), counts)
    ends = torch.cat([graph.edge_index.cpu() for graph in graphs], dim=1).numpy()
    if (outside := (ends < 0) | (ends >= sizes[owner])).any():
        side, entry = np.argwhere(outside)[0]
        raise GraphTrustError(
            f"`edge_index` of graph {graphs[owner[entry]].graph_id} names row {ends[side, entry]}, but the graph has "
            f"{sizes[owner[entry]]} nodes."
        )
    source, target = ends + (sizes.cumsum() - sizes)[owner]
    keys, first = np.unique(source * sizes.sum() + target, return_index=True)
    keep = np.zeros(len(owner), dtype=bool)
    keep[first] = True
    loops = keep & (source == target) & (not self_loops)
    keep &= ~loops
    reverse = target * sizes.sum() + source
    mirror = keep & (keys[np.searchsorted(keys, reverse).clip(max=len(keys) - 1)] != reverse) & (not directed)
    starts = counts.cumsum() - counts
    for number in np.unique(owner[~keep | mirror]):
        start = starts[number]
        kept, mirrored = (
            torch.from_numpy(mask[start : start + counts[number]].nonzero()[0]) for mask in (keep, mirror)
        )
        _rewire(graphs[number], kept, mirrored)
    done = {
        "duplicate edges merged": len(owner) - len(keys),
        "self-loops dropped": int(loops.sum()),
        "one-way edges mirrored": int(mirror.sum()),
    }
    return occurred(done)


def _rewire(graph: Data, kept: Tensor, mirrored: Tensor) -> None:
    edges, rows = graph.edge_index, torch.cat([kept, mirrored])
    for name, value in graph.to_dict().items():
        if _belongs_to_edges(name, value):
            graph[name] = value[rows] if isinstance(value, Tensor) else [value[row] for row in rows.tolist()]
    graph.edge_index = torch.cat([edges[:, kept], edges[:, mirrored].flip(0)], dim=1)


def _belongs_to_edges(name: str, value: Any) -> bool:
    return "edge" in name and "index" not in name and (isinstance(value, list) or getattr(value, "ndim", 0) > 0)


def _checked(original: Any, position: int) -> Data:
    require(not isinstance(original, HeteroData), f"Graph {position} is heterogeneous, which is not supported.")
    require(isinstance(original, Data), f"Graph {position} is a {type(original).__name__}, not a PyG Data.")
    graph = copy(original)
    name = graph.get("graph_id", position)
    name = name.item() if isinstance(name, Tensor) and name.numel() == 1 else name
    require(isinstance(name, str | Integral), f"`graph_id` must be a text or an integer, not {name!r}.")
    graph.graph_id = name = str(name)
    require("edge_label_index" not in graph, f"Graph {name} is set up for link prediction, which is not supported.")
    if graph.edge_index is None:
        graph.edge_index = torch.empty(2, 0, dtype=torch.long)
    edges = graph.edge_index
    require(
        isinstance(edges, Tensor) and edges.dtype == torch.long and edges.dim() == 2 and len(edges) == 2,
        f"`edge_index` of graph {name} must be an int64 tensor of shape [2, edges].",
    )
    x = torch.ones(graph.num_nodes or 0, 1) if graph.x is None else graph.x
    require(
        isinstance(x, Tensor) and x.dim() in (1, 2) and x.layout == torch.strided,
        f"`x` of graph {name} must be a dense tensor of shape [nodes, features].",
    )
    require(x.numel(), f"Graph {name} has no node or no feature.")
    graph.x = (x if x.is_floating_point() else x.float()).reshape(len(x), -1)
    del graph["num_nodes"]
    for key, value in graph.to_dict().items():
        if key != "y" and isinstance(value, Tensor) and value.is_floating_point():
            require(value.isfinite().all(), f"`{key}` of graph {name} is NaN or infinite. Replace such values.")
        if _belongs_to_edges(key, value):
            require(len(value) == edges.size(1), f"`{key}` of graph {name} must have one row per edge.")
    return graph


def _label(graph: Data) -> int | str:
    y = graph.y
    if y is None or isinstance(y, str):
        return -1 if y is None else y
    values = np.asarray(y.cpu() if isinstance(y, Tensor) else y).reshape(-1)
    require(
        len(values) == 1,
        f"`y` of graph {graph.graph_id} has {len(values)} values. Multi-label targets are not supported, and labels "
        "of nodes belong in a GraphDataModule.",
    )
    require(
        values.dtype.kind in "iub",
        f"`y` of graph {graph.graph_id} is {values.dtype}. Regression is not supported: give an integer or a text.",
    )
    return int(values[0])
