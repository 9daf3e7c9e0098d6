"""Tables that read well, but are something other than the nodes and edges of one graph to classify."""

from collections.abc import Collection
from typing import Any

import numpy as np

from lightning_graphtrust.data.tables.columns import Column, Dialect, Key, Table, is_text, listing, normal
from lightning_graphtrust.data.tables.labels import names_splits
from lightning_graphtrust.data.tables.numbers import try_numbers
from lightning_graphtrust.data.tables.options import TableOptions
from lightning_graphtrust.data.tables.problems import TableError
from lightning_graphtrust.data.tables.reader import read_table
from lightning_graphtrust.errors import GraphTrustError, require

_TOTALS = ("total", "totals", "grand total", "sum", "summe", "gesamt")
_DIRECTIONS = {"directed", "undirected", "mutual", ""}  # Gephi's Type.
_MASK_COLUMNS = ("train mask", "val mask", "valid mask", "test mask", "is train", "is val", "is test")
_KIND_COLUMNS = {
    "node": ("node type", "nodetype", "ntype", "entity type"),
    "edge": (
        *("edge type", "edgetype", "etype", "type", "relation", "relation type", "rel type"),
        *("source type", "target type", "src type", "dst type"),
    ),
}


def kind_columns(table: Table, owner: str, jobs: Collection[Column], options: TableOptions) -> list[Column]:
    """The columns that say what kind each node or edge is, and are no features. Several kinds are refused.

    A column is left alone if the user has said what to do with it.
    """
    keys = (*options.ignore_columns, *options.column_types, *options.categories)
    said = {*jobs, *(table.find(key, by_position=owner == "node") for key in keys)}
    columns = [
        c for c in table.columns if (normal(c.name) in _KIND_COLUMNS[owner] or c.role == "kind") and c not in said
    ]
    for column in columns:
        kinds = column.distinct()[0]
        if len(kinds) > 1 and not {kind.lower() for kind in kinds} <= _DIRECTIONS:
            as_feature = ", or give it the type category in column_types" * (owner == "node")
            raise TableError(
                f"The {column} names several kinds of {owner} ({listing(kinds, 4)}), and heterogeneous graphs are not "
                f"supported. To treat all {owner}s alike, list the column in ignore_columns{as_feature}.",
                {"ignore_columns": [column.name]},
                basic=True,
            )
    return columns


def refuse_unused_splits(table: Table, jobs: Collection[Column], options: TableOptions) -> None:
    """As features they would be harmless, but the user's test nodes would be trained on."""
    said = {*jobs, *map(table.find, (*options.ignore_columns, *options.column_types))}
    if (stray := table.named("split")) and stray not in said and names_splits(stray):
        raise TableError(
            f"The {stray} names training and test nodes. Set split_column to it, or list it in ignore_columns to "
            "split by a hash of each id.",
            {"split_column": stray.key},
            basic=True,
        )
    if masks := [column.name for column in map(table.named, _MASK_COLUMNS) if column and column not in said]:
        raise TableError(
            f"The column(s) {listing(masks)} of {table.origin} mark a split, but would be features. Merge them into "
            "one split_column of train, val and test, or list them in ignore_columns to split by a hash of each id.",
            {"ignore_columns": masks},
            offered=False,
            basic=True,
        )


def refuse_arbitrary_directions(edges: Table) -> None:
    """For ``directed``. Gephi and graph files say which edges have no direction."""
    for column in filter(None, map(edges.named, ("type", "~direction"))):
        kinds, codes = column.distinct()
        is_undirected = np.array([kind.lower() == "undirected" for kind in kinds], bool)[codes]
        column.refuse(is_undirected, "says that the order of the edge's ends means nothing. Unset directed.")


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
        column is None or normal(column.name) == "target" or column.distinct()[0] in ([""], []),
        f"The labels are in the {column}, not in {nodes.origin}. Link prediction and edge classification are not "
        "supported: label_column must be a column of the node table.",
    )
