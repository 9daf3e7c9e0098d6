"""The ridge model against its definition, written out with dense matrices."""

import pytest
import torch
from helpers import fit, make_trainer, same_bits
from plain import loader, make_graph
from torch_geometric.data import Data
from torch_geometric.utils import scatter, to_dense_adj, to_undirected

from lightning_graphtrust import GraphTrustError, NodeClassifier
from lightning_graphtrust.callbacks import DifferentialPrivacy, HashCertificate, ShardedUnlearning
from lightning_graphtrust.core.graph import from_data
from lightning_graphtrust.data import GraphDataModule
from lightning_graphtrust.models.ridge import RidgeNetwork


def solved(data, **settings):
    net = RidgeNetwork(data.x.size(1), int(data.y.max()) + 1, **settings)
    net.solve(from_data(data), None)
    return net


def scores(net, data):
    return net(data.x, data.edge_index, data.get("edge_weight"), data.get("node_id"))


def words(**settings):
    data = make_graph(features=200, **settings)
    data.x = data.x * (torch.rand(data.x.shape, generator=torch.Generator().manual_seed(1)) < 0.1)
    return data


def by_structure():
    """A node's class is the sign of its neighbours' mean feature."""
    data = make_graph(400)
    data.x = torch.randn(400, 2) * torch.tensor([1.0, 1e4])
    data.y = (scatter(data.x[data.edge_index[0], 0], data.edge_index[1], dim_size=400) > 0).long()
    return data


def regression(features, data, penalty, class_weights=None):
    rows, targets = features[data.train_mask], torch.nn.functional.one_hot(data.y).double()[data.train_mask]
    weighted = rows.T * (targets @ torch.tensor(class_weights or [1] * targets.size(1)).double())
    found = features @ torch.linalg.solve(weighted @ rows + penalty * torch.eye(rows.size(1)), weighted @ targets)
    return (found - found.mean(1, keepdim=True)).float()


@pytest.mark.parametrize(("class_weights", "has_features"), [(None, True), ([1.0, 3.0, 0.5], True), (None, False)])
def test_the_wide_presets_are_the_stated_regression(class_weights, has_features):
    data = words() if has_features else words().update({"x": torch.ones(60, 1)})
    data.edge_index = data.edge_index[:, 5:]  # Some edges go one way.
    data.edge_weight = torch.rand(data.num_edges) + 0.5
    net = solved(data, class_weights=class_weights)
    adjacency = to_dense_adj(data.edge_index, edge_attr=data.edge_weight, max_num_nodes=60)[0].T.double()
    mean, x = (adjacency + torch.eye(60)) / (1 + adjacency.sum(1, keepdim=True)), data.x.double()
    x, links = (torch.nn.functional.normalize(each, dim=1) for each in (x, adjacency + torch.eye(60)))
    a, b, c, e = ({"neighbours": (0.5, 1, 2, 0), "own": (2, 1, 1, 0)} if has_features else {"links": (0, 0, 0, 2)})[
        net.preset
    ]
    features = torch.cat([a * x, b * mean @ x, c * mean @ mean @ x, links, e * mean @ links, torch.ones(60, 1)], 1)
    expected = regression(features, data, 2, class_weights)
    torch.testing.assert_close(scores(net, data) / net.scale, expected, atol=3e-3, rtol=0)


def test_the_narrow_preset_is_the_stated_regression_and_is_chosen_where_it_wins():
    data = by_structure()
    net = solved(data)
    adjacency = to_dense_adj(data.edge_index, max_num_nodes=400)[0].T.double()
    degree, x = adjacency.sum(1, keepdim=True), data.x.double()
    mean = adjacency / degree.clamp(min=1)
    table = torch.cat([x, mean @ x, mean @ mean @ x, degree.log1p()], 1)
    spread, centre = torch.std_mean(table[data.train_mask], 0, correction=0)
    linear = torch.cat([(table - centre) / spread / 7**0.5, torch.ones(400, 1)], 1)
    expected = regression(torch.cat([linear, (linear @ net.projection.double()).relu() / 32], 1), data, 0.1)
    assert net.preset == "narrow" and (expected.argmax(1) == data.y)[data.test_mask].float().mean() > 0.85
    torch.testing.assert_close(scores(net, data) / net.scale, expected, atol=3e-3, rtol=0)


def test_edges_that_mislead_are_left_out_of_a_narrow_table():
    data = make_graph(400)
    data.x = torch.randn(400, 6) * torch.logspace(0, 5, 6)
    data.y = (data.x[:, 0] + data.x[:, 5] / 1e5 > 0).long()
    net = solved(data)
    found = scores(net, data)
    assert net.preset == "columns" and (found.argmax(1) == data.y)[data.test_mask].float().mean() > 0.9
    assert torch.equal(found, net(data.x, data.edge_index[:, :0]))


