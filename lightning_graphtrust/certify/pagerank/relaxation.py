"""A bound under a global budget: one linear program for each target node and rival class."""

import numpy as np
from scipy import sparse

from lightning_graphtrust.certify.pagerank.local import LocalSolver
from lightning_graphtrust.certify.pagerank.threat import Threat
from lightning_graphtrust.certify.programs import Program
from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.errors import require

_MAX_FRAGILE = 500_000
_MAX_FLOW_BOUNDS = 50_000_000
_SMALLEST_FLOW = 1e-7  # A larger flow bound only loosens the program, and its inverse is a coefficient.


def check_size(threat: Threat, targets: int) -> None:
    rows = int(np.count_nonzero(threat.budget))
    additions = rows * threat.num_nodes if threat.addable is None else len(threat.within_budget(threat.addable))
    fragile = len(threat.within_budget(threat.removable)) + additions
    require(
        fragile <= _MAX_FRAGILE and rows * targets <= _MAX_FLOW_BOUNDS,
        f"A global budget needs a linear program over {fragile:,} fragile entries for each of {targets:,} nodes, which "
        "is too large. Name a smaller fragile set, or drop global_budget: the local certificate holds under any.",
    )


def flow_bounds(solver: LocalSolver, targets: np.ndarray, ranks: Ranks) -> np.ndarray:
    """``[targets, rows with a budget]``: the most PageRank that one out-edge of a row carries on any admissible graph.

    Each row has a worst graph of its own, and is divided by its own smallest degree.
    """
    threat = solver.threat
    rows = np.flatnonzero(threat.budget)
    found = {}
    with ranks.together():
        for place in ranks.share(range(len(rows))):
            reward = np.zeros(threat.num_nodes)
            reward[rows[place]] = 1
            found[place] = solver.maximise(reward).bound[targets]
    bounds = np.empty((len(targets), len(rows)))
    for part in ranks.gather(found):
        for place, column in part.items():
            bounds[:, place] = column
    return bounds / threat.smallest_degree[rows].clip(min=1)


class Relaxation:
    """The variables are ``u``, the PageRank on each out-edge of a node, and ``y = u × [flipped]`` for fragile entries.

    ``Σ y/u ≤ B`` is not linear. ``Σ y/ū ≤ B`` is, and follows from it.
    """

    def __init__(self, threat: Threat, damping: float, global_budget: int) -> None:
        n = threat.num_nodes
        self._threat, self._damping, self._global_budget = threat, damping, global_budget
        self._rows = np.flatnonzero(threat.budget)
        removable, addable = threat.within_budget(threat.removable), self._addable()
        # A row has a self-loop while it is empty. Here that loop comes and goes for free, which only helps an attacker.
        empty = np.flatnonzero(threat.degree == 0)
        looping = self._rows[threat.smallest_degree[self._rows] == 0]
        source, target = np.divmod(np.concatenate([removable, addable, looping * (n + 1)]), n)
        sign = np.concatenate(
            [-np.ones(len(removable)), np.ones(len(addable)), np.where(threat.degree[looping], 1, -1)]
        )
        self._source, self._counted = source, np.arange(len(source)) < len(removable) + len(addable)

        def at(nodes: np.ndarray, values: np.ndarray) -> sparse.csr_array:
            return sparse.csr_array((values.astype(float), (nodes, np.arange(len(nodes)))), shape=(n, len(nodes)))

        start, end = np.divmod(np.concatenate([threat.edges, empty * (n + 1)]), n)
        inflow = sparse.hstack([sparse.csr_array((np.ones(len(end)), (end, start)), shape=(n, n)), at(target, sign)])
        self._pagerank = sparse.hstack([at(np.arange(n), threat.degree.clip(min=1)), at(source, sign)], format="csr")
        self._constraints = sparse.vstack(
            [
                self._pagerank - damping * inflow,
                sparse.hstack([-at(source, np.ones(len(source))).T, sparse.eye_array(len(source))]),
                sparse.hstack([at(np.arange(n), -threat.budget), at(source, self._counted)], format="csr")[self._rows],
                (sparse.eye_array(n, n + len(source), format="csr") - self._pagerank)[looping],
            ]
        )

    def maximise(self, reward: np.ndarray, target: int, flows: np.ndarray) -> float:
        """An upper bound on the target's ``Πr``, given its row of :func:`flow_bounds`."""
        n = self._threat.num_nodes
        most = np.ones(n)
        most[self._rows] = flows.clip(min=_SMALLEST_FLOW)
        spending = np.concatenate([np.zeros(n), self._counted / most[self._source]])
        limits = np.zeros(self._constraints.shape[0] + 1)
        limits[target], limits[-1] = 1 - self._damping, self._global_budget
        matrix = sparse.vstack([self._constraints, sparse.csr_array(spending[None])])
        upper = np.concatenate([most, most[self._source]])
        return Program(self._pagerank.T @ reward, matrix, limits, upper, equalities=n).bound()

    def _addable(self) -> np.ndarray:
        threat, n = self._threat, self._threat.num_nodes
        if threat.addable is not None:
            return threat.within_budget(threat.addable)
        keys = (self._rows[:, None] * n + np.arange(n)).ravel()
        return np.setdiff1d(keys[keys % (n + 1) != 0], threat.edges, assume_unique=True)
