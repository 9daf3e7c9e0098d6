"""What every certificate leaves in ``result``."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor
from typing_extensions import Self

from lightning_graphtrust.core.graph import Graph

_DESCRIBED = (
    *("method", "classifier", "statement", "not_covered", "settings", "threat", "level", "radius_unit", "mean_radius"),
    *("weights_digest", "graph_digest", "stale"),
)
_OPTIONAL = ("headline", "collective", "attack", "baseline", "isolable", "seen_in_training", "aggregation_weights")


class Rows(NamedTuple):
    """A certified classifier's answer for each node, or for each graph of a collection.

    Attributes:
        ids: Their ids.
        label: The predicted class, or -1 for an abstention.
        shares: ``[rows, classes]``: each class's share of the votes, or its probability.
        radius: For each kind of change, such as ``edge_deletions``, how many of that kind alone the prediction
            survives. -1 for an abstention, and infinite if it survives any number. The main kind comes first.
        details: Further columns, each with one number or text per row.
    """

    ids: list[str]
    label: Tensor
    shares: Tensor
    radius: dict[str, Tensor]
    details: Mapping[str, Tensor | list[Any]] = {}

    @classmethod
    def join(cls, parts: Sequence[Rows]) -> Rows:
        """The rows of several batches, one after another."""

        def joined(columns: Sequence[Any]) -> Any:
            if isinstance(columns[0], Mapping):
                return {name: joined([each[name] for each in columns]) for name in columns[0]}
            return torch.cat(list(columns)) if isinstance(columns[0], Tensor) else list(chain(*columns))

        return cls(*map(joined, zip(*parts, strict=True)))

    def select(self, index: Tensor) -> Rows:
        """The rows of a mask, or those with the given numbers."""
        index = torch.arange(len(self.ids))[index]

        def take(column: Any) -> Any:
            return column[index] if isinstance(column, Tensor) else [column[row] for row in index.tolist()]

        radius, details = ({name: take(each) for name, each in part.items()} for part in (self.radius, self.details))
        return Rows(take(self.ids), self.label[index], self.shares[index], radius, details)

    def with_snapshots(self, graph: Graph) -> Rows:
        """An id has a row in each of its snapshots, so a further column tells them apart."""
        if "snapshot" not in graph.nodes:
            return self
        return self._replace(details={"snapshot": graph.tensor("snapshot").cpu(), **self.details})


@dataclass(frozen=True, kw_only=True)
class CertificateResult:
    """The certificate of the labelled test nodes. Abstentions count as wrong and uncertified.

    Attributes:
        method: The method's name.
        classifier: What was certified, in words.
        statement: One sentence with the guarantee and its conditions.
        exclusions: What this method leaves out. ``not_covered`` adds what every certificate does.
        fixed_weights: Whether the attacker acts after training only.
        radii: For each kind of change that has a curve, the radii on it. By default all, up to the largest.
        threat: The settings that define the attacker, apart from the radius. Runs are compared only where they agree.
        notes: Further findings for the report, each as a name and a sentence.
        headline: The ``radius`` whose figure the report leads with, and that ``threat`` in words. By default radius 1.
        settings: The callback's arguments, as JSON values.
        predictions: The per-node results, which :meth:`to_dict` leaves out.
        labels: The true classes, in the order of ``predictions``.
        level: What a prediction is about.
        aggregation_weights: Those of a shard ensemble, if they were frozen when it was certified.
        stale: Whether the weights have changed since, or data was forgotten. It holds for one graph only.
        collective: How many predictions survive one attack on all of them, if that was asked for.
        attack: The accuracy under a real attack, which bounds the certified accuracy from above.
        baseline: The accuracy of a model that ignores the edges, and so every attack on them.
        isolable: By radius, the share of test nodes that so many changes can cut off from all their neighbours.
        seen_in_training: The share of test nodes that were in the graph that was learnt from, if that is known.
    """

    method: str
    classifier: str
    statement: str
    exclusions: Sequence[str] = ()
    fixed_weights: bool = True
    radii: Mapping[str, Sequence[float]] | None = None
    threat: dict[str, Any] = field(default_factory=dict)
    notes: Sequence[tuple[str, str]] = ()
    headline: dict[str, Any] | None = None
    settings: dict[str, Any]
    weights_digest: str
    graph_digest: str
    predictions: Rows = field(repr=False, compare=False)
    labels: Tensor = field(repr=False, compare=False)
    level: str = "node"
    aggregation_weights: dict[str, float] | None = None
    stale: bool = False
    collective: dict[str, Any] | None = None
    attack: dict[str, Any] | None = None
    baseline: dict[str, Any] | None = None
    isolable: dict[str, float] | None = None
    seen_in_training: float | None = None

    @property
    def not_covered(self) -> list[str]:
        poisoning = ["poisoned training data: the weights are taken as they are"] * self.fixed_weights
        others = "any other graph or weights than those that the digests name"
        return ["that a prediction is correct", *poisoning, others, *self.exclusions]

    @property
    def votes(self) -> Rows:
        return self.predictions

    @property
    def radius_unit(self) -> str:
        """The kind of change that ``certified_accuracy``, ``certified_ratio`` and ``mean_radius`` count."""
        return next(iter(self.predictions.radius))

    @property
    def certified_accuracy(self) -> dict[float, float]:
        """By radius, the share of nodes that are correct and certified."""
        return self._curve(self.radius_unit, self._correct)

    @property
    def certified_ratio(self) -> dict[float, float]:
        """By radius, the share of nodes that are certified, right or wrong."""
        return self._curve(self.radius_unit, True)

    @property
    def mean_radius(self) -> float:
        """Over all nodes, right or wrong. An abstention counts as 0, and no radius as more than the curve's last."""
        return self._mean(self.predictions.radius[self.radius_unit].clamp(0, max(self.certified_ratio)))

    def rows(self) -> Rows:
        """The per-node results, as the CSV has them."""
        return self.predictions

    def metrics(self) -> dict[str, float]:
        """The figures for a logger."""
        curves = {"certified_accuracy": self.certified_accuracy, "certified_ratio": self.certified_ratio}
        points = {f"{name}_{radius}": share for name, curve in curves.items() for radius, share in curve.items()}
        return points | {"mean_radius": self.mean_radius}

    def outdated(self, remaining: Tensor) -> Self:
        """Marked as stale, with only the nodes of a mask, and without digests that could test a guess of the others."""
        rest = replace(self, predictions=self.predictions.select(remaining), labels=self.labels[remaining])
        return replace(rest, stale=True, weights_digest="", graph_digest="", aggregation_weights=None)

    def to_dict(self) -> dict[str, Any]:
        """Everything but the per-node results, as JSON values."""
        curves = {
            kind: {
                name: {str(radius): share for radius, share in self._curve(kind, counted).items()}
                for name, counted in (("certified_accuracy", self._correct), ("certified_ratio", True))
            }
            for kind in self.radii or self.predictions.radius
        }
        abstained = self._mean(self.predictions.label < 0)
        abstains = ("Abstentions", f"It abstains on {abstained:.1%} of the test set, which counts as wrong.")
        return {
            **curves[self.radius_unit],
            **{name: getattr(self, name) for name in _DESCRIBED},
            "num_nodes": len(self.labels),
            "abstained": abstained,
            "notes": [list(note) for note in [abstains] * bool(abstained) + list(self.notes)],
            "curves": curves,
            **{name: getattr(self, name) for name in _OPTIONAL if getattr(self, name) is not None},
        }

    @property
    def _correct(self) -> Tensor:
        return self.predictions.label == self.labels

    def _curve(self, kind: str, counted: Tensor | bool) -> dict[float, float]:
        found = self.predictions.radius[kind]
        radii = self.radii[kind] if self.radii else range(int(max([1, *found[found.isfinite()].tolist()])) + 1)
        return {radius: self._mean((found >= radius) & counted) for radius in radii}

    @staticmethod
    def _mean(values: Tensor) -> float:
        return float(values.double().sum()) / max(1, len(values))
