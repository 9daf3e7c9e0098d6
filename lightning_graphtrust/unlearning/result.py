"""What a sharded model can claim."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from lightning_graphtrust.unlearning.learner import Learner
from lightning_graphtrust.unlearning.partition import scores
from lightning_graphtrust.unlearning.store import Document
from lightning_graphtrust.unlearning.store.graph import PART, edges_kept
from lightning_graphtrust.unlearning.store.receipts import OUTSIDE_OUR_CONTROL, Receipt

_OF_SHARDS = (
    *("num_shards", "partition", "repair", "aggregate", "seed", "active_shards", "dropped_shards"),
    *("shard_sizes", "balance", "fairness", "edges_kept"),
)


@dataclass(frozen=True)
class UnlearningResult:
    """The state of a shard store.

    Attributes:
        active_shards: The shards in the ensemble. Empty and dropped ones are not.
        dropped_shards: Those that reached the privacy cap, or were given up because they could not be retrained.
        shard_sizes: Training nodes per shard.
        balance: The share of nodes that would have to move to make the shards equal.
        fairness: The mean total variation between a shard's class shares and the graph's. None under privacy.
        edges_kept: The share of the edges between training nodes that lie inside a shard.
        requests: How many requests have been carried out, repartitions included.
        store_id: Tells this store from any other, for all its life.
        public_key: The Ed25519 key, in hex, with which anyone can check the receipts.
        state: The signature of the manifest, which names the present weights and data.
        has_shards: False for the ridge model and class sums, which count as one shard here and as none in ``to_dict``.
    """

    num_shards: int
    partition: str
    repair: str
    aggregate: str
    seed: int
    private: bool
    active_shards: int
    dropped_shards: int
    shard_sizes: tuple[int, ...]
    balance: float
    fairness: float | None
    edges_kept: float
    requests: int
    receipts: tuple[Receipt, ...]
    store_id: str
    public_key: str
    state: str
    statement: str
    has_shards: bool

    @classmethod
    def of(
        cls, manifest: Document, learner: Learner, receipts: tuple[Receipt, ...], store_id: str, public_key: str
    ) -> UnlearningResult:
        shards, dropped = manifest["shards"], sum(shard["dropped"] for shard in manifest["shards"])
        sizes = tuple(part["nodes"] for part in manifest["layout"][PART][: len(shards)])
        classes = [shard["class_counts"] for shard in shards]
        return cls(
            **manifest["plan"],
            private=learner.private,
            active_shards=sum(bool(shard["objects"]) for shard in shards),
            dropped_shards=dropped,
            shard_sizes=sizes,
            balance=scores.balance(sizes),
            fairness=None if None in classes else scores.fairness(classes),
            edges_kept=edges_kept(manifest["layout"], len(shards)),
            has_shards=learner.has_shards,
            requests=manifest["requests"],
            receipts=receipts,
            store_id=store_id,
            public_key=public_key,
            state=manifest["signature"],
            statement=learner.statement() or _statement(learner.private, dropped, manifest["plan"]["partition"]),
        )

    @property
    def not_covered(self) -> tuple[str, ...]:
        assignment = ("the assignment of nodes to shards, until the next repartition",) * (self.partition != "hash")
        return (*assignment, *OUTSIDE_OUR_CONTROL, "what a comparison of the models before and after a request reveals")

    def to_dict(self) -> dict[str, Any]:
        lists = {"shard_sizes": list(self.shard_sizes), "receipts": [receipt.to_dict() for receipt in self.receipts]}
        found = {**asdict(self), **lists, "not_covered": list(self.not_covered)}
        if found.pop("has_shards"):
            return found
        return {name: value for name, value in found.items() if name not in _OF_SHARDS} | {"method": "Unlearning"}


def _statement(private: bool, dropped: int, partition: str) -> str:
    if private:
        outcome = "each affected shard is trained again from scratch with fresh noise, or dropped at max_epsilon"
    elif dropped:
        outcome = "each shard that has not been given up equals, bit for bit, a fresh fit on its remaining data"
    else:
        outcome = (
            "the ensemble equals, bit for bit, a fresh sharded fit on the remaining data with the same "
            "configuration, software and kind of device"
        )
    if partition != "hash":
        outcome += f", given the stored assignment of the {partition} partition"
    return (
        f"After a request, {outcome}, provided that each node's features come from that node alone and that no "
        "setting of the module comes from the data; feature widths, column types and class names count as public."
    )
