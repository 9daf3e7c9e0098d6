"""The table of ``NodeClassifier``'s architectures. A new one is a row here, and a function in a file of its own."""

import inspect
import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from lightning_graphtrust.core.graph import Graph


@dataclass(frozen=True)
class Architecture:
    """How to build a network, and what it can do.

    Args:
        builder: ``"module:function"``, imported on first use. The function returns the network. It gets those of
            the classifier's hyper-parameters that it names, or all of them as ``settings``.
        edge_weights: Whether it takes account of ``edge_weight``, if it reads the edges at all.
        whole_graph: Whether it propagates over the whole graph, and so cannot train on sampled neighbourhoods.
        degree_features: Whether the degrees can be added to its input.
    """

    builder: str
    edge_weights: bool = False
    whole_graph: bool = False
    degree_features: bool = True

    def build(self, settings: Mapping[str, Any]) -> nn.Module:
        function, available = pkgutil.resolve_name(self.builder), {**settings, "settings": settings}
        return function(**{name: available[name] for name in inspect.signature(function).parameters})


class ClosedForm(nn.Module):
    """A network that is solved for, and not trained. It keeps its solution in buffers."""

    def __init__(self) -> None:
        super().__init__()
        self.unused = nn.Parameter(torch.zeros(1))  # An optimizer and DDP each need a parameter.

    def solve(self, training: Graph, validation: Graph | None) -> None:
        """Learn from ``training``'s ``train_mask``, choosing any settings on ``validation``'s ``val_mask``."""
        raise NotImplementedError

    def graph_logits(self, graph: Graph) -> torch.Tensor:
        """``[nodes, classes]``. It may read the graph's ids and masks."""
        raise NotImplementedError


_STACK = "lightning_graphtrust.models.networks:build_network"
_PAGERANK = Architecture(
    "lightning_graphtrust.models.propagation:build_pagerank_network", whole_graph=True, degree_features=False
)
ARCHITECTURES = {
    "gcn": Architecture(_STACK, edge_weights=True),
    "sage": Architecture(_STACK),
    "gin": Architecture(_STACK),
    "gat": Architecture(_STACK),
    "gatv2": Architecture(_STACK),
    "supergat": Architecture(_STACK),
    "appnp": Architecture(_STACK, edge_weights=True),
    "mlp": Architecture(_STACK, edge_weights=True),
    "linear": Architecture(_STACK, edge_weights=True),
    "ridge": Architecture(
        "lightning_graphtrust.models.ridge:RidgeNetwork", edge_weights=True, whole_graph=True, degree_features=False
    ),
    "class_sums": Architecture(
        "lightning_graphtrust.models.class_sums:ClassSumsNetwork", whole_graph=True, degree_features=False
    ),
    "ppnp": _PAGERANK,
    "label_propagation": _PAGERANK,
    "feature_propagation": _PAGERANK,
}
