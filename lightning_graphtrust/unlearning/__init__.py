"""Exact unlearning by retraining shards: partition, repair, aggregation, the store and its receipts."""

from lightning_graphtrust.unlearning.receipts import Receipt
from lightning_graphtrust.unlearning.spectral import gpfb

__all__ = ["Receipt", "gpfb"]
