"""From columns to features. A plan fixes each column's encoding, and then each row is encoded by itself."""

import unicodedata
from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from lightning_graphtrust.core.hashing import hash_ids
from lightning_graphtrust.core.memory import require_memory
from lightning_graphtrust.data.tables.columns import MISSING, Column, Table, listing
from lightning_graphtrust.data.tables.kinds import infer_type, is_vector
from lightning_graphtrust.data.tables.numbers import read_numbers
from lightning_graphtrust.data.tables.options import TableOptions
from lightning_graphtrust.errors import require

FeatureEncoding = dict[str, Any]  # JSON: scaling, missing, and columns, each with a name, a type and a width.
_NARROWER = "Lower hash_width or text_width, or choose fewer feature_columns."
_LARGEST = float(np.finfo(np.float32).max)


def read_features(
    table: Table, options: TableOptions, taken: Collection[Column]
) -> tuple[Tensor, FeatureEncoding, dict[str, int | str]]:
    """The features, their plan and notes. ``taken`` are the columns with another job, such as the id and the label."""
    numbers: dict[int, np.ndarray] = {}
    plan = _plan(table, options, {column.position for column in taken}, numbers)
    x, notes = encode_features(table, plan, numbers)
    return x, plan, notes


def encode_features(
    table: Table, plan: FeatureEncoding, numbers: dict[int, np.ndarray] | None = None
) -> tuple[Tensor, dict[str, int | str]]:
    """``[rows, width]`` float32, and notes. Without columns, every node has a 1."""
    size = len(table)
    if not plan["columns"]:
        return torch.ones(size, 1), {}
    width = sum(entry["width"] for entry in plan["columns"])
    require_memory(size * width * 8, f"A feature matrix of {size:,} nodes by {width:,} features", _NARROWER)
    by_feature = np.zeros((width, size), np.float32)  # Filling whole rows and transposing once is quicker.
    notes: dict[str, int | str] = {}
    start = 0
    for entry in plan["columns"]:
        column = table.named(entry["name"])
        assert column is not None
        block = by_feature[start : start + entry["width"]]
        if entry["type"] == "number":
            notes |= _encode_number(column, entry, plan, block, (numbers or {}).pop(column.position, None))
        else:
            notes |= _ENCODERS[entry["type"]](column, entry, plan, block)
        start += entry["width"]
    return torch.from_numpy(by_feature).T.contiguous(), notes


def _plan(table: Table, options: TableOptions, taken: set[int], numbers: dict[int, np.ndarray]) -> FeatureEncoding:
    """``numbers`` keeps the columns that had to be parsed to learn their type."""
    types = {table.column(key, "column_types").position: kind for key, kind in options.column_types.items()}
    declared = {table.column(key, "categories").position: values for key, values in options.categories.items()}
    if options.feature_columns is None:
        ignored = {column.position for key in options.ignore_columns if (column := table.find(key))}
        chosen = [column for column in table.columns if column.position not in taken | ignored and not column.unnamed]
    else:
        chosen = [table.column(key, "feature_columns") for key in options.feature_columns]
    entries = []
    for column in chosen:
        require(column.position not in taken, f"The {column} has another job, so it cannot be in feature_columns.")
        table.named(column.name)  # Refuses a name that two columns share.
        kind = "category" if column.position in declared else types.get(column.position) or infer_type(column, numbers)
        entry: dict[str, Any] = {"name": column.name, "type": kind}
        if column.position in declared:
            names = [str(value) for value in declared[column.position]]
            require(
                names and len({_fold(name) for name in names}) == len(names),
                f"The categories of {column.name!r} must differ in more than letter case, but are {listing(names)}.",
            )
            entry |= {"width": len(names), "categories": names}
        elif kind == "vector":
            require(is_vector(column), f"The {column} does not hold lists of numbers.")
            entry["width"] = pc.max(pc.list_value_length(column.cells)).as_py() or 1
        else:
            flagged = options.missing_features == "flag"
            entry["width"] = {"number": 1 + flagged, "category": options.hash_width, "text": options.text_width}[kind]
        if kind == "number" and options.scaling == "standard":
            values = numbers.setdefault(column.position, _numbers(column))
            known = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
            entry |= {"mean": float(known.mean()), "deviation": float(known.std()) or 1.0}
        entries.append(entry)
    return {"scaling": options.scaling, "missing": options.missing_features, "columns": entries}


def _numbers(column: Column) -> np.ndarray:
    return read_numbers(
        column, "Mend it, list the column in ignore_columns, or give it the type category in column_types."
    )


