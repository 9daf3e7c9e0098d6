"""Taking the training nodes out of the batches that are scored, and knowing which scores ε then covers."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from lightning.pytorch import LightningModule
from torch_geometric.data import Data, HeteroData

from lightning_graphtrust.core.graph import Graph, from_data, overwrite
from lightning_graphtrust.core.graph.forms import form_of
from lightning_graphtrust.core.predictor import Predictor, graph_of, served_graph
from lightning_graphtrust.core.withheld import TrainingNodes, withheld, withhold
from lightning_graphtrust.data import GraphCollectionDataModule
from lightning_graphtrust.errors import GraphTrustError, warn
from lightning_graphtrust.integration.job import Job
from lightning_graphtrust.integration.loaders import source_of, validates_by_hook
from lightning_graphtrust.privacy.result import Unit
from lightning_graphtrust.privacy.scores import CoveredScores


@dataclass
class Coverage:
    """What a privacy callback knows of the data that its module is scored on.

    Attributes:
        node_type: In a heterogeneous graph, the one that is protected.
        safe: The validation metrics that were shown to be free of training data, or None if none was tried.
        stock: Whether the module's steps are ours. Those of a user may read anything that training left behind.
        validated_own: Whether the ledger is known to cover the weights that were validated last.
        tested_own: The same for the last test.
        results: Whether the last test or prediction is known to have read no protected data.
        tested: The same for the last test alone, if its steps were ours.
        scores: The last test's :class:`CoveredScores`.
    """

    unit: Unit = "node"
    node_type: str | None = None
    nodes: TrainingNodes = field(default_factory=TrainingNodes)
    safe: set[str] | None = None
    stock: bool = False
    validated_own: bool = True
    tested_own: bool = True
    results: bool = False
    tested: bool = False
    scores: dict[str, float] = field(default_factory=dict)

    def covers(self, metric: str) -> bool:
        if metric.startswith("val"):
            return self.validated_own and (self.stock if self.safe is None else _bare(metric) in map(_bare, self.safe))
        return self.tested_own and (metric.removeprefix("test_") in self.scores or self.tested)

    def to_dict(self, with_ids: bool) -> dict[str, Any]:
        nodes = self.nodes if with_ids else TrainingNodes(self.nodes.snapshots)
        ids, safe = (None if names is None else sorted(names) for names in (nodes.ids, self.safe))
        return {"snapshots": nodes.snapshots, "features": nodes.features, "ids": ids, "safe": safe}

    def load(self, state: dict[str, Any]) -> None:
        ids = None if state["ids"] is None else frozenset(state["ids"])
        self.nodes = TrainingNodes(state["snapshots"], ids, state["features"])
        self.safe = None if state["safe"] is None else set(state["safe"])

    def start_fit(self, graph: Graph, unit: Unit) -> None:
        self.unit, self.node_type, self.scores = unit, form_of(graph).get("labelled"), {}
        if unit == "node":
            self.nodes = TrainingNodes.of(graph).after(self.nodes)

    def mark(self, module: LightningModule, withholds: bool) -> None:
        known = withheld(module)
        if known and known is not self.nodes and (known.ids is not None or (known.snapshots and not self.nodes.ids)):
            self.nodes = known.after(self.nodes)  # An ensemble has them from its store, with those added since.
        self.stock = is_stock(module)
        withhold(module, self.nodes if withholds and self.unit == "node" else None)

    def start_serving(self, job: Job, own_weights: bool) -> None:
        held_out = isinstance(job.trainer.test_loop._data_source.instance, GraphCollectionDataModule)
        is_apart = (self.unit == "graph" and job.stage == "test" and held_out) or bool(withheld(job.module))
        self.results = is_apart and own_weights
        if job.stage == "test":
            self.tested_own, self.tested = own_weights, self.results and self.stock

    def validate(self, job: Job, batch: Any) -> Callable[[], None]:
        """Take the training nodes out of a validation batch. Returns the undo."""
        if self.unit == "graph" and job.stage != "fit" and not validates_by_hook(job.trainer):
            self.safe = set()  # Only the fit can tell whether a loader holds training graphs.
        if self.unit != "node":
            return _nothing
        if shows_training_nodes(job.module, batch, self.nodes):
            return self._drop(job.module, batch, "val")
        warn("The validation batch does not show which nodes trained, so its metrics are outside ε.")
        self.safe = set()
        with suppress(GraphTrustError):
            return self._drop(job.module, batch, "val")
        return _nothing

    def serve(self, job: Job, batch: Any) -> Callable[[], None]:
        """The same for a test or a prediction, unless the module is served on whole graphs."""
        if not withheld(job.module):
            return _nothing
        self.results &= shows_training_nodes(job.module, batch, self.nodes)
        self.tested &= self.results or job.stage != "test"
        return self._drop(job.module, batch, "test")

    def score(self, job: Job, batch: Any, scores: CoveredScores) -> None:
        if self.unit == "node" and shows_training_nodes(job.module, batch, self.nodes):
            try:
                graph = self.nodes.dropped(served_graph(job.module, batch))
                if "test_mask" in graph.nodes:
                    scores.update(Predictor.of(job.module, graph, job.logits_fn, job.kind), graph)
            except Exception as error:  # The module's own test must not fail over figures that it did not ask for.
                warn(f"The scores without training nodes and without edges are left out. {error}")

    def _drop(self, module: LightningModule, batch: Any, split: str) -> Callable[[], None]:
        rest = self.nodes.dropped(served_graph(module, batch))
        if rest.num_nodes == batch.num_nodes:
            return _nothing
        from_data(batch)  # Refuses an attribute that cannot be cut, and would still hold their data.
        return overwrite(batch, rest, split)


def is_stock(module: LightningModule) -> bool:
    return type(module).__module__.startswith("lightning_graphtrust.")


def shows_training_nodes(module: LightningModule, batch: Any, nodes: TrainingNodes) -> bool:
    """Whether this is one graph from which all the training nodes can be taken."""
    is_one_graph = isinstance(batch, Data | HeteroData) and getattr(batch, "num_graphs", 1) == 1
    return is_one_graph and nodes.are_marked_in(graph_of(batch, module))


def hide_training_classes(job: Job) -> None:
    """Class names count as public, so undeclared ones must not come from training rows."""
    datamodule = job.datamodule
    if getattr(datamodule, "training_only_classes", None):
        width = None
        with suppress(GraphTrustError):  # The module may be built only now, with the classes that remain.
            width = Predictor.of(job.module, source_of(job.trainer, job.stage).graph, job.logits_fn).task.num_outputs
        if job.stage == "fit" or width != datamodule.num_classes:
            datamodule.hide_training_classes(width)


def _bare(name: str) -> str:
    """However Lightning or the report spells a validation score."""
    return re.sub(r"^val[_/]|_(epoch|step)$", "", name)


def _nothing() -> None:
    pass
