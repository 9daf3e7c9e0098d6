"""Between PyG's ``Data`` and our ``Graph``."""

import copy
import json
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch, Data, HeteroData

from lightning_graphtrust.core.graph import forms
from lightning_graphtrust.core.graph.container import FULL_DEGREE, GRAPH_NUMBER, OF_GRAPH, SEED, Graph
from lightning_graphtrust.core.graph.hetero import fill_hetero, from_hetero
from lightning_graphtrust.errors import GraphTrustError, require

# A cut graph often has as many edges as nodes, so lengths no longer tell its attributes apart. The Data objects
# that we make carry the answer in this private attribute.
_KINDS = "_graphtrust_kinds"
_BOOKKEEPING = ("edge_index", "num_nodes", "batch", "ptr")
_NODE_NAMES = ("x", "y", "pos", "n_id", "node_id", "snapshot", SEED)
_INSIDE = "//"  # Joins the name of a dictionary of attributes to one of its keys.
_SEVERAL_ROWS = "rows:"  # Follows OF_GRAPH where each graph has more than one row, which PyG joins end to end.


def from_data(data: Any, *, cuttable: bool = True) -> Graph:
    """Sort the attributes of ``data`` into node, edge and whole-graph ones, without copying them.

    With ``cuttable``, an attribute that no cut could slice is refused: it would carry every node into every part.
    """
    require(
        isinstance(data, Data | HeteroData),
        f"Expected a torch_geometric.data.Data graph, but got {type(data).__name__}.",
    )
    graph = from_hetero(data) if isinstance(data, HeteroData) else _from_homogeneous(data)
    return require_cuttable(graph) if cuttable else graph


def _from_homogeneous(data: Data) -> Graph:
    known = getattr(data._store, _KINDS, {})
    values = {name: value if name in known else forms.plain(data, value) for name, value in data.to_dict().items()}
    form = json.loads(values.pop(forms.FORM, "{}"))
    forms.read_features(values, form)
    forms.read_adjacency(values, form)
    x, edge_index = values.get("x"), values.get("edge_index")
    if not (isinstance(x, Tensor) and x.dim()):
        raise GraphTrustError("The graph needs node features: set `x` to a tensor of shape [nodes, features].")
    if not (isinstance(edge_index, Tensor) and edge_index.dtype == torch.long and edge_index.shape[:-1] == (2,)):
        raise GraphTrustError("The graph needs `edge_index`: an int64 tensor of shape [2, edges].")
    if getattr(data, "num_graphs", 1) == 1:
        forms.read_splits(values, form, len(x))
    pairs = forms.read_pairs(values, form)
    columns: dict[str, dict[str, Any]] = {"node": {}, "edge": {}, "constant": {}}
    for name, value in values.items():
        if name not in _BOOKKEEPING:
            kind = known[name] if known.get(name) in columns else _kind(name, value, len(x), edge_index.size(1))
            columns[kind][name] = list(value) if isinstance(value, tuple) else value
    graph = forms.with_form(Graph(edge_index, columns["node"], columns["edge"], columns["constant"]), form)
    return forms.with_pairs(graph, *pairs) if pairs else graph


def from_graphs(graphs: Data | Sequence[Data]) -> Graph:
    """A collection, from a list of graphs, a PyG Batch or one graph. Nodes are known by their place in their graph.

    >>> pair = Data(x=torch.ones(2, 1), edge_index=torch.tensor([[0], [1]]), y=torch.tensor([1]))
    >>> to_batch(from_graphs([pair, pair])).batch
    tensor([0, 0, 1, 1])
    """
    batch: Any = graphs if isinstance(graphs, Data) else Batch.from_data_list(list(graphs))
    require(isinstance(batch, Data), "Predictions for whole heterogeneous graphs are not supported.")
    n, count = batch.num_nodes or 0, getattr(batch, "num_graphs", 1)
    device = next((value.device for value in batch.to_dict().values() if isinstance(value, Tensor)), None)
    numbers = torch.zeros(n, dtype=torch.long, device=device) if batch.batch is None else batch.batch
    require(numbers.bincount(minlength=count).all(), "A graph without nodes has no prediction. Leave it out.")
    known, others, repeated = getattr(batch._store, _KINDS, {}), Data(), {GRAPH_NUMBER: numbers}
    for name, value in _flattened(batch.to_dict()).items():
        if name in ("y", "graph_id") and _length(value) is None:  # A plain number or name, on a single graph.
            value = [value] if isinstance(value, str) else torch.as_tensor(value).view(1)
        elif name == "y":
            value = torch.as_tensor(np.array(value)) if isinstance(value, list) else value
        length = _length(value) or 0
        of_parts = length in (n, batch.num_edges) and (length != count or "edge" in name or name in _NODE_NAMES)
        guess = name in ("y", "graph_id") or (length and not length % count and not of_parts and "index" not in name)
        if name in _BOOKKEEPING[1:] or name == "node_id":
            continue
        if name == "x" or not (known[name] == "graph" if name in known else guess):
            others[name] = value
        elif length == count:
            repeated[OF_GRAPH + name] = (
                value[numbers] if isinstance(value, Tensor) else [value[i] for i in numbers.tolist()]
            )
        else:
            require(not length % count, f"`{name}` must have the same shape in every graph.")
            repeated[OF_GRAPH + _SEVERAL_ROWS + name] = torch.as_tensor(value).unflatten(0, (count, -1))[numbers]
    setattr(others._store, _KINDS, known)
    stand_ins = {"x": torch.zeros(n, 0, device=device), "edge_index": numbers.new_zeros(2, 0)}
    absent = [name for name in stand_ins if name not in others and (name == "x" or "adj_t" not in others)]
    graph = from_data(others.update({name: stand_ins[name] for name in absent}), cuttable=False)
    return forms.with_form(graph, {"absent": absent} if absent else {}).with_nodes(**repeated)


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


