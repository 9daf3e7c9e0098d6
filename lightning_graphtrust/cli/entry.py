"""Choosing the subcommand, and turning a user's mistake into one message. Nothing here imports torch."""

import argparse
import io
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from lightning_graphtrust import __version__
from lightning_graphtrust.cli.options import Commands
from lightning_graphtrust.core.text import printable
from lightning_graphtrust.errors import GraphTrustError

_AREAS = ("model", "data", "certify", "unlearning", "audit", "report", "embed")
_ON_MANY_DEVICES = ("fit", "validate", "test", "predict", "certify", "forget", "repartition", "verify")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise GraphTrustError(f"{message}. See `{self.prog} --help`.")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe on Windows has no ε, and may lack the letters of an id.
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        _run(list(sys.argv[1:] if argv is None else argv))
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        sys.stderr.close()
    except (GraphTrustError, OSError) as error:
        print(*map(printable, f"error: {error}".split("\n")), sep="\n", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    except SystemExit as stop:
        if type(stop).__name__ != "SIGTERMException":  # Lightning raises it with the status of a success.
            raise
        print("terminated before the command was complete; run it again", file=sys.stderr)
        return 143
    return 0


def _run(argv: list[str]) -> None:
    parser = _parser()
    if not argv:
        parser.print_help()
        return
    # fit's options are all LightningCLI's.
    arguments, settings = parser.parse_known_args(argv[:1] if argv[0] == "fit" else argv)
    settings = argv[1:] if argv[0] == "fit" else settings
    if settings and not arguments.takes_settings:
        raise GraphTrustError(f"Unknown option {settings[0]}. See `graphtrust {arguments.command} --help`.")
    if str(Path.cwd()) not in sys.path:  # As under `python -m`, a class_path may name a file in this folder.
        sys.path.append(str(Path.cwd()))
    with import_module("lightning_graphtrust.cli.terminal").tidy_output():
        commands = import_module(f"lightning_graphtrust.cli.commands.{arguments.area}")
        command = partial(_holding_run, getattr(commands, arguments.command))
        if arguments.command in _ON_MANY_DEVICES:
            import_module("lightning_graphtrust.cli.launch").launch(command, arguments, settings)
        else:
            command(arguments, settings)


def _holding_run(command: Callable[..., None], arguments: argparse.Namespace, settings: list[str]) -> None:
    """Commands on one run take turns. Those that make their folder, or read several, take the lock themselves."""
    from lightning_graphtrust.cli.run_dir import RunDir

    path = None if arguments.command == "sweep" else getattr(arguments, "run_dir", None)
    with RunDir(path).visited() if isinstance(path, Path) else nullcontext():
        command(arguments, settings)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="graphtrust",
        description="Train a graph neural network that is private, certified and able to forget.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for area in _AREAS:
        import_module(f"lightning_graphtrust.cli.options.{area}").add(Commands(commands, area))
    return parser
