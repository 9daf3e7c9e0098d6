import numpy as np
import pytest
import torch
from helpers import ARCHITECTURES, edge_set, fit
from plain import Plain, make_graph
from torch_geometric.data import Data
from torch_geometric.utils import to_dense_adj

from lightning_graphtrust import GraphTrustError, NodeClassifier
from lightning_graphtrust.callbacks import ShardedUnlearning, SmoothingCertificate
from lightning_graphtrust.certify import smoothing_votes
from lightning_graphtrust.certify.randomness import RandomStream
from lightning_graphtrust.certify.smoothing import sparse_batch
from lightning_graphtrust.certify.smoothing.fast import FastPass
from lightning_graphtrust.certify.smoothing.noise import Noise
from lightning_graphtrust.certify.smoothing.sampling import NoiseSampler
from lightning_graphtrust.certify.smoothing.voting import MAIN
from lightning_graphtrust.core.graph import from_data

pytestmark = pytest.mark.filterwarnings("ignore:.*samples cannot certify")
CPU = torch.device("cpu")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


def draw(data, noise, count, device="cpu"):
    """[count, n, n] adjacency matrices and [count, n, features] features."""
    sampler, n = NoiseSampler(from_data(data).to(device), noise), data.num_nodes
    graph = sampler.graph_of(
        sampler.draw(RandomStream(0, (), sampler.graph.x.device), count), sampler.columns(count)
    ).to(CPU)
    assert ((graph.edge_index[1] * graph.num_nodes + graph.edge_index[0]).diff() > 0).all()
    assert torch.equal(*graph.edge_index // n)
    return to_dense_adj(graph.edge_index, torch.arange(count * n) // n), graph.x.view(count, n, -1)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("undirected", [True, False])
def test_every_bit_flips_independently_at_its_rate(undirected, device):
    data = make_graph(8, features=3, ids=False)
    data.edge_index = torch.cat([data.edge_index, torch.tensor([[2], [2]])], 1)
    adjacency, x = draw(data, Noise((0.2, 0.4), (0.1, 0.6), undirected), 8000, device)
    clean = to_dense_adj(data.edge_index, max_num_nodes=8)[0]

    expected = torch.where(clean > 0, 0.6, 0.2).diagonal_scatter(clean.diagonal())
    torch.testing.assert_close(adjacency.mean(0), expected, atol=0.025, rtol=0)
    torch.testing.assert_close(x.mean(0), torch.where(data.x > 0, 0.4, 0.1), atol=0.025, rtol=0)
    assert torch.equal(adjacency, adjacency.mT) == undirected
    free = torch.ones(8, 8).triu(1).bool() if undirected else ~torch.eye(8).bool()
    bits = torch.cat([adjacency[:, free], x.flatten(1)], 1)
    assert torch.cat([bits[1:], bits[:-1]], 1).T.corrcoef().fill_diagonal_(0).abs().max() < 0.06


def test_additions_come_at_exactly_their_rate():
    """Drawing a count of pairs with replacement gives 0.1984 here, which is 8 standard errors away."""
    data = Data(x=torch.ones(18, 1), edge_index=torch.empty(2, 0, dtype=torch.long))
    sampler = NoiseSampler(from_data(data), Noise((0.2, 0), (0, 0), False))
    counts = (sampler.draw(RandomStream(0, (), CPU), 13_000).target // 18).bincount().double()
    assert counts.mean() / (18 * 17) == pytest.approx(0.2, abs=0.0006)
    assert counts.var() == pytest.approx(18 * 17 * 0.2 * 0.8, rel=0.05)


def test_a_category_turns_into_each_other_one_equally_often():
    data = Data(x=torch.arange(4).view(2, 2), edge_index=torch.tensor([[0], [1]]))
    _, x = draw(data, Noise((0, 0), (0.3, 0.6), True, categories=4), 8000)
    expected = torch.tensor([[0.1] * 4] + [[0.2] * 4] * 3).diagonal_scatter(torch.tensor([0.7, 0.4, 0.4, 0.4]))
    torch.testing.assert_close(torch.eye(4)[x.view(-1, 4)].mean(0), expected, atol=0.02, rtol=0)


def test_additions_stay_within_a_snapshot():
    snapshot = torch.tensor([7, 0, 7, 0, 0, 3])
    data = Data(x=torch.ones(6, 1), edge_index=torch.empty(2, 0, dtype=torch.long), snapshot=snapshot)
    adjacency, _ = draw(data, Noise((0.3, 0), (0, 0), True), 4000)
    allowed = (snapshot == snapshot[:, None]).fill_diagonal_(False)
    assert not adjacency[:, ~allowed].any() and (adjacency.mean(0)[allowed] - 0.3).abs().max() < 0.03


def test_edge_attributes_follow_their_edges():
    data = make_graph()
    data.edge_weight = (data.edge_index[0] * 100 + data.edge_index[1]).float()
    sampler = NoiseSampler(from_data(data), Noise((0, 0.5), (0, 0), True))
    for part in sampler.draw(RandomStream(0, (), CPU), 3).split(2):
        noisy = sampler.graph_of(part, sampler.columns(part.count))
        source, target = noisy.edge_index % 60
        assert edge_set(noisy.edge_index % 60) < edge_set(data.edge_index)
        assert torch.equal(noisy.edges["edge_weight"], (source * 100 + target).float())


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


@torch.no_grad()
def votes_of_a_loop(module, data, noise, samples):
    """One forward pass per sample, on the first chunk of the noise under seed 5."""
    sampler = NoiseSampler(from_data(data), noise)
    chunk = sampler.draw(RandomStream(5, (MAIN, 0), data.x.device), samples)
    graphs = (sampler.graph_of(one, sampler.columns(1)) for one in chunk.split(1))
    return sum(torch.nn.functional.one_hot(module(g.x, g.edge_index).argmax(1), 3) for g in graphs).cpu()


@pytest.mark.parametrize("make", [Plain, Centred, InPlace])
@pytest.mark.parametrize("feature_noise", [(0, 0), (0.05, 0.3)])
def test_batching_and_reuse_give_the_votes_of_a_plain_loop(make, feature_noise):
    module, data = make().eval(), make_graph()
    expected = votes_of_a_loop(module, data, Noise((0.01, 0.4), feature_noise, True), 20)
    for batch_size in (1, 7, None):
        callback = SmoothingCertificate((0.01, 0.4), feature_noise, 20, pre_samples=1, seed=5, batch_size=batch_size)
        assert torch.equal(callback.predict(module.train(), data).shares, expected / 20)
    assert module.training
    settings = {"edge_noise": (0.01, 0.4), "feature_noise": feature_noise, "samples": 20, "pre_samples": 1, "seed": 5}
    assert torch.equal(smoothing_votes(module.eval(), data.x, data.edge_index, **settings)[0], expected)


@pytest.fixture
def fast_samples(monkeypatch):
    """The size of each batch that takes the fast pass."""
    sizes, call = [], FastPass.__call__
    monkeypatch.setattr(FastPass, "__call__", lambda self, draw: sizes.append(draw.count) or call(self, draw))
    return sizes


def untidy_graph():
    """Directed, with some self-loops, an isolated node, and features of three categories."""
    data = make_graph()
    kept = (torch.rand(data.num_edges) < 0.7) & (data.edge_index != 9).all(0)
    data.edge_index = torch.cat([data.edge_index[:, kept], torch.arange(5).expand(2, -1)], 1)
    data.x = data.x * torch.randint(1, 3, data.x.shape)
    return data


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("arch", ARCHITECTURES)
@pytest.mark.parametrize("noise", [Noise((0.01, 0.4), (0, 0), False), Noise((0, 0.2), (0.05, 0.3), False, 3)])
def test_the_fast_pass_gives_the_same_votes_on_the_same_noise(arch, noise, device, fast_samples):
    module, data = NodeClassifier(8, 3, arch, 16, num_layers=3).to(device).eval(), untidy_graph().to(device)
    for parameter in module.parameters():
        parameter.data.add_(0.1 * torch.randn_like(parameter))
    callback = SmoothingCertificate(**vars(noise), samples=12, pre_samples=1, seed=5, batch_size=7)
    assert torch.equal(callback.predict(module, data).shares, votes_of_a_loop(module, data, noise, 12) / 12)
    assert fast_samples == [1, 1, 7, 5]  # The comparison, the pre-sample and the main sample.


@pytest.mark.parametrize("repair", ["self_loop", "none"])
def test_an_ensemble_takes_the_fast_pass(repair, fast_samples):
    unlearning, noise = ShardedUnlearning(num_shards=2, repair=repair), Noise((0, 0.4), (0, 0), True)
    fit(NodeClassifier(8, 3, "sage", 8), make_graph(), unlearning, epochs=2)
    votes = SmoothingCertificate(samples=12, pre_samples=1, seed=5).predict(unlearning.ensemble, make_graph())
    assert torch.equal(votes.shares, votes_of_a_loop(unlearning.ensemble, make_graph(), noise, 12) / 12)
    assert sum(fast_samples) == 14


@pytest.mark.parametrize(
    "alter",
    [
        lambda layer: setattr(layer, "normalize", False),
        lambda layer: layer.register_forward_hook(lambda *call: call[-1].clamp(max=100)),
    ],
)
def test_an_altered_network_takes_its_own_pass(alter, fast_samples):
    module = NodeClassifier(8, 3)
    alter(module.net.layers[0])
    SmoothingCertificate(samples=12, pre_samples=1).predict(module, make_graph())
    assert sum(fast_samples) <= 1


def test_the_product_for_cuda_equals_that_for_the_cpu():
    dense, matrix = torch.randn(4, 3), (torch.rand(6, 4) * (torch.rand(6, 4) < 0.4))
    rows, columns = matrix.nonzero().T
    starts = torch.searchsorted(rows.contiguous(), torch.arange(7))
    for product in (sparse_batch._by_bags, sparse_batch._by_csr):
        torch.testing.assert_close(product(starts, columns.contiguous(), matrix[rows, columns], dense), matrix @ dense)


def test_samples_are_batched_as_far_as_the_memory_allows():
    sizes, data, module = [], make_graph(), Plain().eval()

    def logits(x, edge_index):
        sizes.append(len(x) // 60)
        if len(x) > 20 * 60:
            raise torch.OutOfMemoryError
        return module(x, edge_index)

    votes = smoothing_votes(logits, data.x, data.edge_index, samples=200, seed=0)[0]
    assert torch.equal(votes, smoothing_votes(module, data.x, data.edge_index, samples=200, seed=0)[0])
    assert sizes.count(64) == 1 and np.median(sizes) == 16


def test_no_sample_repeats():
    seen, data = [], make_graph()

    def logits(x, edge_index):
        if len(x) == 60:
            seen.append(frozenset(edge_set(edge_index)))
        return x[:, :2] - x.mean()  # This mixes a batch, so each sample has a pass of its own.

    smoothing_votes(logits, data.x, data.edge_index, samples=150, pre_samples=70)
    assert len(set(seen[-220:])) == 220


@pytest.mark.parametrize(
    ("logits", "message"), [(lambda x, e: x.add_(1), "in place"), (lambda x, e: x * torch.nan, "NaN")]
)
def test_broken_models_are_refused(logits, message):
    data = make_graph()
    with pytest.raises(GraphTrustError, match=message):
        smoothing_votes(logits, data.x, data.edge_index, samples=2, pre_samples=1)


def test_additions_cost_their_number_not_the_matrix():
    n = 200_000  # Its adjacency matrix has 4·10¹⁰ entries.
    data = Data(x=torch.ones(n, 1), edge_index=torch.empty(2, 0, dtype=torch.long))
    noisy = NoiseSampler(from_data(data), Noise((1e-6, 0.5), (0, 0), True))(RandomStream(0, (), CPU))
    assert noisy.num_edges == pytest.approx(1e-6 * n * n, rel=0.03)
    assert noisy.edge_index.double().mean() == pytest.approx(n / 2, rel=0.02)
