"""What a smoothing certificate claims."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from lightning_graphtrust.certify.result import CertificateResult, Rows
from lightning_graphtrust.certify.smoothing.bounds import RADIUS_LIMIT, VoteBounds, reachable_radius, samples_needed
from lightning_graphtrust.certify.smoothing.noise import Noise
from lightning_graphtrust.certify.smoothing.regions import Budget
from lightning_graphtrust.errors import require, require_count

HEAT_MAP_LIMIT = 20
_LOWER, _RIVAL = "vote_lower_bound", "rival_upper_bound"


@dataclass(frozen=True)
class VoteTest:
    """The statistical test of one prediction.

    Attributes:
        alpha: The probability that it errs. For confidence in many predictions together, that is their share of it.
        classes: The number of classes, among which the multi-class test divides ``alpha``.
    """

    noise: Noise
    samples: int
    alpha: float
    multi_class: bool
    classes: int

    @cached_property
    def reach(self) -> dict[str, int]:
        """The largest radius that the sample size allows for each kind of change. The main kind comes first."""
        return {
            kind: reachable_radius(self.noise.channels, kind, self.samples, self._level) for kind in self.noise.kinds
        }

    def shortfall(self, budget: Budget) -> str | None:
        """Why not even a unanimous vote could certify the budget, or None if it could."""
        if (gaussian := self.noise.gaussian) and gaussian.unit in budget:
            needed = gaussian.samples_needed(budget[gaussian.unit], self._level)
        else:
            needed = samples_needed(self.noise.channels, budget, self._level)
        if needed is not None and needed <= self.samples:
            return None
        advice = f"That takes at least {needed:,} samples, or more noise." if needed else "It takes other noise."
        return f"{self.samples} samples cannot certify {describe(budget)}, even if every vote agrees. {advice}"

    def statement(self, classifier: str, level: str, scope: str) -> str:
        """``scope`` gives the confidence, and the predictions that it is about."""
        kinds = [kind.replace("_", " ") for kind, limit in self.reach.items() if limit]
        kinds[:0] = [self.noise.gaussian.change] if self.noise.gaussian else []
        if not kinds:
            return f"With this noise and {self.samples} samples, {classifier} is certified against no change."
        edges = f" ({'undirected' if self.noise.undirected else 'directed'} edges)" * any(self.noise.edge_noise)
        separately = ", one kind at a time and each with its own radius" * (len(kinds) > 1)
        return (
            f"With confidence {scope}, {classifier} (not the plain forward pass) keeps its prediction under any "
            f"test-time {' or '.join(kinds)} within that {level}'s radius{edges}{separately}; all else is held fixed, "
            "including anything computed from the graph beforehand."
        )

    @property
    def exclusions(self) -> list[str]:
        kinds = (f"{name}_{change}" for name in ("edge", "feature") for change in ("additions", "deletions"))
        covered = ("feature_additions", "feature_deletions") * bool(self.noise.gaussian)
        unreached = [kind.replace("_", " ") for kind in kinds if not self.reach.get(kind) and kind not in covered]
        return [
            ", ".join([*unreached, "and nodes that are added or removed"]).removeprefix("and "),
            *["changes to self-loops, or to the attributes of edges"] * any(self.noise.edge_noise),
        ]

    @property
    def radii(self) -> dict[str, Sequence[float]]:
        gaussian, main = self.noise.gaussian, self.noise.main_kind
        lengths: dict[str, Sequence[float]] = {main: gaussian.curve(self.samples, self._level)} if gaussian else {}
        return lengths | {kind: range(max(1, limit) + 1) for kind, limit in self.reach.items() if limit or kind == main}

    def bounds(self, votes: Tensor, pre_votes: Tensor) -> VoteBounds:
        return VoteBounds.of(votes.numpy(), pre_votes.argmax(1).numpy(), self.alpha, self.multi_class)

    def decide(self, ids: Sequence[str], votes: Tensor, pre_votes: Tensor) -> Rows:
        """Each row's class, and its radius for each kind of change alone."""
        bounds = self.bounds(votes, pre_votes)
        radius = {self.noise.main_kind: self.noise.gaussian.radii(bounds)} if self.noise.gaussian else {}
        radius |= {
            kind: torch.from_numpy(bounds.grid(self.noise.channels, {kind: limit}).sum(1) - 1)
            for kind, limit in self.reach.items()
        }
        label = pre_votes.argmax(1).masked_fill(next(iter(radius.values())) < 0, -1)
        columns = zip((_LOWER, _RIVAL), bounds, strict=True)
        details = {name: torch.from_numpy(column) for name, column in columns if column is not None}
        return Rows(list(ids), label, votes / self.samples, radius, details)

    @property
    def _level(self) -> float:
        return self.alpha / self.classes if self.multi_class else self.alpha


