"""Certificates of other forms of data and models: HeteroData, sparse features, adj_t, one logit, other tasks."""

from collections import Counter
from itertools import product

import pytest
import torch
from helpers import fit
from plain import Plain, make_graph
from torch import nn
from torch_geometric.data import Data, HeteroData
from torch_geometric.transforms import ToSparseTensor

from lightning_graphtrust import GraphTrustError, NodeClassifier
from lightning_graphtrust.callbacks import (
    DistilledCertificate,
    HashCertificate,
    PageRankCertificate,
    PoisoningCertificate,
    SmoothingCertificate,
)
from lightning_graphtrust.certify.randomness import RandomStream
from lightning_graphtrust.certify.smoothing.noise import Noise
from lightning_graphtrust.certify.smoothing.sampling import NoiseSampler
from lightning_graphtrust.core.graph import from_data, to_data

# Every edge that there could be among two users and an item. Two types join the same nodes, and one has no reverse.
PLACES = [
    ("views", 0, 0),
    ("views", 1, 0),
    ("buys", 0, 0),
    ("buys", 1, 0),
    ("knows", 0, 1),
    ("suits", 0, 0),
    ("suits", 0, 1),
]
ENDS = {"views": ("user", "item"), "buys": ("user", "item"), "knows": ("user", "user"), "suits": ("item", "user")}
CLEAN = (1, 1, 1, 0, 1, 0, 1)


def shop(bits):
    users = {"x": torch.tensor([[1.0], [2.0]]), "y": torch.tensor([0, 1]), "test_mask": torch.ones(2).bool()}
    data = HeteroData(user=users, item={"x": torch.ones(1, 1)})
    for name, (start, end) in ENDS.items():
        ends = [pair for (kind, *pair), bit in zip(PLACES, bits, strict=True) if bit and kind == name]
        entries = torch.tensor(ends).long().view(-1, 2).T
        data[start, name, end].edge_index = torch.cat([entries, entries.flip(0)], 1) if name == "knows" else entries
        if start == "user" != end:
            data[end, f"rev_{name}", start].edge_index = entries.flip(0)
    return data


def bits_of(data):
    bits = tuple(int([s, t] in data[ENDS[name][0], name, ENDS[name][1]].edge_index.T.tolist()) for name, s, t in PLACES)
    assert all(
        sorted(data[k].edge_index.T.tolist()) == sorted(shop(bits)[k].edge_index.T.tolist()) for k in data.edge_types
    )
    return bits


class Counting(nn.Module):
    """Class 1 if a user's incoming edges, weighted by their type, pass a threshold."""

    def forward(self, x_dict, edge_index_dict):
        weights, total = {"rev_views": 1.0, "rev_buys": 1.3, "knows": 0.9, "suits": 1.1}, 0 * x_dict["user"][:, 0]
        for (_, name, _), entries in edge_index_dict.items():
            if name in weights:
                total = total + weights[name] * entries[1].bincount(minlength=len(total))
        return torch.stack([0.5 + 0 * total, total], 1)


def scores(module, data):
    return module(data.x_dict, data.edge_index_dict)


@pytest.mark.parametrize("noise", [(0.0, 0.5), (0.2, 0.5)])
def test_each_type_of_edge_has_coins_of_its_own(noise):
    sampler = NoiseSampler(from_data(shop(CLEAN), cuttable=False), Noise(noise, (0, 0), True))
    draws = sampler.draw(RandomStream(0, (), torch.device("cpu")), 400).split(1)
    found = Counter(bits_of(to_data(sampler.graph_of(draw, sampler.columns(1)))) for draw in draws)
    samples = torch.tensor(list(found.elements())).double()
    assert samples.mean(0).tolist() == pytest.approx([1 - noise[1] if bit else noise[0] for bit in CLEAN], abs=0.08)
    assert (samples.T.cov() - samples.T.cov().diag().diag()).abs().max() < 0.05


def test_no_admissible_change_to_a_heterogeneous_graph_turns_a_certified_vote():
    worlds, module, (p_plus, p_minus) = torch.tensor(list(product([0, 1], repeat=7))), Counting(), (0.1, 0.4)
    graphs, distance = [shop(bits) for bits in worlds.tolist()], worlds - torch.tensor(CLEAN)
    chance = torch.where(worlds == 1, 1 - p_minus, p_plus)[:, None]
    noise = torch.where(worlds == 1, chance, 1 - chance).prod(2)
    exact = noise @ torch.stack([scores(module, graph).argmax(1) for graph in graphs]).float()
    smoothing = SmoothingCertificate((p_plus, p_minus), samples=3000, seed=0, baseline=False, logits_fn=scores)
    result = smoothing.certify(module, shop(CLEAN))
    assert result.rows().ids == smoothing.predict(module, shop(CLEAN)).ids == ["user:0", "user:1"]
    assert result.rows().shares[:, 1].tolist() == pytest.approx(exact[(distance == 0).all(1)][0].tolist(), abs=0.03)
    for row, change in enumerate(distance):
        holds = result.withstands(edge_additions=int((change > 0).sum()), edge_deletions=int((change < 0).sum()))
        assert ((exact[row] > 0.5) == result.rows().label)[holds].all()
    assert result.certified_ratio[1] == 1 and (exact < 0.5).any()

    hashing = HashCertificate(3, baseline=False, logits_fn=scores)
    votes = [hashing.predict(module, graph) for graph in graphs[::3]]
    pairs = torch.eye(3)[[0, 1, 0, 1, 2, 0, 1]]  # The pair of nodes of each place.
    for (first, one), (second, other) in product(zip(worlds[::3], votes, strict=True), repeat=2):
        touched = int(((first != second).float() @ pairs).count_nonzero())
        assert (one.shares - other.shares).abs().max() <= touched / 3 + 1e-6


