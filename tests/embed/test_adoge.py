import networkx as nx
import numpy as np
import pytest
import torch
from collection import to_pyg
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from torch_geometric.data import Batch, Data

from lightning_graphtrust import GraphTrustError
from lightning_graphtrust.embed import ADOGE, AddEmbedding, plot_alignment, plot_spectral_density


def attributed(size, seed, density=0.3):
    """Weighted, with two one-hot labels and one continuous attribute."""
    random = np.random.default_rng(seed)
    upper = np.triu(random.uniform(0.1, 2, (size, size)) * (random.random((size, size)) < density), 1)
    label = random.integers(2, size=size)
    return from_matrix(upper + upper.T, np.column_stack([label, 1 - label, random.normal(size=size)]))


def from_matrix(matrix, x):
    ends = np.nonzero(matrix)
    return Data(torch.tensor(x), torch.tensor(np.stack(ends)), edge_weight=torch.tensor(matrix[ends]))


def to_matrix(graph):
    matrix = np.zeros((graph.num_nodes,) * 2)
    matrix[tuple(graph.edge_index)] = graph.edge_weight
    return matrix


def by_eigenvectors(graph, bins, smoothed):
    """The five histograms of the definition, and the three coupled ones, from a dense eigendecomposition."""
    matrix, x = to_matrix(graph), graph.x.numpy().copy()
    scale = np.array([degree**-0.5 if degree else 0 for degree in matrix.sum(1)])
    values, vectors = np.linalg.eigh(scale[:, None] * matrix * scale)
    x[:, 2] -= x[:, 2].mean()
    parts = [vectors.T @ column / (np.linalg.norm(column) or 1) for column in x.T]
    pairs = [(0, 0), (1, 1), (2, 2), (0, 1), (0, 2), (1, 2)]
    weights = [np.full(len(x), 1 / len(x)), *(parts[i] * parts[j] for i, j in pairs)]
    if not smoothed:
        place = np.minimum(np.floor((values + 1) * bins / 2 + 1e-7).astype(int), bins - 1)
        return np.array([np.bincount(place, weight, bins) for weight in weights])
    angles, rows = np.arccos(np.linspace(-1, 1, bins + 1)), []
    for weight, count in zip(weights, [10] + [20] * 6, strict=True):
        row, step = weight.sum() * (angles[:-1] - angles[1:]) / np.pi, np.pi / (count + 1)
        for k in range(1, count):
            moment = weight @ np.polynomial.Chebyshev.basis(k)(values)
            damping = ((count - k + 1) * np.cos(k * step) + np.sin(k * step) / np.tan(step)) / (count + 1)
            row = row + 2 / np.pi * damping * moment * (np.sin(k * angles[:-1]) - np.sin(k * angles[1:])) / k
        rows.append(row)
    return np.array(rows)


@pytest.mark.parametrize(
    ("histogram", "dos", "ldos"),
    [
        ("smoothed", [0.340524, 0.159476, 0.159476, 0.340524], [0.251076, 0.248924, 0.248924, 0.251076]),
        ("hard", [1 / 3, 0, 1 / 3, 1 / 3], [0.25, 0, 0.5, 0.25]),
    ],
)
def test_the_path_on_three_nodes(histogram, dos, ldos):
    path = to_pyg(nx.path_graph(3), x=torch.tensor([[1.0], [0], [0]]))
    found = ADOGE(4, histogram=histogram).fit([path]).histograms([path])
    np.testing.assert_allclose(found[0], [dos, ldos], atol=1e-6)


@pytest.mark.parametrize("histogram", ["smoothed", "hard"])
def test_histograms_equal_those_of_an_eigendecomposition(histogram):
    graphs = [attributed(size, size) for size in (1, 2, 5, 9, 9, 30, 150)]
    found = ADOGE(10, histogram=histogram, label_columns=2).fit(graphs).histograms(graphs)
    np.testing.assert_allclose(found, [by_eigenvectors(g, 10, histogram == "smoothed") for g in graphs], atol=1e-10)


