"""Applying one layer to a large graph without holding a message for every edge at once."""

import warnings
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.nn import APPNP, GCNConv, GINConv, SAGEConv
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from lightning_graphtrust.core.graph.container import take_rows

MAX_MESSAGE_VALUES = 2**25  # 128 MB in float32.


def is_large(edge_index: Tensor, width: int) -> bool:
    return edge_index.size(1) * width > MAX_MESSAGE_VALUES


def incoming_matrix(edge_index: Tensor, like: Tensor, values: Tensor | None = None) -> Tensor:
    """The CSR matrix whose row i has one entry for each edge into node i, repeated edges included."""
    n, order = len(like), edge_index[1].argsort(stable=True)
    starts = functional.pad(torch.bincount(edge_index[1], minlength=n).cumsum(0), (1, 0))
    values = like.new_ones(len(order)) if values is None else values[order].to(like.dtype)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR")
        return torch.sparse_csr_tensor(starts, edge_index[0][order], values, (n, n), check_invariants=False)


class LayerwiseGraph:
    """Gives what ``layer(x, edge_index)`` gives, up to rounding, for the layers of the stock networks in eval mode."""

    def __init__(self, edge_index: Tensor, edge_weight: Tensor | None, num_nodes: int) -> None:
        order = edge_index[1].argsort(stable=True)
        self._edge_index = edge_index[:, order]
        self._edge_weight = None if edge_weight is None else edge_weight[order]
        self._num_nodes = num_nodes
        self._adjacency: Tensor | None = None

    def apply(self, layer: nn.Module, x: Tensor) -> Tensor:
        if isinstance(layer, GCNConv):
            return self._propagate(layer.lin(x)) + layer.bias
        if isinstance(layer, APPNP):
            walked = x
            for _ in range(layer.K):
                walked = (1 - layer.alpha) * self._propagate(walked) + layer.alpha * x
            return walked
        width = max(0 if x.is_sparse else x.size(1), getattr(layer, "out_channels", 0) * getattr(layer, "heads", 1))
        return torch.cat([self._rows(layer, x, *chunk) for chunk in self._chunks(MAX_MESSAGE_VALUES // width)])

    def _propagate(self, x: Tensor) -> Tensor:
        """GCN's normalisation reads the degrees of the sources too, so it is computed once on the whole graph."""
        exact = x.to(torch.promote_types(x.dtype, torch.float32))
        if self._adjacency is None:
            entries, values = gcn_norm(self._edge_index, self._edge_weight, self._num_nodes, dtype=exact.dtype)
            self._adjacency = incoming_matrix(entries, exact, values)
        with torch.autocast(x.device.type, enabled=False):
            return (self._adjacency @ exact).to(x.dtype)

    def _chunks(self, max_edges: int) -> Iterator[tuple[int, int, Tensor]]:
        """Ranges of target nodes, each with all its incoming edges."""
        targets = self._edge_index[1].contiguous()
        bounds = sorted({0, *targets[:: max(1, max_edges)].tolist(), self._num_nodes})
        places = torch.searchsorted(targets, targets.new_tensor(bounds)).tolist()
        for number in range(len(bounds) - 1):
            yield bounds[number], bounds[number + 1], self._edge_index[:, places[number] : places[number + 1]]

    @staticmethod
    def _rows(layer: nn.Module, x: Tensor, start: int, stop: int, edges: Tensor) -> Tensor:
        source, target = edges[0], edges[1] - start
        if isinstance(layer, SAGEConv | GINConv):
            return layer((x, x[start:stop]), torch.stack([source, target]))
        # Attention adds its loops by row number, so it needs a graph in which sources and targets share their numbers.
        outside = (source < start) | (source >= stop)
        others, renumbered = source[outside].unique(return_inverse=True)
        source = (source - start).masked_scatter(outside, renumbered + stop - start)
        rows = torch.cat([torch.arange(start, stop, device=others.device), others])
        return layer(take_rows(x, rows), torch.stack([source, target]))[: stop - start]
