"""Unlearning without shards: the ridge model is solved afresh for every change of the data."""

from collections.abc import Iterator
from dataclasses import replace

from lightning.pytorch import LightningModule
from typing_extensions import override

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.hashing import digest, graph_digest
from lightning_graphtrust.data.splits import visible
from lightning_graphtrust.errors import Problems, require
from lightning_graphtrust.integration.job import Job
from lightning_graphtrust.integration.shards.checks import check_fit
from lightning_graphtrust.integration.shards.graphs import graph_to_store, stores_whole
from lightning_graphtrust.integration.solved import SolvedLearner
from lightning_graphtrust.models import NodeClassifier
from lightning_graphtrust.models.ridge import RidgeNetwork
from lightning_graphtrust.unlearning import codec
from lightning_graphtrust.unlearning.learner import UNTRAINED, Change
from lightning_graphtrust.unlearning.shards import ONE_SHARD
from lightning_graphtrust.unlearning.store import Document
from lightning_graphtrust.unlearning.store.receipts import UNCONDITIONAL, Promise

_OUTCOME = (
    "the ridge model, with its choice of preset and its calibration, equals bit for bit a fresh fit on the resulting "
    "data, for the same software and processor"
)


class RidgeLearner(SolvedLearner):
    """Keeps ``arch="ridge"`` equal to a fresh fit."""

    arch, settings = "ridge", ("in_channels", "num_classes", "class_weights")

    @classmethod
    @override
    def check_fit(cls, job: Job, problems: Problems) -> None:
        check_fit(job, ONE_SHARD, problems)

    @classmethod
    @override
    def check_module(cls, module: LightningModule, recipe: Document | None = None) -> None:
        require(
            isinstance(module, NodeClassifier) and module.hparams["arch"] == "ridge",
            'This store holds a ridge model. Open it with NodeClassifier(arch="ridge").',
        )
        require(
            all(getattr(type(module), name) is getattr(NodeClassifier, name) for name in ("forward", "graph_logits")),
            f"Under unlearning, arch=ridge is served as it is solved, without the forward of {type(module).__name__}. "
            "Use NodeClassifier itself.",
        )
        for name, then in recipe["settings"].items() if recipe else ():
            now = module.hparams[name]
            require(
                now == then or (now is None and name != "class_weights"),
                f"This is not the module of the store: `{name}` was {then}, and is now {now}.",
            )

    @classmethod
    @override
    def read_fit(cls, job: Job) -> tuple[Graph, Document]:
        graph = graph_to_store(job)
        RidgeNetwork(*(job.module.hparams[name] for name in cls.settings)).check(graph)
        inductive = getattr(job.datamodule, "inductive", False) if stores_whole(job) else None
        return graph, {"has_ids": "node_id" in graph.nodes, "inductive": inductive}

    @override
    def learn(self, change: Change) -> list[Document]:
        training, validation, fingerprint = self._input(change)
        if fingerprint == change.entries[0]["fingerprint"]:
            return change.entries
        objects, labelled = {}, training.labelled("train_mask", self.num_classes)
        if labelled.any():
            module = self._module()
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
    def promise(self, change: Change, entries: list[Document]) -> Promise:
        return Promise(UNCONDITIONAL, f"Now {_OUTCOME}.")

    @override
    def statement(self) -> str:
        return (
            f"After a request or an update, {_OUTCOME}, provided that each node's features come from that node alone; "
            "feature widths, column types and class names count as public."
        )

    def _input(self, change: Change) -> tuple[Graph, Graph, str]:
        """What the loaders of a fresh fit would yield for training and validation, and a digest of the two."""
        graph = change.graph.joined([0, 1]) if self.recipe["has_ids"] else change.graph.in_order().without("node_id")
        training = validation = graph
        if (inductive := self.recipe["inductive"]) is not None:
            training = visible(graph, "train", inductive)
            validation = visible(graph, "val", inductive) if graph.mask("val_mask").any() else training
        return training, validation, digest({"train": graph_digest(training), "val": graph_digest(validation)})
