"""A history as one block-diagonal graph. Each block is built from the records before its period's end alone."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.memory import require_memory
from lightning_graphtrust.data.cleaning import clean_edges
from lightning_graphtrust.data.splits import MASKS
from lightning_graphtrust.data.timeline.history import ALWAYS, History
from lightning_graphtrust.data.timeline.periods import Periods

_BYTES_PER_ROW = 64  # Besides its features.
_BYTES_PER_EVENT = 96  # Both directions, while they are sorted.


class Snapshots(NamedTuple):
    """``guests`` counts the rows that a snapshot holds only because an edge names them."""

    graph: Graph
    guests: int
    unused_edges: int


class _Block(NamedTuple):
    records: np.ndarray
    events: np.ndarray
    guests: int


def build_snapshots(
    history: History, periods: Periods, parts: np.ndarray | None, cumulative: bool, cleaning: dict[str, Any]
) -> Snapshots:
    """``parts`` is 0, 1 or 2 for each training, validation or test node. With None, a node's arrival decides."""
    sizes = np.sum([(len(b.records), len(b.events)) for b in _blocks(history, periods, cumulative)], axis=0)
    feature_bytes = 20 * len(history.x.values()) / len(history.x) if history.x.is_sparse else 4 * history.x.size(1)
    require_memory(
        sizes[0] * (feature_bytes + _BYTES_PER_ROW) + sizes[1] * _BYTES_PER_EVENT,
        f"{len(periods):,} snapshots with {sizes[0]:,} nodes and {sizes[1]:,} edges in all",
        "Raise snapshot_every, lower train_snapshots, or set cumulative=False.",
    )
    blocks = list(_blocks(history, periods, cumulative))
    records, events = (np.concatenate([block[part] for block in blocks]) for part in (0, 1))
    snapshot = np.arange(len(blocks)).repeat([len(block.records) for block in blocks])
    weights = None if history.edge_weight is None else history.edge_weight[events]
    edges = clean_edges(_renumbered(history, blocks), len(records), weights, **cleaning)
    node = history.node[records]
    if parts is None:
        parts = periods.parts()[periods.of(history.arrivals())]
    x = history.x.index_select(0, torch.from_numpy(records))
    nodes: dict[str, Any] = {
        "x": x.coalesce() if x.is_sparse else x,
        "node_id": np.array(history.ids, object)[node].tolist(),
        "snapshot": torch.from_numpy(snapshot),
        **_labels_and_masks(history.y.numpy()[records], node, parts[node], periods.parts()[snapshot]),
    }
    graph = Graph(edges.edge_index, nodes, {} if edges.edge_weight is None else {"edge_weight": edges.edge_weight})
    unused = int((np.bincount(events, minlength=history.edges.shape[1]) == 0).sum())
    return Snapshots(graph, sum(block.guests for block in blocks), unused)


def _blocks(history: History, periods: Periods, cumulative: bool) -> Iterator[_Block]:
    by_time = history.time.argsort(kind="stable")
    news = np.split(by_time, np.searchsorted(history.time[by_time], periods.starts))
    edge_period = None if history.edge_time is None else periods.of(history.edge_time)
    latest = np.full(len(history.ids), -1)  # Each node's last record so far, as a position in by_time.
    always = history.arrivals() == ALWAYS
    seen = 0
    for period, new in enumerate(news):
        np.maximum.at(latest, history.node[new], seen + np.arange(len(new)))
        present = latest >= 0 if cumulative else always | (latest >= seen)
        seen += len(new)
        own = int(present.sum())
        if edge_period is None:
            events = np.flatnonzero(present[history.edges].all(0))
        else:
            events = np.flatnonzero(edge_period <= period if cumulative else edge_period == period)
            present[history.edges[:, events]] = True
        yield _Block(np.sort(by_time[latest[present]]), events, int(present.sum()) - own)


def _renumbered(history: History, blocks: list[_Block]) -> np.ndarray:
    row, start, parts = np.empty(len(history.ids), np.int64), 0, []
    for block in blocks:
        row[history.node[block.records]] = start + np.arange(len(block.records))
        parts.append(row[history.edges[:, block.events]])
        start += len(block.records)
    return np.concatenate(parts, axis=1)


def _labels_and_masks(y: np.ndarray, node: np.ndarray, role: np.ndarray, stage: np.ndarray) -> dict[str, Tensor]:
    """``role`` is the part of each row's node, and ``stage`` that of its snapshot.

    A training node is in the mask of each training snapshot that holds it. Any other node is in its mask once: in the
    first snapshot of its own stage that gives it a label. Until that stage, it has no label.
    """
    y = np.where(stage < role, -1, y)
    masks = [(role == 0) & (stage == 0)]
    for part in (1, 2):
        rows = np.flatnonzero((role == part) & (stage == part))
        rows = rows[np.argsort(y[rows] < 0, kind="stable")]
        masks.append(np.zeros(len(y), bool))
        masks[part][rows[np.unique(node[rows], return_index=True)[1]]] = True
    return {name: torch.from_numpy(column) for name, column in zip(("y", *MASKS), (y, *masks), strict=True)}
