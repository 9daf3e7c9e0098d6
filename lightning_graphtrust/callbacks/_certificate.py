"""What the certificate callbacks share: certifying at the end of a test, and noticing when that no longer holds."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Generic, TypeVar

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor, nn
from torch_geometric.data import Data
from typing_extensions import override

from lightning_graphtrust.callbacks._attack import attack_section
from lightning_graphtrust.callbacks._base import Guarantee, certificates, find, log_metrics, ranks_of
from lightning_graphtrust.callbacks._baseline import edge_free_baseline
from lightning_graphtrust.callbacks._template_guard import refuse_template
from lightning_graphtrust.certify.parts import is_collection
from lightning_graphtrust.certify.result import CertificateResult, Rows
from lightning_graphtrust.core.graph import Graph, to_batch
from lightning_graphtrust.core.graph.container import FULL_DEGREE
from lightning_graphtrust.core.graph.transforms import refuse_edge_transforms, refuse_feature_transforms
from lightning_graphtrust.core.hashing import digest, fingerprint, graph_digest
from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.errors import require
from lightning_graphtrust.models.adapter import LogitsFn
from lightning_graphtrust.models.ensemble import ShardEnsemble
from lightning_graphtrust.models.loaders import after_hooks, only_graph, stacked_graph, stage_loaders, transfer_hooks
from lightning_graphtrust.models.scoring import served_graph
from lightning_graphtrust.unlearning.tombstones import Tombstones

Result = TypeVar("Result", bound=CertificateResult)


class Certificate(Guarantee, ABC, Generic[Result]):
    """A subclass computes its result in :meth:`_compute`. The rest is done here."""

    def __init__(self, logits_fn: LogitsFn | None, baseline: bool = True) -> None:
        super().__init__(logits_fn)
        self._baseline = baseline
        self._private = False
        self._result: Result | None = None
        self._certified: tuple[nn.Module, Tombstones | None] | None = None
        self._tested: Graph | None = None
        self._tests_one_graph = False
        self._is_news = False  # Whether the result is from the Trainer's current call.

    @property
    def result(self) -> Result | None:
        """The last certificate. It turns stale when the model changes, and loses the nodes that are forgotten."""
        if self._certified:
            catch_up(self._certified[0])
        self._expire()
        return self._result

    def certify(self, module: nn.Module, data: Data | Sequence[Data], progress: bool = False) -> Result:
        """Certify without a Trainer, and keep the outcome in ``result``.

        It covers the labelled nodes in ``data.test_mask``, or for a vote the labelled graphs of a list or Batch.
        """
        catch_up(module)
        return self._certify(module, self._served(module, data), Ranks(), progress)

    def attack(
        self, module: nn.Module, data: Data, budgets: Sequence[int] | None = None, progress: bool = False
    ) -> Result:
        """Attack the classifier just certified, within its threat model. ``result.attack`` keeps that upper bound."""
        require(self.result and not self.result.stale, "There is no current certificate to attack. Certify first.")
        self._attach(attack=attack_section(self, module, self._served(module, data), budgets, progress=progress))
        assert self._result is not None
        return self._result

    @override
    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        self._is_news, self._private = False, find(trainer, "privacy") is not None

    @override
    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        loaders = stage_loaders(trainer, "test")
        self._check_loaders(loaders)
        self._tested = self._behind(pl_module, loaders)
        self._tests_one_graph = not is_collection(self._tested) and only_graph(loaders) is not None
        if not self._tests_one_graph and (hooks := transfer_hooks(trainer, pl_module)):
            require(
                all(_passes_unchanged(pl_module, batch) for batch in loaders[0]),
                f"{' or '.join(hooks)} changes the batches, so the graphs that are certified together would not be "
                "those that are served. Move that work into the model's forward.",
            )

    @override
    def on_test_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, *args: Any, **kwargs: Any
    ) -> None:
        # The batch has been through the transfer hooks, and the loader's graph has not.
        if self._tests_one_graph:
            self._tested = self._served(pl_module, batch).copy()

    @override
    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        graph, self._tested = self._tested, None
        if graph is None:
            return
        result = self._certify(pl_module, graph, ranks_of(trainer), shows_progress(trainer))
        if not self._is_private(pl_module):  # It reads the private graph.
            prefix = f"{self.role}_" * (len(certificates(trainer)) > 1)
            log_metrics(trainer, {prefix + name: value for name, value in result.metrics().items()})

    @abstractmethod
    def _compute(self, module: nn.Module, graph: Graph, targets: Tensor, ranks: Ranks, progress: bool) -> Result:
        """The result for the rows in the mask ``targets``. Every rank calls this, and gets the same."""

    @property
    def _covers_edges(self) -> bool:
        return True

    def _facts(self, module: nn.Module, graph: Graph, targets: Tensor, rows: Rows) -> dict[str, Any]:
        """The fields of a result that no method has a say in. ``rows`` are those of all nodes."""
        return {
            "predictions": with_snapshots(rows, graph).select(targets),
            "level": "graph" if is_collection(graph) else "node",
            "aggregation_weights": getattr(module, "frozen_weights", None),
            "labels": self._labels(graph)[targets],
            "weights_digest": digest(module.state_dict()),
            "graph_digest": graph_digest(graph),
        }

    def _attach(self, **sections: dict[str, Any] | None) -> None:
        """Add ``attack``, ``baseline`` or ``collective`` to the last result."""
        assert self._result is not None
        self._result = replace(self._result, **sections)  # type: ignore[arg-type]

    def _certify(self, module: nn.Module, graph: Graph, ranks: Ranks, progress: bool) -> Result:
        refuse_template(module, type(self).__name__)
        require_agreement(module, graph, ranks)
        targets = self._targets(graph)
        self._result = self._compute(module, graph, targets, ranks, progress)
        self._certified, self._is_news = (module, _tombstones(module)), True
        if self._baseline and self._covers_edges and not is_collection(graph):
            with ranks.together():
                baseline = edge_free_baseline(graph, targets, self._is_private(module)) if ranks.leads else None
            self._attach(baseline=ranks.broadcast(baseline))
        return self._result

    @override
    def _outcome(self) -> Result | None:
        return self.result if self._is_news else None

    @override
    def _adopt(self, outcome: Result, pl_module: LightningModule) -> None:
        self._result, self._certified = outcome, (pl_module, _tombstones(pl_module))

    def _expire(self) -> None:
        if self._result is None or self._certified is None:
            return
        module = self._certified[0]
        tombstones = _tombstones(module)
        if tombstones != self._certified[1]:
            remaining = [tombstones is None or not tombstones.covers(node) for node in self._result.rows().ids]
            self._result = self._result.outdated(torch.tensor(remaining, dtype=torch.bool))
        elif (
            getattr(module, "frozen_weights", None) != self._result.aggregation_weights
            or digest(module.state_dict()) != self._result.weights_digest
        ):
            self._result = replace(self._result, stale=True)

    def _is_private(self, module: nn.Module) -> bool:
        return self._private or bool(getattr(module, "private", False))

    def _check_loaders(self, loaders: list[Any]) -> None:
        """Judge the transforms behind loaders or data sets."""
        for loader in loaders:
            (refuse_edge_transforms if self._covers_edges else refuse_feature_transforms)(loader)

    def _served(self, module: nn.Module, data: Data) -> Graph:
        return served_graph(module, data)

    def _behind(self, module: nn.Module, loaders: list[Any]) -> Graph:
        """All that the loaders draw their batches from."""
        data = only_graph(loaders)
        return self._served(module, to_batch(stacked_graph(loaders, type(self).__name__)) if data is None else data)

    def _labels(self, graph: Graph) -> Tensor:
        return graph.labels.cpu()

    def _targets(self, graph: Graph) -> Tensor:
        targets = graph.mask("test_mask").cpu() & (self._labels(graph) >= 0)
        require(targets.any(), "test_mask holds no labelled node, so there is nothing to certify.")
        return targets


def catch_up(module: nn.Module) -> None:
    if isinstance(module, ShardEnsemble):
        module.catch_up()


def is_sampled(batch: Data) -> bool:
    """Whether the batch is a neighbourhood of some seed nodes, from our loader or marked as PyG's loaders mark it."""
    return FULL_DEGREE in batch or ("n_id" in batch and "batch_size" in batch)


def shows_progress(trainer: Trainer) -> bool:
    return trainer.progress_bar_callback is not None and trainer.is_global_zero


def with_snapshots(rows: Rows, graph: Graph) -> Rows:
    """An id has a row in each of its snapshots, so a further column tells them apart."""
    if "snapshot" not in graph.nodes:
        return rows
    return rows._replace(details={"snapshot": graph.tensor("snapshot").cpu(), **rows.details})


def require_agreement(module: nn.Module, graph: Graph, ranks: Ranks) -> None:
    if ranks.size > 1:
        own = (digest(module.state_dict()), graph_digest(graph))
        require(
            len(set(ranks.gather(own))) == 1,
            "The processes hold different weights or graphs, so their work does not add up to one certificate. "
            "Load the same model and data in each, with the same seed.",
        )


def _passes_unchanged(module: LightningModule, batch: Data) -> bool:
    served = after_hooks(module, batch)
    return isinstance(served, Data) and fingerprint(served) == fingerprint(batch)


def _tombstones(module: nn.Module) -> Tombstones | None:
    return module.tombstones if isinstance(module, ShardEnsemble) else None
