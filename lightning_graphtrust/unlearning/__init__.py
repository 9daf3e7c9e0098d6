"""Exact unlearning: partitions and shards, the operations on a stored model, the store and its receipts."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lightning_graphtrust.unlearning.store.chain import check_receipts
from lightning_graphtrust.unlearning.store.proofs import check_proof
from lightning_graphtrust.unlearning.store.receipts import Receipt

if TYPE_CHECKING:
    from lightning_graphtrust.unlearning.partition.spectral import gpfb

__all__ = ["Receipt", "check_proof", "check_receipts", "gpfb"]


def __getattr__(name: str) -> Any:
    if name == "gpfb":  # Resolved on first use, so that receipts can be checked without torch.
        return import_module(f"{__name__}.partition.spectral").gpfb
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
