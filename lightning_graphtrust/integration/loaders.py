"""A Trainer's loaders. Lightning has no public way to ask for them before a loop starts, or to change them."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from lightning.pytorch import LightningModule, Trainer
from torch_geometric.data import Data

from lightning_graphtrust.core.source import GraphSource, read_source
from lightning_graphtrust.integration.packages import is_overridden

Stage = Literal["fit", "fit_validation", "validate", "test", "predict"]


def has_loader(trainer: Trainer, stage: Stage) -> bool:
    return bool(_loop(trainer, stage)._data_source.is_defined())


def stage_loaders(trainer: Trainer, stage: Stage) -> list[Any]:
    """The loaders that a stage will use."""
    loaders = _loop(trainer, stage)._data_source.dataloader() if has_loader(trainer, stage) else []
    return list(loaders) if isinstance(loaders, list | tuple) else [loaders]


def source_of(trainer: Trainer, stage: Stage) -> GraphSource:
    split = "train" if stage == "fit" else "val" if stage in ("fit_validation", "validate") else "test"
    module, datamodule = trainer.lightning_module, getattr(trainer, "datamodule", None)
    return read_source(stage_loaders(trainer, stage), module, datamodule, split)


def validates_by_hook(trainer: Trainer) -> bool:
    """Whether ``validate`` asks a ``val_dataloader`` method for its data, and was not handed a loader."""
    return trainer.validate_loop._data_source.is_module()


def replace_loader(trainer: Trainer, stage: Stage, loader: Any) -> Callable[[], None]:
    """Make a stage run on another loader. Returns the undo, which leaves a loop that has started as it is."""
    loop = _loop(trainer, stage)
    undo = partial(setattr, loop._data_source, "instance", loop._data_source.instance)
    loop._data_source.instance, loop._combined_loader = loader, None
    return undo


def transfer_hooks(trainer: Trainer, module: LightningModule) -> dict[str, Any]:
    """The user's own hooks that a batch passes on its way to the module, in order, each with its owner."""
    owners = [owner for owner in (module, getattr(trainer, "datamodule", None)) if owner is not None]  # The last wins.
    names = ("on_before_batch_transfer", "on_after_batch_transfer")
    return {name: owner for name in names for owner in owners if is_overridden(name, owner)}


def after_hooks(module: LightningModule, batch: Data) -> Any:
    """A copy of the batch as the module's steps would get it."""
    batch = batch.clone()
    for name, owner in transfer_hooks(module.trainer, module).items():
        batch = getattr(owner, name)(batch.to(module.device) if "after" in name else batch, 0)
    return batch


def _loop(trainer: Trainer, stage: Stage) -> Any:
    return trainer.fit_loop.epoch_loop.val_loop if stage == "fit_validation" else getattr(trainer, stage + "_loop")
