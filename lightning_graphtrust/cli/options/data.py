"""The flags of inspect and predict."""

from pathlib import Path

from lightning_graphtrust.cli.options import RUN_SETTINGS, Commands


def add(commands: Commands) -> None:
    commands.add("inspect", "Print what was read from the data.", settings="Takes -c FILE and --data.*.", run_dir=False)
    predict = commands.add(
        "predict", "Write each node's prediction as CSV: the vote, if the run is certified.", settings=RUN_SETTINGS
    )
    predict.add_argument("--out", type=Path, help="the CSV file (default: standard output)")
    predict.add_argument("--plain", action="store_true", help="give the uncertified forward pass, not the vote")
