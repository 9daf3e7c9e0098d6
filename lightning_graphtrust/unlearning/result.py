"""What a sharded model can claim."""

from dataclasses import asdict, dataclass
from typing import Any

from lightning_graphtrust.unlearning.receipts import Receipt


@dataclass(frozen=True)
class UnlearningResult:
    """The state of a shard store.

    Attributes:
        active_shards: The shards in the ensemble. Empty and dropped ones are not.
        dropped_shards: Those that reached the privacy cap, or were given up because they could not be retrained.
        shard_sizes: Training nodes per shard.
        requests: How many requests have been carried out.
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
    requests: int
    receipts: tuple[Receipt, ...]

    @property
    def statement(self) -> str:
        if self.private:
            outcome = "each affected shard is trained again from scratch with fresh noise, or dropped at max_epsilon"
        elif self.dropped_shards:
            outcome = "each shard that has not been given up equals, bit for bit, a fresh fit on its remaining data"
        else:
            outcome = (
                "the ensemble equals, bit for bit, a fresh sharded fit on the remaining data with the same "
                "configuration, software and kind of device"
            )
        return (
            f"After a request, {outcome}, provided that each node's features come from that node alone and that no "
            "setting of the module comes from the data; feature widths, column types and class names count as public."
        )

    def to_dict(self) -> dict[str, Any]:
        lists = {"shard_sizes": list(self.shard_sizes), "receipts": [receipt.to_dict() for receipt in self.receipts]}
        return {**asdict(self), **lists, "statement": self.statement}
