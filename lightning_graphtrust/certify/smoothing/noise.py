"""Sparse noise: each 0 becomes 1 with probability p₊, and each 1 becomes 0 with probability p₋."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from lightning_graphtrust.certify.parts import parts_of, refuse_second_adjacency
from lightning_graphtrust.certify.smoothing.edges import possible_edges, require_set_of_edges
from lightning_graphtrust.certify.smoothing.gaussian import GaussianNoise
from lightning_graphtrust.certify.smoothing.regions import Channel
from lightning_graphtrust.core.graph import EDGE_TYPE, Graph
from lightning_graphtrust.errors import GraphTrustError, require, require_count

Flips = tuple[float, float]
MAX_ADDED = 5 * 10**7  # In one sample, on average.


@dataclass(frozen=True)
class Noise:
    """``(p₊, p₋)`` for edges and for features. With ``undirected``, both directions of an edge flip together.

    Features take the values 0 to ``categories - 1``. One that changes takes each other value with equal probability.
    Real-valued features get Gaussian noise of deviation ``feature_sigma`` instead.
    """

    edge_noise: Flips
    feature_noise: Flips
    undirected: bool
    categories: int = 2
    feature_sigma: float | Sequence[float] | None = None

    def __post_init__(self) -> None:
        require_count("categories", self.categories, minimum=2)
        for name, categories in (("edge_noise", 2), ("feature_noise", self.categories)):
            object.__setattr__(self, name, _checked(name, getattr(self, name), categories))
        require(
            self.gaussian or self.channels,
            "edge_noise and feature_noise are both zero, so nothing could be certified. Set one, or feature_sigma.",
        )
        require(
            not (self.gaussian and any(self.feature_noise)),
            "feature_noise is for features that are categories, and feature_sigma for real numbers. Set one of them.",
        )

    def settings(self) -> dict[str, Any]:
        own = {name: value for name, value in vars(self).items() if value is not None}
        return {name: list(value) if isinstance(value, tuple) else value for name, value in own.items()}

    def threat(self) -> dict[str, Any]:
        """The settings that change what a radius means."""
        scales = {"feature_sigma": self.settings()["feature_sigma"]} if self.main_kind == "feature_sigmas" else {}
        return scales if self.undirected else scales | {"undirected": False}

    @property
    def gaussian(self) -> GaussianNoise | None:
        return None if self.feature_sigma is None else GaussianNoise(self.feature_sigma)

    @property
    def channels(self) -> dict[str, Channel]:
        """The inputs that are flipped."""
        both = {"edge": Channel(*self.edge_noise), "feature": Channel(*self.feature_noise, self.categories)}
        return {name: channel for name, channel in both.items() if channel.p_plus or channel.p_minus}

    @property
    def kinds(self) -> list[str]:
        """The kinds of change to those inputs, the most important first."""
        kinds = []
        for name, channel in self.channels.items():
            changes = ["deletions", "additions"] if channel.p_minus else ["additions", "deletions"]
            kinds += [f"{name}_{change}" for change in changes + ["changes"] * (channel.categories > 2)]
        return kinds

    @property
    def main_kind(self) -> str:
        return self.gaussian.unit if self.gaussian else self.kinds[0]

    def check_certifiable(self, graph: Graph) -> None:
        """Refuse a graph that is not a set of bits, which is what the certificate reasons about."""
        if any(self.edge_noise):
            require_set_of_edges(graph, self.undirected)
            require(
                torch.equal(*parts_of(graph)[graph.edge_index]),
                "An edge joins two snapshots or two graphs of a batch, where the noise adds none. Delete it.",
            )
            refuse_second_adjacency(graph)
        self.check_applicable(graph)

    def check_applicable(self, graph: Graph) -> None:
        attributes = [name for name in graph.edges if name != EDGE_TYPE]
        require(
            not (self.edge_noise[0] and attributes),
            f"Edge noise with p+ > 0 adds edges, which have no value for {', '.join(attributes)}. "
            "Use p+ = 0, or delete the edge attributes.",
        )
        if p_plus := self.edge_noise[0]:
            added = p_plus * possible_edges(graph)
            require(
                added <= MAX_ADDED,
                f"Edge noise with p+ = {p_plus:g} adds about {added:,.0f} edges to each sample of this graph, and the "
                f"limit is {MAX_ADDED:,}. Use a p+ near {max(1, graph.num_edges) * p_plus / added:.0e}, which "
                "doubles the edges, or HashCertificate, which covers added edges without noise.",
            )
        if self.gaussian:
            self.gaussian.check(graph)
        if any(self.feature_noise):
            added = self.feature_noise[0] * graph.x.shape.numel() * graph.x.is_sparse
            require(
                added <= MAX_ADDED,
                f"Feature noise adds about {added:,.0f} entries to each sample of these sparse features, and the limit "
                f"is {MAX_ADDED:,}. Lower its p+.",
            )
            values, last = nonzero_cells(graph.x)[1].cpu().double(), self.categories - 1
            wanted = (
                "0 or 1. Binarise them, use feature_sigma"
                if last == 1
                else f"whole numbers from 0 to {last}. Quantise them"
            )
            require(
                ((values > 0) & (values <= last) & (values % 1 == 0)).all(),
                f"Feature noise needs features that are all {wanted} or set categories. Normalise inside the model.",
            )
            require(
                int(torch.tensor(last).to(graph.x.dtype)) == last,
                f"`x` is {graph.x.dtype}, which cannot hold {self.categories} categories. Use a wider type.",
            )


def nonzero_cells(x: Tensor) -> tuple[Tensor, Tensor]:
    """The flat positions of the non-zero features, in order, and their values."""
    if x.is_sparse:
        (rows, columns), values = x.coalesce().indices(), x.coalesce().values()
        return (rows * x.size(1) + columns)[values != 0], values[values != 0]
    cells = (x.reshape(-1) != 0).nonzero().view(-1)
    return cells, x.reshape(-1)[cells]


def _checked(name: str, flips: Sequence[float], categories: int) -> Flips:
    try:
        p_plus, p_minus = (float(p) for p in flips)
    except (TypeError, ValueError):
        raise GraphTrustError(f"{name} must be a pair (p+, p-) such as (0, 0.4), not {flips!r}.") from None
    low, high = sorted((p_plus, p_minus))
    rule = "add up to less than 1" if categories == 2 else "leave each value likelier to stay than to be taken"
    require(
        low >= 0 and high + low / (categories - 1) < 1, f"{name} must be two probabilities that {rule}, not {flips!r}."
    )
    return p_plus, p_minus
