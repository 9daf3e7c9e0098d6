"""Cat and dog owners on Pokec (Takac and Zabovsky, 2012): the task of Igamberdiev and Habernal.

A profile's class is its whole answer on pets, and its features are the encoded answers in fields 10 to 58, without
HTML. The answer on pets is left out, because it is the label. The paper's code includes it, so the scores differ.
"""

import gzip
import heapq
import html
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from lightning_graphtrust.core.progress import progress_bar
from lightning_graphtrust.data.cleaning import Notes, occurred
from lightning_graphtrust.data.named.common import NamedGraph, expect, parsing, simple_edges
from lightning_graphtrust.data.named.selection import places_in_class
from lightning_graphtrust.errors import require

_CLASSES = {"cat": (b"macka", b"mam macku", b"kocur"), "dog": (b"pes", b"mam psa", b"mam psika", b"mam psov")}
_FIELDS = 59
_PETS = 13
# Fields 10 to 58, counted from 1, without the one that the label is read from.
_TEXT_FIELDS = [field for field in range(9, 58) if field != _PETS]
_MISSING = b"null"
_TAG = re.compile(r"</?[a-zA-Z!][^<>]*>")
_EDGES_AT_ONCE = 2_000_000

Profile = tuple[int, int, bytes]  # Id, class and line.


def read_pokec(
    folder: Path, encode: Callable[[list[list[str]]], Tensor], per_class: int | None, max_missing: int | None, seed: int
) -> NamedGraph:
    """The ``per_class`` fullest profiles of each class, split 80/10/10; or with None, all profiles and no masks.

    ``encode`` turns each profile's texts into a row of features.
    """
    with parsing(folder / "soc-pokec-profiles.txt.gz", "Pokec's profile table") as path:
        profiles, notes = _owners(path, per_class, _FIELDS if max_missing is None else max_missing)
        ids, y = (torch.tensor([profile[part] for profile in profiles], dtype=torch.long) for part in (0, 1))
        expect(len(ids.unique()) == len(ids), "it lists a profile twice")
    require(
        len(y.unique()) == len(_CLASSES),
        f"{path} does not hold both cat and dog owners with max_missing_fields={max_missing}.",
    )
    with parsing(folder / "soc-pokec-relationships.txt.gz", "Pokec's list of friendships") as path:
        source, target = _edges_among(path, ids.numpy())
        edge_index, edge_notes = simple_edges(source, target, len(ids), directed=True)
    data = Data(x=encode([_texts(line) for *_, line in profiles]), edge_index=edge_index, y=y, node_id=ids)
    if per_class is not None:
        tenth = 10 * places_in_class([str(node) for node in ids.tolist()], y, seed, "split") // y.bincount()[y]
        data.train_mask, data.val_mask, data.test_mask = tenth < 8, tenth == 8, tenth == 9
    return NamedGraph(data, list(_CLASSES), notes | edge_notes)


def _owners(path: Path, per_class: int | None, max_missing: int) -> tuple[list[Profile], Notes]:
    """One pass that holds only the best profiles so far. Among equally full ones, the lower id wins."""
    labels = {answer: label for label, answers in enumerate(_CLASSES.values()) for answer in answers}
    best: list[list[tuple[int, int, bytes]]] = [[] for _ in _CLASSES]
    total = malformed = 0
    with gzip.open(path) as lines:
        for line in progress_bar(path.name, " profiles", shown=True, items=lines, delay=2):
            total += 1
            fields = _fields(line)
            if len(fields) != _FIELDS:
                malformed += 1
            elif fields[_PETS] in labels and (missing := fields.count(_MISSING)) <= max_missing:
                heap = best[labels[fields[_PETS]]]
                heapq.heappush(heap, (-missing, -int(fields[0]), line))
                if per_class is not None and len(heap) > per_class:
                    heapq.heappop(heap)
    expect(malformed < total, f"no line has {_FIELDS} tab-separated fields")
    profiles = sorted((-node, label, line) for label, heap in enumerate(best) for _, node, line in heap)
    counts = {"malformed lines dropped": malformed, "other profiles dropped": total - malformed - len(profiles)}
    return profiles, occurred(counts)


def _fields(line: bytes) -> list[bytes]:
    return line.rstrip(b"\r\n").removesuffix(b"\t").split(b"\t")


def _texts(line: bytes) -> list[str]:
    """The answers that a profile gives, without HTML."""
    fields = _fields(line)
    answers = (fields[field].decode(errors="replace") for field in _TEXT_FIELDS if fields[field] != _MISSING)
    return [text for answer in answers if (text := " ".join(html.unescape(_TAG.sub(" ", answer)).split()))]


def _edges_among(path: Path, ids: np.ndarray) -> np.ndarray:
    """``[2, edges]`` row numbers. Ids are looked up, never overwritten, so none is renumbered twice."""
    import pandas as pd

    index, parts = pd.Index(ids), []
    with pd.read_csv(path, sep="\t", header=None, dtype=np.int64, chunksize=_EDGES_AT_ONCE) as chunks:
        for chunk in chunks:
            rows = np.stack([index.get_indexer(chunk[column]) for column in chunk])
            parts.append(rows[:, (rows >= 0).all(0)])
    return np.concatenate(parts, axis=1)
