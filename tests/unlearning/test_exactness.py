"""After any request, the ensemble must be what a fit on the remaining data gives."""

import hashlib
import struct
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ARCHITECTURES, fit, make_trainer, same_bits
from plain import Plain, loader, make_graph, make_sequential
from torch_geometric.utils import add_self_loops, sort_edge_index

from lightning_graphtrust import GraphTrustError, NodeClassifier
from lightning_graphtrust.callbacks import ShardedUnlearning, SmoothingCertificate
from lightning_graphtrust.data import GraphDataModule


def keyed_hash(text, purpose, seed=0):
    digest = hashlib.blake2b(text.encode(), key=str(seed).encode(), person=purpose, digest_size=8).digest()
    return int.from_bytes(digest, "little")


def sharded(data, *others, make=Plain, store=None, num_shards=3, **arguments):
    callback = ShardedUnlearning(store, num_shards, **arguments)
    fit(make(), data, callback, *others)
    return callback


def without(data, *ids):
    return data.subgraph(~torch.isin(data.node_id, torch.tensor(ids)))


def test_the_ensemble_equals_a_plain_loop():
    data = make_graph()
    shard_of = torch.tensor([keyed_hash(str(node), b"shard") % 3 for node in data.node_id.tolist()])
    ensemble, total = sharded(data, make=lambda: Plain(dropout=0.0)).ensemble, 0
    for number in range(3):
        part, module = data.subgraph(data.train_mask & (shard_of == number)), Plain(dropout=0.0)
        part.edge_index = sort_edge_index(add_self_loops(part.edge_index, num_nodes=part.num_nodes)[0])
        torch.manual_seed(keyed_hash(str(number), b"training") >> 1)
        for conv in (module.first, module.second):
            conv.lin.reset_parameters()
            conv.reset_parameters()
        optimizer = module.configure_optimizers()
        for _ in range(3):
            optimizer.zero_grad()
            module.training_step(part, 0).backward()
            optimizer.step()
        assert same_bits(module, ensemble.members[str(number)])
        corrected = module(data.x, data.edge_index).softmax(1) / (part.y.bincount(minlength=3) + 1)
        total = total + corrected / corrected.sum(1, keepdim=True)
    torch.testing.assert_close(ensemble(data.x, data.edge_index).exp(), total / 3)


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_forgetting_a_node_retrains_one_shard_and_equals_a_fresh_fit(arch):
    def make():
        return NodeClassifier(arch=arch, hidden_channels=8)

    data = make_graph()
    callback = sharded(data, SmoothingCertificate((0.01, 0.4)), make=make)
    ensemble, before = callback.ensemble, dict(callback.ensemble.members)
    receipt = callback.forget(nodes=[107])
    number = keyed_hash("107", b"shard") % 3
    assert (receipt.shards_retrained, receipt.guarantee) == ((number,), "unconditional")
    assert [name for name in before if not same_bits(before[name], ensemble.members[name])] == [str(number)]
    torch.manual_seed(99)
    remaining = without(data, 107)
    shuffled = remaining.subgraph(torch.randperm(59))
    assert same_bits(ensemble, sharded(shuffled, SmoothingCertificate((0.01, 0.4)), make=make).ensemble)


@pytest.mark.parametrize(("repair", "aggregate", "seed"), [("self_loop", "prior", 0), ("none", "mean", 1)])
def test_a_sequence_of_all_three_kinds_of_request(repair, aggregate, seed):
    settings = {"repair": repair, "aggregate": aggregate, "seed": seed, "num_shards": 2}
    torch.manual_seed(seed)
    data = make_graph()
    data.edge_weight = torch.rand(data.num_edges)
    callback = sharded(data, make=WeightedEdges, **settings)
    for _ in range(4):
        node, blanked = data.node_id[torch.randperm(data.num_nodes)[:2]].tolist()
        edges = data.edge_index[:, torch.randperm(data.num_edges)[:6]]
        callback.forget([node], data.node_id[edges].T, [blanked])
        gone = {frozenset(pair) for pair in edges.T.tolist()}
        data = data.edge_subgraph(torch.tensor([frozenset(pair) not in gone for pair in data.edge_index.T.tolist()]))
        data.x = data.x * (data.node_id != blanked)[:, None]
        data = without(data, node)
    assert same_bits(callback.ensemble, sharded(data, make=WeightedEdges, **settings).ensemble)
    assert torch.equal(callback.graph.x, data.x) and torch.equal(callback.graph.edge_index, data.edge_index)
    assert callback.verify().receipts == 4
    weighted = callback.ensemble(data.x, data.edge_index, data.edge_weight)
    assert not torch.equal(weighted, callback.ensemble(data.x, data.edge_index))


class WeightedEdges(Plain):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.BatchNorm1d(8)

    def forward(self, x, edge_index, edge_weight=None):
        return self.second(self.norm(self.first(x, edge_index, edge_weight)), edge_index, edge_weight)

    def loss(self, batch, mask):
        return torch.nn.functional.cross_entropy(
            self(batch.x, batch.edge_index, batch.edge_weight)[mask], batch.y[mask]
        )


def test_the_callers_threads_and_generator_are_left_alone():
    module, callback = Plain(), ShardedUnlearning(num_shards=2, threads=2)
    untrained = Plain()
    untrained.load_state_dict(module.state_dict())
    fit(module, make_graph(), callback)
    state = torch.get_rng_state()
    callback.forget([101])
    assert torch.equal(state, torch.get_rng_state()) and same_bits(module, untrained)
    assert torch.get_num_threads() == 1 and not torch.are_deterministic_algorithms_enabled()


