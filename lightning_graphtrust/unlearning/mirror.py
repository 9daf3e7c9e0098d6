"""What a process without access to the store needs in order to serve it."""

from __future__ import annotations

from dataclasses import dataclass, field

from lightning_graphtrust.unlearning.receipts import Receipt
from lightning_graphtrust.unlearning.store import Document, Store


@dataclass(frozen=True)
class Mirror:
    """The manifest, the receipts and the model's objects, in memory. It holds no part of the graph, and cannot sign."""

    manifest: Document
    objects: dict[str, bytes] = field(repr=False)
    receipts: tuple[Receipt, ...]
    node_key: bytes = field(repr=False)

    @classmethod
    def of(cls, store: Store, manifest: Document) -> Mirror:
        names = [name for shard in manifest["shards"] for name in shard["objects"].values()]
        receipts = tuple(store.receipt(number + 1) for number in range(manifest["requests"]))
        return cls(manifest, {name: store.get(name) for name in names}, receipts, store.node_key)

    def get(self, name: str) -> bytes:
        return self.objects[name]

    def receipt(self, number: int) -> Receipt:
        return self.receipts[number - 1]
