"""Between PyG's ``Data`` and our ``Graph``."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch, Data

from lightning_graphtrust.core.graph.container import Graph
from lightning_graphtrust.errors import GraphTrustError, require

# A cut graph often has as many edges as nodes, so lengths no longer tell its attributes apart. The Data objects
# that we make carry the answer in this private attribute.
_KINDS = "_graphtrust_kinds"
_BOOKKEEPING = ("edge_index", "num_nodes", "batch", "ptr")
_NODE_NAMES = ("x", "y", "pos", "n_id", "node_id", "snapshot")


def from_data(data: Any, *, cuttable: bool = True) -> Graph:
    """Sort the attributes of ``data`` into node, edge and whole-graph ones, without copying them.

    With ``cuttable``, an attribute that no cut could slice is refused: it would carry every node into every part.
    """
    require(isinstance(data, Data), f"Expected a torch_geometric.data.Data graph, but got {type(data).__name__}.")
    x, edge_index = data.x, data.edge_index
    require(
        isinstance(x, Tensor) and x.dim() >= 1 and x.layout == torch.strided,
        "The graph needs node features: set `x` to a dense tensor of shape [nodes, features].",
    )
    require(
        isinstance(edge_index, Tensor)
        and edge_index.dtype == torch.long
        and edge_index.dim() == 2
        and len(edge_index) == 2,
        "The graph needs `edge_index`: an int64 tensor of shape [2, edges].",
    )
    known = getattr(data._store, _KINDS, {})
    columns: dict[str, dict[str, Any]] = {"node": {}, "edge": {}, "constant": {}}
    for name, value in data.to_dict().items():
        if name in _BOOKKEEPING:
            continue
        kind = known.get(name)
        if kind is None:
            value = _uncollate(value) if isinstance(data, Batch) else value
            value = _from_numpy(value)
            kind = _kind(name, value, len(x), edge_index.size(1))
        if cuttable:
            value = _cuttable(name, value, kind, len(x), edge_index.size(1))
        columns[kind][name] = list(value) if isinstance(value, tuple) else value
    return Graph(edge_index, columns["node"], columns["edge"], columns["constant"])


def to_data(graph: Graph) -> Data:
    data = Data()
    _fill(data, graph)
    return data


def to_batch(graph: Graph) -> Batch:
    """The graph as PyG's DataLoader would yield it, with ``batch``, ``ptr`` and ``num_graphs``."""
    batch = Batch(_base_cls=Data)
    _fill(batch, graph)
    return batch


def overwrite(batch: Data, graph: Graph) -> Callable[[], None]:
    """Make ``batch`` hold ``graph`` and nothing else, since hooks cannot replace a batch. Returns the undo."""
    original, kinds = batch.to_dict(), getattr(batch._store, _KINDS, {})

    def clear() -> None:
        for name in list(batch.keys()):
            del batch[name]

    def restore() -> None:
        clear()
        batch.update(original)
        setattr(batch._store, _KINDS, kinds)

    clear()
    _fill(batch, graph)
    return restore


def _fill(data: Data, graph: Graph) -> None:
    kinds = {}
    data.edge_index = graph.edge_index
    for kind, columns in (("node", graph.nodes), ("edge", graph.edges), ("constant", graph.constants)):
        for name, value in columns.items():
            data[name] = value
            kinds[name] = kind
    setattr(data._store, _KINDS, kinds)
    if isinstance(data, Batch):
        data.batch = graph.edge_index.new_zeros(graph.num_nodes)
        data.ptr = graph.edge_index.new_tensor([0, graph.num_nodes])
        data._num_graphs = 1


def _uncollate(value: Any) -> Any:
    """PyG wraps whatever is not a tensor in a list with one item per graph."""
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def _from_numpy(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiub":
        return torch.tensor(value)
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _length(value: Any) -> int | None:
    if isinstance(value, Tensor):
        return len(value) if value.dim() and value.layout == torch.strided else None
    return len(value) if isinstance(value, list | tuple) else None


def _kind(name: str, value: Any, num_nodes: int, num_edges: int) -> str:
    length = _length(value)
    if name in _NODE_NAMES or (name.endswith("_mask") and "edge" not in name):
        require(length == num_nodes, f"`{name}` has {length} rows, but `x` has {num_nodes}. Give it one per node.")
        return "node"
    # By PyG's convention an attribute called *index* holds row numbers, which a cut would silently invalidate.
    if "index" in name:
        return "constant"
    if length == num_edges and (length != num_nodes or "edge" in name):
        return "edge"
    is_square = isinstance(value, Tensor) and value.shape[:2] == (num_nodes, num_nodes)  # An adjacency matrix.
    return "node" if length == num_nodes and not is_square and (length != num_edges or "node" in name) else "constant"


def _cuttable(name: str, value: Any, kind: str, num_nodes: int, num_edges: int) -> Any:
    """An attribute of the whole graph goes into every part, so it must be a single value."""
    if kind != "constant" or isinstance(value, str | int | float):
        return value
    if isinstance(value, Tensor) and value.numel() == 1:
        return value.item()
    require(
        not _length(value) == num_nodes == num_edges,
        f"The graph has as many edges as nodes, so `{name}` could belong to either. "
        f"Rename it `node_{name}` or `edge_{name}`.",
    )
    raise GraphTrustError(
        f"The graph's attribute `{name}` is neither one record per node, one per edge nor a single value, so it "
        "cannot be cut with the graph and would carry other nodes' data into every part. Delete it from the Data."
    )
