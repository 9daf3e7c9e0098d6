"""The flags of certify."""

from pathlib import Path

from lightning_graphtrust.cli.options import RUN_SETTINGS, Commands


def add(commands: Commands) -> None:
    certify = commands.add("certify", "Certify the test nodes, without training again.", settings=RUN_SETTINGS)
    certify.add_argument("--out", type=Path, help="also write each test node's vote and radii to this CSV file")
