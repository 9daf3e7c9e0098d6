"""One rule for duplicate edges, self-loops and one-way edges, with a count of what it did."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_graphtrust.core.memory import require_memory

Notes = dict[str, int | str]  # What was dropped or merged, by its description.
Weights = np.ndarray | None
MERGES = ("mean", "sum", "max")


class CleanEdges(NamedTuple):
    """``edge_index`` is sorted by source and then target, whatever the order of the input."""

    edge_index: Tensor
    edge_weight: Tensor | None
    notes: Notes


def clean_edges(
    index: np.ndarray | Tensor,
    num_nodes: int,
    weights: Weights = None,
    *,
    directed: bool = False,
    self_loops: bool = False,
    merge: str = "mean",
) -> CleanEdges:
    """Drop self-loops, merge repeats of an edge and, unless ``directed``, give each edge both directions.

    The weights of repeats become their ``merge``. An edge that is listed in both directions gets the mean of the two,
    so mirroring a file changes nothing. Each step looks at one pair of nodes alone.
    """
    source, target = np.asarray(index, np.int64)
    require_memory(
        len(source) * (64 if weights is None else 112), f"Cleaning {len(source):,} edges", "Use fewer edges."
    )
    shift = max(num_nodes - 1, 1).bit_length()
    keys, kept = source << shift | target, source != target
    dropped = 0 if self_loops else len(kept) - int(kept.sum())
    if dropped:
        keys, weights = keys[kept], None if weights is None else weights[kept]
    listed = len(keys)
    keys, weights = _merged(*_sorted(keys, weights), merge)
    notes: Notes = {"self-loops dropped": dropped, "duplicate edges merged": listed - len(keys)}
    low = (1 << shift) - 1
    if not directed:
        distinct = len(keys)
        mirrored, their_weights = _sorted((keys & low) << shift | keys >> shift, weights)
        keys = np.concatenate([keys, mirrored])
        weights = None if weights is None or their_weights is None else np.concatenate([weights, their_weights])
        del mirrored
        keys, weights = _merged(*_sorted(keys, weights, "stable"), "mean")  # It merges two sorted runs in one pass.
        notes["one-way edges mirrored"] = len(keys) - distinct
    edge_index = np.empty((2, len(keys)), np.int64)
    np.right_shift(keys, shift, out=edge_index[0])
    np.bitwise_and(keys, low, out=edge_index[1])
    return CleanEdges(
        torch.from_numpy(edge_index), None if weights is None else torch.from_numpy(weights).float(), notes
    )


def occurred(counts: Mapping[str, int | str]) -> Notes:
    """Without the counts that are zero."""
    return {name: count for name, count in counts.items() if count}


def _sorted(keys: np.ndarray, weights: Weights, kind: Literal["stable"] | None = None) -> tuple[np.ndarray, Weights]:
    if weights is None:
        keys.sort(kind=kind)
        return keys, None
    order = keys.argsort(kind=kind)
    return keys[order], weights[order].astype(np.float64, copy=False)


def _merged(keys: np.ndarray, weights: Weights, merge: str) -> tuple[np.ndarray, Weights]:
    first = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=first[1:])
    if first.all():
        return keys, weights
    if weights is not None:
        starts = np.flatnonzero(first)
        counts = np.diff(starts, append=len(keys))
        # Sums of three or more depend on their order, which must not depend on other edges.
        many = np.flatnonzero(np.repeat(counts > 2, counts))
        weights[many] = weights[many[np.lexsort((weights[many], keys[many]))]]
        weights = (np.maximum if merge == "max" else np.add).reduceat(weights, starts)
        weights = weights / counts if merge == "mean" else weights
    return keys[first], weights
