from fractions import Fraction
from itertools import combinations

import networkx as nx
import numpy as np
import pytest
import torch
from lightning.pytorch import seed_everything
from scipy import integrate, sparse, stats
from torch_geometric.data import Data

from lightning_graphtrust import GraphTrustError
from lightning_graphtrust.embed import HomomorphismDensities
from lightning_graphtrust.embed.calibration import sensitivities, tcdp_epsilon

PAIRS = list(combinations(range(5), 2))
KARATE = nx.Graph(nx.karate_club_graph().edges)


@pytest.fixture(scope="module")
def all_graphs():
    """Graph number g has edge e if bit e of g is set."""
    matrices = np.zeros((1024, 5, 5))
    for bit, (u, v) in enumerate(PAIRS):
        matrices[:, u, v] = matrices[:, v, u] = np.arange(1024) >> bit & 1
    return matrices


def flips(matrices, max_degree):
    """The numbers of all pairs of graphs within the bound that differ in one edge."""
    within = np.flatnonzero(matrices.sum(1).max(1) <= (max_degree or 4))
    return np.array([(graph, graph ^ 1 << bit) for graph in within for bit in range(10) if graph >> bit & 1]).T


def delta_of(epsilon, shift):
    """By integration, for two unit Gaussians that lie ``shift`` apart."""
    excess = lambda x: stats.norm.pdf(x, shift) - np.exp(epsilon) * stats.norm.pdf(x)  # noqa: E731
    return integrate.quad(excess, epsilon / shift + shift / 2, np.inf, epsabs=1e-15)[0]


def test_no_edge_moves_a_density_beyond_its_bound(all_graphs):
    patterns = [graph for graph in nx.graph_atlas_g()[:209] if graph.edges]  # Disconnected ones too.
    assert len(patterns) == 202
    embedding = HomomorphismDensities(patterns).fit()
    rows = embedding.transform(list(all_graphs))[:, :-1]
    for max_degree in (None, 1, 2, 3, 4, 9):
        with_edge, without = flips(all_graphs, max_degree)
        bounds = sensitivities(embedding.patterns_, np.array([5]), max_degree)
        assert (abs(rows[with_edge] - rows[without]) / bounds).max() == pytest.approx(1)


@pytest.mark.parametrize("mechanism", ["analytic", "tcdp"])
@pytest.mark.parametrize("max_degree", [None, 2])
def test_the_worst_pair_of_neighbours_stays_within_delta(all_graphs, mechanism, max_degree):
    embedding = HomomorphismDensities(["P2", "P2", "P3", "C3", [(0, 1), (2, 3)], "P1"])
    sigma = embedding.release(all_graphs[0], 1.0, 1e-4, max_degree=max_degree, mechanism=mechanism).sigma[0]
    rows, (with_edge, without) = embedding.transform(list(all_graphs))[:, :5], flips(all_graphs, max_degree)
    assert delta_of(1.0, np.linalg.norm((rows[with_edge] - rows[without]) / sigma[:5], axis=1).max()) <= 1e-4


def test_the_noise_that_is_added_is_just_enough():
    embedding = HomomorphismDensities(["P2", "P2"])  # One edge moves both by their full bound.
    release = embedding.release([KARATE] * 4000, 1.0)
    assert release.report.noise_multiplier == pytest.approx(4.224679)
    assert delta_of(1.0, np.linalg.norm(2 / 34**2 / release.sigma[0])) == pytest.approx(1e-6, rel=1e-4)
    noise = (release.embeddings - embedding.transform(KARATE))[:, :2] / release.sigma
    assert stats.kstest(noise.ravel(), "norm").pvalue > 1e-9 and abs(np.corrcoef(noise.T)[0, 1]) < 0.1


@pytest.mark.parametrize("mechanism", ["analytic", "tcdp"])
def test_the_lowest_bits_do_not_tell_a_density_of_zero(mechanism):
    """A plain sum with 2/9 is a multiple of 2⁻⁵⁶. Of plain sums with 0, one in thirty is not."""
    rows = HomomorphismDensities(["P2"]).release([np.zeros((3, 3))] * 2000, 1.0, mechanism=mechanism).embeddings
    assert not (rows[:, 0] * 2**13 % 1).any() and len(np.unique(rows[:, 0])) > 1500


