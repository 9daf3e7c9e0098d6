"""The noisy sums, and the classifier that follows from them without another look at a training node."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from lightning_graphtrust.core.calibration import best_scale
from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.privacy.class_sums.regression import regress
from lightning_graphtrust.privacy.class_sums.rows import Basis, Neighbours, Nodes, own_rows, unit
from lightning_graphtrust.privacy.class_sums.terms import ONE, noise, summed

# If requests may come, this share of each term's square reads the node alone. It is what is left to predict with once
# an unprotected node must be forgotten, since that node is in every other part of every term.
RESERVE = 0.25
_PENALTIES = (2, 5, 10, 30, 100)


@dataclass(frozen=True)
class ClassSums:
    """Every change gives a new value.

    Attributes:
        sums: ``[columns, classes]`` whole numbers. The columns that read the node alone come last.
        sigma: The standard deviation of all the noise in ``sums``.
        own_share: The share of each term's square in those last columns.
        basis: None if the rows read no neighbour. Then so are ``weights``, and all is solved on the served graph.
        weights: ``[columns, classes]``.
        smooth: Whether scores are propagated among the unprotected nodes.
    """

    sums: np.ndarray
    sigma: float = 0.0
    own_share: float = 1.0
    basis: Basis | None = None
    weights: np.ndarray | None = None
    smooth: bool = False

    @classmethod
    def empty(cls, graph: Graph, num_classes: int, neighbours: Neighbours, reserve: bool = False) -> ClassSums:
        """Before any term or noise. It reads the graph's unprotected nodes only."""
        if neighbours == "none":
            return cls(np.zeros((graph.x.size(1) + 1, num_classes), np.int64))
        # From their subgraph, so that no training node can sway even the order of a sum.
        basis = Basis.of(Nodes(graph.subgraph(~graph.mask("train_mask"))), apart=neighbours == "apart")
        sums = cls(np.zeros(0), own_share=RESERVE * reserve, basis=basis)
        return replace(
            sums, sums=np.zeros((sums.rows(graph.subgraph(torch.arange(1))).shape[1], num_classes), np.int64)
        )

    def rows(self, graph: Graph | Nodes) -> sparse.csr_array:
        """``[nodes, columns]``, each of norm at most 1."""
        nodes = graph if isinstance(graph, Nodes) else Nodes(graph)
        blocks = [(1 - self.own_share) ** 0.5 * self.basis.rows(nodes)] if self.basis else []
        blocks += [self.own_share**0.5 * own_rows(nodes)] if self.own_share else []
        return sparse.hstack(blocks, format="csr")

    def released(self, graph: Graph, sigma: float) -> ClassSums:
        """With a term for each labelled training node, and noise."""
        used = graph.labelled("train_mask", self.sums.shape[1]).cpu().numpy()
        terms = summed(self.rows(graph)[used], graph.labels.cpu().numpy()[used], self.sums.shape[1])
        return self.moved(terms, sigma).solved(graph)

    def moved(self, change: np.ndarray, sigma: float) -> ClassSums:
        """With terms added or taken out, under fresh noise. Without it, two versions would show those terms exactly."""
        sums = self.sums + change + noise(self.sums.shape, sigma)
        return replace(self, sums=sums, sigma=float(np.hypot(self.sigma, sigma)))

    def without_neighbours(self) -> ClassSums:
        """The reserve alone, in which no unprotected node has any part."""
        assert self.basis is not None and self.own_share
        return ClassSums(self.sums[-len(self.basis.idf) - 1 :], self.sigma, self.own_share)

    def solved(self, graph: Graph) -> ClassSums:
        """With weights, whose penalty, scale and smoothing the graph's validation nodes choose."""
        if self.basis is None:
            return self
        graph = graph.subgraph(~graph.mask("train_mask")).to("cpu")
        nodes = Nodes(graph)
        rows, held = self.rows(nodes), _validation_nodes(graph, self.sums.shape[1])
        candidates = []
        for penalty in _PENALTIES if held.any() else [_penalty(self.sigma, graph.num_nodes)]:
            weights = regress(rows, self.sums / ONE, penalty)
            weights *= _usual_scale(rows @ weights)
            for smooth in (False, True):
                scores = nodes.propagate(rows @ weights, 10 * smooth, 0.5)
                scale, loss = best_scale(torch.from_numpy(scores)[held], graph.labels[held])
                candidates.append((loss, replace(self, weights=scale * weights, smooth=smooth)))
        return min(candidates, key=lambda candidate: candidate[0])[1]

    def scores(self, graph: Graph) -> np.ndarray:
        """``[nodes, classes]`` logits. Those of a training node read its record, and no other node's do."""
        nodes = Nodes(graph)
        if self.weights is not None:
            return nodes.propagate(self.rows(nodes) @ self.weights, 10 * self.smooth, 0.5)
        rows, free, gain = own_rows(nodes), nodes.unprotected, self.own_share**-0.5
        if not free.any():
            return rows @ (self.sums / ONE)
        penalty = _penalty(gain * self.sigma, int(free.sum()))
        scores = rows @ regress(rows[free], self.sums / ONE, penalty, nodes.topics(rows)[1], penalty / 2 - 1)
        scores = nodes.propagate(scores, 10 * _neighbours_agree(nodes, scores), 0.2)
        return scores * _usual_scale(scores[free])

    def scores_from_labels_alone(self, graph: Graph) -> Tensor | None:
        """Those of a logistic regression on the validation nodes' rows, which needs no private data at all."""
        from sklearn.linear_model import LogisticRegression  # Slow to import.

        graph, classes = graph.to("cpu"), self.sums.shape[1]
        held = _validation_nodes(graph, classes).numpy()
        if not held.any() or len(np.unique(labels := graph.labels.numpy()[held])) < 2:
            return None
        rows = sparse.csr_matrix(self.rows(graph) / (1 if self.basis else self.own_share**0.5))
        model = LogisticRegression(C=10, max_iter=1000).fit(rows[held], labels)
        scores = np.full((graph.num_nodes, classes), -30.0)
        scores[:, model.classes_] = model.predict_log_proba(rows)
        return torch.from_numpy(scores)

    def to_tensors(self) -> dict[str, Tensor]:
        """Without a basis, the noisy sums and three public numbers are all that there is."""
        arrays = {"sums": self.sums, "settings": np.array([self.sigma, self.own_share, self.smooth])}
        arrays |= {name: array for name, array in vars(self.basis).items() if array is not None} if self.basis else {}
        arrays |= {} if self.weights is None else {"weights": self.weights}
        # As whole numbers, their bits outlast a change of the module's precision, and a device without float64.
        return {name: torch.tensor(np.ascontiguousarray(array).view(np.int64)) for name, array in arrays.items()}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> ClassSums:
        arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
        reals = {name: array.view(np.float64) for name, array in arrays.items()}
        sigma, own_share, smooth = reals["settings"].tolist()
        basis = (
            Basis(reals["idf"], reals["mean"], reals["topics"], arrays.get("neighbours")) if "idf" in reals else None
        )
        return cls(arrays["sums"], sigma, own_share, basis, reals.get("weights"), bool(smooth))


