"""What the terminal shows while a command runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from typing_extensions import override

from lightning_graphtrust.cli.messages import plain_warnings
from lightning_graphtrust.core.progress import progress_bar
from lightning_graphtrust.errors import GraphTrustError
from lightning_graphtrust.integration.trainers import quiet_lightning


@contextmanager
def tidy_output() -> Iterator[None]:
    """Plain warnings, a quiet Lightning, and its refusals as ours."""
    with quiet_lightning(), plain_warnings():
        try:
            yield
        except MisconfigurationException as error:
            raise GraphTrustError(str(error)) from error


class EpochProgress(ProgressBar):
    """One bar over the epochs. An epoch is a single batch here, so Lightning's bar per epoch would show nothing."""

    def __init__(self) -> None:
        super().__init__()
        self._bar: Any = None
        self._enabled = True

    @override
    def disable(self) -> None:
        self._enabled = False

    @override
    def enable(self) -> None:
        self._enabled = True

    @override
    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        total = trainer.max_epochs if trainer.max_epochs and trainer.max_epochs > 0 else None
        self._bar = progress_bar("Training", "epoch", self._enabled, total=total, initial=trainer.current_epoch)

    @override
    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._bar.set_postfix(trainer.progress_bar_metrics, refresh=False)
        self._bar.update()

    @override
    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._bar.total = self._bar.n  # A model that is solved in one step has not been cut short.
        self._bar.close()

    @override
    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if self._bar is not None:
            self._bar.close()
