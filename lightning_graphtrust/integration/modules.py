"""What a LightningModule keeps to itself."""

from typing import Any

from lightning.pytorch import LightningModule
from torch import nn

from lightning_graphtrust.core.ranks import Ranks


def initial_hparams(module: LightningModule) -> Any:
    """The hyper-parameters that checkpoints and loggers record. The public property gives only a copy."""
    return module._hparams_initial


def ranks_of_module(module: LightningModule) -> Ranks:
    """Its Trainer's processes, or one alone. The public property raises if there is no Trainer."""
    return Ranks(module._trainer.global_rank, module._trainer.world_size) if module._trainer else Ranks()


def allow_tracing(module: nn.Module) -> None:
    """``torch.jit`` reads every attribute, and a LightningModule's ``trainer`` raises if there is none."""
    for part in module.modules():
        if hasattr(part, "_jit_is_scripting"):
            vars(part)["_jit_is_scripting"] = True
