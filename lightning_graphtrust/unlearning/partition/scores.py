"""How even a partition is. Both scores lie between 0, which is ideal, and 1."""

from collections.abc import Sequence

import numpy as np


def balance(shard_sizes: Sequence[int]) -> float:
    """Σⱼ |nⱼ − n/k| / 2n: the share of nodes that would have to move to make the shards equal."""
    sizes = np.asarray(shard_sizes)
    return float(np.abs(sizes - sizes.mean()).sum() / max(2 * sizes.sum(), 1))


def fairness(class_counts: Sequence[Sequence[int]]) -> float:
    """The mean total variation between a shard's class shares and the graph's, over the shards that have labels."""
    counts = np.asarray([row for row in class_counts if any(row)])
    if not len(counts):
        return 0.0
    return float(np.abs(counts / counts.sum(1, keepdims=True) - counts.sum(0) / counts.sum()).sum(1).mean() / 2)
