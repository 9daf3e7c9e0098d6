"""A Trainer's loaders. Lightning has no public way to ask for them before a loop starts, or to change them."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Literal

import torch
from lightning.pytorch import LightningModule, Trainer
from torch_geometric.data import Data

from lightning_graphtrust.core.graph import from_data
from lightning_graphtrust.core.provenance import Provenance, provenance_of
from lightning_graphtrust.core.seeding import forked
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


def trains_on_edge_weights(trainer: Trainer) -> bool:
    """By the first graph that our DataModule, a sampler or a loader's data set holds. It draws no batch."""
    datamodule = getattr(trainer, "datamodule", None)
    with suppress(Exception), forked(torch.device("cpu")):  # Any loader may train a model, and a transform may draw.
        graphs = getattr(datamodule, "graphs", None)
        first = graphs[0] if isinstance(graphs, list) else getattr(datamodule, "graph", None)
        if not isinstance(first, Data):
            loader = stage_loaders(trainer, "fit")[0]
            first = loader.data if hasattr(loader, "data") else getattr(loader, "dataset", loader)[0]
        return "edge_weight" in first or ("adj_t" in first and "edge_weight" in from_data(first, cuttable=False).edges)
    return False


def served_provenance(module: LightningModule) -> Provenance | None:
    """That of the one loader through which a Trainer is validating, testing or predicting, if there is one."""
    trainer: Any = module._trainer
    stage = trainer and ("test" * trainer.testing or "predict" * trainer.predicting or "val" * trainer.validating)
    loader = getattr(trainer, f"{stage}_dataloaders") if stage else None
    if isinstance(loader, list | tuple) and len(loader) == 1:
        loader = loader[0]
    return None if loader is None or isinstance(loader, list | tuple | Mapping) else provenance_of(loader)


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
