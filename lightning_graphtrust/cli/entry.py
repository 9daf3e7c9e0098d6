"""Choosing the subcommand, and turning a user's mistake into one message. Nothing here imports torch."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from lightning_graphtrust import __version__
from lightning_graphtrust.errors import GraphTrustError

_SETTINGS = "Also takes -c FILE, --smoothing.* and --trainer.*, as `graphtrust fit --help` lists them."


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise GraphTrustError(f"{message}. See `{self.prog} --help`.")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return the exit status."""
    try:
        _run(list(sys.argv[1:] if argv is None else argv))
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        sys.stderr.close()
    except (GraphTrustError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    return 0


def _run(argv: list[str]) -> None:
    parser = _parser()
    if not argv:
        parser.print_help()
        return
    # fit's options are all LightningCLI's.
    arguments, settings = parser.parse_known_args(argv[:1] if argv[0] == "fit" else argv)
    settings = argv[1:] if argv[0] == "fit" else settings
    if settings and arguments.command in ("forget", "verify", "export"):
        raise GraphTrustError(f"Unknown option {settings[0]}. See `graphtrust {arguments.command} --help`.")
    if str(Path.cwd()) not in sys.path:  # As under `python -m`, a class_path may name a file in this folder.
        sys.path.append(str(Path.cwd()))
    with import_module("lightning_graphtrust.cli.terminal").tidy_output():
        getattr(import_module("lightning_graphtrust.cli.commands"), arguments.command)(arguments, settings)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="graphtrust",
        description="Train a graph neural network that is private, certified and able to forget.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    commands.add_parser("fit", help="Train, test, certify and report.")

    def command(name: str, summary: str, epilog: str | None = None) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary, epilog=epilog, allow_abbrev=False)
        sub.add_argument("--run_dir", type=Path, required=True, help="the folder that fit wrote")
        return sub

    command("validate", "Score the validation nodes; under privacy, without the training nodes.", _SETTINGS)
    command("test", "Score the plain forward pass on the test nodes.", _SETTINGS)
    predict = command("predict", "Write each node's prediction as CSV: the vote, if the run is certified.", _SETTINGS)
    predict.add_argument("--out", type=Path, help="the CSV file (default: standard output)")
    predict.add_argument("--plain", action="store_true", help="give the uncertified forward pass, not the vote")
    certify = command("certify", "Certify the test nodes, without training again.", _SETTINGS)
    certify.add_argument("--out", type=Path, help="also write each test node's vote and radii to this CSV file")
    forget = command("forget", "Delete data from a sharded run, and retrain the shards that saw it.")
    forget.add_argument("--nodes", nargs="+", action="extend", default=[], metavar="ID", help="nodes to remove")
    forget.add_argument("--edges", nargs="+", action="extend", default=[], metavar="U V", help="edges to remove")
    forget.add_argument("--features", nargs="+", action="extend", default=[], metavar="ID", help="nodes to blank")
    forget.add_argument("--drop_failed", action="store_true", help="give up a shard whose retraining fails")
    command("verify", "Check a sharded run against its receipts and a fresh fit.")
    export = command("export", "Write the part to share: weights, schema and guarantees.")
    export.add_argument("--out", type=Path, required=True, help="the folder to write")
    export.add_argument("--overwrite", action="store_true", help="replace an earlier export")
    export.add_argument(
        "--include_uncovered", action="store_true", help="under privacy, add the scores and receipts that ε omits"
    )
    return parser
