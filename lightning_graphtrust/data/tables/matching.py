"""Finding, for a refusal's advice, the columns that the user most likely meant."""

from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lightning_graphtrust.data.tables.columns import Column, Table, listing, normal
from lightning_graphtrust.data.tables.edges import END_NAMES, find_ends
from lightning_graphtrust.data.tables.ids import IdIndex
from lightning_graphtrust.data.tables.labels import read_labels
from lightning_graphtrust.data.tables.options import TableOptions
from lightning_graphtrust.data.tables.problems import Fix, TableError
from lightning_graphtrust.data.tables.reader import read_table
from lightning_graphtrust.errors import GraphTrustError

_TRIED = 40  # Columns, from each side of a wide table.
_LABEL_NAMES = ("class", "classes", "target", "y", "labels", "category", "group", "community")


def with_better_ids(
    error: GraphTrustError, nodes: Table, ids: Column | None, edges: Any, options: TableOptions
) -> GraphTrustError:
    """The error about ids, or a fuller one if another column, or the row numbers, match the edges' ends better."""
    ends = _end_values(edges, options)
    if ends is None or not len(ends) or options.number_rows_from is not None:
        return error

    def share(column: Column) -> float:
        with suppress(GraphTrustError):
            index = IdIndex.of_distinct(column.text().cast(pa.string()))
            return float((index.rows(ends) >= 0).mean()) if len(index) >= 0.9 * len(nodes) else 0.0
        return 0.0

    own = share(ids) if ids else 0.0
    shares = {column: share(column) for column in _tried(nodes)} if own < 0.9 else {}
    best = [column for column, value in shares.items() if value == max(shares.values()) and value >= 0.9]
    problem = str(error).partition(" Set ")[0].partition(" Give ")[0]
    if best:
        extent = "every end" if shares[best[0]] == 1 else f"{shares[best[0]]:.0%} of the ends"
        if len(best) > 1:
            names = listing(column.name for column in best)
            advice = f"The columns {names} each match {extent} of the edges. Set id_column to the right one."
            return TableError(f"{problem} {advice}", {"id_column": best[0].key}, offered=False, basic=True)
        fix: Fix = {"id_column": best[0].key} | ({"ignore_columns": [ids.key]} if ids and nodes.dialect.header else {})
        advice = f"The column {best[0].name!r} matches {extent} of the edges. Set id_column to it."
        return TableError(f"{problem} {advice}", fix, basic=True)
    if own < 0.5 and pc.all(pc.match_substring_regex(ends, r"^(\d{1,15}(\.0+)?|\d\.\d+e\+0\d)$")).as_py():
        numbers = np.asarray(ends.cast(pa.float64()))
        if starts := [first for first in (0, 1) if numbers.min() >= first and numbers.max() < first + len(nodes)]:
            advice = f"The edges' ends look like row numbers. Set number_rows_from to {' or '.join(map(str, starts))}."
            return TableError(f"{problem} {advice}", {"number_rows_from": starts[0]}, len(starts) == 1, basic=True)
    return error


def with_other_labels(
    error: GraphTrustError, table: Table, taken: list[Column], options: TableOptions
) -> GraphTrustError:
    """The error about the label column, with the columns that could hold classes."""
    ranked = []
    for column in _tried(table):
        with suppress(GraphTrustError):
            if column not in taken and not column.unnamed and not column.role:
                labels = read_labels(column, options.class_names, options.unlabelled)
                numeric = all(name.lstrip("-").isdigit() for name in labels.class_names)
                rank = (normal(column.name) not in _LABEL_NAMES, numeric, not labels.unlabelled)
                ranked.append((rank, column.position if table.dialect.header else -column.position, column))
    if not ranked:
        return error
    columns = [column for *_, column in sorted(ranked)]
    meant = get_close_matches(normal(str(options.label_column)), [normal(column.name) for column in columns], 1, 0.8)
    first = next((column for column in columns if normal(column.name) in meant), columns[0])
    others = listing((column.name for column in columns if column != first), 5)
    advice = f"The column {first.name!r} could hold the classes"
    advice += f", and so could {others}: check that it is the one to predict." if others else "."
    return TableError(f"{error} {advice}", {"label_column": first.key}, basic=True)


def _tried(table: Table) -> list[Column]:
    columns = table.columns
    return columns if len(columns) <= 2 * _TRIED else columns[:_TRIED] + columns[-_TRIED:]


def _end_values(edges: Any, options: TableOptions) -> pa.ChunkedArray | None:
    """The distinct ids that the edges name. Whether the first row is a header hardly matters here."""
    for dialect in (options.dialect("edges"), replace(options.dialect("edges"), header=False)):
        with suppress(GraphTrustError):
            table = read_table(edges, "edges", dialect, [options.source_column, options.target_column, *END_NAMES])
            ends = find_ends(table, options.source_column, options.target_column, [options.weight_column])
            chunks = [chunk for end in ends for chunk in end.text().cast(pa.string()).chunks]
            return pa.chunked_array([pc.unique(pa.chunked_array(chunks, pa.string()))])
    return None
