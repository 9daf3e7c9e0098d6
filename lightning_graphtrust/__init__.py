"""Lightning callbacks that make a graph neural network private, certified and able to forget."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lightning_graphtrust.errors import GraphTrustError, GraphTrustWarning

if TYPE_CHECKING:
    from lightning_graphtrust.core.source import GraphSource, register_loader
    from lightning_graphtrust.models import GraphClassifier, NodeClassifier

__version__ = "0.1.0"
__all__ = [
    "GraphClassifier",
    "GraphSource",
    "GraphTrustError",
    "GraphTrustWarning",
    "NodeClassifier",
    "register_loader",
]


def __getattr__(name: str) -> Any:
    # Resolved on first use, so that `graphtrust --help` and the method packages do not import Lightning.
    if name in ("GraphClassifier", "NodeClassifier"):
        return getattr(import_module("lightning_graphtrust.models"), name)
    if name in ("GraphSource", "register_loader"):
        return getattr(import_module("lightning_graphtrust.core.source"), name)
    if name in ("callbacks", "certify", "data", "embed", "models", "unlearning"):
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
