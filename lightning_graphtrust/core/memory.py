"""Refusing an allocation that the machine cannot hold."""

from contextlib import suppress
from pathlib import Path

import psutil

from lightning_graphtrust.errors import GraphTrustError

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def available_memory() -> int:
    """Bytes that can still be allocated, within a container's limit if there is one."""
    available: int = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # No such file, or no limit.
        available = min(available, int(_CONTAINER_LIMIT.read_text()) - psutil.Process().memory_info().rss)
    return available


def require_memory(num_bytes: float, what: str, advice: str) -> None:
    """``what`` names the allocation, such as "A matrix of 10 x 20 features"."""
    if num_bytes > (available := available_memory()):
        raise GraphTrustError(
            f"{what} would take {num_bytes / 1e9:,.1f} GB, but {available / 1e9:,.1f} GB are free. {advice}"
        )
