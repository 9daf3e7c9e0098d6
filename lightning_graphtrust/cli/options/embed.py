"""The flags of embed."""

from argparse import BooleanOptionalAction, Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from lightning_graphtrust.cli.options import Commands
from lightning_graphtrust.errors import GraphTrustError


def add(commands: Commands) -> None:
    parser = commands.add("embed", "Embed whole graphs, spectrally or by homomorphism densities.", run_dir=False)
    flag = parser.add_argument
    flag("input", help="a TU folder or zip archive, a TU set's name, or an edge table with a graph column")
    flag("--method", choices=("adoge", "hom"), required=True, help="A-DOGE, or homomorphism densities")
    flag("--out", type=Path, required=True, help="a .npz, .npy or .csv file; a .json file is written beside it")
    flag("--overwrite", action="store_true", help="replace earlier files")
    flag("--like", type=Path, metavar="JSON", help="use the settings and columns of an earlier embedding")
    flag("--simplify", action="store_true", help="drop self-loops, merge repeated edges and mirror one-way ones")
    flag("--seed", type=int, help="of the probes or the patterns, never of the noise (default: 0)")
    flag("--device", default="cpu", help="such as cuda")
    flag("--quiet", action="store_true", help="show no progress bar")

    flag = parser.add_argument_group("adoge").add_argument
    flag("--bins", type=int, help="(default: 50)")
    flag("--aggregates", type=int, help="(default: 100)")
    flag("--signals", choices=("attributes", "degree", "none"), help="(default: attributes, or else the degree)")
    flag("--pairs", action=BooleanOptionalAction, help="a coupled histogram for each pair of signals (default: yes)")
    flag("--histogram", choices=("smoothed", "hard"), help="(default: smoothed)")
    flag("--probes", type=int, help="estimate the spectrum of larger graphs from this many random vectors")
    flag("--edge_weights", action="store_const", const=True, help="take a TU set's first edge attribute as the weight")
    flag("--plot", type=Path, metavar="IMAGE", help="also draw the spectral density of each class")

    flag = parser.add_argument_group("hom").add_argument
    flag(
        "--patterns", nargs="+", help="trees, cycles, fans or treewidth; or names such as C3 C4 (default: P2 P3 P4 S4)"
    )
    flag("--draws", type=int, help="how many patterns to sample from a class (default: 10)")
    flag("--treewidth", type=int, help="the bound for the class treewidth (default: 2)")
    flag("--max_nodes", type=int, help="the largest sampled pattern")

    flag = parser.add_argument_group("a private release, with hom").add_argument
    flag("--epsilon", type=float, help="add noise for edge-level differential privacy")
    flag("--delta", type=float, help="(default: 1e-6)")
    flag("--max_degree", "--max-degree", type=int, help="a public bound on all degrees, which lowers the noise")
    flag("--mechanism", choices=("analytic", "tcdp"), help="(default: analytic)")

    flag = parser.add_argument_group("an edge table; columns by name, or by position from 0").add_argument
    flag("--graph_column", help="in both tables (default: graph or graph_id)")
    flag("--source_column", help="(default: source, or another usual name)")
    flag("--target_column", help="(default: target, or another usual name)")
    flag("--weight_column", help="(default: no weights)")
    flag("--nodes", type=Path, help="a table of each graph's nodes; needed for isolated nodes and with --epsilon")
    flag("--node_column", help="its node ids (default: node, id or node_id)")
    flag("--label_column", help="its node labels")
    flag("--feature_columns", nargs="+", help="its continuous attributes")
    for table in ("edges", "nodes"):
        flag(f"--{table}_header", action=BooleanOptionalAction, help="(default: detected)")
    flag("--delimiter", help="one character, tab or whitespace (default: detected)")
    flag("--encoding", help="needed if it is not UTF-8, UTF-16 or Windows-1252")
    flag("--decimal", choices=(".", ","), metavar="MARK", help="a point or a comma (default: detected)")


def given_flags(options: Namespace, names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(options, name)) is not None}


def refuse_flags(options: Namespace, names: Iterable[str], reason: str) -> None:
    if given := given_flags(options, names):
        raise GraphTrustError(f"--{next(iter(given))} {reason}")
