"""How far a model looks: read off its layers, and checked by changing everything beyond."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import nn
from torch_geometric.nn import GATConv, GATv2Conv, GINConv, MessagePassing, SAGEConv, SuperGATConv

from lightning_graphtrust.certify.collective.fields import Fields
from lightning_graphtrust.certify.votes import Logits, serving
from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.modules import clone
from lightning_graphtrust.core.predictor import Predictor

_SAMPLE, _PROBES = 64, 4
_COUNTING_EDGES = 100  # On a large graph, our networks go without PyG's message passing.
_WITHOUT_DEGREES = (SAGEConv, GINConv, GATConv, GATv2Conv, SuperGATConv)
_TOLERANCE = {torch.float64: 1e-10, torch.float32: 1e-6}

Trials = Iterator[tuple[Graph, np.ndarray]]  # Changed graphs, each with the nodes whose fields the change touches.


class Reach(NamedTuple):
    """A prediction depends on the nodes within ``hops``, and on the edges with an end within ``edge_hops``."""

    hops: int
    edge_hops: int


def checked_reach(
    predictor: Predictor, graph: Graph, targets: np.ndarray, kinds: Collection[str], hops: int | None
) -> Reach | None:
    """The narrowest likely reach that passes the check, or None. ``hops`` replaces the count of the layers."""
    with serving(predictor, graph) as graph:
        logits, tolerance = _precise(predictor, graph)
        if hops is not None:
            candidates = [Reach(hops, hops)]
        else:
            hops = _count_hops(predictor, graph)
            candidates = [Reach(hops, hops - 1)] * _ignores_outer_degrees(predictor.module) + [Reach(hops, hops)]
        return next((each for each in candidates if _holds(logits, tolerance, graph, targets, kinds, each)), None)


def _count_hops(predictor: Predictor, graph: Graph) -> int:
    """The rounds of message passing in one pass. The members of an ensemble run side by side, not in turn."""
    rounds: Counter[int] = Counter()
    with ExitStack() as hooks:
        for number, member in enumerate(predictor.members):
            for layer in member.module.modules():
                if isinstance(layer, MessagePassing):
                    hooks.enter_context(layer.register_propagate_forward_hook(lambda *_, n=number: rounds.update([n])))
        few = torch.arange(min(graph.num_edges, _COUNTING_EDGES), device=graph.x.device)
        predictor(graph.keep_edges(few).copy())
    return max(rounds.values(), default=0)


def _ignores_outer_degrees(module: nn.Module) -> bool:
    """Only our own networks are known not to read a neighbour's degree anywhere."""
    return (
        getattr(module, "_stock", False)
        and type(module).__module__.startswith("lightning_graphtrust.")
        and not getattr(module, "hparams", {}).get("degree_features")
        and all(type(each) in _WITHOUT_DEGREES for each in module.modules() if isinstance(each, MessagePassing))
    )


def _precise(predictor: Predictor, graph: Graph) -> tuple[Logits, float]:
    """A copy in float64, which shows far weaker coupling, or in float32 if the module insists on it."""

    def in_type(dtype: torch.dtype) -> Logits:
        device = "cpu" if graph.x.is_mps else graph.x.device  # MPS has no float64.
        copy = predictor.on(clone(predictor.module).to(device).to(dtype).eval())
        return lambda each: copy(each.copy().to(device).to(device, dtype))

    try:
        (logits := in_type(torch.float64))(graph)
    except RuntimeError:
        return in_type(torch.float32), _TOLERANCE[torch.float32]
    return logits, _TOLERANCE[torch.float64]


def _holds(
    logits: Logits,
    tolerance: float,
    graph: Graph,
    targets: np.ndarray,
    kinds: Collection[str],
    reach: Reach,
) -> bool:
    """Whether the targets keep their scores when edges and features outside their fields change."""
    fields, rng = Fields(graph.edge_index, graph.num_nodes, undirected=True), np.random.default_rng(0)
    clean = logits(graph)[targets]
    trials: list[Trials] = []
    if "edge_deletions" in kinds:
        trials.append(_without_edges(graph, fields, targets, reach.edge_hops, rng))
    if any(kind.startswith("feature") for kind in kinds):
        trials.append(_with_other_features(graph, fields, targets, reach.hops, rng))
    for changed, reached in chain(*trials):
        spared = np.flatnonzero(~reached[targets])
        if len(spared):
            difference = (logits(changed)[targets[spared]] - clean[spared]).abs().amax(1)
            if not (difference <= tolerance * clean[spared].abs().amax(1)).all():
                return False
    return True


def _without_edges(graph: Graph, fields: Fields, targets: np.ndarray, hops: int, rng: np.random.Generator) -> Trials:
    pairs = graph.edge_index.cpu().sort(0).values.numpy()
    shape = (graph.num_nodes, graph.num_nodes)
    number = np.searchsorted(np.ravel_multi_index(fields.edges, shape), np.ravel_multi_index(pairs, shape))
    for deleted in _choices(fields.incident, fields, targets, hops, rng):
        kept = torch.from_numpy(~deleted[number]).to(graph.x.device)
        yield graph.keep_edges(kept), fields.around(fields.incidence @ deleted, hops)


def _with_other_features(
    graph: Graph, fields: Fields, targets: np.ndarray, hops: int, rng: np.random.Generator
) -> Trials:
    for chosen in _choices(fields.nodes, fields, targets, hops, rng):
        rows = torch.from_numpy(np.flatnonzero(chosen)).to(graph.x.device)
        if graph.x.is_sparse:  # Each of these rows becomes a multiple of the next one.
            order = torch.arange(graph.num_nodes).to(rows).index_put((rows,), (rows + 1) % graph.num_nodes)
            scale = torch.ones(graph.num_nodes, 1).to(graph.x.device, graph.x.dtype).index_fill(0, rows, 3)
            x = (graph.x.index_select(0, order) * scale).coalesce()
        else:
            x = graph.x.index_put((rows,), (graph.x[rows] == 0).to(graph.x.dtype))
        yield graph.with_nodes(x=x), fields.around(chosen, hops)


def _choices(
    field: Callable[[np.ndarray, int], sparse.csr_array],
    fields: Fields,
    targets: np.ndarray,
    hops: int,
    rng: np.random.Generator,
) -> Iterator[np.ndarray]:
    """Masks of places to change: all that lies outside a few targets' fields, then random shares of every size.

    The first give the strongest signal. The others spare many targets each, and so test them all.
    """
    shuffled = rng.permutation(targets)
    sample = shuffled[np.argsort(-fields.component_sizes()[shuffled], kind="stable")[:_SAMPLE]]
    inside = field(sample, hops)
    # The targets with the most places just outside their fields show a field that is a hop short.
    rim = np.diff(field(sample, hops + 1).indptr) - np.diff(inside.indptr)
    yield from ~inside[np.argsort(-rim)[:_PROBES]].toarray()
    places = inside.shape[1]
    for power in range(1, places.bit_length() + 1):
        yield rng.random(places) < 0.5**power
