"""The node signals whose local densities A-DOGE measures."""

from dataclasses import dataclass

import numpy as np

from lightning_graphtrust.core.memory import require_memory
from lightning_graphtrust.embed.batch import GraphBatch
from lightning_graphtrust.errors import require

_CONSTANT = 1e-12  # A spread below this share of the values is rounding, as in the weighted degrees of a regular graph.


@dataclass(frozen=True)
class Signals:
    """The columns, fixed at fit: one per node label, the features' indicators, their other columns, the degree.

    Attributes:
        labels: The node labels.
        width: The number of features that the graphs must have, if any is used.
        indicators: The columns of the features that are used as they are.
        continuous: Those that are centred in each graph.
        degree: Whether the centred degree is a signal.
    """

    labels: list[str]
    width: int
    indicators: list[int]
    continuous: list[int]
    degree: bool

    def names(self, columns: list[str] | None = None) -> list[str]:
        columns = columns or [f"x{column}" for column in range(self.width)]
        require(len(columns) == self.width or not self.width, f"Expected {self.width} names, not {len(columns)}.")
        used = (columns[column] for column in self.indicators + self.continuous)
        return [*(f"label={label}" for label in self.labels), *used, *["degree"] * self.degree]

    def values(self, batch: GraphBatch) -> np.ndarray:
        """``[nodes, signals]``, of unit length or zero in each graph. An unknown label is in no signal."""
        nodes, count = int(batch.sizes.sum()), len(self.names())
        require_memory(24 * nodes * count, f"{count:,} signals on {nodes:,} nodes", "Embed fewer graphs at a time.")
        rows = [np.empty((0, nodes))]
        if self.labels:
            require(batch.labels is not None, "The graphs lack the node labels that were there at fit.")
            found, codes = np.unique(np.asarray(batch.labels), return_inverse=True)
            rows.append((np.array(self.labels)[:, None] == found)[:, codes])
        if self.width:
            found_width = 0 if batch.features is None else batch.features.shape[1]
            require(found_width == self.width, f"The graphs have {found_width} node features, not {self.width}.")
            rows.append(np.asarray(batch.features).T[self.indicators + self.continuous])
        if self.degree:
            rows.append(batch.degrees[None])
        signals = np.concatenate(rows, dtype=float)
        first = len(self.labels) + len(self.indicators)
        signals[first:] = _centred(signals[first:], batch)
        # By the largest value first, so that the squares neither overflow nor vanish.
        signals /= _spread_out(np.maximum.reduceat(abs(signals), batch.starts, axis=1), batch)
        signals /= _spread_out(np.add.reduceat(signals**2, batch.starts, axis=1) ** 0.5, batch)
        return signals.T


def choose_signals(batch: GraphBatch, kind: str, label_columns: int | None) -> Signals:
    if kind != "attributes":
        return Signals([], 0, [], [], kind == "degree")
    found = [] if batch.labels is None else np.unique(batch.labels).tolist()
    labels = sorted(found, key=lambda text: (len(text), text))
    x = batch.features
    # One column of ones is the mark of a featureless graph.
    if x is None or not x.size or (label_columns is None and x.shape[1] == 1 and (x == 1).all()):
        return Signals(labels, 0, [], [], not labels)
    width = x.shape[1]
    require((label_columns or 0) <= width, f"label_columns is {label_columns}, but there are {width} node features.")
    binary = ((x == 0) | (x == 1)).all(0) if label_columns is None else np.arange(width) < label_columns
    return Signals(labels, width, np.flatnonzero(binary).tolist(), np.flatnonzero(~binary).tolist(), False)


def _centred(signals: np.ndarray, batch: GraphBatch) -> np.ndarray:
    high, low = (reduce.reduceat(signals, batch.starts, axis=1) for reduce in (np.maximum, np.minimum))
    varies = high / 2 - low / 2 > _CONSTANT * np.maximum(high, -low)
    # Subtracting one of the values first is exact for those close to it, where subtracting their mean is not.
    shifted = (signals / 2 - high.repeat(batch.sizes, axis=1) / 2) * varies.repeat(batch.sizes, axis=1)
    shifted /= _spread_out(high / 2 - low / 2, batch)
    return np.asarray(shifted - (np.add.reduceat(shifted, batch.starts, axis=1) / batch.sizes).repeat(batch.sizes, 1))


def _spread_out(divisors: np.ndarray, batch: GraphBatch) -> np.ndarray:
    """Each graph's divisor at each of its nodes, with 1 in place of 0."""
    return np.where(divisors > 0, divisors, 1).repeat(batch.sizes, axis=1)
