import numpy as np
import pytest
import torch
from helpers import edge_set
from plain import Plain, make_graph
from torch_geometric.utils import to_dense_adj

from lightning_graphtrust import GraphTrustError, NodeClassifier
from lightning_graphtrust.callbacks import SmoothingCertificate
from lightning_graphtrust.certify import smoothing_votes
from lightning_graphtrust.certify.noise import Noise, NoiseSampler
from lightning_graphtrust.graph import from_data


@pytest.mark.parametrize("undirected", [True, False])
def test_every_bit_flips_independently_at_its_rate(undirected):
    data = make_graph(8, features=3)
    data.edge_index = torch.cat([data.edge_index, torch.tensor([[2], [2]])], 1)
    sampler, generator = (
        NoiseSampler(from_data(data), Noise((0.2, 0.4), (0.1, 0.6), undirected)),
        np.random.default_rng(0),
    )
    samples = [sampler(generator) for _ in range(4000)]
    adjacency = torch.cat([to_dense_adj(sample.edge_index, max_num_nodes=8) for sample in samples])
    x, clean = torch.stack([sample.x for sample in samples]), to_dense_adj(data.edge_index, max_num_nodes=8)[0]

    expected = torch.where(clean > 0, 0.6, 0.2).diagonal_scatter(clean.diagonal())
    torch.testing.assert_close(adjacency.mean(0), expected, atol=0.03, rtol=0)
    torch.testing.assert_close(x.mean(0), torch.where(data.x > 0, 0.4, 0.1), atol=0.03, rtol=0)
    assert adjacency.max() == 1
    assert torch.equal(adjacency, adjacency.mT) == undirected
    free = torch.ones(8, 8).triu(1).bool() if undirected else ~torch.eye(8).bool()
    correlation = torch.cat([adjacency[:, free], x.flatten(1)], 1).T.corrcoef().fill_diagonal_(0)
    assert correlation.abs().max() < 0.08
    assert all((sample.edge_keys().diff() > 0).all() for sample in samples[:20])


def test_edge_attributes_follow_their_edges():
    data = make_graph()
    data.edge_weight = (data.edge_index[0] * 100 + data.edge_index[1]).float()
    noisy = NoiseSampler(from_data(data), Noise((0, 0.5), (0, 0), True))(np.random.default_rng(0))
    assert edge_set(noisy.edge_index) < edge_set(data.edge_index)
    assert torch.equal(noisy.edges["edge_weight"], (noisy.edge_index[0] * 100 + noisy.edge_index[1]).float())


class Centred(Plain):
    """Mixes all nodes of a batch, so samples must not share one."""

    def forward(self, x, edge_index):
        logits = super().forward(x, edge_index)
        return logits - logits.max(0).values


class InPlace(Plain):
    def __init__(self):
        super().__init__()
        self.first = torch.nn.Linear(8, 8)

    def forward(self, x, edge_index):
        return self.second(self.first(x).mul_(-2).relu_(), edge_index)


@pytest.mark.parametrize("make", [Plain, Centred, InPlace, lambda: NodeClassifier(8, 3, "gat")])
@pytest.mark.parametrize("feature_noise", [(0, 0), (0.05, 0.3)])
def test_batching_and_reuse_give_the_votes_of_a_plain_loop(make, feature_noise):
    module, data = make().eval(), make_graph()
    sampler = NoiseSampler(from_data(data), Noise((0.01, 0.4), feature_noise, True))
    expected = torch.zeros(60, 3)
    for number in range(10, 50):  # The first ten are the pre-sample.
        noisy = sampler(np.random.default_rng(np.random.SeedSequence(5, spawn_key=(number,))))
        expected += torch.nn.functional.one_hot(module(noisy.x, noisy.edge_index).argmax(1), 3)
    for batch_size in (1, 7, None):
        callback = SmoothingCertificate((0.01, 0.4), feature_noise, 40, pre_samples=10, seed=5, batch_size=batch_size)
        assert torch.equal(callback.predict(module.train(), data).shares, expected / 40)
    assert module.training
    settings = {"edge_noise": (0.01, 0.4), "feature_noise": feature_noise, "samples": 40, "pre_samples": 10, "seed": 5}
    assert torch.equal(smoothing_votes(module.eval(), data.x, data.edge_index, **settings)[0], expected.long())


def test_samples_really_are_batched():
    sizes, data, module = [], make_graph(), Plain().eval()
    smoothing_votes(lambda x, e: sizes.append(len(x)) or module(x, e), data.x, data.edge_index, samples=100)
    assert max(sizes) == 100 * 60


@pytest.mark.parametrize(
    ("logits", "message"), [(lambda x, e: x.add_(1), "in place"), (lambda x, e: x * torch.nan, "NaN")]
)
def test_broken_models_are_refused(logits, message):
    data = make_graph(9000)
    with pytest.raises(GraphTrustError, match=message):
        smoothing_votes(logits, data.x, data.edge_index, samples=2, pre_samples=1)
