"""Many graphs as one checked block-diagonal matrix, and the pieces of it that fit a processor's cache."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from lightning_graphtrust.core.progress import progress_bar
from lightning_graphtrust.errors import GraphTrustError

_CPU_BUDGET, _GPU_BUDGET = 2**17, 2**25  # Numbers in one work array.
_FEWEST_COLUMNS = 32


class UntidyEdgesError(GraphTrustError):
    """A self-loop, a repeated edge or a one-way edge."""


@dataclass(frozen=True, eq=False)
class GraphBatch:
    """Graphs side by side.

    Attributes:
        adjacency: Symmetric, positive and float64, with sorted entries and none repeated.
        sizes: Each graph's number of nodes.
        names: What errors call each graph.
        features: ``[nodes, columns]``, if the graphs have any.
        labels: Each node's label as text, if asked for.
        guessed: The graphs whose number of nodes was taken from their edges.
    """

    adjacency: sparse.csr_array
    sizes: np.ndarray
    names: Sequence[object]
    features: np.ndarray | None = None
    labels: np.ndarray | None = None
    guessed: Sequence[int] = ()

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def starts(self) -> np.ndarray:
        return np.asarray(self.sizes.cumsum() - self.sizes)

    @cached_property
    def degrees(self) -> np.ndarray:
        """Weighted."""
        return np.asarray(self.adjacency @ np.ones(self.adjacency.shape[0]))

    def refuse(self, node: int, problem: str, kind: type[GraphTrustError] = GraphTrustError) -> GraphTrustError:
        """An error that names the graph of a row."""
        return kind(f"Graph {self.names[int(np.searchsorted(self.starts, node, 'right')) - 1]} {problem}")

    def row_of(self, entry: int) -> int:
        return int(np.searchsorted(self.adjacency.indptr, entry, "right")) - 1

    def normalised(self) -> "GraphBatch":
        """With ``deg^(-1/2) A deg^(-1/2)`` as the matrix. Isolated nodes keep their empty rows."""
        matrix, scale = self.adjacency, np.where(self.degrees > 0, self.degrees, 1) ** -0.5
        values = matrix.data * scale.repeat(np.diff(matrix.indptr)) * scale.take(matrix.indices)
        return replace(self, adjacency=sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape))

    def blocks(
        self, width: Callable[[int], float], device: torch.device, *, equal: bool = False, progress: bool = False
    ) -> Iterator["Block"]:
        """Every graph once, among others of a similar size, or with ``equal`` of the same.

        ``width(n)`` is the number of values that the work holds for each node of a graph with n nodes.
        """
        order = np.argsort(self.sizes, kind="stable")
        sizes, counts = np.unique(self.sizes, return_counts=True)
        start = stop = 0
        with progress_bar("Embedding", "graph", progress, total=len(self)) as bar:

            def block(end: int) -> Iterator[Block]:
                yield Block(self, order[start:end], device)
                bar.update(end - start)

            for size, count in zip(sizes.tolist(), counts.tolist(), strict=True):
                room = max(1, int(_budget(device) / (size * width(size))))
                if stop > start and (equal or stop - start >= room):
                    yield from block(stop)
                    start = stop
                stop += count
                while stop - start >= room:
                    yield from block(start + room)
                    start += room
            if stop > start:
                yield from block(stop)


class Block:
    """Some graphs of a batch as float64 tensors on a device.

    Attributes:
        graphs: Their positions in the batch.
        nodes: The batch's row of each of their nodes.
        matrix: Their block-diagonal matrix, sparse.
        sizes: ``[graphs, 1]``.
        owner: Each node's graph, within the block.
        local: Each node's number within its graph.
    """

    def __init__(self, batch: GraphBatch, graphs: np.ndarray, device: torch.device) -> None:
        sizes = batch.sizes[graphs]
        bounds = np.concatenate([[0], sizes.cumsum()])
        local = np.arange(bounds[-1]) - bounds[:-1].repeat(sizes)
        self.graphs, self.nodes, self.device = graphs, local + batch.starts[graphs].repeat(sizes), device
        self.largest = int(sizes.max())
        rows = batch.adjacency[self.nodes]
        shift = (bounds[:-1] - batch.starts[graphs]).astype(rows.indices.dtype)
        columns = rows.indices + shift.repeat(np.diff(rows.indptr[bounds]))
        self.matrix = _csr(rows.indptr, columns, rows.data, len(local), device)
        self._pooling = _csr(bounds, np.arange(len(local)), np.ones(len(local)), len(local), device)
        self.sizes = torch.from_numpy(sizes).to(device, torch.float64)[:, None]
        self.owner = torch.from_numpy(np.arange(len(sizes)).repeat(sizes)).to(device)
        self.local = torch.from_numpy(local).to(device)

    def total(self, values: Tensor) -> Tensor:
        """``[nodes, columns]`` summed over each graph."""
        return self._pooling @ values

    def identity(self, columns: int | None = None) -> Iterator[Tensor]:
        """The first columns of each graph's identity matrix, a few at a time. Past a graph's size they are zero."""
        columns = self.largest if columns is None else columns
        step = max(_FEWEST_COLUMNS, _budget(self.device) // len(self.nodes))
        for part in torch.arange(columns, device=self.device).tensor_split(-(-columns // step)):
            yield (self.local[:, None] == part).double()

    def dense(self) -> Tensor:
        """``[graphs, largest, largest]``, padded with zeros."""
        rows = torch.repeat_interleave(self.matrix.crow_indices().diff().long())
        matrices = self.sizes.new_zeros(len(self.graphs), self.largest, self.largest)
        matrices[self.owner[rows], self.local[rows], self.local[self.matrix.col_indices()]] = self.matrix.values()
        return matrices


def index_type(largest: int) -> type:
    return np.int32 if largest < 2**31 else np.int64


def _budget(device: torch.device) -> int:
    return _CPU_BUDGET if device.type == "cpu" else _GPU_BUDGET


def _csr(bounds: np.ndarray, columns: np.ndarray, values: np.ndarray, width: int, device: torch.device) -> Tensor:
    index = index_type(max(len(values), width))
    crow, col, data = (
        torch.from_numpy(part) for part in (bounds.astype(index), columns.astype(index, copy=False), values)
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")
        return torch.sparse_csr_tensor(crow, col, data, (len(bounds) - 1, width), check_invariants=False).to(device)
