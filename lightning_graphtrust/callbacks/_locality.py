"""How far a model looks: read off its layers, and checked by changing everything beyond."""

from collections import Counter
from collections.abc import Callable, Collection
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.nn import GATConv, GATv2Conv, GINConv, MessagePassing, SAGEConv, SuperGATConv

from lightning_graphtrust.certify.collective.fields import Fields
from lightning_graphtrust.graph import Graph
from lightning_graphtrust.graph.modules import clone, evaluating
from lightning_graphtrust.models.adapter import LogitsFn, logits_of
from lightning_graphtrust.models.ensemble import ShardEnsemble

_PROBES = 8
_WITHOUT_DEGREES = (SAGEConv, GINConv, GATConv, GATv2Conv, SuperGATConv)
_TOLERANCE = {torch.float64: 1e-10, torch.float32: 1e-6}


class Reach(NamedTuple):
    """A prediction depends on the nodes within ``hops``, and on the edges with an end within ``edge_hops``."""

    hops: int
    edge_hops: int


def checked_reach(
    module: nn.Module,
    graph: Graph,
    targets: np.ndarray,
    kinds: Collection[str],
    logits_fn: LogitsFn | None,
    hops: int | None,
) -> Reach | None:
    """The narrowest likely reach that passes the check, or None. ``hops`` replaces the count of the layers."""
    graph = graph.to(next(module.parameters(), graph.x).device)
    with evaluating(module), torch.no_grad(), torch.autocast(graph.x.device.type, enabled=False):
        logits, tolerance = _precise(module, graph, logits_fn)
        if hops is not None:
            candidates = [Reach(hops, hops)]
        else:
            hops = _count_hops(module, graph, logits_fn)
            candidates = [Reach(hops, hops - 1)] * _ignores_outer_degrees(module) + [Reach(hops, hops)]
        return next((each for each in candidates if _holds(logits, tolerance, graph, targets, kinds, each)), None)


def _count_hops(module: nn.Module, graph: Graph, logits_fn: LogitsFn | None) -> int:
    """The rounds of message passing in one pass. The members of an ensemble run side by side, not in turn."""
    members = list(module.members.values()) if isinstance(module, ShardEnsemble) else [module]
    rounds: Counter[int] = Counter()
    with ExitStack() as hooks:
        for number, member in enumerate(members):
            for layer in member.modules():
                if isinstance(layer, MessagePassing):
                    hooks.enter_context(layer.register_propagate_forward_hook(lambda *_, n=number: rounds.update([n])))
        logits_of(module, graph.copy(), logits_fn)
    return max(rounds.values(), default=0)


def _ignores_outer_degrees(module: nn.Module) -> bool:
    """Only our own networks are known not to read a neighbour's degree anywhere."""
    return (
        getattr(module, "_stock", False)
        and type(module).__module__.startswith("lightning_graphtrust.")
        and not getattr(module, "hparams", {}).get("degree_features")
        and all(type(each) in _WITHOUT_DEGREES for each in module.modules() if isinstance(each, MessagePassing))
    )


def _precise(module: nn.Module, graph: Graph, logits_fn: LogitsFn | None) -> tuple[Callable[[Graph], Tensor], float]:
    """A copy in float64, which shows far weaker coupling, or in float32 if the module insists on it."""

    def in_type(dtype: torch.dtype) -> Callable[[Graph], Tensor]:
        copy = clone(module).to(dtype).eval()
        return lambda each: logits_of(copy, each.copy().to(each.x.device, dtype), logits_fn)

    try:
        (logits := in_type(torch.float64))(graph)
    except RuntimeError:
        return in_type(torch.float32), _TOLERANCE[torch.float32]
    return logits, _TOLERANCE[torch.float64]


def _holds(
    logits: Callable[[Graph], Tensor],
    tolerance: float,
    graph: Graph,
    targets: np.ndarray,
    kinds: Collection[str],
    reach: Reach,
) -> bool:
    """Whether some targets keep their scores when the edges and features outside their fields change."""
    n, device = graph.num_nodes, graph.x.device
    fields, generator = Fields(graph.edge_index, n, undirected=True), torch.Generator().manual_seed(0)
    # The targets with the most edges just outside their fields show a field that is a hop short.
    sample = targets[torch.randperm(len(targets), generator=generator)[: 8 * _PROBES].numpy()]
    rim = np.diff(fields.incident(sample, reach.edge_hops + 1).indptr) - np.diff(
        fields.incident(sample, reach.edge_hops).indptr
    )
    probes = dict.fromkeys([*sample[np.argsort(-rim)[: _PROBES // 2]], *sample[: _PROBES // 2]])

    def within(target: int, hops: int) -> Tensor:
        near = fields.nodes(np.array([target]), hops).toarray()[0] if hops >= 0 else np.zeros(n, bool)
        return torch.from_numpy(near).to(device)

    clean = logits(graph)
    for target in probes:
        for share in (1.0, 0.5):  # Of what lies outside.
            chosen, changed = (torch.rand(n, generator=generator) < share).to(device), graph
            if "edge_deletions" in kinds:
                ends = graph.edge_index
                changed = graph.keep_edges(within(target, reach.edge_hops)[ends].any(0) | ~chosen[ends].any(0))
            if any(kind.startswith("feature") for kind in kinds):
                x, far = graph.x.clone(), chosen & ~within(target, reach.hops)
                x[far] = (x[far] == 0).to(x.dtype)
                changed = changed.with_nodes(x=x)
            difference = (logits(changed)[target] - clean[target]).abs().max()
            if not difference <= tolerance * clean[target].abs().max():
                return False
    return True
