"""A finished run, opened again."""

import json
from copy import deepcopy
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import torch
from lightning.pytorch import Callback, LightningDataModule, LightningModule, Trainer
from lightning.pytorch.loggers import Logger

from lightning_graphtrust.callbacks import ShardedUnlearning, _tracking
from lightning_graphtrust.callbacks._base import CERTIFICATES
from lightning_graphtrust.callbacks._voting import collection_digest
from lightning_graphtrust.cli.launch import ONE_DEVICE
from lightning_graphtrust.cli.parser import GraphTrustCLI
from lightning_graphtrust.cli.run_dir import RunDir
from lightning_graphtrust.core.files import write_atomically
from lightning_graphtrust.core.hashing import digest, graph_digest
from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.data import GraphDataModule, TableDataModule
from lightning_graphtrust.errors import GraphTrustError, require
from lightning_graphtrust.models.loaders import stage_loaders
from lightning_graphtrust.models.scoring import served_graph
from lightning_graphtrust.report import document, summary
from lightning_graphtrust.report.edges import edges_csv
from lightning_graphtrust.report.page import write_page

_FIXED = ("model", "data", "privacy", "unlearning", "ckpt_path", "overwrite", "include_uncovered")


class Run:
    """``settings`` may change how the run is certified and on which device, but not what was trained.

    They apply on top of the last certificate's settings, which apply on top of ``config.yaml``. The number of
    devices is not kept, since the run may have moved.
    """

    def __init__(
        self, path: Path, settings: list[str], loggers: list[Logger] | None = None, drop_failed: bool = False
    ) -> None:
        self.dir = RunDir(path)
        self.ranks = Ranks.current()
        self.dir.share(self.ranks)
        self.report = document.read_report(self.dir.report)
        self._written = deepcopy(self.report)
        self._loggers = loggers
        self._config_text = self.dir.config.read_text(encoding="utf-8")
        base = ["--config", str(self.dir.config), "--config", json.dumps({"trainer": ONE_DEVICE})]
        for key, last in (self.report["certificates"] or {}).items():
            base += ["--config", json.dumps({key: last["settings"]})]
        self.cli = GraphTrustCLI(base + settings)
        fitted = self.cli.parser.parse_args(base) if settings else self.cli.config
        for key in _FIXED:
            require(self.cli.config[key] == fitted[key], f"--{key} cannot change after fit. Start a new run.")
        self.certificates: dict[str, Any] = {
            key: self.cli.guarantees[key] for key in CERTIFICATES if key in self.cli.guarantees
        }
        self.unlearning = None
        if "unlearning" in self.cli.guarantees:
            self.unlearning = ShardedUnlearning.open(
                self.dir.store,
                self.cli.model,
                logits_fn=self.cli.logits_fn,
                progress=self.cli.config.trainer.enable_progress_bar is not False,
                drop_failed=drop_failed,
                trainer=self.cli.scoring_trainer([], logger=False) if self.ranks.size > 1 else None,
            )
        self.save()

    @cached_property
    def module(self) -> LightningModule:
        """The ensemble, or the module into which :meth:`evaluate` loads the checkpoint."""
        return self.unlearning.ensemble if self.unlearning else self.cli.model

    @cached_property
    def weights(self) -> dict[str, Any]:
        weights = self.module.state_dict() if self.unlearning else read_checkpoint(self.dir.checkpoint)["state_dict"]
        return dict(weights)

    @cached_property
    def datamodule(self) -> LightningDataModule:
        """A sharded run reads its stored graph, so it needs no source files and cannot get a node back from them."""
        source: LightningDataModule = self.cli.datamodule
        if self.unlearning and isinstance(source, GraphDataModule) and source.serves_own_graph:
            return GraphDataModule(self.unlearning.graph, inductive=source.inductive)
        if isinstance(source, TableDataModule):  # The files may have changed, but the weights' encoding has not.
            source.follow(self.report["data"]["schema"])
        return source

    @property
    def voter(self) -> Any:
        """The certificate whose vote ``predict`` serves, or None."""
        return self.certificates.get("smoothing") or self.certificates.get("edge_hash")

    @property
    def sharded(self) -> ShardedUnlearning:
        if self.unlearning is None:
            raise GraphTrustError(f"{self.dir.path} has no shards. Fit it with --unlearning.num_shards 20.")
        return self.unlearning

    def evaluate(self, stage: Literal["validate", "test", "predict"], *callbacks: Callback | None) -> Any:
        """Run a Trainer's loop, so that the module and the data go through all their own hooks."""
        chosen = [self.cli.guarantees.get("privacy"), *callbacks, _Freshness(self.report)]
        trainer = self.cli.scoring_trainer([callback for callback in chosen if callback], self._loggers or False)
        options: dict[str, Any] = {} if stage == "predict" else {"verbose": False}
        if not self.unlearning and self.weights:  # Reading them names a damaged file.
            options |= {"ckpt_path": self.dir.checkpoint, "weights_only": True}
        try:
            return getattr(trainer, stage)(self.module, datamodule=self.datamodule, **options)
        except RuntimeError as error:
            require("loading state_dict" not in str(error), f"{self.dir.checkpoint} does not fit config.yaml. {error}")
            raise

    def validate(self) -> None:
        metrics = self.evaluate("validate")
        self.report["validation"] = document.scores_section(metrics[0] if metrics else {}, "val")
        self.save()

    def test(self, *certificates: Any) -> None:
        """Score the test nodes, and replace the report's sections for these certificates."""
        metrics = self.evaluate("test", *certificates)
        further = getattr(self.cli.guarantees.get("privacy"), "test_scores", None) or {}
        self.report["test"] = document.scores_section({**(metrics[0] if metrics else {}), **further}, "test")
        if results := {each.role: each.result.to_dict() for each in certificates if each.result}:
            self.report["certificates"] = (self.report["certificates"] or {}) | results
        if "pagerank" in results:  # The certified ratio depends on this spanning tree. --pagerank.fixed reads it back.
            tree = next(each.result.fixed_edges for each in certificates if each.role == "pagerank")
            write_atomically(self.dir.fixed_edges, edges_csv(tree).encode())

    def close(self, include_uncovered: bool = False) -> None:
        """End a command: write the report, tell the loggers, and print the summary."""
        self.save()
        if not self.dir.page.exists():
            write_page(self.dir.page, self.report, self._config_text)
        _tracking.publish(self._loggers or [], self.report, self._config_text, include_uncovered)
        print(summary.summarise(self.report))
        print(summary.table([("Report", str(self.dir.page))]))

    def save(self) -> None:
        """Write the report and its page if it has changed, after catching up with requests made from anywhere."""
        if unlearning := self.unlearning:
            result, privacy = unlearning.result, unlearning.privacy_result
            assert result is not None
            document.follow_requests(self.report, result.to_dict(), unlearning.graph_counts)
            self.report["privacy"] = privacy and privacy.to_dict()
        if self.report != self._written:
            had_page = self.dir.page.exists()
            self.dir.page.unlink(missing_ok=True)  # An interruption must not leave a page that shows older claims.
            document.write_report(self.dir.report, self.report)
            self._written = deepcopy(self.report)
            if had_page:
                write_page(self.dir.page, self.report, self._config_text)


class _Freshness(Callback):
    """Marks the report's certificates as stale when the weights or the test graph are not those that they name."""

    def __init__(self, report: document.Report) -> None:
        self._report = report
        self._collection: str | None = None

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._report["certificates"]:
            self._collection = collection_digest(pl_module, stage_loaders(trainer, "test"))

    def on_test_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, *args: Any, **kwargs: Any
    ) -> None:
        if self._report["certificates"]:
            graph = self._collection or graph_digest(served_graph(pl_module, batch))
            document.check_certificates(self._report, weights_digest=digest(pl_module.state_dict()), graph_digest=graph)


def read_checkpoint(path: Path) -> dict[str, Any]:
    require(path.is_file(), f"There is no checkpoint {path}.")
    try:
        checkpoint: dict[str, Any] = torch.load(path, "cpu", weights_only=True)
        checkpoint["state_dict"]
    except Exception as error:  # torch raises whatever its unpickler runs into.
        raise GraphTrustError(
            f"{path} is damaged, or is not a checkpoint of tensors and plain values ({type(error).__name__})."
        ) from None
    return checkpoint
