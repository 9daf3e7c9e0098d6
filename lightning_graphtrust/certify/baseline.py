"""What a certificate against edge changes has to beat, and what limits or flatters its figures."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from lightning_graphtrust.certify.certifier import Result, is_ensemble, tested
from lightning_graphtrust.certify.context import Context
from lightning_graphtrust.certify.distilled.student import Student
from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.hashing import digest
from lightning_graphtrust.core.predictor import Predictor
from lightning_graphtrust.core.withheld import is_private
from lightning_graphtrust.errors import GraphTrustError

_ISOLATING = ("edge_flips", "edge_deletions")


def in_context(result: Result, predictor: Predictor, graph: Graph, context: Context, baseline: bool) -> Result:
    """With the figures of :func:`with_exposure` and, if it is wanted, the student's accuracy."""
    # Shards and private models learn from their training nodes alone, whatever else the graph holds.
    remembers = not (is_ensemble(predictor) or is_private(predictor.module))
    with context.ranks.together():
        found = _student_baseline(predictor, graph, context.training) if baseline and context.ranks.leads else None
    result = replace(result, baseline=context.ranks.broadcast(found))
    return with_exposure(result, predictor, graph, context.training if remembers else None)


def _student_baseline(predictor: Predictor, graph: Graph, training: Graph | None) -> dict[str, Any] | None:
    """The test accuracy of the model's edge-free student, which is then dropped. None if there can be no student."""
    with suppress(GraphTrustError):
        targets = tested(predictor, graph)
        votes = Student.distil(predictor, training or graph)(graph.x).argmax(1)
        accuracy = float((votes == predictor.task.targets(graph).cpu())[targets].double().mean())
        seen = seen_share(graph, targets, training or graph)
        memory = " It learnt the model's answers for test nodes, so it would score less on new ones." * bool(seen)
        return {
            "name": "Student, which reads no edges",
            "statement": "A ridge model that learnt this model's answers reads no edges, so it keeps this accuracy "
            f"under any attack on them. DistilledCertificate serves such a student.{memory}",
            "accuracy": accuracy,
        }
    return None


def with_exposure(result: Result, predictor: Predictor, graph: Graph, training: Graph | None) -> Result:
    """With the share of test nodes that each radius could isolate, and that were in ``training``, if it is known."""
    targets, notes, isolable = tested(predictor, graph), list(result.notes), None
    if result.radius_unit in _ISOLATING:
        keys, n = graph.edge_keys().unique().cpu(), graph.num_nodes
        degree = (keys % n)[keys // n != keys % n].bincount(minlength=n)[targets]
        isolable = {str(radius): float((degree <= radius).double().mean()) for radius in result.certified_ratio}
        shown = [radius for radius in ("1", "3", "5", "10") if radius in isolable]
        shares = ", ".join(f"{isolable[radius]:.0%} with {radius}" for radius in shown)
        sentence = f"Deleting edges can cut a test node off from all its neighbours: {shares}. For those nodes, no "
        notes.append(("Isolation", sentence + "model can certify more than one without edges gets right."))
    if seen := seen_share(graph, targets, training) if training else None:
        sentence = f"{seen:.0%} of the test nodes were in the graph that was learnt from. These figures hold only if "
        notes.append(("Seen in training", sentence + "that graph was clean, and may be lower for new nodes."))
    return replace(result, notes=notes, isolable=isolable, seen_in_training=seen)


def seen_share(graph: Graph, targets: Tensor, training: Graph) -> float | None:
    """The share of the targets that are nodes of ``training``. None if the two graphs' rows cannot be matched."""
    if "node_id" in graph.nodes and "node_id" in training.nodes:
        known = set(training.ids)
        return float(torch.tensor([node in known for node in graph.ids])[targets].double().mean())
    is_same = digest({"x": graph.x}) == digest({"x": training.x})
    return 1.0 if is_same else None
