"""Per-node results, to a file or the terminal."""

import io
import sys
from pathlib import Path
from typing import Any

from lightning_graphtrust.certify.result import Votes
from lightning_graphtrust.cli.run import Run
from lightning_graphtrust.errors import require
from lightning_graphtrust.files import write_atomically
from lightning_graphtrust.report.predictions import write_predictions


def check_output(path: Path | None) -> None:
    """Before the sampling, which may take long."""
    if path is not None:
        require(not path.is_dir(), f"{path} is a folder. Give a file name as --out.")
        path.parent.mkdir(parents=True, exist_ok=True)


def write_csv(run: Run, path: Path | None, rows: Any) -> None:
    text = io.StringIO()
    ids, label, probabilities = rows[:3]
    radius = rows.radius if isinstance(rows, Votes) else None
    write_predictions(text, ids, label, probabilities, run.report["data"]["class_names"], radius)
    if path is None:
        sys.stdout.write(text.getvalue())
    else:
        write_atomically(path, text.getvalue().encode())
        print(f"Wrote {len(rows.ids):,} rows to {path}.")
