"""What a LightningModule keeps to itself."""

from typing import Any

from lightning.pytorch import LightningModule


def initial_hparams(module: LightningModule) -> Any:
    """The hyper-parameters that checkpoints and loggers record. The public property gives only a copy."""
    return module._hparams_initial