def test_each_named_feature_is_what_its_name_says():
    graph, embedding = attributed(12, 0), ADOGE(6, 4, label_columns=2)
    row = embedding.fit_transform([graph])[0]
    named = dict(zip(embedding.get_feature_names_out(["a", "b", "age"]), row, strict=True))
    histograms, centres = by_eigenvectors(graph, 6, True), np.array([-5, -3, -1, 1, 3, 5]) / 6
    assert len(named) == (1 + 6) * (6 + 8)
    assert named["dos.bin2"] == pytest.approx(histograms[0, 2])
    assert named["ldos[age].chebyshev2"] == pytest.approx(histograms[3] @ (2 * centres**2 - 1))
    assert named["cldos[a, age].power2"] == pytest.approx(histograms[5] @ centres**2)
    assert named["cldos[b, age].power-1"] == pytest.approx(histograms[6] @ (1 / (6 * centres)))


@given(st.integers(0, 1000), st.sampled_from(["smoothed", "hard"]), st.booleans())
def test_neither_the_order_of_nodes_nor_the_batch_matters(seed, histogram, weighted):
    random = np.random.default_rng(seed)
    graphs = [attributed(size, seed + size, 0.15) for size in random.integers(1, 25, 5)]
    embedding = ADOGE(histogram=histogram, label_columns=2, edge_weights=weighted).fit(graphs)
    orders = [random.permutation(graph.num_nodes) for graph in graphs]
    moved = [
        from_matrix(to_matrix(g)[order][:, order], g.x.numpy()[order]) for g, order in zip(graphs, orders, strict=True)
    ]
    expected = embedding.transform(graphs)
    assert abs(embedding.transform(moved[::-1])[::-1] - expected).max() < 1e-9
    assert abs(np.vstack([embedding.transform(graph) for graph in graphs]) - expected).max() < 1e-9
    assert abs(embedding.transform(Batch.from_data_list(graphs)) - expected).max() < 1e-9


def test_probes_are_repeatable_in_any_batch_and_close_to_the_exact_density():
    """karateclub 130."""
    graphs = [nx.gnm_random_graph(size, 3 * size, seed=size) for size in (20, 300, 500)]
    exact, probed = (ADOGE(signals="none", probes=probes).fit(graphs) for probes in (None, 100))
    found = probed.histograms(graphs)
    np.testing.assert_allclose(clone(probed).fit(graphs).histograms(graphs[1]), found[1:2], atol=1e-12)
    errors = abs(found - exact.histograms(graphs)).sum((1, 2))
    assert errors[0] < 1e-12 < errors[1:].min() and errors.max() < 0.05


@pytest.mark.parametrize("histogram", ["smoothed", "hard"])
def test_tiny_disconnected_and_edgeless_graphs_stay_finite(histogram):
    """karateclub 131 and 25, and GraKeL 67."""
    shapes = [shape(size) for shape in (nx.path_graph, nx.empty_graph, nx.complete_graph) for size in range(1, 7)]
    shapes.append(nx.disjoint_union_all([nx.cycle_graph(4), nx.empty_graph(2), nx.path_graph(2)]))
    for graphs in (shapes, [to_pyg(shape, x=torch.zeros(len(shape), 2)) for shape in shapes]):
        embedding = ADOGE(histogram=histogram)
        assert np.isfinite(embedding.fit_transform(graphs).astype(np.float32)).all()
        np.testing.assert_allclose(embedding.histograms(graphs)[:, 0].sum(1), 1)


def test_three_libraries_give_the_same_row_and_names_of_nodes_are_free():
    """karateclub 99."""
    named = nx.les_miserables_graph()
    matrix = nx.to_scipy_sparse_array(named, dtype=float)
    pyg = from_matrix(matrix.toarray(), np.ones((len(named), 1)))
    rows = ADOGE(signals="degree").fit_transform([named, matrix, sparse.coo_matrix(matrix), pyg])
    np.testing.assert_allclose(rows, rows[[0, 0, 0, 0]], atol=1e-12)
    with pytest.raises(GraphTrustError, match="Graph 1 is directed"):
        ADOGE().fit([named, nx.DiGraph([("a", "b")])])


