"""What the certificates of a vote share: training on what the voters see, and serving the vote."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor, nn
from torch_geometric.data import Batch, Data
from typing_extensions import override

from lightning_graphtrust.callbacks import _graph_votes
from lightning_graphtrust.callbacks._base import augmenter, certificates, find, ranks_of
from lightning_graphtrust.callbacks._certificate import (
    Certificate,
    Result,
    catch_up,
    require_agreement,
    shows_progress,
    with_snapshots,
)
from lightning_graphtrust.callbacks._template_guard import refuse_template
from lightning_graphtrust.certify.parts import GRAPH_NUMBER, is_collection
from lightning_graphtrust.certify.passes import Logits
from lightning_graphtrust.certify.result import Rows
from lightning_graphtrust.core.graph import Graph, from_data
from lightning_graphtrust.core.graph.container import FULL_DEGREE
from lightning_graphtrust.core.hashing import graph_digest
from lightning_graphtrust.core.modules import evaluating, refuse_hidden_graph
from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.errors import require
from lightning_graphtrust.models.adapter import LogitsFn, logits_of
from lightning_graphtrust.models.ensemble import ShardEnsemble
from lightning_graphtrust.models.loaders import listed_graphs, only_graph, stage_loaders, whole_graph


class VotingCertificate(Certificate[Result]):
    """A subclass says what a voter sees, in :meth:`_augment`, and counts the votes, in :meth:`_vote`."""

    _kept_share: float  # Of the edges, for a voter.
    _unreached: str  # What would be the consequence if the module kept a graph of its own.

    def __init__(self, logits_fn: LogitsFn | None, baseline: bool, plain: bool) -> None:
        super().__init__(logits_fn, baseline)
        self._plain = plain

    def predict(self, module: nn.Module, data: Data | Sequence[Data], progress: bool = False) -> Rows:
        """The vote for every node of ``data``, or for every graph of a list or Batch, with its radii."""
        catch_up(module)
        return self._predict(module, self._served(module, data), Ranks(), progress)

    @abstractmethod
    def _augment(self, graph: Graph) -> Graph:
        """What one voter sees, drawn through torch's generator, which is a shard's own or secret in a private step."""

    @abstractmethod
    def _vote(self, module: nn.Module, graph: Graph, ranks: Ranks, progress: bool, among: int) -> Rows:
        """The rows of the whole graph. They are served as part of ``among`` predictions."""

    @abstractmethod
    def _check_graph(self, graph: Graph) -> None:
        """Refuse, before the training, a graph that could not be certified after it."""

    def _check_batch(self, graph: Graph) -> None:
        """Refuse a training batch that ``_augment`` cannot take."""

    @override
    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._check_fit(trainer, pl_module)

    @override
    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        self._undo.close()
        is_first, augments = trainer.global_step == 0, self._training_settings() is not None
        if find(trainer, "privacy") or not (is_first or augments):  # Privacy augments by itself, after its cut.
            return
        if _graph_votes.is_graph_level(pl_module, batch):
            graph = seen = _graph_votes.collection_graph(batch)
        else:
            graph = seen = from_data(batch, cuttable=False)
            if getattr(batch, "num_graphs", 1) > 1:
                seen = graph.with_nodes(**{GRAPH_NUMBER: batch.batch})
        if is_first:
            self._check_batch(graph)
            with evaluating(pl_module), torch.no_grad():
                self._logits(pl_module, graph)(graph.copy())
        if augments:
            seen = self._augment(seen)
            changed = {"x": seen.x, "edge_index": seen.edge_index, **seen.edges}
            if FULL_DEGREE in graph.nodes:  # A sampled batch has the degrees of the whole graph, and a voter has not.
                full = graph.tensor(FULL_DEGREE).float()
                changed[FULL_DEGREE] = torch.binomial(full, torch.full_like(full, self._kept_share)).long()
            self._undo.callback(batch.update, {name: batch[name] for name in changed})
            batch.update(changed)

    @override
    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *args: Any, **kwargs: Any) -> None:
        self._undo.close()

    @override
    def on_predict_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        voters = [each for each in certificates(trainer) if isinstance(each, VotingCertificate) and not each._plain]
        if not voters or voters[0] is not self:
            return
        loaders = stage_loaders(trainer, "predict")
        self._check_loaders(loaders)
        step = self._predict_step(pl_module, loaders, ranks_of(trainer), shows_progress(trainer))
        # No hook can replace a prediction, so the vote stands in for the module's step until predict ends.
        vars(pl_module)["predict_step"] = lambda batch, *_, **__: step(batch)
        self._undo.callback(vars(pl_module).pop, "predict_step")

    def _predict_step(self, module: nn.Module, loaders: list[Any], ranks: Ranks, progress: bool) -> Callable[..., Rows]:
        if graphs := _listed_collection(module, loaders):  # Each process has batches of its own.
            return lambda batch: self._predict(module, self._served(module, batch), Ranks(), False, len(graphs))
        whole_graph(loaders, type(self).__name__)
        return lambda batch: self._predict(module, self._served(module, batch), ranks, progress)

    def _predict(self, module: nn.Module, graph: Graph, ranks: Ranks, progress: bool, among: int = 0) -> Rows:
        refuse_template(module, type(self).__name__)
        require_agreement(module, graph, ranks)
        return with_snapshots(self._vote(module, graph, ranks, progress, among or len(self._ids(graph))), graph)

    def _check_fit(self, trainer: Trainer, module: nn.Module) -> None:
        """Whatever can be known before the training is said then."""
        augmenter(trainer)
        loaders = stage_loaders(trainer, "fit")
        self._check_loaders(loaders)
        data = _listed_collection(module, loaders) or only_graph(loaders)
        graph = None if data is None else self._served(module, data)
        refuse_hidden_graph(module, graph.num_nodes if graph else None, self._unreached)
        if graph is not None:
            self._check_graph(graph)

    @contextmanager
    def _voting(self, module: nn.Module, graph: Graph) -> Iterator[Graph]:
        """The module in eval mode, and the graph on its device."""
        refuse_hidden_graph(module, graph.num_nodes, self._unreached)
        graph = graph.to(next(module.parameters(), graph.x).device)
        # Without autocast, which Lightning applies in predict but not here in test: both must be one classifier.
        with evaluating(module), torch.autocast(graph.x.device.type, enabled=False):
            yield graph
        refuse_hidden_graph(module, graph.num_nodes, self._unreached)  # It may have kept the first that it saw.

    def _logits(self, module: nn.Module, graph: Graph) -> Logits:
        if is_collection(graph):
            return partial(_graph_votes.collection_logits, module, graph, self._logits_fn)
        return partial(logits_of, module, logits_fn=self._logits_fn)

    @override
    def _served(self, module: nn.Module, data: Data | Sequence[Data]) -> Graph:
        if not isinstance(data, Data):
            self._check_loaders([data])
            graphs = list(data) if hasattr(data, "__getitem__") else []
            require(
                graphs and all(isinstance(graph, Data) for graph in graphs),
                f"Expected a PyG Data graph, or a list of them to classify, but got {type(data).__name__}.",
            )
            return _graph_votes.collection_graph(Batch.from_data_list(graphs))
        if _graph_votes.is_graph_level(module, data):
            return _graph_votes.collection_graph(data)
        return super()._served(module, data)

    @override
    def _behind(self, module: nn.Module, loaders: list[Any]) -> Graph:
        graphs = _listed_collection(module, loaders)
        return self._served(module, graphs) if graphs else super()._behind(module, loaders)

    @override
    def _labels(self, graph: Graph) -> Tensor:
        return _graph_votes.graph_labels(graph) if is_collection(graph) else super()._labels(graph)

    @override
    def _targets(self, graph: Graph) -> Tensor:
        if not is_collection(graph):
            return super()._targets(graph)
        require((self._labels(graph) >= 0).any(), "No test graph is labelled, so there is nothing to certify.")
        return self._labels(graph) >= 0

    @staticmethod
    def _ids(graph: Graph) -> list[str]:
        return _graph_votes.graph_ids(graph) if is_collection(graph) else graph.ids


def name_of(module: nn.Module) -> str:
    if not isinstance(module, ShardEnsemble):
        return type(module).__name__
    frozen = " with its frozen aggregation weights" if getattr(module, "frozen_weights", None) else ""
    return f"the {len(module.members)}-shard ensemble{frozen}"


def collection_digest(module: nn.Module, loaders: list[Any]) -> str | None:
    """The ``graph_digest`` that a certificate of these loaders' graphs has, or None if they classify nodes."""
    graphs = _listed_collection(module, loaders)
    return graph_digest(_graph_votes.collection_graph(Batch.from_data_list(graphs))) if graphs else None


def _listed_collection(module: nn.Module, loaders: list[Any]) -> list[Data] | None:
    graphs = listed_graphs(loaders)
    return graphs if graphs and any(_graph_votes.is_graph_level(module, graph) for graph in graphs) else None
