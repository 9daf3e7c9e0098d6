"""The subcommands' flags, by area. Nothing here imports torch, so that ``--help`` answers at once."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

DEVICE_SETTINGS = "Also takes --trainer.devices, --trainer.num_nodes and --trainer.strategy, to share out the shards."
_PREFIXES = {None: (), DEVICE_SETTINGS: ("--trainer", "--config", "-c")}


class Commands:
    """Adds subcommands. Each is the function of its name in ``commands/<module>.py``, by default ``<name>.py``."""

    def __init__(self, subparsers: Any) -> None:
        self._subparsers = subparsers

    def add(
        self, name: str, summary: str, *, settings: str | None = None, run_dir: bool = True, module: str = ""
    ) -> ArgumentParser:
        """``settings`` says which of LightningCLI's flags the command takes besides its own. By default, none."""
        parser: ArgumentParser = self._subparsers.add_parser(
            name, help=summary, description=summary, epilog=settings, allow_abbrev=False
        )
        parser.set_defaults(takes=_PREFIXES.get(settings, ""), function=f"{module or name}:{name}")
        if run_dir:
            parser.add_argument("--run_dir", type=Path, required=True, help="the folder that fit wrote")
        return parser
