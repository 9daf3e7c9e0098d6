"""A graph's records, each with the time at which it became known."""

from dataclasses import dataclass, field, replace

import numpy as np
from torch import Tensor

from lightning_graphtrust.data.cleaning import Notes

ALWAYS = -np.inf  # The time of what was there from the start.
LAST = np.inf  # The time of what only the last snapshot may see.


@dataclass(frozen=True)
class History:
    """A record gives a node's features and label from its time on. Most nodes have one.

    Attributes:
        ids: Each node's id.
        node: ``[records]``, positions in ``ids``.
        time: ``[records]`` float64. NaN means that the node has no time of its own.
        x: ``[records, features]``.
        y: ``[records]``.
        class_names: The name of each class.
        edges: ``[2, events]``, positions in ``ids``, before any cleaning.
        edge_time: ``[events]``, or None if an edge exists whenever both of its ends do.
        edge_weight: ``[events]``, or None.
        dated: Whether the times were written as dates. They are then seconds since 1970.
    """

    ids: list[str]
    node: np.ndarray
    time: np.ndarray
    x: Tensor
    y: Tensor
    class_names: list[str]
    edges: np.ndarray
    edge_time: np.ndarray | None = None
    edge_weight: np.ndarray | None = None
    dated: bool = False
    notes: Notes = field(default_factory=dict)

    def arrivals(self) -> np.ndarray:
        """Each node's earliest time, or NaN."""
        first = np.full(len(self.ids), np.nan)
        np.fmin.at(first, self.node, self.time)
        return first

    def span(self) -> tuple[float, float]:
        """The earliest and the latest time that is written down."""
        times = np.concatenate([self.time, [] if self.edge_time is None else self.edge_time])
        known = times[np.isfinite(times)]
        return float(known.min(initial=np.inf)), float(known.max(initial=-np.inf))

    def with_causal_edges(self) -> "History":
        """No edge is earlier than an end whose time is known."""
        if self.edge_time is None:
            return self
        delayed = np.fmax(self.edge_time, np.fmax(*self.arrivals()[self.edges]))
        count = int((delayed > self.edge_time).sum())
        return replace(self, edge_time=delayed, notes=self.notes | {"edges put off until both ends exist": count})

    def timed_by_first_edge(self) -> "History":
        """A node without a time arrives with its first edge, or else in the last snapshot."""
        first = np.full(len(self.ids), LAST)
        if self.edge_time is not None:
            proper = self.edges[0] != self.edges[1]
            for ends in self.edges:
                np.minimum.at(first, ends[proper], self.edge_time[proper])
        untimed = np.isnan(self.time)
        time = np.where(untimed, first[self.node], self.time)
        late = {"nodes without a timed edge, put in the last snapshot": int((time[untimed] == LAST).sum())}
        return replace(self, time=time, notes=self.notes | late)

    def timed_from_start(self) -> "History":
        return replace(self, time=np.where(np.isnan(self.time), ALWAYS, self.time))