@dataclass(frozen=True, kw_only=True)
class SmoothingResult(CertificateResult):
    """The certificate of a majority vote under noise.

    Attributes:
        requested: The budget that was asked for, if any.
    """

    test: VoteTest = field(repr=False)
    requested: Budget | None = None

    def withstands(self, **budget: Any) -> Tensor:
        """Which predictions survive these changes together: ``withstands(edge_deletions=2, feature_additions=1)``."""
        check_budget(budget, self.test.noise)
        if self.test.noise.gaussian and self.radius_unit in budget:
            return self.predictions.radius[self.radius_unit] >= budget[self.radius_unit]
        if any(radius > self.test.reach[kind] for kind, radius in budget.items()):
            return torch.zeros(len(self.labels), dtype=torch.bool)
        return torch.from_numpy(self._bounds.withstand(self.test.noise.channels, budget))

    def grid(self, **limits: int) -> Tensor:
        """The same for every budget up to the limits: ``[rows, *(limit + 1 for each kind)]`` booleans."""
        check_budget(limits, self.test.noise)
        require(limits.keys() <= self.test.reach.keys(), "A grid counts flips. For a length, use withstands.")
        return torch.from_numpy(self._bounds.grid(self.test.noise.channels, limits))

    @cached_property
    def heat_map(self) -> dict[str, Any] | None:
        """Certified accuracy and ratio against two kinds of change together, or None if only one can be certified."""
        kinds = [kind for kind, limit in self.test.reach.items() if limit]
        if len(kinds) < 2:
            return None
        # With noise on both inputs, one kind of each.
        rows = next((kind for kind in kinds if kind.partition("_")[0] != kinds[0].partition("_")[0]), kinds[1])
        grid = self.grid(**{kind: min(self.test.reach[kind], HEAT_MAP_LIMIT) for kind in (rows, kinds[0])})
        shares = {
            name: (counted.sum(0).double() / max(1, len(grid))).tolist()
            for name, counted in (("certified_accuracy", grid[self._correct]), ("certified_ratio", grid))
        }
        return {"rows": rows, "columns": kinds[0], **shares}

    def to_dict(self) -> dict[str, Any]:
        section = super().to_dict() | ({"heat_map": self.heat_map} if self.heat_map else {})
        if self.requested is not None:
            certified = self.withstands(**self.requested)
            section["requested"] = {
                "budget": dict(self.requested),
                "certified_accuracy": self._mean(certified & self._correct),
                "certified_ratio": self._mean(certified),
            }
        return section

    @property
    def _bounds(self) -> VoteBounds:
        details: Any = self.predictions.details
        return VoteBounds(*(details[name].numpy() for name in (_LOWER, _RIVAL) if name in details))


def check_budget(budget: Budget, noise: Noise) -> None:
    if noise.gaussian and (unit := noise.main_kind) in budget:
        require(len(budget) == 1, f"A radius in {unit} holds only while nothing else changes. Ask for it alone.")
        require(0 <= budget[unit] < math.inf, f"{unit} must be finite and not negative, not {budget[unit]!r}.")
        return
    covered = ", ".join(dict.fromkeys([noise.main_kind, *noise.kinds]))
    for kind, radius in budget.items():
        require(kind in noise.kinds, f"This noise says nothing of {kind!r}. It covers {covered}.")
        require_count(kind, radius, minimum=0)
        require(radius <= RADIUS_LIMIT, f"Radii are computed up to {RADIUS_LIMIT}, but {kind} is {radius}.")


def describe(budget: Budget) -> str:
    parts = [f"{radius} {kind.replace('_', ' ')}".removesuffix("s" * (radius == 1)) for kind, radius in budget.items()]
    return " with ".join(parts) or "radius zero"
