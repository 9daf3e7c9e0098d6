"""The callback for the sparse smoothing certificate."""

import secrets
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from typing_extensions import override

from lightning_graphtrust.callbacks._collective import CollectiveOptions, certify_collectively
from lightning_graphtrust.callbacks._fast_pass import fast_pass, is_patched, reads_graph
from lightning_graphtrust.callbacks._voting import VotingCertificate, name_of
from lightning_graphtrust.certify.coins import Coins
from lightning_graphtrust.certify.noise import Noise
from lightning_graphtrust.certify.parts import is_collection
from lightning_graphtrust.certify.result import Rows
from lightning_graphtrust.certify.reuse import reusing_input_layers
from lightning_graphtrust.certify.sampling import NoiseSampler
from lightning_graphtrust.certify.smoothed import SmoothingResult, VoteTest, check_budget
from lightning_graphtrust.certify.voting import Ballot, check_sampling
from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.ranks import Ranks
from lightning_graphtrust.errors import require, require_count, warn
from lightning_graphtrust.models.adapter import LogitsFn


class SmoothingCertificate(VotingCertificate[SmoothingResult]):
    """Certifies a model's majority vote under random edge and feature flips against an attacker's flips.

    fit trains on noisy batches, test ends with the certificate of the test nodes, and predict serves the vote.
    The method is sparse smoothing (Bojchevski, Gasteiger and Günnemann, ICML 2020).

    Args:
        edge_noise: (p+, p-), the probabilities of adding an absent edge and of deleting a present one.
        feature_noise: The same for features that are zero, and for those that are not.
        samples: The number of votes, at most 10,000,000. It caps the radius that can be certified.
        alpha: The probability, for each node, that its certificate is wrong.
        pre_samples: The number of separate votes that pick the class to certify.
        undirected: Flip both directions of an edge together, and count radii in undirected edges.
        categories: The number of values, from 0 up, that a feature can take.
        multi_class: Show that the class stays ahead of every other, rather than above one half.
        simultaneous: Let alpha be the probability that any node's certificate is wrong.
        radius: The radius that you need, or a budget such as {edge_deletions: 2, feature_additions: 1}. It is
            reported, and a warning comes before the sampling if it is out of reach.
        collective: Also bound how many test nodes one attacked graph can turn at once.
        collective_budgets: The attacker's total budgets. By default 0, 1, 2, 4 and so on to 256.
        collective_kinds: The kinds of change that each get the budget, at once. By default the main kind.
        collective_local_budget: The most changes of each kind at one node.
        collective_attackers: The most nodes that the attacker controls.
        collective_exact: Solve the integer program, which is tighter and slower.
        collective_time_limit: The seconds for each integer program.
        collective_hops: How far the model looks. By default it is derived from its layers.
        baseline: Under edge noise, also score an MLP, which ignores the edges and so every attack on them.
        train_noise: Train on noisy batches, without which the vote is less accurate.
        plain: Let predict serve the module's own, uncertified prediction.
        seed: Makes the votes repeatable. By default each vote draws a secret one, since an attacker who knows the noise
            can craft a graph that fools it.
        batch_size: The most samples per forward pass. By default it follows the graph's size and the device's memory.
        fast: Use sparse products in place of a stock network's own forward pass.
        logits_fn: A function (module, data) that returns the logits, if the module's forward does not.
    """

    role = "smoothing"
    _unreached = "the noise would not reach it"

    def __init__(
        self,
        edge_noise: tuple[float, float] = (0.0, 0.4),
        feature_noise: tuple[float, float] = (0.0, 0.0),
        samples: int = 10_000,
        alpha: float = 0.01,
        *,
        pre_samples: int = 100,
        undirected: bool = True,
        categories: int = 2,
        multi_class: bool = False,
        simultaneous: bool = False,
        radius: int | dict[str, int] | None = None,
        collective: bool = False,
        collective_budgets: list[int] | None = None,
        collective_kinds: list[str] | None = None,
        collective_local_budget: int | None = None,
        collective_attackers: int | None = None,
        collective_exact: bool = False,
        collective_time_limit: float = 60.0,
        collective_hops: int | None = None,
        baseline: bool = True,
        train_noise: bool = True,
        plain: bool = False,
        seed: int | None = None,
        batch_size: int | None = None,
        fast: bool = True,
        logits_fn: LogitsFn | None = None,
    ) -> None:
        super().__init__(logits_fn, baseline, plain)
        check_sampling(samples, pre_samples, seed)
        require_count("batch_size", 1 if batch_size is None else batch_size)
        require(0 < alpha < 1, f"alpha must lie between 0 and 1, not {alpha!r}.")
        self._noise = Noise(edge_noise, feature_noise, undirected, categories)
        self._kept_share = 1 - self._noise.edge_noise[1]
        self._requested = radius if radius is None or isinstance(radius, dict) else {self._noise.kinds[0]: radius}
        check_budget(self._requested or {}, self._noise)
        self._samples, self._pre_samples, self._alpha = samples, pre_samples, alpha
        self._multi_class, self._simultaneous = multi_class, simultaneous
        self._train_noise = train_noise
        self._seed = seed
        self._batch_size = batch_size
        self._fast = fast
        self._collective = collective
        self._collective_options = CollectiveOptions(
            collective_budgets,
            collective_kinds,
            collective_local_budget,
            collective_attackers,
            collective_exact,
            collective_time_limit,
            collective_hops,
        )
        check_budget(dict.fromkeys(collective_kinds or () if collective else (), 0), self._noise)
        self._settings = {name: list(v) if isinstance(v, tuple) else v for name, v in asdict(self._noise).items()} | {
            "samples": samples,
            "alpha": alpha,
            "pre_samples": pre_samples,
            "multi_class": multi_class,
            "simultaneous": simultaneous,
            "radius": radius,
            "baseline": baseline,
            "collective": collective,
            **{f"collective_{name}": value for name, value in asdict(self._collective_options).items()},
        }

    @override
    def _training_settings(self) -> dict[str, Any] | None:
        return {name: self._settings[name] for name in asdict(self._noise)} if self._train_noise else None

    @override
    def _augment(self, graph: Graph) -> Graph:
        if not self._train_noise:
            return graph
        return NoiseSampler(graph, self._noise)(Coins.from_global_generator(graph.x.device))

    @override
    def _check_graph(self, graph: Graph) -> None:
        self._noise.check_certifiable(graph)
        self._check_level(graph)
        self._warn_of_shortfall(self._test(predictions=1, classes=2))  # The best case. More is known at the vote.

    @override
    def _check_batch(self, graph: Graph) -> None:
        self._noise.check_applicable(graph)

    @property
    @override
    def _covers_edges(self) -> bool:
        return any(self._noise.edge_noise)

    @override
    def _vote(self, module: nn.Module, graph: Graph, ranks: Ranks, progress: bool, among: int) -> Rows:
        test, votes, pre_votes = self._count(module, graph, self._vote_seed(ranks), ranks, progress, among)
        return test.decide(self._ids(graph), votes, pre_votes)

    @override
    def _compute(
        self, module: nn.Module, graph: Graph, targets: Tensor, ranks: Ranks, progress: bool
    ) -> SmoothingResult:
        self._check_level(graph)
        seed, count = self._vote_seed(ranks), int(targets.sum())
        test, votes, pre_votes = self._count(module, graph, seed, ranks, progress, count)
        collective = None
        if self._collective:
            together = replace(test, alpha=self._alpha / count)
            bounds = together.bounds(votes[targets], pre_votes[targets])
            collective = certify_collectively(
                self._collective_options,
                module,
                graph,
                targets,
                logits_fn=self._logits_fn,
                noise=self._noise,
                reach=together.reach,
                grid=lambda limits: torch.from_numpy(bounds.grid(self._noise.channels, limits)),
                alpha=self._alpha,
                ranks=ranks,
                progress=progress,
            )
        return SmoothingResult(
            classifier=f"the majority vote of {name_of(module)} under noise",
            settings=self._settings | {"seed": self._seed},
            test=test,
            requested=self._requested,
            collective=collective,
            **self._facts(module, graph, targets, test.decide(self._ids(graph), votes, pre_votes)),
        )

    def _count(
        self, module: nn.Module, graph: Graph, seed: int, ranks: Ranks, progress: bool, among: int
    ) -> tuple[VoteTest, Tensor, Tensor]:
        # Weights that follow the graph are computed anew for each sample, as they would be for an attacked graph.
        size = 1 if reads_graph(module) else self._batch_size
        is_fast = self._fast and not self._logits_fn and not is_patched(module)
        with self._voting(module, graph) as served, reusing_input_layers(module) as on_features:
            faster = partial(fast_pass, module, served, self._noise) if is_fast else None
            with ranks.together():
                ballot = Ballot(self._logits(module, served), served, self._noise, seed, size, on_features, faster)
            test = self._test(among, ballot.classes)
            self._warn_of_shortfall(test)
            return test, *ballot.count(self._samples, self._pre_samples, progress, ranks)

    def _check_level(self, graph: Graph) -> None:
        require(
            not (self._collective and is_collection(graph)),
            "The collective certificate is for the nodes of one graph, which share an attack. Set collective=False.",
        )

    def _test(self, predictions: int, classes: int) -> VoteTest:
        alpha = self._alpha / predictions if self._simultaneous else self._alpha
        return VoteTest(self._noise, self._samples, alpha, self._multi_class, classes)

    def _warn_of_shortfall(self, test: VoteTest) -> None:
        if shortfall := test.shortfall(self._requested or {self._noise.kinds[0]: 1}):
            warn(shortfall)

    def _vote_seed(self, ranks: Ranks) -> int:
        return ranks.broadcast(secrets.randbits(128) if self._seed is None else self._seed)
