"""Many graphs in one edge table, with a column that says which graph each edge belongs to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch_geometric.data import Data

from lightning_graphtrust.data.cleaning import clean_edges
from lightning_graphtrust.data.tables import Column, Dialect, IdIndex, Key, Table, read_ids, read_numbers, read_table
from lightning_graphtrust.data.tables.edges import _PAIRS, _find_ends
from lightning_graphtrust.data.tables.scope import refuse_totals
from lightning_graphtrust.errors import require

_GRAPH_NAMES, _NODE_NAMES = ("graph", "graph_id"), ("node", "id", "node_id")


@dataclass(frozen=True)
class GraphColumns:
    """Names or positions. The graph column has the same in both tables, and the last three are the node table's."""

    graph: Key | None = None
    source: Key | None = None
    target: Key | None = None
    weight: Key | None = None
    node: Key | None = None
    label: Key | None = None
    features: Sequence[Key] = ()


def read_graph_table(
    edges: Any, nodes: Any, columns: GraphColumns, edge_dialect: Dialect, node_dialect: Dialect
) -> tuple[list[Data], dict[str, int | str]]:
    """The graphs in order of appearance, with their edges in the listed direction, and what was merged or not read.

    Node ids need only be unique within a graph. Without ``nodes``, a graph's nodes are those that its edges name.
    """
    names = [columns.graph, columns.source, columns.target, columns.weight, *_GRAPH_NAMES, *np.ravel(_PAIRS)]
    table = read_table(edges, "edges", edge_dialect, names)
    graph = _column(table, columns.graph, _GRAPH_NAMES, "graph_column")
    weight = None if columns.weight is None else table.column(columns.weight, "weight_column")
    used = [graph, weight] if weight else [graph]
    ends = _find_ends(table, columns.source, columns.target, [column.position for column in used])
    keys = [_keys(graph, end) for end in ends]
    notes = table.describe("edges")
    if unread := [column.name for column in table.columns if column not in (*used, *ends) and not column.unnamed]:
        notes["edge columns not read"] = ", ".join(unread)

    attributes: dict[str, Any] = {}
    if nodes is None:
        require(columns.label is None and not columns.features, "Node labels and features need a table of nodes.")
        both = pa.concat_arrays(keys)
        listed = pc.unique(both)
        owners = pa.concat_arrays([read_ids(graph).combine_chunks()] * 2).take(pc.index_in(listed, both))
    else:
        listed, owners, attributes = _read_nodes(nodes, columns, node_dialect)
    require(len(listed), f"{table.origin} holds no graph.")
    ids = pc.unique(owners)
    owner = np.asarray(pc.index_in(owners, ids))
    order, sizes = np.argsort(owner, kind="stable"), np.bincount(owner)
    index = IdIndex(listed.take(order))
    rows = np.stack([index.rows(pa.chunked_array([side])) for side in keys])
    for end, side in zip(ends, rows, strict=True):
        end.refuse(side < 0, "is not a node of this row's graph in the node table.")
    weights = None
    if weight:
        weights = read_numbers(weight)
        if not (valid := (weights >= 0) & (weights <= np.finfo(np.float32).max)).all():
            row = int(valid.argmin())
            weight.fail(row, f"is not a weight for graph {graph.cells[row]}. It must be finite and not negative.")
    merged = clean_edges(rows, len(owner), weights, directed=True, self_loops=True)
    notes |= {name: count for name, count in merged.notes.items() if count}

    starts, graphs = np.concatenate([[0], sizes.cumsum()]), []
    bounds = np.searchsorted(merged.edge_index[0].numpy(), starts)
    for number, name in enumerate(ids.to_pylist()):
        own, entries = order[starts[number] : starts[number + 1]], slice(bounds[number], bounds[number + 1])
        data = Data(edge_index=merged.edge_index[:, entries] - starts[number], num_nodes=len(own), graph_id=name)
        data.edge_weight = None if merged.edge_weight is None else merged.edge_weight[entries]
        graphs.append(data.update({key: values[own] for key, values in attributes.items()}))
    return graphs, notes


def _read_nodes(source: Any, columns: GraphColumns, dialect: Dialect) -> tuple[pa.Array, pa.Array, dict[str, Any]]:
    names = [columns.graph, columns.node, columns.label, *columns.features, *_GRAPH_NAMES, *_NODE_NAMES]
    table = read_table(source, "nodes", dialect, names)
    graph = _column(table, columns.graph, _GRAPH_NAMES, "graph_column")
    node = _column(table, columns.node, _NODE_NAMES, "node_column")
    keys = _keys(graph, node)
    node.refuse(np.asarray(pc.index_in(keys, keys)) != np.arange(len(keys)), "is listed twice for its graph.")
    attributes: dict[str, Any] = {}
    if columns.label is not None:
        texts, codes = table.column(columns.label, "label_column").distinct()
        attributes["node_label"] = np.array(texts)[codes]
    if columns.features:
        values = [read_numbers(table.column(key, "feature_columns")) for key in columns.features]
        attributes["x"] = torch.from_numpy(np.column_stack(values))
    return keys, read_ids(graph).combine_chunks(), attributes


def _column(table: Table, key: Key | None, usual: Sequence[str], option: str) -> Column:
    column = table.column(next(filter(table.find, usual), usual[0]) if key is None else key, option)
    refuse_totals(column)
    return column


def _keys(graph: Column, node: Column) -> pa.Array:
    """One text per pair. The length in front keeps ("a", "bc") apart from ("ab", "c"), whatever the ids hold."""
    graphs = read_ids(graph)
    lengths = pc.binary_length(graphs).cast(pa.string())
    return pc.binary_join_element_wise(lengths, graphs, read_ids(node), ":").combine_chunks()
