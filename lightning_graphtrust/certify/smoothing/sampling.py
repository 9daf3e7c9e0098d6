"""Drawing noisy versions of a graph, many at a time and on the graph's device."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from lightning_graphtrust.certify.parts import parts_of
from lightning_graphtrust.certify.randomness import RandomStream
from lightning_graphtrust.certify.smoothing.edges import LOOP, edge_units, new_typed_edges, possible_edges
from lightning_graphtrust.certify.smoothing.noise import Noise, nonzero_cells
from lightning_graphtrust.core.graph import EDGE_TYPE, Graph, stack
from lightning_graphtrust.core.graph.container import Column

_FEATURES_PER_ENTRY = 4  # An edge costs the sampler several times the memory of a dense feature.


@dataclass(frozen=True)
class Draw:
    """``count`` noisy versions of a graph with ``n`` nodes, side by side. Sample s has the rows from s·n on.

    Everything is sorted. The classifier must be a function of the noisy graph alone, so no order may tell it which
    entries are original.

    Attributes:
        target: Each edge's target, as a row among all samples.
        source: Each edge's source, as a row within its sample.
        origin: Each edge's place in the clean graph, if edges have attributes. With added edges, its type.
        cells: The flat positions of the non-zero features. None if the features have no noise.
        values: The features at those positions. None if they are bits.
        x: The features of all samples, if they have Gaussian noise.
    """

    count: int
    n: int
    target: Tensor
    source: Tensor
    origin: Tensor | None
    width: int
    cells: Tensor | None
    values: Tensor | None
    x: Tensor | None = None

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
            yield part if self.x is None else replace(part, x=self.x[first:end])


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
            # Loops share the last key, whose coin is never tossed.
            keys = edge_units(self.graph, noise.undirected)
            self._pairs, inverse = torch.cat([keys, keys.new_tensor([LOOP])]).unique(return_inverse=True)
            self._pair_of_edge = inverse[:-1]
        if noise.edge_noise[0]:
            parts, self._rows_by_part = parts_of(graph).sort(stable=True)
            self._sizes = parts.unique_consecutive(return_counts=True)[1]
            self._area = possible_edges(graph)
            self.entries += int(noise.edge_noise[0] * self._area)
        if any(noise.feature_noise):
            self._is_zero = None if graph.x.is_sparse else graph.x.reshape(-1) == 0
            self._cells, values = nonzero_cells(graph.x)
            self._values = values.long()
            self.entries += len(self._cells) + int(noise.feature_noise[0] * n * self._width)
        if noise.gaussian:
            self.entries += n * self._width // _FEATURES_PER_ENTRY

    def __call__(self, stream: RandomStream) -> Graph:
        return self.graph_of(self.draw(stream, 1), self.columns(1))

    def draw(self, stream: RandomStream, count: int) -> Draw:
        edges = self._flip_edges(stream, count)
        cells, values = self._flip_features(stream, count) if any(self._noise.feature_noise) else (None, None)
        x = self._noise.gaussian.added(self.graph.x, stream, count) if self._noise.gaussian else None
        return Draw(count, self.graph.num_nodes, *edges, self._width, cells, values, x)

    def columns(self, count: int) -> dict[str, Column]:
        """The node columns that have no noise, for ``count`` samples."""
        fixed = dict(self.graph.nodes)
        if any(self._noise.feature_noise) or self._noise.gaussian:
            fixed["x"] = self._source.new_empty(self.graph.num_nodes, 0)
        return fixed if count == 1 else stack([Graph(self.graph.edge_index[:, :0], fixed)] * count).nodes

    def graph_of(self, draw: Draw, columns: dict[str, Column]) -> Graph:
        """The samples as one block-diagonal graph, whose features are sparse if the clean ones are."""
        clean = self.graph
        if draw.x is not None:
            columns = columns | {"x": draw.x}
        elif draw.cells is not None and clean.x.is_sparse:
            places = torch.stack([draw.cells // draw.width, draw.cells % draw.width])
            values = (torch.ones_like(draw.cells) if draw.values is None else draw.values).to(clean.x.dtype)
            shape = (draw.count * draw.n, draw.width)
            columns = columns | {"x": torch.sparse_coo_tensor(places, values, shape, check_invariants=False).coalesce()}
        elif draw.cells is not None:
            x = clean.x.new_zeros(draw.count * draw.n, *clean.x.shape[1:])
            x.view(-1)[draw.cells] = 1 if draw.values is None else draw.values.to(x.dtype)
            columns = columns | {"x": x}
        edges: dict[str, Column] = {}
        if draw.origin is not None:
            edges = {EDGE_TYPE: draw.origin} if self._noise.edge_noise[0] else clean.keep_edges(draw.origin).edges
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
        if self.graph.is_hetero:
            kept = torch.stack([target, source, self.graph.edge_tensor(EDGE_TYPE)[origin]])
            entries = torch.cat([kept, new_typed_edges(self.graph, self._noise.undirected, p_plus, stream, count)], 1)
            target, source, types = entries[:, (entries[0] * n + entries[1]).argsort(stable=True)]
            return target, source, types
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
        size, categories = self.graph.num_nodes * self._width, self._noise.categories
        changed = stream.toss(p_minus, count, len(self._cells))
        added = stream.heads(p_plus, count * size)
        cells = added % size if count > 1 else added
        is_zero = ~torch.isin(cells, self._cells) if self._is_zero is None else self._is_zero.index_select(0, cells)
        added = added.index_select(0, _where(is_zero))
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
