"""The embeddings against plain loops over the graphs, from the same PyG graphs to the finished array."""

from collections.abc import Callable, Iterator, Sequence

import networkx as nx
import numpy as np
from scipy import linalg, sparse
from torch_geometric.data import Data

from benchmarks.common import Row, duration, seconds
from lightning_graphtrust.data import GraphCollectionDataModule
from lightning_graphtrust.embed import ADOGE, HomomorphismDensities
from lightning_graphtrust.embed.spectra import aggregate_matrix


def eigendecompositions(graphs: Sequence[Data], label_columns: int) -> np.ndarray:
    """A-DOGE with hard bins, one dense eigendecomposition per graph."""
    expand, rows = aggregate_matrix(50, 100), []
    for graph in graphs:
        x = graph.x.numpy().astype(float)
        matrix = np.zeros((len(x), len(x)))
        matrix[tuple(graph.edge_index.numpy())] = 1
        degrees = matrix.sum(1)
        scale = np.maximum(degrees, 1) ** -0.5
        values, vectors = linalg.eigh(scale[:, None] * matrix * scale, driver="evd")  # The default is slower.
        x = x if label_columns else degrees[:, None]
        x[:, label_columns:] -= x[:, label_columns:].mean(0)
        projections = vectors.T @ (x / np.maximum(np.linalg.norm(x, axis=0), 1e-9))
        left, right = np.triu_indices(x.shape[1], 1)
        weights = [np.full(len(x), 1 / len(x)), *projections.T**2, *(projections[:, left] * projections[:, right]).T]
        bins = np.clip(np.floor((values + 1) * 25 + 1e-7).astype(int), 0, 49)
        rows.append((np.array([np.bincount(bins, weight, 50) for weight in weights]) @ expand).ravel())
    return np.array(rows)


def tree_loop(graphs: Sequence[Data], trees: Sequence[list[tuple[int, int]]]) -> np.ndarray:
    """One sparse product per graph, pattern and edge. Each tree is its (parent, child) edges, leaves first."""
    rows = []
    for graph in graphs:
        size, edges = graph.num_nodes, graph.edge_index.numpy()
        matrix = sparse.csr_array((np.full(edges.shape[1], 1 / size), tuple(edges)), (size, size))
        row = []
        for tree in trees:
            values = np.ones((len(tree) + 1, size))
            for parent, child in tree:
                values[parent] *= matrix @ values[child]
            row.append(values[0].mean())
        rows.append([*row, size])
    return np.array(rows)


def _row(what: str, ours: Callable[[], object], name: str, plain: Callable[[], object], target: int | None) -> Row:
    fast, slow = seconds(ours, 1 if "REDDIT" in what else 7), seconds(plain, 1 if "REDDIT" in what else 3)
    aim = f"≥ {target}×" if target else ""
    return Row(
        what,
        duration(fast),
        f"{name}: {duration(slow)}",
        f"{slow / fast:.1f}× faster",
        aim,
        slow / fast >= (target or 0),
    )


def _adoge(name: str, step: int) -> Row:
    data = GraphCollectionDataModule(name=name)
    graphs, labels = data.graphs[::step], data.label_columns
    sample = sorted(graphs, key=lambda graph: graph.num_nodes)[:10]
    np.testing.assert_allclose(
        ADOGE(histogram="hard").fit_transform(sample), eigendecompositions(sample, labels), atol=1e-8
    )
    what = f"A-DOGE of {len(graphs):,} graphs of {name}"
    ours, plain = lambda: ADOGE().fit_transform(graphs), lambda: eigendecompositions(graphs, labels)
    return _row(what, ours, "SciPy's eigh per graph", plain, 3)


def _trees(graphs: Sequence[Data], densities: HomomorphismDensities, which: str, target: int | None) -> Row:
    trees = [list(nx.bfs_edges(pattern.to_networkx(), 0))[::-1] for pattern in densities.fit().patterns_]
    np.testing.assert_allclose(densities.transform(graphs[:20]), tree_loop(graphs[:20], trees), rtol=1e-10)
    what = f"Densities of {len(trees)} {which} in PROTEINS"
    ours, plain = lambda: densities.transform(graphs), lambda: tree_loop(graphs, trees)
    return _row(what, ours, "A loop over graphs and patterns", plain, target)


def measure() -> Iterator[Row]:
    yield _adoge("PROTEINS", 1)
    yield _adoge("IMDB-BINARY", 1)
    yield _adoge("REDDIT-BINARY", 25)
    graphs = GraphCollectionDataModule(name="PROTEINS").graphs
    distinct = HomomorphismDensities("trees", draws=300).fit().patterns_[:50]
    yield _trees(graphs, HomomorphismDensities(distinct), "distinct trees, the paper's number,", 50)
    yield _trees(graphs, HomomorphismDensities("trees", draws=50), "trees left of 50 draws", None)
    yield _trees(graphs, HomomorphismDensities(), "default trees", None)
