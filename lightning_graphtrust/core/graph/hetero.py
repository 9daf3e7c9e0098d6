"""A heterogeneous graph as one flat graph, for predictions about one type of node.

The labelled type has the number 0, and keeps the names of its attributes. Any other attribute is named after its
type, and is blank in the other rows. The features share ``x``, padded with zeros. An id reads ``type:id``.
"""

import json
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from lightning_graphtrust.core.graph import forms
from lightning_graphtrust.core.graph.container import (
    EDGE_TYPE,
    MASKS,
    NODE_TYPE,
    SEED,
    Column,
    Graph,
    as_text,
    take_rows,
)
from lightning_graphtrust.errors import require

_IDS = "graphtrust_id"  # On the stores that we write, since their rows are no longer the original ones.
_SHARED = ("y", SEED, *MASKS)
_BOOKKEEPING = ("num_nodes", "_num_nodes", "batch", "ptr", "edge_index")
_OF_BATCH = ("input_id", "batch_size", "num_sampled_nodes", "num_sampled_edges")


def from_hetero(data: HeteroData, labelled: str | None = None) -> Graph:
    """Flatten it. ``labelled`` is the type that gets predictions; by default, the one that has ``y``.

    >>> data = HeteroData(paper={"x": torch.ones(2, 3), "y": torch.tensor([0, 1])}, author={"x": torch.ones(1, 2)})
    >>> from_hetero(data).ids
    ['paper:0', 'paper:1', 'author:0']
    """
    require(getattr(data, "num_graphs", 1) == 1, "Several heterogeneous graphs in one batch are not supported.")
    constants = _values(data, data._global_store)
    form = json.loads(constants.pop(forms.FORM, "{}"))
    labelled = labelled or form.get("labelled") or _labelled_type(data)
    types = [labelled, *(name for name in data.node_types if name != labelled)]
    sizes = [data[name].num_nodes or 0 for name in types]
    starts, total = dict(zip(types, accumulate(sizes, initial=0), strict=False)), sum(sizes)
    form |= {"labelled": labelled, "node_types": data.node_types, "edge_types": data.edge_types, "widths": {}}
    nodes: dict[str, Column] = {}
    features: list[tuple[int, Tensor]] = []
    ids: list[str] = []
    for name, size in zip(types, sizes, strict=True):
        values = _values(data, data[name])
        if name == labelled:
            forms.read_splits(values, form, size)
        own = as_text(values.get("node_id", values.get("n_id", range(size))))
        ids += values.pop(_IDS, None) or [f"{name}:{each}" for each in own]
        x = values.get("x")
        if isinstance(x, Tensor) and x.dim() == 2 and x.is_floating_point():
            form["widths"][name] = [x.size(1), str(x.dtype).removeprefix("torch.")]
            features.append((starts[name], values.pop("x").to_dense()))
        for key, value in values.items():
            if key not in _OF_BATCH:
                column = _column(f"{name}.{key}", value, size, starts[name], total)
                nodes[key if name == labelled and key in _SHARED else f"{name}.{key}"] = column
    require(features, "No type of node has features. Give at least one an `x` of floats.")
    finest = max((part for _, part in features), key=lambda part: part.element_size())
    x = finest.new_zeros(total, max(part.size(1) for _, part in features))
    for start, part in features:
        x[start : start + len(part), : part.size(1)] = part
    numbers = torch.arange(len(types)).repeat_interleave(torch.tensor(sizes)).to(x.device)
    if isinstance(y := nodes.get("y"), Tensor) and y.dtype.is_signed:
        y[numbers > 0] = -1
    edge_index, edges = _flat_edges(data, starts, x.device)
    return forms.with_form(
        Graph(edge_index, nodes | {"x": x, "node_id": ids, NODE_TYPE: numbers}, edges, constants), form
    )


def fill_hetero(data: HeteroData, graph: Graph, split: str | None) -> None:
    """Write a flat graph into an empty HeteroData."""
    form, numbers = forms.form_of(graph), graph.tensor(NODE_TYPE)
    position, types = torch.zeros_like(numbers), _numbered_types(form)
    for name in form["node_types"]:
        rows = (numbers == types.index(name)).nonzero().view(-1)
        position[rows] = torch.arange(len(rows), device=rows.device)
        wanted = {key: key for key in _SHARED if name == form["labelled"]} | {"node_id": _IDS}
        values = _restored(graph.nodes, name, rows, wanted)
        if name in form["widths"]:
            width, dtype = form["widths"][name]
            x = graph.x[:, :width].index_select(0, rows)
            is_mixed = any(other != dtype for _, other in form["widths"].values())
            values["x"] = x.to(getattr(torch, dtype)) if is_mixed else x
        else:
            values["num_nodes"] = len(rows)
        if name == form["labelled"]:
            forms.write_splits(values, form, len(rows), split, rows.device)
        data[name].update(values)
    for number, kind in enumerate(map(tuple, form["edge_types"])):
        entries = torch.as_tensor(graph.edges[EDGE_TYPE] == number).nonzero().view(-1)
        data[kind].update(_restored(graph.edges, "__".join(kind), entries, {}))
        data[kind].edge_index = position[graph.edge_index[:, entries]]
    data._global_store.update(graph.constants)


