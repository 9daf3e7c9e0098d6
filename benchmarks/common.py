"""What the benchmarks share."""

import json
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from io import StringIO
from pathlib import Path
from statistics import mean, median, stdev
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import torch
from lightning.pytorch import Callback, Trainer
from matplotlib.figure import Figure

from lightning_graphtrust.cli import main
from lightning_graphtrust.cli.terminal import tidy_output

T = TypeVar("T")
DOCS = Path(__file__).resolve().parents[1] / "docs"
_SCRATCH = TemporaryDirectory()


@dataclass(frozen=True)
class Row:
    """A line of docs/performance.md.

    Attributes:
        what: The job, with its size.
        measured: Our figure, with its unit.
        baseline: The plain baseline's name and figure, from the same run.
        result: The ratio, such as "12.3× faster".
        target: What we aim at, such as "≥ 10×".
        met: Whether the result reaches the target.
    """

    what: str
    measured: str
    baseline: str = ""
    result: str = ""
    target: str = ""
    met: bool = True


def seconds(job: Callable[[], object], repeats: int = 3, clock: Callable[[], float] = time.process_time) -> float:
    """The median time of a job. By default that is CPU time, which other programs hardly disturb."""
    times = []
    for _ in range(repeats):
        start = clock()
        job()
        times.append(clock() - start)
    return median(times)


def duration(time_taken: float) -> str:
    return f"{time_taken:,.2f} s" if time_taken >= 0.1 else f"{1000 * time_taken:.3g} ms"


def in_new_process(job: Callable[..., T], *arguments: Any) -> tuple[T, float]:
    """A module-level function's result, and the peak memory in GB of a fresh interpreter that ran it."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak, job, arguments).result()


def _with_peak(job: Callable[..., T], arguments: tuple[Any, ...]) -> tuple[T, float]:
    with tidy_output():
        return job(*arguments), peak_memory()


def peak_memory() -> float:
    """This process's largest resident size so far, in GB."""
    if (status := Path("/proc/self/status")).exists():  # On Linux, getrusage also counts the parent's peak.
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


def bare_trainer(*callbacks: Callback, **settings: Any) -> Trainer:
    """On one CPU, without logs, checkpoints, bars or validation. Its stores go when the process ends."""
    bare = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    defaults = {"accelerator": "cpu", "devices": 1, "limit_val_batches": 0, "num_sanity_val_steps": 0}
    return Trainer(callbacks=list(callbacks), default_root_dir=_SCRATCH.name, **bare | defaults | settings)


def graphtrust(line: str, run_dir: Path) -> dict[str, Any]:
    """Run a command in this process, and return the run's report."""
    with redirect_stdout(StringIO()):
        if main([*line.split(), "--run_dir", str(run_dir)]):
            sys.exit(f"graphtrust {line} failed.")
    return dict(json.loads((run_dir / "report.json").read_bytes()))


def fit(flags: str) -> dict[str, Any]:
    """The report of ``graphtrust fit`` in a temporary folder."""
    with TemporaryDirectory() as folder:
        return graphtrust(f"fit {flags} --trainer.enable_progress_bar false", Path(folder, "run"))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Markdown, with three decimals for a float."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(f"{c:.3f}" if isinstance(c, float) else str(c) for c in r) + " |" for r in lines)


def spread(values: Sequence[float]) -> str:
    """The mean, with the standard deviation."""
    return f"{mean(values):.3f} ± {stdev(values):.3f}" if len(values) > 1 else f"{values[0]:.3f}"


@contextmanager
def plot(name: str, panels: int = 1) -> Iterator[Any]:
    """Yields the axes of a figure, which then becomes docs/results/NAME.png."""
    figure = Figure((1.5 + 3.5 * panels, 3.2), layout="constrained")
    yield figure.subplots(1, panels)
    (DOCS / "results").mkdir(exist_ok=True)
    figure.savefig(DOCS / "results" / f"{name}.png", dpi=100)


def run_parts(parts: Mapping[str, Callable[[], str]]) -> None:
    """Print the Markdown of the parts that the command line names, or of all."""
    if unknown := set(sys.argv[1:]) - parts.keys():
        sys.exit(f"Unknown parts {sorted(unknown)}. Choose from {', '.join(parts)}.")
    torch.set_num_threads(1)
    for name in sys.argv[1:] or parts:
        with tidy_output():
            print(f"## {name}\n\n{parts[name]()}\n", flush=True)
