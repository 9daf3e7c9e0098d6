"""Turning a module's own cross-entropy into a robust loss, from outside its training step."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from lightning_graphtrust.certify.pagerank.attacker import ThreatModel
from lightning_graphtrust.certify.pagerank.local import LocalSolver
from lightning_graphtrust.certify.pagerank.robust import class_margins, hinge
from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.hashing import digest
from lightning_graphtrust.core.ranks import Ranks

_TOLERANCE = 1e-6  # A gradient needs less than a certificate.


class RobustStep:
    """A forward hook for the propagation layer.

    RCE hands the module the negated worst margins as the training nodes' scores. CEM leaves the scores alone, and has
    a hinge to add to the loss. Against added edges RCE is added too, since by itself its minimum is there the model
    that gives every node one class.
    """

    def __init__(self, attacker: ThreatModel, loss: str, margin: float) -> None:
        self._attacker, self._loss, self._margin = attacker, loss, margin
        self._edges: str | None = None
        self._penalty: Tensor | None = None

    def unused(self) -> "RobustStep":
        """The same settings, without the graph of a past fit."""
        return RobustStep(self._attacker, self._loss, self._margin)

    def start(self, graph: Graph, damping: float, ranks: Ranks) -> None:
        self._graph, self._ranks, self._penalty = graph, ranks, None
        edges = digest({"edge_index": graph.edge_index, "ids": graph.ids})
        if edges != self._edges:
            self._solver = LocalSolver(self._attacker.on(graph, partial=True), damping, _TOLERANCE)
            self._edges = edges

    def __call__(self, layer: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], scores: Tensor) -> Tensor:
        logits = args[0] if args else kwargs["logits"]
        if not logits.requires_grad:
            return scores
        nodes = self._graph.labelled("train_mask", logits.size(1)).nonzero().view(-1)
        labels = self._graph.labels[nodes]
        ranks = self._ranks
        if ranks.size > 1:  # They can share the class pairs only if they have one problem, dropout and all.
            problem = digest({"logits": logits, "nodes": nodes, "labels": labels, "edges": self._edges})
            ranks = ranks if len(set(ranks.gather(problem))) == 1 else Ranks()
        if not len(nodes):
            return scores
        margins = class_margins(logits, self._solver, nodes, labels, ranks)
        addable = self._solver.threat.addable
        if self._loss == "cem":
            self._penalty = hinge(margins, labels, self._margin)
        elif addable is None or len(addable):
            self._penalty = _safe_weight(scores[nodes], margins, labels) * functional.cross_entropy(-margins, labels)
        else:
            return scores.index_put((nodes,), -margins)
        return scores

    def add_penalty(self, loss: Tensor, scale: float) -> None:
        """In place, since no hook can replace the loss."""
        if self._penalty is not None:
            with torch.enable_grad():
                loss.add_(self._penalty * scale)
        self._penalty = None


@torch.no_grad()
def _safe_weight(scores: Tensor, margins: Tensor, labels: Tensor) -> Tensor:
    """At most 1, and so small that shrinking all logits to zero costs the clean loss twice what RCE gains by it."""
    clean = (scores.gather(1, labels[:, None]) - scores).mean().clamp(min=0)
    return (clean / (-2 * margins.mean()).clamp(min=1e-12)).clamp(max=1)
