"""The other forms in which PyG projects hold features, edges, splits and links, read into ours and written back.

A graph's *form* is JSON text among its constants, so it follows every cut and is stored with the graph. The readers
and writers change a dictionary of attributes in place.
"""

import json
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch

from lightning_graphtrust.core.graph.container import PAIR, SEED, SPLITS, Graph
from lightning_graphtrust.errors import require

FORM = "graphtrust_form"
Form = dict[str, Any]
Values = dict[str, Any]

_SPELLINGS = ("{}_mask", "{}_idx", "{}_index", "{}_indices", "{}_nodes", "idx_{}")
_SIGNED_PAIRS = (("pos_edge_label_index", "pos_edge_label"), ("neg_edge_label_index", "neg_edge_label"))
_OWN_MASK = "own_train_mask"  # In link prediction, the nodes' own split, which means nothing to us.


def form_of(graph: Graph) -> Form:
    return json.loads(graph.constants.get(FORM, "{}"))


def with_form(graph: Graph, form: Form) -> Graph:
    """With these entries added to its form."""
    merged = form_of(graph) | form
    return replace(graph, constants=graph.constants | {FORM: json.dumps(merged, sort_keys=True)}) if merged else graph


def row_number_column(store: Any) -> str:
    """The name that a PyG node store's ``n_id`` has in our graph."""
    return "n_id" if store._key is None else f"{store._key}.n_id"


def formless(graph: Graph) -> Graph:
    """For our own networks, which take every graph in our form."""
    if FORM not in graph.constants:
        return graph
    return replace(without_pairs(graph)[0], constants={k: v for k, v in graph.constants.items() if k != FORM})


def plain(data: object, value: Any) -> Any:
    """An attribute as a tensor, a list or a single value. PyG's Batch wraps whatever is not a tensor in a list."""
    if isinstance(data, Batch) and isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiub":
        return torch.tensor(value)
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def read_features(values: Values, form: Form) -> None:
    """Sparse features of any layout become COO."""
    x = values.get("x")
    if isinstance(x, Tensor) and x.layout != torch.strided:
        require(x.dim() == x.sparse_dim() == 2, "Sparse features must be a matrix of shape [nodes, features].")
        if not x.is_sparse:
            form["x"] = _layout_name(x)
        values["x"] = x.to_sparse_coo().coalesce()


def read_adjacency(values: Values, form: Form) -> None:
    """``adj_t``, whose rows are the targets, becomes ``edge_index``. If it contradicts one, it stays as it is."""
    adjacency, given, given_weights = (values.get(name) for name in ("adj_t", "edge_index", "edge_weight"))
    if not isinstance(adjacency, Tensor) or adjacency.layout == torch.strided:
        require(
            adjacency is None or given is not None,
            "`adj_t` must be one of torch's sparse tensors. Use ToSparseTensor(layout=torch.sparse_csr).",
        )
        return
    entries = adjacency.to_sparse_coo().coalesce()
    edge_index, weights = entries.indices().flip(0), entries.values()
    is_weighted = bool((weights != 1).any())
    if (given is not None and not torch.equal(given, edge_index)) or (
        is_weighted and given_weights is not None and not torch.equal(given_weights, weights)
    ):
        return
    del values["adj_t"]
    also = [name for name in ("edge_index", "edge_weight") if name in values]
    form["adj_t"] = {"layout": _layout_name(adjacency), "weighted": is_weighted, "also": also}
    values |= {"edge_index": edge_index} | ({"edge_weight": weights} if is_weighted else {})


def read_splits(values: Values, form: Form, num_nodes: int) -> None:
    """Splits held as row numbers, or under another name, become masks. The seeds of a sampled batch are marked."""
    for name in values.keys() & form.get("columns", ()):
        values[name] = values[name][:, 0]
    for split in SPLITS:
        own, words = f"{split}_mask", (split, "valid") if split == "val" else (split,)
        for name in (spelling.format(word) for word in words for spelling in _SPELLINGS):
            mask = _as_mask(values.get(name), num_nodes)
            if mask is None or (name == own and mask is values[name]):
                continue
            other = values.get(own) if name != own else None
            if other is None or (isinstance(other, Tensor) and torch.equal(other, mask)):
                form.setdefault("splits", {})[name] = [own, _spelling(values.pop(name), num_nodes)]
                values[own] = mask
    if "input_id" in values and "batch_size" in values and ("n_id" in values or form.get("seeds")):
        if "n_id" in values:
            values.setdefault("node_id", values["n_id"])
        if form.get("seeds"):
            del values["input_id"], values["batch_size"]
        else:
            values[SEED] = torch.arange(num_nodes, device=values["n_id"].device) < values["batch_size"]


def read_pairs(values: Values, form: Form) -> tuple[Tensor, Tensor] | None:
    """Take out the pairs of link prediction, with their labels."""
    if "edge_label_index" in values:
        pairs, labels = values.pop("edge_label_index"), values.pop("edge_label", None)
        form["pairs"] = "unlabelled" if labels is None else "labelled"
        return pairs, torch.ones(pairs.size(1), device=pairs.device) if labels is None else labels
    signed = [(values.pop(index), 1.0 - sign) for sign, (index, _) in enumerate(_SIGNED_PAIRS) if index in values]
    if not signed:
        return None
    form["pairs"] = "signed" if len(signed) > 1 else "positive"
    for _, label in _SIGNED_PAIRS:
        values.pop(label, None)
    labels = [torch.full((pairs.size(1),), label, device=pairs.device) for pairs, label in signed]
    return torch.cat([pairs for pairs, _ in signed], 1), torch.cat(labels)


