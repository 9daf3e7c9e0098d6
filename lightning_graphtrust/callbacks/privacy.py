"""The callback for node-level differential privacy."""

from functools import partial
from typing import Any, Literal

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.loggers.logger import DummyLogger
from torch import nn
from typing_extensions import override

from lightning_graphtrust.callbacks._base import (
    Guarantee,
    callbacks_of,
    find,
    log_metrics,
    planned_steps,
    training_graph,
)
from lightning_graphtrust.callbacks._privacy_checks import check_trainer, refuse_tuners
from lightning_graphtrust.callbacks._privacy_monitors import can_drop_training_nodes
from lightning_graphtrust.callbacks._privacy_vetting import Vetting
from lightning_graphtrust.callbacks._steps import StepRunner
from lightning_graphtrust.errors import GraphTrustError, require, require_choice, warn
from lightning_graphtrust.graph import Graph, from_data, overwrite
from lightning_graphtrust.graph.hashing import graph_digest
from lightning_graphtrust.models.adapter import LogitsFn
from lightning_graphtrust.models.scoring import NodeScorer
from lightning_graphtrust.privacy.accounting import Ledger
from lightning_graphtrust.privacy.clipping import Gradients
from lightning_graphtrust.privacy.mechanism import Mechanism
from lightning_graphtrust.privacy.optimizer import PrivateOptimizer
from lightning_graphtrust.privacy.result import PrivacyResult
from lightning_graphtrust.privacy.splitting import sensitivity
from lightning_graphtrust.privacy.step import PrivateStep

_NAME = "DifferentialPrivacy"
_STATE_FORMAT = 1
_LOGGED_POINTS = 10  # Each costs a run of the accountant.