def test_no_byte_of_a_forgotten_node_stays():
    def found(needle):
        return any(needle in path.read_bytes() for path in Path().rglob("*") if path.is_file())

    data = make_graph()
    data.node_id = ["planted-id-4711", *map(str, range(59))]
    data.x[0] = 1234.567
    needles = (b"planted-id-4711", struct.pack("<f", 1234.567))
    callback = sharded(data, store="store")
    assert all(map(found, needles))
    callback.forget("planted-id-4711")
    assert not any(map(found, needles))


@pytest.mark.parametrize("ids", [True, False])
def test_reloading_the_source_does_not_bring_a_node_back(ids):
    data, smoothing = make_graph(ids=ids), SmoothingCertificate(samples=50)
    callback, node = sharded(data, smoothing), "159" if ids else "59"
    trainer = make_trainer(smoothing, callback)
    trainer.test(callback.ensemble, loader(data), verbose=False)
    assert node in smoothing.result.votes.ids and "3-shard ensemble" in smoothing.result.classifier
    assert callback.forget([node]).shards_retrained == ()
    assert smoothing.result.stale and node not in smoothing.result.votes.ids

    predictions = make_trainer().predict(callback.ensemble, loader(data))[0]
    remaining = data.subgraph(torch.arange(59))
    assert node not in predictions.ids
    torch.testing.assert_close(predictions.probabilities, callback.ensemble(remaining.x, remaining.edge_index).exp())
    trainer.test(callback.ensemble, loader(data), verbose=False)
    assert not smoothing.result.stale and len(smoothing.result.labels) == 11


def test_hidden_nodes_of_an_inductive_graph_can_be_forgotten():
    callback = ShardedUnlearning(num_shards=2)
    make_trainer(callback).fit(NodeClassifier(), GraphDataModule(make_graph(), inductive=True))
    callback.forget([159])
    assert callback.graph.num_nodes == 59


def test_shards_too_small_to_train_leave_the_mean_until_none_is_left():
    data = make_graph()
    data.edge_weight = torch.ones(data.num_edges)
    members = [[node for node in range(100, 136) if keyed_hash(str(node), b"shard") % 3 == n] for n in range(3)]
    data.train_mask = torch.isin(data.node_id, torch.tensor(members[0][:2] + members[1][:2] + members[2]))
    data.y[torch.tensor(members[2]) - 100] = -1
    callback = sharded(data, make=WeightedEdges)  # Its BatchNorm cannot train on one node.
    assert list(callback.ensemble.members) == ["0", "1"]
    receipt = callback.forget(members[0][:1])
    assert (receipt.shards_dropped, receipt.guarantee) == ((0,), "unconditional")
    assert same_bits(callback.ensemble, sharded(without(data, members[0][0]), make=WeightedEdges).ensemble)
    callback.forget(members[1][:1])
    with pytest.raises(GraphTrustError, match="No shard is left"):
        callback.ensemble(data.x, data.edge_index)


def test_row_numbers_are_ids_only_while_the_rows_have_not_moved():
    source, callback = make_graph(ids=False), ShardedUnlearning(num_shards=2)
    source.x = torch.rand(60, 8)
    make_trainer(callback).fit(Plain(), GraphDataModule(source))
    callback.forget([5])

    def served(data):
        return make_trainer().predict(callback.ensemble, data)[0].ids

    others = [str(row) for row in range(61) if row != 5]
    assert served(loader(source)) == others[:-1]
    assert served(loader(source.subgraph(torch.arange(61) % 60))) == others  # With one more row.
    assert len(served(GraphDataModule(source.subgraph(torch.arange(60) != 5)))) == 59  # Deleted at the source too.
    with pytest.raises(GraphTrustError, match="only row numbers"):
        served(loader(make_graph(30, ids=False)))


def test_a_renumbered_source_loses_its_forgotten_edges_and_features():
    source = make_graph(ids=False)
    callback, edge = sharded(source), source.edge_index[:, -1].tolist()
    callback.forget([5], [edge], [20])
    served, stored = callback.ensemble.served_graph(source.subgraph(torch.arange(60) != 5)), callback.graph
    assert torch.equal(served.edge_index, stored.edge_index) and torch.equal(served.x, stored.x)


def test_equal_features_do_not_pass_a_graph_off_as_cleaned():
    source = make_graph()
    source.x, source.node_id = torch.ones(60, 8), torch.arange(60)
    callback = sharded(source.subgraph(torch.arange(60) % 2 == 1))
    callback.forget([5])
    assert "5" not in make_trainer().predict(callback.ensemble, loader(source))[0].ids


@pytest.mark.parametrize("ids", [np.arange(60), np.arange(60).astype(str)])
def test_numpy_ids_keep_their_fingerprints(ids):
    data = make_graph()
    data.node_id = list(ids)
    callback = sharded(data)
    assert callback.forget(ids[-1:]).shards_retrained == ()
    assert callback.verify().shards == 3


def test_a_hook_that_asks_for_the_data_gets_its_shard():
    class Centres(Plain):
        def __init__(self, source):
            super().__init__()
            self.source = source
            self.register_buffer("mean", torch.zeros(8))

        def train_dataloader(self):
            return loader(self.source())

        def on_fit_start(self):
            self.mean.copy_(next(iter(self.train_dataloader())).x.mean(0))

    data, remaining = make_graph(), without(make_graph(), 101)
    callback = sharded(data, make=lambda: Centres(lambda: data))
    callback.forget([101])
    assert same_bits(callback.ensemble, sharded(remaining, make=lambda: Centres(lambda: remaining)).ensemble)


def test_two_pyg_sequentials_keep_their_own_forward():
    for depth in (1, 2):
        net = make_sequential(depth)
        ensemble = sharded(make_graph(), make=lambda net=net: NodeClassifier(net=net), num_shards=1).ensemble
        assert ensemble.members["0"].net[-1].bias.all()
