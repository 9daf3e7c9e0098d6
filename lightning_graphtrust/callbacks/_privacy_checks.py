"""Trainer, module and DataModule settings under which ε would not hold."""

from contextlib import suppress
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import BatchSizeFinder, GradientAccumulationScheduler, LearningRateFinder, Timer
from lightning.pytorch.utilities.model_helpers import is_overridden
from lightning.pytorch.utilities.signature_utils import is_param_in_hook_signature

from lightning_graphtrust.callbacks._base import callbacks_of, optimizes_only
from lightning_graphtrust.core.predictor import Predictor
from lightning_graphtrust.errors import GraphTrustError, require
from lightning_graphtrust.integration.job import Job
from lightning_graphtrust.integration.loaders import source_of


def check_trainer(trainer: Trainer, module: LightningModule) -> None:
    def refuse(condition: object, what: str, why: str) -> None:
        require(not condition, f"Differential privacy cannot be kept with {what}: {why}")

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
    refuse(
        not optimizes_only(trainer, module),
        "an optimizer that holds parameters from outside the module",
        "their gradients cannot be checked. Register them on the module.",
    )
    refuse(
        trainer.accumulate_grad_batches != 1
        or any(isinstance(each, GradientAccumulationScheduler) for each in callbacks_of(trainer)),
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


def refuse_tuners(trainer: Trainer) -> None:
    """Apart from the other checks, because a tuner starts training before they run."""
    require(
        not any(isinstance(callback, LearningRateFinder | BatchSizeFinder) for callback in callbacks_of(trainer)),
        "Differential privacy cannot be kept with a learning-rate or batch-size finder: it tunes on the raw training "
        "loss. Set the value yourself.",
    )


def hide_training_classes(job: Job) -> None:
    """Class names count as public, so undeclared ones must not come from training rows."""
    datamodule: Any = getattr(job.trainer, "datamodule", None)
    if getattr(datamodule, "training_only_classes", None):
        width = None
        with suppress(GraphTrustError):  # The module may be built only now, with the classes that remain.
            width = Predictor.of(job.module, source_of(job.trainer, job.stage).graph, job.logits_fn).task.num_outputs
        if job.stage == "fit" or width != datamodule.num_classes:
            datamodule.hide_training_classes(width)
