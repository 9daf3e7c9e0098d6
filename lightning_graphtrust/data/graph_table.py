"""Many graphs in one edge table, with a column that says which graph each edge belongs to."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch_geometric.data import Data

from lightning_graphtrust.data.cleaning import CleanEdges, clean_edges, occurred
from lightning_graphtrust.data.tables.columns import Column, Dialect, Key, Table
from lightning_graphtrust.data.tables.edges import read_edges
from lightning_graphtrust.data.tables.ids import IdIndex, read_ids
from lightning_graphtrust.data.tables.numbers import read_numbers
from lightning_graphtrust.data.tables.reader import read_table
from lightning_graphtrust.data.tables.scope import refuse_totals
from lightning_graphtrust.errors import require

_GRAPH_NAMES, _NODE_NAMES = ("graph", "graph_id"), ("node", "id", "node_id")
_LARGEST_WEIGHT = float(np.finfo(np.float32).max)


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


class GraphTable(NamedTuple):
    """The graphs in order of appearance, the names of the columns of ``x``, and what was merged or not read."""

    graphs: list[Data]
    feature_names: list[str]
    notes: dict[str, int | str]


class _Nodes(NamedTuple):
    """A node is a pair of a graph's number and an id's, packed into one key, since ids recur in other graphs."""

    graphs: IdIndex
    ids: IdIndex
    keys: np.ndarray
    attributes: dict[str, Any]
    feature_names: list[str]
    notes: dict[str, int | str]


def read_graph_table(
    edges: Any, nodes: Any, columns: GraphColumns, edge_dialect: Dialect, node_dialect: Dialect, simplify: bool = False
) -> GraphTable:
    """Each row is an undirected edge. Without ``nodes``, a graph's nodes are those that its edges name.

    Node ids need only be unique within a graph. ``simplify`` drops self-loops, and gives an edge that is listed with
    several weights their mean.
    """
    require(
        nodes is not None or (columns.label is None and not columns.features),
        "Node labels and features need a table of nodes.",
    )
    listed = None if nodes is None else _read_nodes(nodes, columns, node_dialect)
    ids = listed.ids if listed else IdIndex([])
    # The known ids tell a record from a header, so that how one row is read does not depend on the others.
    found = read_edges(
        edges,
        ids,
        source_column=columns.source,
        target_column=columns.target,
        other_columns=[columns.weight, *(_GRAPH_NAMES if columns.graph is None else [columns.graph])],
        unlisted="add",
        dialect=edge_dialect,
    )
    table = found.table
    graph = _column(table, columns.graph, _GRAPH_NAMES, "graph_column")
    require(graph.position not in found.ends, f"The {graph} cannot hold both the graph and an end of its edges.")
    graph_ids = read_ids(graph)
    graphs = listed.graphs if listed else IdIndex.of_distinct(graph_ids)
    require(len(graphs), f"{table.origin} holds no graph.")
    _refuse_mistaken_header(graph, graphs, edge_dialect, "edges_header")
    _refuse_lookalikes(graphs)
    owner = graphs.rows(graph_ids)
    _refuse_unknown(graph, owner, graphs, "graph", "is not a graph of the node table.")
    keys = _keys(owner, found.index)
    known = listed.keys if listed else np.unique(keys)
    order = np.argsort(_owners(known), kind="stable")
    index = _positions(known[order], keys)
    for position, side in zip(found.ends, index, strict=True):
        _refuse_unknown(
            table.columns[position], side, ids, "node", "is not a node of this row's graph in the node table."
        )
    weight = None if columns.weight is None else table.column(columns.weight, "weight_column")
    cleaned = _cleaned(index, len(known), graph, weight, simplify)

    notes = (listed.notes if listed else {}) | table.describe("edges")
    used = [*found.ends, graph.position, weight.position if weight else None]
    if unread := [column.name for column in table.columns if column.position not in used and not column.unnamed]:
        notes["edge columns not read"] = ", ".join(unread)
    notes |= occurred(cleaned.notes)

    starts, result = np.concatenate([[0], np.bincount(_owners(known)).cumsum()]), []
    bounds = np.searchsorted(cleaned.edge_index[0].numpy(), starts)
    for number, name in enumerate(graphs.ids.to_pylist()):
        own, entries = order[starts[number] : starts[number + 1]], slice(bounds[number], bounds[number + 1])
        data = Data(edge_index=cleaned.edge_index[:, entries] - starts[number], num_nodes=len(own), graph_id=name)
        data.edge_weight = None if cleaned.edge_weight is None else cleaned.edge_weight[entries]
        result.append(data.update({key: values[own] for key, values in listed.attributes.items()}) if listed else data)
    return GraphTable(result, listed.feature_names if listed else [], notes)


def _read_nodes(source: Any, columns: GraphColumns, dialect: Dialect) -> _Nodes:
    names = [columns.graph, columns.node, columns.label, *columns.features, *_GRAPH_NAMES, *_NODE_NAMES]
    table = read_table(source, "nodes", dialect, names)
    require(len(table), f"{table.origin} holds no node.")
    graph = _column(table, columns.graph, _GRAPH_NAMES, "graph_column")
    node = _column(table, columns.node, _NODE_NAMES, "node_column")
    (graphs, owner), (ids, numbers) = _numbered(read_ids(graph)), _numbered(read_ids(node))
    _refuse_mistaken_header(graph, graphs, dialect, "nodes_header")
    keys = _keys(owner, numbers)
    node.refuse(_positions(keys, keys) != np.arange(len(keys)), "is listed twice for its graph.")
    attributes: dict[str, Any] = {}
    if columns.label is not None:
        texts, codes = table.column(columns.label, "label_column").distinct()
        attributes["node_label"] = np.array(texts)[codes]
    features = [table.column(key, "feature_columns") for key in columns.features]
    if features:
        values = [_numbers(column, graph, -np.inf, np.inf, "must be a finite number") for column in features]
        attributes["x"] = torch.from_numpy(np.column_stack(values))
    return _Nodes(graphs, ids, keys, attributes, [column.name for column in features], table.describe("nodes"))


def _cleaned(index: np.ndarray, size: int, graph: Column, weight: Column | None, simplify: bool) -> CleanEdges:
    if weight is None:
        return clean_edges(index, size, self_loops=not simplify)
    weights = _numbers(weight, graph, 0, _LARGEST_WEIGHT, "must be a finite weight that is not negative")
    cleaned = clean_edges(index, size, weights, self_loops=not simplify)
    if not simplify:
        merged = np.asarray(cleaned.edge_weight)[np.searchsorted(_keys(*cleaned.edge_index.numpy()), _keys(*index))]
        if (differs := ~np.isclose(merged, weights.astype(np.float32), rtol=1e-6, atol=0)).any():
            row = int(differs.argmax())
            weight.fail(
                row,
                f"is not the only weight of this edge of graph {graph.cells[row]}, so the edge is directed or "
                "repeated. List it once, or give --simplify to take the mean.",
            )
    return cleaned


def _numbers(column: Column, graph: Column, least: float, most: float, rule: str) -> np.ndarray:
    values = read_numbers(column)
    if not (valid := np.isfinite(values) & (values >= least) & (values <= most)).all():
        row = int(valid.argmin())
        column.fail(row, f"in graph {graph.cells[row]} {rule}.", int((~valid).sum()) - 1)
    return values


def _column(table: Table, key: Key | None, usual: Sequence[str], option: str) -> Column:
    column = table.column(next(filter(table.find, usual), usual[0]) if key is None else key, option)
    if len(table):
        refuse_totals(column)
    return column


def _refuse_mistaken_header(graph: Column, graphs: IdIndex, given: Dialect, option: str) -> None:
    """A record with nodes called u and v, say, looks like a header, and the records above it like a title."""
    table = graph.table
    require(
        given.header is not None
        or not (table.dialect.header and table.dialect.delimiter)
        or graphs.rows(pa.chunked_array([[graph.name]]))[0] < 0,
        f"In {table.origin}, {', '.join(table.names)} could be a header or a record of graph "
        f"{graph.name}. Give --{option} or --no-{option}.",
    )


def _refuse_unknown(column: Column, rows: np.ndarray, known: IdIndex, kind: str, problem: str) -> None:
    if (unknown := rows < 0).any():
        missing = read_ids(column)[int(unknown.argmax())].as_py()
        column.refuse(unknown, problem + ("" if missing in known.ids.to_pylist() else known.hint(missing, kind)))


def _refuse_lookalikes(graphs: IdIndex) -> None:
    seen: dict[str, str] = {}
    for name in graphs.ids.to_pylist():
        other = seen.setdefault(_plain(name), name)
        require(other == name, f"The graphs {other!a} and {name!a} look alike. Spell them the same, or rename one.")


def _plain(name: str) -> str:
    """Without what a spreadsheet or a web page changes: the form of accents and spaces, and a point after a number."""
    return unicodedata.normalize("NFKC", name).removesuffix(".0")


def _numbered(ids: pa.ChunkedArray) -> tuple[IdIndex, np.ndarray]:
    index = IdIndex.of_distinct(ids)
    return index, index.rows(ids)


def _keys(owners: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    return owners << 32 | numbers


def _owners(keys: np.ndarray) -> np.ndarray:
    return keys >> 32


def _positions(known: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Where each key first occurs in ``known``, or -1."""
    found = pc.fill_null(pc.index_in(pa.array(keys.ravel()), pa.array(known)), -1)
    return np.asarray(found).astype(np.int64).reshape(keys.shape)
