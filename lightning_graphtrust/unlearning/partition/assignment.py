"""Choosing each training node's shard by the method that a plan names."""

from collections.abc import Callable, Mapping
from numbers import Integral

import torch
from torch import Tensor

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.graph.forms import without_pairs
from lightning_graphtrust.core.task import Task
from lightning_graphtrust.errors import require
from lightning_graphtrust.unlearning.determinism import cpu_threads
from lightning_graphtrust.unlearning.partition.baselines import bekm, blpa, random_shards
from lightning_graphtrust.unlearning.partition.spectral import gpfb
from lightning_graphtrust.unlearning.shards import ShardPlan, by_id

Assignment = Mapping[str, int]


def partition(graph: Graph, plan: ShardPlan, task: Task, embed: Callable[[Graph, int], Tensor]) -> Assignment:
    """The shard of each training id under a data-driven partition. Only the training subgraph is read.

    An id lies in one shard, however many snapshots hold it. GPFB cuts the union of the snapshots, and shares out the
    newcomers of each snapshot evenly by class.

    Args:
        embed: Trains a model on a graph from a seed, and returns its output for that graph. Only BEKM needs it.
    """
    rows, k, seed = by_id(graph, graph.mask("train_mask").nonzero().view(-1)), plan.num_shards, plan.seed
    if not len(rows):
        return {}
    classes = torch.zeros(graph.num_nodes, dtype=torch.long)
    if task.classifies and task.level == "node":
        classes = torch.where(task.labelled(graph, "train"), task.targets(graph), task.num_outputs)
    if plan.partition != "bekm":  # Without a copy of the features, and without pairs, which may be no edges.
        graph = Graph(without_pairs(graph)[0].edge_index, graph.nodes | {"x": classes})
    training = graph.subgraph(rows)
    units = training.units
    first = units.new_full((int(units.max()) + 1,), len(rows)).scatter_reduce(0, units, torch.arange(len(rows)), "amin")
    with cpu_threads(1):
        if plan.partition == "random":
            shard = random_shards(len(first), k, seed)
        elif plan.partition == "blpa":
            shard = blpa(units[training.edge_index], len(first), k, seed)
        elif plan.partition == "bekm":
            shard = bekm(embed(plan.shard(training, task), plan.training_seed(k))[first], k, seed)
        else:
            strata = _strata(training, task.num_outputs)[first]
            shard = gpfb(units[training.edge_index], strata, k, rotate=plan.partition == "gpfb_sr", seed=seed)
    return dict(zip((training.ids[row] for row in first.tolist()), shard.tolist(), strict=True))


def checked_assignment(assignment: Mapping[int | str, int], num_shards: int) -> Assignment:
    for node, shard in assignment.items():
        require(
            isinstance(shard, Integral) and 0 <= shard < num_shards,
            f"Node {node!r} is assigned to shard {shard!r}, but the shards are numbered 0 to {num_shards - 1}.",
        )
    return {str(node): int(shard) for node, shard in assignment.items()}


def _strata(training: Graph, num_classes: int) -> Tensor:
    """From a graph whose ``x`` is the class."""
    if "snapshot" not in training.nodes:
        return training.x
    return training.tensor("snapshot").unique(return_inverse=True)[1] * (num_classes + 1) + training.x
