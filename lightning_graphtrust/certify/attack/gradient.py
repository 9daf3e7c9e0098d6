"""Attacking all test nodes with one graph, along the gradient of the model or of a stand-in."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial

import torch
from torch import Tensor
from torch.nn import functional
from torch_geometric.nn import GCN

from lightning_graphtrust.certify.attack.search import Flips, attack_loss, search, steepness
from lightning_graphtrust.certify.certifier import Attack, tested
from lightning_graphtrust.certify.parts import parts_of
from lightning_graphtrust.certify.smoothing.gaussian import GaussianNoise
from lightning_graphtrust.certify.smoothing.noise import nonzero_cells
from lightning_graphtrust.certify.votes import Logits
from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.modules import clone
from lightning_graphtrust.core.predictor import Predictor
from lightning_graphtrust.core.seeding import seeded

_IMITATION_EPOCHS = 100
_ASCENT_STEPS, _ASCENT_SAMPLES = 20, 4
_ONE_GRAPH = "; an attack on each node by itself would do more harm"
_NEW_EDGES = 100_000
_MOST_FEATURES = 2_000_000


def gradient_attack(
    predictor: Predictor,
    graph: Graph,
    allowed: Callable[[int], tuple[Flips, int]],
    guides: Callable[[], Iterator[tuple[str, Logits]]],
    classify: Callable[[Graph], Tensor],
) -> Attack:
    """PRBCD against the test nodes of ``graph``.

    Args:
        allowed: For a radius, the candidates and how many of them may flip.
        guides: Differentiable models to follow, with their names. The first that has a gradient is used.
        classify: The certified classifier's classes on a graph.
    """
    targets, labels = tested(predictor, graph).nonzero().view(-1).to(graph.x.device), predictor.task.targets(graph)

    def attacked(flips: Flips, budget: int) -> tuple[Graph, str]:
        for name, logits in guides() if budget and len(flips) else ():
            if (slopes := steepness(logits, graph, flips, labels, targets)) is not None:
                return search(logits, graph, flips, slopes, labels, targets, budget).applied(graph), name
        return graph, "the model"

    def attack(radius: int) -> tuple[Tensor, str]:
        changed, guide = attacked(*allowed(radius)) if radius else (graph, "the model")
        how = f"on one graph per budget that PRBCD found along the gradient of {guide}"
        return classify(changed).cpu()[targets.cpu()], how + _ONE_GRAPH

    return attack


def vote_attack(
    predictor: Predictor,
    graph: Graph,
    flips: Flips,
    classify: Callable[[Graph], Tensor],
    soft_vote: Callable[[Logits, Graph], Tensor] = lambda logits, graph: logits(graph),
) -> Attack:
    """The same for a vote, which has no gradient. ``soft_vote`` makes a stand-in for it from the model's scores."""
    own = _frozen(predictor)
    imitation = cache(partial(_imitation, own, graph))

    def guides() -> Iterator[tuple[str, Logits]]:
        yield "the model", partial(soft_vote, own)
        yield "a GCN that imitates the model, which has no such gradient", partial(soft_vote, imitation())

    return gradient_attack(predictor, graph, lambda radius: (flips, radius), guides, classify)


def l2_attack(predictor: Predictor, graph: Graph, noise: GaussianNoise, classify: Callable[[Graph], Tensor]) -> Attack:
    """Projected gradient ascent (Salman et al., NeurIPS 2019). ``classify`` gives the vote's classes on a graph."""
    targets, labels = tested(predictor, graph).nonzero().view(-1).to(graph.x.device), predictor.task.targets(graph)
    model, sigma = _frozen(predictor), graph.x.new_tensor(noise.sigma)

    def attack(radius: float) -> tuple[Tensor, str]:
        length, change = radius / noise.scale, torch.zeros_like(graph.x)  # Both in deviations.
        for _ in range(_ASCENT_STEPS if radius else 0):
            change.requires_grad_()
            noisy = (graph.x + sigma * (change + torch.randn_like(change)) for _ in range(_ASCENT_SAMPLES))
            scores = torch.stack([model(graph.with_nodes(x=x)).log_softmax(1) for x in noisy]).logsumexp(0)
            if not (loss := attack_loss(scores, labels, targets)).requires_grad:
                break
            slope = torch.autograd.grad(loss, change)[0].nan_to_num(0, 0, 0)
            direction = functional.normalize(slope.flatten(), dim=0).view_as(slope)
            change = change.detach() + 2.5 * length / _ASCENT_STEPS * direction
            change *= (length / change.norm()).clamp(max=1)
        attacked = graph.with_nodes(x=graph.x + sigma * change.detach())
        how = "on one set of features per budget, found by gradient ascent"
        return classify(attacked).cpu()[targets.cpu()], how + _ONE_GRAPH

    return attack


