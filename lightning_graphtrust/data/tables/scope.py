"""Tables that read well, but are something other than the nodes and edges of one graph to classify."""

from collections.abc import Collection
from typing import Any

import numpy as np

from lightning_graphtrust.data.tables.columns import Column, Dialect, Key, Table, is_text, listing, normal
from lightning_graphtrust.data.tables.numbers import try_numbers
from lightning_graphtrust.data.tables.options import TableOptions
from lightning_graphtrust.data.tables.reader import read_table
from lightning_graphtrust.errors import GraphTrustError, require

_TOTALS = ("total", "totals", "grand total", "sum", "summe", "gesamt")
_KIND_COLUMNS = {
    "node": ("node type", "nodetype", "ntype", "entity type"),
    "edge": (
        *("edge type", "edgetype", "etype", "type", "relation", "relation type", "rel type"),
        *("source type", "target type", "src type", "dst type"),
    ),
}


def refuse_kinds(table: Table, owner: str, jobs: Collection[Column], options: TableOptions) -> None:
    """Refuse several kinds of node or edge, unless the user has said what to do with the column."""
    keys = (*options.ignore_columns, *options.column_types, *options.categories)
    said = [table.find(key, by_position=owner == "node") for key in keys]
    for column in table.columns:
        if normal(column.name) in _KIND_COLUMNS[owner] and column not in [*jobs, *said]:
            kinds = column.distinct()[0]
            as_feature = ", or give it the type category in column_types" * (owner == "node")
            require(
                len(kinds) < 2,
                f"The {column} names several kinds of {owner} ({listing(kinds, 4)}), and heterogeneous graphs are not "
                f"supported. To treat all {owner}s alike, list the column in ignore_columns{as_feature}.",
            )


def refuse_totals(ids: Column) -> None:
    """A spreadsheet's closing row of sums would pass for a node. So would a company called Total, and it should."""
    table, last = ids.table, len(ids.table) - 1
    if normal(str(ids.cells[last].as_py())).rstrip(":") not in _TOTALS:
        return
    for column in table.columns:
        if is_text(column.cells.type):
            *values, total = try_numbers(column)[0]
            if np.count_nonzero(np.nan_to_num(values)) > 1 and np.isclose(np.nansum(values), total, rtol=1e-3):
                ids.fail(last, "is a row of totals, not a node. Delete the row.")


def refuse_link_prediction(edges: Any, dialect: Dialect, label: Key, nodes: Table) -> None:
    """For a node table that lacks the label column."""
    try:
        column = read_table(edges, "edges", dialect, [label]).find(label, by_position=False)
    except GraphTrustError:  # The missing column is the error to report.
        return
    require(
        column is None or normal(column.name) == "target",
        f"The labels are in the {column}, not in {nodes.origin}. Link prediction and edge classification are not "
        "supported: label_column must be a column of the node table.",
    )
