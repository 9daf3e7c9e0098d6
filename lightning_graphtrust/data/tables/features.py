"""Choosing the feature columns and fixing each one's encoding. After that, each row is encoded by itself."""

from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from torch import Tensor

from lightning_graphtrust.data.cleaning import Notes
from lightning_graphtrust.data.tables.columns import Column, Key, Table, is_position, listing
from lightning_graphtrust.data.tables.encoders import (
    FeatureEncoding,
    encode_features,
    fold_category,
    list_cells,
    numbers_of,
)
from lightning_graphtrust.data.tables.kinds import infer_type
from lightning_graphtrust.data.tables.numbers import plain_columns
from lightning_graphtrust.data.tables.options import TableOptions
from lightning_graphtrust.data.tables.problems import Findings
from lightning_graphtrust.errors import GraphTrustError, require

Numbers = dict[Column, np.ndarray]  # The columns that had to be parsed to learn their type.
_DENSE_WIDTH = 8192  # Wider bags of words are kept sparse.


def read_features(
    table: Table,
    options: TableOptions,
    taken: Collection[Column],
    joined: Table | None,
    notes: Notes,
    graph_wide: list[str],
) -> tuple[Tensor, FeatureEncoding, list[Column]]:
    """The features, their encoding, and the columns that they come from.

    Args:
        table: The node table.
        options: What the user declared.
        taken: The columns with another job, such as the id and the label.
        joined: A table of further features, with the same rows.
        notes: Gains what was left out or filled in.
        graph_wide: Gains the steps that all rows decided.
    """

    def find(key: Key) -> Column | None:
        return table.find(key) or (None if joined is None or is_position(key) else joined.find(key))

    def column_of(key: Key, option: str) -> Column:
        return find(key) or table.column(key, option)

    types = {column_of(key, "column_types"): kind for key, kind in options.column_types.items()}
    declared = {column_of(key, "categories"): values for key, values in options.categories.items()}
    chosen = [column_of(key, "feature_columns") for key in options.feature_columns or ()]
    for column in set(chosen) & set(taken):
        raise GraphTrustError(f"The {column} has another job, so it cannot be in feature_columns.")
    listed = set(chosen)
    left_out = {*taken, *chosen, *map(table.find, options.ignore_columns)}
    left_out |= {joined.find(key) for key in options.ignore_columns if joined is not None and not is_position(key)}
    rest = table.columns if options.feature_columns is None else []
    if joined is not None and not any(column.table is joined for column in chosen):
        rest += joined.columns
    left_out |= {column for column in rest if column.role == "ignore"} - {*types, *declared}
    chosen += [column for column in rest if column not in left_out and not column.unnamed]
    numbers = plain_columns(
        [column for column in chosen if types.get(column, "number") == "number" and column not in declared]
    )
    found, entries, constant, leaving_out = Findings(), {}, [], partial(_leaving_out, options)
    for column in chosen:
        with found.collect(partial(leaving_out, column)):
            column.table.named(column.name)  # Refuses a name that two columns share.
            kind = "category" if column in declared else types.get(column)
            kind = kind or infer_type(column, numbers, expects_indices=bool(options.index_width))
            is_inferred = options.feature_columns is None and column not in types and column not in declared
            if is_inferred and options.drops_constants and _is_constant(column, kind, numbers):
                constant.append(column.name)
                continue
            entries[column] = _entry(column, kind, declared.get(column), options, numbers, graph_wide)
            if column.table is joined:
                entries[column]["joined"] = True
    if any(column.table.ragged and column not in listed for column in entries):
        graph_wide.append("taking the columns from attributes that only some nodes have (set feature_columns)")
    if constant:
        notes["constant columns left out"] = listing(constant)
        graph_wide.append(f"leaving out the constant column(s) {listing(constant)} (list them in ignore_columns)")
    plan: FeatureEncoding = {
        "scaling": options.scaling,
        "missing": options.missing_features,
        "columns": [*entries.values()],
    }
    bags = sum(entry["width"] for entry in plan["columns"] if entry["type"] in ("category", "text", "indices"))
    if options.sparse or (options.sparse is None and bags > _DENSE_WIDTH):
        plan["sparse"] = True
    if joined is not None and not joined.dialect.header:
        plan["unnamed_columns"] = len(joined.names)
    with found.collect():
        x = encode_features([*entries], plan, len(table), notes, numbers, leaving_out)
    found.refuse()
    return x, plan, [*entries]


def _leaving_out(options: TableOptions, column: Column) -> dict[str, Any]:
    """The fix for a column that cannot be read, unless the user asked for it or a position could not name it."""
    is_named = not is_position(column.key) or options.features is None
    return {"ignore_columns": [column.key]} if options.feature_columns is None and is_named else {}


def _is_constant(column: Column, kind: str, numbers: Numbers) -> bool:
    """A column of zeros or of ones stays: it is a word of a vocabulary, which must keep its width."""
    if len(column.table) < 5 or kind not in ("number", "category"):
        return False
    if kind == "category":
        return len(column.distinct()[0]) == 1
    values = numbers.get(column)
    return values is not None and values[0] not in (0, 1) and bool((values == values[0]).all())


def _entry(
    column: Column, kind: str, categories: Any, options: TableOptions, numbers: Numbers, graph_wide: list[str]
) -> dict[str, Any]:
    entry: dict[str, Any] = {"name": column.name, "type": kind}
    if categories is not None:
        names = [str(value) for value in categories]
        require(
            names and len({fold_category(name) for name in names}) == len(names),
            f"The categories of {column.name!r} must differ in more than letter case, but are {listing(names)}.",
        )
        return entry | {"width": len(names), "categories": names}
    if kind == "vector":
        return entry | {"width": pc.max(pc.list_value_length(list_cells(column))).as_py() or 1}
    if kind == "indices":
        width = column.table.list_width or options.index_width
        if not width:
            indices = np.asarray(pc.list_flatten(list_cells(column)).cast(pa.float64(), safe=False))
            width = int(indices[np.isfinite(indices)].max(initial=0)) + 1
            graph_wide.append(f"as many features as the largest index in {column.name!r} needs (set index_width)")
        return entry | {"width": width}
    flagged = options.missing_features == "flag"
    entry["width"] = {"number": 1 + flagged, "category": options.hash_width, "text": options.text_width}[kind]
    if kind == "number" and options.scaling == "standard":
        values = numbers[column] = numbers_of(column, numbers)
        known = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
        entry |= {"mean": float(known.mean()), "deviation": float(known.std()) or 1.0}
    return entry
