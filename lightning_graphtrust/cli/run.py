"""A finished run, opened again."""

import os
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import yaml
from lightning.pytorch import Callback, LightningModule
from lightning.pytorch.loggers import Logger

from lightning_graphtrust.callbacks import ShardedUnlearning
from lightning_graphtrust.cli.checkpoints import read_checkpoint
from lightning_graphtrust.cli.configs import inline_config
from lightning_graphtrust.cli.launch import ONE_DEVICE
from lightning_graphtrust.cli.parser import GraphTrustCLI
from lightning_graphtrust.cli.remembered import recall, remember
from lightning_graphtrust.cli.run_dir import RunDir
from lightning_graphtrust.core import registry
from lightning_graphtrust.core.files import STATE_SUFFIX, canonical_json, file_digest
from lightning_graphtrust.core.graph import to_batch
from lightning_graphtrust.core.hashing import digest
from lightning_graphtrust.core.predictor import Predictor, served_graph
from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.core.source import read_source
from lightning_graphtrust.core.state import decode_state, state_files
from lightning_graphtrust.data import GraphDataModule, TableDataModule
from lightning_graphtrust.data.description import graph_counts, is_transparent, source_digest
from lightning_graphtrust.errors import GraphTrustError, require
from lightning_graphtrust.integration import tracking
from lightning_graphtrust.integration.loaders import source_of
from lightning_graphtrust.integration.observation import DataCheck, record_scores, stage_digest
from lightning_graphtrust.models.references import reference_scores
from lightning_graphtrust.privacy.accounting import Ledger
from lightning_graphtrust.report import summary
from lightning_graphtrust.report.claims.scores import main_score, references_of
from lightning_graphtrust.report.predictions import csv_text

_TRAINED = ("model", "data", "optimizer", "lr_scheduler", "keep", "overwrite")


