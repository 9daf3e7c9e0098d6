"""Trainer and module settings under which a request would leave a trace."""

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint, ModelSummary, ProgressBar
from lightning.pytorch.cli import SaveConfigCallback
from torch import nn
from torch_geometric.nn import CorrectAndSmooth, LabelPropagation

from lightning_graphtrust.callbacks._base import Guarantee, augmenter, callbacks_of, certificates, find
from lightning_graphtrust.callbacks._privacy_checks import check_trainer as check_private_trainer
from lightning_graphtrust.callbacks._privacy_scoring import TrainingNodes
from lightning_graphtrust.callbacks.report import TrustReport
from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.data.loaders import origin_of
from lightning_graphtrust.errors import require, warn
from lightning_graphtrust.models.loaders import stage_loaders, transfer_hooks
from lightning_graphtrust.privacy.mechanism import Mechanism
from lightning_graphtrust.unlearning.shards import ShardPlan

_SMALL_PRIVATE_SHARD = 500


def check_trainer(trainer: Trainer, module: LightningModule) -> None:
    require(
        not trainer.ckpt_path,
        "A sharded fit cannot start from a checkpoint, whose weights may hold any node. Fit from scratch, or use "
        "ShardedUnlearning.open to go on with a store.",
    )
    require(
        not getattr(module, "graph_level", False),
        "ShardedUnlearning forgets nodes of one graph. It cannot shard a collection with one label per graph.",
    )
    hooks = [f"{type(owner).__name__}.{name}" for name, owner in transfer_hooks(trainer, module).items()]
    require(
        not hooks,
        f"{' and '.join(hooks)} would not apply alike to the shards and to the ensemble. "
        "Move that work into the model's forward.",
    )
    require(
        not any(isinstance(layer, nn.SyncBatchNorm) for layer in module.modules()),
        "SyncBatchNorm would mix the statistics of the shards that different processes train. Use plain BatchNorm, "
        "and sync_batchnorm=False.",
    )
    require(
        not any(isinstance(layer, LabelPropagation | CorrectAndSmooth) for layer in module.modules()),
        "Label propagation predicts from the labels of the served graph, which no shard's weights account for. Choose "
        "a model that learns from features.",
    )
    ignored = [
        type(callback).__name__
        for callback in callbacks_of(trainer)
        if not isinstance(callback, Guarantee | TrustReport | ProgressBar | ModelSummary | SaveConfigCallback)
        and not (type(callback) is ModelCheckpoint and callback.monitor is None)
    ]
    if ignored:
        warn(
            f"Shards train for a fixed length in Trainers of their own, so these have no effect: {', '.join(ignored)}."
        )


def check_guarantees(trainer: Trainer, module: LightningModule, graph: Graph, plan: ShardPlan) -> None:
    """The other callbacks' own checks may come later in the list, which would be after the training."""
    require(
        plan.repair != "mixup" or graph.x.is_floating_point(),
        f"The mixup repair scales features, but `x` is {graph.x.dtype}. Use the mirror repair.",
    )
    augmenter(trainer)
    for certificate in certificates(trainer):
        certificate.on_fit_start(trainer, module)
    if privacy := find(trainer, "privacy"):
        check_private_trainer(trainer, module)
        require(privacy.result is None, "This DifferentialPrivacy has been used before. Shards need a new one.")
        origin = origin_of(stage_loaders(trainer, "fit")[0])
        _check_private_shards(privacy._mechanism, graph, plan, numbered=bool(origin and origin.numbered))
        privacy._training_nodes = TrainingNodes.of(graph)


def _check_private_shards(mechanism: Mechanism, graph: Graph, plan: ShardPlan, numbered: bool) -> None:
    require(
        not plan.data_driven,
        f"Under privacy the partition must be hash: with {plan.partition}, one node can change every shard.",
    )
    require(
        not plan.counts_lost_edges,
        f"Under privacy the repair must be self_loop or none: with {plan.repair}, a node changes other shards.",
    )
    require(
        plan.aggregate != "similarity",
        "Similarity weights are computed from the shards' edges without noise. Under privacy, use aggregate=mean.",
    )
    require(
        mechanism.max_epsilon is not None,
        "Privacy with shards needs max_epsilon, because every retraining spends more of a shard's budget. Set it to "
        "the ε that you can never pass (--privacy.max_epsilon); a shard that would pass it is dropped instead.",
    )
    require(
        "node_id" in graph.nodes and not numbered,
        "Privacy with shards needs stable ids: with row numbers, one more node would move all later ones to other "
        "shards. Set data.node_id.",
    )
    size = int(graph.mask("train_mask").sum()) // plan.num_shards
    if plan.num_shards > 1 and size < _SMALL_PRIVATE_SHARD:
        warn(f"Each private shard has about {size} nodes but takes the full noise. Fewer shards are more accurate.")
