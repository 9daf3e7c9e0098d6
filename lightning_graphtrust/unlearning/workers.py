"""Dealing shards to processes. Rank 0 alone reads and writes the store, and sends the others their inputs."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from torch import Tensor

from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.errors import GraphTrustError
from lightning_graphtrust.unlearning.codec import encode_tensors
from lightning_graphtrust.unlearning.inputs import Shard
from lightning_graphtrust.unlearning.shards import ShardPlan
from lightning_graphtrust.unlearning.similarity import shard_histograms

T = TypeVar("T")


class ShardJob(NamedTuple):
    plan: ShardPlan
    number: int
    shard: Shard


Outcome = dict[str, bytes] | GraphTrustError  # A shard's objects by their purpose, or why it has none.


class _End(NamedTuple):
    value: Any
    failure: GraphTrustError | None = None


@dataclass(frozen=True)
class ShardWorkers:
    """Shards go out in rounds of one per rank, so a failure shows within one shard's training. No gradient moves."""

    train_shard: Callable[[Shard, int], Mapping[str, Tensor]]
    ranks: Ranks

    def lead(self, work: Callable[[], T]) -> T:
        """Called on every rank. Rank 0 runs ``work`` while the others train for it. All get its result or its error."""
        if not self.ranks.leads:
            while not isinstance(message := self.ranks.broadcast(list[ShardJob]()), _End):
                self._round(message)
            if message.failure is not None:
                raise message.failure
            return message.value
        try:
            value = work()
        except Exception as error:
            with suppress(RuntimeError):  # A rank that has died cannot be told.
                told = error if isinstance(error, GraphTrustError) else GraphTrustError(f"Process 0 failed: {error!r}")
                self.ranks.broadcast(_End(None, told))
            raise
        self.ranks.broadcast(_End(value))
        return value

    def rounds(self, numbers: Sequence[int], cost: Callable[[int], int]) -> list[list[int]]:
        """Largest first, so that the shards of a round take about equally long."""
        ordered = sorted(numbers, key=cost, reverse=True)
        return [ordered[start : start + self.ranks.size] for start in range(0, len(ordered), self.ranks.size)]

    def train(self, jobs: Sequence[ShardJob]) -> dict[int, Outcome]:
        """One round, from inside ``work``."""
        return self._round(self.ranks.broadcast(list(jobs)))

    def _round(self, jobs: list[ShardJob]) -> dict[int, Outcome]:
        own = {job.number: self._attempt(job) for job in self.ranks.share(jobs)}
        try:
            return {number: outcome for each in self.ranks.gather(own) for number, outcome in each.items()}
        except RuntimeError as error:
            raise GraphTrustError(f"Another process was lost while shards were training ({error}).") from error

    def _attempt(self, job: ShardJob) -> Outcome:
        try:
            objects = {"weights": encode_tensors(self.train_shard(job.shard, job.plan.training_seed(job.number)))}
            if job.plan.aggregate == "similarity":
                objects["histograms"] = encode_tensors({"histograms": shard_histograms(job.shard.training)})
            return objects
        except GraphTrustError as error:
            return error
        except Exception as error:  # The other ranks are waiting for an answer.
            failure = GraphTrustError(f"Shard {job.number} failed ({type(error).__name__}: {error}).")
            failure.__cause__ = error
            return failure