def test_without_features_a_label_travels_through_unlabelled_nodes():
    """Forty paths of three nodes. One end is known, the middle is not, and the other end is asked for."""
    ends, y = torch.arange(40) * 3, torch.randint(2, (40,)).repeat_interleave(3)
    edge_index = to_undirected(torch.stack([torch.cat([ends, ends + 2]), (ends + 1).repeat(2)]))
    rows = torch.arange(120)
    data = Data(torch.ones(120, 1), edge_index, y=y, node_id=rows, train_mask=rows % 3 == 0, val_mask=rows % 6 == 2)
    assert torch.equal(scores(solved(data), data).argmax(1)[5::6], y[5::6])


def test_probabilities_are_calibrated_on_validation_nodes_and_test_labels_are_not_read():
    data = words(n=600)
    data.y = torch.where(torch.rand(600) < 0.4, torch.randint(3, (600,)), data.y)
    net = solved(data)
    logits, labels = scores(net, data)[data.val_mask], data.y[data.val_mask]
    losses = [torch.nn.functional.cross_entropy(logits * factor, labels) for factor in (1, 0.8, 1.25)]
    assert losses[0] == min(losses)
    data.y[data.test_mask] = 0
    assert same_bits(net, solved(data))


@pytest.mark.parametrize("make", [words, by_structure])
@pytest.mark.parametrize("validates", [True, False])
def test_no_bit_depends_on_the_order_or_the_layout(make, validates):
    data = make()
    data.val_mask &= validates
    shuffled = data.subgraph(torch.randperm(data.num_nodes)).edge_subgraph(torch.randperm(data.num_edges))
    shuffled.x = shuffled.x.to_sparse()
    assert same_bits(solved(data), solved(shuffled))


def test_a_neighbours_weight_follows_its_node_and_reaches_no_stranger():
    data, other = words(), words(seed=5).update({"x": torch.rand(60, 200)})
    net = solved(data)
    expected = scores(net, data)
    order = torch.randperm(60)
    torch.testing.assert_close(scores(net, data.subgraph(order)), expected[order])
    torch.testing.assert_close(net(data.x, data.edge_index), expected)
    with_links = scores(net, other)  # It has the same numbers for ids.
    net.link_weight.zero_()
    assert torch.equal(scores(net, other), with_links) and not torch.allclose(scores(net, data), expected)


@pytest.mark.parametrize("inductive", [False, True])
def test_a_trainer_a_checkpoint_and_a_store_give_the_same_model(inductive):
    data, module = GraphDataModule(words(), inductive=inductive), NodeClassifier(arch="ridge")
    (trainer := make_trainer(epochs=50)).fit(module, data)
    trainer.save_checkpoint("model.ckpt")
    assert trainer.global_step == 1 and same_bits(module, NodeClassifier.load_from_checkpoint("model.ckpt"))
    make_trainer(unlearning := ShardedUnlearning("store")).fit(NodeClassifier(arch="ridge"), data)
    assert unlearning.result.num_shards == 1 and same_bits(module, unlearning.ensemble.members["0"])
    ours, stored = (make_trainer().predict(each, data)[0] for each in (module, unlearning.ensemble))
    torch.testing.assert_close(ours.probabilities, stored.probabilities)
    torch.testing.assert_close(ours.probabilities, scores(module.net, data.graph).softmax(1))
    assert torch.equal(unlearning.graph.x, data.graph.x)
    certified = HashCertificate(2, baseline=False).certify(unlearning.ensemble, data.graph)
    assert certified.classifier == "the majority vote of the ridge model over 2 hashed subgraphs"
    assert unlearning.affected_shards([159]) == ((), (0,))[not inductive] and unlearning.affected_shards([140]) == (0,)


def test_a_source_without_ids_is_refitted_and_served_like_a_fresh_one():
    data = words(ids=False)
    fit(NodeClassifier(arch="ridge"), data, unlearning := ShardedUnlearning("store"))
    unlearning.forget([3], features=[4])
    data.x[4] = 0
    remaining = data.subgraph(torch.arange(60) != 3)
    fresh = solved(remaining)
    assert same_bits(unlearning.ensemble.members["0"].net, fresh) and unlearning.verify().replayed
    [served] = make_trainer().predict(unlearning.ensemble, loader(data))
    torch.testing.assert_close(served.probabilities, scores(fresh, remaining).softmax(1))
    with pytest.raises(GraphTrustError, match="nothing to repartition"):
        unlearning.repartition()
    with pytest.raises(GraphTrustError, match="holds a ridge model"):
        ShardedUnlearning.open("store", NodeClassifier())


def test_it_cannot_be_private():
    with pytest.raises(GraphTrustError, match="solved from the whole graph without noise"):
        fit(NodeClassifier(arch="ridge"), words(), DifferentialPrivacy(2.0))
