"""The flags of fit, validate, test, export, inspect, predict and certify."""

from pathlib import Path

from lightning_graphtrust.cli.options import Commands
from lightning_graphtrust.core import registry

_RUN_SETTINGS = (
    "Also takes -c FILE, the certificates' settings, --trainer.* and --include_uncovered, as `graphtrust fit --help` "
    "lists them."
)


def add(commands: Commands) -> None:
    commands.add(
        "fit", "Train, test, certify and report.", settings="All are LightningCLI's.", run_dir=False, module="model"
    )
    commands.add(
        "validate",
        "Score the validation nodes; under privacy, without the training nodes.",
        settings=_RUN_SETTINGS,
        module="model",
    )
    test = commands.add(
        "test", "Score the plain forward pass on the test nodes.", settings=_RUN_SETTINGS, module="model"
    )
    test.add_argument("--nodes", help="score this table's labelled nodes instead, and leave the report as it is")
    test.add_argument("--edges", help="their edges, which may also end at nodes of the run's graph")
    test.set_defaults(graphs=None)
    export = commands.add("export", "Write the part to share: weights, schema and guarantees.")
    export.add_argument("--out", type=Path, required=True, help="the folder to write")
    export.add_argument("--overwrite", action="store_true", help="replace an earlier export")
    export.add_argument(
        "--include_uncovered", action="store_true", help="under privacy, add the scores and receipts that ε omits"
    )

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
        settings=f"{_RUN_SETTINGS} --data CLASS and --data.* choose a new graph, or say how to read its tables.",
    )
    predict.add_argument("--out", type=Path, help="the CSV file (default: standard output)")
    predict.add_argument("--plain", action="store_true", help="give the uncertified forward pass, not the vote")
    for command in (inspect, predict):
        command.add_argument("--nodes", help="a table of new nodes")
        command.add_argument("--edges", help="their edges; for a run, these may also end at nodes of its own graph")
        command.add_argument("--graphs", help="a TU folder or archive of new graphs, for a graph classifier")

    certify = commands.add("certify", "Certify the test nodes, without training again.", settings=_RUN_SETTINGS)
    certify.add_argument(
        "--certificate",
        nargs="+",
        choices=registry.keys("certificate"),
        help="only these; by default, all that are set, or else pagerank for the models it covers and smoothing",
    )
    certify.add_argument(
        "--out",
        type=Path,
        help="also write each test node's prediction and radii to this CSV file; NAME.CERTIFICATE.csv for several",
    )
    certify.add_argument(
        "--attack",
        nargs="*",
        type=float,
        metavar="BUDGET",
        help="also attack the certified classifier, for an upper bound; by default at three of the certificate's radii",
    )
    certify.add_argument(
        "--flips", type=Path, help="write the edge flips that defeat the PageRank certificate's nodes to this CSV file"
    )
