"""A one-time private release of densities, and its report."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from numbers import Real
from typing import Any

import numpy as np

from lightning_graphtrust.embed.batch import GraphBatch
from lightning_graphtrust.embed.calibration import (
    analytic_multiplier,
    on_grid,
    secret_normal,
    sensitivities,
    tcdp_multiplier,
)
from lightning_graphtrust.embed.convert import require_simple
from lightning_graphtrust.embed.patterns import Pattern
from lightning_graphtrust.errors import GraphTrustError, require, require_choice, require_count

MECHANISMS = ("analytic", "tcdp")
_EPSILON_RANGE = (1e-6, 100)  # Beyond it, rounding and the sampler's tails are no longer small beside δ.
_LEAST_DELTA = 1e-15

_NOT_COVERED = (
    "Each graph's number of nodes, its id, its class and its place in the order are published as they are.",
    "Edge privacy is not anonymity: the number of nodes and the noisy densities can tell which graph a row is.",
    "Each release spends the budget again. r releases of a graph, or an edge that r graphs share, act like noise "
    "that is √r times weaker.",
    "The patterns, the degree bound and each graph's set of nodes must have been chosen without looking at the edges.",
    "A refusal, such as of a broken degree bound, and the running time depend on the edges.",
    "Noise is sampled in floating point. The rows are rounded so that its lowest bits do not show, but the sampler is "
    "not an exact one.",
)


@dataclass(frozen=True)
class PrivacyReport:
    """The guarantee of a release. Nothing in it depends on an edge.

    Attributes:
        epsilon, delta, mechanism, max_degree: As given to ``release``.
        noise_multiplier: σ as a multiple of the L2 sensitivity.
        num_densities: The number of patterns with an edge, which share the budget.

    Example:
        >>> report = calibrate([Pattern(2, ((0, 1),))], epsilon=1.0, delta=1e-6, max_degree=None, mechanism="analytic")
        >>> round(report.noise_multiplier, 2)
        4.22
    """

    epsilon: float
    delta: float
    mechanism: str
    noise_multiplier: float
    max_degree: int | None
    num_densities: int

    @property
    def statement(self) -> str:
        bound = "" if self.max_degree is None else f", among graphs whose degrees are at most {self.max_degree}"
        return (
            f"This release is ({self.epsilon:g}, {self.delta:g})-differentially private for adding or removing one "
            f"edge of one graph{bound}; the numbers of nodes are public."
        )

    @property
    def not_covered(self) -> list[str]:
        return list(_NOT_COVERED)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"unit": "edge", "statement": self.statement, "not_covered": self.not_covered}


@dataclass(frozen=True, eq=False)
class Release:
    """What may be shared. It holds no edge and no clean density.

    Attributes:
        embeddings: ``[graphs, patterns + 1]``: the noisy densities, unclipped and hence unbiased, then the node count.
        sigma: ``[graphs, patterns]``, the noise's standard deviation. It follows from public numbers.
        patterns: Those of the columns, in order.
        report: The guarantee.

    Example:
        >>> from lightning_graphtrust.embed import HomomorphismDensities
        >>> HomomorphismDensities().release([np.ones((5, 5)) - np.eye(5)], epsilon=1.0).embeddings.shape
        (1, 5)
    """

    embeddings: np.ndarray
    sigma: np.ndarray
    patterns: tuple[Pattern, ...]
    report: PrivacyReport


def calibrate(
    patterns: Sequence[Pattern], epsilon: float, delta: float, max_degree: int | None, mechanism: str
) -> PrivacyReport:
    least, most = _EPSILON_RANGE
    require(
        isinstance(epsilon, Real) and least <= float(epsilon) <= most,
        f"epsilon must lie between {least:g} and {most:g}, not {epsilon!r}.",
    )
    require(
        isinstance(delta, Real) and _LEAST_DELTA <= float(delta) < 1,
        f"delta must be at least {_LEAST_DELTA:g} and below 1, not {delta!r}.",
    )
    require_choice("mechanism", mechanism, MECHANISMS)
    if max_degree is not None:
        require_count("max_degree", max_degree)
    count = sum(bool(pattern.edges) for pattern in patterns)
    z = analytic_multiplier(epsilon, delta) if mechanism == "analytic" else tcdp_multiplier(epsilon, count, delta)
    return PrivacyReport(float(epsilon), float(delta), mechanism, z, max_degree and int(max_degree), count)


def require_releasable(batch: GraphBatch, max_degree: int | None) -> None:
    if batch.guessed:
        raise GraphTrustError(
            f"Graph {batch.names[batch.guessed[0]]} does not state its number of nodes. One that is read off the edges "
            "would reveal them. Set its num_nodes."
        )
    require_simple(batch)  # First, since weights would pass for a high degree.
    if max_degree is not None and (above := batch.degrees > max_degree).any():
        raise batch.refuse(
            int(above.argmax()),
            f"has a node with more than max_degree = {max_degree} edges, so the guarantee cannot cover it. Give a "
            "bound that is known to hold without looking at the data, or none.",
        )


def add_noise(clean: np.ndarray, sizes: np.ndarray, patterns: Sequence[Pattern], report: PrivacyReport) -> Release:
    bounds = sensitivities(patterns, sizes, report.max_degree)
    if report.mechanism == "analytic":  # In units of its own bound each density moves by 1, and all by √d.
        sigma = report.noise_multiplier * math.sqrt(report.num_densities) * bounds
    else:  # The bounds depend on public numbers alone, so they are their own smooth sensitivity.
        sigma = report.noise_multiplier * np.hypot.reduce(bounds, axis=1, keepdims=True) * np.ones_like(bounds)
    noisy = on_grid(clean + sigma * secret_normal(clean.shape), sigma)
    return Release(np.column_stack([noisy, sizes]), sigma, tuple(patterns), report)
