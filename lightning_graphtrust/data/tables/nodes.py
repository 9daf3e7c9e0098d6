"""The node table, with the files that are joined to it, as ids, features, labels and a schema."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from lightning_graphtrust.data.cleaning import Notes
from lightning_graphtrust.data.tables.columns import Column, Key, Table, is_position, listing
from lightning_graphtrust.data.tables.encoders import encode_features
from lightning_graphtrust.data.tables.features import read_features
from lightning_graphtrust.data.tables.ids import unique_rows
from lightning_graphtrust.data.tables.joins import join
from lightning_graphtrust.data.tables.labels import Labels, TooManyClasses, read_labels, read_split
from lightning_graphtrust.data.tables.matching import with_better_ids, with_other_labels
from lightning_graphtrust.data.tables.options import TableOptions
from lightning_graphtrust.data.tables.problems import Findings, TableError
from lightning_graphtrust.data.tables.reader import read_table
from lightning_graphtrust.data.tables.schema import FORMAT, find_again, stored_columns
from lightning_graphtrust.data.tables.scope import (
    kind_columns,
    refuse_link_prediction,
    refuse_totals,
    refuse_unused_splits,
)
from lightning_graphtrust.errors import GraphTrustError, require


@dataclass(frozen=True)
class NodeRows:
    """A node table and its ids, which are one of its columns or else its row numbers."""

    table: Table
    ids: Column

    def take(self, index: np.ndarray) -> "NodeRows":
        table = self.table.take(index)
        own = table if self.ids.table is self.table else self.ids.table.take(index)
        return NodeRows(table, Column(own, self.ids.position))

    def unique(self, options: TableOptions, notes: Notes) -> "NodeRows":
        """With one row per id."""
        try:
            table = unique_rows(self.ids, options.duplicate_ids)
        except GraphTrustError as error:
            raise self.explained(error, options) from None
        if len(table) == len(self.table):
            return self
        notes["rows with a repeated id dropped"] = len(self.table) - len(table)
        return NodeRows(table, Column(table, self.ids.position))

    def explained(self, error: GraphTrustError, options: TableOptions) -> GraphTrustError:
        return with_better_ids(error, self.table, self.ids, options.edges, options)


@dataclass(frozen=True)
class EncodedNodes:
    """``columns`` holds ``x``, ``y`` and the masks of a split column. ``graph_wide`` lists what all rows decided."""

    columns: dict[str, Tensor]
    schema: dict[str, Any]
    has_labels: bool
    graph_wide: list[str]

    def with_blank_rows(self, count: int) -> dict[str, Tensor]:
        """For nodes that only the edges name: no features, no label, and no part of a given split."""

        def extended(name: str, old: Tensor) -> Tensor:
            if old.is_sparse:
                shape = (len(old) + count, old.size(1))
                return torch.sparse_coo_tensor(
                    old.indices(), old.values(), shape, is_coalesced=True, check_invariants=False
                )
            blank = {"x": int(not self.schema["features"]["columns"]), "y": -1}
            return torch.cat([old, old.new_full((count, *old.shape[1:]), blank.get(name, 0))])

        return {name: extended(name, old) if count else old for name, old in self.columns.items()}


def open_nodes(options: TableOptions, notes: Notes, names: Sequence[Key | None] = ()) -> NodeRows:
    """The node table, in which ids may still repeat. ``names`` are further columns to expect."""
    schema = options.schema
    names = [*names, options.id_column, options.label_column, options.split_column, *(options.feature_columns or ())]
    if schema:
        names += [schema["id_column"], *(entry["name"] for entry in schema["features"]["columns"])]
    table = read_table(options.nodes, "nodes", options.dialect("nodes"), names)
    require(len(table), f"{table.origin} has no nodes.")
    require(
        not options.edges_in_nodes or table.holds_edges_too or table.dialect.encoding == "workbook",
        f"{table.origin} holds one table. Give the edges in a table of their own, as edges.",
    )
    notes |= table.describe("node table")
    if (first := options.number_rows_from) is not None:
        table.require_no_gaps()
        numbers = pa.table({"row number": pa.array(np.arange(len(table)) + first).cast(pa.string())})
        return NodeRows(table, Column(replace(table, cells=numbers), 0))
    try:
        ids = _id_column(table, options)
    except GraphTrustError as error:
        raise with_better_ids(error, table, None, options.edges, options) from None
    refuse_totals(ids)
    return NodeRows(table, ids)


def encode_nodes(
    rows: NodeRows, options: TableOptions, notes: Notes, others: Sequence[Column] = (), with_features: bool = True
) -> EncodedNodes:
    """``others`` are columns that the caller reads itself."""
    table, found = rows.table, Findings()
    labelled, key = (
        (table, rows.ids) if options.labels is None else join(options.labels, "labels", rows.ids, options, notes)
    )
    joined = None if options.features is None else join(options.features, "features", rows.ids, options, notes)
    split = _split_column(table, labelled, options)
    jobs = [column for column in (rows.ids, split, *others, joined and joined[1]) if column]
    target, labels, columns = None, Labels(torch.full((len(table),), -1), [], []), {}
    with found.collect():
        if target := _label_column(labelled, key, jobs, options):
            jobs.append(target)
        for column in jobs:
            require(
                jobs.count(column) == 1, f"The {column} is given two jobs. Ids, labels and splits each need their own."
            )
        labels = _labels(target, len(table), jobs, options)
    with found.collect():
        columns = read_split(split) if split else {}
    plan: dict[str, Any] = {}
    graph_wide: list[str] = []
    with found.collect():
        if with_features:
            columns["x"], plan = _features(table, joined and joined[0], jobs, options, notes, graph_wide)
    if target and not options.schema:
        with found.collect():
            _refuse_twin(target, [table, *(joined[:1] if joined else ())], options)
    found.refuse()
    if labels.unlabelled:
        notes["labels read as unlabelled"] = listing(labels.unlabelled)
    schema = options.schema or {
        "format": FORMAT,
        "id_column": rows.ids.name if rows.ids.table is table else None,
        "label_column": target and target.name,
        "split_column": split and split.name,
        "class_names": labels.class_names,
        "features": plan,
        "edges": {"weight_column": options.weight_column, **options.cleaning},
        "unnamed_columns": None if table.dialect.header else len(table.names),
        **({} if options.labels is None else {"joined_labels": True}),
        **({} if options.number_rows_from is None else {"number_rows_from": options.number_rows_from}),
    }
    return EncodedNodes(columns | {"y": labels.y}, schema, target is not None, graph_wide)


def _id_column(table: Table, options: TableOptions) -> Column:
    key = options.id_column
    column = find_again(table, key, options.schema["id_column"]) if options.schema else None
    if column is None and key == "id":
        column = table.with_role("id") or (None if table.dialect.header else Column(table, 0))
    return column or table.column(key, "id_column")


def _label_column(table: Table, ids: Column | None, jobs: list[Column], options: TableOptions) -> Column | None:
    """``table`` is the node table or that of the labels, and ``ids`` is its id column."""
    if (key := options.label_column) is None:
        require(options.schema or options.class_names, "Without a label_column, give a schema or class_names.")
        return None
    few = table.columns if len(table.names) < 4 else []
    rest = [column for column in few if column != ids and column not in jobs and not column.unnamed]
    is_alone = key == "label" and len(rest) == 1 and (options.labels is not None or not table.dialect.header)
    if options.schema and options.schema.get("joined_labels") and options.labels is None:
        names = [str(name) for name in (key, options.schema["label_column"]) if name and not is_position(name)]
        return next(filter(None, map(table.named, names)), None)  # A position meant the other file.
    if options.schema and not (is_alone and options.labels is not None):
        return find_again(table, key, options.schema["label_column"])
    if is_alone and (options.labels is not None or len(table.names) == 2):
        return rest[0]
    if table.find(key) is None:
        refuse_link_prediction(options.edges, options.dialect("edges"), key, table)
    try:
        return table.column(key, "label_column")
    except GraphTrustError as error:
        missing = GraphTrustError(f"{error} Labels may also come in a file of their own, as labels.")
        raise with_other_labels(missing, table, [*jobs, *filter(None, [ids])], options) from None


def _refuse_twin(target: Column, tables: list[Table], options: TableOptions) -> None:
    """A copy of the labels among the features would give a perfect score."""
    for table in tables if options.feature_columns is None and not is_position(target.name) else ():
        twin = table.named(target.name)
        if twin and twin != target and twin not in map(table.find, [*options.ignore_columns, *options.column_types]):
            raise TableError(
                f"The {twin} is named as the labels are, but would be a feature. List it in ignore_columns.",
                {"ignore_columns": [twin.name]},
            )


def _split_column(table: Table, labelled: Table, options: TableOptions) -> Column | None:
    if (key := options.split_column) is None:
        return None
    if not is_position(key) and table.find(key) is None and labelled.find(key):
        table = labelled
    if options.schema:
        return find_again(table, key, options.schema.get("split_column"))
    return table.column(key, "split_column")


def _labels(target: Column | None, size: int, jobs: list[Column], options: TableOptions) -> Labels:
    names = options.schema["class_names"] if options.schema else options.class_names
    if target is None:
        return Labels(torch.full((size,), -1), [str(name) for name in names or ()], [])
    try:
        return read_labels(target, names, options.unlabelled, lenient=bool(options.schema) and not options.strict)
    except TooManyClasses as error:
        if options.label_column != "label":  # Gephi's Label is a node's name, and the user has not chosen it.
            raise
        raise with_other_labels(error, target.table, jobs, options) from None


def _features(
    table: Table, joined: Table | None, jobs: list[Column], options: TableOptions, notes: Notes, graph_wide: list[str]
) -> tuple[Tensor, dict[str, Any]]:
    if options.schema:
        plan = options.schema["features"]
        if options.missing_features != "error":  # New rows may have gaps where the old ones had none.
            plan = plan | {"missing": options.missing_features}
        used = stored_columns(table, joined, options.schema)
        x = encode_features(used, plan, len(table), notes)
    else:
        found, unfit = Findings(), []
        if options.feature_columns is None:
            with found.collect():
                unfit = kind_columns(table, "node", jobs, options)
            refuse_unused_splits(table, jobs, options)
        with found.collect():
            x, plan, used = read_features(table, options, [*jobs, *unfit], joined, notes, graph_wide)
        found.refuse()
    read = {*jobs, *used}
    if unused := [c.name for each in (table, joined) if each is not None for c in each.columns if c not in read]:
        notes["node columns not used"] = listing(unused)
    return x, plan
