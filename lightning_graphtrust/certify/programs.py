"""Linear programs on HiGHS, with upper bounds that do not rest on the solver's tolerances."""

import math
from typing import Any

import numpy as np
from scipy import sparse


class Program:
    """Maximise ``gain · z`` subject to ``matrix z ≤ limits`` and ``0 ≤ z ≤ upper``, which must be finite.

    Change ``limits`` and ``upper`` through :meth:`update`, and the next solve starts from the last basis.

    Args:
        equalities: How many rows, from the first, hold with equality.
    """

    def __init__(
        self, gain: np.ndarray, matrix: Any, limits: np.ndarray, upper: np.ndarray, equalities: int = 0
    ) -> None:
        self._gain, self._matrix = np.array(gain, float), sparse.csc_array(matrix, dtype=float)
        self.limits, self.upper = np.array(limits, float), np.array(upper, float)
        self._equalities = equalities
        self._solver = self._load(np.zeros(len(gain), bool))

    def update(self, limits: np.ndarray, upper: np.ndarray) -> None:
        rows, columns = np.flatnonzero(limits != self.limits), np.flatnonzero(upper != self.upper)
        self.limits, self.upper = np.array(limits, float), np.array(upper, float)
        for row in rows.tolist():
            self._solver.changeRowBounds(row, limits[row] if row < self._equalities else -math.inf, limits[row])
        self._solver.changeColsBounds(
            len(columns), columns.astype(np.int32), np.zeros(len(columns)), self.upper[columns]
        )

    def bound(self) -> float:
        """An upper bound on the optimum, by weak duality. It is tight if the solver succeeds, and valid if not."""
        self._solver.run()
        solution = self._solver.getSolution()
        # HiGHS minimises the negated gain, which negates the multipliers.
        duals = -np.array(solution.row_dual) if solution.dual_valid else np.zeros(len(self.limits))
        duals[self._equalities :] = duals[self._equalities :].clip(min=0)
        value = duals @ self.limits + self.upper @ (self._gain - self._matrix.T @ duals).clip(min=0)
        return float(value) if np.isfinite(value) else math.inf

    def integer_bound(self, integer: np.ndarray, time_limit: float) -> float:
        """An upper bound when the variables of a mask are whole: the solver's dual bound, never its best solution."""
        from highspy import HighsModelStatus

        solver = self._load(integer)
        solver.setOptionValue("time_limit", float(time_limit))
        solver.setOptionValue("mip_rel_gap", 0.0)
        solver.run()
        info = solver.getInfo()
        value = -info.mip_dual_bound if info.valid else math.inf
        finished = solver.getModelStatus() in (HighsModelStatus.kOptimal, HighsModelStatus.kTimeLimit)
        return float(value) if finished and np.isfinite(value) else math.inf

    def _load(self, integer: np.ndarray) -> Any:
        import highspy

        model, matrix = highspy.HighsLp(), self._matrix
        model.num_row_, model.num_col_ = matrix.shape
        model.col_cost_, model.col_lower_, model.col_upper_ = -self._gain, np.zeros(len(self.upper)), self.upper
        model.row_lower_ = np.where(np.arange(len(self.limits)) < self._equalities, self.limits, -math.inf)
        model.row_upper_ = self.limits
        stored = model.a_matrix_
        stored.start_, stored.index_, stored.value_ = matrix.indptr, matrix.indices, matrix.data
        if integer.any():
            kinds = highspy.HighsVarType
            model.integrality_ = [kinds.kInteger if whole else kinds.kContinuous for whole in integer]
        solver = highspy.Highs()
        solver.setOptionValue("output_flag", False)
        solver.passModel(model)
        return solver
