"""A table in memory that remembers where each cell came from, so that every error can name the file, row and value."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lightning_graphtrust.data.tables.problems import Fix, TableError
from lightning_graphtrust.data.tables.roles import bare_name, role_of
from lightning_graphtrust.errors import GraphTrustError, require

Key = int | str  # A column's name, or its position from 0.
MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "?", "-")  # In lower case. Never applied to ids.
_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " ", "whitespace": " "}
_POSITION = re.compile(r"\s*[-+]?\d+\s*")
_UNNAMED = re.compile(r"(unnamed: \d+)?")


@dataclass(frozen=True)
class Dialect:
    """How a text file is written. Whatever is None is read off the file.

    With ``numbered_record``, a first row of 0, 1, … is a record, as it was for a model with a format 1 schema.
    ``expected_rows`` is the number of records of a file that may have no ids, which can show whether it has a header.
    """

    header: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    numbered_record: bool = False
    expected_rows: int | None = None

    def __post_init__(self) -> None:
        mark = _DELIMITERS.get(self.delimiter or "", self.delimiter)
        require(
            mark is None or (len(mark) == 1 and mark.isascii() and mark not in '"\r\n'),
            f"delimiter must be one ASCII character, tab or whitespace, not {mark!r}.",
        )
        object.__setattr__(self, "delimiter", mark)


@lru_cache(maxsize=2**14)
def normal(name: str) -> str:
    """A name without the differences that people do not mean: case, stray spaces, and space against underscore."""
    if name.isascii() and name.isalnum():
        return name.lower()
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


def is_position(key: Key | None) -> bool:
    """The command line gives a position as text."""
    return bool(_POSITION.fullmatch(str(key)))


def listing(values: Iterable[object], limit: int = 12) -> str:
    shown = [repr(value) for value in values]
    return ", ".join(shown[:limit]) + (f" and {len(shown) - limit:,} more" if len(shown) > limit else "")


def as_mask(mask: pa.ChunkedArray | pa.Array) -> np.ndarray:
    """An Arrow mask as NumPy's, with null as False."""
    return np.asarray(pc.fill_null(mask, False) if mask.null_count else mask)


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


@dataclass(frozen=True, eq=False)
class Table:
    """Named columns of equal length.

    Attributes:
        origin: What messages call the table.
        cells: From a text file, every column is text without surrounding spaces.
        rows: Each row's number at the origin. In a text file it is the one that a spreadsheet shows.
        dialect: As found. Without a header, the columns are named by their positions.
        notes: What the reader skipped.
        titles: The skipped rows above the table that are not comments.
        index_lists: Whether lists of whole numbers name the features that are 1, as they do in JSON.
        holds_edges_too: Whether the origin can have a table of edges beside this one.
        ragged: Whether the rows name their own attributes, and not all the same ones.
        captions: The columns that the format has for naming a node, which are features only on request.
        list_width: The number of features, if the file says so.
        decimal_marks: Whether some cell shows each mark, once that has been looked up.
    """

    origin: str
    cells: pa.Table
    rows: np.ndarray
    dialect: Dialect = field(default_factory=lambda: Dialect(header=True))
    notes: dict[str, int | str] = field(default_factory=dict)
    titles: list[list[str]] = field(default_factory=list)
    index_lists: bool = False
    ragged: bool = False
    holds_edges_too: bool = False
    captions: list[str] = field(default_factory=list)
    list_width: int | None = None
    decimal_marks: dict[str, bool] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def columns(self) -> list[Column]:
        return [Column(self, position) for position in range(self.cells.num_columns)]

    @cached_property
    def names(self) -> list[str]:
        return list(self.cells.column_names)

    @cached_property
    def arrays(self) -> list[pa.ChunkedArray]:
        return list(self.cells.columns)

    @cached_property
    def _positions(self) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
        """Of each name, as it is and in its normal form."""
        exact: dict[str, list[int]] = {}
        loose: dict[str, list[int]] = {}
        for position, name in enumerate(self.names):
            exact.setdefault(name, []).append(position)
            loose.setdefault(name if is_position(name) else normal(bare_name(name)), []).append(position)
        return exact, loose

    def named(self, name: str) -> Column | None:
        """By exact name, or else by name in any case and spacing and without a type such as ``:int``."""
        exact, loose = self._positions
        found = exact.get(name) or loose.get(name if is_position(name) else normal(bare_name(name)), [])
        if len(found) > 1:
            raise GraphTrustError(
                f"{self.origin} has {len(found)} columns called {name!r}, at positions {listing(found)}. Rename one."
            )
        return Column(self, found[0]) if found else None

    def with_role(self, role: str) -> Column | None:
        return next((Column(self, i) for i, name in enumerate(self.names) if role_of(name) == role), None)

    def find(self, key: Key, by_position: bool = True) -> Column | None:
        """By name or by position. A text of digits may be either, so it must not mean two columns."""
        width = self.cells.num_columns
        if not (by_position and is_position(key) and -width <= int(key) < width):
            return self.named(str(key))
        placed = Column(self, int(key) % width)
        if isinstance(key, str) and (named := self.named(key)) and named != placed:
            raise GraphTrustError(
                f"In {self.origin}, {key!r} is the name of one column and the position of another. Count from the "
                f"end: {named.position - width} is the column {key!r}, and {placed.position - width} is "
                f"{placed.name!r}."
            )
        return placed

    def column(self, key: Key, option: str) -> Column:
        """``option`` is the argument that the user must change if there is no such column."""
        if column := self.find(key):
            return column
        if self.dialect.header:
            raise GraphTrustError(
                f"{self.origin} has no column {key!r}. Its columns are {listing(self.names, 30)}. "
                f"Set {option} to a name, or to a position from 0."
            )
        raise GraphTrustError(
            f"{self.origin} has no header, so it has no column {key!r}. Set {option} to a position from 0 to "
            f"{self.cells.num_columns - 1}."
        )

    def require_no_gaps(self) -> None:
        """For a table whose rows are known by their order alone."""
        if (gaps := np.diff(self.rows) > 1).any():
            raise GraphTrustError(
                f"{self.origin}, row {self.rows[gaps.argmax()] + 1} is empty or a comment, so it is unclear which node "
                "each later row belongs to. Delete the row, or write NA in its cells."
            )

    def describe(self, role: str) -> dict[str, int | str]:
        """How the table was read, as notes."""
        dialect, facts = self.dialect, [self.origin]
        if dialect.delimiter:
            facts += [str(dialect.encoding).replace("_", "-"), f"delimiter {dialect.delimiter!r}"]
            facts += [] if dialect.header else ["no header"]
        return {role: ", ".join(facts), **{f"{role}, {name}": count for name, count in self.notes.items()}}

    def take(self, index: np.ndarray) -> Table:
        """The rows picked by a mask, or by positions in the order given."""
        index = np.flatnonzero(index) if index.dtype == bool else index
        return replace(self, cells=self.cells.take(index), rows=self.rows[index])


