"""The stored description of how tables were read, with which others are read the same way.

It holds column names and types, class names and declared values, and nothing else that comes from the rows. The one
exception is the means and deviations of ``scaling="standard"``, which is listed as graph-wide.
"""

import json
from pathlib import Path
from typing import Any

from lightning_graphtrust.core.files import read_json
from lightning_graphtrust.data.tables.columns import Column, Key, Table, is_position, listing
from lightning_graphtrust.data.tables.options import TYPES
from lightning_graphtrust.errors import require

FORMAT = 2
_KEYS = {"id_column", "label_column"}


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
    try:
        plan = schema["features"]
        is_whole = set(schema) >= _KEYS and {"scaling", "missing"} <= set(plan)
        is_whole &= {"weight_column", "directed", "self_loops", "merge"} <= set(schema["edges"])
        is_whole &= all("name" in e and e["type"] in TYPES and type(e["width"]) is int for e in plan["columns"])
    except (KeyError, TypeError):
        is_whole = False
    require(is_whole, "The schema is damaged, or has been edited. Restore it from a copy.")
    return dict(json.loads(json.dumps(schema)))


def find_again(table: Table, key: Key, stored_name: str | None) -> Column | None:
    """The id or label column of a new table. Names go first, since positions shift when the labels are left out."""
    stored = None if stored_name is None else table.named(stored_name)
    return stored if is_position(key) and table.dialect.header else table.find(key) or stored


def stored_columns(table: Table, joined: Table | None, schema: dict[str, Any]) -> list[Column]:
    """The columns of new tables that stand for the schema's features. Named ones may have moved to the node table."""
    plan = schema["features"]
    has_joined = any(entry.get("joined") for entry in plan["columns"])
    require(
        joined is not None or "unnamed_columns" not in plan,
        "The model was trained with its features in a file of their own. Give that of the new nodes as features.",
    )
    require(
        joined is None or has_joined,
        "The model's features were all in the node table. Put them there, and unset features.",
    )
    wanted = [(joined if joined is not None and e.get("joined") else table, e["name"]) for e in plan["columns"]]
    advice = " Give the new nodes' file of features as features." * (has_joined and joined is None)
    for home in dict.fromkeys(home for home, _ in wanted):
        absent = [name for own, name in wanted if own is home and not home.named(name)]
        require(
            not absent,
            f"{home.origin} lacks the column(s) {listing(absent)}, on which the model was trained. It has "
            f"{listing(home.names, 30) if home.dialect.header else 'no header'}.{advice}",
        )
        width = (schema if home is table else plan).get("unnamed_columns")
        require(
            width in (None, len(home.names)),
            f"The model was trained on a table of {width} columns without a header, but {home.origin} has "
            f"{len(home.names)}. Give it the same columns in the same order; labels may be empty.",
        )
    return [column for home, name in wanted if (column := home.named(name))]
