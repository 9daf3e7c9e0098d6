"""Turning a module's own cross-entropy into a robust loss, from outside its training step."""

from typing import Any

import torch
from torch import Tensor, nn

from lightning_graphtrust.callbacks._pagerank_threat import ThreatModel
from lightning_graphtrust.certify.pagerank.local import LocalSolver
from lightning_graphtrust.certify.pagerank.robust import class_margins, hinge
from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.hashing import digest
from lightning_graphtrust.core.ranks import Ranks

_TOLERANCE = 1e-6  # A gradient needs less than a certificate.


class RobustStep:
    """A forward hook for the propagation layer.

    RCE hands the module the negated worst margins as the training nodes' scores. CEM leaves the scores alone, and has
    a hinge to add to the loss.
    """

    def __init__(self, attacker: ThreatModel, loss: str, margin: float, damping: float, ranks: Ranks) -> None:
        self._attacker, self._loss, self._margin, self._damping, self._ranks = attacker, loss, margin, damping, ranks
        self._edges: str | None = None
        self._hinge: Tensor | None = None

    def start(self, graph: Graph) -> None:
        self._graph, self._hinge = graph, None
        edges = digest({"edge_index": graph.edge_index, "ids": graph.ids})
        if edges != self._edges:
            self._solver = LocalSolver(self._attacker.on(graph, partial=True), self._damping, _TOLERANCE)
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
        if self._loss == "rce":
            return scores.index_put((nodes,), -margins)
        self._hinge = hinge(margins, labels, self._margin)
        return scores

    def add_hinge(self, loss: Tensor, scale: float) -> None:
        """In place, since no hook can replace the loss."""
        if self._hinge is not None:
            with torch.enable_grad():
                loss.add_(self._hinge * scale)
        self._hinge = None
