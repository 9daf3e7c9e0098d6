"""Recognising our own networks, whose votes have a faster pass."""

from typing import Any

import torch
from torch import nn

from lightning_graphtrust.certify.certifier import is_ensemble, weighs_by_graph
from lightning_graphtrust.certify.smoothing.fast import LAYERS, FastPass, Network
from lightning_graphtrust.certify.smoothing.noise import Noise
from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.predictor import Predictor
from lightning_graphtrust.models.networks import PropagatedLinear, Stack
from lightning_graphtrust.models.node_classifier import NodeClassifier


def fast_pass(predictor: Predictor, graph: Graph, noise: Noise) -> FastPass | None:
    """For a stock ``NodeClassifier`` or an ensemble of them. It is still compared with the plain pass."""
    module: Any = predictor.module
    if "edge_weight" in graph.edges or graph.x.device.type not in ("cpu", "cuda") or weighs_by_graph(predictor):
        return None
    networks = [network for member in predictor.members if (network := _network(member.module))]
    if len(networks) != len(predictor.members):
        return None
    if is_ensemble(predictor):
        return FastPass(networks, module.combine, graph, noise, looped=module.repair == "self_loop")
    return FastPass(networks, lambda logits: logits[0], graph, noise)


def _network(module: nn.Module) -> Network | None:
    if type(module) is not NodeClassifier or not module._stock:
        return None
    net: Any = module.net
    if type(net) is Stack and all(type(layer) in LAYERS for layer in net.layers):
        network = Network(list(net.layers), net.propagation)
    elif type(net) is PropagatedLinear:
        network = Network([net.linear], net.propagation, unit_rows=True)
    else:
        return None
    # In half precision, the order of the sums would change many votes.
    is_exact = next(net.parameters()).dtype in (torch.float32, torch.float64)
    return network if is_exact else None
