"""Homomorphism densities that are expressive and can be private (Indri, Drucks and Gärtner, ICLR 2026)."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
from typing_extensions import Self

from lightning_graphtrust.embed import counting
from lightning_graphtrust.embed.attacks import Reidentification, reidentify
from lightning_graphtrust.embed.batch import GraphBatch
from lightning_graphtrust.embed.convert import Wanted, as_batch, require_simple
from lightning_graphtrust.embed.patterns import CLASSES, SMALL_TREES, Pattern, as_pattern, sample_patterns
from lightning_graphtrust.embed.release import Release, add_noise, calibrate, require_releasable
from lightning_graphtrust.embed.transformer import GraphTransformer
from lightning_graphtrust.errors import require, require_choice, require_count


class HomomorphismDensities(GraphTransformer):
    """For each pattern with m nodes, the share of the nᵐ maps into a graph that keep every edge; then n itself.

    ``transform`` is exact and not private. ``release`` is private. Neither needs ``fit``, which never reads the data.

    Args:
        patterns: A class to sample from: trees, cycles, fans or treewidth. Or a list, which keeps its order, of
            graphs, lists of edges, or names: P (path), S (star), C (cycle), F (fan) or K (clique) and the number of
            nodes. By default, the four trees on two to four nodes.
        draws: How many patterns to sample. Those isomorphic to an earlier one are dropped.
        treewidth: The bound for the class treewidth. Counting takes up to n^(treewidth + 1) steps.
        max_nodes: The largest sampled pattern. Without a limit, each connected pattern of the class can be drawn.
        edge_weights: Refuse a weighted graph. With False, weights are ignored.
        seed: The seed of the patterns. It has no bearing on the noise.
        device: Where to compute, such as cuda.
        progress: Show a progress bar.

    Attributes:
        patterns_: The patterns that ``fit`` chose. Each has ``num_nodes``, ``edges`` and ``to_networkx()``.

    Example:
        >>> import networkx as nx
        >>> HomomorphismDensities(["P2", "C3"]).transform([nx.complete_graph(4)])
        array([[0.75 , 0.375, 4.   ]])
    """

    def __init__(
        self,
        patterns: str | Sequence[Any] | None = None,
        *,
        draws: int = 10,
        treewidth: int = 2,
        max_nodes: int | None = None,
        edge_weights: bool = True,
        seed: int = 0,
        device: str | torch.device = "cpu",
        progress: bool = False,
    ) -> None:
        self.patterns = patterns
        self.draws = draws
        self.treewidth = treewidth
        self.max_nodes = max_nodes
        self.edge_weights = edge_weights
        self.seed = seed
        self.device = device
        self.progress = progress

    def fit(self, X: Any = None, y: Any = None) -> Self:
        """Choose the patterns. ``X`` and ``y`` are ignored."""
        self.patterns_ = self._choose()
        return self

    def transform(self, X: Any) -> np.ndarray:
        """``[graphs, patterns + 1]``, for PyG, NetworkX or SciPy graphs ``X``: a list, a Batch or one graph."""
        batch = self._read(X)
        return np.column_stack([self._count(batch, self._patterns), batch.sizes])

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Such as ``hom2[C4]``, with the pattern's position, then ``num_nodes``."""
        names = (f"hom{number}[{pattern.name}]" for number, pattern in enumerate(self._patterns))
        return np.array([*names, "num_nodes"], dtype=object)

    def release(
        self,
        graphs: Any,
        epsilon: float,
        delta: float = 1e-6,
        *,
        max_degree: int | None = None,
        mechanism: Literal["analytic", "tcdp"] = "analytic",
    ) -> Release:
        """The embeddings under edge-level (ε, δ)-differential privacy. Each call spends ε again: store the result.

        Args:
            graphs: As for ``transform``.
            epsilon: The budget.
            delta: The probability with which it may be exceeded.
            max_degree: A public bound on all degrees, which lowers the noise. Never take it from the graphs.
            mechanism: analytic scales the noise to each pattern's own sensitivity. tcdp is the paper's calibration,
                with one larger σ for all patterns.
        """
        patterns = self._patterns
        report = calibrate(patterns, epsilon, delta, max_degree, mechanism)
        batch = self._read(graphs)
        require_releasable(batch, max_degree)
        return add_noise(self._count(batch, patterns), batch.sizes, patterns, report)

    def attack(self, graphs: Any, release: Release) -> Reidentification:
        """How well the rows of a release can be matched to its graphs. The result is not private.

        Args:
            graphs: The original graphs, in the order of the release.
            release: What ``release`` gave for them.
        """
        batch = self._read(graphs)
        require(
            np.array_equal(batch.sizes, release.embeddings[:, -1]),
            "These are not the graphs of this release. Give the same graphs in the same order.",
        )
        return reidentify(self._count(batch, release.patterns), release)

    def rescale(self, embeddings: np.ndarray) -> np.ndarray:
        """asinh(t · nᵐ⁻¹), about the logarithm of the count per node, then n. Raw densities span too many magnitudes.

        It reads only its argument, so a private release stays private.
        """
        steps = np.array([pattern.num_nodes - 1 for pattern in self._patterns])
        embeddings = np.asarray(embeddings, dtype=float)
        require(embeddings.shape[1:] == (len(steps) + 1,), f"Expected rows of {len(steps)} densities and a node count.")
        values, sizes = embeddings[:, :-1], embeddings[:, -1:]
        with np.errstate(divide="ignore"):
            log = np.log(abs(values)) + steps * np.log(sizes)  # The product itself can overflow.
        return np.hstack([np.sign(values) * np.logaddexp(log, np.logaddexp(2 * log, 0) / 2), sizes])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags

    @property
    def _patterns(self) -> list[Pattern]:
        return self.patterns_ if hasattr(self, "patterns_") else self._choose()

    def _choose(self) -> list[Pattern]:
        if not isinstance(self.patterns, str):
            listed = SMALL_TREES if self.patterns is None else self.patterns
            require(isinstance(listed, Sequence) and listed, "patterns must be a class, or a list of one or more.")
            return [as_pattern(value, position) for position, value in enumerate(listed)]
        require_choice("patterns, unless it is a list,", self.patterns, CLASSES)
        for name, least in (("draws", 1), ("treewidth", 1), ("seed", 0)):
            require_count(name, getattr(self, name), least)
        if self.max_nodes is not None:
            require_count("max_nodes", self.max_nodes, 2)
        return sample_patterns(self.patterns, self.draws, self.treewidth, self.max_nodes, self.seed)

    def _count(self, batch: GraphBatch, patterns: Sequence[Pattern]) -> np.ndarray:
        require_simple(batch)
        return counting.densities(batch, patterns, self._device(), self.progress)

    def _read(self, graphs: Any) -> GraphBatch:
        return as_batch(graphs, Wanted(self.edge_weights))

    def _describe(self, settings: dict[str, Any]) -> dict[str, Any]:
        patterns = [pattern.to_dict() for pattern in self._patterns]
        sampled = isinstance(settings.pop("patterns"), str)
        plain = {name: np.asarray(value).tolist() for name, value in settings.items()}
        return {"settings": {"patterns": self.patterns if sampled else patterns, **plain}, "patterns": patterns}

    def _restore(self, stored: dict[str, Any]) -> Self:
        self.patterns_ = [as_pattern(value, position) for position, value in enumerate(stored["patterns"])]
        return self
