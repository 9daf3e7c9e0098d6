"""A finished run, opened again."""

from copy import deepcopy
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningDataModule, LightningModule, Trainer
from lightning.pytorch.loggers import Logger
from torch_geometric.data import Data

from lightning_graphtrust.callbacks import ShardedUnlearning, SmoothingCertificate
from lightning_graphtrust.callbacks._base import shared_logits_fn
from lightning_graphtrust.cli.parser import GraphTrustCLI
from lightning_graphtrust.cli.run_dir import RunDir
from lightning_graphtrust.data import GraphDataModule
from lightning_graphtrust.errors import GraphTrustError, require
from lightning_graphtrust.report import document

_FIXED = ("model", "data", "privacy", "unlearning")


class Run:
    """``settings`` may change how the run is certified and on which device, but not what was trained."""

    def __init__(self, path: Path, settings: list[str], loggers: list[Logger] | None = None) -> None:
        self.dir = RunDir(path)
        self.dir.require_run()
        self.report = document.read_report(self.dir.report)
        self._written = deepcopy(self.report)
        self._loggers = loggers
        base = ["--config", str(self.dir.config)]
        self.cli = GraphTrustCLI(base + settings)
        fitted = self.cli.parser.parse_args(base) if settings else self.cli.config
        for key in _FIXED:
            require(self.cli.config[key] == fitted[key], f"--{key} cannot change after fit. Start a new run.")
        self._new_smoothing = self.cli.config.smoothing != fitted.smoothing
        self.logits_fn = shared_logits_fn(self.cli.guarantees.values())
        self.progress = self.cli.config.trainer.enable_progress_bar is not False
        self.unlearning = None
        if "unlearning" in self.cli.guarantees:
            self.unlearning = ShardedUnlearning.open(
                self.dir.store, self.cli.model, logits_fn=self.logits_fn, progress=self.progress
            )
        self.save()

    @cached_property
    def module(self) -> LightningModule:
        """What serves predictions: the ensemble, or the trained module."""
        if self.unlearning:
            return self.unlearning.ensemble
        module: LightningModule = self.cli.model
        if str(self.cli.config.trainer.precision).startswith("64"):
            module.double()
        try:
            module.load_state_dict(read_checkpoint(self.dir.checkpoint)["state_dict"])
        except RuntimeError as error:
            raise GraphTrustError(f"{self.dir.checkpoint} does not fit config.yaml. {error}") from None
        return module

    @cached_property
    def datamodule(self) -> LightningDataModule:
        """A sharded run reads its stored graph, so it needs no source files and cannot get a node back from them."""
        source: LightningDataModule = self.cli.datamodule
        if self.unlearning and isinstance(source, GraphDataModule) and source.serves_own_graph:
            return GraphDataModule(self.unlearning.graph, inductive=source.inductive)
        return source

    @property
    def sharded(self) -> ShardedUnlearning:
        if self.unlearning is None:
            raise GraphTrustError(f"{self.dir.path} has no shards. Fit it with --unlearning.num_shards 20.")
        return self.unlearning

    @cached_property
    def smoothing(self) -> SmoothingCertificate | None:
        """As the command line sets it, or else as it was last certified, or else as it was configured."""
        last = (self.report["certificates"] or {}).get("smoothing")
        if self._new_smoothing or not last:
            return self.cli.guarantees.get("smoothing")
        configured = self.cli.guarantees.get("smoothing")
        batch_size = configured and configured._batch_size
        return SmoothingCertificate(**last["settings"], batch_size=batch_size, logits_fn=self.logits_fn)

    def trainer(self, *callbacks: Callback | None) -> Trainer:
        guarantees = [callback for callback in (self.cli.guarantees.get("privacy"), *callbacks) if callback]
        return self.cli.scoring_trainer(guarantees, self._loggers or False)

    def save(self) -> None:
        """Write the report if it has changed, after catching up with requests made from anywhere."""
        if self.unlearning:
            result, privacy = self.unlearning.result, self.unlearning.privacy_result
            assert result is not None
            if self.report["unlearning"] and self.report["unlearning"]["requests"] != result.requests:
                document.mark_stale(self.report)
                self.report["graph"] = self.report["graph"] and graph_section(self.unlearning.graph)
            self.report["unlearning"] = result.to_dict()
            self.report["privacy"] = privacy and privacy.to_dict()
        if self.report != self._written:
            document.write_report(self.dir.report, self.report)
            self._written = deepcopy(self.report)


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


def graph_section(graph: Data) -> dict[str, Any]:
    counts = {name.replace("mask", "nodes"): int(graph[name].sum()) for name in ("train_mask", "val_mask", "test_mask")}
    return {"nodes": graph.num_nodes, "edges": graph.num_edges, **counts}
