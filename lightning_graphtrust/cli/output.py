"""Per-node results, to a file or the terminal."""

import sys
from pathlib import Path

from lightning_graphtrust.certify.result import Rows
from lightning_graphtrust.cli.run import Run
from lightning_graphtrust.core.files import write_atomically
from lightning_graphtrust.core.text import printable
from lightning_graphtrust.errors import require, warn
from lightning_graphtrust.report.predictions import predictions_csv, predictions_parquet


def check_output(path: Path | None) -> None:
    """Before the sampling, which may take long."""
    if path is not None:
        require(not path.is_dir(), f"{path} is a folder. Give the name of a file to write.")
        path.parent.mkdir(parents=True, exist_ok=True)


def write_csv(run: Run, path: Path | None, rows: Rows) -> None:
    if not run.ranks.leads:
        return
    names = run.report["data"]["class_names"]
    if path is None:
        text = predictions_csv(rows, names)
        if (shown := "\n".join(map(printable, text.split("\n")))) != text:
            warn("Control characters in ids or names are shown as escapes. Use --out FILE for the exact text.")
        sys.stdout.write(shown)
        return
    is_parquet = path.suffix.lower() == ".parquet"
    write_atomically(path, predictions_parquet(rows, names) if is_parquet else predictions_csv(rows, names).encode())
    print(f"Wrote {len(rows.ids):,} rows to {path}.")
