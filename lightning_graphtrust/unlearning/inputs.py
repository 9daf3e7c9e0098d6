"""What each shard reads of the stored graph.

Shard j trains on part j. It validates on the validation nodes of part k + j, whose ids hash to j. In a heterogeneous
graph it also reads its nodes' neighbours of the other types, wherever they lie.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.graph.container import MASKS, PAIR
from lightning_graphtrust.core.graph.hetero import with_neighbours
from lightning_graphtrust.core.hashing import digest, graph_digest
from lightning_graphtrust.core.task import Task
from lightning_graphtrust.unlearning.repair import repaired
from lightning_graphtrust.unlearning.shards import without_splits
from lightning_graphtrust.unlearning.store.graph import StoredGraph

HELD_OUT = "edge_is_held_out"  # In link prediction, the edge column that marks the validation pairs.


class Shard(NamedTuple):
    """The graph that a shard trains on and, if validation steers its training, the one that it validates on.

    ``among`` is the number of shards.
    """

    training: Graph
    validation: Graph | None = None
    among: int = 1

    def fingerprint(self) -> str:
        own = graph_digest(self.training)
        return own if self.validation is None else digest({own: graph_digest(self.validation)})


@dataclass(frozen=True)
class ShardInputs:
    """Reads the shards of a stored graph.

    Args:
        stored: The graph, with the edits of the present operation.
        task: What is learnt.
        validates: Whether shards have validation data.
        is_hetero: Whether the graph has several types of node.
    """

    stored: StoredGraph
    task: Task
    validates: bool = False
    is_hetero: bool = False

    @property
    def touched(self) -> list[int]:
        """The shards whose input the edits may have changed."""
        k, edits = self.stored.plan.num_shards, self.stored.edits
        if self.is_hetero:
            return list(range(k))
        validating = {j for j in range(k) if self.validates and (k + j in edits.parts or (j, k + j) in edits.borders)}
        return sorted(validating.union(self.stored.touched))

    def read(self, number: int) -> Shard:
        plan, part = self.stored.plan, self.stored.part(number)
        lost = self.stored.lost_neighbours(number) if plan.counts_lost_edges else None
        training = plan.shard(self._widened(_with_pairs_of(part, held_out=False)), self.task, lost)
        if not self.validates:
            return Shard(training, None, plan.num_shards)
        validation = self._validation(number, part)
        if not self.task.labelled(validation, "val", partly=True).any():
            validation = validating_on_itself(training)
        return Shard(training, repaired(validation, plan.repair).sort_edges(), plan.num_shards)

    def _validation(self, number: int, part: Graph) -> Graph:
        if self.task.level == "edge":
            return _with_pairs_of(part, held_out=True)
        graph = self.stored.joined([number, self.stored.plan.num_shards + number])
        if self.task.level == "graph":
            return without_splits(graph.subgraph(graph.mask("val_mask")))
        masks = {f"{split}_mask": self.task.labelled(graph, split, partly=True) for split in ("train", "val")}
        return self._widened(graph.with_nodes(**masks).subgraph(graph.mask("train_mask") | masks["val_mask"]))

    def _widened(self, graph: Graph) -> Graph:
        """With its neighbours of the other types, in the order of their ids."""
        if not self.is_hetero:
            return graph
        whole, rows = self._whole, torch.tensor([self._rows[node] for node in graph.ids], dtype=torch.long)
        own = torch.zeros(whole.num_nodes, dtype=torch.bool).index_fill(0, rows, True)
        others = sorted((with_neighbours(whole, own) & ~own).nonzero().view(-1).tolist(), key=whole.ids.__getitem__)
        widened = whole.subgraph(torch.cat([rows, torch.tensor(others, dtype=torch.long)]))
        blank = torch.zeros(len(others), dtype=torch.bool)
        masks = {name: torch.cat([graph.mask(name), blank]) for name in MASKS if name in graph.nodes}
        return widened.with_nodes(**masks)

    @cached_property
    def _whole(self) -> Graph:
        return self.stored.joined(range(2 * self.stored.plan.num_shards))

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {node: row for row, node in enumerate(self._whole.ids)}


def validating_on_itself(training: Graph) -> Graph:
    """The validation graph of a shard without validation data. Whatever monitors it still needs a figure."""
    return training.with_nodes(val_mask=training.mask("train_mask")) if training.level == "node" else training


def _with_pairs_of(graph: Graph, held_out: bool) -> Graph:
    """With the training pairs alone, or with the validation pairs."""
    if HELD_OUT not in graph.edges:
        return graph
    graph = graph.keep_edges(~graph.edge_tensor(PAIR) | (graph.edges[HELD_OUT] == held_out))
    return replace(graph, edges={name: column for name, column in graph.edges.items() if name != HELD_OUT})