def to_data(graph: Graph) -> Any:
    """The graph in the form that it came in, with its rows in their order."""
    if graph.is_collection:
        return to_batch(graph)
    data = _filled(HeteroData() if graph.is_hetero else Data(), graph, None)
    for store in data.node_stores:
        if forms.row_number_column(store) not in graph.nodes:  # It would pass for the graph's own.
            store.pop("n_id", None)
    return data


def to_batch(graph: Graph, split: str | None = "train") -> Any:
    """The graph as its loader would yield it: from PyG's DataLoader, with ``batch``, ``ptr`` and ``num_graphs``.

    Args:
        graph: Any cut of a graph that :func:`from_data` or :func:`from_graphs` has read.
        split: If the loader was a sampler, this split's nodes come first, as the seeds. With None, all are seeds.
    """
    is_sampled = forms.form_of(graph).get("seeds")
    return _filled(HeteroData() if graph.is_hetero else Data() if is_sampled else Batch(_base_cls=Data), graph, split)


def overwrite(batch: Any, graph: Graph, split: str | None = "train") -> Callable[[], None]:
    """Make ``batch`` hold ``graph`` and nothing else, since hooks cannot replace a batch. Returns the undo."""
    original = dict(vars(batch))
    vars(batch).update(vars(emptied := copy.copy(batch)))
    for store in emptied.stores:
        store._parent = batch
        store.clear()
    _filled(batch, graph, split)
    return lambda: vars(batch).update(original)


def replace_inputs(batch: Any, graph: Graph) -> Callable[[], None]:
    """Give ``batch`` the features and edges of ``graph``, which has the same nodes. Returns the undo."""
    names = {"x", FULL_DEGREE, "edge_index", "adj_t", *graph.edges}
    if graph.is_hetero:
        written = to_batch(graph, None)
        changes = [(batch[kind], written[kind].to_dict()) for kind in written.edge_types]
        changes += [(batch[kind], {"x": x}) for kind, x in written.x_dict.items()]
    else:
        values = graph.nodes | graph.edges | {"edge_index": graph.edge_index}
        values = to_batch(graph, None).to_dict() if forms.FORM in graph.constants else values
        changes = [(batch._store, {name: values[name] for name in names if name in values and name in batch})]
    originals = [(store, {name: store[name] for name in new}) for store, new in changes]

    def apply(updates: list[Any]) -> None:
        for store, new in updates:
            store.update(new)

    apply(changes)
    return lambda: apply(originals)


def _filled(data: Any, graph: Graph, split: str | None) -> Any:
    form = forms.form_of(graph)
    graph, pairs = forms.without_pairs(graph)
    graph = forms.in_written_order(graph, form, split)
    if graph.is_hetero:
        fill_hetero(data, graph, split)
        return data
    groups = {"node": graph.nodes, "edge": graph.edges, "constant": graph.constants}
    starts, numbers = graph.edge_index.new_zeros(1), graph.edge_index.new_zeros(graph.num_nodes)
    if graph.is_collection:
        starts, numbers = graph.first_rows, graph.units
        groups["node"] = {k: v for k, v in graph.nodes.items() if not k.startswith((OF_GRAPH, GRAPH_NUMBER, "node_id"))}
        groups["graph"] = graph_attributes(graph)
    values = {name: value for columns in groups.values() for name, value in columns.items()}
    values |= {"edge_index": graph.edge_index, **pairs}
    if form:
        forms.write_splits(values, form, graph.num_nodes, split, numbers.device)
        forms.write_matrices(values, form, graph.num_nodes)
    data.update(_nested(values))
    setattr(data._store, _KINDS, {name: kind for kind, columns in groups.items() for name in columns})
    if isinstance(data, Batch):
        data.batch, data._num_graphs = numbers, len(starts)
        data.ptr = torch.cat([starts, starts.new_full((1,), graph.num_nodes)])
    return data


def _flattened(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    parts = (
        _flattened(v, f"{prefix}{k}{_INSIDE}") if isinstance(v, dict) else {f"{prefix}{k}": v}
        for k, v in values.items()
    )
    return {name: value for part in parts for name, value in part.items()}


def _nested(values: dict[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for name, value in values.items():
        *outer, key = name.split(_INSIDE)
        reduce(lambda inner, each: inner.setdefault(each, {}), outer, nested)[key] = value
    return nested


def _length(value: Any) -> int | None:
    if isinstance(value, Tensor):
        return len(value) if value.dim() else None
    return len(value) if isinstance(value, list | tuple) else None


def _kind(name: str, value: Any, num_nodes: int, num_edges: int) -> str:
    length = _length(value)
    if name in _NODE_NAMES or (name.endswith("_mask") and "edge" not in name):
        require(length == num_nodes, f"`{name}` has {length} rows, but `x` has {num_nodes}. Give it one per node.")
        return "node"
    # By PyG's convention an attribute called *index* holds row numbers, which a cut would silently invalidate.
    if "index" in name or name == "input_id":
        return "constant"
    if length == num_edges and (length != num_nodes or "edge" in name):
        return "edge"
    if isinstance(value, Tensor) and value.layout != torch.strided:
        return "constant"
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
