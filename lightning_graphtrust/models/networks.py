"""The stock architectures. Each maps ``x`` ``[nodes, features]`` and ``edge_index`` to ``[nodes, classes]`` logits.

None caches a graph or normalises over nodes, so all of them work under every guarantee.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.data import Data
from torch_geometric.nn import APPNP, GATConv, GATv2Conv, GCNConv, GINConv, SAGEConv, SuperGATConv
from torch_geometric.utils import degree as in_degree

from lightning_graphtrust.core.graph.container import FULL_DEGREE
from lightning_graphtrust.core.modules import evaluating
from lightning_graphtrust.core.tracing import is_traced
from lightning_graphtrust.errors import require
from lightning_graphtrust.models.layerwise import LayerwiseGraph, incoming_matrix, is_large
from lightning_graphtrust.models.sparse_input import aggregate_after_transforming, row_lengths

_ATTENTION = {"gat": GATConv, "gatv2": GATv2Conv, "supergat": SuperGATConv}
_WIDE = 256


class Stack(nn.Module):
    """Layers with ReLU and dropout between them, then an optional propagation without weights."""

    def __init__(self, layers: list[nn.Module], dropout: float, propagation: nn.Module | None = None) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)
        self.dropout = dropout
        self.propagation = propagation

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        """Only GCN layers and the propagation use ``edge_weight``."""
        x = x.to(next(self.parameters()).dtype)
        edge_weight = None if edge_weight is None else edge_weight.to(x.dtype)
        layerwise = None
        if not (is_traced() or self.training or torch.is_grad_enabled()) and is_large(
            edge_index, self._message_width(x)
        ):
            layerwise = LayerwiseGraph(edge_index, edge_weight, len(x))

        def convolve(layer: nn.Module, x: Tensor) -> Tensor:
            if x.is_sparse and isinstance(layer, SAGEConv | GINConv):
                return aggregate_after_transforming(layer, x, edge_index)
            if layerwise:
                return layerwise.apply(layer, x)
            if isinstance(layer, SAGEConv | GINConv) and _is_wide_input(x):
                return layer(x, incoming_matrix(edge_index, x))  # One sparse product, not a copy of x per edge.
            return layer(x, edge_index, edge_weight) if isinstance(layer, GCNConv | APPNP) else layer(x, edge_index)

        for depth, layer in enumerate(self.layers):
            if depth:
                x = functional.dropout(x.relu(), self.dropout, self.training)
            x = layer(x) if isinstance(layer, nn.Linear) else convolve(layer, x)
        return x if self.propagation is None else convolve(self.propagation, x)

    def _message_width(self, x: Tensor) -> int:
        """About how many values an edge carries. SAGE and GIN aggregate before they transform."""
        first = self.layers[0]
        hidden = max(len(weight) for weight in self.parameters() if weight.dim() == 2)
        return max(hidden, x.size(1)) if isinstance(first, SAGEConv | GINConv) and not x.is_sparse else hidden


def _is_wide_input(x: Tensor) -> bool:
    """Only on the CPU, where the sparse product is deterministic, and in the precisions that it supports."""
    exact = x.dtype in (torch.float32, torch.float64) and not torch.is_autocast_enabled("cpu")
    return not is_traced() and x.is_cpu and exact and not x.requires_grad and x.size(1) > _WIDE


class PropagatedLinear(nn.Module):
    """Âᵏ X̂ W: one bias-free layer on L2-normalised rows, then ``hops`` steps of GCN propagation.

    It starts at zero and has few weights to bury in noise, which makes it the most accurate under privacy.
    """

    def __init__(self, in_channels: int, num_classes: int, hops: int) -> None:
        super().__init__()
        self.linear = nn.Linear(in_channels, num_classes, bias=False)
        self.propagation = APPNP(K=hops, alpha=0.0)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.linear.weight)

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        x = x.to(self.linear.weight.dtype)
        edge_weight = None if edge_weight is None else edge_weight.to(x.dtype)
        lengths = row_lengths(x)
        # Dividing the narrow output is the same as normalising the wide input.
        return self.propagation(self.linear(x) / torch.where(lengths > 0, lengths, 1), edge_index, edge_weight)


class WithDegrees(nn.Module):
    """Appends each node's in-degree to its features, one-hot in steps of √2.

    Degrees are counted here, in the forward pass, so they follow any cut of the graph and any noise on its edges.
    """

    WIDTH = 20

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, data: Data) -> Tensor:
        x, edge_index = data.x, data.edge_index
        degree = data[FULL_DEGREE] if FULL_DEGREE in data else in_degree(edge_index[1], x.size(0), torch.long)
        steps = torch.bucketize((degree + 1) ** 2, 2 ** torch.arange(1, self.WIDTH, device=x.device), right=True)
        codes = functional.one_hot(steps, self.WIDTH).to(x.dtype)
        wider = torch.cat([x, codes.to_sparse()], 1).coalesce() if x.is_sparse else torch.cat([x, codes], 1)
        return self.net(wider, edge_index, data.edge_weight)


def build_network(
    arch: str, in_channels: int, hidden_channels: int, num_classes: int, num_layers: int, dropout: float, heads: int
) -> nn.Module:
    if arch == "linear":
        return PropagatedLinear(in_channels, num_classes, hops=num_layers)
    widths = list(pairwise([in_channels, *[hidden_channels] * (num_layers - 1), num_classes]))
    if arch in _ATTENTION:
        require(
            hidden_channels % heads == 0, f"hidden_channels ({hidden_channels}) must be a multiple of heads ({heads})."
        )
        layer = _ATTENTION[arch]
        hidden = [layer(fan_in, fan_out // heads, heads=heads) for fan_in, fan_out in widths[:-1]]
        return Stack([*hidden, layer(*widths[-1])], dropout)

    def gin(fan_in: int, fan_out: int) -> nn.Module:
        mlp = nn.Sequential(nn.Linear(fan_in, hidden_channels), nn.ReLU(), nn.Linear(hidden_channels, fan_out))
        return GINConv(mlp, train_eps=True)

    makers: dict[str, Callable[[int, int], nn.Module]] = {"gcn": GCNConv, "sage": SAGEConv, "gin": gin}
    make = makers.get(arch, nn.Linear)
    return Stack([make(*width) for width in widths], dropout, APPNP(K=10, alpha=0.1) if arch == "appnp" else None)


def without_edge_loss(net: nn.Module) -> AbstractContextManager[None]:
    """Inside, SuperGAT layers sample no edges for their loss. Ours have no dropout, so nothing else changes."""
    return evaluating(nn.ModuleList(layer for layer in net.modules() if isinstance(layer, SuperGATConv)))


def attention_loss(net: nn.Module) -> Tensor | float:
    """SuperGAT's self-supervised loss from the last training pass: attention should tell edges from non-edges.

    Unlike the paper, it skips the output layer. There it pulls at the logits themselves, which ruins small shards.
    """
    hidden = [layer for layer in net.modules() if isinstance(layer, SuperGATConv)][:-1]
    layers = [layer for layer in hidden if layer.att_y is not None]
    return sum((layer.get_attention_loss() for layer in layers if layer.att_y.numel()), 0.0)
