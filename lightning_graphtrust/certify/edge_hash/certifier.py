"""Voting over hashed subgraphs."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from typing_extensions import override

from lightning_graphtrust.certify.attack.gradient import edge_candidates, is_symmetric, vote_attack
from lightning_graphtrust.certify.certifier import Attack, Certifier, name_of
from lightning_graphtrust.certify.context import Context
from lightning_graphtrust.certify.edge_hash.subgraphs import random_subgraph_of_edges, subgraph_of_edges, view
from lightning_graphtrust.certify.parts import refuse_second_adjacency
from lightning_graphtrust.certify.randomness import RandomStream
from lightning_graphtrust.certify.result import CertificateResult, Rows
from lightning_graphtrust.certify.votes import (
    Logits,
    count_votes,
    majority,
    mixing,
    require_independent_graphs,
    serving,
    thinned,
)
from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.graph.checks import check_graph
from lightning_graphtrust.core.predictor import Predictor
from lightning_graphtrust.errors import require_count

_UNIT = "edge_flips"


@dataclass
class HashCertifier(Certifier):
    """The method of ``HashCertificate``, which documents the fields. It never abstains, and cannot err by chance."""

    key = "edge_hash"

    num_subgraphs: int
    seed: int
    train_hashed: bool

    def __post_init__(self) -> None:
        require_count("num_subgraphs", self.num_subgraphs, minimum=2)
        require_count("seed", self.seed, minimum=0)

    @override
    def settings(self) -> dict[str, Any]:
        return {"num_subgraphs": int(self.num_subgraphs), "seed": int(self.seed)}

    @override
    def training_settings(self) -> dict[str, Any] | None:
        return self.settings() if self.train_hashed else None

    @override
    def check(self, predictor: Predictor, graph: Graph) -> None:
        refuse_second_adjacency(check_graph(graph))

    @override
    def augment(self, graph: Graph) -> Graph:
        count = self.num_subgraphs
        if self.private:  # Ids may be row numbers, which one more node would shift, and with them all others' edges.
            subgraph = random_subgraph_of_edges(graph, count, RandomStream.from_global_generator(graph.x.device))
        else:
            subgraph = subgraph_of_edges(graph, count, self.seed)
        return thinned(view(graph, subgraph, int(torch.randint(count, ()))), 1 / count)

    @override
    def predict(self, predictor: Predictor, graph: Graph, context: Context) -> Rows:
        # Sorted, since a subgraph's scores must not depend on where other edges stand in the list.
        with serving(predictor, graph.sort_edges()) as graph:
            subgraph = subgraph_of_edges(graph, self.num_subgraphs, self.seed)

            def voter(number: int) -> Tensor:
                return predictor(view(graph, subgraph, number).copy())  # What one pass does must not reach the next.

            votes = count_votes(voter, range(self.num_subgraphs), graph.x.device, context)
            if graph.is_collection and len(votes) > 1:
                require_independent_graphs(mixing(predictor, view(graph, subgraph, 0)))
        return majority(predictor.task.ids(graph), votes, _UNIT)

    @override
    def certify(self, predictor: Predictor, graph: Graph, context: Context) -> CertificateResult:
        classifier = f"the majority vote of {name_of(predictor)} over {self.num_subgraphs} hashed subgraphs"
        return self.result(
            CertificateResult,
            predictor,
            graph,
            self.predict(predictor, graph, context),
            classifier=classifier,
            statement=f"With certainty, {classifier} (not the plain forward pass) keeps its prediction under any "
            "test-time edge additions and deletions that together touch no more pairs of nodes than that "
            f"{predictor.task.level}'s radius; all else is held fixed, including the ids and anything computed from "
            "the edges beforehand.",
            exclusions=[
                "the plain forward pass",
                "changes to features, ids or self-loops, and nodes that are added or removed",
            ],
            radii={_UNIT: range(self.num_subgraphs // 2 + 1)},
        )

    @override
    def attack(self, result: CertificateResult, predictor: Predictor, graph: Graph) -> Attack:
        def soft_vote(logits: Logits, graph: Graph) -> Tensor:
            """The log of the subgraphs' mean probabilities. Flips that fool the plain pass seldom fool many voters."""
            subgraph = subgraph_of_edges(graph, self.num_subgraphs, self.seed)
            views = (view(graph, subgraph, number) for number in range(self.num_subgraphs))
            return torch.stack([logits(each).log_softmax(1) for each in views]).logsumexp(0)

        # The radius counts pairs of nodes, so both directions cost one flip.
        flips = edge_candidates(predictor, graph, _UNIT, mirrored=is_symmetric(graph))
        return vote_attack(
            predictor, graph, flips, lambda attacked: self.predict(predictor, attacked, Context()).label, soft_vote
        )
