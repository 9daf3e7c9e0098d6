"""Trainer and module settings under which a request would leave a trace."""

from typing import Any

from torch import nn
from torch_geometric.nn import CorrectAndSmooth, LabelPropagation

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.graph.container import OF_GRAPH
from lightning_graphtrust.core.graph.forms import form_of
from lightning_graphtrust.errors import Problems, warn
from lightning_graphtrust.integration.job import Job
from lightning_graphtrust.integration.loaders import transfer_hooks
from lightning_graphtrust.integration.packages import is_a
from lightning_graphtrust.integration.shards.steering import steers
from lightning_graphtrust.integration.trainers import callbacks_of
from lightning_graphtrust.unlearning.shards import ShardPlan

_SMALL_PRIVATE_SHARD = 500


def check_fit(job: Job, plan: ShardPlan, problems: Problems) -> None:
    """Add all that can be seen without copying the module."""
    trainer, layers = job.trainer, list(job.module.modules())
    problems.require(
        not trainer.ckpt_path,
        "A sharded fit cannot start from a checkpoint, whose weights may hold any node. Fit from scratch, or use "
        "ShardedUnlearning.open to go on with a store.",
    )
    problems.require(
        not trainer.reload_dataloaders_every_n_epochs,  # type: ignore[attr-defined]
        "ShardedUnlearning reads the graph once. Set reload_dataloaders_every_n_epochs=0.",
    )
    hooks = [f"{type(owner).__name__}.{name}" for name, owner in transfer_hooks(trainer, job.module).items()]
    problems.require(
        not hooks,
        f"{' and '.join(hooks)} would not apply alike to the shards and to the ensemble. "
        "Move that work into the model's forward.",
    )
    problems.require(
        not any(isinstance(layer, nn.SyncBatchNorm) for layer in layers),
        "SyncBatchNorm would mix the statistics of the shards that different processes train. Use plain BatchNorm, "
        "and sync_batchnorm=False.",
    )
    problems.require(
        not any(isinstance(layer, LabelPropagation | CorrectAndSmooth) for layer in layers),
        "Label propagation predicts from the labels of the served graph, which no shard's weights account for. Choose "
        "a model that learns from features.",
    )
    privacy = job.find("privacy")
    others = [each for each in callbacks_of(trainer) if each not in job.guarantees and (privacy or not steers(each))]
    if ignored := [type(each).__name__ for each in others if _matters(each)]:
        warn(f"Shards train in Trainers of their own, so these have no effect: {', '.join(ignored)}.")

    problems.extend(job.source().problems("records"))
    graph = job.source().cuttable()
    problems.extend(plan.problems(graph, job.predictor.task))
    if privacy:
        _check_private(job, privacy, graph, plan, problems)


def _matters(callback: Any) -> bool:
    is_plain_checkpoint = is_a(callback, "callbacks.ModelCheckpoint") and callback.monitor is None
    shows = is_a(callback, "callbacks.ProgressBar", "callbacks.ModelSummary", "cli.SaveConfigCallback")
    return not (is_plain_checkpoint or shows)


def _check_private(job: Job, privacy: Any, graph: Graph, plan: ShardPlan, problems: Problems) -> None:
    problems.require(
        not plan.data_driven,
        f"Under privacy the partition must be hash: with {plan.partition}, one node can change every shard.",
    )
    problems.require(
        not plan.counts_lost_edges,
        f"Under privacy the repair must be self_loop or none: with {plan.repair}, a node changes other shards.",
    )
    problems.require(
        plan.aggregate != "similarity",
        "Similarity weights are computed from the shards' edges without noise. Under privacy, use aggregate=mean.",
    )
    problems.require(
        privacy.mechanism.max_epsilon is not None,
        "Privacy with shards needs max_epsilon, because every retraining spends more of a shard's budget. Set it to "
        "the ε that you can never pass (--privacy.max_epsilon); a shard that would pass it is dropped instead.",
    )
    named = OF_GRAPH + "graph_id" if graph.is_collection else "node_id"
    named = f"{form_of(graph)['labelled']}.node_id" if graph.is_hetero else named
    problems.require(
        named in graph.nodes and not job.source().provenance.numbered,
        "Privacy with shards needs stable ids: with row numbers, one more record would move all later ones to other "
        f"shards. Set data.{named.removeprefix(OF_GRAPH)}.",
    )
    size = int(job.predictor.task.labelled(graph, "train").sum()) // plan.num_shards
    if plan.num_shards > 1 and size < _SMALL_PRIVATE_SHARD and not problems.messages:
        warn(f"Each private shard has about {size} {graph.level}s but takes the full noise. Use fewer shards.")
