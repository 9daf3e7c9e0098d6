"""Questions to a Trainer."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from lightning.pytorch import LightningModule, Trainer

from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.errors import require
from lightning_graphtrust.integration.packages import classes, is_a


def check_strategy(trainer: Trainer, who: str) -> None:
    strategy = trainer.strategy
    # DeepSpeed's and others' strategies extend DDP's, and shard or rescale what the guarantees must see whole.
    require(
        is_a(strategy, "strategies.SingleDeviceStrategy") or type(strategy) in classes("strategies.DDPStrategy"),
        f"{who} cannot keep its guarantee under {type(strategy).__name__}, where no process need hold the whole model "
        'and its gradients. Use one device, or strategy="ddp" or "ddp_spawn".',
    )
    require(
        getattr(trainer.precision_plugin, "scaler", None) is None,
        f"{who} cannot keep its guarantee under precision={trainer.precision}, whose loss scaling rescales and skips "
        "steps. Use 32-true.",
    )


def ranks_of(trainer: Trainer) -> Ranks:
    """The Trainer's own processes. A one-device Trainer works alone, even inside a larger job."""
    return Ranks(trainer.global_rank, trainer.world_size)


def callbacks_of(trainer: Trainer) -> list[Any]:
    return trainer.callbacks  # type: ignore[attr-defined]


def planned_steps(trainer: Trainer, who: str) -> int:
    """The length of training. One whole graph is one batch, so an epoch is a step."""
    limits = [limit for limit in (trainer.max_epochs, trainer.max_steps) if limit is not None and limit >= 0]
    require(limits, f"{who} needs the number of steps in advance. Set max_epochs or max_steps on the Trainer.")
    require(min(limits) > 0 and trainer.limit_train_batches != 0, f"The Trainer is set to take no step with {who}.")
    return min(limits)


def optimizes_only(trainer: Trainer, module: LightningModule) -> bool:
    """Whether every parameter that the Trainer's optimizers hold is the module's own."""
    own = set(module.parameters())
    groups = (group for optimizer in trainer.optimizers for group in optimizer.param_groups)
    return all(parameter in own for group in groups for parameter in group["params"])


def log_metrics(trainer: Trainer, metrics: dict[str, float]) -> None:
    for logger in trainer.loggers:
        logger.log_metrics(metrics, step=trainer.global_step)


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Without a Trainer's greetings, and its advice on settings that the user did not choose."""
    with ExitStack() as undo, warnings.catch_warnings():
        for category in classes("utilities.warnings.PossibleUserWarning"):
            warnings.simplefilter("ignore", category)
        for name in ("lightning.pytorch", "lightning.fabric", "pytorch_lightning", "lightning_fabric"):
            logger = logging.getLogger(name)
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.WARNING)
        yield
