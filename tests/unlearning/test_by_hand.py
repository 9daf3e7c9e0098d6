"""After requests, the shards against a plain PyTorch loop on the remaining data, and against edited source tables."""

import hashlib
import os
import random
from itertools import product

import pandas as pd
import pytest
import torch
from helpers import make_trainer, same_bits
from lightning.pytorch import seed_everything
from plain import Plain, make_graph
from torch.nn import functional
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader

from lightning_graphtrust import NodeClassifier
from lightning_graphtrust.callbacks import HashCertificate, ShardedUnlearning, SmoothingCertificate
from lightning_graphtrust.data import EvolvingDataModule
from lightning_graphtrust.unlearning.repair import REPAIRS
from lightning_graphtrust.unlearning.shards import PARTITIONS


class Weighted(Plain):
    def forward(self, x, edge_index, edge_weight=None):
        return self.second(self.first(x, edge_index, edge_weight).relu(), edge_index, edge_weight)

    def loss(self, batch, mask):
        return functional.cross_entropy(self(batch.x, batch.edge_index, batch.edge_weight)[mask], batch.y[mask])


def keyed_hash(text, purpose):
    return int.from_bytes(hashlib.blake2b(text.encode(), key=b"0", person=purpose, digest_size=8).digest(), "little")


def mixup_share(node, leaf):
    z = (keyed_hash(node, b"mixup") + (leaf + 1) * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return (z >> 40) / 2**24


def shard_by_hand(nodes, edges, members, repair):
    """``nodes`` maps each training node's (snapshot, id) to its features and label, and ``edges`` pairs to weights."""
    row = {key: number for number, key in enumerate(sorted(members))}
    x, y = ([nodes[key][part] for key in row] for part in (0, 1))
    entries = [(row[u], row[v], weight) for (u, v), weight in edges.items() if u in row and v in row]
    if repair == "self_loop":
        entries += [(number, number, 1.0) for number in row.values()]
    elif repair != "none":
        for key, number in row.items():
            lost = [other for other in nodes if other not in row and ((key, other) in edges or (other, key) in edges)]
            for leaf in range(len(lost)):
                entries += [(number, len(x), 1.0), (len(x), number, 1.0)]
                x.append(x[number] * {"zero": 0, "mirror": 1, "mixup": mixup_share(key[1], leaf)}[repair])
                y.append(-100)
    entries, y = torch.tensor(sorted(entries)).view(-1, 3), torch.tensor(y)
    return Data(torch.stack(x), entries[:, :2].T.long(), y=y, edge_weight=entries[:, 2], train_mask=y >= 0)


def trained_by_hand(shard, number, steps):
    module = Weighted()
    torch.manual_seed(keyed_hash(str(number), b"training") >> 1)
    for conv in (module.first, module.second):
        conv.lin.reset_parameters()
        conv.reset_parameters()
    optimizer = module.configure_optimizers()
    for _ in range(steps):
        optimizer.zero_grad()
        module.training_step(shard, 0).backward()
        optimizer.step()
    return module


@pytest.mark.parametrize(("partition", "repair"), list(product(PARTITIONS, REPAIRS)))
def test_weighted_snapshots_end_in_the_bits_of_a_plain_loop(partition, repair):
    chance, snapshots, nodes, edges = random.Random(partition + repair), [], {}, {}
    for time, size in enumerate((20, 30)):
        data = make_graph(size, seed=time)
        data = data.edge_subgraph(torch.rand(data.num_edges) < 0.8)
        data.node_id -= 5  # As text, 100 comes before 95.
        data.edge_weight = torch.rand(data.num_edges)
        snapshots.append(data)
        keys = [(time, str(node)) for node in data.node_id.tolist()]
        nodes |= {keys[row]: (data.x[row], int(data.y[row])) for row in range(size) if data.train_mask[row]}
        edges |= {(keys[u], keys[v]): float(w) for (u, v), w in zip(data.edge_index.T, data.edge_weight, strict=True)}
    callback = ShardedUnlearning(num_shards=2, partition=partition, repair=repair)
    make_trainer(callback, epochs=2, limit_val_batches=0).fit(Weighted(), DataLoader(snapshots))
    given = callback.assignment

    (_, gone), (_, blanked) = chance.sample(sorted(nodes), 2)
    cut = [(u[1], v[1]) for u, v in chance.sample([(u, v) for u, v in edges if u in nodes and v in nodes], 3)]
    for request in chance.sample([{"nodes": [gone]}, {"edges": cut}, {"features": [blanked]}], 3):
        callback.forget(**request)
    nodes = {key: (x * (key[1] != blanked), y) for key, (x, y) in nodes.items() if key[1] != gone}
    edges = {(u, v): weight for (u, v), weight in edges.items() if not {(u[1], v[1]), (v[1], u[1])} & set(cut)}
    shard_of = {key: keyed_hash(key[1], b"shard") % 2 if partition == "hash" else given[key[1]] for key in nodes}
    for number in range(2):
        shard = shard_by_hand(nodes, edges, [key for key in nodes if shard_of[key] == number], repair)
        assert same_bits(callback.ensemble.members[str(number)], trained_by_hand(shard, number, steps=2))
        counts = shard.y[shard.train_mask].bincount(minlength=3) + 1
        shares = counts.where(counts > 1, counts.max()) / counts.sum()  # An unseen class counts as the largest.
        torch.testing.assert_close(callback.ensemble.log_priors[number].exp(), shares)


@pytest.mark.parametrize(
    ("noise", "settings"),
    [
        (SmoothingCertificate, {}),
        (HashCertificate, {"repair": "mixup", "aggregate": "similarity"}),
        (SmoothingCertificate, {"partition": "gpfb_sr", "repair": "mirror"}),
    ],
)
def test_evolving_tables_end_in_the_bits_of_a_fit_on_the_edited_tables(noise, settings, monkeypatch):
    def fitted(nodes, edges, seed, assignment=None):
        monkeypatch.setattr(os, "environ", os.environ.copy())
        seed_everything(seed, verbose=False)
        options = {"weight_column": "weight", "val_from": 6, "test_from": 8, "snapshot_every": 2}
        data = EvolvingDataModule(nodes=nodes, edges=edges, **options)
        callback = ShardedUnlearning(num_shards=2, **settings)
        if assignment:
            callback.with_assignment(assignment)
        make_trainer(callback, noise(), epochs=2).fit(NodeClassifier(hidden_channels=8, degree_features=True), data)
        return callback

    chance, ids = random.Random(0), [f"n{row}" for row in range(40)]
    times = [0, *(2 + row % 8 for row in range(1, 40))]  # Without n0 there is one snapshot fewer.
    nodes = pd.DataFrame({"id": ids, "time": times, "a": torch.rand(40).tolist(), "label": list("xyz" * 14)[:40]})
    events = [(*chance.sample(ids, 2), chance.random(), chance.randrange(2, 7)) for _ in range(150)]
    edges = pd.DataFrame([*events, ("n1", "n8", 0.5, 3)], columns=["source", "target", "weight", "time"])
    callback = fitted(nodes, edges, seed=1)
    given = callback.assignment if "partition" in settings else None
    callback.forget(["n0", "n9"], [("n8", "n1")], ["n16"])

    ends = edges[["source", "target"]]
    edges = edges[~ends.isin(["n0", "n9"]).any(axis=1) & ~ends.isin(["n1", "n8"]).all(axis=1)]
    nodes = nodes.assign(a=nodes.a * (nodes.id != "n16"))[~nodes.id.isin(["n0", "n9"])]
    assert same_bits(callback.ensemble, fitted(nodes[::-1], edges, seed=2, assignment=given).ensemble)
