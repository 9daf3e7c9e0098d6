"""Deciding, as training goes on, how a module's per-subgraph gradients may be computed."""

from contextlib import suppress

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
from lightning_graphtrust.integration.steps import StepRunner
from lightning_graphtrust.integration.trainers import planned_steps, ranks_of
from lightning_graphtrust.privacy.dp_adam.population import Population
from lightning_graphtrust.privacy.dp_adam.probe import probe
from lightning_graphtrust.privacy.initial_state import DECLARE, InitialState

_CLOCKS = {"current_epoch", "global_step", "fit_loop"}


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
            problems.extend(() if continues else self._watch.doubts())
            steps = planned_steps(trainer, "DifferentialPrivacy")
            for name in sorted(self.schedule.data_read(steps)):
                problems.extend([f"The optimizer or its schedule reads trainer.{name}. {USE_STEPS} {DECLARE}"])
            for name in filter(self._needs, self._watch.new_numbers(public=steps) + population.constants):
                problems.extend(
                    [f"Training reads `{name}`, which may be a count or a statistic of the data. {DECLARE}"]
                )
        problems.refuse()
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

    def _needs(self, name: str) -> bool:
        """Whether training goes otherwise without this attribute of the module or of the batch."""

        def loss(without: str) -> str | None:
            with seeded(0, self._population.device), suppress(Exception):
                module, batch, runner = (
                    perturbed(self._module),
                    self._population.made_up([9]).batch(),
                    StepRunner(self._trainer),
                )
                vars(module).pop(without, None)
                batch.pop(without, None)
                with runner.diverted(module):
                    module.configure_optimizers()
                return f"{runner.training_loss(module, batch):.6g}"
            return None

        return loss(name) != loss("")

    def _probe(self) -> None:
        optimized: set[nn.Parameter] = set(self._trainer.optimizers[0].params)  # type: ignore[attr-defined]
        trained = {name for name, parameter in self._module.named_parameters() if parameter in optimized}
        require(trained, "The optimizer has no trainable parameter.")
        runner = StepRunner(self._trainer)
        obstacle = probe(self._module, runner.training_loss, trained, self._population, self._loss_reduction)
        for name in sorted(runner.data_read):
            require(self._declared, f"The training step reads trainer.{name}, and not only its batch. {DECLARE}")
        if runner.asked & _CLOCKS:
            obstacle = "the step reads the epoch, so it may later behave unlike it does now"
        if obstacle and self._single_pass:
            warn(f"Private training will run one pass per subgraph, which is exact but slow, because {obstacle}.")
            self._single_pass = False