def test_features_that_get_no_noise_are_named_as_not_covered():
    data, certificate = shop(CLEAN), SmoothingCertificate(feature_sigma=1.0, samples=40, logits_fn=scores)
    assert "item" not in certificate.certify(Counting(), data).statement
    data["item"].x = torch.zeros(1, 1).long()
    assert "not cover changes to the features of item" in certificate.certify(Counting(), data).statement


@pytest.mark.parametrize(
    "make",
    [
        lambda: SmoothingCertificate(samples=60, seed=0, collective=True),
        lambda: SmoothingCertificate((0, 0), (0.05, 0.5), samples=60, seed=0, collective=True),
        lambda: SmoothingCertificate((0, 0), (0.05, 0.5), samples=60, seed=0, fast=False),
        lambda: HashCertificate(3),
        lambda: PageRankCertificate(local_budget=1),
    ],
)
def test_sparse_features_give_the_certificate_of_dense_ones(make):
    data, certificate = make_graph(features=40), make()
    sparse = data.clone().update({"x": (data.x * (torch.rand(60, 40) < 0.5)).to_sparse()})
    data.x = sparse.x.to_dense()
    module = NodeClassifier(40, 3, "ppnp" if certificate.role == "pagerank" else "gcn", 8, lr=0.05)
    fit(module, sparse, certificate, epochs=10)
    dense, result = make().certify(module, data), certificate.certify(module, sparse)
    assert torch.allclose(dense.rows().shares, result.rows().shares, atol=1e-5)
    assert (dense.collective, dense.baseline) == (result.collective, result.baseline)
    attacked = certificate.attack(budgets=[1, 200]).attack["accuracy"]
    assert result.certified_accuracy[1] <= attacked["1"]
    assert attacked["200"] < attacked["0"] or not result.radius_unit.startswith("feature")


class OneLogit(Plain):
    def __init__(self):
        super().__init__(classes=1)

    def loss(self, batch, mask):
        logits = self(batch.x, batch.adj_t).squeeze(1)
        return nn.functional.binary_cross_entropy_with_logits(logits[mask], batch.y[mask])


@pytest.mark.parametrize("make", [lambda **given: SmoothingCertificate(samples=50, seed=0, **given), HashCertificate])
def test_one_logit_on_adj_t_votes_as_two_logits_on_edge_index_do(make):
    def two(module, batch):
        return nn.functional.pad(module[0](batch.x, batch.edge_index), (1, 0))

    data, module, certificate = make_graph(classes=2), OneLogit(), make()
    other = ToSparseTensor(layout=torch.sparse_csr)(data.clone().update({"y": data.y.float()}))
    fit(module, other, certificate, epochs=15)
    result, plain = certificate.certify(module, other), nn.ModuleList([module])
    assert torch.equal(result.rows().shares, make(logits_fn=two).certify(plain, data).rows().shares)
    assert result.certified_accuracy[1] > 0.7


@pytest.mark.parametrize("make", [SmoothingCertificate, HashCertificate, DistilledCertificate, PoisoningCertificate])
@pytest.mark.parametrize("name", ["node regression", "multi-label node classification", "link prediction"])
def test_a_task_without_one_class_per_node_is_refused_by_name_before_training(make, name):
    class Other(Plain):
        def training_step(self, batch, batch_idx):
            outputs = self(batch.x, batch.edge_index)
            if name == "link prediction":
                outputs, targets = outputs[batch.edge_label_index].prod(0).sum(1), batch.edge_label
            else:
                outputs, targets = outputs[batch.train_mask], batch.y[batch.train_mask]
            loss = nn.MSELoss() if name == "node regression" else nn.BCEWithLogitsLoss()
            return loss(outputs, targets)

    data = make_graph().update({"y": torch.rand(60, 3) if name == "node regression" else torch.rand(60, 3).round()})
    if name == "link prediction":
        data = Data(
            data.x, data.edge_index, edge_label_index=torch.randint(60, (2, 30)), edge_label=torch.rand(30).round()
        )
    module = Other()
    before = module.first.lin.weight.clone()
    with pytest.raises(GraphTrustError, match=f"{name}.*ShardedUnlearning"):
        fit(module, data, make())
    assert torch.equal(module.first.lin.weight, before)
