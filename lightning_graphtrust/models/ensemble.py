"""The model that a sharded fit serves."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torch_geometric.data import Data, HeteroData
from typing_extensions import override

from lightning_graphtrust.core.graph import Graph, from_data
from lightning_graphtrust.core.graph.container import GRAPH_NUMBER
from lightning_graphtrust.core.graph.forms import with_form
from lightning_graphtrust.core.graph.hetero import from_hetero
from lightning_graphtrust.core.hashing import digest
from lightning_graphtrust.core.predictor import LogitsFn, Predictor, graph_of
from lightning_graphtrust.core.task import Task
from lightning_graphtrust.core.tracing import is_traced
from lightning_graphtrust.errors import GraphTrustError, require
from lightning_graphtrust.integration.loaders import served_provenance
from lightning_graphtrust.integration.packages import join_package
from lightning_graphtrust.models.scoring import NodeScorer
from lightning_graphtrust.unlearning.aggregation import log_prior
from lightning_graphtrust.unlearning.codec import decode_tensors
from lightning_graphtrust.unlearning.learner import Learner
from lightning_graphtrust.unlearning.repair import repaired
from lightning_graphtrust.unlearning.serving import ServedStore
from lightning_graphtrust.unlearning.shards import ShardPlan
from lightning_graphtrust.unlearning.similarity import similarity_weights
from lightning_graphtrust.unlearning.store import Document
from lightning_graphtrust.unlearning.tombstones import Tombstones


class ShardEnsemble(NodeScorer):
    """``ensemble(x, edge_index)`` or ``ensemble(data)`` gives the mean of the shards' predictions.

    That is ``[rows, classes]`` log-probabilities, or the logits of several labels, or a regression's values.
    When a Trainer validates, tests or predicts with it, forgotten data is removed from each batch first.

    Args:
        repair: The shards' repair, which is applied to the served graph too.
        logits_fn: How a member's scores are found, if the user has said so.
        call: The members' ``Predictor.to_dict()``. By default they classify nodes.

    Attributes:
        plan: How the data was cut into shards.
        fixed_classes: Whether the classes are known to have been set before the labels were read.
        tombstones: What has been forgotten. An exported ensemble has none.
        histograms: What similarity weights compare the served graph with, or None for equal weights.
        frozen_weights: Inside :meth:`frozen`, each shard's weight.
        unavailable: Why nothing may be served at present, or None.
    """

    log_priors: Tensor
    histograms: Tensor | None

    def __init__(self, repair: str, logits_fn: LogitsFn | None = None, call: Document | None = None) -> None:
        super().__init__()
        self.members = nn.ModuleDict()
        self.register_buffer("log_priors", torch.empty(0, 0))
        self.register_buffer("histograms", None)
        self.repair, self.call = repair, call
        self.plan: ShardPlan | None = None
        self.fixed_classes = False
        self.frozen_weights: dict[str, float] | None = None
        self.tombstones: Tombstones | None = None
        self.unavailable: str | None = None
        self._logits_fn = logits_fn
        self._source: ServedStore | None = None
        self._is_current: Callable[[], bool] | None = None

    def follow(self, source: ServedStore, is_current: Callable[[], bool]) -> None:
        """``is_current`` travels with a copy, which has no source, and says whether the store has stayed as it was."""
        self._source, self._is_current = source, is_current

    def catch_up(self) -> None:
        """Take in the requests that others have made of the store. A copy cannot, and is then refused."""
        if self._source:
            self._source.catch_up()
        elif self._is_current:
            require(
                self._is_current(),
                "The store has had a request since this copy of the ensemble was brought up to date, so it may hold "
                "forgotten data. Read ShardedUnlearning's .ensemble again, and pass that.",
            )

    @property
    def reads_graph(self) -> bool:
        """Whether the shards' weights are computed anew from each graph that is served."""
        return self.histograms is not None and self.frozen_weights is None

    @contextmanager
    def frozen(self, graph: Data | Graph | Mapping[str, float]) -> Iterator[dict[str, float] | None]:
        """Inside, every graph is served with the similarity weights of this one, or with weights yielded earlier.

        Yields them by shard, or None if the shards count alike. A request that retrains a shard ends the freeze.
        """
        self.catch_up()
        members, before = self.members, self.frozen_weights
        if self.histograms is not None:
            self.frozen_weights = self._weights_from(graph)
        try:
            yield self.frozen_weights
        finally:
            self.frozen_weights = before if self.members is members else None

    @property
    def task(self) -> Task:
        return Task(**self.call["task"]) if self.call else Task("node", "multiclass", self.log_priors.size(1))

    def member_predictors(self) -> list[Predictor]:
        call = self.call or Predictor(self, self.task).to_dict()
        return [Predictor.from_dict(member, call, self._logits_fn) for member in self.members.values()]

    def member_logits(self, number: int, graph: Graph) -> Tensor:
        """One shard's scores for a graph, with the repair and its own prior. They read nothing of other shards."""
        place = list(self.members).index(str(number))
        return self.member_predictors()[place](repaired(graph, self.repair)) - self.log_priors[place]

    def combine(self, logits: Iterable[Tensor], weights: Iterable[Tensor | float] | None = None) -> Tensor:
        """The mean of the members' scores, of which one is held at a time. With :attr:`reads_graph`, give weights."""
        if weights is None and self.frozen_weights:
            weights = [self.frozen_weights[name] for name in self.members]
        require(weights is not None or not self.reads_graph, "Call this inside ensemble.frozen(graph).")
        return self.task.mean((each - prior for each, prior in zip(logits, self.log_priors, strict=True)), weights)

    def set_members(
        self, members: Mapping[int, nn.Module], log_priors: Tensor, histograms: Tensor | None = None
    ) -> None:
        named = {str(number): member.to(self.device) for number, member in members.items()}
        histograms = None if histograms is None else histograms.to(self.device)
        same_histograms = digest({"counts": histograms}) == digest({"counts": self.histograms})
        if named != dict(self.members.items()) or not same_histograms:
            self.members, self.frozen_weights = nn.ModuleDict(named), None
        self.log_priors, self.histograms = log_priors.to(self.device), histograms
        join_package(self, like=next(iter(members.values()), self))
        self.eval()

    @override
    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_source": None}

    @override
    def setup(self, stage: str) -> None:
        source, ranks = self._source, self._ranks()
        if all(ranks.gather(source is not None)) and source:
            source.share(ranks)
        self.catch_up()

    @override
    def forward(self, x: Any, edge_index: Any = None, third: Tensor | None = None, **others: Tensor) -> Tensor:
        """The scores of a PyG graph or batch, or of its parts. The graph is used as it is given.

        Args:
            x: A ``Data``, ``Batch`` or ``HeteroData``; or the features, or a dictionary of them by type.
            edge_index: With features: the edges or ``adj_t``, or a dictionary of them by type.
            third: ``edge_weight`` for nodes, ``batch`` for graphs, or ``edge_label_index`` for links.
            others: That by its name, and further attributes.
        """
        level = self.task.level
        if third is not None:
            others[{"node": "edge_weight", "graph": "batch", "edge": "edge_label_index"}[level]] = third
        graph = self._given(x, edge_index, {name: value for name, value in others.items() if value is not None})
        scores = self.graph_logits(graph)
        return scores[graph.predicted] if graph.is_hetero else scores

    @override
    def graph_logits(self, graph: Graph) -> Tensor:
        require(self.unavailable is None, str(self.unavailable))
        require(
            self.members,
            "No shard is left to predict with: each is empty, or was dropped at max_epsilon. Fit a new model.",
        )
        if not self.task.num_rows(graph):  # All of a batch has been forgotten.
            return self.log_priors[:0]
        served = repaired(graph, self.repair)
        logits = (member(served) for member in self.member_predictors())
        return self.combine(logits, self._similarity(graph) if self.reads_graph else None)

    @override
    def served_graph(self, batch: Data) -> Graph:
        graph = super().served_graph(batch)
        return graph if self.tombstones is None else self.tombstones.erase(graph, served_provenance(self))

    @override
    def configure_optimizers(self) -> Any:
        raise GraphTrustError("An ensemble cannot be trained further, since it could then no longer forget.")

    @override
    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        if (histograms := state_dict.get(f"{prefix}histograms")) is not None:  # An export's shape is not known before.
            self.histograms = torch.empty_like(histograms, device=self.device)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def _given(self, x: Any, edge_index: Any, others: dict[str, Tensor]) -> Graph:
        if isinstance(x, Mapping):
            x = HeteroData({kind: {"x": each} for kind, each in x.items()})
            x.set_value_dict("edge_index", edge_index)
        if isinstance(x, HeteroData):
            return from_hetero(x, self.member_predictors()[0].call.form.get("labelled"))
        if isinstance(x, Data):
            return graph_of(x, self)
        if self.task.level == "node" and x.layout == edge_index.layout == torch.strided:
            return Graph(edge_index, {"x": x}, dict(others))
        batch = others.pop("batch", None)
        data = Data(x, **{"edge_index" if edge_index.layout == torch.strided else "adj_t": edge_index}, **others)
        graph = from_data(data, cuttable=False)
        if self.task.level != "graph":  # The members know the pairs by the names that they were trained with.
            return with_form(graph, self.member_predictors()[0].call.form) if graph.level == "edge" else graph
        return graph.with_nodes(**{GRAPH_NUMBER: graph.edge_index.new_zeros(len(x)) if batch is None else batch})

    def _similarity(self, graph: Graph) -> Tensor:
        assert self.histograms is not None
        require(not is_traced(), "Similarity weights cannot be traced. Trace inside `with ensemble.frozen(graph):`.")
        return similarity_weights(graph, self.histograms).float()

    def _weights_from(self, given: Data | Graph | Mapping[str, float]) -> dict[str, float]:
        if isinstance(given, Data | Graph):
            graph = given if isinstance(given, Graph) else self.served_graph(given)
            return dict(zip(self.members, self._similarity(graph).tolist(), strict=True))
        require(
            set(given) == set(self.members) and min(given.values()) >= 0 and abs(sum(given.values()) - 1) < 1e-4,
            f"Frozen weights must sum to 1, with one for each of the shards {', '.join(self.members)}.",
        )
        return dict(given)


