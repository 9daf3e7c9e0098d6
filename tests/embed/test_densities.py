from itertools import combinations, product

import networkx as nx
import numpy as np
import pytest
from collection import to_pyg
from hypothesis import given
from hypothesis import strategies as st

from lightning_graphtrust import GraphTrustError
from lightning_graphtrust.embed import AddEmbedding, HomomorphismDensities

ATLAS = nx.graph_atlas_g()[1:53]  # Every graph on one to five nodes.


def by_enumeration(pattern, graph):
    matrix = nx.to_numpy_array(graph, dtype=bool)
    maps = np.array(list(product(range(len(graph)), repeat=len(pattern))))
    kept = np.ones(len(maps), dtype=bool)
    for u, v in pattern.edges:
        kept &= matrix[maps[:, u], maps[:, v]]
    return kept.mean()


def classes(patterns, graphs):
    """How many of the graphs the patterns tell apart."""
    rows = HomomorphismDensities(patterns).transform(graphs)
    same = np.isclose(rows[:, None], rows, rtol=1e-11, atol=0).all(2)
    return len(np.unique(same, axis=0))


def test_every_pattern_on_up_to_five_nodes_equals_enumeration():
    graphs = [nx.gnp_random_graph(size, 0.7, seed=size) for size in (1, 2, 6, 3, 5, 6)] + [nx.empty_graph(3)]
    expected = [[*(by_enumeration(pattern, graph) for pattern in ATLAS), len(graph)] for graph in graphs]
    np.testing.assert_allclose(HomomorphismDensities(ATLAS).transform(graphs), expected, rtol=1e-12)


@given(st.sampled_from(["trees", "cycles", "fans", "treewidth"]), st.integers(0, 1000), st.integers(2, 3))
def test_sampled_patterns_are_of_their_class_and_equal_enumeration(kind, seed, width):
    embedding = HomomorphismDensities(kind, draws=4, treewidth=width, max_nodes=7, seed=seed).fit()
    patterns, graph = [each.to_networkx() for each in embedding.patterns_], nx.gnp_random_graph(4, 0.8, seed=seed)
    for pattern in patterns:
        size, edges = len(pattern), pattern.number_of_edges()
        assert nx.is_connected(pattern) and size <= 7
        assert {
            "trees": edges == size - 1,
            "cycles": size == 2 or {degree for _, degree in pattern.degree} == {2},
            "fans": edges == 2 * size - 3,
            "treewidth": max(nx.core_number(pattern).values()) <= width,
        }[kind]
    assert not any(nx.is_isomorphic(*pair) for pair in combinations(patterns, 2))
    np.testing.assert_allclose(embedding.transform(graph)[0, :-1], [by_enumeration(p, graph) for p in patterns], 1e-12)


def test_sampling_has_full_support():
    assert len(HomomorphismDensities("trees", draws=600, max_nodes=5).fit().patterns_) == 1 + 1 + 2 + 3
    # The connected graphs on two to four nodes, without K4.
    assert len(HomomorphismDensities("treewidth", draws=3000, max_nodes=4).fit().patterns_) == 1 + 2 + 5


def test_what_each_class_of_patterns_separates():
    trees = [tree for size in range(2, 9) for tree in nx.nonisomorphic_trees(size)]
    cycles, fans = ([f"{letter}{size}" for size in range(3, 9)] for letter in "CF")
    narrow = [*cycles, *HomomorphismDensities("treewidth", draws=30, max_nodes=8).fit().patterns_]
    triangles = [nx.disjoint_union(nx.cycle_graph(3), nx.cycle_graph(3)), nx.cycle_graph(6)]
    skips = [nx.circulant_graph(41, [1, skip]) for skip in (2, 3, 4, 5, 6, 9, 11, 12, 13, 16)]
    shrikhande = nx.Graph(
        ((i, j), ((i + a) % 4, (j + b) % 4))
        for i, j in product(range(4), repeat=2)
        for a, b in ((0, 1), (1, 0), (1, 1))
    )
    regular = [nx.cartesian_product(nx.complete_graph(4), nx.complete_graph(4)), shrikhande]
    table = [
        [classes(p, g) for g in (triangles, skips, regular)] for p in (trees, cycles, fans, narrow, [*narrow, "K4"])
    ]
    assert table == [[1, 1, 1], [2, 10, 1], [2, 2, 1], [2, 10, 1], [2, 10, 2]]
    assert classes(cycles[:-1], skips) == 9
    np.testing.assert_allclose(HomomorphismDensities(["K4"]).transform(regular)[:, 0] * 16**4, [192, 0])


def test_counts_beyond_int64_keep_their_precision():
    found = HomomorphismDensities(["S16"]).transform(nx.star_graph(999))[0, 0]
    assert found == pytest.approx((999**15 + 999) / 1000**16, rel=1e-12)


def test_the_batch_does_not_matter_and_patterns_survive_saving(tmp_path):
    graphs = [nx.gnp_random_graph(size, 0.3, seed=size) for size in (40, 1, 7, 90, 7)]
    embedding = HomomorphismDensities("treewidth", draws=8, max_nodes=8, seed=3).fit()
    embedding.save(tmp_path / "hom.json")
    transform = AddEmbedding(HomomorphismDensities.load(tmp_path / "hom.json"))
    rows = np.vstack([transform(to_pyg(graph)).embedding for graph in graphs])
    np.testing.assert_allclose(rows, embedding.transform(graphs), rtol=1e-12)
    assert HomomorphismDensities(["C4", "P2"]).get_feature_names_out().tolist() == ["hom0[C4]", "hom1[P2]", "num_nodes"]


@pytest.mark.parametrize(
    ("patterns", "graph", "message"),
    [
        (None, nx.Graph([(0, 0), (0, 1)]), "Graph 1 has a self-loop"),
        (None, nx.Graph([(0, 1, {"weight": 2})]), "Graph 1 has a weighted or repeated edge"),
        (None, nx.MultiGraph([(0, 1), (0, 1)]), "Graph 1 has a weighted or repeated edge"),
        (None, nx.DiGraph([("a", "b")]), "Graph 1 is directed"),
        (["K9"], nx.path_graph(500), "pattern 0 in graph 1"),
        (["K40"], nx.path_graph(2), "treewidth"),
        (["Q4"], nx.path_graph(2), "not a pattern"),
        ([nx.Graph([(0, 0)])], nx.path_graph(2), "Pattern 0 has a self-loop"),
    ],
)
def test_refusals(patterns, graph, message):
    with pytest.raises(GraphTrustError, match=message):
        HomomorphismDensities(patterns).transform([nx.path_graph(3), graph])


@pytest.mark.cuda
def test_cuda_gives_the_same_densities():
    graphs = [nx.gnp_random_graph(size, 0.5, seed=size) for size in (1, 9, 20)]
    found, expected = (HomomorphismDensities(ATLAS, device=device).transform(graphs) for device in ("cuda", "cpu"))
    np.testing.assert_allclose(found, expected, rtol=1e-10)
