"""Certifying the vote of hash shards against poisoning."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from typing_extensions import override

from lightning_graphtrust.certify.certifier import Attack, Certifier, is_ensemble, tested
from lightning_graphtrust.certify.context import Context
from lightning_graphtrust.certify.parts import refuse_second_adjacency
from lightning_graphtrust.certify.poisoning.senders import (
    PROBE_NODES,
    heard_from,
    require_silent_listeners,
    with_intruders,
)
from lightning_graphtrust.certify.result import CertificateResult, Rows
from lightning_graphtrust.certify.votes import count_votes, majority, mixing, require_independent_graphs, serving
from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.graph.generate import lookalike
from lightning_graphtrust.core.modules import perturbed
from lightning_graphtrust.core.predictor import Predictor
from lightning_graphtrust.core.seeding import seeded
from lightning_graphtrust.core.source import GraphSource
from lightning_graphtrust.core.task import Task
from lightning_graphtrust.core.withheld import is_private
from lightning_graphtrust.errors import Problems, require

NEEDS_SHARDS = (
    "PoisoningCertificate lets separately trained shards vote. Train with ShardedUnlearning (--unlearning.num_shards "
    "20), and certify its ensemble."
)
_LOUDNESS = 100  # How far beyond the data an intruder's features go.


def plan_problems(plan: Any, fixed_classes: bool) -> Iterator[str]:
    """What lets one node reach several shards, given their ``ShardPlan`` or None, and where the classes came from."""
    if plan is None or plan.num_shards < 2:
        yield NEEDS_SHARDS
        return
    if not fixed_classes:
        yield (
            "The classes are read off the labels, so one poisoned label could add a class to every shard. Fit with "
            "class_names on the DataModule or, with a loader of your own, with num_classes on the model."
        )
    if plan.data_driven:
        yield f"With partition={plan.partition}, one poisoned node can move others between shards. Use partition=hash."
    if plan.counts_lost_edges:
        yield f"With repair={plan.repair}, a poisoned node's edges change other shards. Use repair=self_loop or none."
    if plan.aggregate == "similarity":
        yield "The poisoning vote counts all shards alike, unlike aggregate=similarity. Use aggregate=prior or mean."


@dataclass
class PoisoningCertifier(Certifier):
    """The method of ``PoisoningCertificate``, which documents the field."""

    key = "poisoning"
    protects = ("records",)

    own_senders: bool

    @override
    def settings(self) -> dict[str, Any]:
        return {"own_senders": self.own_senders}

    @override
    def problems(self, task: Task, source: GraphSource, predictor: Predictor) -> Iterator[str]:
        yield from super().problems(task, source, predictor)
        name = f"{task.level}_id"
        if source.provenance.numbered or not all(name in item for item in source.items):
            yield (
                f"Without `{name}`, a shard is chosen by row number, and one inserted row would move all later ones. "
                f"Give each {task.level} a stable `{name}`."
            )

    @override
    def check(self, predictor: Predictor, graph: Graph) -> None:
        require(
            not graph.is_hetero,
            "In HeteroData a node of another type is a neighbour in many shards, so poisoning it would sway them all. "
            "HashCertificate covers test-time changes to its edges.",
        )
        if not self._divides(graph):
            return
        refuse_second_adjacency(graph)
        with seeded(0, graph.x.device):  # Weights that start at zero would hide what they later let through.
            members = predictor.members if is_ensemble(predictor) else [predictor.on(perturbed(predictor.module))]
        for member in members:
            with serving(member, lookalike(graph, [PROBE_NODES], predictor.task)) as probe:
                require_silent_listeners(member, probe)

    @override
    def predict(self, predictor: Predictor, graph: Graph, context: Context) -> Rows:
        ensemble: Any = predictor.module
        Problems(plan_problems(getattr(ensemble, "plan", None), getattr(ensemble, "fixed_classes", False))).refuse()
        numbers = [int(number) for number in ensemble.members]
        with serving(predictor, graph) as graph:
            view = self._views(ensemble, graph)
            votes = count_votes(
                lambda number: ensemble.member_logits(number, view(number)),
                numbers,
                graph.x.device,
                context,
            )
            if graph.is_collection and len(votes) > 1:
                require_independent_graphs(mixing(partial(ensemble.member_logits, numbers[0]), graph))
        return majority(predictor.task.ids(graph), votes, f"poisoned_{predictor.task.level}s")

    @override
    def certify(self, predictor: Predictor, graph: Graph, context: Context) -> CertificateResult:
        rows, level, count = self.predict(predictor, graph, context), predictor.task.level, len(predictor.members)
        classifier = f"the majority vote of {count} shards" + ", each hearing its own nodes" * self._divides(graph)
        served = "even if they stay in the served graph or join it later"
        exclusions = ["changes to the declared classes and columns, or to the training settings"]
        if not self._divides(graph):
            served = "provided that what is being served is clean"
            exclusions.append("any change to what is served, where one poisoned node can overturn every shard")
        edges = ", and a changed edge between honest nodes once" * (level == "node")
        noise = ""
        if is_private(predictor.module):
            noise = ", with the same privacy noise,"
            exclusions.append("the fresh noise of another private fit, which can change any vote without an attack")
        return self.result(
            CertificateResult,
            predictor,
            graph,
            rows,
            classifier=classifier,
            statement=f"With certainty, {classifier} (not the ensemble's mean) would keep its prediction if it were "
            f"trained again{noise} with as many other {level}s inserted, deleted or altered, in labels, features "
            f"and edges, as that {level}'s radius, {served}. A changed id counts twice{edges}.",
            exclusions=["the ensemble's mean prediction", f"changes to the predicted {level} itself", *exclusions],
            fixed_weights=False,
            radii={f"poisoned_{level}s": range(max(1, count // 2) + 1)},
            threat={"own_senders": self._divides(graph)},
        )

    @override
    def attack(self, result: CertificateResult, predictor: Predictor, graph: Graph) -> Attack:
        require(
            self.own_senders,
            "With own_senders=False the served graph is taken as clean, so an attack would have to train shards again. "
            "Attack the default, own_senders=True.",
        )
        ensemble: Any = predictor.module
        targets = tested(predictor, graph).nonzero().view(-1).to(graph.x.device)
        view, classes = self._views(ensemble, graph), predictor.task.num_outputs

        @cache
        def ballots() -> tuple[Tensor, Tensor]:
            """Each shard's clean votes, and its votes with an intruder that pushes each class."""
            clean, pushed, mean = [], [], graph.x.sum(0).to_dense() / graph.num_nodes
            with serving(predictor, graph):
                for number in map(int, ensemble.members):
                    heard = view(number)
                    scores = ensemble.member_logits(number, heard)
                    graphs = with_intruders(heard, [_intruder(graph, scores, c, mean) for c in range(classes)], targets)
                    clean.append(scores[targets].argmax(1))
                    pushed.append(torch.stack([ensemble.member_logits(number, g)[targets].argmax(1) for g in graphs]))
            return torch.stack(clean).cpu(), torch.stack(pushed, 1).cpu()

        def attack(budget: int) -> tuple[Tensor, str]:
            (clean, pushed), found = ballots(), result.predictions.label.clone()
            for rival, votes in enumerate(pushed):
                # A shard hears its own intruder alone, so each test node can be given the best choice of shards.
                gain = (votes == rival).long() - (clean == rival).long()
                gain += (clean == result.labels).long() - (votes == result.labels).long()
                chosen = torch.zeros_like(clean, dtype=torch.bool).scatter(0, gain.argsort(0, True)[:budget], True)
                outcome = functional.one_hot(torch.where(chosen & (gain > 0), votes, clean), classes).sum(0).argmax(1)
                found = torch.where(found == result.labels, outcome, found)
            return found, "with nodes that join the served graph, one in each of the shards that matter most to a node"

        return attack

    def _divides(self, graph: Graph) -> bool:
        return self.own_senders and not graph.is_collection

    def _views(self, ensemble: Any, graph: Graph) -> Any:
        """For a shard's number, a copy of the graph as it hears it."""
        if not self._divides(graph):
            return lambda number: graph.copy()
        shard = ensemble.plan.assign(graph.ids).to(graph.x.device)
        return lambda number: heard_from(graph, shard == number).copy()


def _intruder(graph: Graph, scores: Tensor, rival: int, mean: Tensor) -> Tensor:
    """An exaggeration of the features of the nodes that a shard gives most firmly to a class."""
    firmest = scores.log_softmax(1)[:, rival].topk(max(1, len(scores) // (4 * scores.size(1)))).indices
    if not graph.x.is_floating_point():
        return graph.x[firmest[0]]
    return _LOUDNESS * (graph.x.index_select(0, firmest).sum(0).to_dense() / len(firmest) - mean)
