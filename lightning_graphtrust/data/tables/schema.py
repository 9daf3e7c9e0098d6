"""The stored description of how tables were read, with which others are read the same way.

It holds column names and types, class names and declared values, and nothing else that comes from the rows. The one
exception is the means and deviations of ``scaling="standard"``, which is listed as graph-wide.
"""

import json
from pathlib import Path
from typing import Any

from lightning_graphtrust.core.files import read_json
from lightning_graphtrust.data.tables.columns import Column, Key, Table, is_position, listing
from lightning_graphtrust.errors import require

FORMAT = 2


def read_schema(source: Any) -> dict[str, Any]:
    """A schema itself, or the one in an export's or a run's folder."""
    schema = source
    if not isinstance(source, dict):
        path = Path(source)
        if path.is_dir():
            path /= "schema.json" if (path / "schema.json").exists() else "report.json"
        stored = read_json(path, FORMAT)
        schema = (stored.get("data") or stored).get("schema", stored)
    require(
        isinstance(schema, dict) and {"features", "edges", "class_names"} <= set(schema),
        "schema must come from a TableDataModule: its .schema, or the folder of a run or an export that used one.",
    )
    if schema.get("format") == 1:
        schema = schema | {"format": FORMAT, "numbered_record": True}
    require(schema.get("format") == FORMAT, f"This release reads schemas up to format {FORMAT}. Upgrade it.")
    return dict(json.loads(json.dumps(schema)))


def find_again(table: Table, key: Key, stored_name: str | None) -> Column | None:
    """The id or label column of a new table. Names go first, since positions shift when the labels are left out."""
    stored = None if stored_name is None else table.named(stored_name)
    return stored if is_position(key) and table.dialect.header else table.find(key) or stored


def require_columns(table: Table, schema: dict[str, Any]) -> None:
    names = [entry["name"] for entry in schema["features"]["columns"]]
    absent = [name for name in names if table.named(name) is None]
    require(
        not absent,
        f"{table.origin} lacks the column(s) {listing(absent)}, on which the model was trained. It has "
        f"{listing(table.cells.column_names, 30) if table.dialect.header else 'no header'}.",
    )
    require(
        not names or schema["unnamed_columns"] in (None, len(table.columns)),
        f"The model was trained on a table of {schema['unnamed_columns']} columns without a header, but "
        f"{table.origin} has {len(table.columns)}. Give it the same columns in the same order; labels may be empty.",
    )
