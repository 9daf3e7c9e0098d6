"""Unlearning without shards: the ridge model is solved afresh for every change of the data."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import torch
from lightning.pytorch import LightningModule
from torch import Tensor
from typing_extensions import override

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.graph.convert import require_cuttable
from lightning_graphtrust.core.graph.features import compact
from lightning_graphtrust.core.hashing import digest, graph_digest
from lightning_graphtrust.core.predictor import LogitsFn, Predictor
from lightning_graphtrust.core.task import Task
from lightning_graphtrust.data.sources import cache_folder
from lightning_graphtrust.data.splits import visible
from lightning_graphtrust.errors import require
from lightning_graphtrust.integration.job import Job
from lightning_graphtrust.models import NodeClassifier
from lightning_graphtrust.models.ridge import RidgeNetwork
from lightning_graphtrust.unlearning import codec
from lightning_graphtrust.unlearning.learner import UNTRAINED, Blueprint, Change, Learner
from lightning_graphtrust.unlearning.shards import ShardPlan
from lightning_graphtrust.unlearning.store import Document
from lightning_graphtrust.unlearning.store.receipts import UNCONDITIONAL, Promise

_SETTINGS = ("in_channels", "num_classes", "class_weights")
_OUTCOME = (
    "the ridge model, with its choice of preset and its calibration, equals bit for bit a fresh fit on the resulting "
    "data, for the same software and processor"
)


class RidgeLearner(Learner):
    """Its one entry holds a ``NodeClassifier(arch="ridge")``, which the recipe describes in full."""

    def __init__(self, recipe: Document) -> None:
        self.recipe = recipe
        self.num_classes = recipe["settings"]["num_classes"]

    @override
    def learn(self, change: Change) -> list[Document]:
        training, validation, fingerprint = self._input(change)
        if fingerprint == change.entries[0]["fingerprint"]:
            return change.entries
        objects, labelled = {}, training.labelled("train_mask", self.num_classes)
        if labelled.any():
            module = self._module()
            assert isinstance(module.net, RidgeNetwork)
            module.net.solve(training, validation)
            objects["weights"] = change.put(codec.encode_tensors(module.state_dict()))
        counts = training.labels[labelled].bincount(minlength=self.num_classes).tolist()
        return [change.entries[0] | {"fingerprint": fingerprint, "objects": objects, "class_counts": counts}]

    @override
    def replay(self, change: Change) -> Iterator[tuple[int, Document]]:
        return enumerate(self.learn(replace(change, entries=[UNTRAINED])))

    @override
    def affected(self, change: Change) -> list[int]:
        return [0] * (self._input(change)[2] != change.entries[0]["fingerprint"])

    @override
    def check(self, change: Change) -> None:
        require(change.kind != "repartition", "The ridge model has no shards, so there is nothing to repartition.")

    @override
    def member(self, weights: Mapping[str, Tensor]) -> NodeClassifier:
        module = self._module()
        module.load_state_dict(weights)
        return module

    @override
    def promise(self, change: Change, entries: list[Document]) -> Promise:
        return Promise(UNCONDITIONAL, f"Now {_OUTCOME}.")

    @override
    def statement(self) -> str:
        return (
            f"After a request or an update, {_OUTCOME}, provided that each node's features come from that node alone; "
            "feature widths, column types and class names count as public."
        )

    @override
    def cached_copies(self) -> dict[str, Path]:
        return {name: cache_folder() / name for name in self.recipe["cached_files"]}

    def _module(self) -> NodeClassifier:
        with torch.inference_mode(False):
            return NodeClassifier(arch="ridge", **self.recipe["settings"]).to("cpu", torch.float32)

    def _input(self, change: Change) -> tuple[Graph, Graph, str]:
        """What the loaders of a fresh fit would yield for training and validation, and a digest of the two."""
        graph = change.graph.joined([0, 1]) if self.recipe["has_ids"] else change.graph.in_order()
        if not self.recipe["has_ids"]:
            graph = replace(graph, nodes={name: column for name, column in graph.nodes.items() if name != "node_id"})
        training = validation = graph
        if (inductive := self.recipe["inductive"]) is not None:
            training = visible(graph, "train", inductive)
            validation = visible(graph, "val", inductive) if graph.mask("val_mask").any() else training
        return training, validation, digest({"train": graph_digest(training), "val": graph_digest(validation)})


def prepare_fit(job: Job, plan: ShardPlan, threads: int, reset: bool) -> tuple[Graph, ShardPlan, RidgeLearner]:
    """A bag of words is stored as a sparse matrix, since every request reads all of it."""
    source, datamodule, settings = job.source(), getattr(job.trainer, "datamodule", None), job.module.hparams
    is_ours = bool(getattr(datamodule, "serves_own_graph", False) and source.provenance.whole)
    graph = require_cuttable(source.whole if is_ours else source.graph).to("cpu")
    _require_stock(job.module)
    RidgeNetwork(*(settings[name] for name in _SETTINGS)).check(graph)
    recipe = {
        "learner": "ridge",
        "settings": {name: settings[name] for name in _SETTINGS},
        "predictor": Predictor(job.module, Task("node", "multiclass", settings["num_classes"])).to_dict(),
        "has_ids": "node_id" in graph.nodes,
        "inductive": getattr(datamodule, "inductive", False) if is_ours else None,
        "dense_features": not graph.x.is_sparse,
        "cached_files": list(getattr(datamodule, "cached_files", ())),
    }
    return graph if graph.x.is_sparse else graph.with_nodes(x=compact(graph.x)), plan, RidgeLearner(recipe)


def restore_learner(blueprint: Blueprint, module: LightningModule, logits_fn: LogitsFn | None) -> RidgeLearner:
    _require_stock(module)
    for name, then in blueprint.recipe["settings"].items():
        now = module.hparams[name]
        require(
            now == then or (now is None and name != "class_weights"),
            f"This is not the module of the store: `{name}` was {then}, and is now {now}.",
        )
    return RidgeLearner(blueprint.recipe)


def _require_stock(module: LightningModule) -> None:
    require(
        isinstance(module, NodeClassifier) and module.hparams["arch"] == "ridge",
        'This store holds a ridge model. Open it with NodeClassifier(arch="ridge").',
    )
    require(
        all(getattr(type(module), name) is getattr(NodeClassifier, name) for name in ("forward", "graph_logits")),
        f"Under unlearning, arch=ridge is served as it is solved, without the forward of {type(module).__name__}. Use "
        "NodeClassifier itself.",
    )
