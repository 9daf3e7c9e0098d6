"""CSV, TSV and whitespace-separated text. Every cell is read as text, so that no id passes through a number."""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from lightning_graphtrust.data.tables.columns import Dialect, Table, as_mask
from lightning_graphtrust.data.tables.layout import COMMENTS, RecordTest, TextLayout, find_delimiter, find_layout
from lightning_graphtrust.errors import GraphTrustError, require

_OPENING = 2**20  # Bytes in which the layout is looked for.
_BLOCK = 2**24  # No row may be longer.


def read_delimited(
    content: bytes, origin: str, dialect: Dialect, names: Collection[str], is_record: RecordTest | None, option: str
) -> Table:
    """``content`` is in UTF-8, whatever the file was in."""
    delimiter = dialect.delimiter or find_delimiter(_opening(content))
    if delimiter == " ":
        content = _single_spaces(content)
    elif b'"' in content and b' "' in content:
        content = _quotes_first(content, delimiter)
    dialect = replace(dialect, delimiter=delimiter)
    layout = find_layout(_opening(content), origin, dialect, names, is_record, option)
    cells, rows, comments = _parse(content, origin, delimiter, layout)
    if not content.isascii() or any(mark.encode() in content for mark in set(' \t"\v\f\x1c\x1d\x1e\x1f') - {delimiter}):
        cells = pa.table([_trimmed(column) for column in cells.columns], cells.column_names)
    cells = cells.rename_columns(layout.names) if layout.names else cells
    table = Table(origin, cells, rows, replace(dialect, header=layout.names is not None), titles=layout.titles)
    if b'"' in content:
        _refuse_open_quotes(table, delimiter)
    blank = _rows_equal_to(cells, [""] * layout.width)
    repeated = _rows_equal_to(cells, layout.names) if layout.names else np.zeros_like(blank)  # Files joined by cat.
    skipped = {
        "title and comment rows": len(layout.titles) + layout.comments + comments,
        "repeated headers": int(repeated.sum()),
    }
    table.notes.update({f"{kind} skipped": count for kind, count in skipped.items() if count})
    return table.take(~(blank | repeated)) if blank.any() or repeated.any() else table


def _opening(content: bytes) -> str:
    return content[: content.find(b"\n", _OPENING) + 1 or _OPENING * 2].decode(errors="ignore")


def _single_spaces(content: bytes) -> bytes:
    if not content.startswith(b" ") and not any(odd in content for odd in (b"\t", b"  ", b"\n ", b" \n", b" \r")):
        return content.rstrip(b" ")
    content = re.sub(rb'("[^"\n]*")|[ \t]+', lambda match: match[1] or b" ", content)
    return re.sub(rb"(?m)^ | (?=\r?$)", b"", content)


def _quotes_first(content: bytes, delimiter: str) -> bytes:
    """Arrow takes a quote as one only at the very start of a cell."""
    cell = rb'(?:^|(?<=[%s\r\n])) *("[^"]*(?:""[^"]*)*"(?!"))' % re.escape(delimiter.encode())
    return re.sub(cell, rb"\1", content)


def _parse(content: bytes, origin: str, delimiter: str, layout: TextLayout) -> tuple[pa.Table, np.ndarray, int]:
    """The records, their row numbers, and the number of comments among them."""
    start = 0
    for _, line_end in zip(range(layout.lines), re.finditer(rb"\r\n|\r|\n|\Z", content), strict=False):
        start = line_end.end()
    positions = [str(position) for position in range(layout.width)]
    if start == len(content):
        return pa.table({name: pa.array([], pa.string()) for name in positions}), np.empty(0, np.int64), 0
    misfits: list[csv.InvalidRow] = []

    def is_filler(row: csv.InvalidRow) -> bool:
        return not row.text.replace(delimiter, "").strip('" \t\x1a\xa0') or row.text.lstrip().startswith(COMMENTS)

    def judge(row: csv.InvalidRow) -> str:
        misfits.append(row)
        return "skip" if row.number is not None and is_filler(row) else "error"

    for threads in (True, False):  # Only a single thread knows the number of a row that does not fit.
        misfits.clear()
        try:
            cells = csv.read_csv(
                pa.BufferReader(pa.py_buffer(content)[start:]),
                csv.ReadOptions(use_threads=threads, block_size=_BLOCK, column_names=positions),
                csv.ParseOptions(
                    delimiter=delimiter,
                    newlines_in_values=b'"' in content,
                    ignore_empty_lines=False,
                    invalid_row_handler=judge,
                ),
                csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(positions, pa.string())),
            )
        except pa.ArrowInvalid as error:
            require(misfits, f"{origin} cannot be read as a table ({error}). Look for a quote that is never closed.")
        else:
            rows = np.arange(1, len(cells) + len(misfits) + 1) + layout.start
            comments = sum(row.text.lstrip().startswith(COMMENTS) for row in misfits)
            return cells, np.delete(rows, [row.number - 1 for row in misfits]) if misfits else rows, comments
    row = misfits[-1]
    raise GraphTrustError(
        f"{origin}, row {row.number + layout.start}: {row.text[:80]!r} has {row.actual_columns} cell(s), but the table "
        f"has {layout.width} columns. Mend or delete the row, quote the cells that hold {delimiter!r}, or set "
        "delimiter if that is not the delimiter."
    )


def _trimmed(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Looking at the bytes is much quicker than trimming, which few columns need."""
    data = (np.frombuffer(chunk.buffers()[2] or b"", np.int8) for chunk in column.chunks)
    return pc.utf8_trim_whitespace(column) if any(part.min(initial=127) <= ord(" ") for part in data) else column


def _rows_equal_to(cells: pa.Table, values: list[str]) -> np.ndarray:
    equal = np.ones(len(cells), bool)
    for position, value in enumerate(values):
        equal &= as_mask(pc.equal(cells.column(position), value))
        if not equal.any():
            break
    return equal


def _refuse_open_quotes(table: Table, delimiter: str) -> None:
    """A quote that is not closed swallows the following rows, and the table may still look whole."""
    width = table.cells.num_columns
    mark = f"\\x{ord(delimiter):02x}"
    for column in table.columns if delimiter != " " else ():
        broken = as_mask(pc.match_substring(column.cells, "\n"))
        if broken.any():
            whole_row = rf"\n([^\n{mark}]*{mark}){{{min(width - 1, 100)}}}"
            column.refuse(
                as_mask(pc.match_substring_regex(column.cells, whole_row)),
                "runs on into what looks like the next row. Close its quote, or take the line break out.",
            )
