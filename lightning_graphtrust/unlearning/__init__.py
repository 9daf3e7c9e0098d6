"""Exact unlearning by retraining shards: partition, repair, aggregation, the store and its receipts."""

from lightning_graphtrust.unlearning.receipts import Receipt

__all__ = ["Receipt"]
