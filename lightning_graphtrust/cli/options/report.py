"""The flags of report and sweep."""

from pathlib import Path

from lightning_graphtrust.cli.options import Commands


def add(commands: Commands) -> None:
    report = commands.add("report", "Write a run's trust report again, or compare several runs.", run_dir=False)
    report.add_argument(
        "--run_dir", type=Path, nargs="+", action="extend", required=True, metavar="DIR", help="one run, or several"
    )
    report.add_argument(
        "--out",
        type=Path,
        help="an .html file, or a folder for the page and its JSON (default: the run's own folder; "
        "for several runs, comparison/)",
    )
    report.add_argument(
        "--shareable", action="store_true", help="write to --out a copy without the figures that ε does not cover"
    )

    sweep = commands.add(
        "sweep",
        "Run a W&B sweep file locally, and compare its trials. Run it again to resume.",
        settings="Further flags, as `graphtrust fit --help` lists them, go to every trial.",
        run_dir=False,
    )
    sweep.add_argument("file", metavar="FILE", help="a grid or random sweep, such as configs/sweeps/privacy.yaml")
    sweep.add_argument("--run_dir", type=Path, required=True, help="the folder for the trials and the report")
    sweep.add_argument("--count", type=int, help="the most trials to run in all (default: the file's run_cap)")
    sweep.add_argument("--seed", type=int, default=0, help="the seed of a random sweep's draws (default: 0)")
    sweep.add_argument("--retry_failed", action="store_true", help="run failed trials again, which spends more privacy")

    for parser in (report, sweep):
        parser.add_argument("--radius", type=int, default=1, help="where runs' certificates are compared (default: 1)")
