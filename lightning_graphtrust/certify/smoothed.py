"""What a smoothing certificate claims."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from lightning_graphtrust.certify.bounds import reachable_radii, smoothing_grid
from lightning_graphtrust.certify.noise import Noise
from lightning_graphtrust.certify.result import Votes


def reach(noise: Noise, samples: int, alpha: float) -> dict[str, int]:
    """The largest radius that the sample size allows for each kind of change. The main kind comes first."""
    radii: dict[str, int] = {}
    for target, flips in (("edge", noise.edge_noise), ("feature", noise.feature_noise)):
        if any(flips):
            additions, deletions = reachable_radii(samples, alpha, *flips)
            kinds = [(f"{target}_deletions", deletions), (f"{target}_additions", additions)]
            radii.update(kinds if flips[1] else kinds[::-1])
    return radii


def decide(ids: Sequence[str], votes: Tensor, pre_votes: Tensor, noise: Noise, alpha: float) -> Votes:
    """Certify each kind of change alone. The noise on the other input then counts as part of the base classifier."""
    samples = int(votes[0].sum())
    radius = {}
    for kind, limit in reach(noise, samples, alpha).items():
        p_plus, p_minus = noise.edge_noise if kind.startswith("edge") else noise.feature_noise
        additions, deletions = (limit, 0) if kind.endswith("additions") else (0, limit)
        grid = smoothing_grid(
            votes,
            pre_votes,
            p_plus=p_plus,
            p_minus=p_minus,
            alpha=alpha,
            max_additions=additions,
            max_deletions=deletions,
        )
        radius[kind] = grid.flatten(1).sum(1) - 1
    abstains = next(iter(radius.values())) < 0
    return Votes(list(ids), pre_votes.argmax(1).masked_fill(abstains, -1), votes / samples, radius)


@dataclass(frozen=True)
class SmoothingResult:
    """The certificate of the labelled test nodes. Abstentions count as wrong and uncertified.

    Attributes:
        classifier: What was certified, in words.
        stale: Whether the weights have changed since, or data was forgotten. It holds for one graph only.
        votes: The per-node results, which :meth:`to_dict` leaves out.
        labels: The true classes, in the order of ``votes``.
    """

    classifier: str
    noise: Noise
    samples: int
    pre_samples: int
    alpha: float
    seed: int
    weights_digest: str
    graph_digest: str
    votes: Votes = field(repr=False, compare=False)
    labels: Tensor = field(repr=False, compare=False)
    stale: bool = False

    @property
    def radius_unit(self) -> str:
        """The kind of change that ``certified_accuracy`` and ``certified_ratio`` count."""
        return next(iter(self.votes.radius))

    @property
    def certified_accuracy(self) -> dict[int, float]:
        """By radius, the share of nodes that are correct and certified."""
        return self._curve(self.radius_unit, self.votes.label == self.labels)

    @property
    def certified_ratio(self) -> dict[int, float]:
        """By radius, the share of nodes that are certified, right or wrong."""
        return self._curve(self.radius_unit, self.votes.label >= 0)

    @property
    def statement(self) -> str:
        limits = reach(self.noise, self.samples, self.alpha)
        kinds = [kind.replace("_", " ") for kind, limit in limits.items() if limit]
        if not kinds:
            return f"With this noise and {self.samples} samples, {self.classifier} is certified against no change."
        edges = f" ({'undirected' if self.noise.undirected else 'directed'} edges)" * any(self.noise.edge_noise)
        separately = ", one kind at a time and each with its own radius" * (len(kinds) > 1)
        return (
            f"With confidence {1 - self.alpha:.10g} for each node separately, {self.classifier} (not the plain forward "
            f"pass) keeps its prediction under any test-time {' or '.join(kinds)} within that node's radius{edges}"
            f"{separately}; all else is held fixed, including anything computed from the edges beforehand."
        )

    def outdated(self, remaining: Tensor) -> SmoothingResult:
        """Marked as stale, and holding only the nodes of a mask."""
        return replace(self, stale=True, votes=self.votes.select(remaining), labels=self.labels[remaining])

    def to_dict(self) -> dict[str, Any]:
        correct, answered = self.votes.label == self.labels, self.votes.label >= 0
        curves = {
            kind: {
                name: {str(radius): share for radius, share in self._curve(kind, nodes).items()}
                for name, nodes in (("certified_accuracy", correct), ("certified_ratio", answered))
            }
            for kind, limit in reach(self.noise, self.samples, self.alpha).items()
            if limit or kind == self.radius_unit
        }
        noise = {name: list(value) if isinstance(value, tuple) else value for name, value in asdict(self.noise).items()}
        sampling = {name: getattr(self, name) for name in ("samples", "pre_samples", "alpha", "seed")}
        return {
            **curves[self.radius_unit],
            "radius_unit": self.radius_unit,
            "stale": self.stale,
            "statement": self.statement,
            "classifier": self.classifier,
            "num_nodes": len(self.labels),
            "abstained": _share(~answered),
            "curves": curves,
            "settings": noise | sampling,
            "weights_digest": self.weights_digest,
            "graph_digest": self.graph_digest,
        }

    def _curve(self, kind: str, nodes: Tensor) -> dict[int, float]:
        limit = max(1, reach(self.noise, self.samples, self.alpha)[kind])
        return {radius: _share(nodes & (self.votes.radius[kind] >= radius)) for radius in range(limit + 1)}


def _share(mask: torch.Tensor) -> float:
    return int(mask.sum()) / max(1, len(mask))
