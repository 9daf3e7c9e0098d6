"""Graphs stored as NumPy archives. Their arrays of Python objects, which are pickles, are never opened."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch_geometric.data import Data

from lightning_graphtrust.data.named.common import NamedGraph, bag_of_words, expect, parsing, simple_edges
from lightning_graphtrust.data.splits import MASKS

TOLOKERS_SPLITS = 10


def read_attributed(path: Path) -> NamedGraph:
    """The format of Bojchevski and Günnemann (2018): adjacency and word counts as CSR matrices, and labels."""
    with parsing(path, "an attributed graph in NumPy's format"), np.load(path, allow_pickle=False) as arrays:
        adjacency, words, labels = _csr(arrays, "adj").tocoo(), _csr(arrays, "attr"), arrays["labels"]
        n = len(labels)
        expect(adjacency.shape == (n, n) and words.shape[0] == n, "its arrays disagree on the number of nodes")
        edge_index, notes = simple_edges(adjacency.row, adjacency.col, n)
        data = Data(x=bag_of_words(words), edge_index=edge_index, y=torch.from_numpy(labels).long())
        return NamedGraph(data, _class_names(arrays), notes)


def read_tolokers(path: Path, split_index: int) -> NamedGraph:
    """The format of Platonov et al. (2023), with one of its ten splits."""
    with parsing(path, "the Tolokers graph"), np.load(path, allow_pickle=False) as arrays:
        x, y = torch.from_numpy(arrays["node_features"]).float(), torch.from_numpy(arrays["node_labels"]).long()
        source, target = arrays["edges"].T
        edge_index, notes = simple_edges(source, target, len(x))
        masks = {name: torch.from_numpy(arrays[f"{name}s"][split_index]) for name in MASKS}
        return NamedGraph(Data(x=x, edge_index=edge_index, y=y, **masks), ["not_banned", "banned"], notes)


def _csr(arrays: Any, prefix: str) -> Any:
    parts = tuple(arrays[f"{prefix}_{part}"] for part in ("data", "indices", "indptr"))
    matrix = sparse.csr_array(parts, shape=tuple(arrays[f"{prefix}_shape"]))
    matrix.check_format(full_check=True)  # SciPy's compiled code trusts the indices.
    return matrix


def _class_names(arrays: Any) -> list[str] | None:
    try:
        return [str(name).rpartition("/")[2] for name in arrays["class_names"]]
    except (KeyError, ValueError):  # Absent, or pickled.
        return None
