"""The callback for differential privacy of edges."""

from collections.abc import Iterable
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from torch import nn
from torch_geometric.data import Data
from typing_extensions import override

from lightning_graphtrust.callbacks._combinations import refusals
from lightning_graphtrust.callbacks._privacy import PrivacyCallback
from lightning_graphtrust.core import registry
from lightning_graphtrust.core.graph import Graph, from_data
from lightning_graphtrust.core.predictor import LogitsFn, Predictor, graph_of
from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.core.source import read_source
from lightning_graphtrust.core.state import LOCAL
from lightning_graphtrust.core.task import Kind, Task
from lightning_graphtrust.errors import GraphTrustError, Problems
from lightning_graphtrust.integration.batches import serve_predictions
from lightning_graphtrust.integration.edge_free import (
    check_edge_free,
    edge_free_fit,
    hide_edges,
    rewrite_checkpoints,
    score_release,
)
from lightning_graphtrust.integration.job import Job
from lightning_graphtrust.integration.trainers import log_metrics
from lightning_graphtrust.models.architectures import ClosedForm
from lightning_graphtrust.models.scoring import Predictions
from lightning_graphtrust.privacy.edge_votes.link_stealing import steal_links
from lightning_graphtrust.privacy.edge_votes.mechanism import EdgeVotes
from lightning_graphtrust.privacy.edge_votes.release import VoteRelease
from lightning_graphtrust.privacy.initial_state import InitialState


