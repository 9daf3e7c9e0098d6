"""The three guarantees alone and together on Facebook pages, for docs/results/combined.md.

Usage: python -m benchmarks.papers.combined [PART ...]
"""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.common import fit, graphtrust, run_parts, table
from lightning_graphtrust.data import SocialDataModule

CONFIG = "-c configs/facebook_pages_trusted.yaml"
QUIET = "--trainer.enable_progress_bar false"
GUARANTEES = {"Private": "privacy", "In 5 shards": "unlearning", "Certified": "smoothing"}
HEADER = ["Run", "Accuracy", "ε", "Certified accuracy at 0", "At 3 edge deletions"]


def alone() -> str:
    rows = []
    for name, kept in {"No guarantee": None, **GUARANTEES}.items():
        off = " ".join(f"--{key} null" for key in GUARANTEES.values() if key != kept)
        rows.append(_row(name, fit(f"{CONFIG} {off}")))
    return table(HEADER, rows)


def together() -> str:
    data = SocialDataModule("Facebook-pages")
    node = data.node_ids[int(data.graph.train_mask.nonzero()[0])]
    with TemporaryDirectory() as folder:
        run = Path(folder, "run")
        rows = [_row("All three", graphtrust(f"fit {CONFIG} {QUIET}", run))]
        rows.append(_row("After `forget`", graphtrust(f"forget --nodes {node}", run)))
        graphtrust("verify", run)
        rows.append(_row("After `certify`", graphtrust(f"certify {QUIET}", run)))
    return table(HEADER, rows)


def _row(name: str, report: dict[str, Any]) -> list[Any]:
    certificate, test = (report["certificates"] or {}).get("smoothing"), report["test"]
    curve = [certificate and ("stale" if certificate["stale"] else certificate["certified_accuracy"][r]) for r in "03"]
    epsilon = report["privacy"] and f"{report['privacy']['epsilon']:.2f}"
    return [name, "stale" if test.get("stale") else test["accuracy"], *(cell or "" for cell in (epsilon, *curve))]


if __name__ == "__main__":
    run_parts({"alone": alone, "together": together})
