"""What each shard is trained on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.graph.container import MASKS
from lightning_graphtrust.core.hashing import hash_ids
from lightning_graphtrust.core.task import Task
from lightning_graphtrust.errors import require, require_choice, require_count
from lightning_graphtrust.unlearning.aggregation import AGGREGATES
from lightning_graphtrust.unlearning.repair import DEGREE_REPAIRS, REPAIRS, repaired, with_leaves

PARTITIONS = ("hash", "gpfb_fast", "gpfb_sr", "random", "blpa", "bekm")
MAX_SHARDS = 10_000
GIVEN = "given"  # In place of a partition, when the caller has assigned the nodes.


@dataclass(frozen=True)
class ShardPlan:
    """How data is cut into shards, and their predictions joined. The fields are ``ShardedUnlearning``'s arguments.

    >>> ShardPlan(4, "hash", "self_loop", "prior", seed=0).assign(["ann", "bob"]).shape
    torch.Size([2])
    """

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

    def problems(self, graph: Graph, task: Task) -> Iterator[str]:
        """The choices that have no meaning for this data."""
        what = "a heterogeneous graph" if graph.is_hetero else task.name
        is_plain = task.level == "node" and not graph.is_hetero
        if graph.is_collection and self.partition not in ("hash", GIVEN):
            yield f"Shards of whole graphs cut no edge, so partition={self.partition} gains nothing. Use hash."
        elif self.partition == "bekm" and not is_plain:
            yield f"partition=bekm cannot cut {what}. Use hash or gpfb_sr."
        if self.aggregate == "similarity" and not is_plain:
            yield f"aggregate=similarity compares plain graphs, so it does not suit {what}. Use mean."
        if self.counts_lost_edges and not (is_plain and task.kind == "multiclass"):
            yield f"repair={self.repair} adds nodes without a class, which does not suit {what}. Use self_loop."
        elif self.repair in ("zero", "mixup") and graph.x.is_sparse:
            yield f"repair={self.repair} needs dense features. Use mirror or self_loop."
        elif self.repair == "mixup" and not graph.x.is_floating_point():
            yield f"The mixup repair scales features, but `x` is {graph.x.dtype}. Use the mirror repair."

    def suited(self, task: Task, corrects_prior: bool) -> "ShardPlan":
        """Without the defaults that do not apply. Whole graphs lose no edge, and a loop could be taken for a link."""
        aggregate = "mean" if self.aggregate == "prior" and not corrects_prior else self.aggregate
        return replace(self, aggregate=aggregate, repair=self.repair if task.level == "node" else "none")

    def shard(self, induced: Graph, task: Task, lost: Tensor | None = None) -> Graph:
        """The input of a shard, from the subgraph of its nodes and the number of neighbours that each has lost.

        Unlabelled training nodes pass messages but leave ``train_mask``.
        """
        graph = without_splits(induced) if induced.is_collection else induced
        if task.level == "node":
            graph = graph.with_nodes(train_mask=task.labelled(graph, "train", partly=True))
        if lost is not None:
            graph = with_leaves(graph, lost, self.repair, self.seed)
        return repaired(graph, self.repair).sort_edges()


ONE_SHARD = ShardPlan(1, "hash", "none", "mean", 0)  # The plan of a method without shards.


def by_id(graph: Graph, rows: Tensor) -> Tensor:
    """The rows in the order of snapshot and id, so that no bit depends on the order of the source's rows."""
    rows = torch.tensor(sorted(rows.tolist(), key=graph.ids.__getitem__), dtype=torch.long)
    return rows[graph.tensor("snapshot")[rows].argsort(stable=True)] if "snapshot" in graph.nodes else rows


def without_splits(collection: Graph) -> Graph:
    """Stored graphs as their loader gave them: numbered from 0, and without the masks that say which loader."""
    return collection.without(*MASKS).copy()


def class_counts(shard: Graph, task: Task) -> list[int] | None:
    """Of the training nodes or graphs, if they have classes."""
    if not task.classifies or task.level == "edge":
        return None
    return torch.bincount(task.targets(shard)[task.labelled(shard, "train")], minlength=task.num_outputs).tolist()
