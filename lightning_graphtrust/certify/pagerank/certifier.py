"""Certifying a model's own forward pass, exactly."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from typing_extensions import override

from lightning_graphtrust.certify.attack.gradient import absent_edges, gradient_attack
from lightning_graphtrust.certify.attack.search import Flips
from lightning_graphtrust.certify.certifier import Attack, Certifier, name_of, tested
from lightning_graphtrust.certify.context import Context
from lightning_graphtrust.certify.pagerank.attacker import ThreatModel
from lightning_graphtrust.certify.pagerank.decision import decide
from lightning_graphtrust.certify.pagerank.model import logits_before_propagation, pagerank_layer
from lightning_graphtrust.certify.pagerank.relaxation import check_size
from lightning_graphtrust.certify.pagerank.result import PageRankResult
from lightning_graphtrust.certify.pagerank.threat import entries_of
from lightning_graphtrust.certify.pagerank.walk import propagate
from lightning_graphtrust.certify.result import Rows
from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.predictor import Predictor
from lightning_graphtrust.errors import warn

_LURES = 8


@dataclass
class PageRankCertifier(Certifier):
    """The method of ``PageRankCertificate``."""

    key = "pagerank"

    attacker: ThreatModel

    @override
    def settings(self) -> dict[str, Any]:
        return self.attacker.settings()

    @override
    def check(self, predictor: Predictor, graph: Graph) -> None:
        logits_before_propagation(predictor, graph)
        threat = self.attacker.on(graph, partial=True)
        if self.attacker.global_budget is not None:
            check_size(threat, targets=1)

    @override
    def certify(self, predictor: Predictor, graph: Graph, context: Context) -> PageRankResult:
        attacker, damping, targets = self.attacker, pagerank_layer(predictor).damping, tested(predictor, graph)
        threat, level, total = attacker.on(graph), attacker.level, attacker.global_budget
        logits, rows = logits_before_propagation(predictor, graph), targets.nonzero().view(-1).numpy()
        found = decide(
            logits, damping, partial(attacker.at, threat), level, total, rows, context.ranks, context.progress
        )
        if not threat.budget.any():
            warn("This budget allows no flip anywhere in the graph. Raise strength, or set local_budget.")
        if len(found.label[targets].unique()) == 1 < len(predictor.task.targets(graph).cpu()[targets].unique()):
            warn("The model gives every test node the same class, which is easy to certify and of no use.")
        classifier, spared = f"the plain forward pass of {name_of(predictor)}", float((threat.budget == 0).mean())
        local = f"max(degree − 11 + {level}, 0)" if attacker.local_budget is None else level
        return self.result(
            PageRankResult,
            predictor,
            graph,
            Rows(graph.ids, found.label, found.probabilities, {attacker.unit: found.radius}, found.details),
            classifier=classifier,
            statement=f"With certainty, {classifier} keeps each prediction of radius {level} when an attacker at test "
            f"time {attacker.description}, changing at most {local} of each node's out-edges"
            f"{'' if total is None else f' and {total} in all'} (each direction of an edge counts); this budget allows "
            f"{spared:.1%} of the nodes no flip at all. A smaller radius takes the place of {level} in that limit, and "
            "0 stands for no attack.",
            exclusions=[
                "changes to features, labels or the set of nodes",
                "changes to the fixed edges, and added self-loops",
            ],
            radii={attacker.unit: range(level + 1)},
            threat={"threat": attacker.threat, "global_budget": total, "flippable": threat.digest()},
            headline={"radius": level, "threat": attacker.budget_in_words},
            notes=[("Spared", f"This budget allows {spared:.1%} of the nodes no change at all.")] * bool(spared),
            damping=damping,
            no_flip_share=spared,
            ids=graph.ids,
            flippable=threat,
            flips=found.flips,
        )

    @override
    def attack(self, result: PageRankResult, predictor: Predictor, graph: Graph) -> Attack:
        attacker, n, logits = self.attacker, graph.num_nodes, logits_before_propagation(predictor, graph)
        graph = replace(graph.to("cpu"), edge_index=entries_of(result.flippable.edges, n), edges={})
        # An added edge does most harm when it leads to one of the nodes that a class owns most firmly.
        scores = propagate(logits, graph.edge_index, result.damping)
        lures = (scores - scores.mean(1, keepdim=True)).topk(min(n, _LURES), dim=0).indices.unique()

        def allowed(level: int) -> tuple[Flips, int]:
            threat = attacker.at(result.flippable, level)
            addable, total = threat.addable, int(threat.budget.sum())
            if addable is None:
                addable = absent_edges(graph, torch.from_numpy(np.flatnonzero(threat.budget)), lures).numpy()
            keys = threat.within_budget(np.concatenate([threat.removable, addable]))
            flips = Flips(entries_of(keys, n), row_budget=torch.from_numpy(threat.budget))
            return flips, total if attacker.global_budget is None else min(total, attacker.global_budget)

        def guide(relaxed: Graph) -> Tensor:
            weight = relaxed.edge_tensor("edge_weight")
            return propagate(logits, relaxed.edge_index, result.damping, weight, tolerance=1e-4)

        def classify(attacked: Graph) -> Tensor:
            return propagate(logits, attacked.edge_index, result.damping).argmax(1)

        return gradient_attack(predictor, graph, allowed, lambda: iter([("the model", guide)]), classify)
