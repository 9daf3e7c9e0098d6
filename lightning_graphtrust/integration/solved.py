"""What the methods without shards share. Their one entry holds a stock ``NodeClassifier``."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from lightning.pytorch import LightningModule
from torch import Tensor
from typing_extensions import override

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.graph.features import compact
from lightning_graphtrust.core.predictor import Predictor
from lightning_graphtrust.core.task import Task
from lightning_graphtrust.errors import Problems, require
from lightning_graphtrust.integration.job import Job
from lightning_graphtrust.models import NodeClassifier
from lightning_graphtrust.unlearning.learner import Change, Learner
from lightning_graphtrust.unlearning.store import Document


class SolvedLearner(Learner):
    """Its recipe describes the model in full.

    Attributes:
        arch: The model's, and the recipe's ``learner``.
        settings: The hyper-parameters that the model follows from.
    """

    arch: ClassVar[str]
    settings: ClassVar[tuple[str, ...]]

    @classmethod
    @abstractmethod
    def check_fit(cls, job: Job, problems: Problems) -> None:
        """Add all that stands in the way of a fit, but for the kind of module."""

    @classmethod
    @abstractmethod
    def check_module(cls, module: LightningModule, recipe: Document | None = None) -> None:
        """Refuse a module for which the stock one, or the one of a stored ``recipe``, cannot be served."""

    @classmethod
    @abstractmethod
    def read_fit(cls, job: Job) -> tuple[Graph, Document]:
        """The graph to store, and the method's own part of the recipe."""

    @classmethod
    def prepare_fit(cls, job: Job) -> tuple[Graph, Learner]:
        """A bag of words is stored as a sparse matrix, since every request reads all of it."""
        graph, own = cls.read_fit(job)
        settings = {name: job.module.hparams[name] for name in cls.settings}
        recipe = {
            "learner": cls.arch,
            "settings": settings,
            "predictor": Predictor(job.module, Task("node", "multiclass", settings["num_classes"])).to_dict(),
            **own,
            "dense_features": not graph.x.is_sparse,
            "cached_files": list(getattr(job.datamodule, "cached_files", ())),
        }
        return graph if graph.x.is_sparse else graph.with_nodes(x=compact(graph.x)), cls(recipe)

    @override
    def check(self, change: Change) -> None:
        require(change.kind != "repartition", f"arch={self.arch} has no shards, so there is nothing to repartition.")

    @override
    def member(self, weights: Mapping[str, Tensor]) -> Any:
        module = self._module()
        module.load_state_dict(weights)
        return module

    def _module(self) -> Any:
        with torch.inference_mode(False):
            return NodeClassifier(arch=self.arch, **self.recipe["settings"]).to("cpu", torch.float32)
