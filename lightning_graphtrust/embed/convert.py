"""From PyG, NetworkX and SciPy graphs to a checked batch. The checks run once, over all graphs together."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch_geometric.data import Batch, Data, HeteroData

from lightning_graphtrust.embed.batch import GraphBatch, UntidyEdgesError, index_type
from lightning_graphtrust.errors import GraphTrustError, require

_NO_EDGES = np.empty((2, 0), dtype=np.int64)
_ROUNDING = 1e-6  # The two directions of an edge may differ by this share of its weight.


@dataclass(frozen=True)
class Wanted:
    """What to read: edge weights, and the node attributes with these names."""

    weights: bool = True
    features: str | None = None
    labels: str | None = None


class _Parts(NamedTuple):
    name: object
    size: int
    edges: np.ndarray
    weights: np.ndarray | None = None
    features: Any = None
    labels: Any = None
    guessed: bool = False


def as_batch(graphs: Any, wanted: Wanted) -> GraphBatch:
    """``graphs`` is a list or a data set of graphs of any kinds, a PyG Batch, or one graph."""
    if isinstance(graphs, GraphBatch):
        return graphs
    if isinstance(graphs, Batch) and isinstance(graphs, Data):
        return _from_pyg_batch(graphs, wanted)
    if isinstance(graphs, Data | HeteroData | nx.Graph) or sparse.issparse(graphs) or _is_matrix(graphs):
        graphs = [graphs]
    require(
        not isinstance(graphs, str | bytes) and (isinstance(graphs, Iterable) or hasattr(graphs, "__getitem__")),
        f"Expected a list of PyG, NetworkX or SciPy graphs, but got a {type(graphs).__name__}.",
    )
    parts = [_read(graph, position, wanted) for position, graph in enumerate(graphs)]
    require(parts, "There is no graph to embed.")
    names, sizes, edges, weights, features, labels, guessed = zip(*parts, strict=True)
    counts, sizes = np.array([part.shape[1] for part in edges]), np.array(sizes)
    batch = GraphBatch(None, sizes, names, guessed=np.flatnonzero(guessed).tolist())
    _require_nodes(batch)
    ends, busy = np.concatenate(edges, axis=1), np.flatnonzero(counts)
    # Seen as unsigned, a negative number is too large as well.
    highest = np.maximum.reduceat(ends.view(np.uint64), (counts.cumsum() - counts)[busy], axis=1).max(0)
    if (outside := highest >= sizes[busy]).any():
        graph = busy[outside.argmax()]
        raise GraphTrustError(f"Graph {names[graph]} has an edge to a node outside 0 to {sizes[graph] - 1}.")
    values = None
    if any(part is not None for part in weights):
        values = np.concatenate([np.ones(n) if part is None else part for part, n in zip(weights, counts, strict=True)])
    ends = ends.astype(index_type(int(sizes.sum())))
    ends += batch.starts.astype(ends.dtype).repeat(counts)
    features, labels = _joined(batch, features, wanted.features), _joined(batch, labels, wanted.labels)
    return _checked(batch, ends, values, features, labels)


def from_tensors(
    edge_index: Tensor,
    owner: Tensor,
    weights: Any = None,
    features: Any = None,
    labels: Any = None,
    names: Sequence[object] | None = None,
) -> GraphBatch:
    """From graphs that are side by side already. ``owner`` is each node's graph."""
    ends, owners = _array(edge_index), _array(owner)
    require(len(owners) and (np.diff(owners) >= 0).all(), "`batch` must list the nodes graph by graph.")
    sizes = np.bincount(owners, minlength=len(names or ()))
    batch = GraphBatch(None, sizes, names or range(len(sizes)))
    _require_nodes(batch)
    require(((ends >= 0) & (ends < len(owners))).all(), f"`edge_index` must hold row numbers below {len(owners)}.")
    if (crossing := owners[ends[0]] != owners[ends[1]]).any():
        raise batch.refuse(ends[0, crossing.argmax()], "has an edge to another graph.")
    values = None if weights is None else _weights(weights, ends, "of the batch")
    return _checked(batch, ends, values, features, labels)


