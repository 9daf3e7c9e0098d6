"""A table of deletion requests."""

from typing import Any

import numpy as np

from lightning_graphtrust.data.tables.columns import Column, Dialect, Table, listing, normal
from lightning_graphtrust.data.tables.ids import read_ids
from lightning_graphtrust.data.tables.reader import read_table
from lightning_graphtrust.errors import GraphTrustError, require

_COLUMNS = ("kind", "id", "other")
_IDS = ("id", "node id")
_KINDS = {name: f"{kind}s" for kind in ("node", "edge", "feature", "graph") for name in (kind, f"{kind}s")}


def read_requests(source: Any) -> dict[str, list[Any]]:
    """The arguments of ``ShardedUnlearning.forget``, from a CSV or Parquet file or a DataFrame.

    The columns are ``kind`` (node, edge, feature or graph), ``id``, and ``other`` for an edge's second end. Further
    columns are ignored. A table of one column lists nodes.
    """
    table = _read(source)
    require(len(table), f"{table.origin} holds no request.")
    for first, *rest in table.titles:  # Excel's sep= line, and a sentence above a header, cannot be requests.
        could_ask = normal(first) in _IDS or normal(first).partition(" ")[0] in _KINDS or any(map(str.isdigit, first))
        is_sentence = table.dialect.header and " " in first and not could_ask
        require(
            (is_sentence or first == "sep=") and not any(rest),
            f"{table.origin}: {listing([first, *rest])} does not fit the columns below it, and would be skipped. Mend "
            "or delete the row.",
        )
    require(
        table.notes.get("title and comment rows skipped", 0) == len(table.titles),
        f"{table.origin} has a row that starts with # or % and does not fit the table, so it would be skipped. Delete "
        "it if it is a comment. Otherwise give it one cell per column, with quotes around those that hold a delimiter.",
    )
    kind = _kind_column(table)
    for column in table.columns[len(_COLUMNS) if kind and not table.dialect.header else 1 :]:
        if column.unnamed or (kind and not table.dialect.header):
            column.refuse(np.array(column.text().to_pylist()) != "", "is in a column without a name. Name or empty it.")
    if kind is None:
        return {"nodes": _listed_nodes(table), "edges": [], "features": []}

    names, codes = kind.distinct()
    kinds = np.array([_KINDS.get(normal(name), "") for name in names])[codes]
    kind.refuse(kinds == "", "is not node, edge or feature, nor graph.")
    ids, other = np.array(read_ids(_column(table, "id")).to_pylist(), dtype=object), _find(table, "other")
    if other:
        given = np.array(other.text().to_pylist()) != ""
        other.refuse(given & (kinds != "edges"), "is a second id, which only an edge has.")
    edges = table.take(kinds == "edges")
    ends = read_ids(_column(edges, "other")).to_pylist() if len(edges) else []
    return {
        "nodes": list(ids[kinds == "nodes"]),
        "edges": list(zip(ids[kinds == "edges"], ends, strict=True)),
        "features": list(ids[kinds == "features"]),
    } | ({"graphs": list(ids[kinds == "graphs"])} if "graphs" in kinds else {})


def _listed_nodes(table: Table) -> list[str]:
    """A deletion cannot be undone, so a table that might mean something else is not taken for a list of nodes."""
    filled = [column for column in table.columns if not column.unnamed and any(column.distinct()[0])]
    require(
        len(filled) == 1 and _KINDS.get(normal(filled[0].name), "nodes") == "nodes",
        f"{table.origin} has the columns {listing(table.names)}. Give it one column of node ids, or "
        "the columns kind (node, edge or feature), id, and other (an edge's second end).",
    )
    ids: list[str] = read_ids(filled[0]).to_pylist()
    require(
        table.dialect.header or len(ids) == 1 or ids[0] != "0",
        f"{table.origin} starts with 0, which may be a node or the header that pandas gives an unnamed column. Put "
        "the header id on the first line.",
    )
    require(
        table.dialect.header or set(_IDS).isdisjoint(map(normal, ids)),
        f"{table.origin} seems to have its header below {ids[0]!r}, and both would be taken for nodes. Put the header "
        "id on the first line.",
    )
    return ids


def _read(source: Any) -> Table:
    """Spaces separate columns only beside a kind. Otherwise they belong to the one id on each line."""
    try:
        table = read_table(source, "requests", names=_COLUMNS + _IDS, is_record=_is_record)
        if table.dialect.delimiter != " " or _kind_column(table):
            return table
    except GraphTrustError:  # A header of one word, above ids of several?
        lines = read_table(source, "requests", Dialect(delimiter="\t"), _COLUMNS + _IDS, _is_record)
        if len(lines.columns) > 1 or not lines.dialect.header:
            raise
    return read_table(source, "requests", Dialect(delimiter="\t"), _COLUMNS + _IDS, _is_record)


def _is_record(row: list[str]) -> bool:
    return not {"kind", *_IDS} & set(map(normal, row))


def _kind_column(table: Table) -> Column | None:
    if table.dialect.header:
        return table.find("kind")
    first = table.columns[0]
    return first if len(table.columns) > 1 and len(table) and normal(first.distinct()[0][0]) in _KINDS else None


def _find(table: Table, name: str) -> Column | None:
    if not table.dialect.header:
        return table.find(_COLUMNS.index(name))
    found = [column for each in (_IDS if name == "id" else (name,)) if (column := table.find(each))]
    require(len(found) < 2, f"{table.origin} has both id and node_id. Rename the one that does not name the nodes.")
    return next(iter(found), None)


def _column(table: Table, name: str) -> Column:
    column = _find(table, name)
    require(column, f"{table.origin} has no column {name!r}. Its columns are {listing(table.names)}.")
    assert column is not None
    return column
