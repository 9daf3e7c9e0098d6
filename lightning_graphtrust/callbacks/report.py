"""The callback that writes the trust report from a user's own Trainer."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from torch import nn
from typing_extensions import override

from lightning_graphtrust.callbacks._base import Guarantee, guarantees
from lightning_graphtrust.core import registry
from lightning_graphtrust.core.files import numbered_folder
from lightning_graphtrust.core.hashing import digest
from lightning_graphtrust.data.description import graph_counts, public_facts
from lightning_graphtrust.errors import require, warn
from lightning_graphtrust.integration import tracking
from lightning_graphtrust.integration.job import Job
from lightning_graphtrust.integration.logger_filter import keep_to_epsilon
from lightning_graphtrust.integration.observation import logged_scores, record_scores, stage_digest, trainer_config
from lightning_graphtrust.integration.processes import ORIGINALS
from lightning_graphtrust.report.builder import Report
from lightning_graphtrust.report.folder import ReportFolder
from lightning_graphtrust.report.following import enrol


class TrustReport(Guarantee):
    """Writes report.json and report.html after each fit, validation, test and deletion request.

    It reports on the guarantee callbacks of every Trainer that it has been in, so use one for each model. A claim
    turns stale when the module gets other weights than those that it was made for. Requests reach the files from any
    process, also after ``ShardedUnlearning.open``.

    Args:
        dirpath: The folder to write, where an earlier report is replaced. By default, the next free reports/N under
            the Trainer's default_root_dir.
        include_uncovered: Under privacy, send W&B the figures that ε does not cover, too.

    >>> trainer = Trainer(callbacks=[TrustReport("reports/churn")], logger=False)
    """

    role = "report"

    def __init__(self, dirpath: str | Path | None = None, *, include_uncovered: bool = False) -> None:
        super().__init__()
        self.dirpath = None if dirpath is None else Path(dirpath)
        self.include_uncovered = include_uncovered
        self._leads = True
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._report = Report()
        self._guarantees: dict[str, Any] = {}
        self._module: nn.Module | None = None
        self._taken: dict[str, Any] = {}  # Each certificate's result, as it was when the report took it.
        self._validation: tuple[int, dict[str, float]] | None = None

    @property
    def result(self) -> dict[str, Any] | None:
        """The content of report.json, brought up to date, or None before a Trainer has run."""
        self._refresh()
        return self._report.to_dict() if self._report.data else None

    def write(self) -> None:
        """Write the files now. Call this after a change that no Trainer saw, such as a certificate's ``certify``."""
        require(self._report.data, "There is nothing to report yet. Fit or test a Trainer with this TrustReport.")
        if not (self._leads and self.dirpath):
            return self._refresh()
        self.dirpath.mkdir(parents=True, exist_ok=True, mode=0o700)
        folder = ReportFolder(self.dirpath)
        with folder.locked():
            for unlearning in self._of_kind("unlearning"):
                enrol(unlearning.store, self.dirpath)
            self._refresh()
            folder.write(self._report)

    @override
    def prepare(self, job: Job) -> None:
        self._leads = job.trainer.is_global_zero
        with job.problems.collect(), job.ranks.together():
            if self._leads and self.dirpath:
                _check_folder(self.dirpath)
        if job.stage == "fit":  # New weights, of which only this Trainer's callbacks can promise anything.
            self._start_afresh()
        self._guarantees |= {each.role: each for each in job.guarantees if each is not self}
        self._validation = None
        if self._report.private and not (job.of_kind("privacy") or self.include_uncovered):
            keep_to_epsilon(job.trainer.loggers)

    @override
    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.sanity_checking:
            scores = {name: value for name, value in logged_scores(trainer).items() if name.startswith("val")}
            self._validation = trainer.global_step, scores

    @override
    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().teardown(trainer, pl_module, stage)
        if stage == "predict":
            return
        if stage != "fit" and any(each.ensemble is not pl_module for each in self._of_kind("unlearning")):
            return warn("This TrustReport describes the shards' ensemble, so another model's results are left out.")
        report, self._module = self._report, pl_module
        privacy = next((each for each in self._of_kind("privacy", ran=False) if each in guarantees(trainer)), None)
        if not report.data:
            source = getattr(trainer, "datamodule", None) or pl_module
            report.data, report.graph = public_facts(source), graph_counts(source)
            report.config = trainer_config(trainer, pl_module)
        self._follow_model()
        if all(claim.stale for claim in report.of("privacy")):  # No ε holds for these weights, so none covers a result.
            privacy = None
        if self._validation and self._validation[0] == trainer.global_step:  # Else they are of earlier weights.
            data = stage_digest(trainer, "fit_validation" if stage == "fit" else "validate")
            record_scores(report, "validate", self._validation[1], privacy, data)
        if stage == "test":
            record_scores(report, "test", logged_scores(trainer), privacy, stage_digest(trainer, "test"))
            self._take_certificates(guarantees(trainer), getattr(privacy, "covers_results", False))
        if self._leads:
            self.dirpath = self.dirpath or numbered_folder(Path(trainer.default_root_dir, "reports"))
        self.write()
        if stage != "validate":
            tracking.publish(trainer.loggers, report, self.include_uncovered)

    def _of_kind(self, kind: registry.Kind, ran: bool = True) -> list[Any]:
        found = [self._guarantees[key] for key in registry.keys(kind) if key in self._guarantees]
        return [each for each in found if not ran or each.result]

    def _refresh(self) -> None:
        self._follow_model()
        self._take_certificates()

    def _follow_model(self) -> None:
        report = self._report
        if sharded := self._of_kind("unlearning"):
            report.follow_store(sharded[0])
        elif self._module is not None:
            report.follow_weights(digest(self._module.state_dict()))
            for privacy in self._of_kind("privacy"):
                holds = report.weights_digest in privacy.weights_digests
                report.add_result(privacy.role, privacy.result, holds=holds)

    def _take_certificates(self, tested: Collection[Any] = (), covered: bool = False) -> None:
        """Those that have just been ``tested``, and those that have changed outside a Trainer."""
        for certificate in self._of_kind("certificate"):
            present = certificate.result.to_dict()
            if certificate in tested or present != self._taken.get(certificate.role):
                is_tested, self._taken[certificate.role] = certificate in tested, present
                served = {digest(each.ensemble.state_dict()) for each in self._of_kind("unlearning")}
                self._report.add_result(
                    certificate.role,
                    certificate.result,
                    covered=covered and is_tested,
                    holds=served <= {present["weights_digest"]},
                    data_digest=None if is_tested else present["graph_digest"],
                )

    @override
    def outcome(self) -> Any:
        tokens = [each.token for each in self._guarantees.values()]
        return self.dirpath, self._report, self._taken, tokens

    @override
    def adopt(self, outcome: Any, pl_module: LightningModule) -> None:
        self.dirpath, self._report, self._taken, tokens = outcome
        self._module = pl_module
        self._guarantees = {ORIGINALS[token].role: ORIGINALS[token] for token in tokens if token in ORIGINALS}


def _check_folder(path: Path) -> None:
    require(not path.is_file(), f"{path} is a file. Give TrustReport a folder.")
    require(
        not ReportFolder(path).holds_run,
        f"{path} holds a run of `graphtrust fit`, whose report would be lost. Give TrustReport another folder.",
    )
