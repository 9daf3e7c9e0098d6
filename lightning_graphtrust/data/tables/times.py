"""A time column: numbers, or dates in any spelling that has one reading."""

import re
import warnings
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from lightning_graphtrust.data.tables.columns import MISSING, Column, is_text
from lightning_graphtrust.data.tables.numbers import plain_numbers, try_numbers

_DAY_AND_MONTH = re.compile(r"(\d{1,2})([-/.]) ?(\d{1,2})\2 ?(\d{4}|\d{2})(?!\d)")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_SPELLINGS = (
    r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}(?!\d)",  # 2024-01-31
    r"\d{4}[-/]\d\d$",  # 2024-01
    r"\d{8}t\d",  # 20240131T0930
    r"\d{1,2}[-/.] ?\d{1,2}[-/.] ?(\d{4}|\d{2})(?![\d.])",  # 31/01/2024
    rf"(\w+,? )?(\d{{1,2}}\w{{0,2}}\.?[- /]?)?{_MONTH}[- /,]+([\d:]+\w{{0,2}}[- /,]+)*\d{{4}}",  # Jan 31, 2024
    rf"\d{{1,2}}-{_MONTH}-\d\d\b",  # 31-Jan-24
)
_DATE = re.compile("|".join(_SPELLINGS), re.IGNORECASE)
_ZONE = re.compile(r"\d(?:[T ]\d\d|:\d\d)[\d:.,]*\s*(?:[AP]M\s*)?(?:[-+]\d|Z|UTC|GMT)", re.IGNORECASE)


class Times(NamedTuple):
    """float64, with NaN for a missing time. Dates are seconds since 1970, and in UTC unless they name a zone."""

    values: np.ndarray
    dated: bool


def looks_like_date(text: str) -> bool:
    return bool(_DATE.match(text))


def read_times(column: Column, date_format: str | None = None) -> Times:
    """``date_format`` is as for ``strptime``. It is needed where 01/02/2024 could be either day."""
    kind = column.cells.type
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        micros = column.cells.cast(pa.timestamp("us", getattr(kind, "tz", None)), safe=False).cast(pa.int64())
        return Times(np.asarray(micros.cast(pa.float64(), safe=False)) / 1e6, True)
    if date_format is None:
        numbers = plain_numbers(column)
        if numbers is None and is_text(kind):
            values, unreadable = try_numbers(column)
            if unreadable.sum() <= np.isfinite(values).sum():
                column.refuse(unreadable, "is not a number, as the other times are.")
                numbers = values
        if numbers is not None:
            column.refuse(np.isinf(numbers), "is not a time.")
            return Times(numbers, False)
    texts, codes = column.distinct()
    present = np.array([text.lower() not in (*MISSING, "nat", "none") for text in texts], bool)
    seconds = _seconds(texts, format=date_format or "ISO8601")
    if date_format is None:
        seconds[[not looks_like_date(text) for text in texts]] = np.nan
        if (rest := present & np.isnan(seconds)).any():
            seconds[rest] = _seconds(_unambiguous(column, texts, codes)[rest], format="mixed")
    expected = f"a date of the form {date_format}. Mend it, or change" if date_format else "a date. Mend it, or set"
    column.refuse((present & np.isnan(seconds))[codes], f"is not {expected} date_format.")
    return Times(seconds[codes], True)


def _unambiguous(column: Column, texts: list[str], codes: np.ndarray) -> np.ndarray:
    """The texts with the year first. A day above 12 anywhere shows the order of all; dots mean the day is first."""
    matches = [_DAY_AND_MONTH.match(text) for text in texts]
    advice = "Set date_format, such as %d/%m/%Y or %m/%d/%Y."
    short = np.array([bool(m and len(m[4]) == 2 and m[2] != ".") for m in matches])
    column.refuse(short[codes], "does not show which part is the year. Set date_format, such as %d/%m/%y.")
    day_first = np.array([bool(m and (int(m[1]) > 12 or m[2] == ".")) for m in matches])
    month_first = np.array([bool(m and int(m[3]) > 12) for m in matches])
    if day_first.any():
        column.refuse(month_first[codes], f"has the month first, but other rows have the day first. {advice}")
    elif not month_first.any():
        unsure = np.array([bool(m and int(m[1]) != int(m[3])) for m in matches])
        column.refuse(unsure[codes], f"could have the day or the month first. {advice}")
    day, month = (1, 3) if day_first.any() else (3, 1)

    def rewritten(text: str, m: re.Match[str] | None) -> str:
        if m is None:
            return text if looks_like_date(text) else ""
        year = m[4] if len(m[4]) == 4 else ("19" if m[4] >= "69" else "20") + m[4]
        return f"{year}-{int(m[month]):02}-{int(m[day]):02}{text[m.end() :]}" if int(m[month]) <= 12 else ""

    return np.array([rewritten(text, m) for text, m in zip(texts, matches, strict=True)], object)


def _seconds(texts: Any, format: str) -> np.ndarray:
    """Times with and without a zone are parsed apart, since pandas 2 lends each the offset of the one before."""
    import pandas as pd

    cells, seconds = pd.Series(texts, dtype=object), np.full(len(texts), np.nan)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        for _, part in cells.groupby(cells.str.contains(_ZONE).astype(bool)):
            stamps = pd.to_datetime(part, format=format, utc=True, errors="coerce")
            seconds[part.index] = (stamps - pd.Timestamp(0, tz="UTC").as_unit("s")).dt.total_seconds()
    return seconds
