"""A ridge model that learns a graph model's answers, and reads one node's features alone."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from lightning_graphtrust.certify.votes import serving
from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.predictor import Predictor
from lightning_graphtrust.errors import require

_DENSE = 0.25  # With more non-zero features than this, or negative ones, they are measurements and not word counts.
_UNITS = 1024
_MOST_ROWS = 20_000  # Of measurements, in the fit and in one product.


@dataclass(frozen=True, eq=False)
class Student:
    """Word counts become TF-IDF rows of unit length. Measurements are standardised, and widened by random ReLU units.

    All statistics are those of the graph that it learnt from, so a row's scores depend on that row alone.

    Attributes:
        scale: Each column's inverse document frequency, or its inverse deviation.
        centre: Each column's mean. None for word counts, as is ``projection``.
        projection: The random units' weights, with their biases as the last row.
        weight: ``[inputs + 1, classes]``, with the bias as the last row.

    >>> x = torch.eye(8)[:4]
    >>> Student.fit(x, torch.eye(2)[[0, 1, 1, 0]])(x).argmax(1)
    tensor([0, 1, 1, 0])
    """

    scale: Tensor
    weight: Tensor
    centre: Tensor | None = None
    projection: Tensor | None = None

    @classmethod
    def distil(cls, teacher: Predictor, graph: Graph) -> Student:
        """Learn the teacher's probabilities on every node of ``graph``, and the label where it is a training node."""
        with serving(teacher, graph) as served:
            targets = teacher(served.copy()).float().softmax(1).cpu()
        require(targets.isfinite().all(), "The model's scores hold NaN, so it has nothing to teach.")
        if "train_mask" in graph.nodes:
            known = teacher.task.labelled(graph, "train").cpu()
            if "test_mask" in graph.nodes:
                known &= ~graph.mask("test_mask").cpu()
            targets[known] = functional.one_hot(teacher.task.targets(graph).cpu()[known], targets.size(1)).float()
        rows = graph.predicted.nonzero().view(-1)
        return cls.fit(graph.x.index_select(0, rows), targets[rows.cpu()])

    @classmethod
    def fit(cls, x: Tensor, targets: Tensor) -> Student:
        """Regress ``[rows, classes]`` targets on dense or sparse features."""
        from sklearn.linear_model import Ridge  # Slow to import.

        rows, generator = _matrix(x), torch.Generator().manual_seed(0)
        count, width = rows.shape
        require(np.isfinite(rows.data).all(), "The features hold NaN or infinite values. Fill them in.")
        if rows.nnz <= _DENSE * count * width and (x.is_sparse or (rows.data >= 0).all()):
            frequency = np.bincount(rows.indices, minlength=width)
            blank = cls(torch.from_numpy(np.log((1 + count) / (1 + frequency)) + 1), torch.empty(0))
            ridge = Ridge(1.0, fit_intercept=False, solver="sparse_cg", tol=1e-4)
        else:
            chosen = torch.randperm(count, generator=generator)[:_MOST_ROWS].sort().values
            rows, targets = rows[chosen.numpy()], targets[chosen]
            values = torch.from_numpy(rows.toarray())
            deviation = values.std(0, correction=0)
            projection = torch.randn(width + 1, _UNITS, generator=generator, dtype=torch.float64)
            blank = cls(torch.where(deviation > 0, 1 / deviation, 0), torch.empty(0), values.mean(0), projection)
            ridge = Ridge(1.0, fit_intercept=False, solver="cholesky")
        weight = ridge.fit(blank._inputs(rows), targets.double().numpy()).coef_.T
        return cls(blank.scale, torch.from_numpy(weight).contiguous(), blank.centre, blank.projection)

    def __call__(self, x: Tensor) -> Tensor:
        """``[rows, classes]`` scores in float64, on the CPU. They are near the probabilities, but not such."""
        rows = _matrix(x)
        require(
            rows.shape[1] == len(self.scale),
            f"The student learnt from {len(self.scale)} features, but this graph has {rows.shape[1]}.",
        )
        parts = (rows[start : start + _MOST_ROWS] for start in range(0, max(1, rows.shape[0]), _MOST_ROWS))
        with np.errstate(all="ignore"):  # An attacker's node may hold anything, and still has one vote.
            scores = np.concatenate([self._inputs(part) @ self.weight.numpy() for part in parts])
        return torch.from_numpy(scores).nan_to_num().clamp(-1e6, 1e6)

    def tensors(self) -> dict[str, Any]:
        """What ``Student(**tensors)`` needs."""
        return {each.name: value for each in fields(self) if (value := getattr(self, each.name)) is not None}

    def _inputs(self, rows: sparse.csr_array) -> Any:
        scale, ones = self.scale.numpy(), np.ones((rows.shape[0], 1))
        if self.centre is None or self.projection is None:
            rows = rows @ sparse.diags_array(scale)
            lengths = np.sqrt(rows.power(2).sum(1))
            return sparse.hstack([sparse.diags_array(1 / np.where(lengths > 0, lengths, 1)) @ rows, ones], "csr")
        values = (rows.toarray() - self.centre.numpy()) * scale / math.sqrt(len(scale))
        units = np.maximum(np.hstack([values, ones]) @ self.projection.numpy(), 0) / math.sqrt(_UNITS)
        return np.hstack([values, units, ones])


def _matrix(x: Tensor) -> sparse.csr_array:
    x = x.detach().cpu()
    entries = (x if x.is_sparse else x.reshape(len(x), -1).to_sparse()).coalesce()
    return sparse.csr_array((entries.values().double().numpy(), entries.indices().numpy()), shape=entries.shape)
