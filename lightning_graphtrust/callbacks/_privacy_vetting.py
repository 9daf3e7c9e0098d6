"""Deciding, as training goes on, how a module's per-subgraph gradients may be computed."""

from lightning.pytorch import LightningModule, Trainer
from torch import nn

from lightning_graphtrust.callbacks._base import ranks_of
from lightning_graphtrust.callbacks._privacy_loggers import filtered_loggers
from lightning_graphtrust.callbacks._privacy_monitors import check_monitors, is_held_out, shareable_metrics
from lightning_graphtrust.callbacks._steps import StepRunner
from lightning_graphtrust.core.withheld import TrainingNodes
from lightning_graphtrust.errors import require, warn
from lightning_graphtrust.privacy.population import Population
from lightning_graphtrust.privacy.probe import probe
from lightning_graphtrust.privacy.watch import StateWatch

_CLOCKS = {"current_epoch", "global_step", "fit_loop"}
_DATA = {"datamodule", "train_dataloader", "val_dataloaders"}


class Vetting:
    """Made before the module's own hooks have run, and asked after them, so that it sees what they did.

    Attributes:
        shareable: The validation metrics that were shown to be free of training data, if any are to be shared.
    """

    def __init__(self, trainer: Trainer, module: LightningModule, loss_reduction: str, single_pass: bool) -> None:
        self._trainer = trainer
        self._module = module
        self._loss_reduction = loss_reduction
        self._single_pass = single_pass
        self._watch = StateWatch(module)
        self._warned: set[str] = set()
        self._started = False
        self.shareable: set[str] | None = None

    def start(self, population: Population, training_nodes: TrainingNodes) -> None:
        """Refuse what ε would not cover."""
        self._population, self._started = population, True
        self._watch.follow(ranks_of(self._trainer))
        self._watch.check_start(resumed=bool(self._trainer.ckpt_path))
        self._watch.behaviour_changed()
        self._probe()
        check_monitors(self._trainer, self._module, population, training_nodes)
        if any(ranks_of(self._trainer).gather(bool(filtered_loggers(self._trainer)))):
            self.shareable = shareable_metrics(self._trainer, self._module, population, training_nodes)
        elif population.unit == "graph" and not is_held_out(self._trainer, population, training_nodes):
            self.shareable = set()  # The report marks such a validation.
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
        if self._started:
            self._watch.check_step()

    def warn_of_logs(self) -> None:
        logged = {result.meta.name for result in self._trainer.fit_loop.epoch_loop._results.values()}
        if new := sorted(logged - self._warned):
            self._warned |= logged
            warn(f"Training logs {', '.join(new)}, which may be outside ε. Keep those logs private.")

    def _probe(self) -> None:
        optimized: set[nn.Parameter] = set(self._trainer.optimizers[0].params)  # type: ignore[attr-defined]
        trained = {name for name, parameter in self._module.named_parameters() if parameter in optimized}
        require(trained, "The optimizer has no trainable parameter.")
        runner = StepRunner(self._trainer)
        obstacle = probe(self._module, runner.training_loss, trained, self._population, self._loss_reduction)
        for name in sorted(runner.asked & _DATA):
            warn(f"The training step reads trainer.{name}. ε holds only if it takes no data or statistic from there.")
        if runner.asked & _CLOCKS:
            obstacle = "the step reads the epoch, so it may later behave unlike it does now"
        if obstacle and self._single_pass:
            warn(f"Private training will run one pass per subgraph, which is exact but slow, because {obstacle}.")
            self._single_pass = False
