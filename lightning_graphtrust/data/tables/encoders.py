"""From the cells of feature columns to a dense or a sparse matrix. No row has any bearing on another."""

import json
import unicodedata
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from lightning_graphtrust.core.hashing import hash_ids
from lightning_graphtrust.core.memory import require_memory
from lightning_graphtrust.data.cleaning import Notes
from lightning_graphtrust.data.tables.columns import MISSING, Column, is_text, listing
from lightning_graphtrust.data.tables.kinds import element_type
from lightning_graphtrust.data.tables.numbers import batches, plain_columns, read_numbers
from lightning_graphtrust.data.tables.problems import Findings, Fix, TableError
from lightning_graphtrust.errors import require

FeatureEncoding = dict[str, Any]  # JSON: scaling, missing, sparse, and columns, each with a name, a type and a width.
Entry = dict[str, Any]
_NARROWER = "Lower hash_width, text_width or index_width, choose fewer feature_columns, or set sparse to true."
_LARGEST = float(np.finfo(np.float32).max)


class _Cells(NamedTuple):
    """The features of a column that are not zero. A place may be listed twice, and is then set once."""

    rows: np.ndarray
    features: np.ndarray
    values: np.ndarray | float = 1.0


class _Matrix:
    def __init__(self, size: int, width: int, sparse: bool) -> None:
        self._size, self._width = size, width
        require(width < 2**31 or not sparse, f"{width:,} features are too many. {_NARROWER}")
        require_memory(
            size * width * 8 * (not sparse), f"A feature matrix of {size:,} nodes by {width:,} features", _NARROWER
        )
        self._dense = None if sparse else np.zeros((width, size), np.float32)  # Transposed, which is quicker to fill.
        self._keys, self._values = [np.empty(0, np.int64)], [np.empty(0, np.float32)]

    def set_features(self, features: np.ndarray, block: np.ndarray) -> None:
        """``block`` is ``[features, rows]``."""
        if self._dense is not None:
            self._dense[features] = block
        else:
            places, rows = block.nonzero()
            self.set_cells(0, _Cells(rows, features[places], block[places, rows]))

    def set_cells(self, start: int, cells: _Cells) -> None:
        if self._dense is not None:
            self._dense[start + cells.features, cells.rows] = cells.values
        else:
            self._keys.append((cells.rows.astype(np.int64) * self._width + start + cells.features).reshape(-1))
            self._values.append(np.broadcast_to(np.float32(cells.values), self._keys[-1].shape))

    def tensor(self) -> Tensor:
        if self._dense is not None:
            return torch.from_numpy(self._dense).T.contiguous()
        keys, first = np.unique(np.concatenate(self._keys), return_index=True)
        indices = torch.from_numpy(np.stack(np.divmod(keys, self._width)))
        values = torch.from_numpy(np.concatenate(self._values)[first])
        return torch.sparse_coo_tensor(
            indices, values, (self._size, self._width), is_coalesced=True, check_invariants=False
        )


def encode_features(
    columns: list[Column],
    plan: FeatureEncoding,
    size: int,
    notes: Notes,
    numbers: dict[Column, np.ndarray] | None = None,
    leaving_out: Callable[[Column], Fix] = lambda column: {},
) -> Tensor:
    """``[size, width]`` float32. Without columns, every node has a 1.

    Args:
        columns: One for each of the plan's.
        plan: Their encoding.
        size: The number of rows.
        notes: Gains what was filled in.
        numbers: The columns that are parsed already. It is emptied as the work goes on.
        leaving_out: The fix for a column that cannot be read.
    """
    if not columns:
        return torch.ones(size, 1)
    entries = dict(zip(columns, plan["columns"], strict=True))
    *offsets, width = np.cumsum([0, *(entry["width"] for entry in plan["columns"])], dtype=object)
    starts = dict(zip(columns, offsets, strict=True))
    matrix, found = _Matrix(size, width, plan.get("sparse", False)), Findings()
    numeric = [column for column in columns if entries[column]["type"] == "number"]
    is_fitted, numbers = numbers is None, plain_columns(numeric) if numbers is None else numbers
    for column in numeric:
        if column not in numbers:
            with found.collect(partial(leaving_out, column)):
                numbers[column] = numbers_of(column, numbers)
    for batch in batches([column for column in numeric if column in numbers]):
        scaled = _scaled(
            np.stack([numbers.pop(column) for column in batch]), [entries[c] for c in batch], plan["scaling"]
        )
        gaps, first = ~(np.abs(scaled) <= _LARGEST), np.array([starts[column] for column in batch])
        for number in np.flatnonzero(gaps.any(1)):
            column, scaled[number, gaps[number]] = batch[number], 0
            notes[f"missing values of {column.name} set to 0"] = int(gaps[number].sum())
            if plan["missing"] == "error":
                with found.collect():
                    _refuse_gaps(column, gaps[number], leaving_out(column), "zero" if is_fitted else "flag")
        matrix.set_features(first, scaled)
        if entries[batch[0]]["width"] == 2:
            matrix.set_features(first + 1, gaps)
    for column, entry in entries.items():
        if entry["type"] != "number":
            with found.collect(partial(leaving_out, column)):
                cells = _ENCODERS[entry["type"]](column, entry, plan["missing"] == "error", notes)
                if isinstance(cells, _Cells):
                    matrix.set_cells(starts[column], cells)
                else:
                    matrix.set_features(starts[column] + np.arange(entry["width"]), cells)
    found.refuse()
    return matrix.tensor()