def feature_candidates(graph: Graph, unit: str) -> Flips:
    entries = nonzero_cells(graph.x)[0]
    if unit.endswith("additions"):
        size = graph.x.shape.numel()
        tried = torch.arange(size) if size <= _MOST_FEATURES else torch.randint(size, (_MOST_FEATURES,)).unique()
        entries = tried.to(entries)[~torch.isin(tried.to(entries), entries)]
    entries = entries if len(entries) <= _MOST_FEATURES else entries[torch.randperm(len(entries))[:_MOST_FEATURES]]
    return Flips(torch.stack([entries // graph.x.size(1), entries % graph.x.size(1)]), of_features=True)


def edge_candidates(predictor: Predictor, graph: Graph, unit: str, mirrored: bool) -> Flips:
    n, targets = graph.num_nodes, tested(predictor, graph).nonzero().view(-1).to(graph.x.device)
    keys, counts = graph.edge_keys().unique(return_counts=True)
    if unit != "edge_flips":  # Deleting the edges of several types between two nodes would cost more than one.
        keys = keys[(counts == 1) & unit.endswith("deletions")]
    if not unit.endswith("deletions") and graph.edges.keys() <= {"edge_weight"}:
        keys = torch.cat([keys, absent_edges(graph, torch.arange(n).to(targets), targets)])
    entries = torch.stack([keys // n, keys % n])
    entries = entries[:, entries[0] != entries[1]]
    return Flips((entries.sort(0).values if mirrored else entries).unique(dim=1), mirrored=mirrored)


def is_symmetric(graph: Graph) -> bool:
    return bool(torch.isin(replace(graph, edge_index=graph.edge_index.flip(0)).edge_keys(), graph.edge_keys()).all())


def absent_edges(graph: Graph, sources: Tensor, targets: Tensor) -> Tensor:
    """The keys of random absent edges from ``sources`` to ``targets``."""
    n, parts = graph.num_nodes, parts_of(graph)
    if not len(sources):
        return sources
    count = min(_NEW_EDGES, 4 * len(sources) * len(targets))
    start, end = (nodes[torch.randint(len(nodes), (count,), device=nodes.device)] for nodes in (sources, targets))
    keys = (start * n + end)[(start != end) & (parts[start] == parts[end])].unique()
    return keys[~torch.isin(keys, graph.edge_keys())]


def _frozen(predictor: Predictor) -> Predictor:
    return predictor.on(clone(predictor.module).eval().requires_grad_(False))


def _imitation(logits: Logits, graph: Graph) -> Logits:
    with seeded(0, graph.x.device):
        scores = logits(graph).detach()
        net = GCN(graph.x.size(1), 32, 2, scores.size(1)).to(graph.x.device)

        def imitated(graph: Graph) -> Tensor:
            return net(graph.x.float(), graph.edge_index, graph.edges.get("edge_weight"))

        optimizer = torch.optim.Adam(net.parameters(), lr=0.01, weight_decay=5e-4)
        for _ in range(_IMITATION_EPOCHS):
            optimizer.zero_grad()
            functional.cross_entropy(imitated(graph), scores.argmax(1)).backward()
            optimizer.step()
    net.requires_grad_(False)
    return imitated
