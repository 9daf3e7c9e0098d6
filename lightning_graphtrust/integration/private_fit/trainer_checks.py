"""Trainer and module settings under which ε would not hold."""

from collections.abc import Iterator

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.utilities.signature_utils import is_param_in_hook_signature

from lightning_graphtrust.integration.packages import is_a, is_overridden
from lightning_graphtrust.integration.trainers import callbacks_of, optimizes_only, planned_steps

NAME = "DifferentialPrivacy"


def trainer_problems(trainer: Trainer, module: LightningModule) -> Iterator[str]:
    optimizer = next(iter(trainer.optimizers), None)
    yield from _refusal(
        not module.automatic_optimization or len(trainer.optimizers) != 1,
        "manual optimisation or anything but one optimizer",
        "gradients could bypass the noise. Return one optimizer and let Lightning step it.",
    )
    yield from _refusal(
        isinstance(optimizer, torch.optim.LBFGS | torch.optim.SparseAdam),
        type(optimizer).__name__,
        "it needs more than one dense gradient per step. Use Adam or SGD.",
    )
    yield from _refusal(
        not optimizes_only(trainer, module),
        "an optimizer that holds parameters from outside the module",
        "their gradients cannot be checked. Register them on the module.",
    )
    yield from _refusal(
        trainer.accumulate_grad_batches != 1
        or any(is_a(each, "callbacks.GradientAccumulationScheduler") for each in callbacks_of(trainer)),
        "gradient accumulation",
        "each batch must be one accounted step. Set accumulate_grad_batches=1.",
    )
    yield from _refusal(
        trainer.precision not in ("32-true", "64-true"),
        f"precision={trainer.precision}",
        "loss scaling and coarse rounding break the clipping bound. Use 32-true.",
    )
    yield from _refusal(
        is_overridden("backward", module) or is_param_in_hook_signature(module.training_step, "dataloader_iter", True),
        "a custom backward or a dataloader_iter step",
        "the callback must see each batch and its one backward pass. Use a plain training_step(batch, batch_idx).",
    )
    yield from _refusal(
        any(is_a(each, "callbacks.Timer") and each.time_remaining() is not None for each in callbacks_of(trainer)),
        "max_time",
        "the number of steps would depend on the size of the data. Use max_epochs.",
    )
    if trainer.reload_dataloaders_every_n_epochs:  # type: ignore[attr-defined]
        yield f"{NAME} reads the graph once. Set reload_dataloaders_every_n_epochs=0."
    planned_steps(trainer, NAME)


def tuner_problems(trainer: Trainer) -> list[str]:
    """Apart from the other checks, because a tuner starts training before they run."""
    return _refusal(
        any(is_a(c, "callbacks.LearningRateFinder", "callbacks.BatchSizeFinder") for c in callbacks_of(trainer)),
        "a learning-rate or batch-size finder",
        "it tunes on the raw training loss. Set the value yourself.",
    )


def _refusal(condition: object, what: str, why: str) -> list[str]:
    return [f"Differential privacy cannot be kept with {what}: {why}"] if condition else []
