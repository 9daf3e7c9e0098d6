"""Every partition, repair and aggregation through the callback, on single graphs and on snapshots."""

import random
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import fit, make_trainer, same_bits
from plain import Plain, loader, make_graph
from torch_geometric.loader import DataLoader

from lightning_graphtrust import GraphTrustError, NodeClassifier
from lightning_graphtrust.callbacks import HashCertificate, ShardedUnlearning
from lightning_graphtrust.core.graph import from_data
from lightning_graphtrust.unlearning import similarity
from lightning_graphtrust.unlearning.repair import REPAIRS
from lightning_graphtrust.unlearning.shards import PARTITIONS
from lightning_graphtrust.unlearning.store import Store

GUIDE = {"partition": "gpfb_sr", "repair": "mixup", "aggregate": "similarity"}


def sharded(data, *others, store=None, num_shards=3, assignment=None, module=None, **arguments):
    callback = ShardedUnlearning(store, num_shards, **arguments)
    if assignment:
        callback.with_assignment(assignment)
    graphs = DataLoader(data if isinstance(data, list) else [data], batch_size=1)
    make_trainer(callback, *others, epochs=2, limit_val_batches=0).fit(module or Plain(), graphs)
    return callback


def remainder(data, nodes=(), edges=(), features=()):
    pairs = data.node_id[data.edge_index].T.tolist()
    data = data.edge_subgraph(torch.tensor([(u, v) not in edges and (v, u) not in edges for u, v in pairs]))
    data.x = data.x.masked_fill(torch.tensor([node in features for node in data.node_id.tolist()])[:, None], 0)
    return data.subgraph(torch.tensor([node not in nodes for node in data.node_id.tolist()]))


def random_request(data, chance):
    ids, pairs = data.node_id.tolist(), list(map(tuple, data.node_id[data.edge_index].T.tolist()))
    request = {"nodes": chance.sample(ids, 2), "edges": chance.sample(pairs, 3), "features": chance.sample(ids, 2)}
    return {kind: request[kind] for kind in chance.sample(list(request), chance.randint(1, 3))}


@pytest.mark.parametrize(("partition", "repair"), list(product(PARTITIONS, REPAIRS)))
def test_random_requests_end_in_the_bits_of_a_fresh_fit(partition, repair):
    chance = random.Random(partition + repair)
    settings = {"repair": repair, "aggregate": chance.choice(["prior", "similarity"]), "seed": chance.randrange(9)}
    data = make_graph(40, seed=settings["seed"])
    data = data.edge_subgraph(torch.rand(data.num_edges) < 0.8)  # Some edges run one way only.
    data.y[chance.sample(range(40), 3)] = -100
    callback = sharded(data, partition=partition, **settings)
    given = None if partition == "hash" else callback.assignment
    callback.affected_shards(**random_request(data, chance))  # A dry run leaves nothing behind.
    for _ in range(3):
        request = random_request(data, chance)
        announced, receipt = callback.affected_shards(**request), callback.forget(**request)
        assert announced == tuple(sorted(receipt.shards_retrained + receipt.shards_dropped))
        assert receipt.guarantee == ("conditional" if given else "unconditional")
        data = remainder(data, **request)
    fresh = sharded(data.subgraph(torch.randperm(data.num_nodes)), assignment=given, **settings)
    assert same_bits(callback.ensemble, fresh.ensemble)
    stored = callback.graph
    assert all(torch.equal(stored[name], column) for name, column in data.to_dict().items())
    assert callback.graph_counts["edges"] == data.num_edges and callback.graph_counts["nodes"] == data.num_nodes


