"""Neighbour sampling in NumPy, since PyG's needs packages that a plain install lacks."""

from collections.abc import Sequence

import numpy as np
import torch

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.graph.container import FULL_DEGREE


class NeighborSampler:
    """GraphSAGE's sampler: at hop ``h``, each newly reached node keeps ``num_neighbors[h]`` of its incoming edges.

    They are drawn uniformly without replacement, and -1 keeps all. A sample costs its own size, not the graph's.
    """

    def __init__(self, graph: Graph, num_neighbors: Sequence[int]) -> None:
        self._graph = graph
        self._num_neighbors = num_neighbors
        source, target = graph.edge_index.cpu()
        self._edges = target.argsort(stable=True).numpy()
        self._sources = source.numpy()[self._edges]
        self._degree = np.bincount(target.numpy(), minlength=graph.num_nodes)
        self._first = np.cumsum(self._degree) - self._degree
        self._position = np.full(graph.num_nodes, -1)  # In the sample being drawn.

    def __call__(self, seeds: np.ndarray, generator: np.random.Generator) -> Graph:
        """The distinct ``seeds`` come first. ``n_id`` gives each node's row in the whole graph."""
        nodes, edges, pairs = [seeds], [], []
        size = len(seeds)
        try:
            self._position[seeds] = np.arange(size)
            for limit in self._num_neighbors:
                targets, entries = self._draw(nodes[-1], limit, generator)
                sources = self._sources[entries]
                nodes.append(np.unique(sources[self._position[sources] < 0]))
                self._position[nodes[-1]] = size + np.arange(len(nodes[-1]))
                size += len(nodes[-1])
                edges.append(self._edges[entries])
                pairs.append(self._position[np.stack([sources, targets])])
        finally:
            rows = np.concatenate(nodes)
            self._position[rows] = -1
        n_id, e_id, edge_index, degree = (
            torch.from_numpy(values).to(self._graph.x.device)
            for values in (rows, np.concatenate(edges), np.concatenate(pairs, axis=1), self._degree[rows])
        )
        return self._graph.take(n_id, e_id, edge_index).with_nodes(n_id=n_id, **{FULL_DEGREE: degree})

    def _draw(self, nodes: np.ndarray, limit: int, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Each kept edge's target, and its place in the edges sorted by target."""
        degree = self._degree[nodes]
        kept = degree if limit < 0 else degree.clip(max=limit)
        offsets = np.arange(kept.sum()) - np.repeat(np.cumsum(kept) - kept, kept)
        if (crowded := kept < degree).any():
            offsets[np.repeat(crowded, kept)] = _distinct_below(degree[crowded], limit, generator).ravel()
        targets = np.repeat(nodes, kept)
        return targets, self._first[targets] + offsets


def _distinct_below(bounds: np.ndarray, count: int, generator: np.random.Generator) -> np.ndarray:
    """``[bounds, count]``: a uniform subset of ``range(bound)`` in each row, by Floyd's algorithm."""
    chosen = np.empty((count, len(bounds)), dtype=np.int64)
    for step in range(count):
        top = bounds - count + step
        draw = generator.integers(top + 1)
        chosen[step] = np.where((chosen[:step] == draw).any(0), top, draw)
    return chosen.T
