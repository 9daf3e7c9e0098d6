"""Telling whether a module is ``ΠH``, and getting at its ``H``."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from lightning_graphtrust.certify.noise import refuse_second_adjacency
from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.modules import evaluating, refuse_hidden_graph
from lightning_graphtrust.errors import require
from lightning_graphtrust.models.adapter import LogitsFn, logits_of
from lightning_graphtrust.models.ensemble import ShardEnsemble
from lightning_graphtrust.models.propagation import PageRankPropagation, pagerank_layers

NO_SHARDS = (
    "PageRankCertificate cannot certify a shard ensemble, since a mean of softmaxes is not linear in PageRank. "
    "Use SmoothingCertificate, which can."
)
_ADVICE = (
    "Use arch=ppnp, label_propagation or feature_propagation, or end your own network with "
    "lightning_graphtrust.models.PageRankPropagation. SmoothingCertificate certifies any model."
)


def pagerank_layer(module: nn.Module) -> PageRankPropagation:
    require(not isinstance(module, ShardEnsemble), NO_SHARDS)
    layers = pagerank_layers(module)
    arch = getattr(module, "hparams", {}).get("arch") if getattr(module, "_stock", False) else None
    require(
        len(layers) == 1 and type(layers[0]) is PageRankPropagation,
        f"PageRankCertificate covers only models whose scores are one exact PageRank propagation, and "
        f"{f'arch={arch}' if arch else type(module).__name__} is not one (nor is PyG's APPNP, which normalises "
        f"differently and stops early). {_ADVICE}",
    )
    return layers[0]


def logits_before_propagation(module: nn.Module, graph: Graph, logits_fn: LogitsFn | None) -> Tensor:
    """``H``, after a check on three graphs that the module's scores are ``ΠH`` and that ``H`` ignores the edges."""
    layer = pagerank_layer(module)
    refuse_hidden_graph(module, graph.num_nodes, "an attacker's edges would not reach it")
    refuse_second_adjacency(graph)
    graph = graph.to(next(module.parameters(), graph.x).device)
    generator = torch.Generator().manual_seed(0)
    half = graph.keep_edges(torch.rand(graph.num_edges, generator=generator).to(graph.x.device) < 0.5)
    rewired = torch.randint(graph.num_nodes, half.edge_index.shape, generator=generator).to(graph.x.device)
    others = [graph.keep_edges(graph.edge_index.new_empty(0)), replace(half, edge_index=rewired)]
    with evaluating(module), torch.no_grad(), torch.autocast(graph.x.device.type, enabled=False):
        logits, *again = (_input_of(layer, module, each, logits_fn) for each in (graph, *others))
    require(logits.isfinite().all(), "The model's logits hold NaN or infinite values, so nothing can be certified.")
    require(
        all(torch.equal(logits, other) for other in again),
        "The logits that the model propagates depend on the edges, through a graph layer or degree features, so the "
        "PageRank certificate would be false. Set degree_features=False, or use SmoothingCertificate.",
    )
    return logits.cpu()


def _input_of(layer: PageRankPropagation, module: nn.Module, graph: Graph, logits_fn: LogitsFn | None) -> Tensor:
    calls = []

    def record(_: nn.Module, args: tuple[Tensor, ...], kwargs: dict[str, Tensor], output: Tensor) -> None:
        given = dict(zip(("logits", "edge_index"), args, strict=False)) | kwargs
        calls.append([each.clone() for each in (given["logits"], given["edge_index"], output)])

    with layer.register_forward_hook(record, with_kwargs=True, prepend=True):
        scores = logits_of(module, graph.copy(), logits_fn)
    require(len(calls) == 1, f"The model propagates {len(calls)} times in a pass, not once. {_ADVICE}")
    logits, edge_index, output = calls[0]
    require(
        torch.equal(replace(graph, edge_index=edge_index).edge_keys().unique(), graph.edge_keys().unique()),
        f"The model changes the edges before it propagates, so the certificate would be for another graph. {_ADVICE}",
    )
    require(
        not output.isfinite().all()
        or any(torch.equal(scores, each) for each in (output, output.log_softmax(-1), output.softmax(-1))),
        f"The model changes its scores after the propagation, by more than a softmax. {_ADVICE}",
    )
    return logits
