"""The TU text format: one file per column, with all graphs of a set side by side and everything numbered from 1."""

import zipfile
import zlib
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np
import torch
from torch_geometric.data import Data

from lightning_graphtrust.core.memory import require_memory
from lightning_graphtrust.core.text import decode
from lightning_graphtrust.data.named.catalogue import COLLECTIONS
from lightning_graphtrust.data.sources import locate
from lightning_graphtrust.errors import GraphTrustError, require, warn

_ANCHOR = "_graph_indicator.txt"
_PARTS = ("A", "graph_indicator", "graph_labels", "node_labels", "node_attributes", "edge_labels", "edge_attributes")
_BYTES_PER_CHARACTER = 16  # The text, its lines, and the numbers in it.


@dataclass(frozen=True)
class TUSet:
    """``x`` holds the one-hot node labels, then the attributes, as ``feature_names`` lists them.

    Attributes:
        class_names: The labels in the file, in the order of the class numbers. Empty if the set has none.
        node_labels: For each column of the node labels, the values that have a column in ``x``.
    """

    name: str
    graphs: list[Data]
    class_names: list[str]
    node_labels: list[list[int]]
    feature_names: list[str]
    notes: dict[str, int | str]


class _SetFiles:
    """The files of the one set in a folder or a zip archive."""

    def __init__(self, path: Path) -> None:
        require(path.exists(), f"There is no {path}. Give a folder or a zip archive of NAME_A.txt and its siblings.")
        self.path = path
        if path.is_dir():
            found = (file for pattern in ("*", "*/*", "*/raw/*") for file in path.glob(pattern) if file.is_file())
            self._sizes = {file.relative_to(path).as_posix(): file.stat().st_size for file in found}
        else:
            require(zipfile.is_zipfile(path), f"{path} is neither a folder nor a whole zip archive of TU files.")
            with zipfile.ZipFile(path) as archive:
                self._sizes = {member.filename: member.file_size for member in archive.infolist()}
        # macOS adds a `._` twin of each file to its archives.
        anchors = [name for name in self._sizes if name.endswith(_ANCHOR) and PurePosixPath(name).name[:2] != "._"]
        require(anchors, f"{path} holds no NAME{_ANCHOR}, so it is not a TU data set.")
        require(len(anchors) == 1, f"{path} holds several TU data sets ({', '.join(sorted(anchors))}). Pick one.")
        self._prefix = anchors[0].removesuffix(_ANCHOR)
        self.name = PurePosixPath(self._prefix).name
        size = sum(self._sizes.get(self._member(part), 0) for part in _PARTS)
        require_memory(size * _BYTES_PER_CHARACTER, f"Reading {path}", "Split the data set.")

    def __contains__(self, part: str) -> bool:
        return self._member(part) in self._sizes

    def label(self, part: str) -> str:
        return f"{self.name}_{part}.txt in {self.path}"

    def table(self, part: str, dtype: type, rows: int | None = None, of: str = "") -> np.ndarray:
        """``[rows, columns]``. ``of`` says what the expected ``rows`` count."""
        require(part in self, f"{self.label(part)} is missing.")
        values = _parse(self._text(part), dtype, self.label(part))
        require(rows in (None, len(values)), f"{self.label(part)} has {len(values)} rows, but there are {rows} {of}.")
        if not (finite := np.isfinite(values).all(1)).all():
            row = int(finite.argmin())
            raise GraphTrustError(f"{self.label(part)}, row {row + 1}: {values[row].tolist()} is NaN or infinite.")
        return values

    def _member(self, part: str) -> str:
        return f"{self._prefix}_{part}.txt"

    def _text(self, part: str) -> str:
        try:
            if self.path.is_dir():
                content = (self.path / self._member(part)).read_bytes()
            else:
                with zipfile.ZipFile(self.path) as archive:
                    content = archive.read(self._member(part))
        except (OSError, zipfile.BadZipFile, zlib.error, RuntimeError) as error:
            raise GraphTrustError(f"{self.label(part)} cannot be read: {error}") from None
        return decode(content, self.label(part)).text


