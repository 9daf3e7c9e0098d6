"""The type of a feature column that the user has not declared.

Types count as public, so no single row may decide one. A column of numbers has no other cell, and a column of
categories has at least two that are not numbers. What lies between is refused, so adding, removing or changing one
row can turn a type into an error, but never into another type.
"""

import numpy as np
import pyarrow as pa

from lightning_graphtrust.data.tables.columns import Column, is_text, listing
from lightning_graphtrust.data.tables.numbers import count_numberlike, plain_numbers
from lightning_graphtrust.data.tables.times import looks_like_date
from lightning_graphtrust.errors import require

_FEW, _MANY = 20, 1000


def infer_type(column: Column, numbers: dict[int, np.ndarray]) -> str:
    """number, category or vector. Numbers that were parsed on the way are left in ``numbers``."""
    kind = column.cells.type
    leave_out = "list it in ignore_columns"
    if is_vector(column):
        return "vector"
    require(
        not pa.types.is_temporal(kind) and not pa.types.is_nested(kind) and not pa.types.is_binary(kind),
        f"The {column} holds values of type {kind}, which are not features. Turn them into numbers, or {leave_out}.",
    )
    if (values := plain_numbers(column)) is not None:
        numbers[column.position] = values
        return "number"
    assert is_text(kind)
    numberlike, words = count_numberlike(column)
    if words < 2 or words <= numberlike:
        return "number"  # Reading it names the first cell that is not one.
    texts = [text for text in column.distinct()[0] if text]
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


def is_vector(column: Column) -> bool:
    kind = column.cells.type
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    return bool(is_list and (pa.types.is_floating(kind.value_type) or pa.types.is_integer(kind.value_type)))
