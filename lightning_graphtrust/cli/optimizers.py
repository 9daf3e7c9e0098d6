"""``--optimizer`` and ``--lr_scheduler``, in a form that each shard's copy of the module can use for itself."""

from functools import partial
from typing import Any

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.cli import LightningArgumentParser, ReduceLROnPlateau, instantiate_class

from lightning_graphtrust.errors import GraphTrustError, require


def add_optimizer_flags(parser: LightningArgumentParser) -> None:
    parser.add_optimizer_args((torch.optim.Optimizer,))
    parser.add_lr_scheduler_args((torch.optim.lr_scheduler.LRScheduler, ReduceLROnPlateau))


def use_optimizer(module: LightningModule, optimizer: dict[str, Any] | None, scheduler: dict[str, Any] | None) -> None:
    """Each is a ``class_path`` with its ``init_args``. A scheduler alone steers the module's own optimizer.

    LightningCLI would build the optimizer at once, on this module's parameters, which no copy could then train with.
    """
    if optimizer or scheduler:
        vars(module)["configure_optimizers"] = partial(_configure, module, optimizer, scheduler)


def _configure(module: LightningModule, optimizer: dict[str, Any] | None, scheduler: dict[str, Any] | None) -> Any:
    built = _build(module.parameters(), optimizer) if optimizer else type(module).configure_optimizers(module)
    if scheduler is None:
        return built
    require(
        isinstance(built, torch.optim.Optimizer),
        f"{type(module).__name__} has a scheduler or several optimizers. Give --optimizer too, to replace them.",
    )
    steering = _build(built, scheduler)
    monitor = {"monitor": steering.monitor} if isinstance(steering, ReduceLROnPlateau) else {}
    return {"optimizer": built, "lr_scheduler": {"scheduler": steering, **monitor}}


def _build(first: Any, choice: dict[str, Any]) -> Any:
    try:
        return instantiate_class(first, choice)
    except (TypeError, ValueError) as error:
        raise GraphTrustError(f"{choice['class_path']} refused its settings: {error}") from error
