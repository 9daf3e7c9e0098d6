"""The compiled loops of policy iteration. Importing this module imports Numba.

A list of lists is a pair ``(starts, items)``, as in a CSR matrix. A row without edges stays where it is.
"""

from typing import Any

import numpy as np
from numba import njit

Lists = tuple[np.ndarray, np.ndarray]


def _compiled(function: Any) -> Any:
    try:
        return njit(cache=True)(function)
    except RuntimeError:  # Neither the package nor the user's cache can be written, so each process compiles anew.
        return njit(function)


@_compiled
def sweep(
    starts: np.ndarray, items: np.ndarray, reward: np.ndarray, damping: float, value: np.ndarray, times: int
) -> None:
    """Gauss-Seidel steps towards ``v = r + αPv``, in place."""
    for _ in range(times):
        for i in range(len(value)):
            total = 0.0
            for k in range(starts[i], starts[i + 1]):
                total += value[items[k]]
            value[i] = reward[i] + total * (damping / (starts[i + 1] - starts[i]))


@_compiled
def spread(starts: np.ndarray, items: np.ndarray, mass: np.ndarray, damping: float, tolerance: float) -> np.ndarray:
    """``(1-α)(I-αPᵀ)⁻¹ mass``, by pushing what is left at each node along its edges."""
    left, settled = mass.copy(), np.zeros(len(mass))
    limit = tolerance * np.abs(mass).sum()
    while np.abs(left).sum() > limit:
        for i in range(len(mass)):
            amount, left[i] = left[i], 0.0
            settled[i] += (1 - damping) * amount
            amount *= damping / (starts[i + 1] - starts[i])
            for k in range(starts[i], starts[i + 1]):
                left[items[k]] += amount
    return settled


@_compiled
def _sort_rows(order: np.ndarray, by_column: Lists, starts: np.ndarray) -> np.ndarray:
    """Each row's columns in the given order: one pass over the transpose replaces a sort per row."""
    items, cursor = np.empty(starts[-1], np.uint32), starts.copy()
    for j in order:
        for k in range(by_column[0][j], by_column[0][j + 1]):
            i = by_column[1][k]
            items[cursor[i]] = j
            cursor[i] += 1
    return items


@_compiled
def _best_row(
    value: np.ndarray, total: float, degree: int, lowest: np.ndarray, highest: np.ndarray, budget: int, own: float
) -> tuple[float, int, int]:
    """The largest mean of a row, and how many of ``lowest`` it removes and of ``highest`` it adds."""
    mean, removals, additions = total / degree if degree else own, 0, 0
    if degree == len(lowest) and degree <= budget and own > mean:
        mean, removals = own, degree
    while True:  # Dinkelbach's method: take the flips that gain most against the mean, until it stops rising.
        removed, added, changed = 0, 0, total
        while removed + added < budget:
            by_removal = mean - value[lowest[removed]] if removed < len(lowest) else 0.0
            by_addition = value[highest[added]] - mean if added < len(highest) else 0.0
            if by_removal <= 0 and by_addition <= 0:
                break
            if by_removal >= by_addition:
                changed -= value[lowest[removed]]
                removed += 1
            else:
                changed += value[highest[added]]
                added += 1
        size = degree - removed + added
        if size == 0 or not changed / size > mean:
            return mean, removals, additions
        mean, removals, additions = changed / size, removed, added


@_compiled
def improve(
    value: np.ndarray,
    descending: np.ndarray,
    edges: Lists,
    removable: tuple[Lists, np.ndarray],
    addable: tuple[Lists, np.ndarray],
    add_any: bool,
    budget: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The best admissible row for every node, given ``value`` and the nodes in ``descending`` order of it.

    ``removable`` and ``addable`` hold the rows of each column, and where each row's own list starts.

    Returns:
        Each row's mean value, the attacked graph as ``starts`` and ``items``, and the keys of the flips.
    """
    n = len(value)
    lowest = _sort_rows(descending[::-1].copy(), removable[0], removable[1])
    highest = _sort_rows(descending, addable[0], addable[1])
    means, flips, count = np.empty(n), np.empty(budget.sum(), np.int64), 0
    starts, items, end = np.zeros(n + 1, np.uint32), np.empty(len(edges[1]) + len(flips) + n, np.uint32), 0
    kept_by, strangers = np.full(n, -1, np.int64), np.empty(n, np.uint32)
    for i in range(n):
        row, total = edges[1][edges[0][i] : edges[0][i + 1]], 0.0
        for j in row:
            total += value[j]
            kept_by[j] = i
        means[i] = total / len(row) if len(row) else value[i]
        if budget[i]:
            low, high = lowest[removable[1][i] : removable[1][i + 1]], highest[addable[1][i] : addable[1][i + 1]]
            if add_any:
                found = 0
                for j in descending:
                    if found == budget[i]:
                        break
                    if kept_by[j] != i and j != i:
                        strangers[found] = j
                        found += 1
                high = strangers[:found]
            means[i], removals, additions = _best_row(value, total, len(row), low, high, budget[i], value[i])
            for k in range(removals):
                kept_by[low[k]] = -1
                flips[count + k] = i * n + low[k]
            for k in range(additions):
                items[end + k] = high[k]
                flips[count + removals + k] = i * n + high[k]
            count += removals + additions
            end += additions
        for j in row:
            if kept_by[j] == i:
                items[end] = j
                end += 1
        if end == starts[i]:
            items[end] = i
            end += 1
        starts[i + 1] = end
    return means, starts, items, flips[:count].copy()
