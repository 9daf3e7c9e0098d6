"""What every certificate leaves in ``result``."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, Literal, NamedTuple, Self

import torch
from torch import Tensor

from lightning_graphtrust.certify.metrics import share_by_radius

NOT_COVERED = (
    "that a prediction is correct",
    "poisoned training data: the weights are taken as they are",
    "any other graph or weights than those that the digests name",
)


class Rows(NamedTuple):
    """A certified classifier's answer for each node, or for each graph of a collection.

    Attributes:
        ids: Their ids.
        label: The predicted class, or -1 for an abstention.
        shares: ``[rows, classes]``: each class's share of the votes, or its probability.
        radius: For each kind of change, such as ``edge_deletions``, how many of that kind alone the prediction
            survives. -1 for an abstention. The main kind comes first.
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


@dataclass(frozen=True, kw_only=True)
class CertificateResult(ABC):
    """The certificate of the labelled test nodes. Abstentions count as wrong and uncertified.

    Attributes:
        classifier: What was certified, in words.
        settings: The callback's arguments, as JSON values.
        predictions: The per-node results, which :meth:`to_dict` leaves out.
        labels: The true classes, in the order of ``predictions``.
        level: What a prediction is about.
        aggregation_weights: Those of a shard ensemble, if they were frozen when it was certified.
        stale: Whether the weights have changed since, or data was forgotten. It holds for one graph only.
        collective: How many predictions survive one attack on all of them, if that was asked for.
        attack: The accuracy under a real attack, which bounds the certified accuracy from above.
        baseline: The accuracy of a model that ignores the edges, and so every attack on them.
    """

    classifier: str
    settings: dict[str, Any]
    weights_digest: str
    graph_digest: str
    predictions: Rows = field(repr=False, compare=False)
    labels: Tensor = field(repr=False, compare=False)
    level: Literal["node", "graph"] = "node"
    aggregation_weights: dict[str, float] | None = None
    stale: bool = False
    collective: dict[str, Any] | None = None
    attack: dict[str, Any] | None = None
    baseline: dict[str, Any] | None = None

    @property
    @abstractmethod
    def statement(self) -> str:
        """One sentence with the guarantee and its conditions."""

    @property
    def not_covered(self) -> list[str]:
        return list(NOT_COVERED)

    @property
    def radius_limits(self) -> dict[str, int]:
        """For each kind of change that has a curve, the largest radius on it."""
        return {kind: max([1, *radii.tolist()]) for kind, radii in self.predictions.radius.items()}

    @property
    def radius_unit(self) -> str:
        """The kind of change that ``certified_accuracy``, ``certified_ratio`` and ``mean_radius`` count."""
        return next(iter(self.predictions.radius))

    @property
    def certified_accuracy(self) -> dict[int, float]:
        """By radius, the share of nodes that are correct and certified."""
        return self._curve(self.radius_unit, self._correct)

    @property
    def certified_ratio(self) -> dict[int, float]:
        """By radius, the share of nodes that are certified, right or wrong."""
        return self._curve(self.radius_unit, None)

    @property
    def mean_radius(self) -> float:
        """Over all nodes, right or wrong. An abstention counts as 0."""
        return self._mean(self.predictions.radius[self.radius_unit].clamp(min=0))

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
                for name, counted in (("certified_accuracy", self._correct), ("certified_ratio", None))
            }
            for kind in self.radius_limits
        }
        described = ("radius_unit", "mean_radius", "stale", "statement", "not_covered", "classifier", "settings")
        sections = {name: getattr(self, name) for name in ("collective", "attack", "baseline", "aggregation_weights")}
        return {
            **curves[self.radius_unit],
            **{name: getattr(self, name) for name in (*described, "level", "weights_digest", "graph_digest")},
            "num_nodes": len(self.labels),
            "abstained": self._mean(self.predictions.label < 0),
            "curves": curves,
            **{name: section for name, section in sections.items() if section is not None},
        }

    @property
    def _correct(self) -> Tensor:
        return self.predictions.label == self.labels

    def _curve(self, kind: str, counted: Tensor | None) -> dict[int, float]:
        return share_by_radius(self.predictions.radius[kind], self.radius_limits[kind], counted)

    @staticmethod
    def _mean(values: Tensor) -> float:
        return int(values.sum(dtype=torch.long)) / max(1, len(values))
