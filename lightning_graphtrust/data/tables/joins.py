"""Labels or features in a file of their own, lined up with the node table's rows."""

from dataclasses import replace
from typing import Any

import pyarrow as pa

from lightning_graphtrust.data.cleaning import Notes
from lightning_graphtrust.data.tables.columns import Column, Table
from lightning_graphtrust.data.tables.ids import IdIndex, read_ids, unique_rows
from lightning_graphtrust.data.tables.options import TableOptions
from lightning_graphtrust.data.tables.reader import read_table
from lightning_graphtrust.errors import require


def join(source: Any, role: str, ids: Column, options: TableOptions, notes: Notes) -> tuple[Table, Column | None]:
    """The table with one row for each of ``ids``, and its own id column. Without one, its rows are taken in order.

    A node that it does not list gets empty cells.
    """
    names = [ids.name, "id", options.label_column if role == "labels" else None]
    by_row = options.number_rows_from is not None
    nodes = IdIndex.of_distinct(read_ids(ids))

    def is_record(row: list[str]) -> bool | None:
        return True if not by_row and len(row) > 1 and nodes.rows(pa.chunked_array([row[:1]]))[0] >= 0 else None

    dialect = options.dialect(role)
    table = read_table(source, role, replace(dialect, expected_rows=len(ids.table)), names, is_record)
    notes |= table.describe(f"table of {role}")
    key = _key(table, ids, by_row)
    if key is None:
        require(
            len(table) == len(ids.table),
            f"{table.origin} has no ids, so it must have a row for each of the {len(ids.table):,} nodes, in their "
            f"order. It has {len(table):,}. Give it a first column of ids, or name its columns in the first row.",
        )
        return table, None
    table = unique_rows(key, options.duplicate_ids)
    key = Column(table, key.position)
    own = read_ids(key)
    strangers = nodes.rows(own) < 0
    if strangers.all() or (
        strangers.any() and options.unlisted_nodes != "drop" and (options.strict or not options.schema)
    ):
        few = strangers.mean() < 0.5
        advice = (
            "Set unlisted_nodes to drop, which drops such rows."
            if few
            else "The ids must be in the first column, or in one named as the node table's."
        )
        require(len(table), f"{table.origin} has no rows.")
        hint = nodes.hint(own[int(strangers.argmax())].as_py())
        key.refuse(strangers, f"is not in the node table.{hint} {advice}", {"unlisted_nodes": "drop"} if few else None)
    rows = IdIndex(own).rows(read_ids(ids))
    if role == "features" and options.missing_features == "error":
        ids.refuse(
            rows < 0,
            f"has no row in {table.origin}. Add one, or set missing_features to zero.",
            {"missing_features": "zero"},
        )
    counts = {f"rows of {role} for unlisted nodes dropped": strangers.sum(), f"nodes without {role}": (rows < 0).sum()}
    notes |= {name: int(count) for name, count in counts.items() if count}
    table = replace(table, cells=table.cells.take(pa.array(rows, mask=rows < 0)), rows=table.rows[rows])
    return table, Column(table, key.position)


def _key(table: Table, ids: Column, by_row: bool) -> Column | None:
    if table.dialect.header and (
        named := (not ids.name.isdigit() and table.named(ids.name)) or table.named("id") or table.with_role("id")
    ):
        return named
    return None if by_row or len(table.names) == 1 else Column(table, 0)
