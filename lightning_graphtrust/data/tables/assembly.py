"""From a node table and an edge table to a graph, its schema, and notes on what was dropped or merged."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch_geometric.data import Data

from lightning_graphtrust.data.cleaning import Notes, clean_edges
from lightning_graphtrust.data.tables.columns import Column, Key, Table, is_position, listing
from lightning_graphtrust.data.tables.edges import EdgeList, read_edges, read_weights
from lightning_graphtrust.data.tables.features import encode_features, read_features
from lightning_graphtrust.data.tables.ids import IdIndex, read_ids, unique_rows
from lightning_graphtrust.data.tables.labels import Labels, names_splits, read_labels, read_split
from lightning_graphtrust.data.tables.options import TableOptions
from lightning_graphtrust.data.tables.reader import read_table
from lightning_graphtrust.data.tables.schema import FORMAT, find_again, require_columns
from lightning_graphtrust.data.tables.scope import refuse_kinds, refuse_link_prediction, refuse_totals
from lightning_graphtrust.errors import require


def assemble(nodes: Any, edges: Any, options: TableOptions) -> tuple[Data, dict[str, Any], Notes]:
    notes: Notes = {}
    heading, ids, x, columns, schema = _read_nodes(nodes, edges, options, notes)
    pa.default_memory_pool().release_unused()  # The cells took more room than the features do.
    listed, weights = list_edges(edges, ids, schema["edges"], options, notes)
    if options.label_column is not None and not options.schema:  # A typo would let in a column meant to stay out.
        for key in options.ignore_columns:
            _ = (not is_position(key) and listed.table.find(key)) or heading.column(key, "ignore_columns")
    index, added = listed.index, listed.added
    del listed
    pa.default_memory_pool().release_unused()
    cleaned = clean_edges(index, len(ids) + len(added), weights, **options.cleaning)
    x, columns = with_added(x, columns, schema, len(added))
    data = Data(x, cleaned.edge_index, node_id=ids.ids.to_pylist() + added, **columns)
    if cleaned.edge_weight is not None:
        data.edge_weight = cleaned.edge_weight
    return data, schema, notes | cleaned.notes


def open_nodes(source: Any, options: TableOptions, names: Sequence[Key | None] = ()) -> tuple[Table, Column]:
    """The node table and its id column, in which ids may still repeat. ``names`` are further columns to expect."""
    schema = options.schema
    names = [*names, options.id_column, options.label_column, options.split_column, *(options.feature_columns or ())]
    if schema:
        names += [schema["id_column"], *(entry["name"] for entry in schema["features"]["columns"])]
    table = read_table(source, "nodes", options.dialect("nodes"), names)
    require(len(table), f"{table.origin} has no nodes.")
    id_column = _id_column(table, options)
    refuse_totals(id_column)
    return table, id_column


def encode_nodes(
    table: Table, edges: Any, options: TableOptions, notes: Notes, others: Sequence[Column] = ()
) -> tuple[Tensor, dict[str, Tensor], dict[str, Any]]:
    """The features, the labels and masks, and the schema. ``others`` are columns that the caller reads itself."""
    if options.schema:
        require_columns(table, options.schema)
    id_column, label, split = (
        _id_column(table, options),
        _label_column(table, edges, options),
        _split_column(table, options),
    )
    jobs = [column for column in (id_column, label, split, *others) if column]
    for column in jobs:
        require(jobs.count(column) == 1, f"The {column} is given two jobs. Ids, labels and splits each need their own.")
    labels = _labels(label, len(table), options)
    if labels.unlabelled:
        notes["labels read as unlabelled"] = listing(labels.unlabelled)
    columns = {"y": labels.y, **(read_split(split) if split else {})}
    x, plan = _features(table, jobs, options, notes)
    schema = options.schema or {
        "format": FORMAT,
        "id_column": id_column.name,
        "label_column": label and label.name,
        "split_column": split and split.name,
        "class_names": labels.class_names,
        "features": plan,
        "edges": {"weight_column": options.weight_column, **options.cleaning},
        "unnamed_columns": None if table.dialect.header else len(table.columns),
    }
    return x, columns, schema


def list_edges(
    source: Any, ids: IdIndex, rules: dict[str, Any], options: TableOptions, notes: Notes, others: Sequence[Key] = ()
) -> tuple[EdgeList, np.ndarray | None]:
    """The edges and their weights, before cleaning. ``rules`` is a schema's ``edges``."""
    weight_key = rules["weight_column"]
    if options.weight_column is not None:
        require(weight_key is not None, "The model was trained without edge weights. Unset weight_column.")
        weight_key = options.weight_column  # A new table may call its weights otherwise.
    edges = read_edges(
        source,
        ids,
        source_column=options.source_column,
        target_column=options.target_column,
        other_columns=[weight_key, *others, *(key for key in options.ignore_columns if not is_position(key))],
        unlisted=options.unlisted_nodes,
        dialect=options.dialect("edges"),
    )
    table = edges.table
    weight = None if weight_key is None else table.column(weight_key, "weight_column")
    jobs = [table.columns[end] for end in edges.ends]
    require(weight not in jobs, f"The {weight} holds an end of each edge, so it cannot be the weight_column.")
    jobs += [column for column in (weight, *map(table.find, others)) if column]
    refuse_kinds(table, "edge", jobs, options)
    notes |= table.describe("edge table") | edges.notes
    if unused := [column.name for column in table.columns if column not in jobs]:
        notes["edge columns not used"] = listing(unused)
    return edges, read_weights(weight) if weight else None


