"""The type of a feature column that the user has not declared.

Types count as public, so no single row may decide one. A column of numbers has no other cell, and a column of
categories has at least two that are not numbers. What lies between is refused, so adding, removing or changing one
row can turn a type into an error, but never into another type.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lightning_graphtrust.data.tables.columns import Column, as_mask, is_text, listing
from lightning_graphtrust.data.tables.numbers import count_numberlike, plain_numbers
from lightning_graphtrust.data.tables.problems import TableError
from lightning_graphtrust.data.tables.times import looks_like_date
from lightning_graphtrust.errors import require

_FEW, _MANY = 20, 1000
_LIST = re.compile(r"\[([^,]*,.*|[\d.]*|'.*')\]")
_DECLARE = "Give it the type indices, vector or text in column_types, or list it in ignore_columns."


def infer_type(column: Column, numbers: dict[Column, np.ndarray], expects_indices: bool = False) -> str:
    """number, category or, for lists, vector, indices or text. Numbers that are parsed are kept in ``numbers``."""
    if column in numbers:
        return "number"
    kind = column.cells.type
    leave_out = "list it in ignore_columns"
    if element := element_type(kind):
        return _list_type(column, element, expects_indices)
    require(
        not pa.types.is_temporal(kind) and not pa.types.is_nested(kind) and not pa.types.is_binary(kind),
        f"The {column} holds values of type {kind}, which are not features. Turn them into numbers, or {leave_out}.",
    )
    if (values := plain_numbers(column)) is not None:
        numbers[column] = values
        return "number"
    assert is_text(kind)
    numberlike, words = count_numberlike(column)
    if words < 2 or words <= numberlike:
        return "number"  # Reading it names the first cell that is not one.
    texts = [text for text in column.distinct()[0] if text]
    require(
        sum(bool(_LIST.fullmatch(text)) for text in texts[:_MANY]) <= len(texts[:_MANY]) / 2,
        f"The {column} holds lists such as {texts[0][:40]!r}. {_DECLARE}",
    )
    require(
        sum(map(looks_like_date, texts[:_MANY])) <= len(texts[:_MANY]) / 2,
        f"The {column} holds dates such as {texts[0]!r}, which are not features. Turn them into numbers, {leave_out}, "
        "or give it the type category in column_types.",
    )
    require(
        not too_many(len(texts), numberlike + words),
        f"The {column} has {len(texts):,} different values in {numberlike + words:,} rows, such as "
        f"{listing(text[:40] for text in texts[:3])}, so it looks like free text or names. Either {leave_out}, or "
        "give it the type text (a bag of words) or category in column_types.",
    )
    return "category"


def too_many(distinct: int, rows: int) -> bool:
    """Whether so many different values in so many rows are unlikely to be categories or classes."""
    return distinct > _MANY or distinct > max(_FEW, rows / 2)


def element_type(kind: pa.DataType) -> str | None:
    """Of a list: integer, float, text, or entry for the row of a sparse matrix."""
    if not (pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)):
        return None
    element = kind.value_type
    if pa.types.is_struct(element):
        return "entry" if [field.name for field in element] == ["index", "value"] else None
    tests = {"integer": pa.types.is_integer, "float": pa.types.is_floating, "text": is_text}
    return next((name for name, test in tests.items() if test(element)), None)


def _list_type(column: Column, element: str, expects_indices: bool) -> str:
    flat = pc.list_flatten(column.cells)
    if element == "text":
        numeric = as_mask(pc.match_substring_regex(flat, r"^[-+]?[\d.]+$"))
        require(numeric.sum() <= len(numeric) / 2, f"The {column} holds lists of numbers written as text. {_DECLARE}")
        return "text"
    if element == "entry":
        return "indices"
    if not column.table.index_lists:
        return "vector"
    is_fraction = np.nan_to_num(np.asarray(flat.cast(pa.float64(), safe=False))) % 1 > 0
    if count := len(np.unique(np.asarray(pc.list_parent_indices(column.cells))[is_fraction])):
        require(count > 1, f"Of the lists in the {column}, one alone holds a fraction. {_DECLARE}")
        return "vector"
    lengths = pc.unique(pc.drop_null(pc.list_value_length(column.cells))).to_pylist()
    if len(lengths) == 1 and lengths[0] > 1 and not expects_indices:
        lists = np.asarray(flat).reshape(-1, lengths[0])
        if not (np.diff(lists) > 0).all():
            raise TableError(
                f"The lists in the {column} could be the features' values, or name the features that are 1. Give "
                f"{column.name!r} the type vector or indices in column_types.",
                {"column_types": {column.key: "vector"}},
                offered=False,
            )
    return "indices"