def locate_tu(name: str, root: str | None = None) -> Path:
    """A named set's archive."""
    return locate(COLLECTIONS[name], root) / f"{name}.zip"


def read_tu(
    path: str | Path,
    *,
    node_labels: Sequence[Sequence[int]] | None = None,
    node_attributes: bool = True,
    edge_weights: bool = False,
    edge_features: bool = False,
) -> TUSet:
    """Read a folder or zip archive. Edges stay as they are in the file, and a graph's id is its number there.

    Args:
        node_labels: The values to one-hot encode, for each column of labels. By default, all that occur.
        node_attributes: Put the continuous attributes in ``x``.
        edge_weights: Take the first edge attribute as ``edge_weight``.
        edge_features: Keep the one-hot edge labels, then the edge attributes, as ``edge_attr``.
    """
    files = _SetFiles(Path(path).expanduser())
    owner = _owners(files)
    sizes = np.bincount(owner)
    edges = _edges(files, owner)
    notes: dict[str, int | str] = {}
    x, names, vocabulary = _features(files, "node", len(owner), node_labels, node_attributes, notes)
    edge_columns = {}
    if edge_weights:
        edge_columns["edge_weight"] = files.table("edge_attributes", float, len(edges), "edges")[:, 0].astype("f4")
    if edge_features:
        edge_columns["edge_attr"], edge_names, _ = _features(files, "edge", len(edges), None, True, notes)
        require(edge_names, f"{files.path} has no edge labels or attributes, so edge_features cannot be set.")
    elif "edge_labels" in files or ("edge_attributes" in files and not edge_weights):
        notes["edge labels and attributes"] = "not read"

    # The format does not promise that a graph's nodes or edges are adjacent.
    node_order, edge_order = np.argsort(owner, kind="stable"), np.argsort(owner[edges[:, 0]], kind="stable")
    local = np.empty_like(owner)
    local[node_order] = np.arange(len(owner)) - np.repeat(sizes.cumsum() - sizes, sizes)
    counts = np.bincount(owner[edges[:, 0]], minlength=len(sizes)).tolist()
    columns: dict[str, Sequence[object]] = {
        "x": (torch.from_numpy(x[node_order]) if names else torch.ones(len(owner), 1)).split(sizes.tolist()),
        "edge_index": [part.T.contiguous() for part in torch.from_numpy(local[edges[edge_order]]).split(counts)],
        "graph_id": [str(number + 1) for number in range(len(sizes))],
        **{name: torch.from_numpy(column[edge_order]).split(counts) for name, column in edge_columns.items()},
    }
    class_names: list[str] = []
    if "graph_labels" in files:
        labels = files.table("graph_labels", int, len(sizes), "graphs")
        require(labels.shape[1] == 1, f"{files.label('graph_labels')} is multi-label, which is not supported.")
        classes, y = np.unique(labels[:, 0], return_inverse=True)
        class_names, columns["y"] = [str(value) for value in classes], torch.from_numpy(y).split(1)
    graphs = [Data(**dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True)]
    return TUSet(files.name, graphs, class_names, vocabulary, names, notes)


def _owners(files: _SetFiles) -> np.ndarray:
    """Each node's graph, from 0."""
    table, label = files.table("graph_indicator", int), files.label("graph_indicator")
    require(table.size and table.shape[1] == 1, f"{label} must hold one graph number per node.")
    numbers = np.unique(table)
    require(numbers[0] == 1, f"{label} must number the graphs from 1, but starts at {numbers[0]}.")
    gap = int((numbers != np.arange(1, len(numbers) + 1)).argmax())
    require(numbers[-1] == len(numbers), f"Graph {gap + 1} has no node in {label}.")
    return table[:, 0] - 1