def with_added(
    x: Tensor, columns: dict[str, Tensor], schema: dict[str, Any], count: int
) -> tuple[Tensor, dict[str, Tensor]]:
    """With rows for nodes that only the edges name: no features, no label, and no part of a given split."""
    if not count:
        return x, columns
    x = torch.cat([x, x.new_full((count, x.size(1)), 0 if schema["features"]["columns"] else 1)])
    return x, {
        name: torch.cat([old, old.new_full((count,), -1 if name == "y" else 0)]) for name, old in columns.items()
    }


def _read_nodes(
    source: Any, edges: Any, options: TableOptions, notes: Notes
) -> tuple[Table, IdIndex, Tensor, dict[str, Tensor], dict[str, Any]]:
    """The first item is the table without its rows."""
    listed, id_column = open_nodes(source, options)
    table = unique_rows(id_column, options.duplicate_ids)
    notes |= table.describe("node table")
    if len(table) < len(listed):
        notes["rows with a repeated id dropped"] = len(listed) - len(table)
    ids = IdIndex(read_ids(table.columns[id_column.position]))
    return table.take(np.arange(0)), ids, *encode_nodes(table, edges, options, notes)


def _id_column(table: Table, options: TableOptions) -> Column:
    key = options.id_column
    if options.schema and (column := find_again(table, key, options.schema["id_column"])):
        return column
    return table.column(0 if key == "id" and not table.dialect.header else key, "id_column")


def _label_column(table: Table, edges: Any, options: TableOptions) -> Column | None:
    key = options.label_column
    if key is None:
        require(options.schema or options.class_names, "Without a label_column, give a schema or class_names.")
        return None
    if options.schema:
        return find_again(table, key, options.schema["label_column"])
    if key == "label" and not table.dialect.header and len(table.columns) == 2:
        key = 1
    if table.find(key) is None:
        refuse_link_prediction(edges, options.dialect("edges"), key, table)
    return table.column(key, "label_column")


def _split_column(table: Table, options: TableOptions) -> Column | None:
    if options.split_column is None:
        return None
    if options.schema:
        return find_again(table, options.split_column, options.schema.get("split_column"))
    return table.column(options.split_column, "split_column")


def _labels(column: Column | None, size: int, options: TableOptions) -> Labels:
    names = options.schema["class_names"] if options.schema else options.class_names
    if column is None:
        return Labels(torch.full((size,), -1), [str(name) for name in names or ()], [])
    return read_labels(column, names, options.unlabelled, lenient=bool(options.schema))


def _features(table: Table, jobs: list[Column], options: TableOptions, notes: Notes) -> tuple[Tensor, dict[str, Any]]:
    if options.schema:
        plan = options.schema["features"]
        if options.missing_features != "error":  # New rows may have gaps where the old ones had none.
            plan = plan | {"missing": options.missing_features}
        x, found = encode_features(table, plan)
    else:
        if options.feature_columns is None:
            refuse_kinds(table, "node", jobs, options)
            stray = table.find("split")
            if stray and stray not in jobs and stray not in map(table.find, options.ignore_columns):
                require(
                    not names_splits(stray),
                    f"The {stray} names training and test nodes. Set split_column to it, or list it in ignore_columns "
                    "to split by a hash of each id.",
                )
        x, plan, found = read_features(table, options, jobs)
    used = {*jobs, *(table.named(entry["name"]) for entry in plan["columns"])}
    if unused := [column.name for column in table.columns if column not in used]:
        notes["node columns not used"] = listing(unused)
    notes |= found
    return x, plan
