"""The named sets whose nodes or edges have times."""

import gzip
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch

from lightning_graphtrust.core.memory import require_memory
from lightning_graphtrust.data.named import musae
from lightning_graphtrust.data.named.catalogue import EVOLVING, TWITCH
from lightning_graphtrust.data.named.common import expect, parsing, rows_of, unique_ids
from lightning_graphtrust.data.timeline.history import LAST, History

ELLIPTIC_LOCAL_FEATURES = 93  # The other 72 sum up a transaction's neighbours.
_ELLIPTIC_FEATURES = 165
_ELLIPTIC_CLASSES = {"2": 0, "1": 1, "unknown": -1}
_DBLP_STEPS = 26  # The file gives step k as k / 26.


def read_elliptic(folder: Path) -> History:
    """Labels are joined on the id, and read as text, so that neither their order nor an absent class matters."""
    import pandas as pd

    features, edges, classes = (folder / name for name in EVOLVING["Elliptic"].files)
    with parsing(features, "Elliptic's feature table"):
        require_memory(features.stat().st_size, f"Reading {features.name}", "Use a machine with more memory.")
        types = dict.fromkeys(range(2, 2 + _ELLIPTIC_FEATURES), np.float32) | {0: str, 1: np.int64}
        table = pd.read_csv(features, header=None, dtype=types)
        expect(table.shape[1] == len(types), f"it has {table.shape[1]} columns, not {len(types)}")
        ids, steps = unique_ids(table.pop(0)), table.pop(1).to_numpy(np.float64)
        x = torch.tensor(table.to_numpy()).contiguous()
    with parsing(classes, "Elliptic's class table"):
        table = pd.read_csv(classes, dtype=str)
        expect(table["class"].isin(_ELLIPTIC_CLASSES).all(), "a class is not 1, 2 or unknown")
        y = np.full(len(ids), -1)
        y[rows_of(unique_ids(table["txId"]), ids)] = table["class"].map(_ELLIPTIC_CLASSES)
    with parsing(edges, "Elliptic's edge list"):
        table = pd.read_csv(edges, dtype=str)
        index = rows_of([table["txId1"], table["txId2"]], ids)
    return History(ids.tolist(), np.arange(len(ids)), steps, x, torch.from_numpy(y), ["licit", "illicit"], index)


def read_pubmed(folder: Path) -> History:
    import pandas as pd

    with parsing(folder / "pubmed-nodes.csv.gz", "temporal PubMed's node table") as path:
        nodes = pd.read_csv(path, dtype={"id": str, "label": np.int64})
        ids, y = unique_ids(nodes["id"]).tolist(), torch.tensor(nodes["label"].to_numpy() - 1)
    with parsing(folder / "pubmed-times.json.gz", "temporal PubMed's list of years") as path:
        years = json.loads(gzip.decompress(path.read_bytes()))
        time = np.array([float(years.get(node) or LAST) for node in ids])
    with parsing(folder / "pubmed-edges.csv.gz", "temporal PubMed's edge list") as path:
        edges = pd.read_csv(path, dtype={"source": str, "target": str, "time": np.int64})
        index, edge_time = rows_of([edges["source"], edges["target"]], ids), edges["time"].to_numpy(np.float64)
    history = History(ids, np.arange(len(ids)), time, torch.ones(len(ids), 1), y, ["1", "2", "3"], index, edge_time)
    history.notes["nodes without a time, put in the last snapshot"] = int((time == LAST).sum())
    return history


def read_dblp(folder: Path) -> History:
    """Times become the whole steps 0 to 24. Authors have no time of their own."""
    import pandas as pd

    with parsing(folder / "node2label.txt", "temporal DBLP's label file") as path:
        nodes = pd.read_csv(path, sep=" ", header=None, dtype={0: str, 1: np.int64})
        ids, y = unique_ids(nodes[0]).tolist(), torch.tensor(nodes[1].to_numpy())
    with parsing(folder / "dblp.txt", "temporal DBLP's edge list") as path:
        edges = pd.read_csv(path, sep=" ", header=None, dtype={0: str, 1: str, 2: np.float64})
        expect(edges[2].between(0, 1).all(), "a time is not between 0 and 1")
        index, steps = rows_of([edges[0], edges[1]], ids), (edges[2].to_numpy() * _DBLP_STEPS).round()
    n, names = len(ids), [str(area) for area in range(10)]
    return History(ids, np.arange(n), np.full(n, np.nan), torch.ones(n, 1), y, names, index, steps)


def read_twitch(folder: Path, name: str) -> History:
    """An account's time is minus its age in days."""
    reading, days = musae.read_twitch(folder, name)
    data = reading.data
    ids, edges = [str(node) for node in data.node_id.tolist()], data.edge_index.numpy()
    classes = list(reading.class_names or ())
    return History(ids, np.arange(len(ids)), -days.astype(np.float64), data.x, data.y, classes, edges)


READERS: dict[str, Callable[[Path], History]] = {
    "Elliptic": read_elliptic,
    "PubMed-temporal": read_pubmed,
    "DBLP-temporal": read_dblp,
    **{name: partial(read_twitch, name=name) for name in TWITCH},
}
