"""The files of a store: its objects and manifest, its journal and its receipts. Importing it loads no torch."""

from lightning_graphtrust.unlearning.store.objects import Document, Store

__all__ = ["Document", "Store"]
