"""A history from the user's tables."""

from dataclasses import dataclass

import numpy as np

from lightning_graphtrust.data.cleaning import Notes
from lightning_graphtrust.data.tables.assembly import list_edges
from lightning_graphtrust.data.tables.columns import Column, Key, Table, is_position, listing
from lightning_graphtrust.data.tables.ids import IdIndex, id_keys, read_ids
from lightning_graphtrust.data.tables.nodes import EncodedNodes, encode_nodes, open_nodes
from lightning_graphtrust.data.tables.options import TableOptions
from lightning_graphtrust.data.tables.problems import Findings
from lightning_graphtrust.data.tables.times import Times, read_times
from lightning_graphtrust.data.timeline.history import LAST, History
from lightning_graphtrust.errors import require


@dataclass(frozen=True)
class TimeOptions:
    """The arguments of ``EvolvingDataModule`` that say where the times are."""

    time_column: Key = "time"
    node_time_column: Key | None = None
    edge_time_column: Key | None = None
    date_format: str | None = None
    missing_times: str = "error"


def read_history(options: TableOptions, timing: TimeOptions) -> tuple[History, EncodedNodes]:
    """The history, and its nodes with the schema of its tables."""
    shared = timing.time_column
    notes: Notes = {}
    rows = open_nodes(options, notes, [timing.node_time_column, shared])
    table = rows.table
    time_column = _find(table, timing.node_time_column, "node_time_column", None if is_position(shared) else shared)
    node_times = time_column and _times(time_column, timing, notes, "nodes")
    if node_times:
        require(
            (options.labels is None and options.features is None)
            or len(IdIndex.of_distinct(read_ids(rows.ids))) == len(table),
            "A node has rows at several times, so its labels and features must be in those rows, not in other files.",
        )
        kept = _one_row_per_time(rows.ids, node_times.values, options.duplicate_ids)
        rows, time = rows.take(kept), node_times.values[kept]
        notes["rows with a repeated id dropped"] = int((~kept).sum())
    else:
        rows = rows.unique(options, notes)
        time = np.full(len(rows.table), np.nan)
    row_ids = read_ids(rows.ids)
    ids, found = IdIndex.of_distinct(row_ids), Findings()
    with found.collect():
        nodes = encode_nodes(rows, options, notes, [Column(rows.table, time_column.position)] if time_column else [])
    with found.collect():
        edge_key = shared if timing.edge_time_column is None else timing.edge_time_column
        listed, weights = list_edges(ids, options, notes, [edge_key])
    found.refuse()
    edge_column = _find(listed.table, timing.edge_time_column, "edge_time_column", shared)
    require(
        time_column or edge_column,
        f"Neither table has a column {shared!r}. {table.origin} has {listing(table.names)}, and "
        f"{listed.table.origin} has {listing(listed.table.names)}. Set time_column.",
    )
    require(
        edge_column is None or edge_column.position not in listed.ends,
        f"The {edge_column} holds an end of each edge, so it cannot hold the times.",
    )
    edge_times = edge_column and _times(edge_column, timing, notes, "edges")
    dated = {times.dated for times in (node_times, edge_times) if times}
    require(
        len(dated) == 1, f"Of the {time_column} and the {edge_column}, one holds dates and one numbers. Use one kind."
    )
    notes["times"] = " and ".join(f"the {column}" for column in (time_column, edge_column) if column)

    columns = nodes.with_blank_rows(len(listed.added))
    history = History(
        ids=ids.ids.to_pylist() + listed.added,
        node=np.concatenate([ids.rows(row_ids), len(ids) + np.arange(len(listed.added))]),
        time=np.append(time, np.full(len(listed.added), np.nan)),
        x=columns["x"],
        y=columns["y"],
        class_names=nodes.schema["class_names"],
        edges=listed.index,
        edge_time=edge_times.values if edge_times else None,
        edge_weight=weights,
        dated=dated.pop(),
        notes=notes,
    )
    return history, nodes


def _find(table: Table, key: Key | None, option: str, fallback: Key | None) -> Column | None:
    if key is not None:
        return table.column(key, option)
    return None if fallback is None else table.find(fallback)


def _times(column: Column, timing: TimeOptions, notes: Notes, owners: str) -> Times:
    values, dated = read_times(column, timing.date_format)
    missing = np.isnan(values)
    if timing.missing_times == "error":
        column.refuse(missing, "is not a time. Fill it in, or set missing_times to last, which keeps it from training.")
    notes[f"{owners} without a time, put in the last snapshot"] = int(missing.sum())
    return Times(np.where(missing, LAST, values), dated)


def _one_row_per_time(id_column: Column, time: np.ndarray, duplicates: str) -> np.ndarray:
    """A mask of the rows to keep. An id may come back at another time, with other features or another label."""
    import pandas as pd

    pairs = pd.DataFrame({"id": id_keys(read_ids(id_column)).to_pandas(), "time": time})
    repeated = np.asarray(pairs.duplicated(keep="last" if duplicates == "last" else "first"))
    if duplicates == "error":
        id_column.refuse(
            repeated,
            "has another row with the same time. Keep one row per time, or set duplicate_ids to first or last.",
        )
    return ~repeated
