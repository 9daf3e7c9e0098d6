"""Workbooks, graph files, JSON and arrays, each turned into rows by the library that knows the format."""

import csv
import io
import json
import re
import zipfile
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
from scipy import sparse

from lightning_graphtrust.data.tables.columns import listing, normal
from lightning_graphtrust.errors import GraphTrustError, require

Records = list[Any]  # One mapping per row, or one list per row.
_SHEETS = {"nodes": ("nodes", "node", "vertices"), "edges": ("edges", "edge", "links", "relationships")}
_WITHOUT_VALUE = re.compile(rb'<c [^>]*\bt="e"|</f>(<v ?/>|<v></v>)?</c>')  # An error, or a formula not yet computed.
_OWN_ID = "id attribute"


def workbook_text(content: bytes, origin: str, role: str) -> str:
    """As CSV, the only sheet with cells, or else the one that is named after the role."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        names = [name for name in book.sheet_names if normal(name) in _SHEETS.get(role, (role,))] or book.sheet_names
        sheets = {name: _cells(book.get_sheet_by_name(name)) for name in names}
    except CalamineError as error:
        raise GraphTrustError(f"{origin} cannot be read as a workbook ({error}). Save the table as CSV.") from None
    filled = {name: rows for name, rows in sheets.items() if rows}
    require(len(filled) < 2, f"{origin} has the sheets {listing(filled)}. Name the one to read {role}.")
    if role == "requests" and content.startswith(b"PK"):  # Such a cell is read as empty, and an empty row is skipped.
        with zipfile.ZipFile(io.BytesIO(content)) as book_parts:
            parts = (book_parts.read(name) for name in book_parts.namelist() if name.startswith("xl/worksheets/"))
            require(
                not any(map(_WITHOUT_VALUE.search, parts)),
                f"{origin} has a cell with an error such as #N/A, or a formula without its value, so a request could "
                "be lost. Mend the cell, or save the requests as CSV.",
            )
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell_text, row) for rows in filled.values() for row in rows)
    return text.getvalue()


def _cells(sheet: Any) -> list[list[Any]]:
    """Cells that are merged across rows hold their value for each of those rows."""
    from python_calamine import CalamineError

    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False)
    with suppress(CalamineError):  # The library does not know those of OpenDocument.
        for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
            for row in rows[top + 1 : bottom + 1]:
                row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _cell_text(value: Any) -> Any:
    """A workbook holds every number as a float, and keeps 15 digits of it."""
    if isinstance(value, float) and value.is_integer():
        return int(value) if abs(value) < 1e15 else f"{value:.14e}"
    return value


def read_graph_file(content: bytes, origin: str) -> Any:
    """A GraphML or GEXF file as a NetworkX graph. What NetworkX would merge or overwrite in silence is refused."""
    import networkx as nx

    try:
        root = ElementTree.fromstring(content)
        kind = root.tag.rpartition("}")[2]
        require(kind in ("graphml", "gexf"), f"{origin} is XML, but neither GraphML nor GEXF. Save the table as CSV.")
        require(len(root.findall(".//{*}graph")) < 2, f"{origin} holds several graphs. Give each a file of its own.")
        source = io.BytesIO(content)
        graph = nx.read_gexf(source) if kind == "gexf" else nx.read_graphml(source, force_multigraph=True)
    except (nx.NetworkXError, SyntaxError, ValueError, KeyError, TypeError) as error:
        raise GraphTrustError(f"{origin} cannot be read as a graph, or is cut short: {error!r}") from None

    listed, edges = [node.get("id") for node in root.iterfind(".//{*}node")], root.findall(".//{*}edge")
    _refuse_repeats(listed, origin, "node")
    require(graph.number_of_edges() >= len(edges), f"{origin} repeats an edge with its id. Give each edge its own id.")
    for owner in ("node", "edge"):
        keys = [key for key in root.iterfind("{*}key[@attr.name]") if key.get("for", "all") in (owner, "all")]
        require(
            all(key.get("for") == owner or key.find("{*}default") is None for key in keys),
            f'{origin} has a default for all kinds of element. Give its key for="node" or for="edge".',
        )
        titles = [each.get("title") for each in root.iterfind(f".//{{*}}attributes[@class='{owner}']/*")]
        captions = ["label"] * (kind == "gexf" and owner == "node")
        _refuse_repeats([*(key.get("attr.name") for key in keys), *titles, *captions], origin, f"{owner} attribute")
    graph.graph["~unlisted"] = graph.nodes - set(listed)  # NetworkX adds the ends of edges, which is up to the user.
    if kind == "gexf":
        graph.graph["~captions"] = ["label"]
        if any("weight" in edge.attrib for edge in edges):  # Gephi leaves out the weights that are 1.
            graph.graph["edge_default"].setdefault("weight", 1.0)
    return graph


def graph_records(graph: Any, role: str) -> tuple[Records, list[str]]:
    """The nodes or the edges of a NetworkX graph with their attributes, and those of them that only name a node.

    Gephi's drawing settings are left out.
    """

    def attributes(values: dict[str, Any], defaults: str) -> dict[str, Any]:
        return {
            _OWN_ID if name == "id" and role != "edges" else name: value
            for name, value in (graph.graph.get(defaults, {}) | values).items()
            if name not in ("viz", "spells")
        }

    if role != "edges":
        nodes = (each for each in graph.nodes(data=True) if each[0] not in graph.graph.get("~unlisted", ()))
        records = [{"id": str(node)} | attributes(values, "node_default") for node, values in nodes]
        return records, [_OWN_ID, *graph.graph.get("~captions", ())]
    direction = {"~direction": "directed" if graph.is_directed() else "undirected"}
    return [
        attributes(values, "edge_default") | {"source": str(source), "target": str(target)} | direction
        for source, target, values in graph.edges(data=True)
    ], []


def _refuse_repeats(names: Iterable[str | None], origin: str, kind: str) -> None:
    for name, count in Counter(names).most_common(1):
        require(count == 1, f"{origin} has the {kind} {name!r} twice. Keep one, or rename the other.")


def json_records(text: str, origin: str, role: str) -> Records:
    """From records, also one on each line; from a mapping of ids to values; or from NetworkX's node-link form."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            _refuse_repeats((key for key, _ in pairs), origin, "key")
        return found

    lines = [line for line in re.split("[\r\n]", text) if line.strip()]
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
