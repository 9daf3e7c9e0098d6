"""The university networks of Traud, Mucha and Porter (2012), as MATLAB files."""

from pathlib import Path

import numpy as np
import torch
from scipy import sparse
from torch_geometric.data import Data

from lightning_graphtrust.core.hashing import hash_ids
from lightning_graphtrust.data.named.common import Reading, bag_of_words, expect, parsing, simple_edges
from lightning_graphtrust.data.sources import Source

_URL = "https://github.com/CUAI/Non-Homophily-Large-Scale/raw/master/data/facebook100"
_COLUMNS = ("status", "gender", "major", "minor", "dormitory", "year", "high_school")
_HASHED_WIDTH = 1024


def _source(name: str, sha256: str | None = None, upstream: str | None = None) -> Source:
    return Source(f"facebook100/{name.lower()}/raw", ("data.mat",), (f"{_URL}/{upstream or name}.mat",), sha256)


SOURCES = {
    "Reed98": _source("Reed98", "d12ec74dc8c6e237385975b976c3709555a83629a1260be693fb688e3446070e"),
    "Amherst41": _source("Amherst41"),
    "JohnsHopkins55": _source("JohnsHopkins55", upstream="Johns%20Hopkins55"),
    "Cornell5": _source("Cornell5", "d9ff76ae34e855cb77b0779a3a320f7f73f848901cb13352e2734c17804c4aec"),
    "Penn94": _source("Penn94"),
}


def read_facebook100(path: Path, hashed: bool) -> Reading:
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
    return Reading(Data(x=x, edge_index=edge_index, y=y), ["gender_1", "gender_2"], notes)
