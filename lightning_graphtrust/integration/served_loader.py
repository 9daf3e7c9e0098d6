"""The loader behind the batch that a module is being served."""

from collections.abc import Mapping
from typing import Any

from lightning.pytorch import LightningModule

from lightning_graphtrust.core.provenance import Provenance, provenance_of


def served_provenance(module: LightningModule) -> Provenance | None:
    """That of the one loader through which a Trainer is validating, testing or predicting, if there is one."""
    trainer: Any = module._trainer
    stage = trainer and ("test" * trainer.testing or "predict" * trainer.predicting or "val" * trainer.validating)
    loader = getattr(trainer, f"{stage}_dataloaders") if stage else None
    if isinstance(loader, list | tuple) and len(loader) == 1:
        loader = loader[0]
    return None if loader is None or isinstance(loader, list | tuple | Mapping) else provenance_of(loader)
