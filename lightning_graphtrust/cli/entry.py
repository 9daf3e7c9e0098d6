"""Choosing the subcommand, and turning a user's mistake into one message. Nothing here imports torch."""

import argparse
import io
import pkgutil
import re
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from lightning_graphtrust import __version__
from lightning_graphtrust.cli.messages import plain_warnings, say
from lightning_graphtrust.cli.options import Commands, embed, report, runs, unlearning
from lightning_graphtrust.errors import GraphTrustError, require

_WITHOUT_LIGHTNING = ("report", "prove")
_ON_ONE_DEVICE = ("inspect", "export", "audit", "sweep", "embed")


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
        say(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        say("interrupted")
        return 130
    except SystemExit as stop:
        if type(stop).__name__ != "SIGTERMException":  # Lightning raises it with the status of a success.
            raise
        say("terminated before the command was complete; run it again")
        return 143
    return 0


def _run(argv: list[str]) -> None:
    if str(Path.cwd()) not in sys.path:  # As under `python -m`, a class_path may name a file in this folder.
        sys.path.append(str(Path.cwd()))
    parser = _parser()
    if not argv:
        return parser.print_help()
    # fit's options are all LightningCLI's.
    options, settings = parser.parse_known_args(argv[:1] if argv[0] == "fit" else argv)
    given = argv[1:] if argv[0] == "fit" else settings
    settings = [part for word in given for part in (["-c", word[2:]] if re.match("-c[^=]", word) else [word])]
    for flag in (word for word in settings if word.startswith("--") or word == settings[0]):
        require(flag.startswith(options.takes), f"Unknown option {flag}. See `graphtrust {options.command} --help`.")
    if options.command in _WITHOUT_LIGHTNING or getattr(options, "receipts_only", False):
        with plain_warnings():
            return _command(options, settings)
    with import_module("lightning_graphtrust.cli.terminal").tidy_output():
        if options.command in _ON_ONE_DEVICE:
            return _command(options, settings)
        import_module("lightning_graphtrust.cli.launch").launch(_command, options, settings)


def _command(options: argparse.Namespace, settings: list[str]) -> None:
    """Commands on one run take turns. Those that make their folder, or read several, take the lock themselves."""
    from lightning_graphtrust.cli.run_dir import RunDir

    command = pkgutil.resolve_name(f"lightning_graphtrust.cli.commands.{options.function}")
    path = None if options.command == "sweep" else getattr(options, "run_dir", None)
    with RunDir(path).visited() if isinstance(path, Path) else nullcontext():
        command(options, settings)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="graphtrust",
        description="Train a graph neural network that is private, certified and able to forget.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = Commands(parser.add_subparsers(dest="command", required=True, metavar="COMMAND"))
    for area in (runs, unlearning, report, embed):
        area.add(commands)
    return parser
