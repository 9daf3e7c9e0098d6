"""Class sums as a privacy mechanism."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from typing_extensions import override

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.predictor import Predictor
from lightning_graphtrust.core.source import GraphSource
from lightning_graphtrust.core.task import Task
from lightning_graphtrust.privacy.class_sums.sums import ClassSums, graph_problems
from lightning_graphtrust.privacy.mechanism import Release
from lightning_graphtrust.privacy.result import Scope, Unit

_STATEMENT = (
    "The weights, and all predictions on graphs without the training nodes, are {guarantee} for each training node, "
    "with its features, label and edges, provided that each node's features come from that node alone (which cannot "
    "be verified)."
)
_UNPROTECTED = (
    " Nodes outside training are not protected: the weights, and so an export, hold statistics of their features, "
    "edges and validation labels without noise."
)


@dataclass(frozen=True)
class OwnClassSums(Release):
    """For ``neighbours="none"``, whose weights are the noisy sums and nothing else."""

    key = "class_sums"
    title = "Class sums"
    reads_neighbours: ClassVar[bool] = False

    @override
    def scope(self, unit: Unit) -> Scope:
        return Scope(
            _STATEMENT + _UNPROTECTED * self.reads_neighbours,
            ("the weights", "scores and predictions on graphs without training nodes, and what follows them"),
            (
                "predictions on a graph that holds training nodes, as in a direct call on the whole graph",
                "validation and test nodes",
                "node counts and membership-inference scores",
                "the run directory and the store, which are as sensitive as the data",
                "requests, updates and their receipts, and so whether one concerned a labelled training node",
            ),
        )

    @override
    def problems(self, task: Task | None, source: GraphSource, predictor: Predictor | None) -> Iterator[str]:
        yield from super().problems(task, source, predictor)
        yield from graph_problems(source.graph, self.reads_neighbours)

    @override
    def release(self, module: nn.Module, training: Graph, validation: Graph | None, sigma: float) -> None:
        network: Any = module.net
        network.release(training, sigma)

    @override
    def canary_scores(self, included: Tensor, sigma: float) -> Tensor:
        """Each canary has a feature of its own."""
        own = torch.arange(len(included))
        x = torch.sparse_coo_tensor(own.repeat(2, 1), torch.ones(len(own)), check_invariants=True).coalesce()
        graph = Graph(own.new_zeros(2, 0), {"x": x, "y": own % 2, "train_mask": included})
        sums = torch.from_numpy(ClassSums.empty(graph, 2, "none").released(graph, sigma).sums).double()
        return sums[own, own % 2] - sums[own, 1 - own % 2]

    @override
    def rivals(self, predictor: Predictor, graph: Graph) -> dict[str, Tensor]:
        network: Any = predictor.members[0].module.net
        scores = network.class_sums.scores_from_labels_alone(graph)
        return {} if scores is None else {"from_unprotected_labels_alone": scores}


@dataclass(frozen=True)
class NeighbourClassSums(OwnClassSums):
    """For ``alike`` and ``apart``, in which a training node's term also reads its unprotected neighbours."""

    reads_neighbours = True
