"""The ``graphtrust`` command."""

from lightning_graphtrust.cli.entry import main

__all__ = ["main"]
