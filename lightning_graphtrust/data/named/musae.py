"""The Twitch and Facebook graphs of Rozemberczki, Allen and Sarkar (2021), from the authors' own files."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch_geometric.data import Data

from lightning_graphtrust.data.cleaning import occurred
from lightning_graphtrust.data.named.common import (
    NamedGraph,
    bag_of_words,
    expect,
    parsing,
    rows_of,
    simple_edges,
    unique_ids,
)

# Declared, because the languages share one vocabulary and some never use its last word.
_TWITCH_WIDTH = 3170
_FACEBOOK_WIDTH = 4714
_PAGE_TYPES = ["company", "government", "politician", "tvshow"]


def read_twitch(folder: Path, name: str) -> tuple[NamedGraph, np.ndarray]:
    """The graph, and each account's age in days."""
    language = name.removeprefix("Twitch-")
    reading, nodes = _read(folder / f"musae_{language}", "new_id", "mature", ["False", "True"], _TWITCH_WIDTH)
    with parsing(folder / f"musae_{language}_target.csv", "a MUSAE node table"):
        return NamedGraph(reading.data, ["not_mature", "mature"], reading.notes), nodes["days"].to_numpy(np.int64)


def read_facebook_pages(folder: Path) -> NamedGraph:
    return _read(folder / "musae_facebook", "id", "page_type", _PAGE_TYPES, _FACEBOOK_WIDTH)[0]


def _read(stem: Path, key: str, label: str, classes: list[str], width: int) -> tuple[NamedGraph, Any]:
    import pandas as pd

    with parsing(Path(f"{stem}_target.csv"), "a MUSAE node table") as path:
        nodes = pd.read_csv(path, dtype={key: np.int64, label: str}).sort_values(key, kind="stable")
        repeats = nodes.duplicated(key) & (stem.name == "musae_FR")  # That file lists some accounts twice.
        nodes = nodes[~repeats]
        ids, y = unique_ids(nodes[key]), pd.Index(classes).get_indexer(nodes[label])
        expect(((y >= 0) | nodes[label].isna()).all(), f"{label} must be one of {', '.join(classes)}")
    with parsing(Path(f"{stem}_edges.csv"), "a MUSAE edge list") as path:
        sources, targets = rows_of(pd.read_csv(path, dtype=np.int64), ids).T
        edge_index, notes = simple_edges(sources, targets, len(ids))
    with parsing(Path(f"{stem}_features.json"), "a MUSAE feature file") as path:
        words = json.loads(path.read_bytes())
        listed = {str(node) for node in ids}
        strangers = set(words) - listed if stem.name == "musae_FR" else set()
        words = {node: each for node, each in words.items() if node not in strangers}
        rows = rows_of([int(node) for node in words], ids).repeat([len(each) for each in words.values()])
        columns = np.array([word for each in words.values() for word in each], dtype=np.int64)
        x = bag_of_words(sparse.coo_array((np.ones(len(rows)), (rows, columns)), shape=(len(ids), width)))
    notes |= occurred(
        {
            "rows with a repeated id dropped": int(repeats.sum()),
            "features of unlisted nodes dropped": len(strangers),
            "nodes without features": len(ids) - len(words),
        }
    )
    data = Data(x=x, edge_index=edge_index, y=torch.tensor(y).long(), node_id=torch.tensor(ids))
    return NamedGraph(data, list(classes), notes), nodes