def require_simple(batch: GraphBatch) -> None:
    if (loops := batch.adjacency.diagonal() > 0).any():
        raise batch.refuse(
            int(loops.argmax()), "has a self-loop, and homomorphisms need simple graphs. Remove it.", UntidyEdgesError
        )
    if (weighted := batch.adjacency.data != 1).any():
        raise batch.refuse(
            batch.row_of(int(weighted.argmax())),
            "has a weighted or repeated edge, and homomorphisms need simple graphs. Merge repeated edges, and set "
            "edge_weights=False to ignore weights.",
            UntidyEdgesError,
        )


def _checked(batch: GraphBatch, ends: np.ndarray, values: np.ndarray | None, features: Any, labels: Any) -> GraphBatch:
    size = int(batch.sizes.sum())
    if values is not None and not (valid := np.isfinite(values) & (values >= 0)).all():
        entry = int(valid.argmin())
        raise batch.refuse(
            ends[0, entry], f"has the edge weight {values[entry]}. Weights must be finite and not negative."
        )
    index: np.ndarray = ends.astype(index_type(size), copy=False)
    matrix = sparse.csr_array((np.ones(ends.shape[1]) if values is None else values, tuple(index)), (size, size))
    if values is not None:
        matrix.eliminate_zeros()
    mirrored = matrix.T.tocsr()
    if not all(
        np.array_equal(getattr(matrix, name), getattr(mirrored, name)) for name in ("indptr", "indices", "data")
    ):
        matrix = _symmetrised(batch, matrix, mirrored)
    if features is not None:
        features = _array(features)
        require(
            features.dtype.kind in "fiub" and len(features) == size, "Node features must be a row of numbers per node."
        )
        features = features.reshape(size, -1)
        if not (finite := np.isfinite(features)).all():
            raise batch.refuse(int(finite.all(1).argmin()), "has a node feature that is NaN or infinite.")
    if labels is not None:
        labels = _array(labels).astype(str).reshape(-1)
        require(len(labels) == size, "Node labels must be one value per node.")
    batch = replace(batch, adjacency=matrix, features=features, labels=labels)
    if values is not None and not (finite := np.isfinite(batch.degrees)).all():
        raise batch.refuse(int(finite.argmin()), "has edge weights whose sum is infinite. Scale them down.")
    return batch


def _symmetrised(batch: GraphBatch, matrix: Any, mirrored: Any) -> Any:
    excess = (abs(matrix - mirrored) - _ROUNDING * matrix).tocoo()
    if (wrong := (excess.data > 0) & (matrix[excess.coords] > 0)).any():
        source, target = (int(index[wrong.argmax()]) for index in excess.coords)
        start = batch.starts[batch.starts <= source].max()
        raise batch.refuse(
            source,
            f"is directed: the edge from its node number {source - start} to {target - start} has no equal edge back. "
            "Make it undirected first.",
            GraphTrustError if mirrored[source, target] else UntidyEdgesError,
        )
    return matrix / 2 + mirrored / 2


def _require_nodes(batch: GraphBatch) -> None:
    require(batch.sizes.all(), f"Graph {batch.names[int(batch.sizes.argmin())]} has no node.")


def _joined(batch: GraphBatch, parts: Sequence[Any], key: str | None) -> np.ndarray | None:
    if all(part is None for part in parts):
        return None
    arrays = []
    for name, size, part in zip(batch.names, batch.sizes.tolist(), parts, strict=True):
        if part is None or (array := _array(part)).shape[:1] != (size,):
            raise GraphTrustError(f"Graph {name} does not have `{key}` for each of its nodes.")
        arrays.append(array if array.ndim == 2 else array.reshape(size, -1))
        if (width := arrays[-1].shape[1]) != arrays[0].shape[1]:
            raise GraphTrustError(f"Graph {name} has {width} values of `{key}` per node, not {arrays[0].shape[1]}.")
    return np.concatenate(arrays)


