"""Gaussian noise on real-valued features, and its L2 radius (Cohen, Rosenfeld and Kolter, ICML 2019)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from lightning_graphtrust.certify.randomness import RandomStream
from lightning_graphtrust.certify.smoothing.bounds import SAFETY_MARGIN, VoteBounds
from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.errors import require

_POINTS_PER_SIGMA = 4


@dataclass(frozen=True)
class GaussianNoise:
    """Independent normal noise on every entry of ``x``.

    Args:
        sigma: Its deviation. With one number, the radius is a length in the units of ``x``. With one for each column,
            it is the length of the change after each column is divided by its own; a column with 0 is held fixed.

    >>> GaussianNoise(0.5).radii(VoteBounds(np.array([0.4, 0.9773]))).numpy().round(2)
    array([-1.,  1.])
    """

    sigma: float | Sequence[float]

    def __post_init__(self) -> None:
        values = self.sigma if isinstance(self.sigma, list | tuple) else [self.sigma]
        require(
            all(isinstance(value, Real) and 0 <= float(value) < math.inf for value in values) and any(values),
            f"feature_sigma must be a positive number, or a list with one of at least 0 per column: {self.sigma!r}.",
        )

    @property
    def unit(self) -> str:
        return "feature_sigmas" if isinstance(self.sigma, Sequence) else "feature_l2"

    @property
    def scale(self) -> float:
        """One deviation, in the unit of the radius."""
        return 1.0 if isinstance(self.sigma, Sequence) else float(self.sigma)

    @property
    def change(self) -> str:
        """What the radius bounds, in words."""
        measured = "the units of `x` as the model receives it"
        if isinstance(self.sigma, Sequence):
            measured = "each column's own feature_sigma, with columns of sigma 0 held fixed"
        return f"change to the features of all nodes together (its L2 norm, in {measured})"

    def check(self, graph: Graph) -> None:
        require(
            graph.x.is_floating_point() and not graph.x.is_sparse,
            "Gaussian noise needs dense, floating-point features. For words or categories, use feature_noise.",
        )
        require(
            not isinstance(self.sigma, Sequence) or len(self.sigma) == graph.x.size(-1),
            f"feature_sigma must have one number for each of the {graph.x.size(-1)} columns of `x`.",
        )

    def added(self, x: Tensor, stream: RandomStream, count: int) -> Tensor:
        """``count`` noisy copies, one after another. The sum is in float64, so its rounding is part of the model."""
        noise = stream.normal(count, *x.shape)
        noise.mul_(noise.new_tensor(self.sigma)).add_(x.to(noise.device))
        return noise.flatten(0, 1).to(x.dtype).to(x.device)

    def radii(self, bounds: VoteBounds) -> Tensor:
        """Each row's radius, or -1 for an abstention."""
        rival = 1 - bounds.lower if bounds.rival is None else bounds.rival
        top, second = (np.clip(share, 0, 1) for share in (bounds.lower - SAFETY_MARGIN, rival + SAFETY_MARGIN))
        with np.errstate(invalid="ignore"):
            radii = self.scale * (stats.norm.ppf(top) - stats.norm.ppf(second)) / 2
        return torch.from_numpy(np.where(top > second, radii, -1.0))

    def samples_needed(self, radius: float, level: float) -> int | None:
        """The fewest samples whose unanimous vote certifies the radius, or None if none does."""
        share = stats.norm.cdf(radius / self.scale) + SAFETY_MARGIN
        return math.ceil(math.log(level) / math.log(share)) if share < 1 else None

    def curve(self, samples: int, level: float) -> list[float]:
        """Round radii, up to one deviation and on as far as the samples reach."""
        reach = float(self.radii(VoteBounds(np.array([level ** (1 / samples)])))) / self.scale
        steps = range(1, int(_POINTS_PER_SIGMA * max(1, reach)) + 1)
        return [0, *(float(f"{self.scale * step / _POINTS_PER_SIGMA:.10g}") for step in steps)]
