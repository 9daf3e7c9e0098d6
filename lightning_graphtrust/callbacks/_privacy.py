"""What the privacy callbacks share: the ledger, the audit, and keeping results and logs within ε."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from torch import Tensor
from torch.nn.parameter import is_lazy
from typing_extensions import override

from lightning_graphtrust.callbacks._base import Guarantee
from lightning_graphtrust.core.hashing import digest
from lightning_graphtrust.core.predictor import LogitsFn, Predictor
from lightning_graphtrust.core.task import Kind, level_of
from lightning_graphtrust.core.withheld import mark_private
from lightning_graphtrust.errors import GraphTrustError, Problems, require
from lightning_graphtrust.integration.coverage import Coverage
from lightning_graphtrust.integration.job import Job
from lightning_graphtrust.integration.logger_filter import keep_to_epsilon
from lightning_graphtrust.models.ensemble import ShardEnsemble
from lightning_graphtrust.models.scoring import Scorer
from lightning_graphtrust.privacy.accounting import Ledger
from lightning_graphtrust.privacy.audit import AuditResult, draw_canaries, judge
from lightning_graphtrust.privacy.budget import Budget
from lightning_graphtrust.privacy.mechanism import PrivacyMechanism
from lightning_graphtrust.privacy.result import PrivacyResult, Unit

_STATE_FORMAT = 2


class PrivacyCallback(Guarantee):
    """Drives a mechanism. A subclass adds the hooks in which it trains or releases, and charges ``budget`` first.

    Attributes:
        coverage: Which nodes are withheld, and which scores ε covers.
        weights_digests: Of the states that the ledger is known to cover: after a fit, or in one of its checkpoints.
    """

    def __init__(
        self, mechanism: PrivacyMechanism, include_uncovered: bool, logits_fn: LogitsFn | None, task: Kind | None
    ) -> None:
        super().__init__(logits_fn, task)
        self.budget, self.coverage = Budget(mechanism), Coverage(mechanism.unit("node"))
        self.include_uncovered = include_uncovered
        self.weights_digests: set[str] = set()

    @property
    def mechanism(self) -> PrivacyMechanism:
        return self.budget.mechanism

    @property
    def result(self) -> PrivacyResult | None:
        """The privacy spent so far, or None before the first step."""
        if not self.budget.taken.steps:
            return None
        return self.mechanism.result(self.budget.charged, self.coverage.unit, self.coverage.node_type)

    @property
    def test_scores(self) -> dict[str, float]:
        """After a test of nodes, ``accuracy_without_training_nodes`` and ``accuracy_without_edges``."""
        return self.coverage.scores

    @property
    def covers_results(self) -> bool:
        """Whether the last test or prediction is known to have read no protected data."""
        return self.coverage.results

    def covers(self, metric: str) -> bool:
        """Whether ε covers a score of the last validation or test, given by the name under which it was logged."""
        return self.coverage.covers(metric)

    def audit(self, canaries: int = 1000, confidence: float = 0.95) -> AuditResult:
        """Try to refute ε, by running the mechanism again as the ledger lists it, on synthetic canaries.

        Args:
            canaries: From 100 to 10,000. More of them can show a higher ε.
            confidence: The probability with which the lower bound holds.
        """
        if (claim := self.result) is None:
            raise GraphTrustError("No private step has been taken, so there is no ε to audit. Fit first.")
        included = draw_canaries(canaries, confidence)
        return judge(self._canary_scores(claim, included), included, claim.epsilon, claim.delta, confidence)

    def record(self, ledger: Ledger, unit: Unit) -> None:
        """Take in what was spent elsewhere. ε never falls."""
        self.budget.record(ledger, Ledger())
        self.coverage.unit = unit

    @override
    def state_dict(self) -> dict[str, Any]:
        scope = {
            "unit": self.coverage.unit,
            "node_type": self.coverage.node_type,
            "snapshots": self.coverage.nodes.snapshots,
        }
        return {"format": _STATE_FORMAT, **self.budget.to_dict(), **scope}

    @override
    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        require(
            state_dict.get("format") in (1, _STATE_FORMAT), "This privacy ledger needs a newer lightning_graphtrust."
        )
        self.budget.load(state_dict)
        self.coverage.unit, self.coverage.node_type = state_dict["unit"], state_dict.get("node_type")
        self.coverage.nodes = replace(self.coverage.nodes, snapshots=state_dict["snapshots"])

    @override
    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if checkpoint["callbacks"].get(self.state_key, {}).get("ledger"):
            self.weights_digests.add(digest(checkpoint["state_dict"]))

    @override
    def prepare(self, job: Job) -> None:
        if level_of((), job.module) == "graph":
            self.coverage.unit = self.mechanism.unit("graph")
        self._mark(job.module, serves=job.stage != "fit")
        if not (self.include_uncovered or getattr(job.find("report"), "include_uncovered", False)):
            keep_to_epsilon(job.trainer.loggers, self.coverage.covers)

    @override
    def check(self, job: Job, problems: Problems) -> None:
        predictor, unit = self._predictor(), self.mechanism.unit(job.source().level)
        problems.extend(self.mechanism.problems(predictor.task if predictor else None, job.source(), predictor))
        problems.require(
            self.result is None or unit == self.coverage.unit,
            f"The ledger protects {self.coverage.unit}s, but this data's units are {unit}s. Use a new callback.",
        )

    @override
    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_fit_start(trainer, pl_module)
        self.coverage.start_fit(self.job.source().graph, self.mechanism.unit(self.job.source().level))

    @override
    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.coverage.validated_own = self.job.stage == "fit" or self._holds_own_weights(pl_module)

    @override
    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self.budget.reserve()  # Pruners stop a fit by raising.
        super().on_exception(trainer, pl_module, exception)

    @override
    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().teardown(trainer, pl_module, stage)
        self._mark(pl_module)
        if stage == "fit" and self.budget.taken.steps:
            self.weights_digests.add(digest(pl_module.state_dict()))

    @override
    def outcome(self) -> Any:
        return self.budget, self.coverage, self.weights_digests

    @override
    def adopt(self, outcome: Any, pl_module: LightningModule) -> None:
        self.budget, self.coverage, self.weights_digests = outcome
        self._mark(pl_module)

    def _holds_own_weights(self, module: LightningModule) -> bool:
        if isinstance(module, ShardEnsemble):  # Its store has the ledger, unless this callback has one of its own.
            return module.private and not self.budget.taken.steps
        return not any(map(is_lazy, module.parameters())) and digest(module.state_dict()) in self.weights_digests

    def _mark(self, module: LightningModule, serves: bool = True) -> None:
        if isinstance(module, Scorer) and not isinstance(module, ShardEnsemble):
            module.private = True
        mark_private(module)
        self.coverage.mark(module, serves and not self.include_uncovered)

    def _predictor(self) -> Predictor | None:
        with suppress(Exception):  # A mechanism may do without the module's scores.
            return self.job.predictor
        return None

    def _canary_scores(self, claim: PrivacyResult, included: Tensor) -> Tensor:
        mechanism: Any = self.mechanism  # A Release, unless a subclass does this itself.
        sigmas = [z for z, _, count in claim.ledger for _ in range(count)]
        return sum(mechanism.canary_scores(included, sigma) / sigma**2 for sigma in sigmas)  # type: ignore[return-value]
