"""A faster pass for networks of stock layers: no dense features, no message per edge, and XW computed once if it can.

Each layer begins with a product HW. The rest of it is written here in terms of that product.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import APPNP, GATConv, GATv2Conv, GCNConv, GINConv, SAGEConv, SuperGATConv

from lightning_graphtrust.certify.smoothing.noise import Noise
from lightning_graphtrust.certify.smoothing.passes import fitting
from lightning_graphtrust.certify.smoothing.sampling import Draw, NoiseSampler
from lightning_graphtrust.certify.smoothing.sparse_batch import SparseBatch
from lightning_graphtrust.core.graph import Graph

_ATTENTION = {GATConv: ("lin",), SuperGATConv: ("lin",), GATv2Conv: ("lin_l", "lin_r")}
LAYERS = (nn.Linear, GCNConv, SAGEConv, GINConv, *_ATTENTION)


@dataclass(frozen=True)
class Network:
    """Layers out of ``LAYERS`` with ReLU between them, then an optional propagation.

    With ``unit_rows``, the features are scaled to length one first.
    """

    layers: Sequence[nn.Module]
    propagation: APPNP | None = None
    unit_rows: bool = False


class FastPass:
    """Scores samples with one network, or with several that share each sample's sparse matrices.

    Args:
        combine: From the networks' logits to the scores.
        looped: Whether the networks see a self-loop on every node that has none.
    """

    def __init__(
        self,
        networks: Sequence[Network],
        combine: Callable[[list[Tensor]], Tensor],
        graph: Graph,
        noise: Noise,
        looped: bool = False,
    ) -> None:
        self._networks, self._combine = networks, combine
        self._steps = [[_step(layer) for layer in network.layers] for network in networks]
        dtype = self._steps[0][0].weights[0].dtype
        source, target = graph.edge_index
        self._loops = source[source == target].bincount(minlength=graph.num_nodes).clamp(min=int(looped)).to(dtype)
        diagonal = torch.arange(graph.num_nodes, device=source.device).expand(2, -1)
        edge_index = torch.cat([graph.edge_index[:, source != target], diagonal], dim=1)
        self.sampler = NoiseSampler(replace(graph, edge_index=edge_index, edges={}), noise)

    def __call__(self, draw: Draw) -> Tensor:
        batch = SparseBatch(draw, self._loops)
        return self._combine([self._logits(number, batch) for number in range(len(self._networks))])

    def batch_size(self) -> int:
        width = max(weight.size(1) for step in self._steps[0] for weight in step.weights)
        classes, entries, n = self._steps[0][-1].weights[0].size(1), self.sampler.entries, self.sampler.graph.num_nodes
        messages = entries * width * (type(self._networks[0].layers[0]) in _ATTENTION)
        return fitting(n * (width + classes * len(self._networks)) + 8 * entries + messages, self._loops.device)

    @cached_property
    def _products(self) -> list[list[Tensor]]:
        x = self.sampler.graph.x.to(self._loops.dtype)
        return [[x @ weight for weight in steps[0].weights] for steps in self._steps]

    @cached_property
    def _lengths(self) -> Tensor:
        x = self.sampler.graph.x.to(self._loops.dtype)
        return ((x * x) @ self._loops.new_ones(x.size(1), 1)).sqrt()

    def _logits(self, number: int, batch: SparseBatch) -> Tensor:
        network, (first, *rest) = self._networks[number], self._steps[number]
        clean = batch.draw.cells is None and batch.draw.x is None
        products = self._products[number] if clean else [batch.features_times(weight) for weight in first.weights]
        if network.unit_rows:
            lengths = self._lengths if clean else batch.feature_lengths
            products = [product / torch.where(lengths > 0, lengths, 1) for product in products]
        h = first.finish(batch, *products)
        for step in rest:
            h = h.relu_()
            h = step.finish(batch, *(_times(h, weight) for weight in step.weights))
        return batch.tiled(h) if network.propagation is None else _appnp(network.propagation, batch, h)


@dataclass(frozen=True)
class _Step:
    """``finish(batch, *products)`` returns a tensor of its own, and leaves the products as they are."""

    weights: list[Tensor]
    finish: Callable[..., Tensor]


def _step(layer: Any) -> _Step:
    if type(layer) in _ATTENTION:
        linears = {name: getattr(layer, name) for name in _ATTENTION[type(layer)]}
        finish = partial(_attention, _without(layer, list(linears)), list(linears.values()))
        return _Step([_weight(linear) for linear in linears.values()], finish)
    if type(layer) is GCNConv:
        return _Step([_weight(layer.lin)], lambda batch, h: batch.normalised(h).add_(_bias(layer)))
    if type(layer) is SAGEConv:
        return _Step([_weight(layer.lin_l), _weight(layer.lin_r)], partial(_sage, layer))
    if type(layer) is GINConv:
        return _Step([_weight(layer.nn[0])], partial(_gin, layer, layer.nn[1:]))
    return _Step([_weight(layer)], lambda _, h: h + _bias(layer))


def _sage(layer: SAGEConv, batch: SparseBatch, neighbours: Tensor, own: Tensor) -> Tensor:
    return batch.averaged(neighbours).add_(batch.tiled(own)).add_(_bias(layer.lin_l))


def _gin(layer: GINConv, rest: nn.Module, batch: SparseBatch, h: Tensor) -> Tensor:
    return rest(batch.summed(h).add_(batch.tiled((1 + layer.eps) * h + _bias(layer.nn[0]))))


def _attention(bare: nn.Module, linears: list[nn.Module], batch: SparseBatch, *products: Tensor) -> Tensor:
    inputs = tuple(batch.tiled(product + _bias(linear)) for linear, product in zip(linears, products, strict=True))
    return bare(inputs if len(inputs) > 1 else inputs[0], batch.edge_index)


def _appnp(layer: APPNP, batch: SparseBatch, h: Tensor) -> Tensor:
    start = batch.tiled(h)
    for _ in range(layer.K):
        h = batch.normalised(h).lerp_(start, layer.alpha)
    return batch.tiled(h)


def _times(h: Tensor, weight: Tensor) -> Tensor:
    # A CPU's kernels are several times as fast when the narrow side, such as the classes, is not the contiguous one.
    return (weight.T @ h.T).T.contiguous() if h.is_cpu and weight.size(1) < 16 else h @ weight


def _without(layer: nn.Module, names: list[str]) -> nn.Module:
    """A twin of the layer in which the named linear layers pass their input on."""
    twin = copy.copy(layer)
    twin._modules = layer._modules | dict.fromkeys(names, nn.Identity())
    return twin


def _weight(linear: Any) -> Tensor:
    return linear.weight.detach().T.contiguous()


def _bias(layer: Any) -> Tensor | float:
    return 0.0 if layer.bias is None else layer.bias
