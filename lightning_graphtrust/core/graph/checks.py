"""What a graph must satisfy before any guarantee is built on it."""

from collections import Counter
from numbers import Integral
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from lightning_graphtrust.core.graph.container import Graph
from lightning_graphtrust.errors import GraphTrustError, require


def check_graph(graph: Graph) -> Graph:
    """Refuse edges to missing nodes, non-finite values and unusable ids. Returns the graph."""
    outside = (graph.edge_index < 0) | (graph.edge_index >= graph.num_nodes)
    if outside.any():
        raise GraphTrustError(
            f"`edge_index` names row {int(graph.edge_index[outside][0])}, but the graph has {graph.num_nodes} nodes. "
            "Edges must hold row numbers of `x`; put your own ids in `node_id`."
        )
    if "snapshot" in graph.nodes:
        _check_snapshots(graph)
    if "node_id" in graph.nodes and not graph.is_collection:
        _check_ids(graph)
    for owner, columns in (("node", graph.nodes), ("edge", graph.edges)):
        for name, column in columns.items():
            if not isinstance(column, Tensor) or not column.is_floating_point():
                continue
            values = column.values() if column.is_sparse else column
            is_bad = values.isinf() if name.rpartition(":")[2] == "y" else ~values.isfinite()  # NaN means unlabelled.
            if is_bad.any():
                place = is_bad.nonzero()[0, 0]
                row = int(column.indices()[0, place] if column.is_sparse else place)
                raise GraphTrustError(
                    f"`{name}` is NaN or infinite for {owner} {graph.ids[row] if owner == 'node' else row}. "
                    "Replace such values before training."
                )
    return graph


def refuse_other_tasks(data: Any) -> None:
    """Name the task, if the graph poses another one than node classification."""
    only = "is not supported by GraphDataModule, whose `y` holds one integer per node. Use DataLoader([data])."
    require(
        not isinstance(data, HeteroData),
        "Heterogeneous graphs are not supported by GraphDataModule. Use PyG's DataLoader([data]).",
    )
    y = getattr(data, "y", None)
    require(y is not None or not hasattr(data, "edge_label"), f"Link prediction (`edge_label`) {only}")
    if isinstance(y, Tensor):
        require(y.dim() < 2 or y.size(1) == 1, f"A multi-label target {only}")
        require(not y.is_floating_point(), f"Regression (`y` is {y.dtype}) {only}")


def _check_ids(graph: Graph) -> None:
    column = graph.nodes["node_id"]
    if isinstance(column, Tensor):
        exact = column.dim() == 1 and not column.is_floating_point() and column.dtype != torch.bool
    else:
        exact = all(issubclass(kind, str | Integral) for kind in set(map(type, column)))
    require(exact, "`node_id` must be a vector of integers or a list of strings; floats corrupt large ids.")
    if isinstance(column, Tensor) and len(column.unique()) == len(column):
        return
    keys: list[Any] = graph.ids
    if "snapshot" in graph.nodes:
        keys = list(zip(keys, graph.tensor("snapshot").tolist(), strict=True))
    if len(set(keys)) != graph.num_nodes:
        repeated, count = Counter(keys).most_common(1)[0]
        where = (
            f"{repeated[0]!r} appears {count} times in snapshot {repeated[1]}" if isinstance(repeated, tuple) else ""
        )
        raise GraphTrustError(f"`node_id` must be unique, but {where or f'{repeated!r} appears {count} times'}.")


def _check_snapshots(graph: Graph) -> None:
    snapshot = graph.tensor("snapshot")
    require(snapshot.dtype == torch.long and snapshot.dim() == 1, "`snapshot` must be an int64 vector, one per node.")
    source, target = snapshot[graph.edge_index]
    require((source == target).all(), "An edge joins two snapshots. Repeat a node in each snapshot that has its edges.")
