"""An upper bound on a certificate: attack within its threat model, and score the classifier that it covers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from lightning_graphtrust.callbacks._baseline import train_briefly, training_aside
from lightning_graphtrust.callbacks._pagerank_model import logits_before_propagation
from lightning_graphtrust.certify import edge_hash
from lightning_graphtrust.certify.attack import Flips, Logits, search, steepness
from lightning_graphtrust.certify.pagerank.threat import entries_of
from lightning_graphtrust.certify.pagerank.walk import propagate
from lightning_graphtrust.certify.parts import is_collection, parts_of
from lightning_graphtrust.core.graph import Graph, to_data
from lightning_graphtrust.core.hashing import digest, graph_digest
from lightning_graphtrust.core.modules import clone
from lightning_graphtrust.core.progress import progress_bar
from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.core.seeding import seeded
from lightning_graphtrust.errors import require, require_count
from lightning_graphtrust.models.adapter import logits_of
from lightning_graphtrust.models.networks import build_network

_NEW_EDGES = 100_000
_LURES = 8
_MOST_FEATURES = 2_000_000


class Plan(NamedTuple):
    """How to attack one certificate.

    Attributes:
        allowed: For a radius, the candidates and how many of them may flip.
        guides: Differentiable models to follow. The first that has a gradient is used.
        predict: The certified classifier's classes on a graph.
    """

    graph: Graph
    allowed: Callable[[int], tuple[Flips, int]]
    guides: Callable[[], Iterator[tuple[str, Logits]]]
    predict: Callable[[Graph], Tensor]


def attack_section(
    certificate: Any,
    module: nn.Module,
    graph: Graph,
    budgets: Sequence[int] | None = None,
    ranks: Ranks | None = None,
    progress: bool = False,
) -> dict[str, Any]:
    """The ``attack`` section for the certificate's last result. ``budgets`` are in the unit of its radii."""
    result, ranks = certificate.result, ranks or Ranks()
    require(
        result is not None
        and (result.weights_digest, result.graph_digest) == (digest(module.state_dict()), graph_digest(graph)),
        "An attack bounds a certificate only for the same weights and graph. Certify these first.",
    )
    require(not is_collection(graph), "The attack is for node classification, not for a collection of graphs.")
    limit = max(result.certified_accuracy)
    for budget in budgets or ():
        require_count("Each attack budget", budget, minimum=0)
    radii = sorted({0, *(budgets or (1, (limit + 1) // 2, limit))})
    device = next(module.parameters(), graph.x).device
    found = {}
    with ranks.together():
        with training_aside(device):
            graph = graph.copy().to(device)
            targets = (graph.mask("test_mask") & (graph.labels >= 0)).nonzero().view(-1)
            plan = (_for_pagerank if certificate.role == "pagerank" else _for_vote)(certificate, module, graph, targets)
        for radius in progress_bar("Attacking", "budget", progress, ranks.share(radii)):
            with training_aside(device):
                guide, attacked = _attacked(plan, targets, radius)
            correct = plan.predict(attacked).cpu()[targets.cpu()] == graph.labels[targets].cpu()
            found[radius] = guide, int(correct.sum()) / len(targets)
    found = {radius: outcome for part in ranks.gather(found) for radius, outcome in part.items()}
    guide = next((found[radius][0] for radius in radii if found[radius][0]), "the model")
    # An attack that fits a smaller budget fits a larger one.
    accuracies = np.minimum.accumulate([found[radius][1] for radius in radii]).tolist()
    sampled = " The vote is sampled, and counts even where it would abstain." * (certificate.role == "smoothing")
    return {
        "statement": f"The accuracy of {result.classifier} on one graph per budget, attacked by PRBCD along the "
        f"gradient of {guide} and within the certificate's threat model. No sound certified accuracy can exceed it; "
        f"an attack on each node by itself would do more harm.{sampled}",
        "unit": result.radius_unit,
        "accuracy": dict(zip(map(str, radii), accuracies, strict=True)),
    }


def _attacked(plan: Plan, targets: Tensor, radius: int) -> tuple[str | None, Graph]:
    flips, budget = plan.allowed(radius)
    for name, logits in plan.guides() if radius and budget and len(flips) else ():
        slopes = steepness(logits, plan.graph, flips, targets)
        if slopes is not None:
            return name, search(logits, plan.graph, flips, slopes, targets, budget).applied(plan.graph)
    return None, plan.graph


def _for_pagerank(certificate: Any, module: nn.Module, graph: Graph, targets: Tensor) -> Plan:
    result, attacker, n, device = certificate.result, certificate._attacker, graph.num_nodes, graph.x.device
    logits = logits_before_propagation(module, graph, certificate._logits_fn).to(device)
    graph = replace(graph, edge_index=entries_of(result._threat.edges, n).to(device), edges={})
    # An added edge does most harm when it leads to one of the nodes that a class owns most firmly.
    scores = propagate(logits, graph.edge_index, result.damping)
    lures = (scores - scores.mean(1, keepdim=True)).topk(min(n, _LURES), dim=0).indices.unique()

    def allowed(level: int) -> tuple[Flips, int]:
        threat = attacker.at(result._threat, level)
        addable = threat.addable
        if addable is None:
            sources = torch.from_numpy(np.flatnonzero(threat.budget)).to(device)
            addable = _strangers(graph, sources, lures).cpu().numpy()
        keys = threat.within_budget(np.concatenate([threat.removable, addable]))
        flips = Flips(entries_of(keys, n).to(device), row_budget=torch.from_numpy(threat.budget).to(device))
        total = int(threat.budget.sum())
        return flips, total if attacker.global_budget is None else min(total, attacker.global_budget)

    def guide(relaxed: Graph) -> Tensor:
        weight = relaxed.edges["edge_weight"]
        assert isinstance(weight, Tensor)
        return propagate(logits, relaxed.edge_index, result.damping, weight, tolerance=1e-4)

    def predict(attacked: Graph) -> Tensor:
        return propagate(logits, attacked.edge_index, result.damping).argmax(1)

    return Plan(graph, allowed, lambda: iter([("the model", guide)]), predict)


def _for_vote(certificate: Any, module: nn.Module, graph: Graph, targets: Tensor) -> Plan:
    result, n = certificate.result, graph.num_nodes
    unit, is_sampled = result.radius_unit, certificate.role == "smoothing"
    if unit.startswith("feature"):
        entries = (graph.x == 0 if unit.endswith("additions") else graph.x != 0).view(-1).nonzero().view(-1)
        entries = entries if len(entries) <= _MOST_FEATURES else entries[torch.randperm(len(entries))[:_MOST_FEATURES]]
        flips = Flips(torch.stack([entries // graph.x.size(1), entries % graph.x.size(1)]), of_features=True)
    else:
        # An edge hash counts pairs of nodes, so there both directions cost one flip.
        mirrored = result.settings["undirected"] if is_sampled else _is_symmetric(graph)
        keys = graph.edge_keys()[: 0 if unit.endswith("additions") else None]
        if not unit.endswith("deletions") and graph.edges.keys() <= {"edge_weight"}:
            keys = torch.cat([keys, _strangers(graph, torch.arange(n).to(targets), targets)])
        entries = torch.stack([keys // n, keys % n])
        entries = entries[:, entries[0] != entries[1]]
        flips = Flips((entries.sort(0).values if mirrored else entries).unique(dim=1), mirrored=mirrored)
    own = partial(logits_of, clone(module).eval().requires_grad_(False), logits_fn=certificate._logits_fn)
    surrogates: list[Logits] = []

    def voting(logits: Logits) -> Logits:
        return logits if is_sampled else partial(_soft_hash_vote, logits, result.settings)

    def guides() -> Iterator[tuple[str, Logits]]:
        yield "the model" + ("'s plain pass" if is_sampled else " on its subgraphs"), voting(own)
        surrogates[:] = surrogates or [_surrogate(own, graph)]
        yield "a GCN that imitates the model, which has no gradient of its own there,", voting(surrogates[0])

    def predict(attacked: Graph) -> Tensor:
        votes = certificate.predict(module, to_data(attacked))
        return votes.shares.argmax(1) if is_sampled else votes.label

    return Plan(graph, lambda radius: (flips, radius), guides, predict)


def _soft_hash_vote(logits: Logits, settings: dict[str, Any], graph: Graph) -> Tensor:
    """The log of the subgraphs' mean probabilities. Flips that fool the plain pass seldom fool many voters."""
    count = settings["num_subgraphs"]
    subgraph = edge_hash.subgraph_of_edges(graph, count, settings["seed"])
    scores = [logits(edge_hash.view(graph, subgraph, number)).log_softmax(1) for number in range(count)]
    return torch.stack(scores).logsumexp(0)


def _is_symmetric(graph: Graph) -> bool:
    return bool(torch.isin(replace(graph, edge_index=graph.edge_index.flip(0)).edge_keys(), graph.edge_keys()).all())


def _strangers(graph: Graph, sources: Tensor, targets: Tensor) -> Tensor:
    """The keys of random absent edges from ``sources`` to ``targets``."""
    n, parts = graph.num_nodes, parts_of(graph)
    if not len(sources):
        return sources
    count = min(_NEW_EDGES, 4 * len(sources) * len(targets))
    start, end = (nodes[torch.randint(len(nodes), (count,), device=nodes.device)] for nodes in (sources, targets))
    keys = (start * n + end)[(start != end) & (parts[start] == parts[end])].unique()
    return keys[~torch.isin(keys, graph.edge_keys())]


def _surrogate(logits: Logits, graph: Graph) -> Logits:
    with seeded(0, graph.x.device):
        scores = logits(graph).detach()
        net = build_network("gcn", graph.x.size(1), 32, scores.size(1), num_layers=2, dropout=0.0, heads=1)
        net.to(graph.x.device)
        for _ in train_briefly(net, lambda: functional.cross_entropy(net(graph.x, graph.edge_index), scores.argmax(1))):
            pass
    return partial(logits_of, net.requires_grad_(False))
