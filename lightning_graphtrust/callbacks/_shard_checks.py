"""Trainer and module settings under which a request would leave a trace."""

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint, ModelSummary, ProgressBar
from lightning.pytorch.cli import SaveConfigCallback
from lightning.pytorch.utilities.model_helpers import is_overridden

from lightning_graphtrust.callbacks._base import Guarantee, callbacks_of
from lightning_graphtrust.errors import require, warn
from lightning_graphtrust.graph import Graph
from lightning_graphtrust.privacy.mechanism import Mechanism

_SMALL_PRIVATE_SHARD = 500


def check_trainer(trainer: Trainer, module: LightningModule) -> None:
    require(
        not trainer.ckpt_path,
        "A sharded fit cannot start from a checkpoint, whose weights may hold any node. Fit from scratch, or use "
        "ShardedUnlearning.open to go on with a store.",
    )
    for owner in filter(None, (module, getattr(trainer, "datamodule", None))):
        for hook in ("on_before_batch_transfer", "on_after_batch_transfer"):
            require(
                not is_overridden(hook, owner),
                f"{type(owner).__name__}.{hook} would not apply alike to the shards and to the ensemble. "
                "Move that work into the model's forward.",
            )
    ignored = [
        type(callback).__name__
        for callback in callbacks_of(trainer)
        if not isinstance(callback, Guarantee | ProgressBar | ModelSummary | SaveConfigCallback)
        and not (type(callback) is ModelCheckpoint and callback.monitor is None)
    ]
    if ignored:
        warn(
            f"Shards train for a fixed length in Trainers of their own, so these have no effect: {', '.join(ignored)}."
        )


def check_private_shards(mechanism: Mechanism, graph: Graph, num_shards: int) -> None:
    require(
        mechanism.max_epsilon is not None,
        "Privacy with shards needs max_epsilon, because every retraining spends more of a shard's budget. Set it to "
        "the ε that you can never pass (--privacy.max_epsilon); a shard that would pass it is dropped instead.",
    )
    require(
        "node_id" in graph.nodes,
        "Privacy with shards needs stable ids: with row numbers, one more node would move all later ones to other "
        "shards. Set data.node_id.",
    )
    size = int(graph.mask("train_mask").sum()) // num_shards
    if num_shards > 1 and size < _SMALL_PRIVATE_SHARD:
        warn(f"Each private shard has about {size} nodes but takes the full noise. Fewer shards are more accurate.")
