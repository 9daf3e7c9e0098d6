"""Finding the delimiter, the header and the first record in the opening rows of a text file."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import islice

from lightning_graphtrust.data.tables.columns import MISSING, Dialect, listing, normal
from lightning_graphtrust.data.tables.problems import TableError
from lightning_graphtrust.data.tables.roles import role_of
from lightning_graphtrust.errors import require

Row = list[str]
RecordTest = Callable[[Row], bool | None]  # Whether a row is a record and not a header, or None if it cannot tell.
COMMENTS = ("#", "%")
_DELIMITERS = ("\t", ";", ",", "|")  # A semicolon beats a comma, which may then be a decimal mark.
_ROWS, _CELLS = 200, 2**14  # The opening ends at either, after at least _FEWEST_ROWS.
_FEWEST_ROWS = 12
_NUMBER = re.compile(r"[-+−]?[.,]?\d[\d.,]*(e[-+]?\d+)?", re.IGNORECASE)


@dataclass(frozen=True)
class TextLayout:
    """``names`` is None without a header. ``start`` and ``lines`` count the rows and lines above the records.

    ``titles`` are the rows of text above the table, and ``comments`` counts those that are marked as such instead.
    """

    names: Row | None
    width: int
    start: int
    lines: int
    titles: list[Row]
    comments: int


def find_delimiter(opening: str) -> str:
    """The one that splits most rows into the same number of cells. A space stands for any run of whitespace."""
    shares = {delimiter: _shape(_rows(opening, delimiter)[0])[1] for delimiter in _DELIMITERS}
    best = max(shares, key=shares.__getitem__)
    spaces = _shape([line.split() for line in opening.splitlines()[: _row_limit(opening)]])[1]
    return " " if spaces >= 0.5 > shares[best] or (best == "\t" and spaces == 1 > shares[best]) else best


def find_layout(
    opening: str, origin: str, dialect: Dialect, names: Collection[str], is_record: RecordTest | None, option: str
) -> TextLayout:
    """A row that holds some of ``names`` is the header, and what stands above it is a title."""
    rows, ends = _rows(opening, dialect.delimiter or ",")
    filled = [number for number, row in enumerate(rows) if any(row)]
    require(filled, f"{origin} is empty.")
    width, share = _shape(rows)
    width = width if share > 1 / 3 else 1
    wanted = {normal(name) for name in names}
    hits = {
        n: len({normal(cell) for cell in set(rows[n]) if normal(cell) in wanted or role_of(cell)})
        for n in filled[:20]
        if _may_be_header(rows[n], width)
    }
    full = [n for n in filled if len(rows[n]) == width and not _is_comment(rows[n])] or filled
    first = next((n for n in full if sum(map(bool, rows[n])) > 1), full[0])  # Spreadsheets pad a title to full width.
    named = max(hits, key=hits.__getitem__, default=first)
    if dialect.header is not False and hits.get(named) and _opens_table(rows, named, hits[named], is_record):
        first, header = named, True
    elif dialect.header is None:
        below = [row for row in rows[first + 1 :] if len(row) == width]
        place = f"{origin}, row {first + 1}"
        if width > 1 and rows[first] == [str(n) for n in range(width)] and not dialect.numbered_record:
            header = is_record is not None and is_record(rows[first]) is False
            if not header:
                # A record seldom counts that far, and a node is not listed twice.
                likely = width > 3 or (option != "edges_header" and any(row[0] == "0" for row in below))
                raise TableError(
                    f"{place}: {listing(rows[first], 4)} could be a record, or the header that pandas gives unnamed "
                    f"columns. Set {option} to false if it is a record, or to true if pandas wrote it; or name the "
                    f"columns in the first row. Check this: it looks more like {'a header' if likely else 'a record'}.",
                    {option: likely},
                    basic=True,
                )
        else:
            header = _is_header(rows[first], below, is_record, place, option)
    else:
        header = dialect.header
    above = [n for n in filled if n < first and not _is_comment(rows[n])]
    for number in () if header else above:  # Without a header, a title cannot be told from a damaged record.
        require(
            sum(map(bool, rows[number])) == 1 and not _NUMBER.fullmatch(rows[number][0]),
            f"{origin}, row {number + 1}: {listing(rows[number])} does not fit the {width} columns below it. Mend the "
            "row, or start it with # if it is a comment.",
        )
    start = first + header
    return TextLayout(
        _names(rows[first], rows[start:], width, origin) if header else None,
        width,
        start,
        ends[start - 1] if start else 0,
        [rows[number] for number in above],
        sum(number < first for number in filled) - len(above),
    )


def _rows(opening: str, delimiter: str) -> tuple[list[Row], list[int]]:
    """The opening rows, and the line on which each ends."""
    reader = csv.reader(io.StringIO(opening, newline=""), delimiter=delimiter, skipinitialspace=True)
    rows, ends = [], []
    try:
        for row in islice(reader, _row_limit(opening)):
            rows.append(list(map(str.strip, row)))
            ends.append(reader.line_num)
    except csv.Error:  # An enormous cell. The rows before it must do.
        pass
    return rows, ends


def _row_limit(opening: str) -> int:
    """Wide rows say as much in fewer lines."""
    longest = max(map(len, opening[: 4 * _CELLS].splitlines()), default=0)
    return min(_ROWS, max(_FEWEST_ROWS, 2 * _CELLS // (longest + 1)))


def _shape(rows: list[Row]) -> tuple[int, float]:
    """The most usual number of cells above one, and the share of rows that have it."""
    filled = [row for row in rows if any(row)]
    widths = [len(row) for row in [row for row in filled if not _is_comment(row)] or filled]
    counts = Counter(width for width in widths if width > 1)
    if not counts:
        return 1, 0.0
    width, count = counts.most_common(1)[0]
    return width, count / len(widths)


def _is_comment(row: Row) -> bool:
    """``#python`` may be an id, but ``# python`` is a comment."""
    return bool(re.match(r"[#%]+(\s|$)", row[0]))


