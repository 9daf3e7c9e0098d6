"""The university networks of Traud, Mucha and Porter (2012), as MATLAB files."""

from pathlib import Path

import numpy as np
import torch
from scipy import sparse
from torch_geometric.data import Data

from lightning_graphtrust.core.hashing import hash_ids
from lightning_graphtrust.data.named.common import NamedGraph, bag_of_words, expect, parsing, simple_edges

_COLUMNS = ("status", "gender", "major", "minor", "dormitory", "year", "high_school")
_HASHED_WIDTH = 1024


def read_facebook100(path: Path, hashed: bool) -> NamedGraph:
    """Gender is the label. Each other attribute gets a column per value that occurs, or all share hashed columns."""
    from scipy.io import loadmat

    with parsing(path, "a Facebook100 file"):
        arrays = loadmat(path)
        adjacency, codes = sparse.coo_array(arrays["A"]), arrays["local_info"].astype(np.int64)
        n = adjacency.shape[0]
        expect(codes.shape == (n, len(_COLUMNS)), f"local_info is not {n} rows of {len(_COLUMNS)} attributes")
        attributes = dict(zip(_COLUMNS, codes.T, strict=True))
        y = torch.from_numpy(attributes.pop("gender") - 1)  # 0 stands for a missing value.
        edge_index, notes = simple_edges(adjacency.row, adjacency.col, n)
    columns, width = [], _HASHED_WIDTH if hashed else 0
    for name, column in attributes.items():
        values, positions = np.unique(column, return_inverse=True)
        if hashed:
            places = hash_ids((f"{name}={value}" for value in values), 0, "category") % _HASHED_WIDTH
            columns.append(places.astype(np.int64)[positions])
        else:
            columns.append(width + positions)
            width += len(values)
    rows = np.tile(np.arange(n), len(columns))
    x = bag_of_words(sparse.coo_array((np.ones(len(rows)), (rows, np.concatenate(columns))), shape=(n, width)))
    return NamedGraph(Data(x=x, edge_index=edge_index, y=y), ["gender_1", "gender_2"], notes)
