"""The clipped sum, against a loop that shares no code with the library."""

import pytest
import torch
from helpers import ARCHITECTURES, edge_set
from hypothesis import given, settings
from hypothesis import strategies as st
from plain import make_graph
from scipy import stats
from torch import nn
from torch.nn import functional

from lightning_graphtrust import NodeClassifier
from lightning_graphtrust.core.graph import from_data
from lightning_graphtrust.core.task import Task
from lightning_graphtrust.privacy.dp_adam.clipping import RowGradients, clipped_sum
from lightning_graphtrust.privacy.dp_adam.cut import Cut
from lightning_graphtrust.privacy.dp_adam.inputs import SparseInput
from lightning_graphtrust.privacy.dp_adam.loop import clipped_sum_by_loop
from lightning_graphtrust.privacy.dp_adam.population import Population
from lightning_graphtrust.privacy.dp_adam.single_pass import SinglePass
from lightning_graphtrust.privacy.dp_adam.splitting import Draw, draw, poisson_sample

WITH_WEIGHTS = [*ARCHITECTURES, "ppnp", "feature_propagation"]

TASK = Task("node", "multiclass", 3)


def network(arch, dtype=torch.float64, features=8):
    net = NodeClassifier(features, 3, arch, 16, dropout=0.0).net.to(dtype)
    for parameter in net.parameters():
        nn.init.normal_(parameter, std=0.3)
    return net


def mean_loss(net, graph):
    return functional.cross_entropy(net(graph.x, graph.edge_index), graph.y)


def flat(net, sums):
    return torch.cat([sums.get(p, torch.zeros_like(p)).flatten() for p in net.parameters()])


def single_pass(net, data, groups, clip_norm):
    everyone = from_data(data).with_nodes(train_mask=torch.ones(data.num_nodes, dtype=torch.bool))
    cut = Population(everyone, TASK).cut(Draw(torch.arange(data.num_nodes), groups))
    batch = cut.batch()
    with SinglePass(net, net.parameters(), cut, batch) as recording:
        mean_loss(net, batch).backward()
    assert recording.obstacle is None and all(parameter.grad is None for parameter in net.parameters())
    return flat(net, recording.clipped_sum(clip_norm, scale=data.num_nodes))


def oracle(net, data, groups, clip_norm):
    total = 0
    for group in groups.unique():
        part = data.subgraph(groups == group)
        loss = functional.cross_entropy(net(part.x, part.edge_index), part.y, reduction="sum")
        gradient = torch.cat([g.flatten() for g in torch.autograd.grad(loss, net.parameters(), materialize_grads=True)])
        total = total + gradient * min(1, clip_norm / gradient.norm())
    return total


