"""Receptive fields: the nodes and edges that can reach each target."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from lightning_graphtrust.certify.pagerank.threat import keys_of
from lightning_graphtrust.errors import GraphTrustError

_MAX_ENTRIES = 30_000_000
_ENTRIES_PER_CHUNK = 2**24


class FieldsTooLarge(GraphTrustError):
    """The fields would fill a matrix that no solver here could take."""


class Fields:
    """Masks with one row per target. Hops ignore the direction of edges, so they hold for either flow of messages.

    Attributes:
        edges: ``[2, edges]``: what the attacker deletes. An undirected edge is listed once.
    """

    def __init__(self, edge_index: Tensor, num_nodes: int, undirected: bool) -> None:
        keys = keys_of(edge_index.sort(0).values if undirected else edge_index, num_nodes, "edge_index")
        self.num_nodes, self.edges = num_nodes, np.stack(np.divmod(keys, num_nodes))
        numbers = np.tile(np.arange(len(keys)), 2)
        self.incidence = _mask(self.edges.ravel(), numbers, (num_nodes, len(keys)))
        self._step = self.incidence @ self.incidence.T + sparse.eye_array(num_nodes, dtype=bool, format="csr")

    def nodes(self, targets: np.ndarray, hops: int) -> sparse.csr_array:
        """``[targets, nodes]``: the nodes within ``hops``."""
        field = _mask(np.arange(len(targets)), targets, (len(targets), self.num_nodes))
        for _ in range(hops):
            field, before = _product(field, self._step), field.nnz
            if field.nnz == before:
                break
        return field

    def incident(self, targets: np.ndarray, hops: int) -> sparse.csr_array:
        """``[targets, edges]``: the edges with an end within ``hops``. With -1 hops there are none."""
        if hops < 0:
            return sparse.csr_array((len(targets), self.edges.shape[1]), dtype=bool)
        return _product(self.nodes(targets, hops), self.incidence)

    def around(self, nodes: np.ndarray, hops: int) -> np.ndarray:
        """The mask of the nodes within ``hops`` of those in a mask."""
        for _ in range(min(hops, self.num_nodes)):
            nodes = self._step @ nodes
        return nodes & (hops >= 0)

    def component_sizes(self) -> np.ndarray:
        """``[nodes]``: how many nodes each is connected to, itself included."""
        _, component = connected_components(self._step, directed=False)
        return np.bincount(component)[component]


def _mask(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape=shape)


def _product(left: sparse.csr_array, right: sparse.csr_array) -> sparse.csr_array:
    """In chunks of rows, to give up before the memory does."""
    size, parts, entries = max(1, _ENTRIES_PER_CHUNK // max(1, right.shape[1])), [], 0
    for start in range(0, max(1, left.shape[0]), size):
        parts.append(left[start : start + size] @ right)
        entries += parts[-1].nnz
        if entries > _MAX_ENTRIES:
            raise FieldsTooLarge(f"the receptive fields hold more than {_MAX_ENTRIES:,} entries")
    return sparse.vstack(parts, format="csr")
