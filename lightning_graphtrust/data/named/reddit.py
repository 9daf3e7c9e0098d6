"""The Reddit posts of Hamilton, Ying and Leskovec (2017), in the layout that DGL distributes.

A tenth of each class, with the edges among those posts and their standard split, has the sizes that Igamberdiev and
Habernal report.
"""

import zipfile
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch_geometric.data import Data

from lightning_graphtrust.core.hashing import hash_ids
from lightning_graphtrust.core.memory import require_memory
from lightning_graphtrust.data.named.common import NamedGraph, expect, parsing, simple_edges
from lightning_graphtrust.data.named.selection import places_in_class
from lightning_graphtrust.data.splits import MASKS

_SHARE = 0.1

Tenth = Literal["stratified", "hashed"]


def read_reddit(folder: Path, tenth: Tenth | None, seed: int) -> NamedGraph:
    """All posts, or the subgraph induced by a tenth of them. Ids are row numbers of the whole graph."""
    with parsing(folder / "reddit_data.npz", "Reddit's node file") as path:
        _require_room(path)
        with np.load(path, allow_pickle=False) as arrays:
            x, y, parts = (torch.from_numpy(arrays[name]) for name in ("feature", "label", "node_types"))
        n = len(y)
        expect(len(x) == len(parts) == n, "its arrays disagree on the number of nodes")
    kept = torch.ones(n, dtype=torch.bool) if tenth is None else _tenth(y.long(), tenth, seed)
    x = (x if tenth is None else x[kept]).float()
    with parsing(folder / "reddit_graph.npz", "Reddit's adjacency matrix") as path:
        edge_index, notes = simple_edges(*_edges_among(path, kept.numpy()), len(x))
    if tenth is not None:
        notes["nodes outside the tenth dropped"] = n - len(x)
    masks = {name: parts[kept] == code for code, name in enumerate(MASKS, start=1)}
    data = Data(x=x, edge_index=edge_index, y=y[kept].long(), node_id=kept.nonzero().view(-1), **masks)
    return NamedGraph(data, notes=notes)


def _tenth(y: Tensor, tenth: Tenth, seed: int) -> Tensor:
    ids = [str(row) for row in range(len(y))]
    if tenth == "hashed":
        return torch.from_numpy(hash_ids(ids, seed, "sample") / 2.0**64 < _SHARE)
    return places_in_class(ids, y, seed, "sample") < (y.bincount().double() * _SHARE).round()[y]


def _edges_among(path: Path, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    _require_room(path)
    adjacency = sparse.load_npz(path).tocoo(copy=False)
    expect(adjacency.shape == (len(kept),) * 2, f"its shape is {adjacency.shape}, but there are {len(kept)} nodes")
    if kept.all():
        return adjacency.row, adjacency.col
    inside, position = kept[adjacency.row] & kept[adjacency.col], kept.cumsum() - 1
    return position[adjacency.row[inside]], position[adjacency.col[inside]]


def _require_room(path: Path) -> None:
    """For the arrays, and half as much again for masks and conversions."""
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    require_memory(1.5 * size, f"Unpacking {path.name}", "Use a machine with more memory.")
