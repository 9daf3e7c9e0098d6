"""Keeping class sums in step with a graph that changes, at no further ε for the nodes that stay as they are.

A term enters the sums under fresh noise, and leaves under fresh noise. For every other node that is post-processing,
and for the node itself each is one release. A correction is both, and so costs its node two releases.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.hashing import hash_ids
from lightning_graphtrust.privacy.class_sums.rows import Nodes
from lightning_graphtrust.privacy.class_sums.sums import ClassSums
from lightning_graphtrust.privacy.class_sums.terms import summed


@dataclass(frozen=True)
class Terms:
    """What is in the sums. This is raw data, and stays in the store.

    Attributes:
        keys: The hashed id of each term's node.
        withdrawn: Those of the nodes that are still in the graph, but whose term has left.
    """

    keys: np.ndarray
    rows: sparse.csr_array
    labels: np.ndarray
    withdrawn: np.ndarray

    @classmethod
    def none(cls, sums: ClassSums) -> Terms:
        nobody = np.empty(0, np.int64)
        return cls(nobody, sparse.csr_array((0, len(sums.sums))), nobody, nobody)

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor], columns: int) -> Terms:
        arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
        entries = tuple(arrays.pop(name) for name in ("data", "indices", "indptr"))
        return cls(rows=sparse.csr_array(entries, shape=(len(arrays["keys"]), columns)), **arrays)

    def to_tensors(self) -> dict[str, Tensor]:
        arrays = {name: getattr(self.rows, name) for name in ("data", "indices", "indptr")}
        arrays |= {"keys": self.keys, "labels": self.labels, "withdrawn": self.withdrawn}
        return {name: torch.tensor(array) for name, array in arrays.items()}


class Revision(NamedTuple):
    """The new state. ``swapped`` says whether a term left and came back corrected."""

    sums: ClassSums
    terms: Terms
    swapped: bool


def revise(sums: ClassSums, terms: Terms, before: Graph | None, after: Graph, sigma: float, corrects: bool) -> Revision:
    """Take out every term that read what ``after`` has lost, and add those of new training nodes.

    Args:
        before: The graph that ``sums`` and ``terms`` belong to, or None for the first release.
        after: The graph now. Both have ids.
        sigma: The noise of one release.
        corrects: Whether a term that leaves comes back with the node's new data. Otherwise it is gone for good.
    """
    classes, keys, rows = sums.sums.shape[1], keys_of(after), terms.rows
    spoilt, touched = np.empty(0, np.int64), True
    if before is not None:
        record, label, edge = _losses(before, after)
        was_training = before.mask("train_mask").numpy()
        if sums.basis is not None and (record | edge)[~was_training].any():
            sums = sums.without_neighbours()
            rows = rows[:, -len(sums.sums) :]
        spoilt = keys_of(before)[was_training & (record | label | edge & (sums.basis is not None))]
        # Whether noise is added must not tell whether a node had a label.
        touched = len(spoilt) > 0 or not np.isin(keys[after.mask("train_mask")], keys_of(before)[was_training]).all()

    leaves = np.isin(terms.keys, spoilt)
    withdrawn = np.intersect1d(np.concatenate([terms.withdrawn, terms.keys[leaves & (not corrects)]]), keys)
    barred = np.concatenate([terms.keys[~leaves], withdrawn])
    enters = after.labelled("train_mask", classes).numpy() & ~np.isin(keys, barred)
    swapped = corrects and bool(leaves.any())
    new_rows, new_labels = sums.rows(after)[enters] if enters.any() else rows[:0], after.labels.numpy()[enters]
    if touched:
        change = summed(new_rows, new_labels, classes) - summed(rows[leaves], terms.labels[leaves], classes)
        sums = sums.moved(change, sigma * 2**0.5 if swapped else sigma)  # The noise of two releases, in one draw.
    kept = Terms(
        np.concatenate([terms.keys[~leaves], keys[enters]]),
        sparse.vstack([rows[~leaves], new_rows], format="csr"),
        np.concatenate([terms.labels[~leaves], new_labels]),
        withdrawn,
    )
    return Revision(sums.solved(after), kept, swapped)


def keys_of(graph: Graph) -> np.ndarray:
    """A number for each id."""
    return hash_ids(graph.ids, 0, "class sums").view(np.int64)


def _losses(before: Graph, after: Graph) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each node of ``before``: whether it has lost its features or its split, its label, and an edge that it heard.

    A node that has gone has lost all three.
    """
    row_after = {node: row for row, node in enumerate(after.ids)}
    rows = np.array([row_after.get(node, -1) for node in before.ids], dtype=np.int64)
    stays = np.flatnonzero(rows >= 0)
    back = sparse.csr_array((np.ones(len(stays)), (stays, rows[stays])), shape=(before.num_nodes, after.num_nodes))
    old, new = Nodes(before), Nodes(after)
    split = old.unprotected != (back @ new.unprotected).astype(bool)
    record = (rows < 0) | split | ((old.x != back @ new.x).sum(1) > 0)
    label = (rows < 0) | (before.labels.numpy() != back @ after.labels.numpy())
    return record, label, (old.heard > back @ new.heard @ back.T).sum(1) > 0
