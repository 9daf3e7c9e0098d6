"""What the readers of named sets share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch_geometric.data import Data

from lightning_graphtrust.core.memory import require_memory
from lightning_graphtrust.data.cleaning import Notes, clean_edges, occurred
from lightning_graphtrust.errors import GraphTrustError

_ADVICE = "Use a smaller set, or a machine with more memory."


@dataclass(frozen=True)
class NamedGraph:
    """A graph as read, with the names of its classes where known, and what was dropped or merged."""

    data: Data
    class_names: list[str] | None = None
    notes: Notes = field(default_factory=dict)


@contextmanager
def parsing(path: Path, kind: str) -> Iterator[Path]:
    """Whatever goes wrong inside is blamed on ``path``: the parsers of these formats raise errors of every type."""
    try:
        yield path
    except (GraphTrustError, MemoryError):
        raise
    except PermissionError:
        raise GraphTrustError(f"{path} may not be read. Check its permissions.") from None
    except Exception as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) and " " not in str(error) else str(error).strip()
        raise GraphTrustError(f"{path} is not {kind} ({cause}). Delete it and fetch it again.") from None


def expect(condition: object, problem: str) -> None:
    """Inside ``parsing``, state what the file must satisfy."""
    if not condition:
        raise ValueError(problem)


def zero_features(num_nodes: int, width: int) -> Tensor:
    require_memory(4 * num_nodes * width, f"A matrix of {num_nodes:,} x {width:,} features", _ADVICE)
    return torch.zeros(num_nodes, width)


def bag_of_words(counts: Any) -> Tensor:
    """1 where a sparse matrix is positive, without a dense copy in between."""
    entries = sparse.coo_array(counts)
    rows, columns = (torch.from_numpy(index[entries.data > 0].astype(np.int64)) for index in entries.coords)
    x = zero_features(*entries.shape)
    x[rows, columns] = 1.0
    return x


def rows_of(wanted: Any, ids: Any) -> np.ndarray:
    """The position in ``ids`` of each wanted id, inside ``parsing``."""
    import pandas as pd

    wanted = np.asarray(wanted)
    rows = pd.Index(ids).get_indexer(wanted.ravel())
    if (rows < 0).any():
        raise ValueError(f"it names the node {wanted.ravel()[rows.argmin()]}, which the node file does not list")
    return np.asarray(rows).reshape(wanted.shape)


def unique_ids(column: Any) -> np.ndarray:
    """A pandas column of ids, inside ``parsing``."""
    expect(not column.isna().any(), "a row has no id")
    if not column.is_unique:
        raise ValueError(f"it lists the node {column[column.duplicated()].iloc[0]} twice")
    return np.asarray(column)


def simple_edges(source: Any, target: Any, num_nodes: int, *, directed: bool = False) -> tuple[Tensor, Notes]:
    """``clean_edges`` for row numbers that come straight from a file, inside ``parsing``."""
    require_memory(16 * len(source), f"A list of {len(source):,} edges", _ADVICE)
    index = np.stack([source, target], dtype=np.int64)
    expect(not index.size or 0 <= index.min() <= index.max() < num_nodes, f"an edge leaves its {num_nodes:,} nodes")
    cleaned = clean_edges(index, num_nodes, directed=directed)
    return cleaned.edge_index, occurred(cleaned.notes)
