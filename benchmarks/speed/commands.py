"""How soon ``graphtrust report`` is done, against merely importing Lightning and PyG."""

import resource
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.common import Row, duration, graphtrust, seconds

GUARANTEES = "--privacy.epsilon 4 --privacy.max_epsilon 8 --unlearning.num_shards 2 --edge_hash.num_subgraphs 3"


def children_clock() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def python_seconds(*arguments: str) -> float:
    """The CPU time of a fresh interpreter."""
    command = [sys.executable, *arguments]
    return seconds(lambda: subprocess.run(command, check=True, capture_output=True), clock=children_clock)


def measure() -> Iterator[Row]:
    baseline = python_seconds("-c", "import lightning, torch_geometric")
    with TemporaryDirectory() as folder:
        run_dir = Path(folder, "run")
        graphtrust(f"fit --trainer.max_epochs 10 --trainer.enable_progress_bar false {GUARANTEES}", run_dir)
        taken = python_seconds("-m", "lightning_graphtrust", "report", "--run_dir", str(run_dir))
    yield Row(
        "`graphtrust report` on a private, certified and sharded run, with three charts",
        duration(taken),
        f"importing Lightning and PyG: {duration(baseline)}",
        f"{taken / baseline:.2f}× the time",
        "≤ 0.3×",
        taken <= 0.3 * baseline,
    )
