"""Re-identification: someone who holds the original graphs looks for the one behind each released row."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from lightning_graphtrust.embed.release import Release

_BITS = 40  # Densities of equal graphs agree to about this many, whatever the order of their nodes.


@dataclass(frozen=True)
class Reidentification:
    """The share of rows whose graph is the attacker's first guess. A tie among r graphs counts 1/r.

    Attributes:
        clean: By the nearest densities, had there been no noise.
        plain: By the nearest densities.
        informed: By the nearest densities in units of σ, among the graphs with the same number of nodes.
        node_count: By a random guess among the graphs with the same number of nodes.

    Example:
        >>> import networkx as nx
        >>> from lightning_graphtrust.embed import HomomorphismDensities
        >>> graphs, embedding = [nx.path_graph(4), nx.cycle_graph(4)], HomomorphismDensities()
        >>> embedding.attack(graphs, embedding.release(graphs, epsilon=1.0)).node_count
        0.5
    """

    clean: float
    plain: float
    informed: float
    node_count: float

    @property
    def statement(self) -> str:
        return (
            f"Someone who holds the graphs can match {self.informed:.1%} of the rows to theirs, and "
            f"{self.node_count:.1%} by the number of nodes alone. These figures read the clean graphs, so ε does not "
            "cover them."
        )

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"statement": self.statement}


def reidentify(clean: np.ndarray, release: Release) -> Reidentification:
    """``clean`` holds the true densities of the released graphs, in the same order."""
    noisy, sizes = release.embeddings[:, :-1], release.embeddings[:, -1]
    mantissa, exponent = np.frexp(clean)
    clean = np.ldexp(np.round(mantissa * 2**_BITS), exponent - _BITS)
    order = np.argsort(sizes, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(sizes[order])) + 1)
    informed = 0.0
    for rows in groups:
        unit = np.where(release.sigma[rows[0]] > 0, release.sigma[rows[0]], 1)
        informed += _matches(clean[rows] / unit, noisy[rows] / unit)
    scores = len(np.unique(clean, axis=0)), _matches(clean, noisy), informed, len(groups)
    return Reidentification(*(score / len(clean) for score in scores))


def _matches(clean: np.ndarray, noisy: np.ndarray) -> float:
    candidates, own, counts = np.unique(clean, axis=0, return_inverse=True, return_counts=True)
    nearest = KDTree(candidates).query(noisy)[1]
    return float(((nearest == own.ravel()) / counts[nearest]).sum())