def _encode_number(
    column: Column, entry: dict[str, Any], plan: FeatureEncoding, block: np.ndarray, values: np.ndarray | None
) -> dict[str, int | str]:
    values = _numbers(column) if values is None else values
    if plan["scaling"] == "standard":
        scaled = (values - entry["mean"]) / entry["deviation"]
    else:  # The logarithm is to base 2 so that 0 and 1 stay, and binary features stay binary.
        scaled = np.copysign(np.log2(1 + np.abs(values)), values) if plan["scaling"] == "log" else values
    gaps = ~(np.abs(scaled) <= _LARGEST)
    if plan["missing"] == "error":
        column.refuse(
            gaps,
            "is not a finite number. Mend it, or set missing_features to zero, or to flag, which also adds a feature "
            "that marks such cells.",
        )
    block[0] = np.where(gaps, 0, scaled) if gaps.any() else scaled
    block[1:] = gaps
    return {f"missing values of {column.name} set to 0": int(gaps.sum())} if gaps.any() else {}


def _encode_category(
    column: Column, entry: dict[str, Any], plan: FeatureEncoding, block: np.ndarray
) -> dict[str, int | str]:
    """An empty cell is all zeros. A hashed value sets two features, so that two values seldom share their code."""
    texts, codes = column.distinct()
    folded = [_fold(text) for text in texts]
    present = np.array([bool(text) for text in folded], bool)
    notes: dict[str, int | str] = {}
    if "categories" in entry:
        known = {_fold(name): position for position, name in enumerate(entry["categories"])}
        slots = np.array([[known.get(text, -1) for text in folded]], np.int64)
        strange = np.array([text not in known and text not in MISSING for text in folded], bool)[codes]
        if plan["missing"] == "error":
            column.refuse(
                strange,
                f"is not one of the declared categories {listing(entry['categories'])}. Mend it, declare it before "
                "training, or set missing_features to zero.",
            )
        elif strange.any():
            notes[f"undeclared values of {column.name} set to 0"] = int(strange.sum())
        present = slots[0] >= 0
    else:
        hashes, width = hash_ids(folded, 0, "category"), entry["width"]
        first = hashes % width
        slots = np.stack([first, (first + 1 + (hashes >> 32) % (width - 1)) % width]).astype(np.int64)
        if shared := len(set(folded) - {""}) - np.unique(np.sort(slots[:, present], axis=0), axis=1).shape[1]:
            notes[f"categories of {column.name} that share a code with another"] = shared
    rows = np.flatnonzero(present[codes])
    block[slots[:, codes[rows]], rows] = 1
    return notes


def _encode_text(
    column: Column, entry: dict[str, Any], plan: FeatureEncoding, block: np.ndarray
) -> dict[str, int | str]:
    """A binary bag of hashed words."""
    words = pc.split_pattern_regex(pc.utf8_lower(pc.utf8_normalize(column.text(), "NFKC")), r"[^\pL\pM\pN]+")
    flat = pc.list_flatten(words)
    vocabulary = pc.unique(flat)
    slots = (hash_ids(vocabulary.to_pylist(), 0, "word") % entry["width"]).astype(np.int64)
    rows = np.repeat(np.arange(len(words)), np.asarray(pc.list_value_length(words)))
    real = np.asarray(pc.binary_length(flat)) > 0
    block[slots[np.asarray(pc.index_in(flat, vocabulary))][real], rows[real]] = 1
    return {}


def _encode_vector(
    column: Column, entry: dict[str, Any], plan: FeatureEncoding, block: np.ndarray
) -> dict[str, int | str]:
    """Lists of numbers, such as embeddings, are taken as they are."""
    require(is_vector(column), f"The {column} does not hold lists of numbers.")
    advice = "Mend it, or list the column in ignore_columns."
    lengths = np.asarray(pc.fill_null(pc.list_value_length(column.cells), 0))
    column.refuse(lengths != entry["width"], f"is not a list of {entry['width']} numbers. {advice}")
    values = np.asarray(pc.list_flatten(column.cells).cast(pa.float32(), safe=False)).reshape(-1, entry["width"])
    column.refuse(~np.isfinite(values).all(1), f"holds a number that is not finite. {advice}")
    block[:] = values.T
    return {}


_ENCODERS = {"category": _encode_category, "text": _encode_text, "vector": _encode_vector}


def _fold(text: str) -> str:
    """One spelling for a category. pandas writes 3 as 3.0 as soon as a cell of the column is missing."""
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return text[:-2] if text.endswith(".0") and text[:-2].lstrip("-").isdigit() else text
