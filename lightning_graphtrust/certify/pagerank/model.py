"""Telling whether a module is ``ΠH``, and getting at its ``H``."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from lightning_graphtrust.certify.certifier import is_ensemble
from lightning_graphtrust.certify.pagerank.layer import PageRankPropagation, pagerank_layers
from lightning_graphtrust.certify.parts import refuse_second_adjacency
from lightning_graphtrust.certify.votes import serving
from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.graph.checks import check_graph
from lightning_graphtrust.core.predictor import Predictor
from lightning_graphtrust.errors import require

NO_SHARDS = (
    "PageRankCertificate cannot certify a shard ensemble, since a mean of softmaxes is not linear in PageRank. "
    "Use SmoothingCertificate, which can."
)
_ADVICE = (
    "Use arch=ppnp, label_propagation or feature_propagation, or end your own network with "
    "lightning_graphtrust.models.PageRankPropagation. SmoothingCertificate certifies any model."
)


def pagerank_layer(predictor: Predictor) -> PageRankPropagation:
    require(not is_ensemble(predictor), NO_SHARDS)
    module = predictor.module
    layers = pagerank_layers(module)
    arch = getattr(module, "hparams", {}).get("arch") if getattr(module, "_stock", False) else None
    require(
        len(layers) == 1 and type(layers[0]) is PageRankPropagation,
        f"PageRankCertificate covers only models whose scores are one exact PageRank propagation, and "
        f"{f'arch={arch}' if arch else type(module).__name__} is not one (nor is PyG's APPNP, which normalises "
        f"differently and stops early). {_ADVICE}",
    )
    return layers[0]


def logits_before_propagation(predictor: Predictor, graph: Graph) -> Tensor:
    """``H``, after a check on three graphs that the module's scores are ``ΠH`` and that ``H`` ignores the edges."""
    layer, generator = pagerank_layer(predictor), torch.Generator().manual_seed(0)
    refuse_second_adjacency(check_graph(graph))
    with serving(predictor, graph) as graph:
        half = graph.keep_edges(torch.rand(graph.num_edges, generator=generator).to(graph.x.device) < 0.5)
        rewired = torch.randint(graph.num_nodes, half.edge_index.shape, generator=generator).to(graph.x.device)
        others = [graph.keep_edges(graph.edge_index.new_empty(0)), replace(half, edge_index=rewired)]
        logits, *again = (_input_of(layer, predictor, each) for each in (graph, *others))
    require(logits.isfinite().all(), "The model's logits hold NaN or infinite values, so nothing can be certified.")
    require(
        all(torch.equal(logits, other) for other in again),
        "The logits that the model propagates depend on the edges, through a graph layer or degree features, so the "
        "PageRank certificate would be false. Set degree_features=False, or use SmoothingCertificate.",
    )
    return logits.cpu()


def _input_of(layer: PageRankPropagation, predictor: Predictor, graph: Graph) -> Tensor:
    calls = []

    def record(_: nn.Module, args: tuple[Tensor, ...], kwargs: dict[str, Tensor], output: Tensor) -> None:
        given = dict(zip(("logits", "edge_index"), args, strict=False)) | kwargs
        calls.append([each.clone() for each in (given["logits"], given["edge_index"], output)])

    with layer.register_forward_hook(record, with_kwargs=True, prepend=True):
        scores = predictor(graph.copy())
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
