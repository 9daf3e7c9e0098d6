"""The callback for differential privacy."""

from contextlib import suppress
from dataclasses import fields
from functools import partial
from typing import Any, Literal

from lightning.pytorch import LightningModule, Trainer
from torch import Tensor, nn
from typing_extensions import override

from lightning_graphtrust.callbacks._privacy import PrivacyCallback
from lightning_graphtrust.core.hashing import digest
from lightning_graphtrust.core.predictor import LogitsFn
from lightning_graphtrust.core.task import Kind
from lightning_graphtrust.core.withheld import withheld
from lightning_graphtrust.errors import GraphTrustError, Problems, require, require_choice, warn
from lightning_graphtrust.integration.coverage import hide_training_classes
from lightning_graphtrust.integration.job import Job
from lightning_graphtrust.integration.packages import is_a
from lightning_graphtrust.integration.private_fit.canaries import canary_weights
from lightning_graphtrust.integration.private_fit.fit import PrivateFit
from lightning_graphtrust.integration.private_fit.trainer_checks import NAME, trainer_problems, tuner_problems
from lightning_graphtrust.integration.trainers import log_metrics, planned_steps
from lightning_graphtrust.models import NodeClassifier
from lightning_graphtrust.models.ensemble import ShardEnsemble
from lightning_graphtrust.privacy.accounting import Ledger, milestones
from lightning_graphtrust.privacy.budget import require_covered
from lightning_graphtrust.privacy.dp_adam.batch_norm import replace_batch_norms
from lightning_graphtrust.privacy.dp_adam.mechanism import DPAdam
from lightning_graphtrust.privacy.initial_state import constant_doubts
from lightning_graphtrust.privacy.mechanism import PrivacyMechanism, Release
from lightning_graphtrust.privacy.result import PrivacyResult
from lightning_graphtrust.privacy.scores import CoveredScores


