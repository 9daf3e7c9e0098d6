"""Edge votes as a privacy mechanism."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from typing_extensions import override

from lightning_graphtrust.core.predictor import Predictor
from lightning_graphtrust.core.source import GraphSource
from lightning_graphtrust.core.task import Level, Task
from lightning_graphtrust.privacy.accounting import Ledger
from lightning_graphtrust.privacy.edge_votes.votes import noisy_votes, summed_votes
from lightning_graphtrust.privacy.mechanism import PrivacyMechanism
from lightning_graphtrust.privacy.result import Scope, Unit


@dataclass(frozen=True)
class EdgeVotes(PrivacyMechanism):
    """A model that has seen no edge, and one noisy release of what each node's neighbours believe."""

    key = "edge_votes"
    title = "Edge votes"

    @override
    def unit(self, level: Level) -> Unit:
        return "edge"

    @override
    def events(self, steps: int) -> Ledger:
        return super().events(1)

    @override
    def scope(self, unit: Unit) -> Scope:
        return Scope(
            "The weights, the stored votes and all predictions are {guarantee} for each undirected edge, provided that "
            "no feature, label, split or constant of the module comes from the edges, and that the module reads only "
            "its batch (which cannot be verified). Features and labels are not protected.",
            ("the weights and the stored votes", "every prediction and score, however often it is asked for"),
            (
                "the nodes' ids, features and labels: an export holds each id's prediction",
                "what the features and labels themselves suggest about who is linked",
                "degrees, edge counts and the link-stealing score",
                "the run directory, which is as sensitive as the data",
            ),
        )

    @override
    def problems(self, task: Task | None, source: GraphSource, predictor: Predictor | None) -> Iterator[str]:
        yield from super().problems(task, source, predictor)
        graph = source.graph
        if graph.level != "node" or graph.is_hetero or "snapshot" in graph.nodes or (task and not task.classifies):
            yield (
                "EdgePrivacy classifies the nodes of one graph, without types or snapshots. For other tasks, "
                "DifferentialPrivacy protects each training node or graph with its edges."
            )
        if steps := source.provenance.graph_wide:
            yield f"An edge could decide which data there is, through {', '.join(steps)}. Turn that off."
        if "edge_weight" in graph.edges:
            yield "EdgePrivacy counts each edge once, and would ignore `edge_weight`. Remove the weights."

    def canary_scores(self, included: Tensor, sigma: float) -> Tensor:
        """For the audit. Each canary is an edge from a training node to a node that has no other."""
        count = len(included)
        pairs, known = torch.arange(2 * count).view(2, -1), torch.tensor([0, -1]).repeat_interleave(count)
        beliefs = torch.full((2 * count, 2), 0.5, dtype=torch.float64)
        heard = noisy_votes(beliefs, known, pairs[:, included], sigma)
        return (heard * summed_votes(beliefs, known, pairs)).sum(1)[count:]