def numbers_of(column: Column, parsed: Mapping[Column, np.ndarray]) -> np.ndarray:
    advice = "Mend it, list the column in ignore_columns, or give it the type category in column_types."
    return parsed[column] if column in parsed else read_numbers(column, advice)


def list_cells(column: Column) -> pa.ChunkedArray:
    """The column as lists of numbers. Text holds them as JSON does."""
    cells = column.cells
    if is_text(cells.type) or element_type(cells.type) == "text":
        lists = []
        for row, cell in enumerate(cells.to_pylist()):
            try:
                values = json.loads(cell or "null") if isinstance(cell, str) else cell
                lists.append(None if values is None else np.array(values, float, ndmin=1).reshape(len(values)))
            except (ValueError, TypeError):
                column.fail(row, "is not a list of numbers such as [3, 17].")
        cells = pa.chunked_array([pa.array(lists, pa.list_(pa.float64()))])
    require(element_type(cells.type) in ("integer", "float", "entry"), f"The {column} does not hold lists of numbers.")
    return cells


def fold_category(text: str) -> str:
    """One spelling for a category. pandas writes 3 as 3.0 as soon as a cell of the column is missing."""
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return text[:-2] if text.endswith(".0") and text[:-2].lstrip("-").isdigit() else text


def _scaled(values: np.ndarray, entries: list[Entry], scaling: str) -> np.ndarray:
    if scaling == "standard":
        mean, deviation = (np.array([[entry[name]] for entry in entries]) for name in ("mean", "deviation"))
        return np.asarray((values - mean) / deviation)
    # The logarithm is to base 2 so that 0 and 1 stay, and binary features stay binary.
    return np.copysign(np.log2(1 + np.abs(values)), values) if scaling == "log" else values


def _refuse_gaps(column: Column, gaps: np.ndarray, leave_out: Fix, filling: str) -> None:
    if gaps.all() and leave_out and column.distinct()[0] == [""]:
        raise TableError(f"The {column} is empty. List it in ignore_columns.", leave_out)
    column.refuse(
        gaps,
        "is not a finite number. Mend it, or set missing_features to zero, or to flag, which also adds a feature that "
        "marks such cells.",
        {"missing_features": filling},
    )


def _category(column: Column, entry: Entry, strict: bool, notes: Notes) -> _Cells:
    """An empty cell is all zeros. A hashed value sets two features, so that two values seldom share their code."""
    texts, codes = column.distinct()
    folded = [fold_category(text) for text in texts]
    present = np.array([bool(text) for text in folded], bool)
    if "categories" in entry:
        known = {fold_category(name): position for position, name in enumerate(entry["categories"])}
        slots = np.array([[known.get(text, -1) for text in folded]], np.int64)
        strange = np.array([text not in known and text not in MISSING for text in folded], bool)[codes]
        column.refuse(
            strange & strict,
            f"is not one of the declared categories {listing(entry['categories'])}. Mend it, declare it before "
            "training, or set missing_features to zero.",
            {"missing_features": "zero"},
        )
        if strange.any():
            notes[f"undeclared values of {column.name} set to 0"] = int(strange.sum())
        present = slots[0] >= 0
    else:
        hashes, width = hash_ids(folded, 0, "category"), entry["width"]
        first = hashes % width
        slots = np.stack([first, (first + 1 + (hashes >> 32) % (width - 1)) % width]).astype(np.int64)
        if shared := len(set(folded) - {""}) - np.unique(np.sort(slots[:, present], axis=0), axis=1).shape[1]:
            notes[f"categories of {column.name} that share a code with another"] = shared
    rows = np.flatnonzero(present[codes])
    return _Cells(rows, slots[:, codes[rows]])


