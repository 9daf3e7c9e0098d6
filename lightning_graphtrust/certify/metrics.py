"""Certified ratio, certified accuracy and mean radius.

A radius is the number of changes that a prediction is proven to survive. It is −1 for an abstention, which is not
certified even at radius zero.
"""

from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from lightning_graphtrust.errors import require, require_count


class _Mean(Metric):
    """The mean of one whole number per prediction. Whole sums make it the same for any number of processes."""

    is_differentiable = False
    higher_is_better = True
    full_state_update = False
    total: Tensor
    count: Tensor

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.add_state("total", torch.tensor(0), dist_reduce_fx="sum")
        self.add_state("count", torch.tensor(0), dist_reduce_fx="sum")

    def compute(self) -> Tensor:
        return self.total / self.count.clamp(min=1)

    def _add(self, values: Tensor) -> None:
        self.total += values.sum()
        self.count += len(values)


class _AtRadius(_Mean):
    def __init__(self, radius: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require_count("radius", radius, minimum=0)
        self.radius = radius


class CertifiedRatio(_AtRadius):
    """The share of predictions, right or wrong, that survive ``radius`` changes."""

    def update(self, radii: Tensor) -> None:
        _validate(radii)
        self._add(radii >= self.radius)


class CertifiedAccuracy(_AtRadius):
    """The share of predictions that are right and survive ``radius`` changes."""

    def update(self, radii: Tensor, preds: Tensor, target: Tensor) -> None:
        _validate(radii, preds, target)
        self._add((radii >= self.radius) & (preds == target))


class MeanRadius(_Mean):
    """The mean radius. An abstention counts as 0, and so does a wrong prediction if the classes are given."""

    def update(self, radii: Tensor, preds: Tensor | None = None, target: Tensor | None = None) -> None:
        require((preds is None) == (target is None), "Give both preds and target, or neither.")
        if preds is None or target is None:
            preds = target = radii
        _validate(radii, preds, target)
        self._add(radii.clamp(min=0) * (preds == target))


def _validate(*vectors: Tensor) -> None:
    require(
        all(each.dim() == 1 and len(each) == len(vectors[0]) and not each.is_floating_point() for each in vectors),
        "Radii and classes must be integer vectors of one length, but are "
        f"{', '.join(f'{each.dtype} {list(each.shape)}' for each in vectors)}.",
    )