def graph_problems(graph: Graph, reads_neighbours: bool) -> Iterator[str]:
    if graph.level != "node" or graph.is_hetero or "snapshot" in graph.nodes:
        yield "arch=class_sums classifies the nodes of one graph, without types or snapshots. Use arch=linear."
    elif reads_neighbours and graph.mask("train_mask").all():
        yield (
            "neighbours=alike and apart learn from the nodes outside training, and the training graph has none. Set "
            "inductive=False, or neighbours=none."
        )


def _validation_nodes(graph: Graph, num_classes: int) -> Tensor:
    if "val_mask" not in graph.nodes:
        return torch.zeros(graph.num_nodes, dtype=torch.bool)
    return graph.labelled("val_mask", num_classes)


# The constants of these three rules, which need no label, were chosen on the validation nodes of public graphs.
def _penalty(sigma: float, rows: int) -> float:
    return float(np.clip(18_000 * sigma / max(rows, 1), 2, 50))


def _usual_scale(scores: np.ndarray) -> float:
    return 2 / (float(np.sqrt(np.mean(scores**2))) or 1) if scores.size else 1.0


def _neighbours_agree(nodes: Nodes, scores: np.ndarray) -> bool:
    """Whether linked unprotected nodes lean to the same classes, so that propagating the scores will help."""
    leaning = unit(scores - scores[nodes.unprotected].mean(0)).toarray()
    linked = nodes.unprotected & (nodes.degrees > 0)
    agreement = (leaning * (nodes.heard @ leaning)).sum(1)[linked] / nodes.degrees[linked]
    return bool(linked.any() and agreement.mean() > 0.25)
