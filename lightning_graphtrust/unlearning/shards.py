"""What each shard is trained on."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lightning_graphtrust.errors import require_choice, require_count
from lightning_graphtrust.graph import Graph
from lightning_graphtrust.graph.hashing import hash_ids
from lightning_graphtrust.unlearning.aggregation import AGGREGATES
from lightning_graphtrust.unlearning.repair import REPAIRS, repaired

PARTITIONS = ("hash",)


@dataclass(frozen=True)
class ShardPlan:
    num_shards: int
    partition: str
    repair: str
    aggregate: str
    seed: int

    def __post_init__(self) -> None:
        require_count("num_shards", self.num_shards)
        require_count("seed", self.seed, minimum=0)
        require_choice("partition", self.partition, PARTITIONS)
        require_choice("repair", self.repair, REPAIRS)
        require_choice("aggregate", self.aggregate, AGGREGATES)

    def assign(self, ids: list[str]) -> Tensor:
        """Each node's shard, from its id alone, so that removing one node moves no other."""
        return torch.from_numpy((hash_ids(ids, self.seed, "shard") % self.num_shards).astype(np.int64))

    def training_seed(self, number: int) -> int:
        return int(hash_ids([str(number)], self.seed, "training")[0]) >> 1

    def shards(self, graph: Graph, num_classes: int) -> Iterator[Graph]:
        """Each shard's induced subgraph of training nodes, repaired.

        Nodes and edges are ordered by id, so the bits do not depend on the order of the source's rows. Unlabelled
        training nodes pass messages but leave ``train_mask``.
        """
        rows = sorted(graph.mask("train_mask").nonzero().view(-1).tolist(), key=graph.ids.__getitem__)
        training = graph.subgraph(torch.tensor(rows, dtype=torch.long))
        assignment = self.assign(training.ids)
        training = training.with_nodes(train_mask=training.labelled("train_mask", num_classes)).within(assignment)
        for number in range(self.num_shards):
            yield repaired(training.subgraph(assignment == number), self.repair).sort_edges()

    def class_counts(self, shard: Graph, num_classes: int) -> list[int] | None:
        """The statistic that aggregation needs from a shard, if any."""
        if self.aggregate != "prior":
            return None
        return torch.bincount(shard.labels[shard.mask("train_mask")], minlength=num_classes).tolist()
