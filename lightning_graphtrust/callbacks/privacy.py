"""The callback for differential privacy."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.loggers.logger import DummyLogger
from typing_extensions import override

from lightning_graphtrust.callbacks import _tracking
from lightning_graphtrust.callbacks._base import Guarantee, callbacks_of, find, log_metrics, planned_steps, ranks_of
from lightning_graphtrust.callbacks._privacy_audit import audit_mechanism
from lightning_graphtrust.callbacks._privacy_checks import check_trainer, hide_training_classes, refuse_tuners
from lightning_graphtrust.callbacks._privacy_data import NAME
from lightning_graphtrust.callbacks._privacy_fit import PrivateFit
from lightning_graphtrust.callbacks._privacy_loggers import limit_validation
from lightning_graphtrust.callbacks._privacy_monitors import is_stock
from lightning_graphtrust.callbacks._privacy_scoring import FurtherAccuracies, shows_training_nodes
from lightning_graphtrust.core.graph import from_data, overwrite
from lightning_graphtrust.core.hashing import digest
from lightning_graphtrust.core.withheld import TrainingNodes, withheld, withhold
from lightning_graphtrust.data import GraphCollectionDataModule
from lightning_graphtrust.errors import GraphTrustError, Problems, require, require_choice, warn
from lightning_graphtrust.integration.job import Job
from lightning_graphtrust.models.adapter import LogitsFn
from lightning_graphtrust.models.loaders import validates_by_hook
from lightning_graphtrust.models.scoring import Scorer, served_graph
from lightning_graphtrust.privacy.accounting import Ledger, milestones
from lightning_graphtrust.privacy.audit import AuditResult
from lightning_graphtrust.privacy.budget import Budget
from lightning_graphtrust.privacy.journal import StepJournal
from lightning_graphtrust.privacy.mechanism import Mechanism
from lightning_graphtrust.privacy.population import Unit
from lightning_graphtrust.privacy.result import PrivacyResult
from lightning_graphtrust.privacy.watch import constant_doubts
from lightning_graphtrust.report import sharing

_STATE_FORMAT = 2


class DifferentialPrivacy(Guarantee):
    """Trains with (ε, δ)-differential privacy for each training node, with its features, label and edges.

    Each step cuts the training nodes into secret subgraphs, clips each subgraph's gradient, and adds Gaussian noise
    before the module's own optimizer sees the sum. Validation, tests, certificates and predictions run without the
    training nodes, so that ε covers them too. If the data has one label per graph, each whole graph is protected
    instead. An epoch is always one step.

    Args:
        epsilon: The ε to spend over the Trainer's max_epochs or max_steps. Give this or noise_multiplier.
        delta: The δ of the guarantee. Keep it well below one over the number of training nodes.
        noise_multiplier: The noise's standard deviation, in units of the sensitivity.
        max_epsilon: The ε that is never passed, over resumed fits and retrained shards. Shards require it.
        clip_norm: The bound on each subgraph's gradient norm.
        num_splits: The number of random subgraphs, or singleton for one node each, which is the most accurate.
        sample_rate: The probability that a node or graph takes part in a step.
        loss_reduction: Whether the module's loss is a mean or a sum over nodes or graphs.
        denominator: The public constant that divides the noisy sum. By default 1 for a summed loss, and otherwise
            num_splits, or 1000 * sample_rate for singletons.
        gradients: auto uses the single pass if it agrees with the loop on made-up graphs. loop always runs one pass
            per subgraph.
        include_uncovered: Test, certify and predict on the whole graph, and send W&B all that is logged. ε does not
            cover those results: a prediction reveals its training neighbours' features.
        independent_weights: Declare that the module's initial weights and constants do not come from the private
            data. Without it, weights that were trained before are refused, and so are tensors such as class weights.
        logits_fn: A function (module, data) that returns the logits, if the module's forward does not.

    Attributes:
        test_scores: After a test, accuracy_without_training_nodes and accuracy_without_edges.
        weights_digest: Of the module's state after the last fit, or in the checkpoint that was loaded.
        covers_results: Whether the last test or prediction is known to have read no training data.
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
        include_uncovered: bool = False,
        independent_weights: bool = False,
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
        self.include_uncovered, self.independent_weights = include_uncovered, independent_weights
        self.covers_results = False
        self._stock_test = False
        self._budget = Budget(self._mechanism)
        self._journal = StepJournal()
        self.weights_digest: str | None = None
        self._unit: Unit = "node"
        self._unlearning: Any = None
        self._training_nodes = TrainingNodes()
        self._shareable: set[str] | None = None
        self._fit: PrivateFit | None = None
        self._accuracies: FurtherAccuracies | None = None
        self.test_scores: dict[str, float] = {}

    @property
    def result(self) -> PrivacyResult | None:
        """The privacy spent so far, or None before the first step."""
        if self._unlearning:  # Its store holds the ledger, to which any process may add.
            return self._unlearning.privacy_result
        return self._mechanism.result(self._budget.charged, self._unit) if self._budget.taken.steps else None

    def on_store_change(self, unlearning: Any) -> None:
        self._unlearning = unlearning

    @property
    def training_nodes(self) -> TrainingNodes:
        """Those that are withheld. After a fit in this process it holds their ids, which are private."""
        return self._training_nodes

    def covers(self, metric: str) -> bool:
        """Whether ε covers a score of the last validation or test, given by the name under which it was logged."""
        if metric.startswith("val"):
            return (
                self._stock_test if self._shareable is None else not sharing.other_validation([metric], self._shareable)
            )
        # A step of the user's own may read anything that training left on the module.
        return metric.removeprefix("test_") in self.test_scores or (self.covers_results and self._stock_test)

    def served_state(self) -> dict[str, Any] | None:
        """What a reopened run must know to withhold and to share. It is private. A store keeps its own ids."""
        nodes, safe = self._training_nodes, self._shareable
        ids = None if nodes.ids is None or self._unlearning else sorted(nodes.ids)
        return {
            "snapshots": nodes.snapshots,
            "ids": ids,
            "features": ids and nodes.features,
            "safe": None if safe is None else sorted(safe),
        }

    def load_served_state(self, state: dict[str, Any]) -> None:
        ids, safe = state["ids"], state["safe"]
        self._training_nodes = TrainingNodes(
            state["snapshots"], None if ids is None else frozenset(ids), state["features"] or None
        )
        self._shareable = None if safe is None else set(safe)

    def audit(self, canaries: int = 1000, confidence: float = 0.95) -> AuditResult:
        """Try to refute ε, by taking the ledger's steps again on synthetic canaries. It touches no data."""
        if self.result is None:
            raise GraphTrustError("No private step has been taken, so there is no ε to audit. Fit first.")
        callback = partial(DifferentialPrivacy, gradients=self._gradients)
        return audit_mechanism(callback, self._mechanism, self.result, canaries, confidence)

    @override
    def state_dict(self) -> dict[str, Any]:
        return {
            "format": _STATE_FORMAT,
            "ledger": self._budget.taken.to_list(),
            "reserved": self._budget.planned.to_list(),  # Anything may yet stop the fit, or pick this checkpoint.
            "unit": self._unit,
            "snapshots": self._training_nodes.snapshots,
            "journal": self._journal.name,
        }

    @override
    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        require(
            state_dict.get("format") in (1, _STATE_FORMAT), "This privacy ledger needs a newer lightning_graphtrust."
        )
        self._budget.record(Ledger.from_list(state_dict["ledger"]), Ledger.from_list(state_dict.get("reserved", ())))
        self._unit, self._journal = state_dict["unit"], StepJournal(state_dict.get("journal", self._journal.name))
        self._training_nodes = replace(self._training_nodes, snapshots=state_dict["snapshots"])

    @override
    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        own = Ledger.from_list(checkpoint["callbacks"].get(self.state_key, {}).get("ledger", ()))
        if self._budget.taken.steps:  # Its own earlier steps must not vouch for these weights.
            _require_covered(checkpoint["global_step"], own)
        self.weights_digest = digest(checkpoint["state_dict"]) if own.steps else None

    @override
    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if trainer.is_global_zero and self._budget.planned.steps > self._budget.taken.steps:
            self._journal.start(self._budget.taken)

    @override
    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        if stage == "fit" and self._unlearning:  # A further fit adds to what the shards have spent.
            self._record(Ledger.from_list(self._unlearning.privacy_result.to_dict()["ledger"]))
            self._unlearning = None
        if isinstance(pl_module, Scorer):
            pl_module.private = True
        if not (self.include_uncovered or getattr(find(trainer, "report"), "include_uncovered", False)):
            _tracking.keep_to_epsilon(trainer.loggers)
        hide_training_classes(self.job)
        self._stock_test = is_stock(pl_module)
        if stage != "fit":
            self._mark(pl_module)
        else:
            withhold(pl_module, None)
            refuse_tuners(trainer)
            if not find(trainer, "unlearning"):  # Otherwise each shard trains under a callback of its own.
                self._fit = PrivateFit(
                    trainer, pl_module, self._mechanism, self._gradients == "auto", self.independent_weights
                )
        # Run after the other callbacks, so that none of them can change a batch once it is cut.
        order = sorted(callbacks_of(trainer), key=lambda each: (isinstance(each, Checkpoint), each is self))
        trainer.callbacks = order  # type: ignore[attr-defined]

    @override
    def check(self, job: Job, problems: Problems) -> None:
        with problems.collect():
            check_trainer(job.trainer, job.module)
        if self._fit is None and not self.independent_weights:
            problems.extend(constant_doubts(job.module))

    @override
    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_fit_start(trainer, pl_module)
        if self._fit is None:  # The shards have been checked and trained already.
            return
        ledger, task = self._budget.taken, None
        with suppress(Exception):  # Privacy can do without the module's scores.
            task = self.job.predictor.task
        self._fit.start(self._budget.choose_noise(planned_steps(trainer, NAME)), self._spend, task)
        unit = self._fit.data.unit
        require(
            not ledger.steps or unit == self._unit,
            f"The ledger protects {self._unit}s, but this data's units are {unit}s. Use a new {NAME}.",
        )
        self._unit, self._training_nodes, self.test_scores = unit, self._fit.data.training_nodes, {}

    @override
    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        _require_covered(trainer.global_step, self._budget.taken)
        if trainer.ckpt_path:
            self._budget.resume(self.job.ranks.broadcast(self._journal.read()))
        self._budget.begin(max(1, planned_steps(trainer, NAME) - trainer.global_step), bool(trainer.ckpt_path))
        if trainer.ckpt_path and trainer.is_global_zero:
            self._journal.start(self._budget.taken)

    @override
    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        self._undo.close()
        self._budget.require_step()
        assert self._fit is not None
        self._undo.enter_context(self._fit.step(batch, lambda: self._knows(pl_module)))
        assert self._fit.vetting.monitors is not None
        self._share(trainer, self._fit.vetting.monitors.safe)

    @override
    def on_after_backward(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert self._fit is not None
        self._fit.end_pass()

    @override
    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *args: Any, **kwargs: Any) -> None:
        self._undo.close()
        assert self._fit is not None
        self._fit.vetting.warn_of_logs()
        budget = self._budget
        if budget.taken.steps in milestones(budget.last_step):
            self._log_epsilon(trainer, budget.taken)
        if budget.taken.steps >= budget.last_step:
            trainer.should_stop = True

    @override
    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert self._fit is not None
        self._fit.vetting.warn_of_logs()
        budget = self._budget
        budget.reserve()
        if budget.taken != budget.charged:
            warn(
                f"Training stopped after {budget.taken.steps} steps. ε is that of all {budget.charged.steps} planned "
                "ones, because the moment of stopping may depend on the data."
            )
            self._log_epsilon(trainer, budget.charged)

    @override
    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._fit and self._fit.vetting.monitors:
            self._fit.vetting.monitors.start_validation()

    @override
    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._fit and self._fit.vetting.monitors:
            self._fit.vetting.monitors.end_validation()

    @override
    def on_validation_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, *args: Any, **kwargs: Any
    ) -> None:
        self._share(trainer, self._shareable)
        if self._labels_graphs(pl_module):
            if trainer.state.fn != "fit" and not validates_by_hook(trainer):
                self._share(trainer, set())  # Only the fit can tell whether a loader holds training graphs.
        elif shows_training_nodes(batch, self._training_nodes):
            self._drop_training_nodes(pl_module, batch)
        else:
            warn("The validation batch is not one whole graph with a train_mask, so its metrics are outside ε.")
            self._share(trainer, set())

    @override
    def on_validation_batch_end(self, trainer: Trainer, pl_module: LightningModule, *args: Any, **kwargs: Any) -> None:
        self._undo.close()

    @override
    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.test_scores = {}
        self._share(trainer, self._shareable)  # A report sends the last validation scores again after a test.
        self._start_serving(trainer.test_loop._data_source.instance, pl_module)
        if not self._labels_graphs(pl_module):
            self._accuracies = FurtherAccuracies(self._training_nodes, self._logits_fn, ranks_of(trainer))

    @override
    def on_test_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if self._accuracies and not dataloader_idx:
            self._accuracies.update(pl_module, batch)
        self._serve(pl_module, batch)

    @override
    def on_test_batch_end(self, trainer: Trainer, pl_module: LightningModule, *args: Any, **kwargs: Any) -> None:
        self._undo.close()

    @override
    def on_predict_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._start_serving(None, pl_module)

    @override
    def on_predict_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, *args: Any, **kwargs: Any
    ) -> None:
        self._undo.close()
        self._serve(pl_module, batch)

    @override
    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._accuracies:
            self.test_scores = self._accuracies.compute()

    @override
    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if trainer.state.stage != "train" and withheld(pl_module) and not isinstance(exception, GraphTrustError):
            warn(f"{NAME} removes the training nodes from this step's batch, so train_mask is empty there.")
        self._budget.reserve()  # Pruners stop a fit by raising.
        super().on_exception(trainer, pl_module, exception)
        self._release()

    @override
    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().teardown(trainer, pl_module, stage)
        fit = self._fit
        self._release()
        self._mark(pl_module)
        if fit is not None:
            fit.vetting.check_state()
            self.weights_digest = digest(pl_module.state_dict())

    @override
    def _outcome(self) -> Any:
        return (
            self.state_dict(),
            self._training_nodes,
            self._shareable,
            self.test_scores,
            self.covers_results,
            self._stock_test,
            self.weights_digest,
        )

    @override
    def _adopt(self, outcome: Any, pl_module: LightningModule) -> None:
        (
            state,
            self._training_nodes,
            self._shareable,
            self.test_scores,
            self.covers_results,
            self._stock_test,
            self.weights_digest,
        ) = outcome
        self.load_state_dict(state)
        self._mark(pl_module)
        if isinstance(pl_module, Scorer):
            pl_module.private = True

    def _record(self, ledger: Ledger, unit: Unit = "node") -> None:
        self._budget.record(ledger, Ledger())
        self._unit = unit

    def _spend(self) -> None:
        self._budget.spend()
        if self.job.ranks.leads:
            self._journal.update(self._budget.taken)

    def _knows(self, module: LightningModule) -> bool:
        """Whether the ledger accounts for the module's weights."""
        resumed = self.job.trainer.ckpt_path and self.weights_digest is not None
        return bool(resumed) or self.weights_digest == digest(module.state_dict())

    def _mark(self, module: LightningModule) -> None:
        known = withheld(module)
        if known and self._training_nodes.ids is None and (known.ids is not None or known.snapshots):
            self._training_nodes = known  # As an ensemble has them from its store.
        withhold(module, None if self.include_uncovered or self._labels_graphs(module) else self._training_nodes)

    def _start_serving(self, source: object, module: LightningModule) -> None:
        """Late, since a checkpoint tells the unit and whether there were snapshots."""
        self._mark(module)
        held_out = self._labels_graphs(module) and isinstance(source, GraphCollectionDataModule)
        self.covers_results = held_out or withheld(module) is not None

    def _serve(self, module: LightningModule, batch: Any) -> None:
        if withheld(module):
            self.covers_results &= shows_training_nodes(batch, self._training_nodes)
            self._drop_training_nodes(module, batch)

    def _drop_training_nodes(self, module: LightningModule, batch: Any) -> None:
        rest = self._training_nodes.dropped(served_graph(module, batch))
        if rest.num_nodes < batch.num_nodes:
            from_data(batch)  # Refuses an attribute that cannot be cut, and would still hold their data.
            self._undo.callback(overwrite(batch, rest))

    def _share(self, trainer: Trainer, validation_metrics: set[str] | None) -> None:
        self._shareable = validation_metrics
        if validation_metrics is not None:
            limit_validation(trainer, validation_metrics)

    @property
    def _doubts_validation(self) -> bool:
        return self._shareable == set()

    def _labels_graphs(self, module: LightningModule) -> bool:
        return self._unit == "graph" or bool(getattr(module, "graph_level", False))

    def _log_epsilon(self, trainer: Trainer, ledger: Ledger) -> None:
        if not isinstance(trainer.logger, DummyLogger | None):  # Working ε out takes a moment.
            log_metrics(trainer, {"privacy_epsilon": ledger.epsilon(self._mechanism.delta)})

    def _release(self) -> None:
        if self._fit is not None:
            self._fit.close()
        self._fit = self._accuracies = None


def _require_covered(steps: int, ledger: Ledger) -> None:
    require(
        steps <= ledger.steps,
        f"The weights have had {steps} steps, but the privacy ledger records {ledger.steps}, so no ε can cover them. "
        "Train privately from the start.",
    )