def _edges(files: _SetFiles, owner: np.ndarray) -> np.ndarray:
    """``[edges, 2]`` rows of the node files, from 0."""
    table, label = files.table("A", int), files.label("A")
    require(not table.size or table.shape[1] == 2, f"{label} must hold two node numbers per row.")
    if not table.size:
        warn(f"{label} is empty, so no graph has an edge.")
    edges = table.reshape(-1, 2) - 1
    if (outside := ((edges < 0) | (edges >= len(owner))).any(1)).any():
        row = int(outside.argmax())
        raise GraphTrustError(f"{label}, row {row + 1}: {table[row].tolist()} is not two nodes of 1 to {len(owner)}.")
    if (crossing := owner[edges[:, 0]] != owner[edges[:, 1]]).any():
        row = int(crossing.argmax())
        first, second = owner[edges[row]] + 1
        raise GraphTrustError(f"{label}, row {row + 1}: {table[row].tolist()} joins graph {first} to graph {second}.")
    return edges


def _features(
    files: _SetFiles,
    kind: str,
    rows: int,
    declared: Sequence[Sequence[int]] | None,
    attributes: bool,
    notes: dict[str, int | str],
) -> tuple[np.ndarray, list[str], list[list[int]]]:
    """The one-hot labels and then the attributes of the nodes or edges, their names, and the labels' values."""
    blocks, names, vocabulary = [np.empty((rows, 0), dtype="f4")], [], []
    if declared or (declared is None and f"{kind}_labels" in files):
        labels, label = files.table(f"{kind}_labels", int, rows, f"{kind}s"), files.label(f"{kind}_labels")
        vocabulary = [list(values) for values in declared or (np.unique(column).tolist() for column in labels.T)]
        require(
            len(vocabulary) == labels.shape[1],
            f"{label} has {labels.shape[1]} column(s), but node_labels lists the values of {len(vocabulary)}.",
        )
        width = sum(map(len, vocabulary))
        require_memory(9 * rows * width, f"{width:,} one-hot columns for {label}", "List fewer in node_labels.")
        for number, (column, values) in enumerate(zip(labels.T, vocabulary, strict=True)):
            blocks.append(column[:, None] == np.array(values, dtype=int))
            names += [f"label{number if len(vocabulary) > 1 else ''}={value}" for value in values]
        if unknown := sum(int((~block.any(1)).sum()) for block in blocks[1:]):
            notes["node labels outside node_labels, encoded as zeros"] = unknown
    if attributes and f"{kind}_attributes" in files:
        blocks.append(files.table(f"{kind}_attributes", np.float32, rows, f"{kind}s"))
        names += [f"attribute{number}" for number in range(blocks[-1].shape[1])]
    return np.hstack(blocks, dtype="f4"), names, vocabulary


def _parse(text: str, dtype: type, label: str) -> np.ndarray:
    """``numpy.savetxt`` writes whole numbers with a point and an exponent, so all are read as floats."""
    lines, delimiter = text.splitlines(), "," if "," in text else None
    if not (filled := [line for line in lines if line.strip(" \t,")]):
        return np.empty((0, 1), dtype)

    def read(rows: list[str]) -> np.ndarray | None:
        with suppress(ValueError):
            values = np.loadtxt(rows, float, None, delimiter, ndmin=2)
            if dtype is not int or ((values == values.round()) & (abs(values) < 2**53)).all():
                return values.astype(dtype)
        return None

    if (values := read(filled)) is not None:
        return values
    line = filled[bisect_left(range(len(filled)), True, key=lambda last: read(filled[: last + 1]) is None)]
    raise GraphTrustError(
        f"{label}, line {lines.index(line) + 1}: {line[:60]!r} is not {'whole ' * (dtype is int)}numbers separated by "
        "commas, as many as in the first line. TU files have no header, and regression targets are not supported."
    )
