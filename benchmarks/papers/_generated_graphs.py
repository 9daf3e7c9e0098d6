"""Two generated tasks for the embeddings."""

import numpy as np
import torch
from torch_geometric.data import Data


def block_models(per_class: int = 100, size: int = 200) -> list[Data]:
    """Two equal blocks with edge probabilities 0.5 ± a gap, which is the class. Every class has the same degrees."""
    random, same_block = np.random.default_rng(0), np.equal.outer(*[np.arange(size) % 2] * 2)
    return [
        _graph(_random_matrix(random, np.where(same_block, 0.5 + gap, 0.5 - gap)), y=torch.tensor([label]))
        for label, gap in enumerate((0.08, 0.16, 0.24, 0.32))
        for _ in range(per_class)
    ]


def band_pass(count: int = 1000) -> list[Data]:
    """Random graphs of mean degree 6 with one noisy signal, whose band of the spectrum is the class.

    The bands are 0.1 to 0.4 and its mirror image, so the graph alone tells nothing, and nor does the signal alone.
    """
    random, graphs = np.random.default_rng(0), []
    for number in range(count):
        size, label = int(random.integers(50, 100)), number % 2
        matrix = _random_matrix(random, np.full((size, size), 6 / size))
        scale = np.maximum(matrix.sum(1), 1) ** -0.5
        values, vectors = np.linalg.eigh(scale[:, None] * matrix * scale)
        inside = abs(values - (0.25 if label else -0.25)) < 0.15
        signal = vectors @ (inside * random.normal(size=size))
        x = torch.tensor(signal / signal.std() + random.normal(size=size), dtype=torch.float32)[:, None]
        split = "train" if number < 0.6 * count else "val" if number < 0.7 * count else "test"
        graphs.append(_graph(matrix, x=x, y=torch.tensor([label]), split=split))
    return graphs


def _random_matrix(random: np.random.Generator, probabilities: np.ndarray) -> np.ndarray:
    upper = np.triu(random.random(probabilities.shape) < probabilities, 1)
    return upper | upper.T


def _graph(matrix: np.ndarray, **attributes: object) -> Data:
    return Data(edge_index=torch.tensor(np.stack(matrix.nonzero())), num_nodes=len(matrix), **attributes)
