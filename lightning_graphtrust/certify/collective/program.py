"""The attacker's program: spend the budgets so as to leave as many targets as possible outside their certificates."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from lightning_graphtrust.certify.programs import Program

_INTEGER_SLACK = 0.01  # The solver lets each whole variable be off by 1e-6, and those errors add up in its bound.


class Change(NamedTuple):
    """One kind of change, which the attacker spreads over places: nodes for features, and edges for edges.

    Attributes:
        field: ``[targets, places]``: where a change reaches each target.
        capacity: The most changes at each place.
        local_budget: The most changes at each node, if limited.
        ends: For edges, ``[2, places]``: the nodes that may pay for each.
    """

    field: sparse.csr_array
    capacity: np.ndarray
    local_budget: np.ndarray | None = None
    ends: np.ndarray | None = None


def monotone(grid: np.ndarray) -> np.ndarray:
    """Without the cells that lie beyond an uncertified one."""
    for axis in range(1, grid.ndim):
        grid = np.logical_and.accumulate(grid, axis)
    return grid


def pareto_front(grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The smallest uncertified cells of a monotone grid, as their targets and ``[points, kinds]`` coordinates."""
    certified = np.pad(grid, [(0, 0), *[(0, 1)] * (grid.ndim - 1)])
    front = ~certified
    for axis in range(1, grid.ndim):
        front.swapaxes(0, axis)[1:] &= certified.swapaxes(0, axis)[:-1]
    cells = np.argwhere(front)
    return cells[:, 0], cells[:, 1:]


class Attacker:
    """One model for all budgets up to ``largest``. Between them only bounds change, so each solve starts warm.

    Args:
        grid: Monotone, with one axis for each of ``changes``.
        attackers: The most nodes at which anything may change.
    """

    def __init__(
        self, grid: np.ndarray, changes: Sequence[Change], largest: np.ndarray, attackers: int | None, num_nodes: int
    ) -> None:
        owner, points = pareto_front(grid)
        self._abstaining = int((points.sum(1) == 0).sum())
        useful = (points <= largest).all(1) & points.any(1)
        self._points = points[useful]
        targets, owner = np.unique(owner[useful], return_inverse=True)
        model = self._model = _Model()
        self._reached = model.variables(np.ones(len(owner)), whole=True)
        controlled = None if attackers is None else model.variables(np.ones(num_nodes), whole=True)
        if controlled is not None:
            model.rows({controlled: np.ones((1, num_nodes))}, attackers)
        chosen = _picker(owner, len(targets))
        single = len(targets) == len(owner)
        if not single:
            model.rows({self._reached: chosen.T}, 1)
        self._spending = []
        for change, needed, most in zip(changes, self._points.T, largest, strict=True):
            spent = model.variables(change.capacity.clip(max=most), whole=True)
            self._spending.append(model.rows({spent: np.ones((1, len(change.capacity)))}, most))
            negated, need = self._negated_field(change.field[targets], spent, most), sparse.diags_array(needed * 1.0)
            if single:
                model.rows({self._reached: need, **negated}, 0)
            else:  # What reaches a target gets a variable, so that its points do not each repeat its field.
                seen = model.variables(np.full(len(targets), most))
                model.rows({seen: sparse.eye_array(len(targets)), **negated}, 0)
                model.rows({self._reached: need, seen: -chosen}, 0)
            self._limit_locally(change, spent, controlled, num_nodes)
        self._program = model.program(self._reached) if len(owner) else None

    def most_turned(self, budget: np.ndarray, time_limit: float | None = None) -> float:
        """An upper bound on the targets that one attack takes. With ``time_limit``, from the integer program too."""
        affordable = (self._points <= budget).all(1)
        if self._program is None or not affordable.any():
            return self._abstaining
        limits, upper = self._program.limits.copy(), self._program.upper.copy()
        limits[self._spending] = budget
        upper[: affordable.size] = affordable
        self._program.update(limits, upper)
        bound = min(self._program.bound(), affordable.size)
        if time_limit is not None:
            whole = self._program.integer_bound(np.concatenate(self._model.whole), time_limit)
            bound = min(bound, float(np.floor(whole + _INTEGER_SLACK)))
        return self._abstaining + bound

    def _negated_field(self, field: sparse.csr_array, spent: int, most: int) -> dict[int, Any]:
        """The terms of ``-field × spent``. A field that holds most places is written as the total less the rest."""
        places = field.shape[1]
        wide = 2 * np.diff(field.indptr) > places
        if not wide.any():
            return {spent: -field.astype(float)}
        total = self._model.variables(np.array([most]))
        self._model.rows({total: np.ones((1, 1)), spent: -np.ones((1, places))}, 0)
        wide_rows, narrow_rows = np.flatnonzero(wide), np.flatnonzero(~wide)
        outside = sparse.csr_array(~field[wide_rows].toarray())
        rows = sparse.vstack([outside.astype(float), -field[narrow_rows].astype(float)], format="csr")
        return {spent: rows[np.argsort(np.concatenate([wide_rows, narrow_rows]))], total: -1.0 * wide[:, None]}

    def _limit_locally(self, change: Change, spent: int, controlled: int | None, num_nodes: int) -> None:
        model, local, places = self._model, change.local_budget, len(change.capacity)
        if change.ends is None:
            limit = model.upper[spent] = model.upper[spent].clip(max=np.inf if local is None else local)
            if controlled is not None:
                model.rows({spent: sparse.eye_array(places), controlled: -sparse.diags_array(limit)}, 0)
            return
        first, second = (_picker(end, num_nodes).T for end in change.ends)
        incident = (first + second).astype(bool).astype(float)
        if controlled is None:
            if local is not None:
                model.rows({spent: incident}, local)
            return
        # A deletion needs only one of its ends under control, so it is split between the two.
        limit = incident.sum(1).clip(max=np.inf if local is None else local)
        share = model.variables(np.ones(places), whole=True)
        model.rows({share: sparse.eye_array(places), spent: -sparse.eye_array(places)}, 0)
        model.rows({share: first - second, spent: second, controlled: -sparse.diags_array(limit)}, 0)


def _picker(index: np.ndarray, size: int) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(index)), (np.arange(len(index)), index)), shape=(len(index), size))


class _Model:
    """Collects blocks of variables, which go by their numbers, and blocks of rows."""

    def __init__(self) -> None:
        self.upper: list[np.ndarray] = []
        self.whole: list[np.ndarray] = []
        self._blocks: list[dict[int, sparse.coo_array]] = []
        self._limits: list[np.ndarray] = []

    def variables(self, upper: np.ndarray, whole: bool = False) -> int:
        self.upper.append(upper.astype(float))
        self.whole.append(np.full(len(upper), whole))
        return len(self.upper) - 1

    def rows(self, terms: dict[int, Any], limit: Any) -> int:
        """``Σ matrix × variables ≤ limit``. Returns the number of the first row."""
        first, height = sum(map(len, self._limits)), next(iter(terms.values())).shape[0]
        self._blocks.append({block: sparse.coo_array(matrix) for block, matrix in terms.items()})
        self._limits.append(np.broadcast_to(limit, height))
        return first

    def program(self, maximised: int) -> Program:
        gain = [np.full(len(upper), float(block == maximised)) for block, upper in enumerate(self.upper)]
        matrix = sparse.block_array([[terms.get(block) for block in range(len(gain))] for terms in self._blocks])
        self._blocks.clear()
        return Program(np.concatenate(gain), matrix, np.concatenate(self._limits), np.concatenate(self.upper))
