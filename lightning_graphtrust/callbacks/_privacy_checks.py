"""Trainer and module settings under which ε would not hold."""

from collections.abc import Collection

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import GradientAccumulationScheduler, Timer
from lightning.pytorch.utilities.model_helpers import is_overridden
from lightning.pytorch.utilities.signature_utils import is_param_in_hook_signature
from torch_geometric.data import Data

from lightning_graphtrust.callbacks._base import callbacks_of
from lightning_graphtrust.callbacks._steps import StepRunner
from lightning_graphtrust.errors import GraphTrustError, require
from lightning_graphtrust.graph import Graph
from lightning_graphtrust.graph.generate import lookalike
from lightning_graphtrust.graph.modules import clone, refuse_global_transforms
from lightning_graphtrust.models.loaders import only_graph, stage_loaders

_PUBLIC_METRICS = ("epoch", "step")


def check_trainer(trainer: Trainer, module: LightningModule) -> None:
    def refuse(condition: object, what: str, why: str) -> None:
        require(not condition, f"Differential privacy cannot be kept with {what}: {why}")

    def has(kind: type) -> bool:
        return any(isinstance(callback, kind) for callback in callbacks_of(trainer))

    refuse(
        not module.automatic_optimization or len(trainer.optimizers) != 1,
        "manual optimisation or anything but one optimizer",
        "gradients could bypass the noise. Return one optimizer and let Lightning step it.",
    )
    refuse(
        isinstance(trainer.optimizers[0], torch.optim.LBFGS | torch.optim.SparseAdam),
        type(trainer.optimizers[0]).__name__,
        "it needs more than one dense gradient per step. Use Adam or SGD.",
    )
    own = set(module.parameters())
    refuse(
        any(parameter not in own for group in trainer.optimizers[0].param_groups for parameter in group["params"]),
        "an optimizer that holds parameters from outside the module",
        "their gradients cannot be checked. Register them on the module.",
    )
    refuse(
        trainer.accumulate_grad_batches != 1 or has(GradientAccumulationScheduler),
        "gradient accumulation",
        "each batch must be one accounted step. Set accumulate_grad_batches=1.",
    )
    refuse(
        trainer.gradient_clip_val or is_overridden("configure_gradient_clipping", module),
        "gradient_clip_val or configure_gradient_clipping",
        "gradients are clipped per subgraph instead. Remove it and set clip_norm.",
    )
    refuse(
        trainer.precision not in ("32-true", "64-true"),
        f"precision={trainer.precision}",
        "loss scaling and coarse rounding break the clipping bound. Use 32-true.",
    )
    refuse(
        is_overridden("backward", module) or is_param_in_hook_signature(module.training_step, "dataloader_iter", True),
        "a custom backward or a dataloader_iter step",
        "the callback must see each batch and its one backward pass. Use a plain training_step(batch, batch_idx).",
    )
    refuse(
        any(isinstance(each, Timer) and each.time_remaining() is not None for each in callbacks_of(trainer)),
        "max_time",
        "the number of steps would depend on the size of the data. Use max_epochs.",
    )


def check_monitors(trainer: Trainer, module: LightningModule, like: Graph, from_training: Collection[str]) -> None:
    """A metric that steers stopping, checkpoints or the learning rate must be computed without training nodes."""
    watched = [(type(each).__name__, getattr(each, "monitor", None)) for each in callbacks_of(trainer)]
    watched += [(type(c.scheduler).__name__, c.monitor) for c in trainer.lr_scheduler_configs if c.reduce_on_plateau]
    watched = [(who, metric) for who, metric in watched if isinstance(metric, str) and metric not in _PUBLIC_METRICS]
    if not watched:
        return
    safe = _validation_metrics(trainer, module, like) - set(from_training)
    for who, metric in watched:
        require(
            metric in safe,
            f"{who} monitors `{metric}`, which would let training nodes steer the weights outside ε. Under privacy, "
            "monitor a metric that validation alone logs, on a graph that has a train_mask, so that the training "
            f"nodes can be removed from it. Such metrics here: {', '.join(sorted(safe)) or 'none'}.",
        )


def can_drop_training_nodes(batch: object) -> bool:
    return isinstance(batch, Data) and "train_mask" in batch and getattr(batch, "num_graphs", 1) == 1


def _validation_metrics(trainer: Trainer, module: LightningModule, like: Graph) -> set[str]:
    loaders = stage_loaders(trainer, "fit_validation")
    if not can_drop_training_nodes(only_graph(loaders)):
        return set()
    refuse_global_transforms(getattr(getattr(loaders[0], "dataset", None), "transform", None))
    graph, runner = lookalike(like, [12], num_classes=2), StepRunner(trainer)
    everyone = graph.mask("train_mask")
    try:
        with torch.no_grad():
            runner.validate(clone(module).eval(), graph.with_nodes(train_mask=~everyone, val_mask=everyone))
    except Exception as error:
        raise GraphTrustError(
            f"Validation failed on a made-up graph without training nodes ({type(error).__name__}: {error}), so it "
            "cannot steer private training. Let validation_step take all its data from the batch, or monitor nothing."
        ) from error
    return runner.logged