def with_pairs(graph: Graph, pairs: Tensor, labels: Tensor) -> Graph:
    """The pairs as further, marked edges, so that whatever cuts or removes edges reaches them too."""
    require(len(labels) == pairs.size(1), "`edge_label` must have one row for each pair in `edge_label_index`.")
    edges = {name: padded(column, 0, len(labels)) for name, column in graph.edges.items()}
    edges["edge_label"] = padded(labels, graph.num_edges, 0)
    edges[PAIR] = padded(torch.ones(len(labels), dtype=torch.bool, device=pairs.device), graph.num_edges, 0)
    nodes = {_OWN_MASK if name == "train_mask" else name: column for name, column in graph.nodes.items()}
    nodes["train_mask"] = torch.ones(graph.num_nodes, dtype=torch.bool, device=pairs.device)
    return Graph(torch.cat([graph.edge_index, pairs], 1), nodes, edges, graph.constants)


def without_pairs(graph: Graph) -> tuple[Graph, Values]:
    """The graph that messages pass over, and its pairs as the attributes that they came from."""
    if PAIR not in graph.edges:
        return graph, {}
    is_pair, labels = (graph.edge_tensor(name) for name in (PAIR, "edge_label"))
    pairs, labels, spelling = graph.edge_index[:, is_pair], labels[is_pair], form_of(graph)["pairs"]
    values = {"edge_label_index": pairs} | ({"edge_label": labels} if spelling == "labelled" else {})
    if spelling in ("signed", "positive"):
        values = {}
        for number, (index, label) in enumerate(_SIGNED_PAIRS[: 1 + (spelling == "signed")]):
            chosen = (labels <= 0) == bool(number)
            values |= {index: pairs[:, chosen], label: labels[chosen]}
    rest = graph.keep_edges(~is_pair)
    edges = {name: column for name, column in rest.edges.items() if name not in (PAIR, "edge_label")}
    nodes = {"train_mask" if name == _OWN_MASK else name: c for name, c in rest.nodes.items() if name != "train_mask"}
    return replace(rest, nodes=nodes, edges=edges), values


def in_written_order(graph: Graph, form: Form, split: str | None) -> Graph:
    """With the split's nodes first if they are seeds, and the edges in the order of ``adj_t``."""
    if form.get("seeds") and f"{split}_mask" in graph.nodes:
        is_other = ~graph.mask(f"{split}_mask")
        graph = graph.subgraph(is_other.byte().argsort(stable=True)) if is_other.any() else graph
    if "adj_t" in form:
        graph = graph.keep_edges((graph.edge_index[1] * graph.num_nodes + graph.edge_index[0]).argsort(stable=True))
    return graph


def write_splits(values: Values, form: Form, num_nodes: int, split: str | None, device: torch.device) -> None:
    """Without a ``split``, every node is a seed."""
    values.pop(SEED, None)
    if form.get("seeds"):
        mask = values.get(f"{split}_mask")
        values["batch_size"] = num_nodes if mask is None else int(mask.sum())
        values["input_id"] = torch.arange(values["batch_size"], device=device)
        if split != "train":  # A training step must not learn from a node's place.
            values.setdefault("n_id", torch.arange(num_nodes, device=device))
    for name, (own, spelling) in form.get("splits", {}).items():
        if own in values:
            values[name] = (
                values[own].nonzero().view(-1) if spelling == "rows" else values[own].to(getattr(torch, spelling))
            )
    for name, count in form.get("columns", {}).items():  # Whichever column the module picks is the split.
        if name in values and values[name].dim() == 1:
            values[name] = values[name][:, None].repeat(1, count)


def write_matrices(values: Values, form: Form, num_nodes: int) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CS. tensor support")
        if "x" in form and values["x"].is_sparse:
            values["x"] = values["x"].to_sparse(layout=getattr(torch, form["x"]))
        if adjacency := form.get("adj_t"):
            entries = values["edge_index"]
            weights = (
                values["edge_weight"] if adjacency["weighted"] else torch.ones(entries.size(1), device=entries.device)
            )
            for name in {"edge_index", "edge_weight"} - set(adjacency["also"]):
                values.pop(name, None)
            shape = (num_nodes, num_nodes)
            matrix = torch.sparse_coo_tensor(entries.flip(0), weights, shape, check_invariants=False).coalesce()
            values["adj_t"] = matrix.to_sparse(layout=getattr(torch, adjacency["layout"]))
    for name in form.get("absent", ()):
        del values[name]
        values["num_nodes"] = num_nodes


def padded(column: Any, before: int, after: int) -> Any:
    """With so many blank rows around it."""
    if isinstance(column, Tensor):
        return torch.cat(
            [column.new_zeros(before, *column.shape[1:]), column, column.new_zeros(after, *column.shape[1:])]
        )
    return [""] * before + list(column) + [""] * after


def _layout_name(matrix: Tensor) -> str:
    return str(matrix.layout).removeprefix("torch.")


def _spelling(split: Tensor, num_nodes: int) -> str:
    """The type of a mask, which may be of zeros and ones, or else ``rows``."""
    is_mask = split.dtype == torch.bool or (len(split) == num_nodes > 2 and ((split == 0) | (split == 1)).all())
    return str(split.dtype).removeprefix("torch.") if is_mask else "rows"


def _as_mask(value: Any, num_nodes: int) -> Tensor | None:
    """None for anything but a mask or distinct row numbers."""
    if not isinstance(value, Tensor) or value.dim() != 1:
        return None
    if value.dtype == torch.bool:
        return value if len(value) == num_nodes else None
    if _spelling(value, num_nodes) != "rows":
        return value.bool()
    if value.dtype not in (torch.long, torch.int) or ((value < 0) | (value >= num_nodes)).any():
        return None
    mask = torch.zeros(num_nodes, dtype=torch.bool, device=value.device).index_fill(0, value.long(), True)
    return mask if mask.sum() == len(value) else None
