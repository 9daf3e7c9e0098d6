"""What a LightningModule keeps to itself."""

from typing import Any

from lightning.pytorch import LightningModule

from lightning_graphtrust.core.ranks import Ranks


def initial_hparams(module: LightningModule) -> Any:
    """The hyper-parameters that checkpoints and loggers record. The public property gives only a copy."""
    return module._hparams_initial


def ranks_of_module(module: LightningModule) -> Ranks:
    """Its Trainer's processes, or one alone. The public property raises if there is no Trainer."""
    return Ranks(module._trainer.global_rank, module._trainer.world_size) if module._trainer else Ranks()
