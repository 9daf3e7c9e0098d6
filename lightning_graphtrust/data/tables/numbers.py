"""Numbers as people write them. A cell is read by itself, unless it is one such as 1,234 that has two readings."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lightning_graphtrust.data.tables.columns import MISSING, Column, Table, as_mask, is_text
from lightning_graphtrust.errors import require

TRUE, FALSE = ("true", "yes"), ("false", "no")
_GAPS = (*MISSING, "none")
_EXPONENT = r"(e[-+]?\d+)?"
_WRITTEN_WITH = {
    ".": rf"^[-+]?(\d+\.?\d*|\.\d+|[1-9]\d{{0,2}}([, ']\d{{3}})+(\.\d*)?){_EXPONENT}$|^[-+]?inf(inity)?$",
    ",": rf"^[-+]?(\d+,?\d*|,\d+|[1-9]\d{{0,2}}([. ']\d{{3}})+(,\d*)?){_EXPONENT}$",
}
_TWO_READINGS = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
# Also with a currency, a unit, a percent sign or an accountant's brackets: not readable, but no category either.
_AMOUNT = (
    r"^[-+(]?(\p{Sc}|[a-z]{3} )? ?-?[.,]?\d[\d.,' ]*(e[-+]?\d+)?( ?[%)\p{Sc}-]| [\pL°/²³]{1,5}|[kmc]?[gm]|°[cf])?$"
)


def read_numbers(column: Column, advice: str = "") -> np.ndarray:
    """float64, with NaN for a missing cell and 1 and 0 for true and false. Anything else is an error."""
    values, unreadable = try_numbers(column)
    column.refuse(unreadable, f"is not a number. {advice}".strip())
    return values


def try_numbers(column: Column) -> tuple[np.ndarray, np.ndarray]:
    """The numbers, and a mask of the cells that are neither a number nor missing."""
    values = plain_numbers(column)
    if values is not None:
        return values, np.zeros(len(values), bool)
    text = _tidy(column)
    point, comma = (as_mask(pc.match_substring_regex(text, _WRITTEN_WITH[mark])) for mark in ".,")
    unsure = as_mask(pc.match_substring_regex(text, _TWO_READINGS))
    mark = column.table.dialect.decimal
    if mark:
        point, comma = point & (mark == "."), comma & (mark == ",")
    elif unsure.any():
        point &= ~unsure | (_decimal_mark(column, text, unsure) == ".")
    values = np.full(len(text), np.nan)
    for chosen, mark, separators in ((comma & ~point, ",", "[. ']"), (point, ".", "[, ']")):
        digits = pc.replace_substring_regex(text.filter(chosen), separators, "")
        values[chosen] = np.asarray(pc.replace_substring(digits, mark, ".").cast(pa.float64()))
    values[_among(text, TRUE)], values[_among(text, FALSE)] = 1, 0
    return values, np.isnan(values) & ~_among(text, _GAPS)


def plain_numbers(column: Column) -> np.ndarray | None:
    """The quick way, for a column that is typed or written as programs write it."""
    cells = column.cells
    if not is_text(cells.type):
        is_number = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
        require(
            pa.types.is_null(cells.type) or any(test(cells.type) for test in is_number),
            f"The {column} holds values of type {cells.type}, not numbers.",
        )
        return np.asarray(cells.cast(pa.float64(), safe=False))
    return _cast(cells, column.table)


def plain_columns(columns: list[Column]) -> dict[Column, np.ndarray]:
    """``plain_numbers`` for those of many short columns that it can read together, which saves most of the time."""
    found: dict[Column, np.ndarray] = {}
    for batch in batches([column for column in columns if column.table.dialect.delimiter]):
        if len(batch) > 1 and len(tables := {column.table for column in batch}) == 1:
            cells = pa.concat_arrays([chunk for column in batch for chunk in column.cells.chunks])
            if (values := _cast(cells, tables.pop())) is not None:
                found.update(zip(batch, values.reshape(len(batch), -1), strict=True))
    return found


def batches(columns: list[Column]) -> list[list[Column]]:
    """Runs of columns that together fit a processor's cache, or else single ones."""
    step = min(max(2**16 // max(len(columns[0].table), 1), 1), 256) if columns else 1
    return [columns[start : start + step] for start in range(0, len(columns), step)]


def _cast(cells: pa.Array | pa.ChunkedArray, table: Table) -> np.ndarray | None:
    dialect = table.dialect
    if dialect.decimal == ",":
        return None
    try:
        cells[:100].cast(pa.float64())  # A cast that fails is slow.
        values = cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None
    if dialect.delimiter == "," or not as_mask(pc.match_substring(cells, ".")).any():
        return np.asarray(values)
    # Where commas are free to be decimal marks, 1.234 may be a thousand.
    doubt = not dialect.decimal and (dialect.delimiter == ";" or _marks_seen(table, ","))
    return None if doubt and as_mask(pc.match_substring_regex(cells, _TWO_READINGS)).any() else values


def count_numberlike(column: Column) -> tuple[int, int]:
    """How many cells look like an amount or a truth value, and how many hold anything else."""
    text = _tidy(column)
    like = as_mask(pc.match_substring_regex(text, _AMOUNT)) | _among(text, (*TRUE, *FALSE))
    like |= as_mask(pc.match_substring_regex(text, r"^([-+]?inf(inity)?|[-+]nan|[-+]?nan\(\w*\))$"))
    return int(like.sum()), int((~like & ~_among(text, _GAPS)).sum())


def _tidy(column: Column) -> pa.ChunkedArray:
    text = column.text()
    if not pc.all(pc.string_is_ascii(text)).as_py():
        text = pc.utf8_normalize(text, "NFKC")
        text = pc.replace_substring(pc.replace_substring(text, "−", "-"), "’", "'")
    return pc.ascii_lower(pc.ascii_trim_whitespace(text))


def _among(text: pa.ChunkedArray, words: tuple[str, ...]) -> np.ndarray:
    return as_mask(pc.is_in(text, pa.array(words, text.type)))


def _marks_seen(table: Table, marks: str = ".,") -> set[str]:
    """The decimal marks that some cell of the table shows beyond doubt."""
    seen = table.decimal_marks
    for mark in set(marks) - set(seen):
        seen[mark] = any(_shows(column, mark) for column in table.columns if is_text(column.cells.type))
    return {mark for mark in marks if seen[mark]}


def _shows(column: Column, mark: str) -> bool:
    text = column.cells.filter(pc.match_substring(column.cells, mark))
    readable = as_mask(pc.match_substring_regex(text, _WRITTEN_WITH[mark], ignore_case=True))
    return bool((readable & ~as_mask(pc.match_substring_regex(text, _TWO_READINGS))).any())


def _decimal_mark(column: Column, text: pa.ChunkedArray, unsure: np.ndarray) -> str:
    """The other cells decide. One more row can turn an answer into a refusal, but never into the other answer."""
    seen = _marks_seen(column.table)
    if column.table.dialect.delimiter != ";" and as_mask(pc.match_substring(text.filter(unsure), ".")).any():
        seen.add(".")  # Outside semicolon files, 1.234 is read as programs write it, or not at all.
    if len(seen) != 1:
        column.refuse(unsure, "has two readings, as its mark may set off decimals or thousands. Set decimal to . or ,")
    return seen.pop()
