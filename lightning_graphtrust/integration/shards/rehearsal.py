"""Training copies of the module on made-up shards, to learn what it needs before any real shard is trained."""

from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.graph.forms import form_of
from lightning_graphtrust.core.graph.generate import lookalike
from lightning_graphtrust.core.hashing import digest
from lightning_graphtrust.errors import GraphTrustError, require, warn
from lightning_graphtrust.integration.job import Job
from lightning_graphtrust.integration.loaders import has_loader
from lightning_graphtrust.integration.packages import Callback
from lightning_graphtrust.integration.shards.learner import ShardLearner
from lightning_graphtrust.integration.shards.steering import monitored, steers_by_hand
from lightning_graphtrust.unlearning.inputs import Shard
from lightning_graphtrust.unlearning.loss_watch import LossWatch
from lightning_graphtrust.unlearning.shards import class_counts


def rehearse(job: Job, learner: ShardLearner, like: Graph) -> bool:
    """Refuse a module that does not learn from its own shard alone, and note in the recipe if validation steers it.

    Returns whether its loss is a cross-entropy over nodes that counts each alike.
    """
    sizes = [3, 4, 5, 6] * 2 if like.is_collection else [48 if like.is_hetero else 24]
    first, second = (lookalike(like, sizes, learner.task, seed) for seed in (1, 2))
    before = _settle_validation(job, learner, first)
    with LossWatch(learner.num_classes) as loss:
        other = _FewSteps(learner).run(second)
    require(
        before == _FewSteps(learner).run(first) or learner.recipe["device"] == "mps",
        "Training twice on one shard gives different weights, so shards would pass on what they saw, or could not "
        "be trained again. Keep all state in the module, not in its class or in global variables, and take random "
        "numbers from the global generators of torch, NumPy or Python.",
    )
    require(
        before != other or before == digest(learner.untrained(0).state_dict()),
        "Training gives the same weights on different shards, so the module does not learn from its shard alone. "
        "Take all data from the batch, not from a global variable.",
    )
    counts = class_counts(second, learner.task)
    return counts is not None and learner.task.level == "node" and loss.is_plain(counts)


def _settle_validation(job: Job, learner: ShardLearner, graph: Graph) -> str:
    """Try it without validation, and add what is then missing. Returns the digest of the weights in the end."""
    trial = _FewSteps(learner)
    can_loop = bool(job.trainer.limit_val_batches) and has_loader(job.trainer, "fit_validation")
    try:
        weights = trial.run(graph)
    except GraphTrustError:
        if not can_loop:
            raise
        weights = None
    loops = can_loop and (weights is None or bool(trial.missing) or steers_by_hand(job.module))
    # Full-batch code often scores the validation nodes in its training step.
    inside = "val_mask" in graph.nodes and graph.level == "node" and bool(trial.unfounded)
    if loops or inside:
        pairs = form_of(job.source("fit_validation").graph).get("pairs") if graph.level == "edge" else None
        learner.recipe["validation"] = {"loop": loops, "inside": inside, "form": {"pairs": pairs} if pairs else {}}
        weights = (trial := _FewSteps(learner)).run(graph)
    if trial.missing:
        warn(f"No shard logs {', '.join(sorted(trial.missing))}, so what monitors that has no effect.")
    assert weights is not None
    return weights


class _FewSteps(Callback):
    """Stops a shard's training early, and notes the monitored metrics that it lacked or could not have known."""

    def __init__(self, learner: ShardLearner) -> None:
        self._learner = learner
        self.missing: set[str] = set()
        self.unfounded: set[str] = set()

    def run(self, graph: Graph) -> str:
        return digest(
            self._learner.fit(Shard(graph), 0, [self], min_epochs=None, min_steps=None, check_val_every_n_epoch=1)
        )

    def on_train_batch_end(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        trainer.should_stop |= trainer.global_step >= 3

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        names, logged = monitored(trainer, self._learner.recipe["steering"]), trainer.callback_metrics
        self.missing = names - logged.keys()
        self.unfounded = {name for name in names - self.missing if "val" in name or not torch.isfinite(logged[name])}
