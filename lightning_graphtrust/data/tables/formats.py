"""Workbooks, graph files, JSON and arrays, each turned into rows by the library that knows the format."""

import csv
import io
import json
import re
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from lightning_graphtrust.data.tables.columns import listing, normal
from lightning_graphtrust.errors import GraphTrustError, require

Records = list[Any]  # One mapping per row, or one list per row.
_SHEETS = {"nodes": ("nodes", "node", "vertices"), "edges": ("edges", "edge", "links", "relationships")}


def workbook_text(content: bytes, origin: str, role: str) -> str:
    """As CSV, the only sheet with cells, or else the one that is named after the role."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        names = [name for name in book.sheet_names if normal(name) in _SHEETS.get(role, (role,))] or book.sheet_names
        sheets = {name: book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in names}
    except CalamineError as error:
        raise GraphTrustError(f"{origin} cannot be read as a workbook ({error}). Save the table as CSV.") from None
    filled = {name: rows for name, rows in sheets.items() if rows}
    require(len(filled) < 2, f"{origin} has the sheets {listing(filled)}. Name the one to read {role}.")
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell_text, row) for rows in filled.values() for row in rows)
    return text.getvalue()


def _cell_text(value: Any) -> Any:
    """A workbook holds every number as a float, and keeps 15 digits of it."""
    if isinstance(value, float) and value.is_integer():
        return int(value) if abs(value) < 1e15 else f"{value:.14e}"
    return value


def read_graph_file(content: bytes, text: str, origin: str) -> Any:
    """A GraphML or GEXF file as a NetworkX graph."""
    import networkx as nx

    root = re.search(r"<(graphml|gexf)\b", text)
    require(root, f"{origin} is XML, but neither GraphML nor GEXF. Save the table as CSV or Parquet.")
    require(len(re.findall(r"<graph[\s>]", text)) < 2, f"{origin} holds several graphs. Give each a file of its own.")
    try:
        if root and root[1] == "gexf":
            return nx.read_gexf(io.BytesIO(content))
        return nx.read_graphml(io.BytesIO(content), force_multigraph=True)
    except (nx.NetworkXError, SyntaxError, ValueError, KeyError, TypeError) as error:
        raise GraphTrustError(f"{origin} cannot be read as a graph, or is cut short: {error!r}") from None


def graph_records(graph: Any, role: str) -> Records:
    """The nodes or the edges of a NetworkX graph, with their attributes. Gephi's drawing settings are left out."""

    def attributes(values: dict[str, Any], defaults: str) -> dict[str, Any]:
        return {
            name: value
            for name, value in (graph.graph.get(defaults, {}) | values).items()
            if name not in ("viz", "spells")
        }

    if role != "edges":
        return [
            {"id": None} | attributes(values, "node_default") | {"id": str(node)}
            for node, values in graph.nodes(data=True)
        ]
    direction = {"~direction": "directed" if graph.is_directed() else "undirected"}
    return [
        attributes(values, "edge_default") | {"source": str(source), "target": str(target)} | direction
        for source, target, values in graph.edges(data=True)
    ]


def json_records(text: str, origin: str, role: str) -> Records:
    """From records, also one on each line; from a mapping of ids to values; or from NetworkX's node-link form."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            keys = sorted(key for key, _ in pairs)
            repeated = next(key for key, following in pairwise(keys) if key == following)
            raise GraphTrustError(f"{origin} has the key {repeated!r} twice. Keep one.")
        return found

    lines = [line for line in text.split("\n") if line.strip()]
    try:
        is_lines = all(line.startswith("{") and line.rstrip().endswith("}") for line in lines) and len(lines) > 1
        value = json.loads(f"[{','.join(lines)}]" if is_lines else text, object_pairs_hook=unique)
    except (ValueError, RecursionError) as error:
        raise GraphTrustError(f"{origin} is not valid JSON, or is cut short: {error}") from None
    if isinstance(value, dict) and isinstance(value.get("nodes"), list) and {"links", "edges"} & set(value):
        value = value.get("links", value.get("edges")) if role == "edges" else value["nodes"]
    elif isinstance(value, dict):
        require(role != "edges", f"{origin} is a JSON mapping. Give the edges as a list of pairs, or as CSV.")
        name = "label" if role == "labels" else "features"
        return [
            {"id": key} | (each | {"id": key} if isinstance(each, dict) else {name: each})
            for key, each in value.items()
        ]
    require(
        isinstance(value, list) and set(map(type, value)) in ({dict}, {list}),
        f"{origin} is JSON, but neither a list of rows nor a mapping from ids to values.",
    )
    return list(value)


def matrix_column(matrix: Any, origin: str) -> pa.Array:
    """One cell per row: a value, a list of numbers or, from a sparse matrix, a list of indices with their values."""
    if sparse.issparse(matrix):
        rows = sparse.csr_array(matrix, dtype=np.float32, copy=True)
        rows.check_format(full_check=True)  # SciPy's compiled code trusts the indices.
        rows.sum_duplicates()
        entries = pa.StructArray.from_arrays([rows.indices.astype(np.int64), rows.data], ["index", "value"])
        return pa.LargeListArray.from_arrays(rows.indptr.astype(np.int64), entries)
    require(matrix.ndim in (1, 2) and matrix.size, f"{origin} has the shape {matrix.shape}. Expected one row per node.")
    if matrix.ndim == 1 or matrix.shape[1] == 1:
        return pa.array(matrix.reshape(-1))
    return pa.FixedSizeListArray.from_arrays(matrix.astype(np.float32).reshape(-1), matrix.shape[1])
