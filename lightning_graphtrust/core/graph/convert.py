"""Between PyG's ``Data`` and our ``Graph``."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch, Data

from lightning_graphtrust.core.graph.container import GRAPH_NUMBER, OF_GRAPH, Graph
from lightning_graphtrust.errors import GraphTrustError, require

# A cut graph often has as many edges as nodes, so lengths no longer tell its attributes apart. The Data objects
# that we make carry the answer in this private attribute.
_KINDS = "_graphtrust_kinds"
_BOOKKEEPING = ("edge_index", "num_nodes", "batch", "ptr")
_NODE_NAMES = ("x", "y", "pos", "n_id", "node_id", "snapshot")
_SEVERAL_ROWS = "rows:"  # Follows OF_GRAPH where each graph has more than one row, which PyG joins end to end.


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
        if kind not in columns:
            value = _uncollate(value) if isinstance(data, Batch) else value
            value = _from_numpy(value)
            kind = _kind(name, value, len(x), edge_index.size(1))
        columns[kind][name] = list(value) if isinstance(value, tuple) else value
    graph = Graph(edge_index, columns["node"], columns["edge"], columns["constant"])
    return require_cuttable(graph) if cuttable else graph


def from_graphs(graphs: Data | Sequence[Data]) -> Graph:
    """A collection, from a list of graphs, a PyG Batch or one graph. Nodes are known by their place in their graph.

    >>> pair = Data(x=torch.ones(2, 1), edge_index=torch.tensor([[0], [1]]), y=torch.tensor([1]))
    >>> to_batch(from_graphs([pair, pair])).batch
    tensor([0, 0, 1, 1])
    """
    batch: Any = graphs if isinstance(graphs, Data) else Batch.from_data_list(list(graphs))
    n, count = batch.num_nodes or 0, getattr(batch, "num_graphs", 1)
    numbers = batch.edge_index.new_zeros(n) if batch.batch is None else batch.batch
    require(numbers.bincount(minlength=count).all(), "A graph without nodes has no prediction. Leave it out.")
    known, others, repeated = getattr(batch._store, _KINDS, {}), Data(), {GRAPH_NUMBER: numbers}
    for name, value in batch.to_dict().items():
        if name in ("y", "graph_id") and _length(value) is None:  # A plain number or name, on a single graph.
            value = [value] if isinstance(value, str) else torch.as_tensor(value).view(1)
        elif name == "y":
            value = torch.as_tensor(np.array(value)) if isinstance(value, list) else value
        length = _length(value) or 0
        of_parts = length in (n, batch.num_edges) and (length != count or "edge" in name or name in _NODE_NAMES)
        guess = name in ("y", "graph_id") or (length and not length % count and not of_parts and "index" not in name)
        if name in _BOOKKEEPING[1:] or name == "node_id":
            continue
        if not (known[name] == "graph" if name in known else guess):
            others[name] = value
        elif length == count:
            repeated[OF_GRAPH + name] = (
                value[numbers] if isinstance(value, Tensor) else [value[i] for i in numbers.tolist()]
            )
        else:
            require(not length % count, f"`{name}` must have the same shape in every graph.")
            repeated[OF_GRAPH + _SEVERAL_ROWS + name] = torch.as_tensor(value).unflatten(0, (count, -1))[numbers]
    setattr(others._store, _KINDS, known)
    return from_data(others, cuttable=False).with_nodes(**repeated)


def graph_attributes(graph: Graph) -> dict[str, Any]:
    """Of a collection, the attributes of its graphs, joined as in a PyG Batch."""
    names = [name.removeprefix(OF_GRAPH) for name in graph.nodes if name.startswith(OF_GRAPH)]
    found = {name: graph.of_graphs(name) for name in names}
    return {
        name.removeprefix(_SEVERAL_ROWS): value.flatten(0, 1) if name.startswith(_SEVERAL_ROWS) else value
        for name, value in found.items()
    }


def require_cuttable(graph: Graph) -> Graph:
    """Refuse an attribute that no cut could slice, since it would carry every node into every part."""
    constants = {name: _single_value(name, value, graph) for name, value in graph.constants.items()}
    return Graph(graph.edge_index, graph.nodes, graph.edges, constants)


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
    groups = {"node": graph.nodes, "edge": graph.edges, "constant": graph.constants}
    starts, numbers = graph.edge_index.new_zeros(1), graph.edge_index.new_zeros(graph.num_nodes)
    if graph.is_collection and isinstance(data, Batch):
        starts, numbers = graph.first_rows, graph.units
        groups["node"] = {k: v for k, v in graph.nodes.items() if not k.startswith((OF_GRAPH, GRAPH_NUMBER, "node_id"))}
        groups["graph"] = graph_attributes(graph)
    data.edge_index = graph.edge_index
    for columns in groups.values():
        data.update(columns)
    setattr(data._store, _KINDS, {name: kind for kind, columns in groups.items() for name in columns})
    if isinstance(data, Batch):
        data.batch, data._num_graphs = numbers, len(starts)
        data.ptr = torch.cat([starts, starts.new_tensor([graph.num_nodes])])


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


def _single_value(name: str, value: Any, graph: Graph) -> Any:
    if isinstance(value, str | int | float):
        return value
    if isinstance(value, Tensor) and value.numel() == 1:
        return value.item()
    require(
        not _length(value) == graph.num_nodes == graph.num_edges,
        f"The graph has as many edges as nodes, so `{name}` could belong to either. "
        f"Rename it `node_{name}` or `edge_{name}`.",
    )
    raise GraphTrustError(
        f"The graph's attribute `{name}` is neither one record per node, one per edge nor a single value, so it "
        "cannot be cut with the graph and would carry other nodes' data into every part. Delete it from the Data."
    )
