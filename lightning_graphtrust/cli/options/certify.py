"""The flags of certify."""

from pathlib import Path

from lightning_graphtrust.cli.options import RUN_SETTINGS, Commands
from lightning_graphtrust.core import registry


def add(commands: Commands) -> None:
    certify = commands.add("certify", "Certify the test nodes, without training again.", settings=RUN_SETTINGS)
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
