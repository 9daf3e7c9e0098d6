"""The flags of fit, validate, test and export."""

from pathlib import Path

from lightning_graphtrust.cli.options import RUN_SETTINGS, Commands


def add(commands: Commands) -> None:
    commands.add("fit", "Train, test, certify and report.", settings="All are LightningCLI's.", run_dir=False)
    commands.add(
        "validate", "Score the validation nodes; under privacy, without the training nodes.", settings=RUN_SETTINGS
    )
    test = commands.add("test", "Score the plain forward pass on the test nodes.", settings=RUN_SETTINGS)
    test.add_argument("--nodes", help="score this table's labelled nodes instead, and leave the report as it is")
    test.add_argument("--edges", help="their edges, which may also end at nodes of the run's graph")
    test.set_defaults(graphs=None)
    export = commands.add("export", "Write the part to share: weights, schema and guarantees.")
    export.add_argument("--out", type=Path, required=True, help="the folder to write")
    export.add_argument("--overwrite", action="store_true", help="replace an earlier export")
    export.add_argument(
        "--include_uncovered", action="store_true", help="under privacy, add the scores and receipts that ε omits"
    )
