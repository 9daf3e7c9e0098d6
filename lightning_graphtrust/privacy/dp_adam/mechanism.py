"""The public parameters of the Gaussian mechanism that every private step runs."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from typing_extensions import override

from lightning_graphtrust.core.predictor import Predictor
from lightning_graphtrust.core.source import GraphSource
from lightning_graphtrust.core.task import Task
from lightning_graphtrust.errors import require_choice, require_count
from lightning_graphtrust.privacy.dp_adam.splitting import Splits
from lightning_graphtrust.privacy.mechanism import PrivacyMechanism
from lightning_graphtrust.privacy.result import Scope, Unit

_NOMINAL_NODES = 1000
_WEIGHTS = "the weights and the optimizer's state, at every step"
_GIVEN = "(which cannot be verified) and that the module's initial weights and constants do not depend on the data."
_NODES = Scope(
    "The weights are {guarantee} for each training node, with its features, label and edges, provided that each "
    "node's features come from that node alone, and each edge's attributes from that edge alone " + _GIVEN,
    (_WEIGHTS, "scores, certificates and predictions on graphs that hold no training node, as they are by default"),
    (
        "whatever include_uncovered adds: predictions, scores and certificates that propagate over training nodes",
        "validation scores from a batch that does not show its training nodes",
        "validation and test nodes",
        "training loss, gradient norms, node counts and membership-inference scores",
        "the run directory and the shard store, which are as sensitive as the data",
        "deletion requests and their receipts",
    ),
)
_GRAPHS = Scope(
    "The weights are {guarantee} for each training graph, with its nodes, edges and label, provided that each graph's "
    "features and label come from that graph alone " + _GIVEN,
    (_WEIGHTS, "scores and predictions for graphs outside the training set, and whatever follows them"),
    (
        "predictions for training graphs",
        "validation and test graphs",
        "a person or an entity that appears in several graphs",
        "training loss, gradient norms, graph counts and membership-inference scores",
        "the run directory, which is as sensitive as the data",
    ),
)


@dataclass(frozen=True)
class DPAdam(PrivacyMechanism):
    """Noisy sums of clipped gradients, for the module's own optimizer. ``DifferentialPrivacy`` has the arguments.

    >>> DPAdam(epsilon=2.0).events(100).steps
    100
    """

    key = "dp_adam"
    title = "Differential privacy"

    clip_norm: float = 1.0
    num_splits: Splits = "singleton"
    loss_reduction: str = "mean"
    denominator: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_positive("clip_norm", "denominator")
        require_choice("loss_reduction", self.loss_reduction, ("mean", "sum"))
        if self.num_splits != "singleton":
            require_count('num_splits, unless it is "singleton",', self.num_splits)

    @override
    def scope(self, unit: Unit) -> Scope:
        return _GRAPHS if unit == "graph" else _NODES

    @override
    def problems(self, task: Task | None, source: GraphSource, predictor: Predictor | None) -> Iterator[str]:
        if source.level == "edge":
            yield (
                "Link prediction cannot be private for nodes here: a pair's loss reads two nodes, and single nodes "
                "have no pair to learn from. ShardedUnlearning supports it, and EdgePrivacy hides the edges of a graph "
                "whose nodes are classified."
            )
            return
        yield from super().problems(task, source, predictor)
        graph = source.cuttable()
        if graph.is_hetero and self.num_splits != "singleton":
            yield 'In a heterogeneous graph, each labelled node is its own subgraph. Leave num_splits="singleton".'
        if graph.is_collection:
            if self.num_splits != "singleton":
                yield 'With one label per graph, each graph is its own unit. Leave num_splits="singleton".'
            for name, count in Counter(graph.graph_ids).most_common(1):
                if count > 1:
                    yield f"Graph {name!r} is in the training set {count} times, and ε would cover only one copy."

    @property
    def divisor(self) -> float:
        """What the noisy sum is divided by. The true number of nodes is private, so a constant stands in for it."""
        if self.denominator is not None:
            return self.denominator
        if self.loss_reduction == "sum":
            return 1.0
        return _NOMINAL_NODES * self.sample_rate if isinstance(self.num_splits, str) else float(self.num_splits)
