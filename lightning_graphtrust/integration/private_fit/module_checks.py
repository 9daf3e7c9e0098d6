"""Deciding, as training goes on, how a module's per-subgraph gradients may be computed."""

import math
from contextlib import suppress
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import nn

from lightning_graphtrust.core.modules import perturbed
from lightning_graphtrust.core.seeding import seeded
from lightning_graphtrust.core.source import GraphSource
from lightning_graphtrust.core.withheld import TrainingNodes
from lightning_graphtrust.errors import Problems, require, warn
from lightning_graphtrust.integration.logger_filter import is_filtered
from lightning_graphtrust.integration.private_fit.monitors import Monitors
from lightning_graphtrust.integration.private_fit.schedule import USE_STEPS, Schedule
from lightning_graphtrust.integration.private_fit.trainer_checks import NAME
from lightning_graphtrust.integration.steps import StepRunner
from lightning_graphtrust.integration.trainers import planned_steps, ranks_of
from lightning_graphtrust.privacy.dp_adam.population import Population
from lightning_graphtrust.privacy.dp_adam.probe import probe
from lightning_graphtrust.privacy.dp_adam.splitting import Draw
from lightning_graphtrust.privacy.initial_state import DECLARE, InitialState, entries_of
from lightning_graphtrust.privacy.pretraining import copied_rows

_CLOCKS = {"current_epoch", "global_step", "fit_loop"}
_SAMPLE = 300
_FEW_STEPS = 20  # A shorter fit is a trial, whose accuracy nobody minds.


class ModuleChecks:
    """Made before the module's own hooks have run, and asked after them, so that it sees what they did."""

    def __init__(
        self, trainer: Trainer, module: LightningModule, loss_reduction: str, single_pass: bool, declared: bool
    ) -> None:
        self._trainer = trainer
        self._module = module
        self._loss_reduction = loss_reduction
        self._single_pass = single_pass
        self._declared = declared
        self._watch = InitialState(module)
        self.schedule = Schedule(trainer, module)
        self._warned: set[str] = set()
        self.monitors: Monitors | None = None

    def start(
        self, population: Population, source: GraphSource, training_nodes: TrainingNodes, continues: bool
    ) -> None:
        """Refuse what ε would not cover. ``continues`` says that the ledger accounts for the present weights."""
        trainer, self._population, problems = self._trainer, population, Problems()
        self._watch.follow(ranks_of(trainer))
        self._watch.check_start(resumed=bool(trainer.ckpt_path))
        self._watch.behaviour_changed()
        self._probe()
        if not self._declared:
            problems.extend(() if continues else self._watch.doubts(self._sample_loss))
            if not continues and (copied := copied_rows(self._module, population.graph.x)):
                problems.extend([f"`{copied}` holds the features of a training node. Draw it at random. {DECLARE}"])
            steps = planned_steps(trainer, NAME)
            for name in sorted(self.schedule.data_read(steps)):
                problems.extend([f"The optimizer or its schedule reads trainer.{name}. {USE_STEPS} {DECLARE}"])
            public = (steps, population.num_classes, population.graph.x.size(-1))
            for name, key in self._watch.new_numbers(public) + [(name, None) for name in population.constants]:
                shown = name if key is None else f"{name.replace('_hparams', 'hparams')}[{key!r}]"
                problems.require(
                    self._trial(name, key) == self._trial("", None),
                    f"Training reads `{shown}`, which may be a count or a statistic of the data. {DECLARE}",
                )
        problems.refuse()
        self._warn_of_settings()
        shares = any(ranks_of(trainer).gather(any(map(is_filtered, trainer.loggers))))
        self.monitors = Monitors(trainer, self._module, population, source, training_nodes, shares)
        if any(each._backward_hooks or each._post_accumulate_grad_hooks for each in self._module.parameters()):
            warn("Gradient hooks on parameters, as wandb.watch sets, would see raw gradients. They will not be called.")

    def allows_single_pass(self) -> bool:
        """Before each step. A module that has changed is probed again."""
        self.check_state()
        if self._single_pass and self._watch.behaviour_changed():
            self._probe()
        return self._single_pass

    def check_state(self) -> None:
        """Also after the last hook of the fit, since what that stores would be saved with the weights."""
        if self.monitors:
            self._watch.check_step()

    def end_step(self) -> set[str] | None:
        """Returns the validation metrics that are safe. None that training logs is among them."""
        assert self.monitors is not None
        logged = {result.meta.name for result in self._trainer.fit_loop.epoch_loop._results.values()}
        if new := sorted(logged - self._warned):
            self._warned |= logged
            warn(f"Training logs {', '.join(new)}, which may be outside ε. Keep local logs as private as the data.")
            self.monitors.distrust(new)
        return self.monitors.safe

    def _warn_of_settings(self) -> None:
        """Name those that suit plain training, and cost much accuracy under noise."""
        optimizer, steps = self._trainer.optimizers[0], planned_steps(self._trainer, NAME)
        rate, decay = (max(group.get(name, 0) for group in optimizer.param_groups) for name in ("lr", "weight_decay"))
        is_adam = "betas" in optimizer.defaults and not self._trainer.lr_scheduler_configs
        suited = 0.2 / math.sqrt(steps)
        hurting = {
            f"dropout of {self._dropout:g} (try 0)": self._dropout >= 0.3,
            f"lr={rate:g} (try {suited:.2g})": is_adam and rate < suited / 3,
            f"weight_decay={decay:g} (try 0)": decay >= 0.005 and not optimizer.defaults.get("decoupled_weight_decay"),
        }
        if steps >= _FEW_STEPS and (found := [setting for setting, hurts in hurting.items() if hurts]):
            warn(f"These settings cost much accuracy under privacy: {', '.join(found)}.")

    def _trial(self, name: str, key: Any) -> str | None:
        """How training goes without this attribute of the module or of the batch, or without one of its entries."""
        runner = StepRunner(self._trainer)
        with seeded(0, self._population.device), suppress(Exception):
            module, batch = perturbed(self._module), self._population.made_up([9]).batch()
            if key is not None:
                (entries_of(vars(module)[name]) or {}).pop(key)
            elif vars(module).pop(name, None) is None and name in batch:
                del batch[name]
            with runner.diverted(module):
                module.configure_optimizers()
            return f"{runner.training_loss(module, batch):.6g}"
        return None

    def _sample_loss(self, module: Any) -> float:
        sample = self._population.cut(
            Draw(torch.arange(0, self._population.size, 1 + self._population.size // _SAMPLE))
        )
        loss = StepRunner(self._trainer).training_loss(module, sample.batch()) if sample.count else None
        return math.nan if loss is None else float(loss)

    def _probe(self) -> None:
        optimized: set[nn.Parameter] = set(self._trainer.optimizers[0].params)  # type: ignore[attr-defined]
        trained = {name for name, parameter in self._module.named_parameters() if parameter in optimized}
        require(trained, "The optimizer has no trainable parameter.")
        runner = StepRunner(self._trainer)
        obstacle, self._dropout = probe(
            self._module,
            runner.training_loss,
            trained,
            self._population,
            self._loss_reduction,
            real=self._single_pass,
        )
        for name in sorted(runner.data_read):
            require(self._declared, f"The training step reads trainer.{name}, and not only its batch. {DECLARE}")
        if runner.asked & _CLOCKS:
            obstacle = "the step reads the epoch, so it may later behave unlike it does now"
        if obstacle and self._single_pass:
            warn(f"Private training will run one pass per subgraph, which is exact but slow, because {obstacle}.")
            self._single_pass = False
