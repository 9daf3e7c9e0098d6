"""An edge table: finding its two id columns, and resolving them to rows of the node table."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from lightning_graphtrust.core.memory import require_memory
from lightning_graphtrust.data.tables.columns import Column, Dialect, Key, Table, listing, normal
from lightning_graphtrust.data.tables.ids import IdIndex, read_ids
from lightning_graphtrust.data.tables.numbers import read_numbers
from lightning_graphtrust.data.tables.problems import TableError
from lightning_graphtrust.data.tables.reader import read_table
from lightning_graphtrust.data.tables.roles import id_space
from lightning_graphtrust.errors import require, warn

_PAIRS = (
    ("source", "target"),
    ("source", "destination"),
    ("src", "dst"),
    ("src", "dest"),
    ("src", "tgt"),
    ("from", "to"),
    ("source_id", "target_id"),
    ("src_id", "dst_id"),
    ("from_id", "to_id"),
    ("FromNodeId", "ToNodeId"),
    ("id_1", "id_2"),
    ("id1", "id2"),
    ("node_1", "node_2"),
    ("node1", "node2"),
    ("head", "tail"),
    ("u", "v"),  # Last, since these are as likely to be ids.
)
END_NAMES = tuple(name for pair in _PAIRS for name in pair)
_NOT_ENDS = ("weight", "time", "timestamp", "date", "year", "label", "type")


class UnlistedEnds(TableError):
    """An edge names a node that the node table lacks."""


@dataclass(frozen=True)
class EdgeList:
    """One entry per row of ``table``, in its order, before any cleaning.

    Attributes:
        table: Without the rows that were dropped, so that its other columns line up with ``index``.
        index: ``[2, rows]`` int64 rows of the nodes.
        ends: The positions of the source and target columns.
        added: Ids that only the edges name. Their rows follow those of the listed nodes.
    """

    table: Table
    index: np.ndarray
    ends: tuple[int, int]
    added: list[str]
    notes: dict[str, int | str]


def read_edges(
    source: Any,
    nodes: IdIndex,
    *,
    source_column: Key | None = None,
    target_column: Key | None = None,
    other_columns: Iterable[Key | None] = (),
    unlisted: str = "error",
    dialect: Dialect | None = None,
    numbered: bool = False,
) -> EdgeList:
    """Read an edge table. An end that is not in ``nodes`` is an ``error``, or we ``drop`` the edge or ``add`` the node.

    ``other_columns``, such as a weight or a time, are left for the caller to read from the result's table.
    With ``numbered`` the ids are row numbers, so that 7.0 is 7.
    """
    others = [key for key in other_columns if key is not None]

    def is_record(row: list[str]) -> bool | None:
        if tuple(map(normal, row[:2])) in _PAIRS[:-1]:  # Even in a graph of words.
            return False
        listed = int((nodes.rows(pa.chunked_array([row], pa.string())) >= 0).sum())
        return True if listed >= 2 and row[0] else None if listed or unlisted == "add" else False

    names = [source_column, target_column, *others, *END_NAMES]
    table = read_table(source, "edges", dialect, names, is_record)
    require_memory(len(table) * 48, f"Resolving the {len(table):,} edges of {table.origin}", "Use fewer edges.")
    if not len(table):
        warn(f"{table.origin} has no edges.")
    ends = find_ends(table, source_column, target_column, others, nodes)
    ids = pa.chunked_array([chunk for column in ends for chunk in read_ids(column).chunks], pa.string())
    with suppress(pa.ArrowInvalid):  # What is not a whole number is reported as unlisted.
        ids = ids.cast(pa.float64()).cast(pa.int64()).cast(pa.string()) if numbered else ids
    rows = nodes.rows(ids)
    index, unknown = rows.reshape(2, -1), (rows < 0).reshape(2, -1)
    added: list[str] = []
    notes: dict[str, int | str] = {}
    if unknown.any():
        broken = unknown.any(0)
        row = int(broken.argmax())
        side = int(unknown[:, row].argmax())
        example = ids[side * len(table) + row].as_py()
        if unlisted == "error":
            hint, few = nodes.hint(example), broken.mean() <= 0.5
            advice = (
                "Set unlisted_nodes to drop, which drops such edges, or to add, which adds such nodes without features "
                "or label."
                if few
                else "Set id_column, source_column and target_column to columns that hold the same ids."
            )
            message = ends[side].sentence(row, f"is not in the node table.{hint} {advice}", int(broken.sum()) - 1)
            raise UnlistedEnds(message, {"unlisted_nodes": "drop"} if few else None, offered=not hint)
        if len(nodes) and unknown.mean() >= 0.5:
            warn(f"Most ids in {table.origin} are not in the node table, such as {example!r}.{nodes.hint(example)}")
        if unlisted == "drop":
            notes["edges to unlisted nodes dropped"] = int(broken.sum())
            table, index = table.take(np.asarray(~broken)), index[:, ~broken]
        else:
            strangers = ids.filter(unknown.reshape(-1))
            distinct = IdIndex(IdIndex.of_distinct(strangers).ids.sort())
            index[unknown] = len(nodes) + distinct.rows(strangers)
            added = distinct.ids.to_pylist()
            notes["unlisted nodes added"] = len(added)
    return EdgeList(table, index, (ends[0].position, ends[1].position), added, notes)


def read_weights(column: Column) -> np.ndarray:
    advice = "Mend it, or unset weight_column."
    weights = read_numbers(column, advice)
    column.refuse(~(np.abs(weights) <= np.finfo(np.float32).max), f"is not a finite weight. {advice}")
    column.refuse(weights < 0, f"is negative, and graph convolutions take roots of summed weights. {advice}")
    return weights


def find_ends(
    table: Table, source: Key | None, target: Key | None, others: Sequence[Key | None], nodes: IdIndex | None = None
) -> tuple[Column, Column]:
    """The given columns, those with usual names, or the only ones left. ``nodes`` serves a refusal's advice."""
    given = [
        table.with_role(role) if key is None else table.column(key, f"{role}_column")
        for key, role in ((source, "source"), (target, "target"))
    ]
    if not any(given):
        given = next((found for pair in _PAIRS if all(found := [table.find(name) for name in pair])), given)
    taken = [*given, *(table.find(key) for key in others if key is not None)]
    free = [c for c in table.columns if c not in taken and not c.unnamed and normal(c.name) not in _NOT_ENDS]
    needed = given.count(None)
    if needed and len(free) != needed and (len(free) < needed or table.dialect.header):
        message = f"Which columns of {table.origin} hold the two ends of an edge? It has {listing(table.names)}. "
        fitting = [c for c in free[:40] if nodes and len(table) and _share_listed(c, nodes) >= 0.9]
        if len(fitting) > 2:  # A column of small counts can pass for ids, but has far fewer values.
            counts = [len(column.distinct()[0]) for column in fitting]
            fitting = [column for column, count in zip(fitting, counts, strict=True) if count * 5 > max(counts)]
        fix = dict(zip(("source_column", "target_column"), (c.key for c in fitting), strict=False))
        if needed == len(fitting) == 2:
            message += f"The values of {listing(column.name for column in fitting)} are ids of nodes. "
        raise TableError(message + "Set source_column and target_column.", fix if needed == len(fitting) == 2 else None)
    if needed == 2 and len(free) > 2 and nodes is not None and not table.dialect.numbered_record:
        _refuse_other_shapes(table, free, nodes)
    first, second = (column or free.pop(0) for column in given)
    require(first != second, f"source_column and target_column are both the {first}.")
    require(
        len({id_space(end.name) for end in (first, second)} - {None}) < 2,
        f"In {table.origin}, {first.name!r} and {second.name!r} are ids of two kinds of node, and heterogeneous graphs "
        "are not supported. Give all nodes ids of one kind.",
    )
    return first, second


def _refuse_other_shapes(table: Table, free: list[Column], nodes: IdIndex) -> None:
    """Without a header, the first two of several columns are the ends, unless the rest look like more of the same."""
    is_matrix = len(table) == len(nodes) > 3 and len(free) - len(nodes) in (0, 1)
    # A weight or a step may pass for an id, but has far fewer values.
    are_ids = _share_listed(free[2], nodes) == 1 and len(free[2].distinct()[0]) * 2 >= len(free[1].distinct()[0])
    if is_matrix or are_ids or len(free) > 32:
        raise TableError(
            f"{table.origin} has no header and {len(table.names):,} columns, and may be a matrix, lists of neighbours "
            "or an edge_index on its side. Give each edge a row of its own. If it has, set source_column and "
            "target_column.",
            {"source_column": free[0].key, "target_column": free[1].key},
            offered=False,
        )


def _share_listed(column: Column, nodes: IdIndex) -> float:
    if pa.types.is_nested(column.cells.type):
        return 0.0
    return float((nodes.rows(column.text().cast(pa.string())) >= 0).mean())
