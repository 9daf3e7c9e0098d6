"""The two ridge regressions. Each starts from zero, so that its solution holds nothing of an earlier one."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

_WIDE_PENALTY, _NARROW_PENALTY = 2.0, 0.1
_STEPS, _TOLERANCE = 50, 1e-3


def solve_wide(
    x: Tensor, edge_index: Tensor, edge_weight: Tensor, links: Tensor, blocks: Tensor, targets: Tensor, counts: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Regress on ``[aX, bPX, cP²X, dL, ePL, 1]`` by conjugate gradients, without ever forming those features.

    X has rows of length one, P averages over a node and its neighbours, and L is the adjacency matrix with
    self-loops and rows of length one.

    Args:
        x: ``[nodes, features]``, dense or sparse.
        edge_index: Messages pass from its first row to its second.
        edge_weight: ``[edges]``.
        links: Each node's column of L, or -1 for none.
        blocks: ``[5, outputs]``: a to e. Each output is a regression of its own.
        targets: ``[nodes, outputs]``.
        counts: ``[nodes]``: how much each node counts in the loss.

    Returns:
        The weights ``[features, 3, outputs]`` and ``[columns of L, 2, outputs]``, times a to e, and the bias.
    """
    (n, width), outputs, (source, target) = x.shape, targets.size(1), edge_index.numpy()
    adjacency = sparse.csr_array((edge_weight.numpy(), (target, source)), shape=(n, n))
    adjacency = adjacency + sparse.eye_array(n, dtype=np.float32)
    mean = _scaled(adjacency, adjacency.sum(1))
    linked = (links >= 0).nonzero().view(-1).numpy()
    columns = int(links.max()) + 1
    chosen = sparse.csr_array((np.ones(len(linked), np.float32), (linked, links.numpy()[linked])), shape=(n, columns))
    # Repeated edges count as separate entries of a row, as they do when the model is served.
    neighbours = _scaled(adjacency, np.sqrt(1 + np.bincount(target, edge_weight.numpy() ** 2, n))) @ chosen
    times_x, times_xt = _products(x)
    mean_t, neighbours_t = mean.T.tocsr(), neighbours.T.tocsr()
    a, b, c, d, e = blocks.numpy()
    weight = counts.numpy()[:, None]

    def parts(w: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return w[: 3 * width].reshape(width, 3 * outputs), w[3 * width : -1].reshape(columns, 2 * outputs), w[-1]

    def forward(w: np.ndarray) -> np.ndarray:
        of_features, of_links, bias = parts(w)
        own, near, far = np.split(times_x(of_features), 3, axis=1)
        own_links, near_links = np.split(neighbours @ of_links, 2, axis=1)
        return a * own + d * own_links + mean @ (b * near + e * near_links + mean @ (c * far)) + bias

    def backward(r: np.ndarray) -> np.ndarray:
        near = mean_t @ r
        of_features = times_xt(np.hstack([a * r, b * near, c * (mean_t @ near)]))
        of_links = neighbours_t @ np.hstack([d * r, e * near])
        return np.vstack([of_features.reshape(-1, outputs), of_links.reshape(-1, outputs), np.einsum("ij->j", r)])

    solution = _conjugate_gradients(
        lambda w: backward(weight * forward(w)) + np.float32(_WIDE_PENALTY) * w, backward(weight * targets.numpy())
    )
    of_features, of_links, bias = map(torch.from_numpy, parts(solution))
    return of_features.view(width, 3, outputs) * blocks[:3], of_links.view(columns, 2, outputs) * blocks[3:], bias


def solve_narrow(chunks: Iterable[tuple[Tensor, Tensor]]) -> Tensor:
    """The weights for rows that come in chunks of features and targets, by Cholesky's method."""
    gram = moments = torch.zeros((), dtype=torch.float64)
    for features, targets in chunks:
        gram, moments = gram + (features.T @ features).double(), moments + (features.T @ targets).double()
    # The second term outweighs the rounding of the products, which could make the matrix indefinite.
    gram = gram + torch.diag(_NARROW_PENALTY + 1e-6 * gram.diagonal())
    return torch.cholesky_solve(moments, torch.linalg.cholesky(gram)).float()


def _conjugate_gradients(apply: Callable[[np.ndarray], np.ndarray], right: np.ndarray) -> np.ndarray:
    """Solves for all columns at once, since a sparse product costs little more for several. SciPy's takes one."""

    def dots(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->j", first, second)

    solution, residual, direction = np.zeros_like(right), right.copy(), right.copy()
    size = dots(residual, residual)
    goal = size * _TOLERANCE**2
    for _ in range(_STEPS):
        if not (active := size > goal).any():
            break
        image = apply(direction)
        step = np.divide(size, dots(direction, image), out=np.zeros_like(size), where=active)
        solution += step * direction
        residual -= step * image
        before, size = size, dots(residual, residual)
        direction *= np.divide(size, before, out=np.zeros_like(size), where=active)
        direction += residual
    return solution


def _products(x: Tensor) -> tuple[Callable[[np.ndarray], np.ndarray], ...]:
    """Multiplying by X with rows of length one, and by its transpose."""
    if x.is_sparse:
        matrix = _unit_rows(sparse.csr_array((x.values().numpy(), tuple(x.indices().numpy())), shape=tuple(x.shape)))
        return matrix.__matmul__, matrix.T.tocsr().__matmul__
    unit = torch.nn.functional.normalize(x, dim=1)  # Through torch, whose number of threads the caller has fixed.
    return lambda w: (unit @ torch.from_numpy(w)).numpy(), lambda r: (unit.T @ torch.from_numpy(r)).numpy()


def _unit_rows(matrix: sparse.csr_array) -> sparse.csr_array:
    return _scaled(matrix, np.sqrt(matrix.power(2).sum(1)))


def _scaled(matrix: sparse.csr_array, divisors: np.ndarray) -> sparse.csr_array:
    values = matrix.data / np.repeat(np.maximum(divisors, 1e-12), np.diff(matrix.indptr))
    return sparse.csr_array((values.astype(np.float32), matrix.indices, matrix.indptr), shape=matrix.shape)
