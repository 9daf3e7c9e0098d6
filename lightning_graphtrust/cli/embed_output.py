"""What ``graphtrust embed`` writes: the rows, and beside them a JSON file that says what they are."""

import io
from argparse import Namespace
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from lightning_graphtrust.cli.output import check_output
from lightning_graphtrust.core.files import read_json, write_atomically, write_json
from lightning_graphtrust.core.memory import require_memory
from lightning_graphtrust.embed.transformer import FORMAT
from lightning_graphtrust.errors import GraphTrustError, require
from lightning_graphtrust.report.predictions import csv_text


def description_of(out: Path) -> Path:
    return out.with_suffix(".json")


def check_files(options: Namespace) -> None:
    """Before the work, which may take long."""
    out, beside = options.out, description_of(options.out)
    require(out.suffix.lower() in (".npz", ".npy", ".csv"), "--out must end in .npz, .npy or .csv.")
    require(not options.plot or options.plot.suffix in (".png", ".svg", ".pdf"), "--plot must be a PNG, SVG or PDF.")
    inputs = [Path(path).expanduser().resolve() for path in (options.input, options.nodes) if path]
    require(out.resolve() not in inputs, f"{out} is the input. Choose another name for --out.")
    described = out
    with suppress(GraphTrustError, KeyError, OSError):
        described = beside.parent / read_json(beside, FORMAT)["file"]
    # Otherwise exact rows could end up beside a privacy report that is not theirs.
    require(
        described == out or not described.exists(),
        f"{beside} describes {described}, and cannot describe {out} too. Choose another name, or delete both.",
    )
    for path in filter(None, (out, beside, options.plot)):
        check_output(path)
        spent = " A second private release of the same graphs spends ε again." * (options.epsilon is not None)
        require(options.overwrite or not path.exists(), f"{path} exists. Choose another name, or --overwrite.{spent}")


def write_files(out: Path, rows: np.ndarray, names: dict[str, Any], description: dict[str, Any]) -> None:
    """``names`` holds ``graph_ids``, ``feature_names`` and ``labels``."""
    content, beside = _encode(out.suffix.lower(), rows, names), description_of(out)
    beside.unlink(missing_ok=True)  # After a crash, an earlier privacy report must not vouch for these rows.
    write_atomically(out, content)
    write_json(beside, description | {"file": out.name, **names})


def _encode(suffix: str, rows: np.ndarray, names: dict[str, Any]) -> bytes:
    require_memory(rows.nbytes * (6 if suffix == ".csv" else 1), "Writing the embeddings", "Use fewer features.")
    if suffix == ".csv":
        leading = {"graph": names["graph_ids"]} | ({"label": names["labels"]} if names["labels"] else {})
        records = ([*cells, *row.tolist()] for row, *cells in zip(rows, *leading.values(), strict=True))
        return csv_text(chain([[*leading, *names["feature_names"]]], records), float_format="").encode()
    content = io.BytesIO()
    if suffix == ".npy":
        np.save(content, rows)
    else:
        np.savez(content, embeddings=rows, **{name: values for name, values in names.items() if values})
    return content.getvalue()
