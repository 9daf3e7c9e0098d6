"""The Planetoid files of Yang, Cohen and Salakhutdinov (2016)."""

import collections
import io
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch_geometric.data import Data
from torch_geometric.utils import index_to_mask

from lightning_graphtrust.core.text import decode
from lightning_graphtrust.data.named.common import NamedGraph, parsing, simple_edges, zero_features
from lightning_graphtrust.errors import GraphTrustError

_VALIDATION_NODES = 500


class _ArraysOnly(pickle.Unpickler):
    """The files are Python 2 pickles. Rebuild arrays and containers, and nothing that could run code."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            "_reconstruct": np.empty(0).__reduce__()[0],
            "csr_matrix": sparse.csr_matrix,
            "defaultdict": collections.defaultdict,
            "dtype": np.dtype,
            "list": list,
            "ndarray": np.ndarray,
        }
        if name not in allowed:
            raise pickle.UnpicklingError(f"it refers to {module}.{name}")
        return allowed[name]


def read_planetoid(folder: Path, name: str) -> NamedGraph:
    """The graph with the public split. Nothing is written."""

    def read(part: str) -> Any:
        with parsing(folder / f"ind.{name}.{part}", "a Planetoid file") as path:
            if part == "test.index":
                return torch.tensor([int(row) for row in decode(path.read_bytes(), path).text.split()])
            value = _ArraysOnly(io.BytesIO(path.read_bytes()), encoding="latin1").load()
            if part == "graph":
                return np.array([(source, target) for source, targets in value.items() for target in targets]).T
            if sparse.issparse(value):
                value.check_format(full_check=True)  # SciPy's compiled code trusts the indices.
            return torch.from_numpy(value.toarray() if sparse.issparse(value) else value).float()

    known_x, known_y, test, test_x, test_y = map(read, ("allx", "ally", "test.index", "tx", "ty"))
    if not (
        len(test) == len(test.unique()) == len(test_x) == len(test_y) and test.min() >= len(known_x) == len(known_y)
    ):
        raise GraphTrustError(f"The files in {folder} do not agree on the number of nodes. Fetch them again.")
    n, num_train = int(test.max()) + 1, len(read("y"))
    x = zero_features(n, known_x.size(1))
    x[: len(known_x)], x[test] = known_x, test_x
    # CiteSeer cites 15 papers that have no row in any file. They get no features and no label.
    y = torch.full((n,), -1)
    y[: len(known_y)], y[test] = known_y.argmax(1), test_y.argmax(1)
    with parsing(folder / f"ind.{name}.graph", "a Planetoid file"):
        source, target = read("graph")
        edge_index, notes = simple_edges(source, target, n)
    rows = torch.arange(n)
    data = Data(
        x=x,
        edge_index=edge_index,
        y=y,
        train_mask=rows < num_train,
        val_mask=(rows >= num_train) & (rows < num_train + _VALIDATION_NODES),
        test_mask=index_to_mask(test, n),
    )
    return NamedGraph(data, notes=notes)
