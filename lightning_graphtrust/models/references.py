"""What a model's score has to beat: a constant answer, and a model that reads no edges."""

import warnings

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from lightning_graphtrust.core.graph import Graph
from lightning_graphtrust.core.task import Task

_MOST_ROWS = 20_000


def reference_scores(task: Task, test: Graph, training: Graph | None) -> dict[str, float]:
    """The task's main metric on the test rows, for ``constant`` and, if ``training`` is given, for ``edge_free``.

    The constant is the best one for the test rows themselves, so it reads no training data.

    Args:
        task: What is predicted.
        test: The graph, or the collection, that is tested.
        training: The one that holds the training rows. None under privacy, where no second model may see them.

    >>> labels = {"y": torch.tensor([0, 1, 1, 1]), "test_mask": torch.ones(4, dtype=torch.bool)}
    >>> reference_scores(Task("node", "binary", 2), Graph(torch.zeros(2, 0), {"x": torch.ones(4, 1), **labels}), None)
    {'constant': 0.75}
    """
    tested = task.labelled(test, "test").cpu()
    if not tested.any():
        return {}
    targets = task.targets(test).cpu()[tested]
    chance = {"r2": 0.0, "auroc": 0.5}
    scores = {"constant": chance.get(task.main_metric, 0.0)}
    if task.main_metric not in chance:
        scores["constant"] = int(targets.bincount().max()) / len(targets)
    if training is None or task.level == "edge":
        return scores
    rows = task.labelled(training, "train").cpu().nonzero().view(-1)
    rows = rows[:: -(-len(rows) // _MOST_ROWS) or 1]
    known = task.targets(training).cpu()[rows]
    if len(known.unique()) > 1:
        guesses = _linear_model(task, _features(training, task, rows), known, _features(test, task, tested.nonzero()))
        if (found := task.metrics(guesses, targets).get(task.main_metric)) is not None:
            scores["edge_free"] = float(found)
    return scores


def _features(graph: Graph, task: Task, rows: Tensor) -> sparse.csr_array:
    """Those of the nodes, or each graph's mean."""
    x = graph.x.detach().cpu().float()
    if task.level == "graph":
        x, owners = x.to_dense(), graph.units.cpu()
        x = x.new_zeros(task.num_rows(graph), x.size(1)).index_add(0, owners, x) / owners.bincount()[:, None]
    x = x.index_select(0, rows.view(-1)).to_sparse().coalesce()
    return sparse.csr_array((x.values().numpy(), tuple(x.indices().int().numpy())), shape=x.shape)


def _linear_model(task: Task, x: sparse.csr_array, y: Tensor, tested: sparse.csr_array) -> Tensor:
    """The scores of logistic regression, or of ridge regression for values and several labels."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression, Ridge
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import MaxAbsScaler, StandardScaler

    is_dense = x.nnz > x.shape[0] * x.shape[1] / 4
    inputs, tested_inputs = (each.toarray() if is_dense else each for each in (x, tested))
    scaler = StandardScaler() if is_dense else MaxAbsScaler()
    model = make_pipeline(scaler, LogisticRegression(tol=1e-3) if task.classifies else Ridge())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        model.fit(inputs, y.numpy())
    if not task.classifies:
        return torch.from_numpy(model.predict(tested_inputs)).float().view(tested.shape[0], -1)
    shares = np.zeros((tested.shape[0], task.num_outputs), np.float32)
    shares[:, model.classes_] = model.predict_proba(tested_inputs)
    return torch.from_numpy(shares).clamp(min=1e-12).log()
