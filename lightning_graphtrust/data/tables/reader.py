"""Opening a file or a DataFrame as a ``Table``."""

import gzip
import io
import os
import re
import sys
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from lightning_graphtrust.core.memory import require_memory
from lightning_graphtrust.core.text import decode
from lightning_graphtrust.data.tables import formats
from lightning_graphtrust.data.tables.columns import Dialect, Key, Table, is_position
from lightning_graphtrust.data.tables.delimited import read_delimited
from lightning_graphtrust.data.tables.layout import RecordTest
from lightning_graphtrust.data.tables.problems import TableError
from lightning_graphtrust.errors import GraphTrustError, require

_TEXT_COPIES = 4  # The bytes, their text, its UTF-8 form and the cells.
_SMALLER = "Save the table as Parquet, with only the rows and columns that you need."
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive or a saved torch object",
    b"\x80\x02": "a pickle",
    b"\x80\x04": "a pickle",
    b"\x80\x05": "a pickle",
    b"\xfd7zXZ": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"ARROW1": "an Arrow file",
}
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*[\[{])')
_XML = re.compile(r"\s*<(\?xml|graphml|gexf|!--)")


def read_table(
    source: Any,
    role: str = "nodes",
    dialect: Dialect | None = None,
    names: Iterable[Key | None] = (),
    is_record: RecordTest | None = None,
) -> Table:
    """Read a file of any format that ``TableDataModule`` lists, or a table in memory. Content decides, not the suffix.

    Args:
        source: A path or a table in memory.
        role: The argument that gave the source, such as nodes or edges. Messages call the header option ROLE_header.
        dialect: What the user says about a text file.
        names: Names that the header may hold, which help to find it. Positions and None are passed over.
        is_record: Judges a first row that holds none of the names.
    """
    dialect = dialect or Dialect()
    require(
        not isinstance(source, Mapping | list | tuple) and type(source).__name__ != "HeteroData",
        f"{role} must be one table, not a {type(source).__name__}. Heterogeneous graphs, with a table per kind of node "
        "or edge, are not supported. If the kinds do not matter, join the tables into one.",
    )
    if not isinstance(source, str | os.PathLike):
        return _from_memory(source, role, f"the {role} table", dialect, first_row=0)
    path = Path(source).expanduser()
    try:
        if path.is_dir():
            require(any(path.rglob("*.parquet")), f"{path} is a folder without Parquet files. Set {role} to a file.")
            return _typed(_read_parquet(path), str(path), dialect, first_row=1)
        content = _read_bytes(path)
        if content.startswith(b"PAR1") and (content.endswith(b"PAR1") or b"\0" in content[:1024]):
            return _typed(_read_parquet(pa.BufferReader(content)), str(path), dialect, first_row=1)
        packed = zipfile.ZipFile(io.BytesIO(content)).infolist() if content.startswith(b"PK\x03\x04") else []
        require_memory(sum(member.file_size for member in packed) * _TEXT_COPIES, f"Unpacking {path}", _SMALLER)
        members = [member.filename for member in packed]
        if content.startswith(b"\x93NUMPY") or "format.npy" in members:
            matrix = (sparse.load_npz if members else np.load)(io.BytesIO(content))  # Neither opens a pickle.
            return _from_memory(matrix, role, str(path), dialect, first_row=0)
    except FileNotFoundError:
        raise GraphTrustError(f"There is no file {path}. Set {role} to a table's path.") from None
    except (OSError, EOFError, ValueError, zlib.error, zipfile.BadZipFile, pa.ArrowException) as error:
        raise GraphTrustError(f"{path} cannot be read, or is damaged or cut short: {error}") from None
    origin = str(path)
    if content.startswith(b"\xd0\xcf\x11\xe0") or _WORKBOOK_PARTS & set(members):
        text = formats.workbook_text(content, origin, role)
        dialect = replace(dialect, delimiter=",", decimal=None, encoding="workbook")
    else:
        for magic, kind in _OTHER_FORMATS.items():
            require(not content.startswith(magic), f"{path} is {kind}. Save the table as CSV, gzipped CSV or Parquet.")
        text, encoding = decode(content, origin, dialect.encoding)
        dialect = replace(dialect, encoding=encoding)
    require(
        role != "requests" or not (_XML.match(text) or _JSON.match(text)),  # Parts of it could be passed over.
        f"{path} is JSON or XML. Save the requests as CSV or Parquet.",
    )
    if _XML.match(text):
        return _from_memory(formats.read_graph_file(content, origin), role, origin, dialect, first_row=1)
    if _JSON.match(text):
        table = _from_records(formats.json_records(text, origin, role), origin, dialect)
        return replace(table, index_lists=True, holds_edges_too=True)
    content = text.encode()
    del text
    wanted = [name for name in names if isinstance(name, str) and not is_position(name)]
    try:
        return read_delimited(content, origin, dialect, wanted, is_record, f"{role}_header")
    except TableError:
        if dialect.expected_rows is not None and dialect.header is None:  # The count may settle a doubtful first row.
            for header in (False, True):
                table = read_delimited(content, origin, replace(dialect, header=header), wanted, None, "")
                if len(table) == dialect.expected_rows:
                    return table
        raise


def _read_bytes(path: Path) -> bytes:
    require_memory(path.stat().st_size * _TEXT_COPIES, f"Reading {path}", _SMALLER)
    content = path.read_bytes()
    if not content.startswith(b"\x1f\x8b"):
        return content
    parts: list[bytes] = []
    with gzip.open(pa.BufferReader(content)) as file:  # Its own record of the size wraps at 4 GB.
        while part := file.read(2**26):
            parts.append(part)
            require_memory(sum(map(len, parts)) * (_TEXT_COPIES - 1), f"Reading {path}", _SMALLER)
    return b"".join(parts)


def _read_parquet(source: Any) -> pa.Table:
    from pyarrow import parquet

    data = parquet.ParquetDataset(source)
    require_memory(
        sum(part.metadata.num_rows for part in data.fragments) * len(data.schema) * 8, "The Parquet table", _SMALLER
    )
    cells = data.read()
    return cells.select([i for i, name in enumerate(cells.column_names) if not name.startswith("__index_level_")])


def _from_memory(source: Any, role: str, origin: str, dialect: Dialect, first_row: int) -> Table:
    import pandas as pd

    if "networkx" in sys.modules and isinstance(source, sys.modules["networkx"].Graph):
        records, captions = formats.graph_records(source, role)
        table = _from_records(records, origin, dialect, ["source", "target"])
        return replace(table, holds_edges_too=True, captions=captions)
    if role != "edges" and (isinstance(source, np.ndarray) or sparse.issparse(source)):
        cells = pa.table({"label" if role == "labels" else "features": formats.matrix_column(source, origin)})
        return replace(_typed(cells, origin, dialect, first_row), list_width=source.shape[-1])
    if isinstance(source, pd.DataFrame):
        columns = [*source.items()]
        columns += [
            (name, source.index.get_level_values(name)) for name in source.index.names if name not in {None, *source}
        ]
        source = pa.table([_from_series(values) for _, values in columns], [str(name) for name, _ in columns])
    require(
        hasattr(source, "__arrow_c_stream__"),
        f"{role} must be a path or a DataFrame, not a {type(source).__name__}. A PyG graph goes to GraphDataModule.",
    )
    return _typed(source if isinstance(source, pa.Table) else pa.table(source), origin, dialect, first_row)


def _from_records(records: formats.Records, origin: str, dialect: Dialect, empty: list[str] | None = None) -> Table:
    """``empty`` names the columns of a table without rows."""
    import pandas as pd

    frame = pd.DataFrame(records, columns=None if records else empty, dtype=object)
    table, header = _from_memory(frame, "", origin, dialect, 1), not records or isinstance(records[0], dict)
    ragged = header and len(set(map(tuple, records))) > 1
    return replace(table, dialect=replace(table.dialect, header=header), ragged=ragged)


def _from_series(values: Any) -> pa.Array:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):  # Mixed types, or integers beyond 64 bits.
        return pa.array([None if gone else str(value) for value, gone in zip(values, values.isna(), strict=True)])


def _typed(cells: pa.Table, origin: str, dialect: Dialect, first_row: int) -> Table:
    def plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if pa.types.is_float16(column.type):
            return column.cast(pa.float32())
        return column.cast(pa.string()) if pa.types.is_string_view(column.type) else column

    cells = pa.table([plain(column) for column in cells.columns], cells.column_names)
    return Table(origin, cells, np.arange(len(cells)) + first_row, Dialect(header=True, decimal=dialect.decimal))
