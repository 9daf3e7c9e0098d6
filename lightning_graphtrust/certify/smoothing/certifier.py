"""Voting under sparse noise."""

import secrets
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from typing_extensions import override

from lightning_graphtrust.certify.attack.gradient import edge_candidates, feature_candidates, l2_attack, vote_attack
from lightning_graphtrust.certify.certifier import Attack, Certifier, name_of, tested, weighs_by_graph
from lightning_graphtrust.certify.collective.section import CollectiveOptions, certify_collectively
from lightning_graphtrust.certify.context import Context
from lightning_graphtrust.certify.randomness import RandomStream
from lightning_graphtrust.certify.result import Rows
from lightning_graphtrust.certify.smoothing.noise import Noise
from lightning_graphtrust.certify.smoothing.passes import Pass
from lightning_graphtrust.certify.smoothing.result import SmoothingResult, VoteTest, check_budget
from lightning_graphtrust.certify.smoothing.reuse import reusing_input_layers
from lightning_graphtrust.certify.smoothing.sampling import NoiseSampler
from lightning_graphtrust.certify.smoothing.voting import VoteCounter, check_sampling
from lightning_graphtrust.certify.votes import serving, thinned
from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.predictor import Predictor
from lightning_graphtrust.errors import require, require_count, warn


@dataclass
class SmoothingCertifier(Certifier):
    """The method of ``SmoothingCertificate``, which documents the fields.

    Attributes:
        fast_pass: Makes a faster way to the scores of the models that it knows.
    """

    key = "smoothing"

    noise: Noise
    samples: int
    pre_samples: int
    alpha: float
    multi_class: bool
    simultaneous: bool
    radius: float | dict[str, Any] | None
    collective: CollectiveOptions | None
    train_noise: bool
    seed: int | None
    batch_size: int | None
    fast_pass: Callable[[Predictor, Graph, Noise], Pass | None] | None

    def __post_init__(self) -> None:
        check_sampling(self.samples, self.pre_samples, self.seed)
        require_count("batch_size", 1 if self.batch_size is None else self.batch_size)
        require(0 < self.alpha < 1, f"alpha must lie between 0 and 1, not {self.alpha!r}.")
        check_budget(self._requested or {}, self.noise)
        check_budget(dict.fromkeys((self.collective and self.collective.kinds) or (), 0), self.noise)
        self.protects = ["edges" if name == "edge" else "features" for name in self.noise.channels]
        if self.noise.gaussian:
            self.protects = [*self.protects, "features"]
        require(
            not self.collective or (self.noise.kinds and set(self.collective.kinds or ()) <= set(self.noise.kinds)),
            "The collective certificate counts flips, and Gaussian noise has none. Add edge_noise, or drop collective.",
        )

    @override
    def settings(self) -> dict[str, Any]:
        own = ("samples", "alpha", "pre_samples", "multi_class", "simultaneous", "radius", "seed")
        options = asdict(self.collective) if self.collective else {}
        collective = {"collective": bool(options)} | {f"collective_{name}": value for name, value in options.items()}
        return self.noise.settings() | {name: getattr(self, name) for name in own} | collective

    @override
    def training_settings(self) -> dict[str, Any] | None:
        return self.noise.settings() if self.train_noise else None

    @override
    def check(self, predictor: Predictor, graph: Graph) -> None:
        self.noise.check_certifiable(graph)
        require(
            not (self.collective and graph.is_collection),
            "The collective certificate is for the nodes of one graph, which share an attack. Set collective=False.",
        )
        self._test(predictor, predictions=1)  # The best case. More is known at the vote.

    @override
    def augment(self, graph: Graph) -> Graph:
        self.noise.check_applicable(graph)  # A loader that cannot be read has had no check.
        noisy = NoiseSampler(graph, self.noise)(RandomStream.from_global_generator(graph.x.device))
        return thinned(noisy, 1 - self.noise.edge_noise[1])

    @override
    def predict(self, predictor: Predictor, graph: Graph, context: Context) -> Rows:
        ids = predictor.task.ids(graph)
        return self._test(predictor, context.among or len(ids)).decide(ids, *self._count(predictor, graph, context))

    @override
    def certify(self, predictor: Predictor, graph: Graph, context: Context) -> SmoothingResult:
        targets, level = tested(predictor, graph), predictor.task.level
        test = self._test(predictor, int(targets.sum()))
        votes, pre_votes = self._count(predictor, graph, context)
        collective = None
        if self.collective:
            together = replace(test, alpha=self.alpha / int(targets.sum()))
            bounds = together.bounds(votes[targets], pre_votes[targets])
            collective = certify_collectively(self.collective, predictor, graph, together, bounds, self.alpha, context)
        classifier = f"the majority vote of {name_of(predictor)} under noise"
        scope = f"all test {level}s together" if self.simultaneous else f"each {level} separately"
        known_seed = ["an attacker who knows the seed of the votes"] * (self.seed is not None)
        # A type whose features are no matrix of floats keeps them in a column of its own, which gets no noise.
        fixed = [name.removesuffix(".x") for name in graph.nodes if graph.is_hetero and name.endswith(".x")]
        unnoised = [f"changes to the features of {', '.join(fixed)}"] * bool(fixed and "features" in self.protects)
        statement = test.statement(classifier, level, f"{1 - self.alpha:.10g} for {scope}")
        return self.result(
            SmoothingResult,
            predictor,
            graph,
            test.decide(predictor.task.ids(graph), votes, pre_votes),
            classifier=classifier,
            statement=statement + "".join(f" It does not cover {each}, which get no noise." for each in unnoised),
            exclusions=["the plain forward pass", *test.exclusions, *unnoised, *known_seed],
            radii=test.radii,
            threat=self.noise.threat(),
            headline=self._headline,
            test=test,
            requested=self._requested,
            collective=collective,
        )

    @override
    def attack(self, result: SmoothingResult, predictor: Predictor, graph: Graph) -> Attack:
        def classify(attacked: Graph) -> Tensor:
            return self._count(predictor, attacked, Context())[0].argmax(1)  # Even where the vote would abstain.

        if self.noise.gaussian:
            return l2_attack(predictor, graph, self.noise.gaussian, classify)
        if (unit := result.radius_unit).startswith("feature"):
            return vote_attack(predictor, graph, feature_candidates(graph, unit), classify)
        return vote_attack(predictor, graph, edge_candidates(predictor, graph, unit, self.noise.undirected), classify)

    @property
    def _requested(self) -> dict[str, Any] | None:
        return self.radius if isinstance(self.radius, dict | None) else {self.noise.main_kind: self.radius}

    @property
    def _typical(self) -> Any:
        """The radius that the report leads with."""
        return self.noise.gaussian.scale if self.noise.gaussian else 1

    @property
    def _headline(self) -> dict[str, Any] | None:
        if not self.noise.gaussian:
            return None
        sigmas = " sigma" * (self.noise.main_kind == "feature_sigmas")
        return {"radius": self._typical, "threat": f"a change of the features of L2 norm {self._typical:g}{sigmas}"}

    def _test(self, predictor: Predictor, predictions: int) -> VoteTest:
        alpha = self.alpha / predictions if self.simultaneous else self.alpha
        test = VoteTest(self.noise, self.samples, alpha, self.multi_class, predictor.task.num_outputs)
        if shortfall := test.shortfall(self._requested or {self.noise.main_kind: self._typical}):
            warn(shortfall)
        return test

    def _count(self, predictor: Predictor, graph: Graph, context: Context) -> tuple[Tensor, Tensor]:
        seed = context.ranks.broadcast(secrets.randbits(128) if self.seed is None else self.seed)
        # Weights that follow the graph are computed anew for each sample, as they would be for an attacked graph.
        size = 1 if weighs_by_graph(predictor) else self.batch_size
        faster = self.fast_pass if predictor.calls_forward and not _is_patched(predictor.module) else None
        with serving(predictor, graph) as graph, reusing_input_layers(predictor.module) as on_features:
            with context.ranks.together():
                fast = partial(faster, predictor, graph, self.noise) if faster else None
                counter = VoteCounter(predictor, graph, self.noise, seed, size, on_features, fast)
            return counter.count(self.samples, self.pre_samples, context.progress, context.ranks)


def _is_patched(module: torch.nn.Module) -> bool:
    """Whether a hook or a replaced method may make a layer do more than its class says."""
    return any(each._forward_hooks or each._forward_pre_hooks or "forward" in vars(each) for each in module.modules())
