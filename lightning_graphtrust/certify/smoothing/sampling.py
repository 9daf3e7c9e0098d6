"""Drawing noisy versions of a graph, many at a time and on the graph's device."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from lightning_graphtrust.certify.parts import parts_of
from lightning_graphtrust.certify.randomness import RandomStream
from lightning_graphtrust.certify.smoothing.noise import Noise
from lightning_graphtrust.core.graph import Graph, stack
from lightning_graphtrust.core.graph.container import Column


@dataclass(frozen=True)
class Draw:
    """``count`` noisy versions of a graph with ``n`` nodes, side by side. Sample s has the rows from s·n on.

    Everything is sorted. The classifier must be a function of the noisy graph alone, so no order may tell it which
    entries are original.

    Attributes:
        target: Each edge's target, as a row among all samples.
        source: Each edge's source, as a row within its sample.
        origin: Each edge's place in the clean graph, if edges have attributes.
        cells: The flat positions of the non-zero features. None if the features have no noise.
        values: The features at those positions. None if they are bits.
    """

    count: int
    n: int
    target: Tensor
    source: Tensor
    origin: Tensor | None
    width: int
    cells: Tensor | None
    values: Tensor | None

    @property
    def edge_index(self) -> Tensor:
        offset = self.target // self.n * self.n if self.count > 1 else 0
        return torch.stack([self.source + offset, self.target])

    def split(self, size: int) -> Iterator[Draw]:
        if size >= self.count:
            yield self
            return
        for start in range(0, self.count, size):
            count = min(size, self.count - start)
            first, end = start * self.n, (start + count) * self.n
            edges = _span(self.target, first, end)
            part = replace(self, count=count, target=self.target[edges] - first, source=self.source[edges])
            if self.origin is not None:
                part = replace(part, origin=self.origin[edges])
            if self.cells is not None:
                cells = _span(self.cells, first * self.width, end * self.width)
                values = None if self.values is None else self.values[cells]
                part = replace(part, cells=self.cells[cells] - first * self.width, values=values)
            yield part


class NoiseSampler:
    """Draws noisy versions of one graph. Self-loops are neither added nor deleted, and use no random number.

    Attributes:
        graph: The clean graph, with its edges sorted by target and source.
        entries: About how many edges and non-zero features go into drawing one sample.
    """

    def __init__(self, graph: Graph, noise: Noise) -> None:
        self._noise, n = noise, graph.num_nodes
        self.graph = graph.keep_edges((graph.edge_index[1] * n + graph.edge_index[0]).argsort(stable=True))
        self._source, self._target = source, target = self.graph.edge_index.contiguous()
        self._width = graph.x.shape[1:].numel()
        self.entries = n + int((source != target).sum())
        if any(noise.edge_noise):
            if noise.undirected:
                source, target = source.minimum(target), source.maximum(target)
            # Loops share the last key, whose coin is never tossed.
            keys = torch.where(source == target, n * n, target * n + source)
            self._pairs, inverse = torch.cat([keys, keys.new_tensor([n * n])]).unique(return_inverse=True)
            self._pair_of_edge = inverse[:-1]
        if noise.edge_noise[0]:
            parts, self._rows_by_part = parts_of(graph).sort(stable=True)
            self._sizes = parts.unique_consecutive(return_counts=True)[1]
            self._area = int(self._sizes.square().sum())
            self.entries += int(noise.edge_noise[0] * self._area)
        if any(noise.feature_noise):
            self._is_zero = graph.x.reshape(-1) == 0
            self._cells = _where(~self._is_zero)
            self._values = graph.x.reshape(-1)[self._cells].long()
            self.entries += len(self._cells) + int(noise.feature_noise[0] * len(self._is_zero))

    def __call__(self, stream: RandomStream) -> Graph:
        return self.graph_of(self.draw(stream, 1), self.columns(1))

    def draw(self, stream: RandomStream, count: int) -> Draw:
        edges = self._flip_edges(stream, count)
        features = self._flip_features(stream, count) if any(self._noise.feature_noise) else (None, None)
        return Draw(count, self.graph.num_nodes, *edges, self._width, *features)

    def columns(self, count: int) -> dict[str, Column]:
        """The node columns that have no noise, for ``count`` samples."""
        fixed = dict(self.graph.nodes)
        if any(self._noise.feature_noise):
            fixed["x"] = self.graph.x.new_empty(self.graph.num_nodes, 0)
        return fixed if count == 1 else stack([Graph(self.graph.edge_index[:, :0], fixed)] * count).nodes

    def graph_of(self, draw: Draw, columns: dict[str, Column]) -> Graph:
        """The samples as one block-diagonal graph with dense features."""
        clean = self.graph
        if draw.cells is not None:
            x = clean.x.new_zeros(draw.count * draw.n, *clean.x.shape[1:])
            x.view(-1)[draw.cells] = 1 if draw.values is None else draw.values.to(x.dtype)
            columns = columns | {"x": x}
        edges = {} if draw.origin is None else clean.keep_edges(draw.origin).edges
        return Graph(draw.edge_index, columns, edges, clean.constants)

    def _flip_edges(self, stream: RandomStream, count: int) -> tuple[Tensor, Tensor, Tensor | None]:
        p_plus, p_minus = self._noise.edge_noise
        n = self.graph.num_nodes
        if p_minus:
            stays = torch.nn.functional.pad(~stream.toss(p_minus, count, len(self._pairs) - 1), (0, 1), value=True)
            kept = stays.gather(1, self._pair_of_edge.expand(count, -1))
        else:
            kept = self._source.new_ones((count, len(self._source)), dtype=torch.bool)
        offset, origin = _offsets_and_columns(kept, n)
        target, source = self._target.index_select(0, origin).add_(offset), self._source.index_select(0, origin)
        if not p_plus or not n:
            return target, source, origin if self.graph.edges else None
        keys = _merged(target * n + source, self._new_edges(stream, count))
        return keys // n, keys % n, None

    def _new_edges(self, stream: RandomStream, count: int) -> Tensor:
        """One coin per entry of each part's adjacency matrix. Those on the diagonal and on edges are discarded."""
        n, sizes = self.graph.num_nodes, self._sizes
        hits = stream.heads(self._noise.edge_noise[0], count * self._area)
        offset, entry, ends = hits // self._area * n, hits % self._area, sizes.square().cumsum(0)
        part = torch.searchsorted(ends, entry, right=True)
        size, first = sizes[part], (sizes.cumsum(0) - sizes)[part]
        entry -= ends[part] - size.square()
        target, source = self._rows_by_part[first + entry // size], self._rows_by_part[first + entry % size]
        pair = target * n + source
        free = source < target if self._noise.undirected else source != target
        free &= self._pairs[torch.searchsorted(self._pairs, pair)] != pair
        offset, target, source = offset[free], target[free], source[free]
        keys = (offset + target) * n + source
        return torch.cat([keys, (offset + source) * n + target]) if self._noise.undirected else keys

    def _flip_features(self, stream: RandomStream, count: int) -> tuple[Tensor, Tensor | None]:
        p_plus, p_minus = self._noise.feature_noise
        size, categories = len(self._is_zero), self._noise.categories
        changed = stream.toss(p_minus, count, len(self._cells))
        added = stream.heads(p_plus, count * size)
        added = added.index_select(0, _where(self._is_zero.index_select(0, added % size if count > 1 else added)))
        if categories == 2:
            offset, kept = _offsets_and_columns(~changed, size)
            return _merged(self._cells.index_select(0, kept).add_(offset), added), None
        values = self._values.repeat(count, 1)
        values[changed] = (values[changed] + 1 + stream.below(categories - 1, int(changed.sum()))) % categories
        offset, kept = _offsets_and_columns(values != 0, size)
        keys = _merged(
            (self._cells[kept] + offset) * categories + values[values != 0],
            added * categories + 1 + stream.below(categories - 1, len(added)),
        )
        return keys // categories, keys % categories


def _offsets_and_columns(mask: Tensor, stride: int) -> tuple[Tensor | int, Tensor]:
    """For each true entry of a ``[samples, columns]`` mask, its sample times ``stride``, and its column."""
    if len(mask) == 1:
        return 0, _where(mask[0])
    sample, column = mask.nonzero(as_tuple=True)
    return sample * stride, column


def _where(mask: Tensor) -> Tensor:
    # On a CPU, NumPy finds and sorts several times as fast as torch.
    return torch.from_numpy(np.flatnonzero(mask.numpy())) if mask.is_cpu else mask.nonzero().view(-1)


def _merged(first: Tensor, second: Tensor) -> Tensor:
    keys = torch.cat([first, second])
    return torch.from_numpy(np.sort(keys.numpy(), kind="stable")) if keys.is_cpu else keys.sort().values


def _span(ordered: Tensor, first: int, end: int) -> slice:
    return slice(*torch.searchsorted(ordered, ordered.new_tensor([first, end])).tolist())
