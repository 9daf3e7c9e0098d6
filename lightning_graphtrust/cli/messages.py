"""Warnings and errors in the terminal. Nothing here imports torch."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

from lightning_graphtrust.core.text import printable


def say(message: str) -> None:
    """Print above any progress bar. A message may quote users' text, which must not drive the terminal."""
    tqdm.write("\n".join(map(printable, message.split("\n"))), file=sys.stderr)


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Each warning once, on one line, and none that the user cannot act on."""
    seen: set[str] = set()

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        if str(message) not in seen:
            seen.add(str(message))
            say(f"warning: {message}")

    with warnings.catch_warnings():
        warnings.showwarning = show
        for category in (DeprecationWarning, FutureWarning):
            warnings.simplefilter("ignore", category)
        warnings.filterwarnings("ignore", "Experiment logs directory")
        yield
