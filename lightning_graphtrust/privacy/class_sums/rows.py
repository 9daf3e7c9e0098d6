"""The row that describes a node. It reads that node and unprotected nodes, and never another training node."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.graph.features import hash_rows
from lightning_graphtrust.core.graph.identities import has_names, identities, keys, positions

Neighbours = Literal["none", "alike", "apart"]
_TOPICS = 32
_DEGREE_BINS = 16
_CONSTANT = 0.3


class Nodes:
    """A graph as class sums may read it: without the edges that leave a training node.

    Attributes:
        x: ``[nodes, features]``.
        heard: ``[nodes, nodes]``, 1 where a node has an edge from an unprotected node other than itself.
        unprotected: ``[nodes]``, true outside ``train_mask``.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph = graph.to("cpu")
        x, n = graph.x.detach().to_sparse_coo().coalesce(), graph.num_nodes
        self.x = sparse.csr_array((x.values().double().numpy(), tuple(x.indices().numpy())), shape=tuple(x.shape))
        self.x.eliminate_zeros()
        self.unprotected = ~graph.mask("train_mask").numpy() if "train_mask" in graph.nodes else np.ones(n, bool)
        source, target = graph.edge_index.numpy()
        kept = self.unprotected[source] & (source != target)
        self.heard = sparse.csr_array((np.ones(kept.sum()), (target[kept], source[kept])), shape=(n, n))
        self.heard.data[:] = 1  # A repeated edge counts once.

    @cached_property
    def twin_keys(self) -> Tensor:
        """A key from each node's features and its rank among the unprotected nodes that have the same ones.

        It stands in for numeric ids, which may be row numbers, and would then count the training nodes.
        """
        ids, features = self.graph.ids, hash_rows(self.graph.x)
        order = torch.tensor(sorted(range(len(ids)), key=lambda row: (len(ids[row]), ids[row])), dtype=torch.long)
        order = order[torch.from_numpy(self.unprotected)[order]]
        grouped, place = features[order].sort(stable=True)
        return features.index_add(0, order[place], torch.arange(len(order)) - torch.searchsorted(grouped, grouped))

    @cached_property
    def degrees(self) -> np.ndarray:
        return np.diff(self.heard.indptr)

    @cached_property
    def pooling(self) -> sparse.csr_array:
        """Sums over a node's unprotected neighbours, and divides by the root of their number."""
        return _scale_rows(self.heard, np.maximum(self.degrees, 1) ** -0.5)

    @cached_property
    def mixing(self) -> sparse.csr_array:
        """The GCN's matrix. Among unprotected nodes, it is that of their own subgraph."""
        scale = sparse.diags_array((self.degrees + 1) ** -0.5)
        return sparse.csr_array(scale @ (self.heard + sparse.eye_array(len(self.degrees))) @ scale)

    def propagate(self, values: np.ndarray, steps: int, restart: float) -> np.ndarray:
        """APPNP."""
        smoothed = values
        for _ in range(steps):
            smoothed = (1 - restart) * (self.mixing @ smoothed) + restart * values
        return smoothed

    def topics(self, rows: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
        """The unprotected rows' mean, and the leading directions in which they vary after two rounds of mixing."""
        rows, mixing = rows[self.unprotected], self.mixing[self.unprotected][:, self.unprotected]
        mean = rows.sum(0) / max(rows.shape[0], 1)

        def mixed(directions: np.ndarray) -> np.ndarray:
            return mixing @ (mixing @ (rows @ directions - mean @ directions))

        directions = np.random.default_rng(0).standard_normal((len(mean), min(len(mean), _TOPICS + 8)))
        for _ in range(5):  # Subspace iteration.
            back = mixing.T @ (mixing.T @ mixed(directions))
            directions = np.linalg.qr(rows.T @ back - np.outer(mean, back.sum(0)))[0]
        scores = mixed(directions)
        return mean, directions @ np.linalg.eigh(scores.T @ scores)[1][:, -_TOPICS:]


@dataclass(frozen=True)
class Basis:
    """Statistics of the unprotected nodes, without noise, by which a row reads a node's neighbours.

    Attributes:
        idf: ``[features]``, the weight of each column.
        mean: ``[features]``.
        topics: ``[features, topics]``.
        neighbours: Under ``apart``, the identities of the unprotected nodes, each of which has a column.
    """

    idf: np.ndarray
    mean: np.ndarray
    topics: np.ndarray
    neighbours: np.ndarray | None

    @classmethod
    def of(cls, nodes: Nodes, apart: bool) -> Basis:
        """``nodes`` holds no training node."""
        x = nodes.x
        idf = 1 + np.log((1 + x.shape[0]) / (1 + np.bincount(x.indices, minlength=x.shape[1])))
        neighbours = None
        if apart:
            neighbours = (identities(nodes.graph) if has_names(nodes.graph) else nodes.twin_keys[:, None]).numpy()
        return cls(idf, *nodes.topics(unit(x @ sparse.diags_array(idf))), neighbours)

    def rows(self, nodes: Nodes) -> sparse.csr_array:
        x = unit(nodes.x @ sparse.diags_array(self.idf))
        own = unit(x @ self.topics - self.mean @ self.topics).toarray()
        topic = unit(own + nodes.pooling @ nodes.propagate(own, 4, 0.2))
        if self.neighbours is None:
            return _joined(0.7 * topic, unit(x + nodes.pooling @ x))
        bins = np.minimum(np.log2(1 + nodes.degrees).astype(int), _DEGREE_BINS - 1)
        degree = sparse.eye_array(_DEGREE_BINS, format="csr")[bins]
        return _joined(topic, x, unit(nodes.heard @ x), nodes.pooling @ self._columns(nodes), _CONSTANT * degree)

    def _columns(self, nodes: Nodes) -> sparse.csr_array:
        """``[nodes, neighbours]``, 1 at a node's own column. A node that came later has none."""
        stored = torch.from_numpy(self.neighbours)
        served, known = (nodes.twin_keys, stored[:, 0]) if stored.size(1) == 1 else keys(nodes.graph, stored)
        ordered, order = known.sort(stable=True)
        return sparse.eye_array(len(known) + 1, len(known), format="csr")[
            np.append(order.numpy(), len(known))[positions(served, ordered).numpy()]
        ]


def own_rows(nodes: Nodes) -> sparse.csr_array:
    """Rows that read no other node at all."""
    return _joined(unit(nodes.x))


def unit(rows: np.ndarray | sparse.sparray) -> sparse.csr_array:
    """Each row at norm 1. A row of zeros stays, and one that is not finite becomes zeros."""
    rows = sparse.csr_array(rows)
    with np.errstate(all="ignore"):
        scaled = _scale_rows(rows, 1 / np.sqrt(rows.power(2).sum(1)))
    scaled.data[~np.isfinite(scaled.data)] = 0
    return scaled


def _joined(*blocks: sparse.csr_array) -> sparse.csr_array:
    constant = sparse.csr_array(np.full((blocks[0].shape[0], 1), _CONSTANT))
    return unit(sparse.hstack([*blocks, constant], format="csr"))


def _scale_rows(rows: sparse.csr_array, factors: np.ndarray) -> sparse.csr_array:
    data = rows.data * np.repeat(factors, np.diff(rows.indptr))
    return sparse.csr_array((data, rows.indices, rows.indptr), shape=rows.shape)
