"""Sparse noise: each 0 becomes 1 with probability p₊, and each 1 becomes 0 with probability p₋."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from lightning_graphtrust.errors import GraphTrustError, require
from lightning_graphtrust.graph import Graph

Flips = tuple[float, float]


@dataclass(frozen=True)
class Noise:
    """``(p₊, p₋)`` for edges and for features. With ``undirected``, both directions of an edge flip together."""

    edge_noise: Flips
    feature_noise: Flips
    undirected: bool

    def __post_init__(self) -> None:
        for name in ("edge_noise", "feature_noise"):
            object.__setattr__(self, name, _checked(name, getattr(self, name)))
        require(
            any(self.edge_noise) or any(self.feature_noise),
            "edge_noise and feature_noise are both zero, so nothing could be certified. Set one of them.",
        )

    def check_certifiable(self, graph: Graph) -> None:
        """Refuse a graph that is not a set of bits, which is what the certificate reasons about."""
        if any(self.edge_noise):
            keys = graph.edge_keys().sort().values
            require(
                not (keys[1:] == keys[:-1]).any(),
                "The graph lists an edge more than once, so a flip is not well defined. "
                "Deduplicate it with torch_geometric.utils.coalesce.",
            )
            mirrored = replace(graph, edge_index=graph.edge_index.flip(0)).edge_keys().sort().values
            require(
                not self.undirected or torch.equal(keys, mirrored),
                "Some edges appear in one direction only. Pass undirected=False to certify directed entries, "
                "or symmetrise the graph with torch_geometric.utils.to_undirected.",
            )
            for name, value in graph.constants.items():
                is_matrix = len(getattr(value, "shape", ())) == 2 and (
                    "index" in name or tuple(value.shape) == (graph.num_nodes, graph.num_nodes)
                )
                require(
                    not is_matrix and not name.startswith("adj"),
                    f"The graph's `{name}` may be a second copy of its edges, which the noise would not reach. "
                    "Delete it from the Data.",
                )
        self.check_applicable(graph)

    def check_applicable(self, graph: Graph) -> None:
        require(
            not (self.edge_noise[0] and graph.edges),
            f"Edge noise with p+ > 0 adds edges, which have no value for {', '.join(graph.edges)}. "
            "Use p+ = 0, or delete the edge attributes.",
        )
        require(
            not any(self.feature_noise) or ((graph.x == 0) | (graph.x == 1)).all(),
            "Feature noise needs features that are all 0 or 1. Binarise them, and normalise inside the model.",
        )


class NoiseSampler:
    """Draws noisy versions of one graph. Self-loops are neither added nor deleted."""

    def __init__(self, graph: Graph, noise: Noise) -> None:
        self._noise = noise
        # The classifier must be a function of the noisy graph alone. Edge order must not tell it which are original.
        self.graph = graph.sort_edges() if any(noise.edge_noise) else graph
        if any(noise.edge_noise):
            row, column = self.graph.edge_index.cpu().numpy()
            self._loops = row == column
            if noise.undirected:
                row, column = np.minimum(row, column), np.maximum(row, column)
            self._pairs, self._pair_of_edge = np.unique(row * graph.num_nodes + column, return_inverse=True)
        if any(noise.feature_noise):
            self._ones = np.flatnonzero((graph.x != 0).cpu().numpy())

    def __call__(self, generator: np.random.Generator) -> Graph:
        graph = self.graph
        if any(self._noise.edge_noise):
            graph = self._flip_edges(graph, generator)
        if any(self._noise.feature_noise):
            graph = self._flip_features(graph, generator)
        return graph

    def _flip_edges(self, graph: Graph, generator: np.random.Generator) -> Graph:
        p_plus, p_minus = self._noise.edge_noise
        n, device = graph.num_nodes, graph.x.device
        kept = (generator.random(len(self._pairs)) >= p_minus)[self._pair_of_edge] | self._loops
        graph = graph.keep_edges(torch.from_numpy(np.flatnonzero(kept)).to(device))
        if not p_plus or not n:
            return graph
        hits = bernoulli_positions(n * n, p_plus, generator)
        hits = hits[hits // n < hits % n if self._noise.undirected else hits // n != hits % n]
        added = torch.from_numpy(np.stack(np.divmod(_without(hits, self._pairs), n))).to(device)
        parts = [graph.edge_index, added, added.flip(0)] if self._noise.undirected else [graph.edge_index, added]
        return replace(graph, edge_index=torch.cat(parts, dim=1)).sort_edges()

    def _flip_features(self, graph: Graph, generator: np.random.Generator) -> Graph:
        p_plus, p_minus = self._noise.feature_noise
        kept = self._ones[generator.random(len(self._ones)) >= p_minus]
        added = _without(bernoulli_positions(graph.x.numel(), p_plus, generator), self._ones)
        x = graph.x.new_zeros(graph.x.numel())
        x[torch.from_numpy(np.concatenate([kept, added])).to(x.device)] = 1
        return graph.with_nodes(x=x.view(graph.x.shape))


def bernoulli_positions(size: int, p: float, generator: np.random.Generator) -> np.ndarray:
    """Where ``size`` independent coins came up heads, in order. Geometric gaps make the cost that of the heads."""
    found, last = [np.empty(0, dtype=np.int64)], -1
    while p and last < size - 1:
        gaps = generator.geometric(p, int((size - last) * p * 1.05) + 16)
        found.append(last + np.minimum(gaps, size + 1).cumsum())
        last = int(found[-1][-1])
    positions = np.concatenate(found)
    return positions[positions < size]


def _without(values: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    if not len(ordered):
        return values
    return values[ordered[np.searchsorted(ordered, values).clip(max=len(ordered) - 1)] != values]


def _checked(name: str, flips: Sequence[float]) -> Flips:
    try:
        p_plus, p_minus = (float(p) for p in flips)
    except (TypeError, ValueError):
        raise GraphTrustError(f"{name} must be a pair (p+, p-) such as (0, 0.4), not {flips!r}.") from None
    require(
        p_plus >= 0 and p_minus >= 0 and p_plus + p_minus < 1,
        f"{name} must be two probabilities that add up to less than 1, not {flips!r}.",
    )
    return p_plus, p_minus
