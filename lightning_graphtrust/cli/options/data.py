"""The flags of inspect and predict."""

from pathlib import Path

from lightning_graphtrust.cli.options import RUN_SETTINGS, Commands


def add(commands: Commands) -> None:
    inspect = commands.add(
        "inspect",
        "Print what was read from the data, and what was dropped or merged.",
        settings="Also takes -c FILE, --data CLASS and --data.*, as `graphtrust fit --help` lists them.",
        run_dir=False,
    )
    inspect.add_argument("--run_dir", type=Path, help="show this run's data, or new data as its model would read it")
    inspect.add_argument("--json", action="store_true", help="print JSON")
    predict = commands.add(
        "predict",
        "Write each node's prediction as CSV: the vote, if the run is certified.",
        settings=f"{RUN_SETTINGS} --data CLASS and --data.* choose a new graph, or say how to read its tables.",
    )
    predict.add_argument("--out", type=Path, help="the CSV file (default: standard output)")
    predict.add_argument("--plain", action="store_true", help="give the uncertified forward pass, not the vote")
    for command in (inspect, predict):
        command.add_argument("--nodes", help="a table of new nodes")
        command.add_argument("--edges", help="their edges; for a run, these may also end at nodes of its own graph")
        command.add_argument("--graphs", help="a TU folder or archive of new graphs, for a graph classifier")
