"""Progress bars that do not flood a log file."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm.auto import tqdm

_LOG_INTERVAL = 10  # Seconds.


def progress_bar(description: str, unit: str, shown: bool, items: Iterable[Any] | None = None, **options: Any) -> tqdm:
    interval = 0.1 if sys.stderr.isatty() or "ipykernel" in sys.modules else _LOG_INTERVAL
    return tqdm(items, desc=description, unit=unit, disable=not shown, mininterval=interval, **options)
