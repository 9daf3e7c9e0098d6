"""The subcommands' flags, one module for each module in ``commands``. Nothing here imports torch."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

RUN_SETTINGS = "Also takes -c FILE, the certificates' settings and --trainer.*, as `graphtrust fit --help` lists them."


class Commands:
    """Adds the subcommands whose functions are in ``commands/<area>.py``."""

    def __init__(self, subparsers: Any, area: str) -> None:
        self._subparsers = subparsers
        self._area = area

    def add(self, name: str, summary: str, *, settings: str | None = None, run_dir: bool = True) -> ArgumentParser:
        """``settings`` says which of LightningCLI's flags the command takes besides its own. By default, none."""
        parser: ArgumentParser = self._subparsers.add_parser(
            name, help=summary, description=summary, epilog=settings, allow_abbrev=False
        )
        parser.set_defaults(area=self._area, takes_settings=settings is not None)
        if run_dir:
            parser.add_argument("--run_dir", type=Path, required=True, help="the folder that fit wrote")
        return parser