@dataclass(frozen=True)
class Column:
    table: Table
    position: int

    @property
    def name(self) -> str:
        return self.table.names[self.position]

    @property
    def cells(self) -> pa.ChunkedArray:
        return self.table.arrays[self.position]

    @property
    def key(self) -> Key:
        """What a user can give to mean this column, also on a command line."""
        if not self.table.dialect.header:
            return self.position
        is_plain = self.name.isprintable() and self.name[:1] not in "-[{" and not is_position(self.name)
        return (
            self.name if is_plain and self.table.names.count(self.name) == 1 else self.position - len(self.table.names)
        )

    @property
    def role(self) -> str | None:
        return "ignore" if self.name in self.table.captions else role_of(self.name)

    @property
    def unnamed(self) -> bool:
        """Such as the row numbers that pandas and R write, or the nothing after a trailing delimiter."""
        return bool(_UNNAMED.fullmatch(normal(self.name)))

    def __str__(self) -> str:
        return f"column {self.name!r} of {self.table.origin}"

    def text(self) -> pa.ChunkedArray:
        """Each cell as text. A missing one is empty."""
        cells = self.cells
        if pa.types.is_floating(cells.type):
            cells = pc.if_else(pc.is_nan(cells), None, cells)
        if not is_text(cells.type):
            try:
                cells = cells.cast(pa.string())
            except pa.ArrowException:
                raise GraphTrustError(f"The {self} holds values of type {cells.type}, which are not text.") from None
        return pc.fill_null(cells, "") if cells.null_count else cells

    def distinct(self) -> tuple[list[str], np.ndarray]:
        """The distinct texts, trimmed and in order of appearance, and each row's position among them."""
        text = pc.utf8_trim_whitespace(self.text())
        values = pc.unique(text)
        return values.to_pylist(), np.asarray(pc.index_in(text, values))

    def refuse(self, bad: np.ndarray, problem: str, fix: Fix | None = None) -> None:
        """Fail at the first row of the mask, if there is one. ``problem`` completes a sentence about the value."""
        if bad.any():
            self.fail(int(bad.argmax()), problem, int(bad.sum()) - 1, fix)

    def fail(self, row: int, problem: str, others: int = 0, fix: Fix | None = None) -> NoReturn:
        raise TableError(self.sentence(row, problem, others), fix)

    def sentence(self, row: int, problem: str, others: int = 0) -> str:
        value = self.cells[row].as_py()
        shown = "an empty cell" if value is None or value == "" else repr(str(value)[:80])
        more = f" ({others:,} more like it.)" if others else ""
        return f"{self.table.origin}, row {self.table.rows[row]}, column {self.name!r}: {shown} {problem}{more}"
