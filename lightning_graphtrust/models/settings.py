"""The hyper-parameters that the node and the graph classifier share."""

from collections.abc import Mapping
from typing import Any

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.strategies.launchers import _MultiProcessingLauncher

from lightning_graphtrust.errors import require, require_choice, require_count

_OPTIMIZERS = {"adam": torch.optim.Adam, "sgd": torch.optim.SGD}


def check_settings(settings: Mapping[str, Any]) -> None:
    require_choice("optimizer", settings["optimizer"], _OPTIMIZERS)
    require_count("hidden_channels", settings["hidden_channels"])
    require_count("num_layers", settings["num_layers"])
    require(0 <= settings["dropout"] < 1, f"dropout must be at least 0 and below 1, not {settings['dropout']!r}.")
    require(settings["lr"] > 0, f"lr must be positive, not {settings['lr']!r}.")
    require(settings["weight_decay"] >= 0, f"weight_decay must not be negative, but is {settings['weight_decay']!r}.")


def fill_settings(module: LightningModule, **found: Any) -> Mapping[str, Any]:
    """Set the hyper-parameters that are None to what was found in the data, and return them all."""
    settings: Any = module.hparams
    initial: Any = module._hparams_initial  # What checkpoints and loggers record.
    for name, value in found.items():
        settings[name] = initial[name] = value if settings[name] is None else settings[name]
    require_count("in_channels", settings["in_channels"])
    require_count("num_classes", settings["num_classes"], minimum=2)
    return dict(settings)


def refuse_building_in_workers(module: LightningModule, stage: str) -> None:
    """Shards bring their network home with their store."""
    trainer: Any = module.trainer
    sharded = any(getattr(callback, "role", None) == "unlearning" for callback in trainer.callbacks)
    require(
        stage != "fit" or sharded or not isinstance(trainer.strategy.launcher, _MultiProcessingLauncher),
        "Under ddp_spawn and ddp_fork, a network that the workers build never reaches this module. Set in_channels and "
        'num_classes, or use strategy="ddp".',
    )


def make_optimizer(module: LightningModule) -> torch.optim.Optimizer:
    settings = module.hparams
    return _OPTIMIZERS[settings["optimizer"]](
        module.parameters(), settings["lr"], weight_decay=settings["weight_decay"]
    )
