"""The exact worst case under local budgets, by policy iteration."""

import math
from typing import NamedTuple

import numpy as np

from lightning_graphtrust.certify.pagerank.threat import Threat
from lightning_graphtrust.certify.pagerank.walk import check_damping
from lightning_graphtrust.errors import require

_SWEEPS = 12  # Between two improvements, which cost about as much as five sweeps each.
_EPSILON = float(np.finfo(np.float64).eps)


class WorstGraph(NamedTuple):
    """One attacked graph, which is the worst for all nodes at once.

    Attributes:
        bound: For each node, an upper bound on its PageRank-weighted reward on any admissible graph.
        flips: The keys of the entries that differ from the clean graph.
        rows: The graph, as the start of each row and the columns.
    """

    bound: np.ndarray
    flips: np.ndarray
    rows: tuple[np.ndarray, np.ndarray]


class LocalSolver:
    """Maximises ``Πr`` over the graphs that a threat allows, in memory linear in the edges and the budgets."""

    def __init__(self, threat: Threat, damping: float, tolerance: float = 1e-11) -> None:
        check_damping(damping)
        require(
            len(threat.edges) + threat.budget.sum() + threat.num_nodes < 2**31,
            "The edges and the local budgets add up to more than 2^31 entries. Lower the budgets.",
        )
        self.threat, self.damping = threat, damping
        self._tolerance = tolerance
        addable = threat.edges[:0] if threat.addable is None else threat.addable
        self._choices = (
            self._lists(threat.edges),
            self._transposed(threat.within_budget(threat.removable)),
            self._transposed(threat.within_budget(addable)),
            threat.addable is None,
            threat.budget,
        )
        self._widest = int((threat.degree + threat.budget).max())

    def maximise(self, reward: np.ndarray, start: np.ndarray | None = None) -> WorstGraph:
        """``start`` is ``Πr`` on the clean graph, if known. The bound holds whether or not the iteration converges."""
        from lightning_graphtrust.certify.pagerank import kernels

        damping, scale = self.damping, float(np.abs(reward).max())
        reward = np.ascontiguousarray(reward, np.float64)
        # From either start the values only rise, and each round is at least one step of value iteration.
        value = (np.full_like(reward, reward.min()) if start is None else start) / (1 - damping)
        for _ in range(10 + math.ceil(math.log(self._tolerance * (1 - damping)) / math.log(damping))):
            descending = np.argsort(-value, kind="stable")  # Of two equal nodes, the first is added or kept.
            means, starts, items, flips = kernels.improve(value, descending, *self._choices)
            improved = reward + damping * means
            residual = max(0.0, float((improved - value).max()))
            if residual <= self._tolerance * scale:
                break
            value = improved.copy()
            kernels.sweep(starts, items, reward, damping, value, _SWEEPS)
        rounding = 4 * (self._widest + 2) * _EPSILON * scale / (1 - damping)
        return WorstGraph((1 - damping) * improved + damping * residual + rounding, flips, (starts, items))

    def gradient(self, worst: WorstGraph, weights: np.ndarray) -> np.ndarray:
        """The derivative of ``weights · Πr`` with respect to ``r``, with the worst graph held fixed."""
        from lightning_graphtrust.certify.pagerank import kernels

        return kernels.spread(*worst.rows, np.ascontiguousarray(weights, np.float64), self.damping, self._tolerance)

    def _lists(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        starts = np.concatenate([[0], self.threat.per_row(keys).cumsum()])
        return starts, (keys % self.threat.num_nodes).astype(np.uint32)

    def _transposed(self, keys: np.ndarray) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray]:
        n = self.threat.num_nodes
        return self._lists(np.sort(keys % n * n + keys // n)), self._lists(keys)[0]