@pytest.mark.parametrize("arch", WITH_WEIGHTS)
@pytest.mark.parametrize("splits", [1, 4, 25, None])
def test_both_methods_match_the_oracle(arch, splits):
    net, data = network(arch), make_graph(40)
    groups = torch.randint(splits, (40,)) if splits else torch.arange(40)
    expected = oracle(net, data, groups, 1.5)
    cut = Cut(from_data(data), groups)
    by_loop = clipped_sum_by_loop(lambda graph: mean_loss(net, graph), cut, list(net.parameters()), 1.5, "mean")
    torch.testing.assert_close(single_pass(net, data, groups, 1.5), expected, rtol=0, atol=1e-10)
    torch.testing.assert_close(flat(net, by_loop), expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize("arch", ["gcn", "sage", "linear"])
@pytest.mark.parametrize("splits", [2, 15, None])
def test_sparse_features_give_the_same_sum(arch, splits):
    net, data = network(arch, features=90), make_graph(40, features=90)
    data.x = data.x.double() * torch.randn(40, 90) * (torch.rand(40, 90) < 0.1)
    assert isinstance(Population(from_data(data), TASK).cut(draw(24, 2, 1.0)).recurring_x, SparseInput)
    groups = torch.randint(splits, (40,)) if splits else torch.arange(40)
    torch.testing.assert_close(single_pass(net, data, groups, 0.7), oracle(net, data, groups, 0.7), rtol=0, atol=1e-10)


@pytest.mark.parametrize("arch", WITH_WEIGHTS)
@settings(max_examples=12)
@given(seed=st.integers(0, 999), splits=st.sampled_from([None, 1, 3, 20]), size=st.sampled_from([30, 1e4, 1e19, 3e38]))
def test_a_hostile_node_moves_the_sum_by_at_most_the_sensitivity(arch, seed, splits, size):
    torch.manual_seed(seed)
    net, data = network(arch, torch.float32), make_graph(31, seed=seed)
    if seed % 2:  # Sparse enough for the other product.
        data.x *= torch.rand(31, 8) < 0.1
    data.x[30] = size * torch.randn(8).sign()
    star = torch.stack([torch.arange(30), torch.full((30,), 30)])
    data.edge_index = torch.cat([data.edge_index, star, star.flip(0)], dim=1).unique(dim=1)
    groups = torch.randint(splits, (31,)) if splits else torch.arange(31)
    without = single_pass(net, data.subgraph(torch.arange(30)), groups[:30], 0.5)
    assert (single_pass(net, data, groups, 0.5) - without).norm() <= (2 if splits else 1) * 0.5 * (1 + 1e-4)


@pytest.mark.parametrize("splits", [None, 3])
def test_degree_features_and_edge_weights_follow_the_cut(splits):
    module, data = NodeClassifier(8, 3, hidden_channels=8, dropout=0.0, degree_features=True), make_graph(31)
    module.private, data.train_mask = True, torch.ones(31, dtype=torch.bool)
    star = torch.stack([torch.arange(30), torch.full((30,), 30)])
    data.edge_index = torch.cat([data.edge_index, star, star.flip(0)], dim=1).unique(dim=1)
    data.edge_weight = torch.rand(data.num_edges) + 1e3 * (data.edge_index == 30).any(0)
    groups = torch.randint(splits, (31,)) if splits else torch.arange(31)

    def total(count):
        cut = Population(from_data(data.subgraph(torch.arange(count))), TASK).cut(
            Draw(torch.arange(count), groups[:count])
        )
        with SinglePass(module, module.parameters(), cut, batch := cut.batch()) as recording:
            module.training_step(batch).backward()
        return flat(module, recording.clipped_sum(0.01, scale=count))

    assert 0 < (total(31) - total(30)).norm() <= (2 if splits else 1) * 0.01 * (1 + 1e-4)


@pytest.mark.parametrize("scale", [1e3, 1e8, 1e12])
def test_rows_that_nearly_cancel_cannot_escape_clipping(scale):
    a = scale * torch.randn(1, 50, dtype=torch.float64) + torch.randn(2, 50, dtype=torch.float64)
    g = torch.randn(1, 20, dtype=torch.float64) * torch.tensor([[1.0], [-1.0]])
    parameter = nn.Parameter(torch.empty(20, 50))
    assert (g.T @ a).norm() > 10
    assert (
        clipped_sum({parameter: RowGradients(torch.zeros(2, dtype=torch.long), g, a)}, 1, 1.0)[parameter].norm()
        <= 1 + 1e-6
    )


@pytest.mark.parametrize("size", [1e-30, 1e-22, 1.0])
def test_a_single_rows_norm_is_not_understated_in_float32(size):
    """Its square may underflow, and the other factor make up for it."""
    g, a = size * torch.rand(200, 3000), torch.rand(200, 3) * min(1 / size, 1e18)
    parameter, exact = nn.Parameter(torch.empty(3000, 3)), (g.double().norm(dim=1) * a.double().norm(dim=1)).min()
    for row in range(0, 200, 10):
        rows = {parameter: RowGradients(torch.zeros(1, dtype=torch.long), g[[row]], a[[row]])}
        assert clipped_sum(rows, 1, exact / 2)[parameter].norm() <= exact / 2 * (1 + 1e-12)


def test_draws_are_independent_and_ignore_the_seed():
    graph = from_data(make_graph(5000))
    draws = []
    for _ in range(2):
        torch.manual_seed(0)
        draws.append(Population(graph, TASK).cut(draw(3000, 10, sample_rate=0.5)))
    cut = draws[0]
    assert cut.graph.ids != draws[1].graph.ids
    assert abs(cut.graph.num_nodes - 1500) < 6 * 27.4
    sizes = cut.subgraph.bincount()
    assert len(sizes) == 10 and (sizes - 150).abs().max() < 6 * 12
    assert sizes.max() - sizes.min() > 1  # Not equal chunks of a permutation.
    group = dict(zip((int(node) - 100 for node in cut.graph.ids), cut.subgraph.tolist(), strict=True))
    expected = {(u, v) for u, v in edge_set(graph.edge_index) if group.get(u, -1) == group.get(v, -2)}
    assert edge_set(cut.graph.nodes["node_id"][cut.graph.edge_index] - 100) == expected


@pytest.mark.parametrize("rate", [0.1, 0.7])
def test_a_poisson_sample_tosses_one_coin_per_unit(rate):
    patterns = torch.tensor([(2 ** poisson_sample(3, rate)).sum() for _ in range(4000)])
    chances = torch.tensor([rate ** bits.bit_count() * (1 - rate) ** (3 - bits.bit_count()) for bits in range(8)])
    assert (
        stats.chisquare(patterns.bincount(minlength=8), 4000 * chances.double() / chances.double().sum()).pvalue > 1e-8
    )


def test_a_poisson_sample_costs_only_itself():
    sample = poisson_sample(10**14, 1e-11)
    assert abs(len(sample) - 1000) < 200 and (sample.diff() > 0).all() and sample[-1] < 10**14
    assert len(poisson_sample(0, 0.5)) == 0
