"""Certifying the gated vote of a student."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor
from typing_extensions import override

from lightning_graphtrust.certify.baseline import with_exposure
from lightning_graphtrust.certify.certifier import Attack, Certifier, name_of, tested
from lightning_graphtrust.certify.context import Context
from lightning_graphtrust.certify.distilled.gate import KINDS, GatedVote
from lightning_graphtrust.certify.distilled.student import Student
from lightning_graphtrust.certify.result import CertificateResult, Rows
from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.graph.checks import check_graph
from lightning_graphtrust.core.hashing import digest
from lightning_graphtrust.core.predictor import Predictor
from lightning_graphtrust.errors import require

_LARGEST_ON_CURVE = 10


@dataclass
class DistilledCertifier(Certifier):
    """The method of ``DistilledCertificate``.

    Attributes:
        margin: The student's lead at which a node answers alone.
        student: Part of the certified classifier, and so never fitted to a graph that is merely served.
        origin: The digests of the ``weights`` that it learnt from and of what had been ``forgotten`` by then, and
            whether it learnt from the ``certified`` graph, for want of the training graph.
    """

    key = "distilled"
    protects = ("edges", "features")

    margin: float
    student: Student | None = None
    origin: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require(0 <= self.margin < math.inf, f"margin must be finite and not negative, not {self.margin!r}.")

    @override
    def settings(self) -> dict[str, Any]:
        return {"margin": self.margin}

    @override
    def check(self, predictor: Predictor, graph: Graph) -> None:
        require(
            not check_graph(graph).is_collection,
            "DistilledCertificate classifies nodes by their own features. For whole graphs, use HashCertificate.",
        )

    def distil(self, teacher: Predictor, graph: Graph, context: Context, certified: bool = False) -> None:
        """One process fits the student, so that all hold the same."""
        with context.ranks.together():
            student = Student.distil(teacher, graph) if context.ranks.leads else None
        self.student, self.origin = context.ranks.broadcast(student), _origin(teacher) | {"certified": certified}

    @override
    def predict(self, predictor: Predictor, graph: Graph, context: Context) -> Rows:
        return self._vote(predictor, graph).rows()

    @override
    def certify(self, predictor: Predictor, graph: Graph, context: Context) -> CertificateResult:
        if not self._has_student(predictor):
            self.distil(predictor, context.training or graph, context, certified=context.training is None)
        vote, targets = self._vote(predictor, graph), tested(predictor, graph)
        classifier = f"the gated vote of an edge-free student of {name_of(predictor)}"
        result = self.result(
            CertificateResult,
            predictor,
            graph,
            vote.rows(),
            classifier=classifier,
            statement=f"With certainty, {classifier} (not the plain forward pass) keeps its prediction under any "
            "test-time edge flips, injected nodes with any features and edges, or other nodes whose features and edges "
            "the attacker controls, one kind at a time and each within that node's radius; the radii are exact, and "
            "the node's own features and the student are held fixed.",
            exclusions=[
                "the plain forward pass",
                "changes to the node's own features",
                "changes to the graph that the student learnt from",
            ],
            radii=dict.fromkeys(KINDS, range(_LARGEST_ON_CURVE + 1)),
        )
        correct = result.predictions.label == result.labels
        beyond = float((correct & result.predictions.radius["injected_nodes"].isinf()).double().mean())
        alone = float((vote.scores.argmax(1)[targets] == result.labels).double().mean())
        notes = [("Any budget", f"{beyond:.1%} of the test nodes are correct and withstand any number of changes.")]
        statement = "The student by itself (margin=0) reads no edges, so it keeps this accuracy under any such attack."
        baseline = {"name": "Student by itself", "statement": statement, "accuracy": alone}
        training = graph if self.origin["certified"] else context.training
        return with_exposure(replace(result, notes=notes, baseline=baseline), predictor, graph, training)

    @override
    def attack(self, result: CertificateResult, predictor: Predictor, graph: Graph) -> Attack:
        vote, targets = self._vote(predictor, graph), tested(predictor, graph)

        def attack(budget: int) -> tuple[Tensor, str]:
            attacked = replace(vote, graph=vote.attacked(targets, budget)).rows().label
            return attacked[targets], "after the worst edge flips for each test node by itself"

        return attack

    def _has_student(self, teacher: Predictor) -> bool:
        return self.student is not None and _origin(teacher).items() <= self.origin.items()

    def _vote(self, predictor: Predictor, graph: Graph) -> GatedVote:
        require(
            self._has_student(predictor),
            "There is no student of this model as it now is, and an attacker could steer one that learnt from the "
            "served graph. Certify first (`graphtrust certify`, or trainer.test), or call distil(module, data) on a "
            "graph that you trust.",
        )
        assert self.student is not None
        return GatedVote(graph.to("cpu"), self.student(graph.x), self.margin)


def _origin(teacher: Predictor) -> dict[str, str]:
    """A request can leave an ensemble's weights as they are, and still name a node that the student learnt from."""
    tombstones = getattr(teacher.module, "tombstones", None)
    forgotten = {} if tombstones is None else {"forgotten": digest({"subjects": sorted(tombstones.subjects)})}
    return {"weights": teacher.digest(), **forgotten}
