"""From a node table and an edge table to a graph, its schema, and notes on what was dropped or merged."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor
from torch_geometric.data import Data

from lightning_graphtrust.data.cleaning import CleanEdges, clean_edges
from lightning_graphtrust.data.tables.columns import Column, Dialect, Key, Table, listing
from lightning_graphtrust.data.tables.edges import read_edges, read_weights
from lightning_graphtrust.data.tables.features import FeatureOptions, encode_features, read_features
from lightning_graphtrust.data.tables.ids import IdIndex, read_ids, unique_rows
from lightning_graphtrust.data.tables.labels import Labels, read_labels, read_split
from lightning_graphtrust.data.tables.reader import read_table
from lightning_graphtrust.data.tables.scope import refuse_kinds, refuse_link_prediction
from lightning_graphtrust.errors import require, warn
from lightning_graphtrust.files import read_json

FORMAT = 1
Notes = dict[str, int | str]


@dataclass(frozen=True)
class TableOptions:
    """The arguments of ``TableDataModule``. ``cleaning`` holds those of ``clean_edges``."""

    id_column: Key
    label_column: Key | None
    split_column: Key | None
    source_column: Key | None
    target_column: Key | None
    weight_column: Key | None
    features: FeatureOptions
    class_names: list[Any] | None
    unlabelled: list[Any] | None
    duplicate_ids: str
    unlisted_nodes: str
    cleaning: dict[str, Any]
    node_dialect: Dialect
    edge_dialect: Dialect
    schema: dict[str, Any] | None


def read_schema(source: Any) -> dict[str, Any]:
    """A schema itself, or the one in an export's or a run's folder."""
    schema = source
    if not isinstance(source, dict):
        path = Path(source)
        if path.is_dir():
            path /= "schema.json" if (path / "schema.json").exists() else "report.json"
        stored = read_json(path, FORMAT)
        schema = (stored.get("data") or stored).get("schema", stored)
    require(
        isinstance(schema, dict) and {"features", "edges", "class_names"} <= set(schema),
        "schema must come from a TableDataModule: its .schema, or the folder of a run or an export that used one.",
    )
    require(schema.get("format") == FORMAT, f"This release reads schemas of format {FORMAT}. Upgrade it.")
    return dict(json.loads(json.dumps(schema)))


def assemble(nodes: Any, edges: Any, options: TableOptions) -> tuple[Data, dict[str, Any], Notes]:
    table, notes = _node_table(nodes, options)
    id_column = table.column(_id_key(table, options), "id_column")
    ids = IdIndex(read_ids(id_column))
    label = _label_column(table, edges, options)
    labels = _labels(label, len(table), options)
    split = None if options.split_column is None else table.column(options.split_column, "split_column")
    columns = {"y": labels.y, **(read_split(split) if split else {})}
    jobs = [column for column in (id_column, label, split) if column]
    require(len(set(jobs)) == len(jobs), "id_column, label_column and split_column must be different columns.")
    x, plan = _features(table, jobs, options, notes)
    schema = options.schema or {
        "format": FORMAT,
        "id_column": id_column.name,
        "label_column": label and label.name,
        "class_names": labels.class_names,
        "features": plan,
        "edges": {"weight_column": options.weight_column, **options.cleaning},
        "unnamed_columns": None if table.dialect.header else len(table.columns),
    }
    del table, id_column, label, split, jobs  # The cells take more room than the features.
    pa.default_memory_pool().release_unused()
    cleaned, added = _edges(edges, ids, schema["edges"], options, notes)
    if added:
        x = torch.cat([x, x.new_full((len(added), x.size(1)), 0 if plan["columns"] else 1)])
        columns = {
            name: torch.cat([column, column.new_full((len(added),), -1 if name == "y" else 0)])
            for name, column in columns.items()
        }
    data = Data(x, cleaned.edge_index, node_id=ids.ids.to_pylist() + added, **columns)
    if cleaned.edge_weight is not None:
        data.edge_weight = cleaned.edge_weight
    return data, schema, notes


def _node_table(source: Any, options: TableOptions) -> tuple[Table, Notes]:
    names = [options.id_column, options.label_column, options.split_column, *(options.features.feature_columns or ())]
    if options.schema:
        names += [options.schema["id_column"], *(entry["name"] for entry in options.schema["features"]["columns"])]
    table = read_table(source, "nodes", options.node_dialect, names)
    require(len(table), f"{table.origin} has no nodes.")
    unique = unique_rows(table.column(_id_key(table, options), "id_column"), options.duplicate_ids)
    notes = table.describe("node table")
    if len(unique) < len(table):
        notes["rows with a repeated id dropped"] = len(table) - len(unique)
    return unique, notes


def _id_key(table: Table, options: TableOptions) -> Key:
    if options.id_column != "id":
        return options.id_column
    if options.schema and table.find(options.schema["id_column"]):
        return str(options.schema["id_column"])
    return "id" if table.dialect.header else 0


def _label_column(table: Table, edges: Any, options: TableOptions) -> Column | None:
    key = options.label_column
    if key is None:
        require(options.schema or options.class_names, "Without a label_column, give a schema or class_names.")
        return None
    if key == "label" and options.schema:
        key = options.schema["label_column"]
        return None if key is None else table.find(key)
    if key == "label" and not table.dialect.header and len(table.columns) == 2:
        key = 1
    if table.find(key) is None:
        refuse_link_prediction(edges, options.edge_dialect, key, table)
    return table.column(key, "label_column")


def _labels(column: Column | None, size: int, options: TableOptions) -> Labels:
    names = options.schema["class_names"] if options.schema else options.class_names
    if column is None:
        return Labels(torch.full((size,), -1), [str(name) for name in names or ()])
    return read_labels(column, names, options.unlabelled)


def _features(table: Table, jobs: list[Column], options: TableOptions, notes: Notes) -> tuple[Tensor, dict[str, Any]]:
    if options.schema:
        plan, expected = options.schema["features"], options.schema["unnamed_columns"]
        _require_columns(table, plan, expected)
        x, found = encode_features(table, plan)
    else:
        if options.features.feature_columns is None:
            refuse_kinds(table, "node", jobs, options.features)
            stray = table.find("split")
            if stray and stray not in jobs and stray not in map(table.find, options.features.ignore_columns):
                warn(f"The {stray} is read as a feature. To split by it, set split_column.")
        x, plan, found = read_features(table, options.features, jobs)
    used = {*jobs, *(table.find(entry["name"]) for entry in plan["columns"])}
    if unused := [column.name for column in table.columns if column not in used]:
        notes["node columns not used"] = listing(unused)
    notes |= found
    return x, plan


def _require_columns(table: Table, plan: dict[str, Any], unnamed: int | None) -> None:
    absent = [entry["name"] for entry in plan["columns"] if table.find(entry["name"], by_position=False) is None]
    require(
        not absent,
        f"{table.origin} lacks the column(s) {listing(absent)}, on which the model was trained. It has "
        f"{listing(table.cells.column_names, 30) if table.dialect.header else 'no header'}.",
    )
    require(
        unnamed is None or not plan["columns"] or unnamed == len(table.columns),
        f"The model was trained on a table of {unnamed} columns without a header, but {table.origin} has "
        f"{len(table.columns)}. Give it the same columns in the same order; the labels may be empty.",
    )


def _edges(
    source: Any, ids: IdIndex, rules: dict[str, Any], options: TableOptions, notes: Notes
) -> tuple[CleanEdges, list[str]]:
    weight_key = rules["weight_column"]
    if weight_key is not None and options.weight_column is not None:
        weight_key = options.weight_column  # A new table may call its weights otherwise.
    edges = read_edges(
        source,
        ids,
        source_column=options.source_column,
        target_column=options.target_column,
        other_columns=[weight_key, *(key for key in options.features.ignore_columns if isinstance(key, str))],
        unlisted=options.unlisted_nodes,
        dialect=options.edge_dialect,
    )
    table, index, added = edges.table, edges.index, edges.added
    weight = None if weight_key is None else table.column(weight_key, "weight_column")
    jobs = [*(table.columns[end] for end in edges.ends), *([weight] if weight else [])]
    require(len(set(jobs)) == len(jobs), f"The {weight} holds an end of each edge, so it cannot be the weight_column.")
    refuse_kinds(table, "edge", jobs, options.features)
    notes |= table.describe("edge table") | edges.notes
    if unused := [column.name for column in table.columns if column not in jobs]:
        notes["edge columns not used"] = listing(unused)
    weights = read_weights(weight) if weight else None
    del edges, table, weight, jobs
    pa.default_memory_pool().release_unused()
    cleaning = {name: rules[name] for name in ("directed", "self_loops", "merge")}
    cleaned = clean_edges(index, len(ids) + len(added), weights, **cleaning)
    notes |= cleaned.notes
    return cleaned, added
