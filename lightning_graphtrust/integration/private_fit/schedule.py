"""Keeping the size of the training data from the optimizer and its schedulers."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from lightning.pytorch import LightningModule, Trainer

from lightning_graphtrust.core.modules import patched
from lightning_graphtrust.errors import GraphTrustError
from lightning_graphtrust.integration.loaders import replace_loader
from lightning_graphtrust.integration.steps import StepRunner

USE_STEPS = "Size schedules by trainer.estimated_stepping_batches, which under privacy is one step for each epoch."


class OneStepEpoch:
    """What the training loader looks like to ``configure_optimizers``."""

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[None]:
        yield None


class Schedule:
    """Runs the module's ``configure_optimizers`` with a loader of one step, and notes what else it reads."""

    def __init__(self, trainer: Trainer, module: LightningModule) -> None:
        self._trainer, self._module, self._runner = trainer, module, StepRunner(trainer)
        self.undo = ExitStack()
        self.undo.enter_context(patched(module, configure_optimizers=self._configure))

    def data_read(self, steps: int) -> set[str]:
        """What was taken from the DataModule, or would be by a schedule that is a function."""
        with self._without_loaders():
            for config in self._trainer.lr_scheduler_configs:
                for rate in getattr(config.scheduler, "lr_lambdas", ()):
                    rate(0), rate(steps - 1)
        return self._runner.data_read

    def _configure(self) -> Any:
        self.undo.close()
        undo = replace_loader(self._trainer, "fit", OneStepEpoch())
        try:
            with self._without_loaders():
                return self._module.configure_optimizers()
        except AttributeError as error:
            if not isinstance(error.obj, OneStepEpoch):
                raise
            raise GraphTrustError(
                f"configure_optimizers reads the training loader's `{error.name}`, which is private. {USE_STEPS}"
            ) from error
        finally:
            undo()
            self._runner.asked.discard("datamodule.train_dataloader")

    @contextmanager
    def _without_loaders(self) -> Iterator[None]:
        def train_dataloader() -> OneStepEpoch:
            self._runner.asked.add("datamodule.train_dataloader")
            return OneStepEpoch()

        with ExitStack() as undo, self._runner.diverted(self._module):
            for owner in filter(None, (self._module, getattr(self._trainer, "datamodule", None))):
                undo.enter_context(patched(owner, train_dataloader=train_dataloader))
            yield