@pytest.mark.parametrize("width", [0, 1])
def test_a_featureless_graph_gets_its_degree(width):
    assert ADOGE().fit(to_pyg(nx.path_graph(3), x=torch.ones(3, width))).histogram_names() == ["dos", "ldos[degree]"]


def test_labels_are_fixed_at_fit_and_survive_saving(tmp_path):
    def molecule(*atoms):
        graph = nx.path_graph(len(atoms))
        nx.set_node_attributes(graph, dict(enumerate(atoms)), "atom")
        return graph

    embedding = ADOGE(node_label="atom", pairs=False).fit([molecule(*"CCO"), molecule(*"CN")])
    assert embedding.histogram_names() == ["dos", "ldos[label=C]", "ldos[label=N]", "ldos[label=O]"]
    embedding.save(tmp_path / "adoge.json")
    later = ADOGE.load(tmp_path / "adoge.json").histograms([molecule(*"OSO")])
    np.testing.assert_allclose(later[0].sum(1), [1, 0, 0, 1], atol=1e-12)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"edge_weight": torch.tensor([-1.0, -1])}, "has the edge weight -1"),
        ({"edge_weight": torch.tensor([torch.inf, torch.inf])}, "has the edge weight inf"),
        ({"edge_weight": torch.tensor([1.0, 2])}, "is directed"),
        ({"x": torch.tensor([[0.0], [torch.nan]])}, "has a node feature that is NaN"),
        ({"edge_index": torch.tensor([[0, 2], [2, 0]])}, "has an edge to a node outside"),
        ({"x": torch.empty(0, 1), "edge_index": torch.empty(2, 0, dtype=torch.long)}, "has no node"),
    ],
)
def test_a_bad_graph_is_named(change, message):
    good = Data(torch.rand(2, 1), torch.tensor([[0, 1], [1, 0]]))
    with pytest.raises(GraphTrustError, match=f"Graph culprit {message}"):
        ADOGE().fit_transform([good, Data(**good.to_dict() | change, graph_id="culprit")])


def test_too_many_features_are_refused_before_allocating():
    wide = to_pyg(nx.path_graph(2), x=torch.rand(2, 50_000))
    with pytest.raises(GraphTrustError, match="pairs=False"):
        ADOGE().fit([wide])
    with pytest.raises(GraphTrustError, match="even"):
        ADOGE(bins=5).fit([wide])


def test_it_works_in_a_pipeline_and_as_a_transform():
    graphs = [(nx.cycle_graph, nx.star_graph)[number % 2](6 + number) for number in range(20)]
    pipeline = make_pipeline(ADOGE(10, 4), StandardScaler(), SVC(kernel="linear"))
    assert cross_val_score(pipeline, graphs, np.arange(20) % 2, cv=2).min() == 1
    embedding = ADOGE(10, 4).fit(graphs)
    batch = Batch.from_data_list([AddEmbedding(embedding)(to_pyg(graph)) for graph in graphs[:3]])
    np.testing.assert_allclose(batch.embedding, embedding.transform(graphs[:3]), atol=1e-12)


def test_the_plots_show_the_density_and_keep_names_as_text(tmp_path):
    graph = attributed(20, 1)
    figure = plot_spectral_density([graph, attributed(25, 2)], ["$\\broken{$", "b"])
    figure.savefig(tmp_path / "density.png")
    assert len(figure.axes[0].get_legend().get_texts()) == 2
    figure = plot_alignment(graph, ["a", "b", "$\\broken{$"])
    figure.savefig(tmp_path / "alignment.png")
    assert any(axes.images and axes.images[0].get_array().shape == (3, 3) for axes in figure.axes)


@pytest.mark.cuda
@pytest.mark.parametrize("settings", [{}, {"histogram": "hard"}, {"probes": 16}])
def test_cuda_gives_the_same_rows(settings):
    graphs = [attributed(size, size) for size in (1, 9, 9, 80)]
    found, expected = (ADOGE(device=device, **settings).fit_transform(graphs) for device in ("cuda", "cpu"))
    np.testing.assert_allclose(found, expected, atol=1e-9)
