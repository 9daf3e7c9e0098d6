"""The models that the PageRank certificate covers."""

from torch import nn

from lightning_graphtrust.errors import GraphTrustError

PAGERANK_ARCHITECTURES = ("ppnp", "label_propagation", "feature_propagation")


def build_pagerank_network(
    arch: str, in_channels: int, hidden_channels: int, num_classes: int, num_layers: int, dropout: float, damping: float
) -> nn.Module:
    raise GraphTrustError(f"{arch} is not available yet.")