class Run:
    """Hold the directory's lock while it is in use, as every command does.

    ``settings`` may change how the run is certified and on which device, but not what was trained. They apply on top
    of the last certificate's settings, which apply on top of ``config.yaml``. The number of devices is not kept, since
    the run may have moved.
    """

    def __init__(
        self, path: Path, settings: list[str], loggers: list[Logger] | None = None, drop_failed: bool = False
    ) -> None:
        self.dir = RunDir(path)
        self.ranks = Ranks.current()
        self._share_files()
        self.report = self.dir.checked_report()
        self._written = canonical_json(self.report.to_dict())
        self._loggers = loggers or []
        overlay = inline_config({"trainer": ONE_DEVICE, **recall(self.dir, self.report)})
        base = ["--config", str(self.dir.config), "--config", overlay]
        self.cli = GraphTrustCLI(base + settings)
        fitted = self.cli.parse(base) if settings else self.cli.config
        for key in (*_TRAINED, *registry.keys("privacy"), *registry.keys("unlearning")):
            require(self.cli.config.get(key) == fitted.get(key), f"--{key} cannot change after fit. Start a new run.")
        require(
            self.cli.config.ckpt_path in (None, fitted.keep),
            f"A run's claims belong to its own weights, which are the {fitted.keep} of its fit. Choose them with "
            "`fit --keep best`, or go on from a file with `fit --ckpt_path FILE`.",
        )
        self.certificates = self.cli.of_kind("certificate")
        self.unlearning = None
        if self.cli.of_kind("unlearning"):
            self.unlearning = ShardedUnlearning.open(
                self.dir.store,
                self.cli.model,
                logits_fn=self.cli.logits_fn,
                progress=self.cli.config.trainer.enable_progress_bar is not False,
                drop_failed=drop_failed,
                trainer=self.cli.scoring_trainer([], logger=False) if self.ranks.size > 1 else None,
            )
        elif not self.report.weights_digest:
            self._bind_format_1()
        self.save()
        for key, guarantee in self.cli.guarantees.items():
            if key + STATE_SUFFIX in self.report.files:
                guarantee.load_served_state(decode_state((self.dir.path / (key + STATE_SUFFIX)).read_bytes()))

    @cached_property
    def module(self) -> LightningModule:
        """The ensemble, or the module into which :meth:`evaluate` loads the checkpoint."""
        return self.unlearning.ensemble if self.unlearning else self.cli.model

    @cached_property
    def weights(self) -> dict[str, Any]:
        weights = self.module.state_dict() if self.unlearning else read_checkpoint(self.dir.checkpoint)["state_dict"]
        return dict(weights)

    @cached_property
    def datamodule(self) -> Any:
        """The data of the fit. A sharded run reads its stored graph, so it cannot get a node back from the source."""
        source, stored = self.cli.datamodule, self.report["data"]
        if self.unlearning and isinstance(source, GraphDataModule) and source.serves_own_graph:
            remaining = GraphDataModule(
                self.unlearning.graph, inductive=source.inductive, class_names=stored["class_names"]
            )
            remaining.name = stored["name"]
            return remaining
        if isinstance(source, TableDataModule):
            source.follow(stored["schema"])
        else:
            self.cli.protect_records(source)
        if not self.unlearning and (found := source_digest(source)):
            if not self.report.data_digest:  # Format 1 has only the counts, and the digests of its certificates.
                counts, then = graph_counts(source) or {}, self.report.graph or {}
                for mask, count in getattr(source, "overlap", {}).items():
                    counts[mask.replace("_mask", "_nodes")] += count
                self._require_same_data(found if counts == then else None)
                self.report.check_certified_graph(read_source(source.test_dataloader()).digest())
            self._require_same_data(found)
        return source

    @property
    def voter(self) -> Any:
        """The certificate whose classifier ``predict`` serves, or None."""
        return next((each for each in self.certificates.values() if each.serves), None)

    @property
    def sharded(self) -> ShardedUnlearning:
        if self.unlearning is None:
            raise GraphTrustError(f"{self.dir.path} has no shards. Fit it with --unlearning.num_shards 20.")
        return self.unlearning

    def evaluate(self, stage: Literal["validate", "test", "predict"], *callbacks: Callback | None) -> Any:
        """Run a Trainer's loop, so that the module and the data go through all their own hooks."""
        chosen = [callback for callback in (self.cli.privacy, *callbacks) if callback]
        is_unchecked = self.datamodule is self.cli.datamodule and not is_transparent(self.datamodule)
        if is_unchecked and (stage == "test" or self.cli.privacy):  # The split also says which nodes to withhold.
            chosen.append(DataCheck(self._require_same_data))
        options: dict[str, Any] = {} if stage == "predict" else {"verbose": False}
        if not self.unlearning:
            options |= {"ckpt_path": self.dir.checkpoint, "weights_only": True}
        try:
            with TemporaryDirectory() as root:  # Under SLURM, a Trainer loads any hpc_ckpt that it finds in its root.
                trainer = self.cli.scoring_trainer(chosen, logger=self._loggers or False, default_root_dir=root)
                return getattr(trainer, stage)(self.module, datamodule=self.datamodule, **options)
        except RuntimeError as error:
            require("loading state_dict" not in str(error), f"{self.dir.checkpoint} does not fit config.yaml. {error}")
            raise

    def validate(self) -> None:
        self._score("validate")
        self.save()

    def test(self, *certificates: Any) -> None:
        """Score the test nodes, and replace the claims of these certificates."""
        earlier = [claim for claim in self.report.of("test") if not claim.stale]
        self._score("test", *certificates)
        self.report.add_references(references_of(earlier) or self.references())
        ran = {each.role: each for each in certificates if each.result}
        for certificate in ran.values():
            self.record(certificate)
        results = {key: certificate.result for key, certificate in ran.items()}
        files = state_files(ran) | (remember(self.dir, yaml.safe_load(self.cli.saved_config()), results) if ran else {})
        self.report.files |= {name: sha256(content).hexdigest() for name, content in files.items()}
        if "pagerank" in results:  # The certified ratio depends on this spanning tree. --pagerank.fixed reads it back.
            edges = [("source", "target"), *results["pagerank"].fixed_edges]
            files[self.dir.fixed_edges.name] = csv_text(edges).encode()
        self.save(files)

    def references(self) -> dict[str, float]:
        """What the last test's score has to beat, if its data can be read. No training data is, under privacy."""
        try:
            source = source_of(self.module.trainer, "test")
            graph = served_graph(self.module, to_batch(source.graph))
            task = Predictor.of(self.module, graph, self.cli.logits_fn).task
            main = main_score([figure for claim in self.report.of("test") for figure in claim.figures])
            if main is None or task.main_metric[:3] not in main.name:  # A user's own score may be another one.
                return {}
            training = graph if "train_mask" in graph.nodes and not graph.is_collection else None
            if graph.is_collection and is_transparent(self.datamodule):
                training = served_graph(self.module, self.datamodule.splits["train"])
            return reference_scores(task, graph, None if self.report.private else training)
        except GraphTrustError:
            return {}

    def record(self, certificate: Any) -> None:
        """Put the certificate's result in the report."""
        self.report.add_result(certificate.role, certificate.result, getattr(self.cli.privacy, "covers_results", False))

    def close(self) -> None:
        """End a command: write the report, tell the loggers, and print the summary."""
        self.save(page=True)
        tracking.publish(self._loggers, self.report, self.cli.include_uncovered)
        print(summary.summarise(self.report))
        print(summary.table([("Report", str(self.dir.page))]))

    def save(self, files: dict[str, bytes] | None = None, page: bool = False) -> None:
        """Commit the report if it has changed, after catching up with requests made from anywhere."""
        if self.unlearning:
            self.report.follow_store(self.unlearning)
        has_page = self.dir.page.exists()
        is_news = files or canonical_json(self.report.to_dict()) != self._written or (page and not has_page)
        if is_news and (page or os.access(self.dir.path, os.W_OK)):  # A read-only copy can still predict.
            self.dir.write(self.report, files, page=self.ranks.leads and (page or has_page))
            self._written = canonical_json(self.report.to_dict())

    def _score(self, stage: Literal["validate", "test"], *certificates: Any) -> None:
        metrics = self.evaluate(stage, *certificates)
        is_checked = stage == "test" or is_transparent(self.cli.datamodule)
        data = "" if is_checked else stage_digest(self.module.trainer, stage)
        record_scores(self.report, stage, metrics[0] if metrics else {}, self.cli.privacy, data)

    def _require_same_data(self, found: str | None) -> None:
        require(
            found is not None and (not found or self.report.data_digest in ("", found)),
            f"The data has changed since {self.dir.path} was fitted, so its split and its claims no longer apply. "
            "Restore the data, or fit again. To predict on it as new data, name it with --nodes and --edges, "
            "--graphs or --data.",
        )
        self.report.follow_data(found or "")

    def _share_files(self) -> None:
        """Copy rank 0's run, without its store, into the scratch folder that each other rank has as its own."""
        files = {}
        with self.ranks.together():
            if self.ranks.leads and self.ranks.size > 1:
                wanted = [self.dir.config.name, self.dir.report.name, *self.dir.checked_report().files]
                wanted += [path.name for path in (self.dir.checkpoint, self.dir.fixed_edges) if path.exists()]
                files = {name: (self.dir.path / name).read_bytes() for name in wanted}
        for name, content in self.ranks.broadcast(files).items():
            if not self.ranks.leads:
                self.dir.path.mkdir(exist_ok=True)
                (self.dir.path / name).write_bytes(content)

    def _bind_format_1(self) -> None:
        """It recorded no digest of its weights. Its ledger and its certificates still tell if they were replaced."""
        checkpoint, weights = read_checkpoint(self.dir.checkpoint), digest(self.weights)
        states = [state for state in checkpoint.get("callbacks", {}).values() if isinstance(state, dict)]
        taken = next((Ledger.from_list(state["ledger"]) for state in states if state.get("ledger")), None)
        claimed = Ledger.from_list((self.report["privacy"] or {}).get("ledger", ()))
        certified = {claim.details["weights_digest"] for claim in self.report.of("certificates") if not claim.stale}
        require(
            not self.report.private
            or (taken is not None and claimed.first(taken.steps) == taken and certified <= {weights}),
            f"{self.dir.checkpoint} was replaced, so the ε in report.json would not hold. Restore it from a copy.",
        )
        self.report.bind(next(iter(certified), weights))
        self.report.follow_weights(weights)
        self.report.files[self.dir.checkpoint.name] = file_digest(self.dir.checkpoint)
