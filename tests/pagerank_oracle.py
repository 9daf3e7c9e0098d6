"""PageRank by dense inversion, and worst cases by trying every graph."""

from itertools import combinations, product

import numpy as np
import torch


def arrays(folder, name):
    with np.load(folder / f"cert_{name}.npz") as file:
        return {
            key: torch.from_numpy(value) if value.ndim and value.dtype.kind != "U" else value.tolist()
            for key, value in file.items()
        }


def adjacency(edge_index, n):
    matrix = np.zeros((n, n), bool)
    matrix[tuple(np.asarray(edge_index))] = True
    return matrix


def pagerank(matrix, damping=0.85):
    """Also for a stack of adjacency matrices."""
    eye = np.eye(matrix.shape[-1])
    matrix = matrix + eye * ~matrix.any(-1, keepdims=True)
    return (1 - damping) * np.linalg.inv(eye - damping * matrix / matrix.sum(-1, keepdims=True))


def admissible(clean, fragile, budget):
    choices = [
        [
            row ^ np.isin(np.arange(len(row)), flips)
            for count in range(limit + 1)
            for flips in combinations(np.flatnonzero(allowed), count)
        ]
        for row, allowed, limit in zip(clean, fragile, np.broadcast_to(budget, len(clean)), strict=True)
    ]
    return np.array(list(product(*choices)))


def margins_on(graphs, logits, classes, damping=0.85):
    """[graphs, nodes, classes], infinite in each node's own class."""
    scores = pagerank(graphs, damping) @ np.asarray(logits, float)
    own = np.eye(scores.shape[-1], dtype=bool)[classes]
    return np.where(own, np.inf, (scores * own).sum(-1, keepdims=True) - scores)


def worst_margins(clean, graphs, logits, damping=0.85):
    classes = (pagerank(clean, damping) @ np.asarray(logits, float)).argmax(1)
    return margins_on(graphs, logits, classes, damping).min((0, 2))
