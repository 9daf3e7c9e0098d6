"""What a certificate is, apart from Lightning."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar, TypeVar

from torch import Tensor

from lightning_graphtrust.certify.context import Context
from lightning_graphtrust.certify.result import CertificateResult, Rows
from lightning_graphtrust.certify.votes import UNREACHED
from lightning_graphtrust.core import registry
from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.hashing import graph_digest
from lightning_graphtrust.core.modules import refuse_hidden_graph
from lightning_graphtrust.core.predictor import Predictor
from lightning_graphtrust.core.provenance import Protects
from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.core.source import GraphSource
from lightning_graphtrust.core.task import Task
from lightning_graphtrust.errors import GraphTrustError, require

Result = TypeVar("Result", bound=CertificateResult)
Attack = Callable[[Any], tuple[Tensor, str]]
"""For a budget: the certified classifier's classes for the test rows under attack, and in words how it was attacked."""


class Certifier:
    """The method of a certificate, which :class:`~lightning_graphtrust.callbacks.Certificate` drives.

    A subclass names its ``key`` in the registry and implements :meth:`certify`. If it covers another classifier than
    the plain forward pass, it implements :meth:`predict` too. ``examples/own_certificate.py`` has a whole one.

    Attributes:
        protects: What the attacker changes, ``edges`` or ``features``. Data that was derived from it is refused.
        private: Whether the model is trained privately. The callback sets it.
    """

    key: ClassVar[str]
    protects: Sequence[Protects] = ("edges",)
    private = False

    def settings(self) -> dict[str, Any]:
        """The callback's arguments, as JSON values."""
        return {}

    def problems(self, task: Task, source: GraphSource, predictor: Predictor) -> Iterator[str]:
        """Why the model or the data could not be certified. It is asked before training and before certifying."""
        if not task.classifies:
            yield (
                f"A certificate proves that one class stays ahead of the others, which has no meaning for {task.name}. "
                "Certify a model that picks one class; DifferentialPrivacy and ShardedUnlearning take this task."
            )
        elif task.level == "edge":
            yield "Certificates are for nodes or graphs, not for link prediction. ShardedUnlearning takes that task."
        else:
            for protected in self.protects:
                yield from source.problems(protected)
            try:
                refuse_hidden_graph(predictor.module, source.graph.num_nodes, UNREACHED)  # It has now seen a graph.
                self.check(predictor, source.graph)
            except GraphTrustError as error:
                yield str(error)

    def check(self, predictor: Predictor, graph: Graph) -> None:
        """Refuse what this method in particular cannot certify. The model may be untrained."""

    def certify(self, predictor: Predictor, graph: Graph, context: Context) -> CertificateResult:
        """The certificate of the labelled test nodes, or graphs. :meth:`result` builds it."""
        raise NotImplementedError

    def predict(self, predictor: Predictor, graph: Graph, context: Context) -> Rows:
        """The certified classifier's answers for all nodes, or graphs, with their radii."""
        raise GraphTrustError("This certificate covers the model's own forward pass. Predict with the model.")

    def training_settings(self) -> dict[str, Any] | None:
        """The callback's arguments that shape :meth:`augment`, or None if training batches stay as they are."""
        return None

    def augment(self, graph: Graph) -> Graph:
        """What a training step sees. Draw through torch's generator: it is a shard's own, or secret under privacy."""
        return graph

    def attack(self, result: Any, predictor: Predictor, graph: Graph) -> Attack:
        """An attack on the certified classifier that keeps to the threat model of ``result``."""
        raise GraphTrustError(f"The certificate {self.key} has no attack.")

    def result(self, kind: type[Result], predictor: Predictor, graph: Graph, rows: Rows, **fields: Any) -> Result:
        """A result with the digests, settings and labels filled in.

        Args:
            kind: ``CertificateResult``, or a subclass.
            predictor: The model that was certified.
            graph: The graph that it was certified on.
            rows: The answers for all nodes, or graphs. Those outside the test set are dropped.
            fields: ``classifier``, ``statement`` and any other fields of ``kind``.
        """
        targets = tested(predictor, graph)
        return kind(
            method=registry.entry(self.key).title,
            settings=self.settings(),
            predictions=rows.with_snapshots(graph).select(targets),
            labels=predictor.task.targets(graph).cpu()[targets],
            level=predictor.task.level,
            aggregation_weights=getattr(predictor.module, "frozen_weights", None),
            weights_digest=predictor.digest(),
            graph_digest=graph_digest(graph),
            **fields,
        )


def tested(predictor: Predictor, graph: Graph) -> Tensor:
    """The mask of the rows that a certificate is about."""
    # A class that the model does not know counts as wrong, and is not left out.
    targets = replace(predictor.task, num_outputs=sys.maxsize).labelled(graph, "test").cpu()
    require(targets.any(), f"The test set holds no labelled {predictor.task.level}, so there is nothing to certify.")
    return targets


def require_agreement(predictor: Predictor, graph: Graph, ranks: Ranks) -> None:
    require(
        ranks.size == 1 or len(set(ranks.gather((predictor.digest(), graph_digest(graph))))) == 1,
        "The processes hold different weights or graphs, so their work does not add up to one certificate. "
        "Load the same model and data in each, with the same seed.",
    )


def is_ensemble(predictor: Predictor) -> bool:
    return hasattr(predictor.module, "member_predictors")


def weighs_by_graph(predictor: Predictor) -> bool:
    """Whether it is an ensemble that weighs its members by the graph that it is given."""
    return is_ensemble(predictor) and bool(getattr(predictor.module, "reads_graph", False))


def name_of(predictor: Predictor) -> str:
    if not is_ensemble(predictor):
        return type(predictor.module).__name__
    if len(predictor.members) == 1 and predictor.module.repair == "none":  # How a model without shards is stored.
        member = predictor.members[0].module
        arch = getattr(member, "hparams", {}).get("arch") if getattr(member, "_stock", False) else None
        return f"the {arch.replace('_', ' ')} model" if arch else type(member).__name__
    frozen = " with its frozen aggregation weights" if getattr(predictor.module, "frozen_weights", None) else ""
    return f"the {len(predictor.members)}-shard ensemble{frozen}"
