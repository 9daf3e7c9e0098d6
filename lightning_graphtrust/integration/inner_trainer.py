"""A Trainer for our own use, which takes nothing from the job that it runs in and leaves nothing behind."""

import os
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.utilities import rank_zero_only

from lightning_graphtrust.integration.packages import class_for, package_of
from lightning_graphtrust.integration.trainers import quiet_lightning


@contextmanager
def inner_trainer(
    module: LightningModule, device: torch.device, callbacks: Sequence[Any] = (), **settings: Any
) -> Iterator[Trainer]:
    """A quiet one-device Trainer of the module's Lightning package, to be used inside the block.

    It sees no cluster, no ``PL_*`` variable, no callback that a package has installed and no checkpoint that SLURM
    has left. It counts as rank 0, and its folder is a temporary one. Ctrl-C and SIGTERM reach the caller.

    Args:
        module: What will be trained.
        device: Where.
        callbacks: All the callbacks that it has.
        settings: Further arguments of the Trainer.
    """
    with ExitStack() as undo, quiet_lightning(), _without_lightning_variables():
        warnings.filterwarnings("ignore", category=FutureWarning, module="(pytorch_)?lightning")
        undo.callback(setattr, rank_zero_only, "rank", rank_zero_only.rank)  # type: ignore[attr-defined]
        rank_zero_only.rank = 0  # type: ignore[attr-defined]
        trainer = package_of(module).Trainer(
            accelerator=device.type,
            devices=1 if device.index is None else [device.index],
            plugins=[class_for(module, "plugins.environments.LightningEnvironment")()],
            default_root_dir=undo.enter_context(tempfile.TemporaryDirectory(prefix="graphtrust-")),
            logger=class_for(module, "loggers.logger.DummyLogger")(),
            enable_autolog_hparams=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            **settings,
        )
        trainer.callbacks = list(callbacks)
        try:
            yield trainer
        except SystemExit as stop:  # Lightning answers Ctrl-C by ending the process.
            raise stop.__context__ if isinstance(stop.__context__, KeyboardInterrupt) else stop from None
        if trainer.received_sigterm:  # It came too late for Lightning's own check.
            raise class_for(module, "utilities.exceptions.SIGTERMException")


@contextmanager
def _without_lightning_variables() -> Iterator[None]:
    def take() -> dict[str, str]:
        return {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("PL_")}

    hidden = take()
    try:
        yield
    finally:
        take()  # What a hook's seed_everything has set.
        os.environ.update(hidden)
