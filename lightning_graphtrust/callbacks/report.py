"""The callback that writes the trust report from a user's own Trainer."""

from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from typing_extensions import override

from lightning_graphtrust import __version__
from lightning_graphtrust.callbacks import _tracking
from lightning_graphtrust.callbacks._base import CERTIFICATES, Guarantee, callbacks_of, find, ranks_of
from lightning_graphtrust.callbacks._describe import data_sections, trainer_config
from lightning_graphtrust.callbacks._privacy_loggers import limit_validation
from lightning_graphtrust.callbacks._spawn import ORIGINALS
from lightning_graphtrust.core.files import numbered_folder
from lightning_graphtrust.errors import require
from lightning_graphtrust.report import document
from lightning_graphtrust.report.page import write_page


class TrustReport(Guarantee):
    """Writes report.json and report.html after each fit, validation, test and deletion request.

    It reports on the guarantee callbacks of every Trainer that it has been in, so use one for each model. Under
    privacy, it also keeps the figures that ε does not cover from a WandbLogger.

    Args:
        dirpath: The folder to write, where an earlier report is replaced. By default, the next free reports/N under
            the Trainer's default_root_dir.
        include_uncovered: Under privacy, send W&B the figures that ε does not cover, too.
    """

    role = "report"

    def __init__(self, dirpath: str | Path | None = None, *, include_uncovered: bool = False) -> None:
        super().__init__(None)
        self.dirpath = None if dirpath is None else Path(dirpath)
        self._include_uncovered = include_uncovered
        self._report = document.new_report() | {"version": __version__}
        self._config = ""
        self._guarantees: dict[str, Any] = {}
        self._validated_at: int | None = None
        self._leads = True

    @property
    def result(self) -> dict[str, Any] | None:
        """The content of report.json, brought up to date, or None before a Trainer has run."""
        self._refresh()
        return self._report if self._report["data"] else None

    def write(self) -> None:
        """Write the files now. Call this after a change that no Trainer saw, such as a certificate's ``certify``."""
        require(self.result, "There is nothing to report yet. Fit or test a Trainer with this TrustReport.")
        if self._leads and self.dirpath:
            self.dirpath.mkdir(parents=True, exist_ok=True)
            document.write_report(self.dirpath / "report.json", self._report)
            write_page(self.dirpath / "report.html", self._report, self._config)

    @override
    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        self._leads = trainer.is_global_zero
        with ranks_of(trainer).together():
            if self._leads and self.dirpath:
                _check_folder(self.dirpath)
        if stage == "fit":  # New weights, of which only this Trainer's callbacks can promise anything.
            self._guarantees = {}
            self._report = document.new_report() | {"version": __version__}
        self._watch([each for each in callbacks_of(trainer) if isinstance(each, Guarantee) and each is not self])
        self._refresh()  # Now, so that earlier requests do not make the coming scores stale.
        if self._is_private and not self._include_uncovered:
            _tracking.keep_to_epsilon(trainer.loggers)
            if not find(trainer, "privacy"):  # Nothing takes the training nodes out of this Trainer's validation.
                limit_validation(trainer, ())

    @override
    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.sanity_checking:
            metrics = {name: value for name, value in _logged(trainer).items() if name.startswith("val")}
            section = document.scores_section(metrics, "val")
            if section and self._is_private and getattr(find(trainer, "privacy"), "_doubts_validation", True):
                section["outside_epsilon"] = True
            self._report["validation"], self._validated_at = section, trainer.global_step

    @override
    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().teardown(trainer, pl_module, stage)
        if stage == "predict":
            return
        if not self._report["data"]:
            self._report |= data_sections(getattr(trainer, "datamodule", None) or pl_module)
            self._config = trainer_config(trainer, pl_module)
        if stage == "fit" and self._validated_at != trainer.global_step:
            self._report["validation"] = None  # Those were the scores of earlier weights.
        if stage == "test":
            further = getattr(self._guarantees.get("privacy"), "test_scores", None) or {}
            self._report["test"] = document.scores_section(_logged(trainer) | further, "test")
        if self._leads:
            self.dirpath = self.dirpath or numbered_folder(Path(trainer.default_root_dir, "reports"))
        self.write()
        if stage != "validate":
            _tracking.publish(trainer.loggers, self._report, self._config, self._include_uncovered)

    @property
    def _is_private(self) -> bool:
        return "privacy" in self._guarantees or bool(self._report["privacy"])

    def _refresh(self) -> None:
        report, results = self._report, {role: each.result for role, each in self._guarantees.items()}
        if results.get("unlearning"):
            unlearning = self._guarantees["unlearning"]
            document.follow_requests(report, results["unlearning"].to_dict(), unlearning.graph_counts)
            results["privacy"] = unlearning.privacy_result
        report["privacy"] = results["privacy"].to_dict() if results.get("privacy") else None
        report["certificates"] = {role: results[role].to_dict() for role in CERTIFICATES if results.get(role)} or None

    def _watch(self, guarantees: list[Any]) -> None:
        self._guarantees |= {each.role: each for each in guarantees}
        unlearning = self._guarantees.get("unlearning")
        if unlearning and self.write not in unlearning._after_request:
            unlearning._after_request.append(self.write)

    @override
    def _outcome(self) -> Any:
        return self.dirpath, self._report, self._config, [each._token for each in self._guarantees.values()]

    @override
    def _adopt(self, outcome: Any, pl_module: LightningModule) -> None:
        self.dirpath, self._report, self._config, tokens = outcome
        self._guarantees = {}
        self._watch([ORIGINALS[token] for token in tokens if token in ORIGINALS])


def _logged(trainer: Trainer) -> dict[str, float]:
    return {name: float(value) for name, value in trainer.callback_metrics.items() if value.numel() == 1}


def _check_folder(path: Path) -> None:
    require(not path.is_file(), f"{path} is a file. Give TrustReport a folder.")
    require(
        not ((path / "config.yaml").exists() and (path / "report.json").exists()),
        f"{path} holds a run of `graphtrust fit`, whose report would be lost. Give TrustReport another folder.",
    )
