"""Reproduce the accuracy table in docs/results.md through the command line.

Usage: python benchmarks/cora.py [ROW ...]
"""

import json
import subprocess
import sys
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

from lightning_graphtrust.data import CitationDataModule

ALL_THREE = "--privacy.epsilon 8 --privacy.max_epsilon 13 --unlearning.num_shards 5 --smoothing.samples 1000"
GCN_FOR_PRIVACY = (
    "--model.hidden_channels 32 --model.dropout 0 --model.weight_decay 0 --model.lr 0.03 --trainer.max_epochs 100"
)
ROWS = {
    "plain": ("-c configs/cora.yaml", 5),
    "private": ("-c configs/cora_private.yaml --privacy.epsilon 2", 5),
    "private_gcn": (f"-c configs/cora.yaml --privacy.epsilon 2 {GCN_FOR_PRIVACY}", 5),
    "untuned_gcn": ("-c configs/cora.yaml --privacy.epsilon 2", 5),
    "sharded": ("-c configs/cora.yaml --unlearning.num_shards 20 --smoothing.samples 1000", 3),
    "all": (f"-c configs/cora_private.yaml {ALL_THREE}", 5),
    "citeseer": ("-c configs/citeseer.yaml", 5),
}


def graphtrust(line: str, run_dir: Path) -> str:
    command = [sys.executable, "-m", "lightning_graphtrust", *line.split(), "--run_dir", str(run_dir)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"graphtrust {line} failed:\n{done.stderr}")
    return done.stdout


def measure(flags: str, seed: int, run_dir: Path) -> dict[str, float]:
    sharded = "unlearning" in flags
    graphtrust(f"fit {flags} --seed_everything {seed}" + f" --unlearning.seed {seed}" * sharded, run_dir)
    report = json.loads((run_dir / "report.json").read_text())
    figures = {"accuracy": report["test"]["accuracy"]}
    if report["privacy"]:
        figures["epsilon"] = report["privacy"]["epsilon"]
    if report["certificates"]:
        curve = report["certificates"]["smoothing"]["certified_accuracy"]
        figures |= {"certified at 0": curve["0"], "certified at 5": curve["5"]}
    if sharded:
        node = int(CitationDataModule().graph.train_mask.nonzero()[seed])
        graphtrust(f"forget --nodes {node}", run_dir)
        graphtrust("verify", run_dir)
        after = json.loads((run_dir / "report.json").read_text())
        figures["shards retrained"] = len(after["unlearning"]["receipts"][0]["shards_retrained"])
        if after["privacy"]:
            figures["epsilon after forget"] = after["privacy"]["epsilon"]
    return figures


def main() -> None:
    if unknown := set(sys.argv[1:]) - ROWS.keys():
        sys.exit(f"Unknown rows {sorted(unknown)}. Choose from {', '.join(ROWS)}.")
    for name in sys.argv[1:] or ROWS:
        flags, seeds = ROWS[name]
        with TemporaryDirectory() as folder:
            runs = [measure(flags, seed, Path(folder, str(seed))) for seed in range(seeds)]
        print(f"{name}: graphtrust fit {flags} ({seeds} seeds)")
        for figure in runs[0]:
            values = [run[figure] for run in runs]
            print(f"  {figure:22}{mean(values):.3f}  ({min(values):.3f} to {max(values):.3f})", flush=True)


if __name__ == "__main__":
    main()
