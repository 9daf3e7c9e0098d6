"""Recognising our own networks, whose votes have a faster pass."""

from typing import Any

import torch
from torch import nn

from lightning_graphtrust.certify.fast import LAYERS, FastPass, Network
from lightning_graphtrust.certify.noise import Noise
from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.models.ensemble import ShardEnsemble
from lightning_graphtrust.models.networks import PropagatedLinear, Stack
from lightning_graphtrust.models.node_classifier import NodeClassifier


def fast_pass(module: nn.Module, graph: Graph, noise: Noise) -> FastPass | None:
    """For a stock ``NodeClassifier`` or an ensemble of them. The ballot still compares it with the plain pass."""
    if "edge_weight" in graph.edges or graph.x.device.type not in ("cpu", "cuda"):
        return None
    ensemble: Any = module if type(module) is ShardEnsemble else None
    members = list(ensemble.members.values()) if ensemble else [module]
    networks = [network for member in members if (network := _network(member))]
    if len(networks) != len(members) or reads_graph(module):
        return None
    if ensemble:
        if not hasattr(ensemble, "combine"):
            return None
        return FastPass(networks, ensemble.combine, graph, noise, looped=ensemble.repair == "self_loop")
    return FastPass(networks, lambda logits: logits[0], graph, noise)


def reads_graph(module: nn.Module) -> bool:
    """Whether it is an ensemble that weighs its members by the graph that it is given."""
    return isinstance(module, ShardEnsemble) and bool(getattr(module, "reads_graph", False))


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


def is_patched(module: nn.Module) -> bool:
    """Whether a hook or a replaced method may make a layer do more than its class says."""
    return any(each._forward_hooks or each._forward_pre_hooks or "forward" in vars(each) for each in module.modules())
