"""Deciding, as training goes on, how a module's per-subgraph gradients may be computed."""

from lightning.pytorch import LightningModule, Trainer
from torch import nn

from lightning_graphtrust.callbacks._base import ranks_of
from lightning_graphtrust.callbacks._privacy_monitors import check_monitors
from lightning_graphtrust.callbacks._privacy_scoring import TrainingNodes
from lightning_graphtrust.callbacks._steps import StepRunner
from lightning_graphtrust.errors import require, warn
from lightning_graphtrust.privacy.population import Population
from lightning_graphtrust.privacy.probe import probe
from lightning_graphtrust.privacy.watch import StateWatch

_CLOCKS = {"current_epoch", "global_step", "fit_loop"}


class Vetting:
    """Made before the module's own hooks have run, and asked after them, so that it sees what they did."""

    def __init__(self, trainer: Trainer, module: LightningModule, loss_reduction: str, single_pass: bool) -> None:
        self._trainer = trainer
        self._module = module
        self._loss_reduction = loss_reduction
        self._single_pass = single_pass
        self._watch = StateWatch(module)
        self._warned: set[str] = set()

    def start(self, population: Population, training_nodes: TrainingNodes) -> None:
        """Refuse what ε would not cover."""
        self._population = population
        self._watch.follow(ranks_of(self._trainer))
        self._watch.check_start(resumed=bool(self._trainer.ckpt_path))
        self._watch.behaviour_changed()
        self._probe()
        check_monitors(self._trainer, self._module, population, training_nodes)
        if any(each._backward_hooks or each._post_accumulate_grad_hooks for each in self._module.parameters()):
            warn("Gradient hooks on parameters, as wandb.watch sets, would see raw gradients. They will not be called.")

    def allows_single_pass(self) -> bool:
        """Before each step. A module that has changed is probed again."""
        self._watch.check_step()
        if self._single_pass and self._watch.behaviour_changed():
            self._probe()
        return self._single_pass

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
        if runner.asked & _CLOCKS:
            obstacle = "the step reads the epoch, so it may later behave unlike it does now"
        if obstacle and self._single_pass:
            warn(f"Private training will run one pass per subgraph, which is exact but slow, because {obstacle}.")
            self._single_pass = False