def edge_type_ends(graph: Graph) -> Tensor:
    """``[edge types, 2]``: the numbers of the node types that each joins."""
    form = forms.form_of(graph)
    types = _numbered_types(form)
    return (
        torch.tensor([[types.index(kind[0]), types.index(kind[2])] for kind in form["edge_types"]]).long().view(-1, 2)
    )


def with_neighbours(graph: Graph, mask: Tensor) -> Tensor:
    """The mask, widened by its nodes' neighbours of the unlabelled types."""
    ends = graph.edge_index[:, mask[graph.edge_index].any(0)].reshape(-1)
    return mask | (torch.zeros_like(mask).index_fill(0, ends, True) & (graph.tensor(NODE_TYPE) > 0))


def neighbourhoods(graph: Graph, rows: Tensor, groups: Tensor) -> tuple[Graph, Tensor]:
    """Unconnected subgraphs: each group of labelled ``rows``, with its own copies of its neighbours of other types.

    Returns them as one graph, which starts with ``rows``, and the group of each of its nodes. Only the edges that
    touch a group's labelled nodes are kept.
    """
    n, device = graph.num_nodes, rows.device
    group = torch.full((n,), -1, device=device).index_put((rows,), groups)
    place = torch.full((n,), -1, device=device).index_put((rows,), torch.arange(len(rows), device=device))
    at_ends, is_other = group[graph.edge_index], (graph.tensor(NODE_TYPE) > 0)[graph.edge_index]
    owner = at_ends.amax(0)
    entries = ((owner >= 0) & ((at_ends == owner) | is_other).all(0)).nonzero().view(-1)
    ends, is_other = graph.edge_index[:, entries], is_other[:, entries]
    copies, numbers = (owner[entries] * n + ends)[is_other].unique(return_inverse=True)
    edge_index = place[ends].masked_scatter(is_other, len(rows) + numbers)
    return graph.take(torch.cat([rows, copies % n]), entries, edge_index), torch.cat([groups, copies // n])


def _labelled_type(data: HeteroData) -> str:
    found = [name for name in data.node_types if "y" in data[name]]
    found = [name for name in found if any("train" in key for key in data[name])] or found
    links = any("edge_label_index" in store for store in data.edge_stores)
    require(not links, "Link prediction on a heterogeneous graph is not supported. Use data.to_homogeneous().")
    require(len(found) == 1, f"Exactly one type of node must have labels in `y`, but {len(found)} have.")
    return found[0]


def _numbered_types(form: forms.Form) -> list[str]:
    return [form["labelled"], *(name for name in form["node_types"] if name != form["labelled"])]


def _values(data: HeteroData, store: Any) -> forms.Values:
    return {name: forms.plain(data, value) for name, value in store.items() if name not in _BOOKKEEPING}


def _column(name: str, value: Any, size: int, start: int, total: int) -> Column:
    has_rows = isinstance(value, list | tuple) or (isinstance(value, Tensor) and value.dim() and not value.is_sparse)
    require(
        has_rows and len(value) == size,
        f"`{name}` lacks one row for each of its {size} nodes or edges, so it cannot be cut. Delete it.",
    )
    return forms.padded(value, start, total - start - size)


def _flat_edges(data: HeteroData, starts: dict[str, int], device: torch.device) -> tuple[Tensor, dict[str, Column]]:
    require(all("edge_index" in store for store in data.edge_stores), "Each type of edge needs an `edge_index`.")
    sizes = [data[kind].edge_index.size(1) for kind in data.edge_types]
    numbers = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes, dtype=torch.long)).to(device)
    edges: dict[str, Column] = {EDGE_TYPE: numbers}
    parts = [numbers.new_zeros(2, 0)]
    for kind, size, start in zip(data.edge_types, sizes, accumulate(sizes, initial=0), strict=False):
        ends, limits = data[kind].edge_index, [[data[kind[0]].num_nodes], [data[kind[2]].num_nodes]]
        require(
            ((ends >= 0) & (ends < ends.new_tensor(limits))).all(), f"The edges {kind} name rows that do not exist."
        )
        parts.append(ends + ends.new_tensor([[starts[kind[0]]], [starts[kind[2]]]]))
        for key, value in _values(data, data[kind]).items():
            if key not in _OF_BATCH:
                name = f"{'__'.join(kind)}.{key}"
                edges[name] = _column(name, value, size, start, len(numbers))
    return torch.cat(parts, 1), edges


def _restored(columns: dict[str, Column], prefix: str, rows: Tensor, shared: dict[str, str]) -> forms.Values:
    """These rows of one type's columns, under their own names."""
    names = {name: name.removeprefix(f"{prefix}.") for name in columns if name.startswith(f"{prefix}.")} | shared
    return {own: take_rows(columns[name], rows) for name, own in names.items() if name in columns}