def _read(graph: Any, position: int, wanted: Wanted) -> _Parts:
    if type(graph) is Data or (isinstance(graph, Data) and not isinstance(graph, Batch)):
        return _from_pyg(graph, position, wanted)
    if isinstance(graph, nx.Graph):
        return _from_networkx(graph, position, wanted)
    require(not isinstance(graph, HeteroData), f"Graph {position} is heterogeneous, which is not supported.")
    require(
        (sparse.issparse(graph) or _is_matrix(graph))
        and graph.shape == graph.shape[:1] * 2
        and graph.dtype.kind != "c",
        f"Graph {position} is a {type(graph).__name__}: not a PyG Data, a NetworkX graph or a square, real matrix.",
    )
    entries = sparse.coo_array(graph, dtype=float)
    kept = entries.data != 0
    edges = np.stack(entries.coords, dtype=np.int64)[:, kept]
    return _Parts(position, graph.shape[0], edges, entries.data[kept] if wanted.weights else None)


def _from_pyg(graph: Data, position: int, wanted: Wanted) -> _Parts:
    values = graph._store._mapping  # Data's attributes take several times longer, which shows on small graphs.
    name, edges, x = values.get("graph_id", position), values.get("edge_index"), values.get("x")
    if edges is None and ("adj_t" in values or "adj" in values):
        raise GraphTrustError(f"Graph {name} holds a matrix, but its edges must be in `edge_index`.")
    edges = _NO_EDGES if edges is None else _array(edges)
    if edges.ndim != 2 or len(edges) != 2 or (edges.dtype.kind != "i" and edges.size):
        raise GraphTrustError(f"`edge_index` of graph {name} must be integers of shape [2, edges].")
    size = values.get("num_nodes", None if x is None else x.shape[0])
    if guessed := size is None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            size = graph.num_nodes or 0
    weights = values.get("edge_weight") if wanted.weights else None
    return _Parts(
        name,
        size,
        edges.astype(np.int64, copy=False),
        None if weights is None else _weights(weights, edges, f"of graph {name}"),
        values.get(wanted.features),
        values.get(wanted.labels),
        guessed,
    )


def _from_pyg_batch(graphs: Any, wanted: Wanted) -> GraphBatch:
    if graphs.batch is None or graphs.edge_index is None or isinstance(graphs.get(wanted.labels), list):
        return as_batch(graphs.to_data_list(), wanted)
    names = graphs.get("graph_id", range(graphs.num_graphs))
    weights, features, labels = map(
        graphs.get, ("edge_weight" if wanted.weights else None, wanted.features, wanted.labels)
    )
    batch = from_tensors(graphs.edge_index, graphs.batch, weights, features, labels, list(names))
    return batch if "x" in graphs or "num_nodes" in graphs else replace(batch, guessed=range(len(batch)))


def _from_networkx(graph: nx.Graph, position: int, wanted: Wanted) -> _Parts:
    name = graph.graph.get("graph_id", position)
    row = {node: number for number, node in enumerate(graph)}
    listed = list(graph.edges(data="weight", default=1))
    edges = np.array([(row[u], row[v]) for u, v, _ in listed], dtype=np.int64).reshape(-1, 2).T
    weights = _weights([weight if wanted.weights else 1 for *_, weight in listed], edges, f"of graph {name}")
    if not graph.is_directed():
        proper = edges[0] != edges[1]
        edges, weights = np.hstack([edges, edges[::-1, proper]]), np.concatenate([weights, weights[proper]])
    columns: list[Any] = []
    for key in (wanted.features, wanted.labels):
        found = [values[key] for _, values in graph.nodes(data=True) if key in values]
        try:
            columns.append(np.array(found) if found else None)
        except ValueError:
            raise GraphTrustError(f"The nodes of graph {name} have `{key}` in different lengths.") from None
    return _Parts(name, len(graph), edges, weights if wanted.weights else None, *columns)


def _weights(values: Any, edges: np.ndarray, whose: str) -> np.ndarray:
    weights = _array(values).reshape(-1)
    if weights.dtype.kind not in "fiub" or len(weights) != edges.shape[1]:
        raise GraphTrustError(f"The edge weights {whose} must be one number per edge.")
    return weights.astype(float, copy=False)


def _is_matrix(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.ndim == 2 and value.dtype.kind in "fiub"


def _array(value: Any) -> np.ndarray:
    if not isinstance(value, Tensor):
        return np.asarray(value)
    try:
        return value.numpy()
    except (TypeError, RuntimeError):  # On another device, sparse, in bfloat16, or with a gradient.
        value = value.detach().to_dense().cpu()
        return (value.float() if value.dtype == torch.bfloat16 else value).numpy()