def test_the_bound_covers_the_rounding_of_the_densities():
    size = 100_003
    ring = sparse.diags_array([1.0] * 4, offsets=[1 - size, -1, 1, size - 1], shape=(size, size)).tocsr()
    embedding = HomomorphismDensities(["P2"]).fit()
    bound = Fraction(sensitivities(embedding.patterns_, np.array([size]), 2)[0, 0])
    error = abs(Fraction(embedding.transform(ring)[0, 0]) - Fraction(2, size))
    assert 0 < 2 * error <= bound - Fraction(2, size**2) < bound / 10**4


def test_graphs_and_patterns_without_room_for_an_edge_get_no_noise():
    release = HomomorphismDensities(["P1", "P2"]).release([nx.empty_graph(1), nx.path_graph(2)], 1.0)
    assert release.embeddings[0].tolist() == [1, 0, 1] and (release.sigma > 0).tolist() == [[0, 0], [0, 1]]


def test_the_papers_calibration():
    assert tcdp_epsilon(0.01, 50, 1e-6) == pytest.approx(1.0929, abs=1e-4)
    report = HomomorphismDensities(["P2"] * 50).release(KARATE, 1.0, mechanism="tcdp").report
    assert report.noise_multiplier == pytest.approx(7.69, abs=0.01)


def test_the_mean_of_many_releases_converges_to_the_density():
    embedding = HomomorphismDensities(["P3", "C3", "K4"])
    release = embedding.release([nx.to_numpy_array(KARATE)] * 2500, 1.0)
    error = abs(release.embeddings.mean(0) - embedding.transform(KARATE)[0])
    assert (error[:3] < 6 * release.sigma[0] / 50).all() and error[3] == 0
    assert release.embeddings.min() < 0  # Clipping would bias the mean.


def test_no_seed_repeats_the_noise_and_nothing_else_depends_on_an_edge():
    def release(graph):
        seed_everything(0, verbose=False)
        return HomomorphismDensities("trees", seed=0).release(graph, 1.0, max_degree=20)

    first, second, other = release(KARATE), release(KARATE), release(nx.empty_graph(34))
    assert (first.embeddings[0, :-1] != second.embeddings[0, :-1]).all()
    assert (first.sigma == other.sigma).all() and (first.report, first.patterns) == (other.report, other.patterns)
    assert "at most 20" in first.report.statement


def test_both_attacks_equal_a_plain_search():
    graphs = [nx.gnp_random_graph(20 + seed % 3, 0.1 + seed / 40, seed=seed) for seed in range(30)]
    embedding = HomomorphismDensities()
    release = embedding.release(graphs, 2.0)
    clean, plain, informed = embedding.transform(graphs), 0, 0
    for number, row in enumerate(release.embeddings):
        gaps = clean - row
        plain += np.linalg.norm(gaps[:, :-1], axis=1).argmin() == number
        scaled = np.linalg.norm(gaps[:, :-1] / release.sigma[number], axis=1)
        informed += np.where(gaps[:, -1] == 0, scaled, np.inf).argmin() == number
    attack = embedding.attack(graphs, release)
    assert (attack.clean, attack.plain, attack.informed, attack.node_count) == (1, plain / 30, informed / 30, 0.1)


@pytest.mark.parametrize(
    ("graph", "settings", "message"),
    [
        (KARATE, {"max_degree": 16}, "Graph 1 has a node with more than max_degree = 16"),
        (Data(edge_index=torch.tensor([[0, 1], [1, 0]])), {}, "Graph 1 does not state its number of nodes"),
        (nx.Graph([(0, 1, {"weight": 9})]), {"max_degree": 2}, "Graph 1 has a weighted"),
        (KARATE, {"epsilon": 0}, "epsilon"),
        (KARATE, {"epsilon": float("nan")}, "epsilon"),
        (KARATE, {"delta": 0}, "delta"),
        (KARATE, {"mechanism": "laplace"}, "mechanism"),
    ],
)
def test_refusals(graph, settings, message):
    with pytest.raises(GraphTrustError, match=message):
        HomomorphismDensities().release([nx.path_graph(3), graph], **{"epsilon": 1.0} | settings)
