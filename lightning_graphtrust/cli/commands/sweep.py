"""Running a sweep locally, and comparing its trials."""

from argparse import Namespace

from lightning_graphtrust.cli.reports import read_entry, write_comparison
from lightning_graphtrust.cli.run_dir import RunDir
from lightning_graphtrust.cli.sweep import Sweep
from lightning_graphtrust.cli.sweep_file import SweepFile
from lightning_graphtrust.errors import require, require_count
from lightning_graphtrust.report.comparison import compare


def sweep(options: Namespace, settings: list[str]) -> None:
    require_count("--radius", options.radius, minimum=0)
    file = SweepFile.read(options.file)
    trials = file.trials(options.count, options.seed)
    with Sweep.open(options.run_dir, file, settings, options.seed) as state:
        state.run(trials, options.retry_failed)
        entries = [read_entry(RunDir(options.run_dir / name), name) for name in state.finished]
        compared = compare(entries, options.radius, state.discarded)
        compared["sweep"] = {"best": file.best(entries), "failed": state.failed}
        write_comparison(options.run_dir, compared)
    require(entries, "Every trial failed. Mend the cause, and pass --retry_failed or choose another --run_dir.")
