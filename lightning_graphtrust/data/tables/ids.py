"""Ids as text, and finding the row of each. Two spellings of one accent are one id."""

import re
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lightning_graphtrust.data.tables.columns import Column, Table, as_mask, normal
from lightning_graphtrust.data.tables.problems import TableError

_SPREAD = 16  # Integer ids get a direct lookup table if it has at most this many slots per id.


def read_ids(column: Column) -> pa.ChunkedArray:
    """``007``, ``NA`` and integers of any size stay as they are. An empty id is an error."""
    cells = column.cells
    if pa.types.is_floating(cells.type):
        values = np.asarray(cells)
        column.refuse(np.isnan(values), "is not an id. Fill it in, or delete the row.")
        column.refuse(
            (values != np.round(values)) | (np.abs(values) >= 2.0 ** (np.finfo(values.dtype).nmant + 1)),
            "is a floating-point number that may have lost digits of the id. Read the column as text (dtype=str).",
        )
        return cells.cast(pa.int64(), safe=False).cast(pa.string())
    text = column.text().cast(pa.string())
    column.refuse(
        as_mask(pc.equal(pc.binary_length(text), 0)),
        "is not an id. Fill it in, or delete the row."
        + " pandas empties ids such as NA unless keep_default_na=False." * (not column.table.dialect.delimiter),
    )
    return text


def id_keys(ids: pa.ChunkedArray) -> pa.ChunkedArray:
    """Equal exactly where ``id_key`` is."""
    return ids if pc.all(pc.string_is_ascii(ids)).as_py() else pc.utf8_normalize(ids, "NFD")


def unique_rows(column: Column, duplicates: str = "error") -> Table:
    """The column's table with one row per id: the ``first`` or the ``last``, unless a repeat is an ``error``."""
    ids = read_ids(column)
    keys = id_keys(ids)
    distinct = pc.unique(keys)
    if len(distinct) == len(ids):
        return column.table
    codes = np.asarray(pc.index_in(keys, distinct))
    first = np.unique(codes, return_index=True)[1]
    if duplicates == "error":
        row = int((first[codes] != np.arange(len(ids))).argmax())
        problem = (
            f"is also the id of row {column.table.rows[first[codes[row]]]}.{_rounded(ids[row].as_py())} Give each node "
            "one row, or set duplicate_ids to first or last."
        )
        # Where the rows differ, dropping one loses data, and only the user knows which is right.
        are_copies = column.table.cells.take(first[codes]).equals(column.table.cells)
        message = column.sentence(row, problem, len(ids) - len(distinct) - 1)
        raise TableError(message, {"duplicate_ids": "first"}, offered=are_copies)
    kept = first if duplicates == "first" else np.sort(len(ids) - 1 - np.unique(codes[::-1], return_index=True)[1])
    return column.table.take(kept)


class IdIndex:
    """Finds ids among distinct ones."""

    def __init__(self, ids: pa.ChunkedArray | pa.Array | list[str]) -> None:
        ids = pa.array(ids, pa.string()) if isinstance(ids, list) else ids
        self.ids = pa.chunked_array([ids]) if isinstance(ids, pa.Array) else ids

    @classmethod
    def of_distinct(cls, ids: pa.ChunkedArray) -> "IdIndex":
        """Each id once, in the order and the spelling of its first appearance."""
        spellings = pa.chunked_array([pc.unique(ids)])
        keys = id_keys(spellings)
        return cls(spellings.take(pc.index_in(pc.unique(keys), keys)))

    def __len__(self) -> int:
        return len(self.ids)

    def rows(self, ids: pa.ChunkedArray) -> np.ndarray:
        """The int64 row of each id, or -1."""
        if self._direct is not None and (numbers := _as_integers(ids)) is not None:
            return self._direct[np.minimum(numbers, len(self._direct) - 1)].astype(np.int64)
        return np.asarray(pc.fill_null(pc.index_in(id_keys(ids), id_keys(self.ids)), -1)).astype(np.int64)

    def hint(self, missing: str, kind: str = "node") -> str:
        """A sentence on why an id may not match, or nothing."""
        loose = _loose(missing)
        near = next((known for known in self.ids.to_pylist() if _loose(known) == loose), None)
        return f" Ids must match exactly, and there is a {kind} {near!r}." if near else _rounded(missing)

    @cached_property
    def _direct(self) -> np.ndarray | None:
        """Several times quicker than hashing the text. The last slot stands for all larger ids."""
        numbers = _as_integers(self.ids)
        if numbers is None or not len(numbers) or numbers.max() > _SPREAD * len(numbers):
            return None
        table = np.full(int(numbers.max()) + 2, -1, np.int32)
        table[numbers] = np.arange(len(numbers))
        return table


def _as_integers(ids: pa.ChunkedArray) -> np.ndarray | None:
    """The ids as numbers, if each is the one plain way to write its number: digits, and no leading zero."""
    if not pc.all(pc.ascii_is_decimal(ids)).as_py():
        return None
    lengths = pc.binary_length(ids)
    if pc.max(lengths).as_py() > 18 or pc.any(pc.and_(pc.starts_with(ids, "0"), pc.greater(lengths, 1))).as_py():
        return None
    return np.asarray(ids.cast(pa.int64()))


def _loose(text: str) -> str:
    return text.lstrip("0") if text.isdigit() else normal(text).lstrip("0").removesuffix(".0")


def _rounded(text: str) -> str:
    is_rounded = re.fullmatch(r"\d([.,]\d+)?e\+\d+", text, re.IGNORECASE)
    return " A spreadsheet seems to have rounded the ids: export them as text." if is_rounded else ""
