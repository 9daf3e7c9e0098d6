"""What each shard is trained on."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.hashing import hash_ids
from lightning_graphtrust.errors import require, require_choice, require_count
from lightning_graphtrust.unlearning.aggregation import AGGREGATES
from lightning_graphtrust.unlearning.repair import DEGREE_REPAIRS, REPAIRS, repaired, with_leaves

PARTITIONS = ("hash", "gpfb_fast", "gpfb_sr", "random", "blpa", "bekm")
MAX_SHARDS = 10_000
GIVEN = "given"  # In place of a partition, when the caller has assigned the nodes.


@dataclass(frozen=True)
class ShardPlan:
    num_shards: int
    partition: str
    repair: str
    aggregate: str
    seed: int

    def __post_init__(self) -> None:
        require_count("num_shards", self.num_shards)
        require(
            self.num_shards <= MAX_SHARDS,
            f"num_shards must be at most {MAX_SHARDS:,}, not {self.num_shards:,}: each shard is a model of its own, "
            "and every prediction runs them all. 5 to 50 are usual.",
        )
        require_count("seed", self.seed, minimum=0)
        if self.partition != GIVEN:
            require_choice("partition", self.partition, PARTITIONS)
        require_choice("repair", self.repair, REPAIRS)
        require_choice("aggregate", self.aggregate, AGGREGATES)

    @property
    def data_driven(self) -> bool:
        """Whether one node can change the shard of another. Even equal random shards depend on who else is there."""
        return self.partition != "hash"

    @property
    def counts_lost_edges(self) -> bool:
        return self.repair in DEGREE_REPAIRS

    def assign(self, ids: list[str]) -> Tensor:
        """Each node's hash shard, from its id alone, so that removing one node moves no other."""
        return torch.from_numpy((hash_ids(ids, self.seed, "shard") % self.num_shards).astype(np.int64))

    def training_seed(self, number: int) -> int:
        return int(hash_ids([str(number)], self.seed, "training")[0]) >> 1

    def shard(self, induced: Graph, num_classes: int, lost: Tensor | None = None) -> Graph:
        """The input of a shard, from the subgraph of its nodes and the number of neighbours that each has lost.

        Unlabelled training nodes pass messages but leave ``train_mask``.
        """
        graph = induced.with_nodes(train_mask=induced.labelled("train_mask", num_classes))
        if lost is not None:
            graph = with_leaves(graph, lost, self.repair, self.seed)
        return repaired(graph, self.repair).sort_edges()


def by_id(graph: Graph, rows: Tensor) -> Tensor:
    """The rows in the order of snapshot and id, so that no bit depends on the order of the source's rows."""
    rows = torch.tensor(sorted(rows.tolist(), key=graph.ids.__getitem__), dtype=torch.long)
    return rows[graph.tensor("snapshot")[rows].argsort(stable=True)] if "snapshot" in graph.nodes else rows


def class_counts(shard: Graph, num_classes: int) -> list[int]:
    return torch.bincount(shard.labels[shard.mask("train_mask")], minlength=num_classes).tolist()
