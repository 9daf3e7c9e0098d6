"""Making a Trainer's steps private, for the length of one fit."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, cast

import torch
from lightning.pytorch.utilities import rank_zero_info
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.nn.parameter import is_lazy

from lightning_graphtrust.core.modules import patched, refuse_hidden_graph
from lightning_graphtrust.core.predictor import Predictor
from lightning_graphtrust.core.withheld import TrainingNodes
from lightning_graphtrust.errors import GraphTrustError, require
from lightning_graphtrust.integration.job import Job
from lightning_graphtrust.integration.private_fit.module_checks import ModuleChecks
from lightning_graphtrust.integration.private_fit.stand_in import StandInLoader
from lightning_graphtrust.integration.private_fit.trainer_checks import NAME
from lightning_graphtrust.integration.steps import StepRunner
from lightning_graphtrust.integration.trainers import planned_steps
from lightning_graphtrust.privacy.budget import Budget, require_covered
from lightning_graphtrust.privacy.dp_adam.clipping import Gradients
from lightning_graphtrust.privacy.dp_adam.mechanism import DPAdam
from lightning_graphtrust.privacy.dp_adam.optimizer import PrivateOptimizer
from lightning_graphtrust.privacy.dp_adam.population import Population
from lightning_graphtrust.privacy.dp_adam.splitting import sensitivity
from lightning_graphtrust.privacy.dp_adam.step import PrivateStep


class PrivateFit:
    """Made in ``setup``, before the module's own hooks have run.

    Args:
        job: The fit.
        budget: That of a DP-Adam mechanism. Each step is charged to it before the weights move.
        single_pass: Whether to take one pass for all subgraphs, where the probe allows it.
        declared: Whether the user has declared that the module's weights and constants are independent of the data.
    """

    def __init__(self, job: Job, budget: Budget, single_pass: bool, declared: bool) -> None:
        mechanism = cast(DPAdam, budget.mechanism)
        self._job, self._budget, self._mechanism, trainer = job, budget, mechanism, job.trainer
        self.checks = ModuleChecks(trainer, job.module, mechanism.loss_reduction, single_pass, declared)
        self._step: PrivateStep | None = None
        # The number of batches would tell the size of the data. Set now, so that schedulers plan for the right length.
        self._limit = trainer.limit_train_batches
        trainer.limit_train_batches = 1 if self._limit else 0

    def start(self, predictor: Predictor | None) -> None:
        """Take over the loader and the optimizer. There is no predictor if the module's scores were not found."""
        job, mechanism, source = self._job, self._mechanism, self._job.source()
        z, task = self._budget.choose_noise(planned_steps(job.trainer, NAME)), predictor.task if predictor else None
        self._augment = next((each.certifier.augment for each in job.augmenters()), None)
        self._population = Population(
            source.cuttable().to(job.module.device), task, mechanism.num_splits == "singleton"
        )
        if source.level == "graph" and len(source.loader) > 1:
            rank_zero_info("Under privacy an epoch is one step, and sample_rate takes the place of the batch size.")
        self._loader = StandInLoader(job, self._population.made_up([2]).batch())
        self._optimizer = PrivateOptimizer(
            job.trainer.optimizers[0],
            self._clipped_sum,
            noise_multiplier=sensitivity(mechanism.num_splits) * z,
            clip_norm=mechanism.clip_norm,
            denominator=mechanism.divisor,
            ranks=job.ranks,
        )
        # Opacus' own hook would record the optimizer's multiplier, which includes the sensitivity, and understate ε.
        self._optimizer.attach_step_hook(self._before_update)
        job.trainer.strategy.optimizers = [self._optimizer]

    def plan(self) -> None:
        """Once a checkpoint has been restored: charge what its run took afterwards, and plan the remaining steps."""
        trainer, budget = self._job.trainer, self._budget
        require_covered(trainer.global_step, budget.taken)
        if trainer.ckpt_path:
            budget.resume(self._job.ranks)
        budget.begin(max(1, planned_steps(trainer, NAME) - trainer.global_step), bool(trainer.ckpt_path))

    def check(self, first_batch: Any, nodes: TrainingNodes, continues: bool) -> None:
        """Once the module's own hooks have run. ``continues`` says that the ledger accounts for the present weights."""
        job, population = self._job, self._population
        self._loader.check_first(first_batch)
        rows = job.source().graph.num_nodes if population.unit == "node" else None
        refuse_hidden_graph(job.module, rows, f"{population.unit}s would influence each other's gradients")
        if any(map(is_lazy, job.module.parameters())):  # A first step gives lazy layers their shapes.
            StepRunner(job.trainer).training_loss(job.module, population.made_up([6]).batch())
        self.checks.start(population, job.source(), nodes, continues)

    @contextmanager
    def step(self, batch: Any) -> Iterator[None]:
        """Inside, ``batch`` holds this process's subgraphs of a secret draw, and the optimizer may step once."""
        trainer, module = self._job.trainer, self._job.module
        require(
            trainer.optimizers == [self._optimizer] and trainer.accumulate_grad_batches == 1,
            "The optimizer or gradient accumulation changed during private training, which ε would not cover.",
        )
        with ExitStack() as undo:
            if isinstance(trainer.strategy.model, DistributedDataParallel):  # The optimizer adds up the clipped sums.
                undo.enter_context(trainer.strategy.model.no_sync())
            self._step = PrivateStep(
                module,
                self._optimizer.params,
                self._population,
                self._mechanism,
                partial(StepRunner(trainer).training_loss, module),
                self.checks.allows_single_pass(),
                self._augment,
                self._job.ranks,
            )
            undo.callback(self._step.close)
            undo.callback(setattr, self, "_step", None)
            # Hooks cannot replace a batch, so it borrows the other's storage, with the sizes that PyG keeps there.
            undo.enter_context(patched(batch, **vars(self._step.batch)))
            yield

    def end_pass(self) -> None:
        """Hooks that log gradient norms find zeros, and not the raw gradients."""
        if self._step is not None:
            self._step.end_pass()
        self._job.module.zero_grad(set_to_none=False)
        for parameter in self._optimizer.params:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)

    def close(self) -> None:
        self.checks.schedule.undo.close()
        self._job.trainer.limit_train_batches = self._limit

    def _before_update(self, optimizer: Any) -> None:
        """Lightning's own gradient clipping has met only zeros. Here it acts on the noised gradient."""
        trainer = self._job.trainer
        self._budget.spend(journals=trainer.is_global_zero)
        algorithm = trainer.gradient_clip_algorithm
        self._job.module.configure_gradient_clipping(optimizer, trainer.gradient_clip_val, algorithm)

    def _clipped_sum(self, parameters: list[nn.Parameter]) -> Gradients:
        step, self._step = self._step, None
        if step is None:
            raise GraphTrustError("The optimizer was stepped twice on one secret draw, which ε would not cover.")
        return step.clipped_sum(parameters)