def test_a_degree_repair_restores_degrees_and_retrains_the_neighbours_shards():
    seen = {}

    class Watching(Plain):
        def on_train_batch_start(self, batch, _):
            degrees = batch.edge_index[1].bincount(minlength=batch.num_nodes)
            seen.update(zip(batch.node_id.tolist(), degrees.tolist(), strict=True))

    data = make_graph()
    callback, training = sharded(data, repair="zero", num_shards=6, module=Watching()), data.subgraph(data.train_mask)
    assert [seen[node] for node in range(100, 136)] == training.edge_index[1].bincount(minlength=36).tolist()
    shard = torch.tensor([callback.assignment[str(node)] for node in range(100, 136)])
    source, target = training.edge_index
    assert callback.result.edges_kept == pytest.approx(float((shard[source] == shard[target]).float().mean()))
    across = training.edge_index[:, shard[source] != shard[target]][:, -1]
    assert callback.affected_shards(edges=[across + 100]) == tuple(shard[across].sort().values.tolist())
    assert callback.affected_shards(features=[103]) == (shard[3],)
    expected = {int(shard[3]), *shard[target[source == 3]].tolist()}
    assert 1 < len(expected) < 6 and set(callback.forget([103]).shards_retrained) == expected


@pytest.mark.parametrize("repair", ["self_loop", "mirror"])
def test_a_request_reads_only_the_shards_that_it_retrains(repair, monkeypatch):
    sharded(make_graph(), store="store", num_shards=6, repair=repair)
    manifest, read, get = Store(Path("store")).manifest(), set(), Store.get
    monkeypatch.setattr(Store, "get", lambda self, name: read.add(name) or get(self, name))
    retrained = ShardedUnlearning.open("store", Plain()).forget([103]).shards_retrained
    assert [n for n, part in enumerate(manifest["layout"]["parts"]) if part["object"] in read] == list(retrained)
    assert not read & {shard["objects"].get("weights") for shard in manifest["shards"]}


@pytest.mark.parametrize("partition", ["gpfb_sr", "bekm"])
def test_repartitioning_removes_the_condition(partition):
    data, settings = make_graph(), GUIDE | {"partition": partition}
    callback, fresh = sharded(data, **settings), sharded(remainder(data, [101, 108]), **settings)
    ensemble = callback.ensemble
    assert "Given the stored assignment" in callback.forget([101, 108]).statement
    assert not same_bits(ensemble, fresh.ensemble)
    receipt = callback.repartition()
    assert (receipt.kind, receipt.guarantee, receipt.shards_retrained) == ("repartition", "unconditional", (0, 1, 2))
    assert same_bits(ensemble, fresh.ensemble) and callback.verify().conditional

    callback.repartition("hash", num_shards=2)
    assert callback.forget([102]).guarantee == "unconditional" and callback.forget([101]).number == 1
    hashed = sharded(remainder(data, [101, 102, 108]), num_shards=2, **GUIDE | {"partition": "hash"})
    assert same_bits(ensemble, hashed.ensemble) and callback.verify().receipts == 4


def test_a_failed_repartition_is_undone(monkeypatch):
    callback = sharded(make_graph(), store="store", **GUIDE)
    before = sorted(Path("store").rglob("*"))
    monkeypatch.setattr(Plain, "training_step", lambda *_: 1 / 0)
    with pytest.raises(GraphTrustError, match="ZeroDivisionError"):
        callback.repartition("hash")
    assert sorted(Path("store").rglob("*")) == before and callback.result.partition == "gpfb_sr"


def test_a_given_assignment_must_be_whole():
    with pytest.raises(GraphTrustError, match="no shard for the training node '101'"):
        sharded(make_graph(), assignment={100: 0})
    with pytest.raises(GraphTrustError, match="numbered 0 to 2"):
        sharded(make_graph(), assignment={100: 3})


@pytest.mark.parametrize("settings", [{}, GUIDE])
def test_a_request_reaches_every_snapshot(settings):
    snapshots = [make_graph(n, seed=n) for n in (20, 30, 40)]
    snapshots[2].train_mask[1] = False
    edge = tuple(snapshots[0].node_id[snapshots[0].edge_index[:, -1]].tolist())
    request = {"nodes": [101], "edges": [edge], "features": [104]}
    callback = sharded(snapshots, **settings)
    given = callback.assignment if settings else None
    assert len(callback.affected_shards(features=[104])) == 1
    callback.forget(**request)
    remaining = [remainder(each, **request) for each in snapshots]
    assert same_bits(callback.ensemble, sharded(remaining, assignment=given, **settings).ensemble)
    assert callback.graph.num_nodes == 87 and callback.verify().receipts == 1

    trainer, unseen = make_trainer(), make_graph(50, seed=9)
    served = trainer.predict(callback.ensemble, DataLoader([*snapshots, unseen]))
    for found, graph in zip(served, [*remaining, remainder(unseen, **request)], strict=True):
        torch.testing.assert_close(found.probabilities, callback.ensemble(graph.x, graph.edge_index).exp())


