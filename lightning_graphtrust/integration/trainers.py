"""Questions to a Trainer."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.strategies import Strategy

from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.errors import Problems, require
from lightning_graphtrust.integration.packages import classes, is_a, is_overridden


def check_strategy(trainer: Trainer, who: str) -> None:
    strategy, problems = trainer.strategy, Problems()
    # DeepSpeed's and others' strategies extend DDP's, and shard or rescale what the guarantees must see whole.
    problems.require(
        is_a(strategy, "strategies.SingleDeviceStrategy") or type(strategy) in classes("strategies.DDPStrategy"),
        f"{who} cannot keep its guarantee under {type(strategy).__name__}, where no process need hold the whole model "
        'and its gradients. Use one device, or strategy="ddp" or "ddp_spawn".',
    )
    problems.require(
        getattr(trainer.precision_plugin, "scaler", None) is None,
        f"{who} cannot keep its guarantee under precision={trainer.precision}, whose loss scaling rescales and skips "
        "steps. Use 32-true.",
    )
    problems.refuse()


def set_up_module(trainer: Trainer, module: LightningModule) -> bool:
    """Give a module its layers and optimizers without the strategy, if that can be done, for a fit that is refused."""
    if is_overridden("configure_model", module):  # It needs the strategy, and its layers may not fit in one process.
        return False
    type(module).setup(module, "fit")  # Past a template's guard, which must stay.
    Strategy.setup_optimizers(trainer.strategy, trainer)
    return True


def ranks_of(trainer: Trainer) -> Ranks:
    """The Trainer's own processes. A one-device Trainer works alone, even inside a larger job."""
    return Ranks(trainer.global_rank, trainer.world_size)


def callbacks_of(trainer: Trainer) -> list[Any]:
    return trainer.callbacks  # type: ignore[attr-defined]


def run_last(trainer: Trainer, last: list[Any]) -> None:
    """From the next hook on, these callbacks run in this order after all others, but for the checkpoints."""
    order = sorted(callbacks_of(trainer), key=lambda each: last.index(each) if each in last else -1)
    trainer.callbacks = sorted(order, key=lambda each: is_a(each, "callbacks.Checkpoint"))  # type: ignore[attr-defined]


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
