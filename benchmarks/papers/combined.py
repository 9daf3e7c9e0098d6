"""The three guarantees together on Facebook pages, for docs/results/combined.md.

Usage: python -m benchmarks.papers.combined
"""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.common import fit, graphtrust, run_parts, table
from lightning_graphtrust.data import SocialDataModule

QUIET = "--trainer.enable_progress_bar false"


def together() -> str:
    data = SocialDataModule("Facebook-pages")
    node = data.node_ids[int(data.graph.train_mask.nonzero()[0])]
    rows = [_row("No guarantee, `arch=ridge`", fit("-c configs/facebook_pages.yaml --model.arch ridge"))]
    with TemporaryDirectory() as folder:
        run = Path(folder, "run")
        rows.append(_row("All three", graphtrust(f"fit -c configs/facebook_pages_trusted.yaml {QUIET}", run)))
        rows.append(_row("After `forget`", graphtrust(f"forget --nodes {node}", run)))
        graphtrust("verify", run)
        rows.append(_row("After `certify`", graphtrust(f"certify {QUIET}", run)))
    return table(["Run", "Accuracy", "ε", "Certified accuracy at 0", "At 3 edge flips"], rows)


def _row(name: str, report: dict[str, Any]) -> list[Any]:
    certificate, test = (report["certificates"] or {}).get("distilled"), report["test"]
    curve = [certificate and ("stale" if certificate["stale"] else certificate["certified_accuracy"][r]) for r in "03"]
    epsilon = report["privacy"] and f"{report['privacy']['epsilon']:.2f}"
    return [name, "stale" if test.get("stale") else test["accuracy"], *(cell or "" for cell in (epsilon, *curve))]


if __name__ == "__main__":
    run_parts({"together": together})
