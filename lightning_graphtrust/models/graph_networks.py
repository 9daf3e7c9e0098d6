"""Message passing for whole graphs. There is no batch normalisation, which would mix graphs."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.nn import GCNConv, GINConv
from torch_geometric.utils import degree, scatter

from lightning_graphtrust.core.tracing import is_traced, traced_size
from lightning_graphtrust.errors import require

MESSAGE_PASSING = ("gin", "gcn")
POOLINGS = ("sum", "mean", "max")
_DEGREE_BUCKETS = 24  # Two for each doubling, up to 4,096.


class PooledNetwork(nn.Module):
    """GIN or GCN layers, pooling over each graph's nodes, and a head with one hidden layer. GCN uses edge weights."""

    def __init__(
        self,
        arch: str,
        in_channels: int,
        hidden_channels: int,
        num_classes: int,
        num_layers: int,
        dropout: float,
        pooling: str,
        degree_features: bool,
    ) -> None:
        super().__init__()
        self.pooling = pooling
        self.degree_features = degree_features
        widths = [in_channels + degree_features * _DEGREE_BUCKETS, *[hidden_channels] * num_layers]
        self.layers = nn.ModuleList(
            GCNConv(*width) if arch == "gcn" else GINConv(perceptron([*width, hidden_channels], 0.0))
            for width in pairwise(widths)
        )
        self.head = perceptron([hidden_channels, hidden_channels, num_classes], dropout)

    def forward(self, x: Tensor, edge_index: Tensor, batch: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        x = x.to_dense().to(next(self.parameters()).dtype)
        if self.degree_features:
            buckets = (2 * (degree(edge_index[1], x.size(0)) + 1).log2()).round().long().clamp(max=_DEGREE_BUCKETS - 1)
            x = torch.cat([x, functional.one_hot(buckets, _DEGREE_BUCKETS).to(x.dtype)], dim=1)
        weights = None if edge_weight is None else edge_weight.to(x.dtype)
        for layer in self.layers:
            x = layer(x, edge_index, weights) if isinstance(layer, GCNConv) else layer(x, edge_index)
            # A sum grows with the degree or the graph. The logarithm keeps what it tells, at a scale that trains.
            x = x.relu().log1p()
        pooled = scatter(x, batch, dim_size=traced_size(batch.max() + 1) if is_traced() else None, reduce=self.pooling)
        return self.head(pooled.log1p() if self.pooling == "sum" else pooled)


def require_features(x: object) -> None:
    require(isinstance(x, Tensor), "The graphs need `x`. GraphCollectionDataModule gives them ones if they lack it.")


def perceptron(widths: list[int], dropout: float) -> nn.Sequential:
    layers: list[nn.Module] = []
    for width in pairwise(widths):
        layers += [nn.ReLU(), nn.Dropout(dropout), nn.Linear(*width)]
    return nn.Sequential(*layers[2:])