class DifferentialPrivacy(PrivacyCallback):
    """Trains with (ε, δ)-differential privacy for each training node, with its features, label and edges.

    Each step cuts the training nodes into secret subgraphs, clips each subgraph's gradient, and adds Gaussian noise
    before the module's own optimizer sees the sum. Validation, tests, certificates and predictions run without the
    training nodes, so that ε covers them too. If the data has one label per graph, each whole graph is protected
    instead. An epoch is always one step.

    Args:
        epsilon: The ε to spend over the Trainer's max_epochs or max_steps, from 0.02 to 100. Give this or
            noise_multiplier.
        delta: The δ of the guarantee. Keep it well below one over the number of training nodes.
        noise_multiplier: The noise's standard deviation, in units of the sensitivity.
        max_epsilon: The ε that is never passed, over resumed fits and retrained shards. Shards require it.
        clip_norm: The bound on each subgraph's gradient norm. By default 1, or 0.3 for arch=linear.
        num_splits: The number of random subgraphs, or singleton for one node each, which is the most accurate.
        sample_rate: The probability that a node or graph takes part in a step.
        loss_reduction: Whether the module's loss is a mean or a sum over nodes or graphs.
        denominator: The public constant that divides the noisy sum. It scales SGD's step and the effect of weight
            decay, and hardly matters to Adam. By default 1 for a summed loss, and otherwise num_splits, or
            1000 * sample_rate for singletons.
        gradients: auto uses the single pass if it agrees with the loop on made-up graphs. loop always runs one pass
            per subgraph.
        include_uncovered: Test, certify and predict on the whole graph, and send W&B all that is logged. ε does not
            cover those results: a prediction reveals its training neighbours' features.
        independent_weights: Declare that the module's initial weights and constants do not come from the private
            data. Without it, weights that were trained before are refused, and so are tensors such as class weights.
        replace_batch_norm: Swap each BatchNorm, which mixes nodes and is otherwise refused, for a LayerNorm.
        logits_fn: A function (module, data) that returns the logits, if the module's forward does not.
        task: binary, multiclass, multilabel or regression, if the module and the labels leave that open.

    >>> trainer = Trainer(max_epochs=100, callbacks=[DifferentialPrivacy(epsilon=2.0)], logger=False)
    """

    role = "privacy"

    def __init__(
        self,
        epsilon: float | None = None,
        delta: float = 1e-5,
        noise_multiplier: float | None = None,
        max_epsilon: float | None = None,
        clip_norm: float | None = None,
        num_splits: int | Literal["singleton"] = "singleton",
        sample_rate: float = 1.0,
        loss_reduction: Literal["mean", "sum"] = "mean",
        *,
        denominator: float | None = None,
        gradients: Literal["auto", "loop"] = "auto",
        include_uncovered: bool = False,
        independent_weights: bool = False,
        replace_batch_norm: bool = False,
        logits_fn: LogitsFn | None = None,
        task: Kind | None = None,
    ) -> None:
        require_choice("gradients", gradients, ("auto", "loop"))
        self._asked = DPAdam(
            epsilon,
            delta,
            noise_multiplier,
            max_epsilon,
            sample_rate,
            1.0 if clip_norm is None else clip_norm,
            num_splits,
            loss_reduction,
            denominator,
        )
        super().__init__(self._asked, include_uncovered, logits_fn, task)
        self.gradients, self.independent_weights = gradients, independent_weights
        self.replace_batch_norm, self._clip_norm = replace_batch_norm, clip_norm
        self._fit: PrivateFit | None = None
        self._unlearning: Any = None

    @property
    @override
    def result(self) -> PrivacyResult | None:
        """The privacy spent so far, or None before the first step."""
        # A store holds its own ledger, to which any process may add.
        return self._unlearning.privacy_result if self._unlearning else super().result

    def choose_mechanism(self, module: nn.Module) -> PrivacyMechanism:
        """Take the one that the module, or an ensemble's member, names as its ``privacy_mechanism``, or DP-Adam."""
        kind = _named(module, "privacy_mechanism") or DPAdam
        asked = self._asked.settings()
        asked["clip_norm"] = self._clip_norm or _named(module, "private_clip_norm") or 1.0
        self.budget.mechanism = kind(**{each.name: asked[each.name] for each in fields(kind) if each.name in asked})
        return self.mechanism

    def on_store_change(self, unlearning: Any) -> None:
        self._unlearning = unlearning

    def served_state(self) -> dict[str, Any]:
        """What a reopened run must know to withhold and to share. It is private. A store keeps its own ids."""
        return self.coverage.to_dict(with_ids=not self._unlearning)

    def load_served_state(self, state: dict[str, Any]) -> None:
        self.coverage.load(state)

    @override
    def prepare(self, job: Job) -> None:
        if self.replace_batch_norm:
            replace_batch_norms(job.module)
        if job.stage == "fit" and isinstance(job.module, NodeClassifier):
            with suppress(GraphTrustError):  # A Trainer without a number of steps is refused with all other problems.
                job.module.suit_privacy(planned_steps(job.trainer, NAME))
        self.choose_mechanism(job.module)
        if job.stage == "fit" and (spent := self._unlearning and self.result):  # It adds to the shards' cost.
            self.record(Ledger(spent.ledger), spent.unit)
            self._unlearning = None
        super().prepare(job)
        hide_training_classes(job)
        if job.stage == "fit" and isinstance(self.mechanism, DPAdam):
            job.problems.extend(tuner_problems(job.trainer))
            if not job.find("unlearning"):  # Otherwise each shard trains under a callback of its own.
                self._fit = PrivateFit(job, self.budget, self.gradients == "auto", self.independent_weights)

    @override
    def check(self, job: Job, problems: Problems) -> None:
        sharded = job.find("unlearning")
        problems.require(not (sharded and self.result), f"This {NAME} has been used before. Shards need a new one.")
        if isinstance(self.mechanism, DPAdam):
            problems.extend(trainer_problems(job.trainer, job.module))
            problems.extend(constant_doubts(job.module) if sharded and not self.independent_weights else ())
        else:
            problems.require(not job.trainer.ckpt_path, f"{self.mechanism.title} has no training to resume.")
        super().check(job, problems)

    @override
    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_fit_start(trainer, pl_module)
        if self._fit:
            self._fit.start(self._predictor())
        elif isinstance(self.mechanism, Release) and not self.job.find("unlearning"):
            self._release(self.mechanism, self.job)

    @override
    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if self.budget.taken.steps:  # Its own earlier steps must not vouch for these weights.
            own = checkpoint["callbacks"].get(self.state_key, {}).get("ledger", ())
            require_covered(checkpoint["global_step"], Ledger.from_list(own))
        super().on_load_checkpoint(trainer, pl_module, checkpoint)

    @override
    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if not self._fit and digest(checkpoint["state_dict"]) not in self.weights_digests:
            checkpoint["callbacks"].pop(self.state_key, None)  # The ledger is that of other weights.
        elif trainer.is_global_zero:
            self.budget.journal.start(self.budget.taken)

    @override
    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._fit:
            self._fit.plan()

    @override
    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        if fit := self._fit:
            self.undo.close()
            self.budget.require_step()
            if fit.checks.monitors is None:
                fit.check(batch, self.coverage.nodes, continues=self._holds_own_weights(pl_module))
            self.undo.enter_context(fit.step(batch))

    @override
    def on_after_backward(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._fit:
            self._fit.end_pass()

    @override
    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *args: Any, **kwargs: Any) -> None:
        self.undo.close()
        budget = self.budget
        if self._fit:
            self.coverage.safe = self._fit.checks.end_step()
        else:
            require(self._holds_own_weights(pl_module), "A step has changed the released weights.")
        if budget.taken.steps in milestones(budget.last_step):
            self._log_epsilon(trainer, budget.taken)
        if budget.taken.steps >= budget.last_step:
            trainer.should_stop = True

    @override
    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_validation_start(trainer, pl_module)
        if self._fit and self._fit.checks.monitors:
            self._fit.checks.monitors.start_validation()

    @override
    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._fit and self._fit.checks.monitors:
            self._fit.checks.monitors.end_validation()
            self.weights_digests.add(digest(pl_module.state_dict()))  # A checkpoint may keep them as the best.

    @override
    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._fit:
            self._fit.checks.end_step()
        budget = self.budget
        budget.reserve()
        if budget.taken != budget.charged:
            warn(
                f"Training stopped after {budget.taken.steps} steps. ε is that of all {budget.charged.steps} planned "
                "ones, because the moment of stopping may depend on the data."
            )
            self._log_epsilon(trainer, budget.charged)

    @override
    def on_validation_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, *args: Any, **kwargs: Any
    ) -> None:
        self.undo.callback(self.coverage.validate(self.job, batch))

    @override
    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.on_predict_start(trainer, pl_module)
        self._scores = CoveredScores(self.job.ranks, self.mechanism.rivals)

    @override
    def on_predict_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._mark(pl_module)  # Again, since a checkpoint tells the unit and whether there were snapshots.
        self.coverage.start_serving(self.job, self._holds_own_weights(pl_module))

    @override
    def on_test_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if not dataloader_idx:
            self.coverage.score(self.job, batch, self._scores)
        self.undo.callback(self.coverage.serve(self.job, batch))

    @override
    def on_predict_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, *args: Any, **kwargs: Any
    ) -> None:
        self.undo.callback(self.coverage.serve(self.job, batch))

    @override
    def on_validation_batch_end(self, *args: Any, **kwargs: Any) -> None:
        self.undo.close()

    on_test_batch_end = on_predict_batch_end = on_validation_batch_end

    @override
    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.coverage.scores = vars(self).pop("_scores").compute()

    @override
    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        scoring = trainer.validating or trainer.sanity_checking or (not trainer.training and withheld(pl_module))
        if scoring and self.coverage.unit == "node" and not isinstance(exception, GraphTrustError):
            warn("Under privacy the training nodes are taken out of this step's batch, so train_mask is empty there.")
        super().on_exception(trainer, pl_module, exception)
        if (fit := self._end_fit()) and fit.checks.monitors and not isinstance(exception, GraphTrustError):
            self.weights_digests.add(digest(pl_module.state_dict()))

    @override
    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if fit := self._end_fit():
            fit.checks.check_state()
        super().teardown(trainer, pl_module, stage)

    @override
    def _canary_scores(self, claim: PrivacyResult, included: Tensor) -> Tensor:
        if not isinstance(self.mechanism, DPAdam):
            return super()._canary_scores(claim, included)
        return canary_weights(partial(DifferentialPrivacy, gradients=self.gradients), self.mechanism, claim, included)

    def _release(self, mechanism: Release, job: Job) -> None:
        """The first process makes the release, and the others take its weights."""
        module, held_out, sigma = job.module, job.known_source("fit_validation"), self.budget.charge_release()

        def release() -> dict[str, Tensor]:
            validation = self.coverage.nodes.dropped(held_out.graph).to(module.device) if held_out else None
            mechanism.release(module, job.source().cuttable().to(module.device), validation, sigma)
            return {name: tensor.cpu() for name, tensor in module.state_dict().items()}

        module.load_state_dict(job.ranks.lead(release))
        self.weights_digests.add(digest(module.state_dict()))

    @override
    def _holds_own_weights(self, module: LightningModule) -> bool:
        if self._unlearning and isinstance(module, ShardEnsemble):
            return digest(module.state_dict()) == digest(self._unlearning.ensemble.state_dict())
        return super()._holds_own_weights(module)

    def _log_epsilon(self, trainer: Trainer, ledger: Ledger) -> None:
        if trainer.logger and not is_a(trainer.logger, "loggers.logger.DummyLogger"):  # Working ε out takes a moment.
            log_metrics(trainer, {"privacy_epsilon": ledger.epsilon(self.mechanism.delta)})

    def _end_fit(self) -> PrivateFit | None:
        fit, self._fit = self._fit, None
        if fit:
            fit.close()
        return fit


def _named(module: nn.Module, name: str) -> Any:
    return next(filter(None, (getattr(each, name, None) for each in module.modules())), None)