def test_gpfb_shares_out_each_snapshot():
    snapshots = [make_graph(30, seed=seed) for seed in range(2)]
    snapshots[1].node_id += 100
    assignment = sharded(snapshots, partition="gpfb_fast").assignment
    for each in snapshots:
        placed = [(assignment[str(node)], int(y)) for node, y in zip(each.node_id[:18].tolist(), each.y, strict=False)]
        assert sorted(placed) == sorted(2 * list(product(range(3), range(3))))


def test_similarity_weights_follow_the_served_graph_unless_frozen():
    data, other = make_graph(), make_graph(15, seed=1)
    callback = sharded(data, **GUIDE)
    ensemble = callback.ensemble

    def weights(graph):
        own = similarity.histogram(from_data(graph))
        return torch.stack([similarity.pyramid_match(own, h[0]) / own.sum() for h in ensemble.histograms]).softmax(0)

    def mixed(graph, shares):
        outputs = [member(graph.x, graph.edge_index).softmax(1) for member in ensemble.members.values()]
        return sum(share * output for share, output in zip(shares.tolist(), outputs, strict=True))

    assert (weights(data) - weights(other)).abs().max() > 1e-3 and ensemble.reads_graph
    torch.testing.assert_close(ensemble(other.x, other.edge_index).exp(), mixed(other, weights(other)))
    with ensemble.frozen(data) as frozen:
        fixed = callback.ensemble(other.x, other.edge_index)
        torch.testing.assert_close(fixed.exp(), mixed(other, weights(data)))
    with ensemble.frozen(frozen):
        assert torch.equal(ensemble(other.x, other.edge_index), fixed) and not ensemble.reads_graph
        callback.forget([101])  # The weights were computed from the node's shard.
        assert ensemble.frozen_weights is None
    with pytest.raises(GraphTrustError, match="must sum to 1"), ensemble.frozen({"0": 1.0}):
        pass


def test_shards_train_on_hashed_views_and_forget_exactly():
    data, settings = make_graph(), {"repair": "mirror", "num_shards": 2}
    callback = sharded(data, HashCertificate(), **settings)
    assert not same_bits(callback.ensemble, sharded(data, **settings).ensemble)
    callback.forget([101])
    assert same_bits(callback.ensemble, sharded(remainder(data, [101]), HashCertificate(), **settings).ensemble)


def test_class_weights_turn_the_prior_off_and_are_checked_on_opening():
    callback = sharded(make_graph(), store="store", module=NodeClassifier(class_weights=[1.0, 2.0, 3.0]))
    assert callback.result.aggregate == "mean" and not callback.ensemble.log_priors.any()
    with pytest.raises(GraphTrustError, match="class_weights"):
        ShardedUnlearning.open("store", NodeClassifier(class_weights=[1.0, 1.0, 1.0]))


def test_more_shards_than_nodes():
    data = make_graph(10)
    callback = sharded(data, num_shards=8, **GUIDE)
    assert callback.result.active_shards <= 6 and callback.ensemble(data.x, data.edge_index).isfinite().all()
    callback.forget(range(100, 110))
    assert callback.graph.num_nodes == callback.verify().shards == 0


def test_the_membership_score_is_that_of_a_real_request_and_changes_nothing():
    data, callback = make_graph(), ShardedUnlearning("store", 3)
    fit(Plain(), data, callback)
    files = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    score = callback.membership_score(num_nodes=5, seed=1)
    assert files == {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    chosen = torch.from_numpy(np.random.default_rng(1).permutation(36)[:5])
    before = make_trainer().predict(callback.ensemble, loader(data))[0].probabilities
    callback.forget(chosen + 100)
    change = (before - callback.ensemble(data.x, data.edge_index).exp()).norm(dim=1)
    assert score.auc == pytest.approx(float((change[chosen, None] > change[data.test_mask]).float().mean()))
    assert (score.forgotten, score.held_out) == (5, 12) and "verify" in score.statement
