"""Which entries of the adjacency matrix an attacker may flip, and how many in each row."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import minimum_spanning_tree
from torch import Tensor

from lightning_graphtrust.core.hashing import digest
from lightning_graphtrust.errors import require, require_choice

THREATS = ("remove", "add_remove")
_STRENGTH_OFFSET = 11  # The paper's convention: at strength s, a node may flip all but 11 - s of its degree.


@dataclass(frozen=True, eq=False)
class Threat:
    """Entries are sorted, distinct keys ``row * num_nodes + column``.

    Attributes:
        edges: The clean graph.
        removable: The edges that are fragile.
        addable: The absent entries that are fragile. None stands for all of them off the diagonal.
        budget: The most flips in each row.
    """

    num_nodes: int
    edges: np.ndarray
    removable: np.ndarray
    addable: np.ndarray | None
    budget: np.ndarray

    @classmethod
    def build(
        cls,
        edge_index: Tensor,
        num_nodes: int,
        local_budget: Tensor | int,
        fixed_edge_index: Tensor | None = None,
        threat: str = "remove",
        fragile_edge_index: Tensor | None = None,
    ) -> Threat:
        require_choice("threat", threat, THREATS)
        none = np.empty(0, np.int64)
        edges = keys_of(edge_index, num_nodes, "edge_index")
        fixed = none if fixed_edge_index is None else keys_of(fixed_edge_index, num_nodes, "fixed_edge_index")
        require(np.isin(fixed, edges).all(), "Every fixed edge must be an edge of the graph, in the same direction.")
        if fragile_edge_index is None:
            removable, addable = edges, none if threat == "remove" else None
        else:
            fragile = keys_of(fragile_edge_index, num_nodes, "fragile_edge_index")
            require(not np.isin(fragile, fixed).any(), "An edge cannot be both fixed and fragile.")
            present = np.isin(fragile, edges)
            removable, addable = fragile[present], fragile[~present]
        removable = np.setdiff1d(removable, fixed, assume_unique=True)
        return cls(num_nodes, edges, removable, addable, none).with_budget(local_budget)

    def with_budget(self, local_budget: Tensor | np.ndarray | int) -> Threat:
        budget = torch.as_tensor(local_budget).cpu().numpy()
        require(
            budget.dtype.kind in "iu" and budget.shape in ((), (self.num_nodes,)) and (budget >= 0).all(),
            f"local_budget must be a whole number of at least 0, or one for each of the {self.num_nodes} nodes.",
        )
        if self.addable is None:
            loops = self.per_row(self.edges[self.edges % (self.num_nodes + 1) == 0])
            absent = self.num_nodes - 1 - self.degree + loops
        else:
            absent = self.per_row(self.addable)
        return replace(self, budget=np.minimum(budget.astype(np.int64), self.per_row(self.removable) + absent))

    def at_strength(self, strength: int) -> Threat:
        return self.with_budget(np.maximum(self.degree - _STRENGTH_OFFSET + strength, 0))

    @cached_property
    def degree(self) -> np.ndarray:
        return self.per_row(self.edges)

    @property
    def smallest_degree(self) -> np.ndarray:
        """For each row, the fewest edges that an attack can leave."""
        return self.degree - np.minimum(self.budget, self.per_row(self.removable))

    def digest(self) -> str:
        """Of the entries that may flip."""
        addable = None if self.addable is None else torch.from_numpy(self.addable)
        return digest({"removable": torch.from_numpy(self.removable), "addable": addable})

    def per_row(self, keys: np.ndarray) -> np.ndarray:
        return np.bincount(keys // self.num_nodes, minlength=self.num_nodes)

    def within_budget(self, keys: np.ndarray) -> np.ndarray:
        """The entries whose row may flip anything."""
        return keys[self.budget[keys // self.num_nodes] > 0]


def keys_of(edge_index: Tensor, num_nodes: int, name: str) -> np.ndarray:
    index = torch.as_tensor(edge_index).cpu().numpy()
    require(
        index.ndim == 2 and len(index) == 2 and (index.dtype.kind in "iu" or not index.size),
        f"{name} must hold integers in the shape [2, edges], not {index.dtype} in {list(index.shape)}.",
    )
    require(((index >= 0) & (index < num_nodes)).all(), f"{name} names a node outside 0 to {num_nodes - 1}.")
    index = index.astype(np.int64)
    return np.unique(index[0] * num_nodes + index[1])


def entries_of(keys: np.ndarray, num_nodes: int) -> Tensor:
    return torch.from_numpy(np.stack(np.divmod(keys, num_nodes)))


def spanning_edges(edge_index: Tensor, marks: np.ndarray) -> Tensor:
    """The edges that lie on a spanning forest, in each direction that exists, and one out-edge of every other node.

    Args:
        marks: A uint64 hash for each node. It picks the forest, which so does not depend on the order of the rows.
    """
    n = len(marks)
    keys = keys_of(edge_index, n, "edge_index")
    rows, columns = np.divmod(keys, n)
    weight = ((marks[rows] + marks[columns]) >> np.uint64(12)) + 1.0
    forest = minimum_spanning_tree(sparse.csr_matrix((weight, (rows, columns)), shape=(n, n))).tocoo()
    ends = np.stack([forest.row, forest.col]).astype(np.int64)
    fixed = np.isin(keys, ends * n + ends[::-1])
    order = np.lexsort((weight, ~fixed, rows))
    fixed[order[np.unique(rows[order], return_index=True)[1]]] = True
    return entries_of(keys[fixed], n)
