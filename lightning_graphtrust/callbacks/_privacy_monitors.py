"""A metric that steers stopping, checkpoints or the learning rate must be computed without training nodes."""

import torch
from lightning.pytorch import LightningModule, Trainer
from torch.optim.lr_scheduler import ReduceLROnPlateau
from torch_geometric.data import Data

from lightning_graphtrust.callbacks._base import callbacks_of
from lightning_graphtrust.callbacks._steps import StepRunner
from lightning_graphtrust.errors import GraphTrustError, require
from lightning_graphtrust.graph import Graph
from lightning_graphtrust.graph.generate import lookalike
from lightning_graphtrust.graph.modules import attributes, clone, perturbed
from lightning_graphtrust.graph.seeding import seeded
from lightning_graphtrust.graph.transforms import refuse_global_transforms
from lightning_graphtrust.models.loaders import only_graph, stage_loaders

_PUBLIC_METRICS = ("epoch", "step")


def check_monitors(trainer: Trainer, module: LightningModule, like: Graph, num_classes: int) -> None:
    configs = trainer.lr_scheduler_configs
    for name, value in attributes(module):
        require(
            not isinstance(value, ReduceLROnPlateau) or any(value is config.scheduler for config in configs),
            f"`{name}` is stepped by hand, perhaps on a metric of the training nodes. Return it from "
            "configure_optimizers with a validation metric to monitor.",
        )
    watched = [(type(each).__name__, getattr(each, "monitor", None)) for each in callbacks_of(trainer)]
    watched += [(type(config.scheduler).__name__, config.monitor) for config in configs if config.reduce_on_plateau]
    monitors = {metric: who for who, metric in watched if isinstance(metric, str) and metric not in _PUBLIC_METRICS}
    if not monitors:
        return
    safe = _safe_metrics(trainer, module, like, num_classes)
    for metric, who in monitors.items():
        require(
            metric in safe or metric.removesuffix("_epoch") in safe,
            f"{who} monitors `{metric}`, which would let training nodes steer the weights outside ε. Monitor a metric "
            "that validation computes from its batch alone, on a graph with a train_mask so that the training nodes "
            f"can be removed. Such metrics here: {', '.join(sorted(safe)) or 'none'}.",
        )


def can_drop_training_nodes(batch: object) -> bool:
    return isinstance(batch, Data) and "train_mask" in batch and getattr(batch, "num_graphs", 1) == 1


def _safe_metrics(trainer: Trainer, module: LightningModule, like: Graph, num_classes: int) -> set[str]:
    """The metrics that change with the validation batch, and not with an earlier training step."""
    loaders = stage_loaders(trainer, "fit_validation")
    if not can_drop_training_nodes(only_graph(loaders)):
        return set()
    refuse_global_transforms(loaders[0])

    def validate(copy: LightningModule, size: int) -> dict[str, str]:
        graph = lookalike(like, [size], num_classes, seed=size)
        everyone = graph.mask("train_mask")
        graph = graph.with_nodes(train_mask=~everyone, val_mask=everyone)
        with seeded(0, like.x.device), torch.no_grad():
            metrics = StepRunner(trainer).validation_metrics(clone(copy).eval(), graph)
        return {name: f"{value:.6g}" for name, value in metrics.items()}

    reads_batch, reads_training = set(), set()
    try:
        for seed in range(3):  # With one set of weights, a coarse metric may tie by chance.
            with seeded(seed, like.x.device):
                copy, training = perturbed(module), StepRunner(trainer)
                first, other = validate(copy, 37), validate(copy, 53)
                training.training_loss(copy.train(), lookalike(like, [41], num_classes))
                after_training = validate(copy, 37)
            reads_batch |= {name for name in first if first[name] != other.get(name)}
            reads_training |= {name for name in first if first[name] != after_training.get(name)}.union(training.logged)
    except Exception as error:
        raise GraphTrustError(
            f"Validation failed on a made-up graph without training nodes ({type(error).__name__}: {error}), so it "
            "cannot steer private training. Let validation_step score only the val_mask of its batch."
        ) from error
    return reads_batch - reads_training