class DifferentialPrivacy(Guarantee):
    """Trains with (ε, δ)-differential privacy for each training node, with its features, label and edges.

    Each step cuts the training nodes into secret subgraphs, clips each subgraph's gradient, and adds Gaussian noise
    before the module's own optimizer sees the sum. Validation runs without the training nodes.

    Args:
        epsilon: The ε to spend over the Trainer's max_epochs or max_steps. Give this or noise_multiplier.
        delta: The δ of the guarantee. Keep it well below one over the number of training nodes.
        noise_multiplier: The noise's standard deviation, in units of the sensitivity.
        max_epsilon: The ε that is never passed, over resumed fits and retrained shards. Shards require it.
        clip_norm: The bound on each subgraph's gradient norm.
        num_splits: The number of random subgraphs, or singleton for one node each, which is the most accurate.
        sample_rate: The probability that a node takes part in a step.
        loss_reduction: Whether the module's loss is a mean or a sum over nodes.
        denominator: The public constant that divides the noisy sum. By default 1 for a summed loss, and otherwise
            num_splits, or 1000 * sample_rate for singletons.
        gradients: auto uses the single pass if it agrees with the loop on made-up graphs. loop always runs one pass
            per subgraph.
        logits_fn: A function (module, data) that returns the logits, if the module's forward does not.
    """

    role = "privacy"

    def __init__(
        self,
        epsilon: float | None = None,
        delta: float = 1e-5,
        noise_multiplier: float | None = None,
        max_epsilon: float | None = None,
        clip_norm: float = 1.0,
        num_splits: int | Literal["singleton"] = "singleton",
        sample_rate: float = 1.0,
        loss_reduction: Literal["mean", "sum"] = "mean",
        *,
        denominator: float | None = None,
        gradients: Literal["auto", "loop"] = "auto",
        logits_fn: LogitsFn | None = None,
    ) -> None:
        super().__init__(logits_fn)
        require_choice("gradients", gradients, ("auto", "loop"))
        self._mechanism = Mechanism(
            epsilon,
            delta,
            noise_multiplier,
            max_epsilon,
            clip_norm,
            num_splits,
            sample_rate,
            loss_reduction,
            denominator,
        )
        self._gradients = gradients
        self._ledger = Ledger()
        self._units: Graph | None = None
        self._step: PrivateStep | None = None

    @property
    def result(self) -> PrivacyResult | None:
        """The privacy spent so far, or None before the first step."""
        return self._mechanism.result(self._ledger) if self._ledger.steps else None

    @override
    def state_dict(self) -> dict[str, Any]:
        return {"format": _STATE_FORMAT, "ledger": self._ledger.to_list()}

    @override
    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        require(state_dict.get("format") == _STATE_FORMAT, "This privacy ledger needs a newer lightning_graphtrust.")
        self._record(Ledger.from_list(state_dict["ledger"]))

    @override
    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        if isinstance(pl_module, NodeScorer):
            pl_module.private = True
        if stage == "fit":
            refuse_tuners(trainer)
            self._vetting = Vetting(trainer, pl_module, self._mechanism.loss_reduction, self._gradients == "auto")
        # Run after the other callbacks, so that none of them can change a batch once it is cut.
        order = sorted(callbacks_of(trainer), key=lambda each: (isinstance(each, Checkpoint), each is self))
        trainer.callbacks = order  # type: ignore[attr-defined]

    @override
    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        check_trainer(trainer, pl_module)
        if find(trainer, "unlearning"):
            return  # Each shard trains under a callback of its own.
        self._planned = planned_steps(trainer, _NAME)
        self._graph: Graph | None = training_graph(trainer, _NAME).to(pl_module.device)
        if not self._ledger.steps and any(parameter.grad is not None for parameter in pl_module.parameters()):
            warn("This module has been trained before. ε covers only the steps from here on.")

        mechanism = self._mechanism
        resumed = self._ledger.steps and mechanism.noise_multiplier is None
        z = self._ledger.history[-1][0] if resumed else mechanism.noise_for(self._planned)
        self._optimizer = PrivateOptimizer(
            trainer.optimizers[0],
            self._clipped_sum,
            noise_multiplier=sensitivity(mechanism.num_splits) * z,
            clip_norm=mechanism.clip_norm,
            denominator=mechanism.divisor,
        )
        self._optimizer.attach_step_hook(self._account)
        trainer.strategy.optimizers = [self._optimizer]
        self._z = z

    @override
    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        require(
            trainer.global_step <= self._ledger.steps,
            f"The weights have had {trainer.global_step} steps, but the privacy ledger records {self._ledger.steps}, "
            "so no ε can cover them. Train privately from the start.",
        )
        if trainer.ckpt_path:
            warn("ε counts the steps in this checkpoint. If the earlier run went on after it, those steps spent more.")
        wanted = max(1, self._planned - trainer.global_step)
        allowed = self._mechanism.affordable(self._ledger, self._z, wanted)
        self._last_step = self._ledger.steps + allowed
        require(allowed, self._exhausted())
        if allowed < wanted:
            warn(f"Training will stop after {allowed} of {wanted} steps, where ε reaches {self._mechanism.cap:g}.")

    @override
    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        self._finish_batch()
        require(self._ledger.steps < self._last_step, self._exhausted())
        require(
            trainer.optimizers == [self._optimizer] and trainer.accumulate_grad_batches == 1,
            "The optimizer or gradient accumulation changed during private training, which ε would not cover.",
        )
        if self._graph is not None:  # The first batch. From here on, each step is cut from our own copy.
            graph, self._graph = self._graph, None
            require(
                graph_digest(graph) == graph_digest(from_data(batch)),
                "The batch differs from the loader's graph, so a hook, callback or random transform changes it before "
                "it is cut, where one node can affect others. Move that work into training_step.",
            )
            self._units = self._vetting.start(graph, self._logits_fn)
        assert self._units is not None
        smoothing = find(trainer, "smoothing")
        self._step = PrivateStep(
            pl_module,
            self._optimizer.params,
            self._units,
            self._mechanism,
            partial(StepRunner(trainer).training_loss, pl_module),
            self._vetting.allows_single_pass(),
            smoothing._augment if smoothing else None,
        )
        self._undo.callback(self._step.close)
        self._undo.callback(overwrite(batch, self._step.graph))

    @override
    def on_after_backward(self, trainer: Trainer, pl_module: LightningModule) -> None:
        pl_module.zero_grad(set_to_none=False)  # Hooks that log gradient norms must not see raw ones.

    @override
    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *args: Any, **kwargs: Any) -> None:
        self._finish_batch()
        self._vetting.warn_of_logs()
        steps = self._ledger.steps
        logged = not isinstance(trainer.logger, DummyLogger | None)
        if logged and (steps >= self._last_step or steps % max(1, self._planned // _LOGGED_POINTS) == 0):
            log_metrics(trainer, {"privacy_epsilon": self._ledger.epsilon(self._mechanism.delta)})
        if steps >= self._last_step:
            trainer.should_stop = True

    @override
    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._vetting.warn_of_logs()

    @override
    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.loggers and not isinstance(pl_module, NodeScorer):
            warn("Test scores that propagate over training nodes are outside ε. Keep those logs private.")

    @override
    def on_validation_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, *args: Any, **kwargs: Any
    ) -> None:
        if can_drop_training_nodes(batch):
            graph = from_data(batch)
            self._undo.callback(overwrite(batch, graph.subgraph(~graph.mask("train_mask"))))
        else:
            warn("The validation batch has no train_mask or holds several graphs, so its metrics are outside ε.")

    @override
    def on_validation_batch_end(self, trainer: Trainer, pl_module: LightningModule, *args: Any, **kwargs: Any) -> None:
        self._finish_batch()

    @override
    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if trainer.validating or trainer.sanity_checking:
            exception.add_note(f"{_NAME} removes the training nodes from validation, so train_mask is empty there.")
        super().on_exception(trainer, pl_module, exception)

    @override
    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().teardown(trainer, pl_module, stage)
        self._graph = self._units = None

    def _clipped_sum(self, parameters: list[nn.Parameter]) -> Gradients:
        step, self._step = self._step, None
        if step is None:
            raise GraphTrustError("The optimizer was stepped twice on one secret draw, which ε would not cover.")
        return step.clipped_sum(parameters)

    def _account(self, _: PrivateOptimizer) -> None:
        # Opacus' own hook would record the optimizer's multiplier, which includes the sensitivity, and understate ε.
        self._ledger = self._ledger.spend(self._z, self._mechanism.sample_rate)

    def _record(self, ledger: Ledger) -> None:
        # Going back to an earlier checkpoint does not give spent privacy back.
        self._ledger = max(ledger, self._ledger, key=lambda each: each.steps)

    def _finish_batch(self) -> None:
        self._step = None
        self._undo.close()

    def _exhausted(self) -> str:
        return (
            f"Another step would pass the privacy budget (ε = {self._mechanism.cap}) after {self._ledger.steps} steps. "
            "Raise max_epsilon or the noise to train further."
        )
