"""Telling when a forward pass is being recorded for use elsewhere."""

from typing import Any

import torch

_is_exporting = getattr(torch.compiler, "is_exporting", torch.compiler.is_compiling)  # torch 2.6 has only the second.


def is_traced() -> bool:
    """Whether ``torch.jit.trace`` or ``torch.export`` is at work. No path may then depend on this graph's values."""
    return torch.jit.is_tracing() or _is_exporting()


def traced_size(count: torch.Tensor) -> Any:
    """A count that a tensor holds, in the form in which the tracer at work keeps it variable."""
    return count if torch.jit.is_tracing() else count.item()