class EdgePrivacy(PrivacyCallback):
    """Makes every prediction (ε, δ)-differentially private for each undirected edge. Features and labels are not.

    The module trains and validates without edges. When the fit ends, each node gets one noisy sum of what its
    neighbours believe. Those votes are stored, so testing and predicting draw nothing and spend nothing.

    Args:
        epsilon: The ε of the release. Give this or noise_multiplier.
        delta: The δ of the guarantee. Keep it well below one over the number of edges.
        noise_multiplier: The standard deviation of the noise. One edge moves the votes by at most 1.
        max_epsilon: The ε that is never passed. Above epsilon, it leaves room for releases on other graphs.
        independent_weights: Declare that the module's initial weights and constants do not come from the edges.
        include_uncovered: Send W&B all that is logged, and not only what ε is known to cover.
        logits_fn: A function (module, data) that returns the logits, if they cannot be found otherwise.
        task: binary or multiclass, if the labels do not tell.

    >>> trainer = Trainer(max_epochs=100, callbacks=[EdgePrivacy(epsilon=2.0)], logger=False)
    """

    role = "edge_privacy"
    serves = True

    def __init__(
        self,
        epsilon: float | None = None,
        delta: float = 1e-5,
        *,
        noise_multiplier: float | None = None,
        max_epsilon: float | None = None,
        independent_weights: bool = False,
        include_uncovered: bool = False,
        logits_fn: LogitsFn | None = None,
        task: Kind | None = None,
    ) -> None:
        super().__init__(EdgeVotes(epsilon, delta, noise_multiplier, max_epsilon), include_uncovered, logits_fn, task)
        self.independent_weights = independent_weights
        self._release: VoteRelease | None = None
        self._initial: InitialState | None = None  # During a fit.

    def predict(self, data: Data) -> Predictions:
        """Each node's class and probabilities, from the stored votes.

        Args:
            data: The graph that the votes were released for.
        """
        graph = graph_of(data)
        logits = self._released.scores(graph)[0]
        return Predictions(graph.ids, logits.argmax(1), logits.softmax(1))

    def release(self, module: nn.Module, data: Data) -> None:
        """Draw votes for another graph, in place of the stored ones. This spends ε again, up to ``max_epsilon``.

        Args:
            module: The one that was fitted with this callback.
            data: The graph, whose ``train_mask`` and ``val_mask`` say which labels may be used.
        """
        from_data(data)  # Refuses a second copy of the edges.
        source = read_source(data, module)
        predictor = Predictor.of(module, source.graph, self.logits_fn, self.task)
        problems = Problems(self.mechanism.problems(predictor.task, source, predictor))
        problems.require(
            predictor.digest() in self.weights_digests,
            "These weights were not fitted under this callback, so they may have read the edges.",
        )
        problems.refuse()
        self._draw(predictor, source.graph, Ranks())

    def steal_links(self, data: Data) -> dict[str, float]:
        """How well the predictions, and those made without edges, tell linked nodes from others. This is outside ε.

        Args:
            data: The graph that the votes were released for.
        """
        graph = graph_of(data).to("cpu")
        (auc, tpr), (floor, _) = (steal_links(logits, graph.edge_index) for logits in self._released.scores(graph))
        return {"auc": auc, "tpr_at_1_percent_fpr": tpr, "auc_without_edges": floor}

    def served_state(self) -> dict[str, Any]:
        return self._release.to_dict() | {f"{LOCAL}edges": self._release.edges} if self._release else {}

    def load_served_state(self, state: dict[str, Any]) -> None:
        self._release = VoteRelease.from_dict(state, state.get(f"{LOCAL}edges"))

    @override
    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"release": self._release and self._release.to_dict()}

    @override
    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        if self._release is None and state_dict["release"]:
            self._release = VoteRelease.from_dict(state_dict["release"])

    @override
    def prepare(self, job: Job) -> None:
        super().prepare(job)
        kinds = {kind for kind in registry.KINDS if any(each is not self for each in job.of_kind(kind))}
        job.problems.extend(refused := list(refusals({self.role, *kinds}, job.module)))
        self._initial = InitialState(job.module) if job.stage == "fit" and not refused else None

    @override
    def check(self, job: Job, problems: Problems) -> None:
        check_edge_free(job, problems)
        problems.extend(self._doubts(job.module))
        problems.require(
            self.mechanism.affordable(self.budget.charged, self.mechanism.noise_for(1), 1),
            f"Another release would pass ε = {self.mechanism.cap}. Raise max_epsilon, or use a new callback.",
        )
        super().check(job, problems)
        job.predictor  # noqa: B018  The votes need the module's scores.

    @override
    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_fit_start(trainer, pl_module)
        self.undo.enter_context(edge_free_fit(self.job))

    @override
    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        if not trainer.current_epoch:  # The module's own starting hooks have run by now.
            Problems(self._doubts(pl_module)).refuse()

    @override
    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._draw(self.job.predictor, self.job.source().whole.to(pl_module.device), self.job.ranks)
        rewrite_checkpoints(trainer, self)
        log_metrics(trainer, {"privacy_epsilon": self.budget.charged.epsilon(self.mechanism.delta)})

    @override
    def on_validation_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, *args: Any, **kwargs: Any
    ) -> None:
        if self._initial is None:  # A fit's loaders have no edges.
            self.undo.callback(hide_edges(batch, "val"))

    @override
    def on_validation_batch_end(self, *args: Any, **kwargs: Any) -> None:
        if self._initial is None:
            self.undo.close()

    @override
    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        graph = self.job.source().graph
        logits, alone = self._released.scores(graph)
        self.coverage.results, task = True, Task("node", "multiclass", logits.size(1))
        self.coverage.scores = self.undo.enter_context(score_release(pl_module, task, graph, logits, alone))
        # Our steps score the release. A user's own score the module, whatever it has learnt since.
        self.coverage.tested = self.coverage.stock
        self.coverage.tested_own = self.coverage.stock or self._holds_own_weights(pl_module)

    @override
    def on_test_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        self.undo.callback(hide_edges(batch, "test"))  # Until the test ends.

    @override
    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self.coverage.stock:  # Its own step has scored the model without edges.
            scores = {f"test_{name}_with_votes": value for name, value in self.test_scores.items() if "_" not in name}
            pl_module.log_dict(scores, sync_dist=True)

    @override
    def on_predict_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.coverage.results = True
        self.undo.enter_context(serve_predictions(pl_module, self.predict))

    @override
    def outcome(self) -> Any:
        return super().outcome(), self._release

    @override
    def adopt(self, outcome: Any, pl_module: LightningModule) -> None:
        super().adopt(outcome[0], pl_module)
        self._release, self._initial = outcome[1], None

    @override
    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().teardown(trainer, pl_module, stage)
        self._initial = None

    @property
    def _released(self) -> VoteRelease:
        if self._release is None:
            raise GraphTrustError("No votes have been released. Fit with this callback, or load a checkpoint of its.")
        return self._release

    def _doubts(self, module: LightningModule) -> Iterable[str]:
        """Why what training starts from may come from the edges. A solved model keeps nothing of its start."""
        is_known = self.independent_weights or isinstance(getattr(module, "net", None), ClosedForm)
        return self._initial.doubts() if self._initial and not is_known else ()

    def _draw(self, predictor: Predictor, graph: Graph, ranks: Ranks) -> None:
        """The first process draws, and the others take its release."""
        sigma = self.budget.charge_release()
        self._release = ranks.lead(lambda: VoteRelease.draw(predictor, graph, sigma))
