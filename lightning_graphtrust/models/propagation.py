"""The models that the PageRank certificate covers: ``ΠH``, where the logits ``H`` do not depend on the edges."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from lightning_graphtrust.certify.pagerank.layer import PageRankPropagation


class PropagatedMLP(nn.Module):
    """π-PPNP: ``H`` is an MLP of each node's features. With one layer, that is feature propagation."""

    def __init__(self, widths: list[int], dropout: float, damping: float) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(widths))
        self.dropout = dropout
        self.propagation = PageRankPropagation(damping)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        x = x.to(next(self.parameters()).dtype)
        with torch.autocast(x.device.type, enabled=False):  # What is served must be what was certified.
            for depth, layer in enumerate(self.layers):
                x = layer(functional.dropout(x.relu(), self.dropout, self.training) if depth else x)
        return self.propagation(x, edge_index)


class LabelPropagation(nn.Module):
    """``H`` holds the one-hot labels of the nodes in ``train_mask``, which it reads from the graph that it is given."""

    reads_labels = True

    def __init__(self, num_classes: int, damping: float) -> None:
        super().__init__()
        self.num_classes = num_classes
        self.propagation = PageRankPropagation(damping)
        self.unused = nn.Parameter(torch.zeros(1))  # There is nothing to learn, but an optimizer needs a parameter.

    def forward(self, x: Tensor, edge_index: Tensor, y: Tensor, train_mask: Tensor) -> Tensor:
        known = (y.view(-1, 1) == torch.arange(self.num_classes, device=y.device)) & train_mask[:, None]
        return self.propagation(known + 0 * self.unused, edge_index)


def build_pagerank_network(
    arch: str, in_channels: int, hidden_channels: int, num_classes: int, num_layers: int, dropout: float, damping: float
) -> nn.Module:
    if arch == "label_propagation":
        return LabelPropagation(num_classes, damping)
    hidden = [hidden_channels] * (num_layers - 1) if arch == "ppnp" else []
    return PropagatedMLP([in_channels, *hidden, num_classes], dropout, damping)