def _text(column: Column, entry: Entry, strict: bool, notes: Notes) -> _Cells:
    """A binary bag of hashed words."""
    is_list = element_type(column.cells.type) == "text"
    text = pc.fill_null(pc.binary_join(column.cells.cast(pa.list_(pa.string())), " "), "") if is_list else column.text()
    words = pc.split_pattern_regex(pc.utf8_lower(pc.utf8_normalize(text, "NFKC")), r"[^\pL\pM\pN]+")
    flat = pc.list_flatten(words)
    vocabulary = pc.unique(flat)
    slots = (hash_ids(vocabulary.to_pylist(), 0, "word") % entry["width"]).astype(np.int64)
    real = np.asarray(pc.binary_length(flat)) > 0
    return _Cells(_owners(words)[real], slots[np.asarray(pc.index_in(flat, vocabulary))][real])


def _vector(column: Column, entry: Entry, strict: bool, notes: Notes) -> np.ndarray:
    """Lists of numbers, such as embeddings, are taken as they are."""
    cells, width = list_cells(column), entry["width"]
    advice = "Mend it, or list the column in ignore_columns."
    lengths = np.asarray(pc.fill_null(pc.list_value_length(cells), -1))
    column.refuse(
        (lengths != width) & (strict | (lengths >= 0)),
        f"is not a list of {width} numbers. {advice} If it lists the features that are 1, give it the type indices in "
        "column_types.",
    )
    values = np.zeros((len(cells), width), np.float32)
    values[lengths >= 0] = np.asarray(pc.list_flatten(cells).cast(pa.float32(), safe=False)).reshape(-1, width)
    column.refuse(np.asarray(~np.isfinite(values).all(1)), f"holds a number that is not finite. {advice}")
    return values.T


def _indices(column: Column, entry: Entry, strict: bool, notes: Notes) -> _Cells:
    """Lists of the features that are 1, or the rows of a sparse matrix."""
    cells, width = list_cells(column), entry["width"]
    flat, rows = pc.list_flatten(cells), _owners(cells)
    values = np.ones(len(flat), np.float32)
    if pa.types.is_struct(flat.type):
        flat, values = pc.struct_field(flat, "index"), np.asarray(pc.struct_field(flat, "value"))
    indices = np.asarray(flat.cast(pa.float64(), safe=False))

    def refuse(bad: np.ndarray, problem: str, fix: Fix | None = None) -> None:
        column.refuse(np.bincount(rows[bad], minlength=len(cells)) > 0, problem, fix)

    is_index = np.isfinite(indices) & (indices >= 0) & (indices == indices.round())
    refuse(~is_index, "holds something other than whole numbers from 0.")
    refuse(~np.isfinite(values), "holds a number that is not finite.")
    if (beyond := indices >= width).any():
        advice = "Raise index_width before training, or set missing_features to zero."
        refuse(beyond & strict, f"holds an index beyond the {width:,} features. {advice}", {"missing_features": "zero"})
        notes[f"indices of {column.name} beyond its width left out"] = int(beyond.sum())
    return _Cells(rows[~beyond], indices[~beyond].astype(np.int64), values[~beyond])


def _owners(lists: pa.ChunkedArray) -> np.ndarray:
    """The row of each element."""
    return np.repeat(np.arange(len(lists)), np.asarray(pc.fill_null(pc.list_value_length(lists), 0)))


_ENCODERS: dict[str, Callable[[Column, Entry, bool, Notes], _Cells | np.ndarray]] = {
    "category": _category,
    "text": _text,
    "vector": _vector,
    "indices": _indices,
}