def load_ensemble(
    learner: Learner,
    plan: Document,
    entries: list[Document],
    read: Callable[[str], bytes],
    ensemble: ShardEnsemble | None = None,
    unchanged: Collection[int] = (),
) -> ShardEnsemble:
    """The ensemble of a manifest's entries: a new one, or the given one with its ``unchanged`` members kept."""
    if ensemble is None:
        ensemble = ShardEnsemble(plan["repair"], learner.logits_fn, learner.recipe.get("predictor"))
    ensemble.plan, ensemble.private = ShardPlan(**plan), learner.private
    ensemble.fixed_classes = learner.recipe.get("fixed_classes", False)
    kept = {number: ensemble.members[str(number)] for number in unchanged}
    active = {number: entry for number, entry in enumerate(entries) if entry["objects"]}

    def tensors(number: int, purpose: str) -> dict[str, Tensor]:
        return decode_tensors(read(active[number]["objects"][purpose]))

    with torch.inference_mode(False):
        members = {n: kept[n] if n in kept else learner.member(tensors(n, "weights")) for n in active}
        counts = [entry["class_counts"] if plan["aggregate"] == "prior" else None for entry in active.values()]
        priors = [log_prior(each, learner.num_classes) for each in counts]
        pieces = [tensors(number, "histograms")["histograms"] for number in active if plan["aggregate"] == "similarity"]
        ensemble.set_members(
            members,
            torch.stack(priors) if priors else torch.empty(0, learner.num_classes),
            pad_sequence(pieces, batch_first=True) if pieces else None,
        )
    return ensemble
