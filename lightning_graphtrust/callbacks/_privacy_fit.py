"""Making a Trainer's steps private, for the length of one fit."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch_geometric.data import Batch

from lightning_graphtrust.callbacks._base import augmenter, ranks_of
from lightning_graphtrust.callbacks._privacy_data import TrainingData
from lightning_graphtrust.callbacks._privacy_vetting import Vetting
from lightning_graphtrust.callbacks._steps import StepRunner
from lightning_graphtrust.core.task import Task
from lightning_graphtrust.errors import GraphTrustError, require
from lightning_graphtrust.privacy.clipping import Gradients
from lightning_graphtrust.privacy.mechanism import Mechanism
from lightning_graphtrust.privacy.optimizer import PrivateOptimizer
from lightning_graphtrust.privacy.population import Population
from lightning_graphtrust.privacy.splitting import sensitivity
from lightning_graphtrust.privacy.step import PrivateStep


class PrivateFit:
    """Made in ``setup``, before the module's own hooks have run."""

    def __init__(
        self,
        trainer: Trainer,
        module: LightningModule,
        mechanism: Mechanism,
        single_pass: bool,
        declared: bool,
    ) -> None:
        self._trainer, self._module, self._mechanism = trainer, module, mechanism
        self.vetting = Vetting(trainer, module, mechanism.loss_reduction, single_pass, declared)
        self._configuring = ExitStack()
        self._configuring.enter_context(self.vetting.schedule.installed())
        self._population: Population | None = None
        self._step: PrivateStep | None = None
        # The number of batches would tell the size of the data. Set now, so that schedulers plan for the right length.
        self._limit = trainer.limit_train_batches
        trainer.limit_train_batches = 1 if self._limit else 0

    def start(self, z: float, account: Callable[[], None], task: Task | None) -> None:
        """Take over the loader and the optimizer. ``account`` is called before each update of the weights."""
        trainer, mechanism = self._trainer, self._mechanism
        self._configuring.close()
        self.data = TrainingData(trainer, self._module, mechanism, task)
        self.data.install()
        self._augment = certificate.certifier.augment if (certificate := augmenter(trainer)) else None
        self._optimizer = PrivateOptimizer(
            trainer.optimizers[0],
            self._clipped_sum,
            noise_multiplier=sensitivity(mechanism.num_splits) * z,
            clip_norm=mechanism.clip_norm,
            denominator=mechanism.divisor,
            ranks=ranks_of(trainer),
        )
        # Opacus' own hook would record the optimizer's multiplier, which includes the sensitivity, and understate ε.
        self._optimizer.attach_step_hook(lambda _: account())
        trainer.strategy.optimizers = [self._optimizer]

    @contextmanager
    def step(self, batch: Any, continues: Callable[[], bool]) -> Iterator[None]:
        """Inside, ``batch`` holds this process's subgraphs of a secret draw, and the optimizer may step once."""
        trainer, module = self._trainer, self._module
        require(
            trainer.optimizers == [self._optimizer] and trainer.accumulate_grad_batches == 1,
            "The optimizer or gradient accumulation changed during private training, which ε would not cover.",
        )
        if self._population is None:
            self._population = self.data.population(batch)
            self.vetting.start(self._population, self.data.training_nodes, continues())
        with ExitStack() as undo:
            if isinstance(trainer.strategy.model, DistributedDataParallel):  # The optimizer adds up the clipped sums.
                undo.enter_context(trainer.strategy.model.no_sync())
            self._step = PrivateStep(
                module,
                self._optimizer.params,
                self._population,
                self._mechanism,
                partial(StepRunner(trainer).training_loss, module),
                self.vetting.allows_single_pass(),
                self._augment,
                ranks_of(trainer),
            )
            undo.callback(self._step.close)
            undo.callback(setattr, self, "_step", None)
            undo.enter_context(_holding(batch, self._step.batch))
            yield

    def end_pass(self) -> None:
        """Hooks that log gradient norms find zeros, and not the raw gradients."""
        if self._step is not None:
            self._step.end_pass()
        self._module.zero_grad(set_to_none=False)
        for parameter in self._optimizer.params:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)

    def close(self) -> None:
        self._configuring.close()
        self._trainer.limit_train_batches = self._limit

    def _clipped_sum(self, parameters: list[nn.Parameter]) -> Gradients:
        step, self._step = self._step, None
        if step is None:
            raise GraphTrustError("The optimizer was stepped twice on one secret draw, which ε would not cover.")
        return step.clipped_sum(parameters)


@contextmanager
def _holding(batch: Batch, other: Batch) -> Iterator[None]:
    """Hooks cannot replace a batch, so it borrows the other's storage, with the sizes that PyG keeps there."""
    own, vars(batch)["_store"] = batch._store, other._store
    try:
        yield
    finally:
        vars(batch)["_store"] = own
