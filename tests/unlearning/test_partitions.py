"""The partitions, repairs and similarity weights, each against its definition written out as a plain loop."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from plain import make_graph
from torch_geometric.utils import stochastic_blockmodel_graph, to_dense_adj

from lightning_graphtrust import GraphTrustError
from lightning_graphtrust.core.graph import Graph, from_data
from lightning_graphtrust.data import CitationDataModule
from lightning_graphtrust.unlearning import gpfb, similarity
from lightning_graphtrust.unlearning.partition import scores, spectral
from lightning_graphtrust.unlearning.partition.adjacency import undirected_adjacency
from lightning_graphtrust.unlearning.partition.baselines import bekm, blpa, random_shards
from lightning_graphtrust.unlearning.partition.rounding import class_quotas, fill
from lightning_graphtrust.unlearning.repair import with_leaves


def counts(shard, y, k):
    return torch.bincount(shard * (int(y.max()) + 1) + y, minlength=k * (int(y.max()) + 1)).view(k, -1)


def kept(shard, edge_index):
    return float((shard[edge_index[0]] == shard[edge_index[1]]).float().mean())


@given(st.lists(st.integers(0, 6), min_size=1, max_size=5), st.integers(0, 3), st.integers(0, 99))
def test_rounding_equals_a_scan_of_all_pairs(room, spare, seed):
    values = np.random.default_rng(seed).normal(size=(max(sum(room) - spare, 0), len(room)))
    left, expected = list(room), {}
    for node, shard in sorted(np.ndindex(values.shape), key=lambda pair: -values[pair]):
        if node not in expected and left[shard]:
            expected[node], left[shard] = shard, left[shard] - 1
    assert dict(enumerate(fill(values, np.array(room)).tolist())) == expected


def test_remainders_are_dealt_on_from_class_to_class():
    assert class_quotas(np.array([4, 1, 0, 5]), 3).tolist() == [[2, 1, 1], [0, 1, 0], [0, 0, 0], [2, 1, 2]]


def test_the_sparse_step_equals_the_dense_formula(monkeypatch):
    monkeypatch.setattr(spectral, "_BLOCK", 16)
    data, k = make_graph(50), 4
    relaxation = spectral._Relaxation(undirected_adjacency(data.edge_index, 50), data.y.numpy(), k, seed=0)
    h, pull = relaxation.embedding.clone(), torch.rand(50, k)
    a, f = to_dense_adj(data.edge_index, max_num_nodes=50)[0], torch.eye(3)[data.y]
    w = a / torch.outer(a.sum(1), a.sum(1)).clamp(min=1).sqrt()
    sizes = f.sum(0)
    f, m = f / sizes.sqrt(), (sizes.sqrt() / (50 * k) ** 0.5)[:, None]
    for _ in range(3):
        left, _, right = torch.linalg.svd(w @ h + 2 * h + f @ (m - f.T @ h) + pull, full_matrices=False)
        h = left @ right
    relaxation.iterate(3, pull)
    torch.testing.assert_close(relaxation.embedding, h, atol=1e-5, rtol=0)


@given(st.integers(0, 30), st.integers(1, 8), st.booleans(), st.integers(0, 99))
def test_gpfb_meets_its_quotas_on_any_graph(n, k, rotate, seed):
    torch.manual_seed(seed)
    y, edge_index = torch.randint(-2, 3, (n,)), torch.randint(max(n, 1), (2, seed % 3 * n))
    shard = gpfb(edge_index, y, k, rotate=rotate, seed=seed)
    assert shard.shape == (n,) and torch.equal(shard, gpfb(edge_index.flip(0), y, k, rotate=rotate, seed=seed))
    if n:
        table = counts(shard, y.clamp(min=-1) + 1, k)
        assert (table.amax(0) - table.amin(0)).max() <= 1 and table.sum(1).max() - table.sum(1).min() <= 1


def test_the_partitions_find_planted_communities():
    edge_index = stochastic_blockmodel_graph([40] * 4, 0.005 + 0.3 * torch.eye(4))
    y, chance = torch.arange(160) % 2, kept(random_shards(160, 4, 0), edge_index)
    assert kept(gpfb(edge_index, y, 4, rotate=True), edge_index) > 0.9
    propagated = blpa(edge_index, 160, 4, 0)
    assert kept(propagated, edge_index) > 1.5 * chance and propagated.bincount().max() <= 44
    clustered = bekm(torch.eye(4).repeat_interleave(40, 0) + 0.05 * torch.randn(160, 4), 4, 0)
    assert kept(clustered, edge_index) > 0.8 and clustered.bincount().max() <= 44


@pytest.mark.parametrize("rotate", [False, True])
def test_gpfb_on_cora(real_data, rotate):
    graph = CitationDataModule(split="random", val_fraction=0).graph
    graph = graph.subgraph(graph.train_mask)
    shard = gpfb(graph.edge_index, graph.y, 20, rotate=rotate)
    table = counts(shard, graph.y, 20)
    assert scores.balance(table.sum(1).tolist()) <= 0.005 and scores.fairness(table.tolist()) <= 0.015
    assert kept(shard, graph.edge_index) >= 0.45


def test_gpfb_refuses_edges_to_missing_nodes():
    with pytest.raises(GraphTrustError, match="row numbers of y"):
        gpfb(torch.tensor([[0], [5]]), torch.zeros(3, dtype=torch.long), 2)


def test_scores():
    assert scores.balance([6, 2, 1]) == pytest.approx((3 + 1 + 2) / 18) and scores.balance([0, 0]) == 0
    assert scores.fairness([[3, 1], [0, 4], [0, 0]]) == pytest.approx(0.375)


@pytest.mark.parametrize("repair", ["zero", "mirror", "mixup"])
def test_leaves(repair):
    shard = from_data(make_graph(12)).with_nodes(x=torch.rand(12, 3) + 1)
    lost = torch.arange(12) % 4 * 20
    full = with_leaves(shard, lost, repair, seed=0)
    degrees = [graph.edge_index[1].bincount(minlength=graph.num_nodes) for graph in (shard, full)]
    assert torch.equal(degrees[1][:12], degrees[0] + lost) and (degrees[1][12:] == 1).all()
    assert not full.mask("train_mask")[12:].any() and (full.labels[12:] < 0).all()
    assert len(set(full.ids)) == full.num_nodes and torch.equal(full.x[:12], shard.x)
    shares = full.x[12:] / shard.x.repeat_interleave(lost, 0)
    if repair != "mixup":
        assert (shares == (repair == "mirror")).all()
        return
    torch.testing.assert_close(shares, shares[:, :1].expand(-1, 3))
    assert (shares[:, 0].sort().values - torch.linspace(0, 1, 360)).abs().max() < 0.08
    alone = with_leaves(shard.subgraph(torch.tensor([11])), lost[11:] - 1, repair, seed=0)
    assert torch.equal(alone.x[1:], full.x[-60:-1])  # No other node, and no later leaf, changes a leaf.


def test_the_kernel_counts_each_match_at_its_finest_level():
    first, second = torch.zeros(2, 6, 8, dtype=torch.long)
    first[:4, 0], second[range(4), [0, 1, 3, 7]] = 1, 1
    assert similarity.pyramid_match(first, second) == 1 + 1 / 2 + 1 / 4 + 1 / 8


@pytest.mark.parametrize("n", [40, 400])
def test_the_histogram_is_that_of_a_dense_svd(n):
    hubs = torch.repeat_interleave(torch.arange(6), (torch.arange(6) + 2) * n // 30)
    stars = torch.stack([hubs, 6 + torch.arange(len(hubs))])
    edge_index = torch.cat([stars, torch.randint(n, (2, n // 2))], dim=1)
    dense = torch.tensor(undirected_adjacency(edge_index, n).toarray()).double()
    vectors = torch.linalg.svd(dense).U[:, :6].abs()
    expected = torch.stack([column.histc(8, 0, 1) for column in vectors.T]).long()
    state = torch.get_rng_state()
    assert torch.equal(similarity.histogram(Graph(edge_index, {"x": torch.ones(n)})), expected)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("n", [0, 1, 3, 300])
def test_graphs_without_edges_have_zero_vectors(n):
    found = similarity.histogram(Graph(torch.empty(2, 0, dtype=torch.long), {"x": torch.ones(n)}))
    assert found[:, 0].tolist() == [n] * 6 and found.sum() == 6 * n