def _may_be_header(row: Row, width: int) -> bool:
    return abs(len(row) - width) <= 1 and sum(map(bool, row)) >= min(width - 1, 2) and row[0] not in COMMENTS


def _opens_table(rows: list[Row], number: int, hits: int, is_record: RecordTest | None) -> bool:
    """Whether the row is a header, and not a record that happens to hold a word such as ``id``."""
    as_full = [row for row in rows[:number] if sum(map(bool, row)) >= sum(map(bool, rows[number]))]
    if is_record and any(is_record(row) for row in [*as_full, rows[number]] if not _is_comment(row)):
        return False
    return hits > 1 or not any(len(row) == len(rows[number]) and not _is_comment(row) for row in as_full)


def _is_header(row: Row, below: list[Row], is_record: RecordTest | None, place: str, option: str) -> bool:
    """For a first row without any name that we expect."""
    verdict = is_record(row) if is_record else None
    if verdict:
        return False
    if not row[0] and all(other[0] for other in below):  # pandas and R leave their row numbers unnamed.
        return True
    over_numbers, repeats, stands_out = [], False, False
    for cell, *others in _outer(list(zip(row, *below, strict=False))):
        if cell.lower() in MISSING:
            continue
        if sum(bool(_NUMBER.fullmatch(other)) for other in others) > len(others) / 2:
            over_numbers.append(bool(_NUMBER.fullmatch(cell)))
        else:  # A name does not come back as a value of its own column, and a category does.
            repeats |= cell in others
            stands_out |= cell not in others and 0 < len(set(others)) * 4 <= len(others)
    if over_numbers and not any(over_numbers):
        return True
    if all(over_numbers) and (repeats or all(map(_NUMBER.fullmatch, row)) or (over_numbers and not stands_out)):
        return False
    if verdict is False:
        return True
    message = f"{place}: {listing(row)} could be a header or a record. Set {option} to true or false."
    raise TableError(message, {option: True}, offered=False, basic=True)


def _outer(columns: list[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """The ids and labels of a wide table are near its sides, and its middle is more of the same."""
    return columns if len(columns) <= 200 else columns[:100] + columns[-100:]


def _names(row: Row, below: list[Row], width: int, origin: str) -> Row:
    """One name per column, allowing for a trailing delimiter on the header alone or on the records alone."""
    if len(row) == width + 1 and not row[-1]:
        return row[:-1]
    if len(row) == width - 1 and not any(other[-1] for other in below if len(other) == width):
        return [*row, ""]
    require(
        len(row) == width,
        f"The header of {origin} has {len(row)} names ({listing(row)}), but its rows have {width} cells. Name every "
        "column, and quote the cells that hold the delimiter.",
    )
    return [re.sub(r"^[#%]\s+", "", row[0]), *row[1:]]
